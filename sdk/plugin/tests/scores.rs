//! What `Scores` remembers must change no decision.

use apportion_plugin::testing::TestCluster;
use apportion_plugin::{AgentId, Cluster, NoSettings, Pick, Placer, Placing, Rng, Scores, Scoring, Vacancy};

/// Arbitrary values, from so few that there are many ties.
struct Salted(u64);

impl Scoring for Salted {
    const PICKS_DEVICES: bool = false;

    fn class(&self, _: &Cluster, agent: AgentId) -> u64 {
        (u64::from(agent.0) + self.0) / 16 % 2
    }

    fn value(&self, vacancy: &Vacancy) -> f64 {
        let seed = vacancy.free.iter().fold(self.0 + vacancy.class, |seed, (_, amount)| seed * 31 + amount as u64);
        Rng::with_seed(seed).u8(..4).into()
    }
}

/// Now and then it changes its scoring, and places a task behind the back of its scores.
struct Fickle<const REMEMBERS: bool> {
    rng: Rng,
    scoring: Salted,
    scores: Scores,
}

impl<const REMEMBERS: bool> Placer for Fickle<REMEMBERS> {
    type Settings = NoSettings;

    fn new(_: NoSettings, seed: u64) -> Result<Self, String> {
        Ok(Self { rng: Rng::with_seed(seed), scoring: Salted(0), scores: Scores::default() })
    }

    fn score(&mut self, task: &Placing<'_>, agent: AgentId) -> f64 {
        let mut vacancy = Vacancy::default();
        (vacancy.class, vacancy.free) = (self.scoring.class(task.cluster, agent), task.cluster[agent].free().amounts());
        let before = self.scoring.value(&vacancy);
        vacancy.free -= &task.shape().size;
        before - self.scoring.value(&vacancy)
    }

    fn place(&mut self, task: &Placing<'_>) -> Pick {
        if self.rng.u8(..100) == 0 {
            self.scoring.0 += 1;
            self.scores.reset();
            return task.candidates().last().into();
        }
        if REMEMBERS {
            return self.scores.cheapest(task, &self.scoring);
        }
        task.candidates().min_by_key(|&agent| -self.score(task, agent) as i64).into()
    }
}

#[test]
fn the_cheapest_agent_is_the_one_that_scoring_every_agent_finds() {
    for seed in 0..40 {
        let (mut cluster, mut rng) = (TestCluster::default(), Rng::with_seed(seed));
        cluster.seed(seed);
        for agent in 0..rng.u32(1..80) {
            let resources = ["cpus:8;mem:8", "cpus:16;mem:12;gpus:2", "cpus:4;cpus(ml):4;mem:8"][rng.usize(..3)];
            cluster.agent(&format!("a{agent}"), resources).attributes(&format!("rack:r{}", rng.u32(..4)));
        }
        let requests: Vec<_> = (0..100).map(|request| format!("r{request}")).collect();
        for name in &requests {
            let sizes = ["cpus:1;mem:1", "cpus:3;mem:1", "cpus:1;mem:2;gpus:0.3", "cpus:2;mem:1;gpus:1"];
            let request = cluster.request(name, ["web", "ml"][rng.usize(..2)], sizes[rng.usize(..4)]);
            // A gang that does not fit is withdrawn, so agents also go back to groups that they have left.
            match rng.u32(..5) {
                0 => request.gang().count(rng.u32(1..200)),
                1 => request.constraint("rack=r1"),
                _ => request.count(rng.u32(1..4)),
            };
        }
        let (fast, plain) = (cluster.run_placer::<Fickle<true>>("{}"), cluster.run_placer::<Fickle<false>>("{}"));
        let (fast, plain) = (fast.unwrap(), plain.unwrap());
        for name in &requests {
            assert_eq!(fast.placed(name), plain.placed(name), "seed {seed}, {name}");
        }
    }
}
