//! How much of an agent's free GPU a typical task could not use, on average.

use std::cell::LazyCell;

use apportion_plugin::{AgentId, Cluster, ResourceId, Scoring, UNIT, Vacancy, Zones};
use apportion_types::Attributes;

use crate::mix::{Shape, Zone};

#[derive(Default)]
pub(crate) struct Fragmentation {
    cpus: Option<ResourceId>,
    /// Those that want GPU, in order of how much.
    tasks: Vec<Task>,
    zones: Zones<Zone>,
}

struct Task {
    cpus: i64,
    gpus: i64,
    zone: u64,
    weight: f64,
}

impl Fragmentation {
    pub(crate) fn new(typical: Vec<Shape>, cpus: Option<ResourceId>) -> Self {
        let mut zones = Zones::default();
        let tasks = typical.into_iter().filter(|shape| shape.gpus > 0).map(|Shape { cpus, gpus, zone, weight }| Task {
            cpus,
            gpus,
            zone: zone.map_or(0, |zone| zones.bit(zone)),
            weight,
        });
        let mut tasks: Vec<_> = tasks.collect();
        tasks.sort_by_key(|task| task.gpus);
        Self { cpus, tasks, zones }
    }
}

impl Scoring for Fragmentation {
    fn class(&self, cluster: &Cluster, agent: AgentId) -> u64 {
        let attributes = LazyCell::new(|| {
            let mut attributes = Attributes::default();
            // The master has checked them already.
            cluster[agent].attributes().for_each(|(name, value)| _ = attributes.push(name, value));
            attributes
        });
        self.zones.class(|zone| match zone {
            Zone::Given(constraints) => constraints.iter().all(|it| it.admits(cluster[agent].hostname(), &attributes)),
            Zone::Learnt(agents) => agents.contains(agent),
        })
    }

    fn value(&self, vacancy: &Vacancy) -> f64 {
        let (cpus, largest) = (self.cpus.map_or(0, |cpus| vacancy.free[cpus]), vacancy.largest_gpu_task());
        let mut unusable = vacancy.devices.iter().sum::<i64>() as f64;
        for alike in self.tasks.chunk_by(|a, b| a.gpus == b.gpus).take_while(|alike| alike[0].gpus <= largest) {
            let usable: i64 = vacancy.devices.iter().filter(|&&free| free >= alike[0].gpus.min(UNIT)).sum();
            let fitting = alike.iter().filter(|task| task.cpus <= cpus && task.zone & !vacancy.class == 0);
            unusable -= usable as f64 * fitting.map(|task| task.weight).sum::<f64>();
        }
        unusable
    }

    /// The published score, which is a whole number from 0 to 100.
    fn cost(&self, before: f64, after: f64) -> f64 {
        -(100.0 / (1.0 + ((after - before) / UNIT as f64).exp())).floor()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn what_each_typical_task_could_not_use_is_weighed() {
        let shapes =
            [(500, 0.5), (2000, 0.3), (0, 0.2)].map(|(gpus, weight)| Shape { cpus: 0, gpus, zone: None, weight });
        let measure = Fragmentation::new(shapes.into(), None);
        let values = [[300, 1000], [0, 1000], [300, 700]].map(|devices| {
            let mut vacancy = Vacancy::default();
            vacancy.devices.extend(devices);
            measure.value(&vacancy)
        });
        assert_eq!(values, [800.0, 500.0, 650.0]);
        assert_eq!(values.map(|after| -measure.cost(values[0], after)), [50.0, 57.0, 53.0]);
    }
}
