//! Where the members of a gang find each other.

use apportion_abi::{AgentId, RequestId, UNIT};
use apportion_types::PORTS;

use crate::ledger::{Bundle, Draw, Held, Pick};
use crate::{AgentSpec, Cluster};

/// Linux takes no variable of more than 128 KiB.
const MAX_HOSTS_BYTES: usize = 100_000;
/// For a gang whose agents have no port to give. These are neither among an agent's default ports nor ephemeral.
const SPARE_PORTS: std::ops::Range<u64> = 20_000..30_000;

#[derive(Debug, Clone)]
pub(crate) struct Rendezvous {
    /// The host of the first member.
    pub(crate) host: String,
    pub(crate) port: u64,
    /// The members' hosts by rank, separated by commas. Empty if the list would be too long.
    pub(crate) hosts: String,
    /// The lowest rank on each agent. An agent's members have neighbouring ranks.
    pub(crate) first_ranks: Vec<u32>,
}

impl Rendezvous {
    /// A member's number among those on its agent, and how many those are.
    pub(super) fn local_rank(&self, rank: u32, count: u32) -> (u32, u32) {
        let (before, after) = self.first_ranks.split_at(self.first_ranks.partition_point(|&first| first <= rank));
        let first = before.last().copied().unwrap_or(0);
        (rank - first, after.first().copied().unwrap_or(count).saturating_sub(first))
    }
}

impl Cluster {
    /// Puts the members of a job's gang in order of rank, gives the first a port, and notes where all of them are.
    pub(crate) fn arrange_gang(&mut self, serial: u64, request: RequestId, members: &mut [(AgentId, Bundle)]) {
        let wants_port = !self.jobs[serial].spec.command.env.contains_key("MASTER_PORT");
        let ports = self.catalog.find_resource(PORTS).filter(|_| wants_port);
        let has_port = |agent: AgentId| ports.is_some_and(|ports| self.agents[agent].free.amount_of(ports) > 0);
        members.sort_by_key(|&(agent, _)| (!has_port(agent), agent));
        let Some((leader, bundle)) = members.first_mut() else { return };
        if wants_port {
            self.add_port(request, *leader, bundle);
        }
        let last_held = self.catalog.resources_of(bundle).ports().intervals().last().map(|&(_, last)| last);
        let spare = SPARE_PORTS.start + self.serials.launch % (SPARE_PORTS.end - SPARE_PORTS.start);

        let agents = Vec::from_iter(members.iter().map(|&(agent, _)| &**self.agents[agent].spec));
        // Loopback leads to an agent on the master's machine only from there.
        let is_spread = agents.iter().any(|agent| !agent.is_on_loopback());
        let host_of = |agent: &AgentSpec| {
            if is_spread && agent.is_on_loopback() { agent.hostname.clone() } else { agent.host().to_owned() }
        };
        let hosts = Vec::from_iter(agents.iter().map(|agent| host_of(agent))).join(",");
        let is_first = |&rank: &usize| rank == 0 || members[rank].0 != members[rank - 1].0;
        let rendezvous = Rendezvous {
            host: host_of(agents[0]),
            port: last_held.unwrap_or(spare),
            hosts: if hosts.len() <= MAX_HOSTS_BYTES { hosts } else { String::new() },
            first_ranks: (0..members.len()).filter(is_first).map(|rank| rank as u32).collect(),
        };
        self.jobs.edit_spec(serial).rendezvous = Some(Box::new(rendezvous));
    }

    /// Adds a port to a bundle that is booked as used, if the agent and the role's limits allow.
    fn add_port(&mut self, request: RequestId, agent: AgentId, bundle: &mut Bundle) {
        let ports = self.catalog.find_resource(PORTS).filter(|&it| self.agents[agent].free.amount_of(it) > 0);
        let Some(ports) = ports else { return };
        let account = self.requests[request].account;
        let (role, pick) =
            (self.accounts[account].role, Pick { devices: 0, next_port: self.agents[agent].details.next_port });
        let room = self.room_under_limits(role, ports);
        let draw = Draw { pick, ..Draw::new(&self.catalog, &self.roles, role) };
        let port = draw.up_to(self.agents.free_mut(agent), ports, UNIT, room);
        self.book(account, &port, Held::Used);
        bundle.merge(port);
        self.feed.has_taken_ports = true;
    }
}
