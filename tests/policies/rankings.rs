//! A placer whose scores are kept picks what it would if every agent were scored for every task.

use apportion_core::Effect;
use apportion_core_kit::{Audited, Unsandboxed, demand, eager_config, finished, named_job, registration, seeds};
use apportion_plugin::{AgentId, DependsOn, NoSettings, Placer, Placing};

use crate::reference::{NoReclaimer, PlainDrf};

/// `LOOKS_AT` is 0 for the agent, 1 for the task's size too, and 2 for its priority too.
struct Scorer<const LOOKS_AT: usize, const KEEPS: bool>;

impl<const LOOKS_AT: usize, const KEEPS: bool> Placer for Scorer<LOOKS_AT, KEEPS> {
    type Settings = NoSettings;

    const DEPENDS_ON: DependsOn =
        if KEEPS { [DependsOn::Agent, DependsOn::Size, DependsOn::Task][LOOKS_AT] } else { DependsOn::Anything };

    fn new(_: NoSettings, _seed: u64) -> Result<Self, String> {
        Ok(Self)
    }

    fn filter(&mut self, task: &Placing<'_>, agent: AgentId) -> bool {
        task.cluster[agent].attribute("rack") != Some("0")
    }

    fn score(&mut self, task: &Placing<'_>, agent: AgentId) -> f64 {
        let size: i64 = task.shape().size.iter().map(|(_, amount)| amount / 1000).sum();
        let factor = [1, size, size + i64::from(task.cluster[task.request].priority)][LOOKS_AT];
        match task.cluster.amount_named(task.cluster[agent].free(), "cpus") / 1000 * factor % 7 {
            0 => f64::NAN,
            rest => (rest - 3) as f64 * if agent.0.is_multiple_of(2) { 1.0 } else { -1.0 },
        }
    }
}

fn history<P: Placer>(seed: u64) -> Vec<String> {
    let (mut cluster, mut rng) = (Audited::new(eager_config()), fastrand::Rng::with_seed(seed));
    let (mut policies, mut running, mut history) =
        (Unsandboxed::<PlainDrf<false>, P, NoReclaimer>::new().unwrap(), Vec::new(), Vec::new());
    for step in 0..200 {
        let (name, rack) = (format!("n{step}"), format!("rack:{}", rng.u32(..4)));
        match rng.u32(..10) {
            0 | 1 => {
                cluster.register_agent(registration(&name, &format!("cpus:{};mem:16", rng.u32(1..16)), &rack)).unwrap()
            }
            2 => drop(cluster.mark_agent_gone(&format!("n{}", rng.u32(..=step)))),
            3..=6 if !running.is_empty() => drop(cluster.update_task(running.swap_remove(rng.usize(..running.len())))),
            _ => {
                let mut asked = demand("r", &format!("cpus:{};mem:{}", rng.u32(1..4), rng.u32(1..8)), rng.u32(1..4));
                asked.priority = rng.i32(0..3);
                asked.constraints.extend((rng.u32(..4) == 0).then(|| "rack=1".parse().unwrap()));
                cluster.submit_job(named_job(&name, asked)).unwrap();
            }
        }
        assert_eq!(cluster.run_round(&mut policies).first_rejection, None);
        for effect in cluster.take_effects() {
            let Effect::Launch(launch) = effect else { continue };
            history.push(format!("{} {}", launch.task, launch.agent.id));
            running.push(finished(&launch));
        }
    }
    history
}

#[test]
fn keeping_scores_changes_no_decision() {
    for seed in seeds(8) {
        assert!(history::<Scorer<0, true>>(seed).len() > 30);
        assert_eq!(history::<Scorer<0, true>>(seed), history::<Scorer<0, false>>(seed), "seed {seed}");
        assert_eq!(history::<Scorer<1, true>>(seed), history::<Scorer<1, false>>(seed), "seed {seed}");
        assert_eq!(history::<Scorer<2, true>>(seed), history::<Scorer<2, false>>(seed), "seed {seed}");
    }
}
