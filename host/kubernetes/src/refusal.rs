//! Why a pod can go nowhere.

use std::fmt;
use std::sync::Arc;

/// Why a pod must wait, whatever nodes there are. It displays as a sentence for the pod's owner.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Refusal(Cause);

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
enum Cause {
    Devices,
    Claim(Arc<str>, ClaimFault),
}

/// What keeps a pod from using a volume claim.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) enum ClaimFault {
    Missing,
    Lost,
    Terminating,
    NotOwned,
    Unbound,
    BindsLate,
    VolumeMissing(Arc<str>),
    InUse,
}

impl Refusal {
    pub(crate) const DEVICES: Self = Self(Cause::Devices);

    pub(crate) fn claim(name: &Arc<str>, fault: ClaimFault) -> Self {
        Self(Cause::Claim(name.clone(), fault))
    }

    /// Returns the reason for the pod's condition. It is never `Unschedulable`, which makes autoscalers add nodes.
    pub fn reason(&self) -> &'static str {
        match self.0 {
            Cause::Devices | Cause::Claim(_, ClaimFault::BindsLate) => "Unsupported",
            Cause::Claim(..) => "WaitingForVolume",
        }
    }
}

impl fmt::Display for Refusal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Cause::Claim(name, fault) = &self.0 else {
            return f.write_str("The pod has resourceClaims, and this scheduler does not allocate devices by claim.");
        };
        write!(f, "The volume claim {name} ")?;
        match fault {
            ClaimFault::Missing => f.write_str("does not exist."),
            ClaimFault::Lost => f.write_str("has lost its volume."),
            ClaimFault::Terminating => f.write_str("is being deleted."),
            ClaimFault::NotOwned => f.write_str("has the name of the pod's ephemeral volume, but was not made for it."),
            ClaimFault::Unbound => f.write_str("is not bound to a volume yet."),
            ClaimFault::BindsLate => {
                f.write_str("is unbound in a WaitForFirstConsumer class, and this scheduler does not bind volumes.")
            }
            ClaimFault::VolumeMissing(volume) => write!(f, "is bound to the volume {volume}, which does not exist."),
            ClaimFault::InUse => f.write_str("is ReadWriteOncePod, and another pod is using it."),
        }
    }
}
