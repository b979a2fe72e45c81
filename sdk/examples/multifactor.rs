//! Orders jobs by a weighted sum, as Slurm's multifactor priority does: how little their user has had lately, how
//! long they have waited, and their own priority. What does not fit is passed over.

use apportion_plugin::{Allocator, Changes, Cluster, NoSettings, Refusal, Request, Round, Topics, Turns};

const DAY: i64 = 24 * 60 * 60 * 1000;
const FAIR_SHARE_WEIGHT: f64 = 1000.0;
const AGE_WEIGHT: f64 = 100.0;

#[derive(Default)]
struct Multifactor(Turns);

fn priority(cluster: &Cluster, request: &Request, now: i64) -> f64 {
    let used = cluster.history_of(&request.job().user).averages(DAY, now);
    let share = used.map(|(resource, amount)| amount / cluster.total()[resource].max(1) as f64).fold(0.0, f64::max);
    let age = ((now - request.arrived_at) as f64 / (7 * DAY) as f64).min(1.0);
    FAIR_SHARE_WEIGHT * (1.0 - share) + AGE_WEIGHT * age + f64::from(request.priority)
}

impl Allocator for Multifactor {
    type Settings = NoSettings;

    const EXTRA_TOPICS: Topics = Topics::JOBS.union(Topics::USERS);

    fn new(_: NoSettings, _seed: u64) -> Result<Self, String> {
        Ok(Self::default())
    }

    fn allocate(&mut self, round: &mut Round<'_>, changes: &Changes) {
        self.0.note(round, changes);
        let ranked = round.requests().iter().map(|(id, it)| (priority(round, it, round.now()), it.serial, id));
        let mut queue: Vec<_> = ranked.collect();
        queue.sort_by(|a, b| b.0.total_cmp(&a.0).then(a.1.cmp(&b.1)));

        for (.., request) in queue {
            let account = round[request].account;
            loop {
                match round.serve(request, &round.budget(round[account].role)) {
                    Ok(()) => self.0.requeue(round, account),
                    Err(Refusal::RoundOver) => return,
                    Err(_) => break,
                }
            }
        }
        self.0.offer(round, |_| false, Cluster::budget);
    }
}

apportion_plugin::allocator!(Multifactor);
