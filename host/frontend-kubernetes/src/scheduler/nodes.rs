//! Nodes as agents. Our pods are their tasks, and what other pods use is reserved.

use std::collections::BTreeSet;
use std::mem::take;
use std::sync::Arc;

use apportion_abi::AgentId;
use apportion_core::AgentSpec;
use apportion_driver::Driver;
use apportion_kubernetes::{Node, NodeId, Size, Uid};
use apportion_types::{GPUS, Quantity};
use rustc_hash::FxHashMap;
use tracing::warn;

use super::Scheduler;
use super::pods::Seat;
use crate::units::{attributes, node_total};

#[derive(Default)]
pub(super) struct Nodes {
    /// By name, since a pod may be heard of before its node, or outlive it.
    occupants: FxHashMap<Arc<str>, Occupants>,
    /// By [`NodeId`], each with the most GPUs that it has had.
    agents: Vec<Option<(AgentId, Quantity)>>,
    /// Those whose agents are to be restated.
    due: BTreeSet<Arc<str>>,
}

#[derive(Default)]
struct Occupants {
    own: BTreeSet<Uid>,
    own_size: Size,
    foreign_size: Size,
}

impl Nodes {
    pub(super) fn agent(&self, node: NodeId) -> Option<AgentId> {
        Some(self.agents.get(node.0 as usize).copied()??.0)
    }

    pub(super) fn add_occupant(&mut self, uid: &Uid, seat: &Seat) {
        let occupants = self.occupants.entry(seat.node.clone()).or_default();
        if seat.is_own {
            occupants.own.insert(uid.clone());
            occupants.own_size.add(&seat.size);
        } else {
            occupants.foreign_size.add(&seat.size);
        }
        // A pod that we have placed took room that was free, which changes no total.
        if !seat.is_task {
            self.due.insert(seat.node.clone());
        }
    }

    pub(super) fn remove_occupant(&mut self, uid: &Uid, seat: &Seat) {
        let Some(occupants) = self.occupants.get_mut(&seat.node) else { return };
        let size = if occupants.own.remove(uid) { &mut occupants.own_size } else { &mut occupants.foreign_size };
        size.subtract(&seat.size);
        if occupants.own.is_empty() && occupants.foreign_size.get("pods") == 0 {
            self.occupants.remove(&seat.node);
        }
        self.due.insert(seat.node.clone());
    }
}

impl Scheduler {
    pub(super) fn set_node(&mut self, driver: &Driver, node: Node) {
        // Most changes to a node are heartbeats.
        if self.placement.find_node(&node.name).is_none_or(|id| *self.placement.node(id) != node) {
            self.record_node(driver, &node);
            self.nodes.due.insert(node.name.clone());
            self.placement.set_node(node);
        }
    }

    /// Its pods stay until they are deleted, but no longer as tasks.
    pub(super) fn remove_node(&mut self, driver: &mut Driver, name: &Arc<str>) {
        let Some(id) = self.placement.find_node(name) else { return };
        self.placement.remove_node(name);
        driver.record(|| Some(apportion_recording::Event::AgentLeft { id: name.to_string() }));
        if self.nodes.agents.get_mut(id.0 as usize).and_then(Option::take).is_some() {
            driver.cluster.remove_agent(name).expect("only its node's removal ends an agent");
        }
        for uid in self.nodes.occupants.get(name).into_iter().flat_map(|occupants| &occupants.own) {
            self.pods.get_mut(uid).and_then(|entry| entry.seat_mut()).into_iter().for_each(|seat| seat.is_task = false);
        }
    }

    /// Restates the agents whose nodes or occupants have changed. Returns whether any is new.
    pub(super) fn update_agents(&mut self, driver: &mut Driver) -> bool {
        let mut has_new = false;
        for name in take(&mut self.nodes.due) {
            let Some(id) = self.placement.find_node(&name) else { continue };
            has_new |= self.nodes.agent(id).is_none();
            self.update_agent(driver, id);
        }
        has_new
    }

    fn update_agent(&mut self, driver: &mut Driver, id: NodeId) {
        let (node, vacant) = (self.placement.node(id), Occupants::default());
        let Occupants { own, own_size, foreign_size } = self.nodes.occupants.get(&node.name).unwrap_or(&vacant);
        self.nodes.agents.resize(self.nodes.agents.len().max(id.0 as usize + 1), None);
        let slot = &mut self.nodes.agents[id.0 as usize];
        let total = node_total(&self.settings, node, own_size, foreign_size, slot.map(|it| it.1).unwrap_or_default());
        let gpus = total.quantities().get(GPUS).unwrap_or_default();

        let (hostname, attributes) = (node.name.to_string(), attributes(node));
        let spec = AgentSpec { id: node.name.clone(), hostname, attributes, ..AgentSpec::default() };
        let agent = match driver.cluster.mirror_agent(spec, total) {
            Ok(agent) => slot.insert((agent, gpus)).0,
            Err(error) => return warn!(node = &*node.name, cause = error.to_string(), "the node cannot be counted"),
        };
        let is_missing = |uid: &&Uid| self.pods[*uid].seat().is_some_and(|seat| !seat.is_task);
        for uid in Vec::from_iter(own.iter().filter(is_missing).cloned()) {
            self.adopt(driver, &uid, agent);
        }
    }
}
