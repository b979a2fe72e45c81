//! The header of each table whose rows start with more than an id. This is their one definition: the host and the
//! Rust SDK use these types, and a test keeps the Python SDK's and the WIT's comments to them.
//!
//! A later version may add cells at the end of a header, and may change nothing else.

use crate::{AccountId, AgentId, FilterId, OfferId, PlaceholderId, RequestId, RoleId, TaskId};

/// The named cells at the start of a row.
pub trait Header: Sized {
    const CELLS: &'static [&'static str];

    /// `None` if there are too few cells. Any more are ignored.
    fn read(cells: &[i64]) -> Option<Self>;

    fn write(self, cells: &mut Vec<i64>);
}

/// A value that fits in one cell.
trait Cell {
    fn from_cell(cell: i64) -> Self;
    fn into_cell(self) -> i64;
}

macro_rules! cells {
    ($($kind:ty: $read:expr, $write:expr;)+) => {$(
        impl Cell for $kind {
            #[inline]
            fn from_cell(cell: i64) -> Self {
                $read(cell)
            }

            #[inline]
            fn into_cell(self) -> i64 {
                $write(self)
            }
        }
    )+};
    ($($id:ty),+) => {
        cells! { $($id: crate::rows::to_id, i64::from;)+ }
    };
}

cells!(AccountId, AgentId, FilterId, OfferId, PlaceholderId, RequestId, RoleId, TaskId, u32);
cells! {
    i64: std::convert::identity, std::convert::identity;
    u64: i64::cast_unsigned, u64::cast_signed;
    i32: |cell| cell as i32, i64::from;
    bool: |cell| cell != 0, i64::from;
}

macro_rules! headers {
    ($($(#[$doc:meta])* $name:ident { $($cell:ident: $kind:ty),+ $(,)? })+) => {
        $(
            $(#[$doc])*
            #[derive(Debug, Clone, Copy, PartialEq, Eq)]
            pub struct $name {
                $(pub $cell: $kind),+
            }

            impl Header for $name {
                const CELLS: &'static [&'static str] = &[$(stringify!($cell)),+];

                #[inline]
                fn read(cells: &[i64]) -> Option<Self> {
                    let &[$($cell),+, ..] = cells else { return None };
                    Some(Self { $($cell: Cell::from_cell($cell)),+ })
                }

                #[inline]
                fn write(self, cells: &mut Vec<i64>) {
                    cells.extend_from_slice(&[$(self.$cell.into_cell()),+]);
                }
            }
        )+

        #[cfg(test)]
        const ALL: &[(&str, &[&str])] = &[$((stringify!($name), $name::CELLS)),+];
    };
}

headers! {
    /// The header of `grants.offer` and of `change.taken`.
    Grant { account: AccountId, agent: AgentId }
    AccountUsage { account: AccountId, grants: u64 }
    RoleUsage { role: RoleId, grants: u64, own_grants: u64 }
    Waiting { request: RequestId, waiting: u32, may_hold_from: i64 }
    Placeholder { placeholder: PlaceholderId, request: RequestId, agent: AgentId, is_full: bool, preempts: bool }
    Filter { filter: FilterId, account: AccountId, agent: AgentId }
    Offer { offer: OfferId, account: AccountId, agent: AgentId, serial: u64, made_at: i64 }
    Task {
        task: TaskId,
        account: AccountId,
        agent: AgentId,
        serial: u64,
        launched_at: i64,
        priority: i32,
        estimate: i64,
        fate: u32,
        devices: u64,
    }
    Property { id: u32, value: i64 }
}

#[cfg(test)]
mod tests {
    use std::fs;

    use super::ALL;

    const SDK: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/..");

    #[test]
    fn the_wit_names_the_same_cells() {
        let wit = fs::read_to_string(format!("{SDK}/abi/wit/types.wit")).unwrap();
        for (name, cells) in ALL {
            let layout = format!("`[{}]", cells.join(", ").replace('_', "-"));
            assert!(wit.contains(&layout), "wit/types.wit does not give {name} as {layout}");
        }
    }

    #[test]
    fn the_python_sdk_has_the_same_headers() {
        let mut source = String::from(
            "\"\"\"The header of each table. It is generated from the crate apportion-abi, by one of its tests.\"\"\"\n\n\
             from typing import NamedTuple\n",
        );
        for (name, cells) in ALL {
            source += &format!("\n\nclass {name}(NamedTuple):\n");
            source.extend(cells.iter().map(|cell| format!("    {cell}: int\n")));
        }
        let path = format!("{SDK}/python/apportion/_headers.py");
        if fs::read_to_string(&path).ok().as_ref() != Some(&source) {
            fs::write(&path, source).unwrap();
            panic!("{path} was out of date, and has been written again");
        }
    }
}
