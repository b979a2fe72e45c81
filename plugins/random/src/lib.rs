//! Puts each task on any agent that it fits, each as likely as the next, and a share of a GPU on any
//! device that has room. It is the baseline that other placers are measured against.

use apportion_plugin::{AgentId, NoSettings, Pick, Placer, Placing, Rng, UNIT};

/// While much is free a guess soon fits. After this many, every agent is looked at.
const GUESSES: usize = 32;

pub struct Random {
    rng: Rng,
    agents: Vec<AgentId>,
}

impl Placer for Random {
    type Settings = NoSettings;

    fn new(_: NoSettings, seed: u64) -> Result<Self, String> {
        // The caller may shuffle its agents or tasks with the same generator and seed.
        Ok(Self { rng: Rng::with_seed(seed).fork(), agents: Vec::new() })
    }

    fn place(&mut self, task: &Placing<'_>) -> Pick {
        let (cluster, size) = (task.cluster, &task.shape().size);
        if task.changes.fleet {
            self.agents = cluster.agents().iter().map(|(id, _)| id).collect();
        }
        let gpus = cluster.gpus().map_or(0, |gpus| size[gpus]);
        let fits = |&agent: &AgentId| cluster[agent].largest_gpu_task() >= gpus && task.fits(agent);
        let guess = (0..GUESSES).filter_map(|_| self.rng.choice(&self.agents).copied()).find(fits);
        let agent = guess.or_else(|| self.rng.choice(self.agents.iter().copied().filter(fits).collect::<Vec<_>>()));
        match agent {
            Some(agent) if gpus % UNIT != 0 => {
                let bits = (0..cluster[agent].devices().len()).map(|device| 1 << device);
                let with_room: Vec<u64> = bits.filter(|&bit| task.fits_on(agent, bit)).collect();
                self.rng.choice(with_room).map_or(Pick::Agent(agent), |bit| Pick::Devices(agent, bit))
            }
            agent => agent.into(),
        }
    }
}

#[cfg(feature = "component")]
apportion_plugin::placer!(Random);
