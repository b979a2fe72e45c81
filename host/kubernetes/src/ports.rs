//! Host ports, and when they clash.

use std::fmt;
use std::sync::Arc;

use k8s_openapi::api::core::v1::PodSpec;

use crate::requests::is_sidecar;
use crate::{canonical, non_empty};

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
enum Address {
    /// The wildcard, `0.0.0.0`.
    Every,
    One(Arc<str>),
    /// Stands for a use of the port at whatever address, which is what clashes with the wildcard.
    Whichever,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct HostPort {
    number: i32,
    protocol: Arc<str>,
    address: Address,
}

impl HostPort {
    /// Reads the host ports of a pod's containers and sidecars.
    pub(crate) fn all(spec: &PodSpec) -> Box<[Self]> {
        let sidecars = spec.init_containers.iter().flatten().filter(|container| is_sidecar(container));
        let ports = sidecars.chain(&spec.containers).flat_map(|container| container.ports.iter().flatten());
        let host_ports = ports.filter_map(|port| {
            Some(Self {
                number: port.host_port.filter(|number| *number > 0)?,
                protocol: non_empty(port.protocol.clone()).as_deref().unwrap_or("TCP").into(),
                address: match port.host_ip.as_deref() {
                    None | Some("" | "0.0.0.0") => Address::Every,
                    Some(address) => Address::One(address.into()),
                },
            })
        });
        canonical(host_ports).into()
    }

    /// Returns the forms under which a placed pod is known to have this port.
    pub(crate) fn uses(&self) -> [Self; 2] {
        [self.clone(), self.at(Address::Whichever)]
    }

    /// Returns the uses that keep a pod with this port off a node.
    pub(crate) fn clashes(&self) -> Vec<Self> {
        match self.address {
            Address::One(_) => vec![self.clone(), self.at(Address::Every)],
            Address::Every | Address::Whichever => vec![self.at(Address::Whichever)],
        }
    }

    fn at(&self, address: Address) -> Self {
        Self { number: self.number, protocol: self.protocol.clone(), address }
    }
}

impl fmt::Display for HostPort {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", self.number, self.protocol)
    }
}
