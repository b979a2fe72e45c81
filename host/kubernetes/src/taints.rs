//! The taints that bar a node, and the tolerations that lift them.

use std::fmt;
use std::sync::Arc;

use k8s_openapi::api::core::v1 as api;

use crate::{canonical, non_empty};

/// The effects that bar a node. `PreferNoSchedule` is only a wish.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
enum Effect {
    NoSchedule,
    NoExecute,
}

impl Effect {
    fn parse(effect: &str) -> Option<Self> {
        match effect {
            "NoSchedule" => Some(Self::NoSchedule),
            "NoExecute" => Some(Self::NoExecute),
            _ => None,
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct Taint {
    pub(crate) key: String,
    value: String,
    effect: Effect,
}

impl Taint {
    /// Reads a taint, if it is one that bars a node.
    pub(crate) fn parse(taint: api::Taint) -> Option<Self> {
        Some(Self { effect: Effect::parse(&taint.effect)?, key: taint.key, value: taint.value.unwrap_or_default() })
    }

    /// The taint that a pod must tolerate to go to a node with `spec.unschedulable`.
    pub(crate) fn cordon() -> Self {
        Self { key: "node.kubernetes.io/unschedulable".into(), value: String::new(), effect: Effect::NoSchedule }
    }
}

impl fmt::Display for Taint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let equals = if self.value.is_empty() { "" } else { "=" };
        write!(f, "{}{equals}{}:{:?}", self.key, self.value, self.effect)
    }
}

/// A toleration, in which `None` stands for any key, value or effect.
#[derive(Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
struct Toleration {
    key: Option<Box<str>>,
    value: Option<Box<str>>,
    effect: Option<Effect>,
}

impl Toleration {
    /// Reads a toleration, if it can lift a taint that bars a node.
    fn parse(toleration: api::Toleration) -> Option<Self> {
        let value = match toleration.operator.as_deref().unwrap_or_default() {
            "Exists" => None,
            "Equal" | "" => Some(toleration.value.unwrap_or_default().into()),
            _ => return None,
        };
        let effect = match non_empty(toleration.effect) {
            Some(effect) => Some(Effect::parse(&effect)?),
            None => None,
        };
        Some(Self { key: non_empty(toleration.key).map(Into::into), value, effect })
    }

    fn covers_key(&self, key: &str) -> bool {
        self.key.as_deref().is_none_or(|own| own == key)
    }

    fn covers(&self, taint: &Taint) -> bool {
        self.covers_key(&taint.key)
            && self.value.as_deref().is_none_or(|value| value == taint.value)
            && self.effect.is_none_or(|effect| effect == taint.effect)
    }
}

/// All of a pod's tolerations.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct Tolerations(Arc<[Toleration]>);

impl Tolerations {
    pub(crate) fn new(tolerations: Option<Vec<api::Toleration>>) -> Self {
        Self(canonical(tolerations.into_iter().flatten().filter_map(Toleration::parse)).into())
    }

    pub(crate) fn cover(&self, taint: &Taint) -> bool {
        self.0.iter().any(|toleration| toleration.covers(taint))
    }

    pub(crate) fn cover_key(&self, key: &str) -> bool {
        self.0.iter().any(|toleration| toleration.covers_key(key))
    }
}
