//! Makes random changes to a placement, and compares it with a plain restatement of the rules.

mod generate;
mod model;

use std::collections::{BTreeMap, BTreeSet};

use apportion_kubernetes::{ClassId, Placement, Refusal};
use fastrand::Rng;
use generate::Generator;
use model::{Model, text};

use crate::kit::{to_fact, to_node, to_pod};

const SEEDS: u64 = 60;
const STEPS: usize = 200;

struct Run {
    generator: Generator,
    placement: Placement,
    model: Model,
    /// What a caller who heeds every [`Changes`](apportion_kubernetes::Changes) believes of each pod and class.
    standings: BTreeMap<String, Result<ClassId, Refusal>>,
    nodes_of_class: BTreeMap<ClassId, BTreeSet<String>>,
}

impl Run {
    fn change(&mut self) {
        let Self { generator, placement, model, .. } = self;
        let (uid, node) = (generator.pod_name(), generator.node_name());
        match generator.rng.u32(..20) {
            0..3 => {
                let object = generator.node(node);
                placement.set_node(to_node(object.clone()));
                model.nodes.insert(node.into(), object);
            }
            3 => {
                placement.remove_node(node);
                model.nodes.remove(node);
            }
            4..7 => self.set_fact(),
            7 => {
                let object = generator.fact();
                placement.remove_fact(&to_fact(object.clone()).key());
                model.facts.remove(&model::key(&object));
            }
            8..13 => {
                let known = model.waiting.get(&uid).or(model.placed.get(&uid).map(|(pod, _)| pod));
                let object = generator.version_of(&uid, known);
                placement.place(to_pod(object.clone()), &node.into());
                model.placed.insert(uid, (object, node.into()));
            }
            13..16 => {
                placement.unplace(&uid.as_str().into());
                model.placed.remove(&uid);
            }
            16..19 => {
                let object = generator.version_of(&uid, model.waiting.get(&uid));
                placement.wait(to_pod(object.clone()));
                self.standings.remove(&uid);
                model.waiting.insert(uid, object);
            }
            _ => {
                placement.stop_waiting(&uid.as_str().into());
                self.standings.remove(&uid);
                model.waiting.remove(&uid);
            }
        }
    }

    fn set_fact(&mut self) {
        let object = self.generator.fact();
        self.placement.set_fact(to_fact(object.clone()));
        self.model.facts.insert(model::key(&object), object);
    }

    /// Checks the objections to one pod, which must be right without `take_changes`.
    fn check_objections(&mut self) {
        let uid = self.generator.pod_name();
        let Some(pod) = self.model.waiting.get(&uid).filter(|_| !self.model.placed.contains_key(&uid)) else { return };
        let allowed = self.model.allowed(pod).unwrap_or_default();
        for (name, node) in &self.model.nodes {
            let objection = self.placement.objection(&uid.as_str().into(), self.placement.find_node(name).unwrap());
            let expected =
                if allowed.contains(name) { (!self.model.has_room(pod, node)).then_some(true) } else { Some(false) };
            assert_eq!(objection.as_ref().map(|it| it.is_room()), expected, "{objection:?} on {node} to {pod}");
        }
    }

    fn check_classes(&mut self) {
        let changes = self.placement.take_changes();
        for uid in &changes.reclassified {
            assert_ne!(self.standings.remove(&**uid), Some(self.placement.class_of(uid)), "{uid} has not moved");
        }
        for class in &changes.classes {
            assert!(self.model.waiting.keys().any(|uid| self.placement.class_of(&uid.as_str().into()) == Ok(*class)));
            self.nodes_of_class.remove(class);
        }
        let placement = &self.placement;
        let names = |class| placement.allowed(class).map(|id| placement.node(id).name.to_string()).collect();
        for pod in self.model.waiting.values() {
            let uid = text(&pod["metadata"]["uid"]);
            let standing = self.standings.entry(uid.into()).or_insert_with(|| placement.class_of(&uid.into()));
            assert_eq!(*standing, placement.class_of(&uid.into()), "{uid} moved unannounced");
            let believed = standing.as_ref().map_err(Refusal::reason);
            let believed =
                believed.map(|class| self.nodes_of_class.entry(*class).or_insert_with(|| names(*class)).clone());
            // Room is held for a pod that is placed as well, and nobody asks where else it could go.
            if !self.model.placed.contains_key(uid) {
                assert_eq!(believed, self.model.allowed(pod), "{pod}");
            }
        }
    }
}

#[test]
fn a_placement_agrees_with_the_plain_rules_through_any_changes() {
    for seed in 0..SEEDS {
        println!("seed {seed}");
        let mut run = Run {
            generator: Generator::new(Rng::with_seed(seed)),
            placement: Placement::default(),
            model: Model::default(),
            standings: BTreeMap::new(),
            nodes_of_class: BTreeMap::new(),
        };
        (0..40).for_each(|_| run.set_fact());
        for _ in 0..STEPS {
            run.change();
            run.check_objections();
            if run.generator.rng.u32(..3) == 0 {
                run.check_classes();
            }
        }
    }
}
