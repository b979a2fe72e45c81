//! The policies that are built into the binary. They are loaded just as anybody else's are.

use apportion_core::PolicyKind::{self, Allocator, Placer, Reclaimer};

macro_rules! shipped {
    ($($kind:ident $name:literal),+) => {
        &[$(($kind, $name, include_bytes!(concat!("../../../plugins/built/", $name, ".wasm")))),+]
    };
}

/// The first of each kind is its default.
static SHIPPED: &[(PolicyKind, &str, &[u8])] = shipped![
    Allocator "drf", Allocator "fifo", Allocator "backfill", Allocator "fairshare",
    Placer "pack", Placer "spread", Placer "lookahead", Placer "fgd", Placer "best-fit", Placer "random",
    Reclaimer "limits", Reclaimer "preempt"
];

/// The shipped policies of a kind, starting with its default.
pub fn shipped_names(kind: PolicyKind) -> impl Iterator<Item = &'static str> {
    SHIPPED.iter().filter(move |policy| policy.0 == kind).map(|policy| policy.1)
}

pub(crate) fn component(name: &str) -> Option<&'static [u8]> {
    SHIPPED.iter().find(|policy| policy.1 == name).map(|policy| policy.2)
}
