//! What CUDA calls the GPUs that the master knows by position.

use std::collections::BTreeSet;

use apportion_proto::v1::GpuShare;
use apportion_types::{GPUS, Invalid, Quantity, Resources, Value};
use rustix::fs::Dev;

use super::cards::Cards;

pub(crate) const CUDA_VISIBLE_DEVICES: &str = "CUDA_VISIBLE_DEVICES";
/// Decides which card each index stands for. Without it, CUDA puts the fastest first.
pub(crate) const CUDA_DEVICE_ORDER: &str = "CUDA_DEVICE_ORDER";
/// Begins the name of a part of a card, which is a GPU of its own.
const MIG_PREFIX: &str = "MIG-";

const MAX_GPUS: usize = 64;

/// The entries of the agent's own `CUDA_VISIBLE_DEVICES`, if it has one.
pub(crate) struct VisibleDevices(Option<Vec<String>>);

impl VisibleDevices {
    pub(crate) fn from_env() -> Self {
        Self::parse(std::env::var(CUDA_VISIBLE_DEVICES).ok().as_deref())
    }

    fn parse(variable: Option<&str>) -> Self {
        // CUDA stops at the first entry that is no device, which is why `-1` hides them all.
        // A device that is listed twice would be given to two tasks.
        let mut seen = BTreeSet::new();
        let is_device = |entry: &&str| !entry.is_empty() && !entry.starts_with('-') && seen.insert(entry.to_string());
        Self(variable.map(|list| list.split(',').map(str::trim).take_while(is_device).map(String::from).collect()))
    }

    /// How many GPUs the agent may offer, on a machine with this many cards.
    pub(crate) fn usable(&self, cards: usize) -> usize {
        let Some(entries) = self.0.as_ref().filter(|_| cards > 0) else { return cards.min(MAX_GPUS) };
        let instances = entries.iter().filter(|entry| entry.starts_with(MIG_PREFIX)).count();
        (instances + cards.min(entries.len() - instances)).min(MAX_GPUS)
    }
}

#[derive(Debug)]
pub(crate) struct Gpus {
    /// CUDA's name for each of the agent's GPUs.
    names: Vec<String>,
    /// The cards that only their holders may open.
    guarded: Cards,
}

impl Gpus {
    pub(crate) fn new(resources: &Resources, visible: VisibleDevices) -> Result<Self, Invalid> {
        let count = count_devices(resources)?;
        let mut names = visible.0.unwrap_or_else(|| (0..count).map(|device| device.to_string()).collect());
        if names.len() < count {
            let listed = names.len();
            let cause = format!("{GPUS} is {count}, but {CUDA_VISIBLE_DEVICES} lists {listed}; extend or unset it");
            return Err(Invalid::new(cause));
        }
        names.truncate(count);
        Ok(Self { names, guarded: Cards::default() })
    }

    /// Has tasks kept from the cards that they do not hold.
    pub(crate) fn guard(&mut self, cards: Cards) {
        for name in &mut self.names {
            *name = cards.lasting_name(name).unwrap_or(name).to_owned();
        }
        self.guarded = cards;
    }

    /// The devices that a process with this value of `CUDA_VISIBLE_DEVICES` must not open.
    pub(crate) fn denied_to(&self, visible: &str) -> Vec<Dev> {
        self.guarded.other_than(visible.split_terminator(','))
    }

    /// The value of `CUDA_VISIBLE_DEVICES` for a task with these shares.
    pub(crate) fn visible_to(&self, shares: &[GpuShare]) -> Result<String, Invalid> {
        let name = |device: u32| {
            let missing =
                || Invalid::new(format!("there is no GPU {device} on this agent, which has {}", self.names.len()));
            self.names.get(device as usize).map(String::as_str).ok_or_else(missing)
        };
        let devices: BTreeSet<_> = shares.iter().map(|share| share.device).collect();
        Ok(devices.into_iter().map(name).collect::<Result<Vec<_>, _>>()?.join(","))
    }
}

fn count_devices(resources: &Resources) -> Result<usize, Invalid> {
    let mut count = 0;
    for entry in resources.iter().filter(|entry| entry.name == GPUS) {
        match &entry.value {
            Value::Scalar(amount) if amount.is_whole() => count += amount.thousandths() / Quantity::ONE.thousandths(),
            other => return Err(Invalid::new(format!("{GPUS} must be a whole number of devices, not {other}"))),
        }
    }
    let allowed = usize::try_from(count).ok().filter(|&count| count <= MAX_GPUS);
    allowed.ok_or_else(|| Invalid::new(format!("{GPUS} is {count}, and an agent can have at most {MAX_GPUS}")))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_agents_own_variable_narrows_detection() {
        for (variable, usable) in [(None, 4), (Some("2, 3"), 2), (Some(""), 0), (Some("1,-1,2"), 1)] {
            assert_eq!(VisibleDevices::parse(variable).usable(4), usable, "{variable:?}");
        }
    }

    #[test]
    fn each_mig_instance_is_a_gpu_and_no_device_counts_twice() {
        for (variable, installed, usable) in
            [("MIG-a,MIG-b,MIG-GPU-c/1/0", 1, 3), ("MIG-a,MIG-b", 0, 0), ("MIG-a,MIG-a", 2, 1), ("1,1", 2, 1)]
        {
            assert_eq!(VisibleDevices::parse(Some(variable)).usable(installed), usable, "{variable}");
        }
    }

    #[test]
    fn an_agent_cannot_offer_more_than_it_may_see() {
        let error = Gpus::new(&"gpus:1;gpus(ml):2".parse().unwrap(), VisibleDevices::parse(Some("4,5"))).unwrap_err();
        assert_eq!(error.to_string(), "gpus is 3, but CUDA_VISIBLE_DEVICES lists 2; extend or unset it");
    }
}
