//! The vocabulary that the host and the plugin SDK share: the WIT's types, typed ids, and the flat
//! tables of the hot path. Policies use `apportion-plugin`, not this crate.

mod amounts;
pub mod headers;
mod ids;
mod rows;
mod update;

pub use amounts::Amounts;
pub use bindings::reclaimer::exports::apportion::policy::reclaiming;
pub use bindings::shared::apportion::policy::{facts, moves, types as wire};
pub use ids::{
    AccountId, AgentId, FilterId, Id, IdSet, OfferId, PlaceholderId, PoolId, RequestId, ResourceId, RoleId, SelectorId,
    ShapeId, TaskId,
};
pub use rows::Row;
pub use update::{AFFINITY_PROPERTIES, GangRule, LOAD_PROPERTIES, MINIMUM_PROPERTY, Topics, Update};

/// How many ended tasks a policy is told of when it starts, and how many the SDKs keep.
pub const ENDINGS_KEPT: usize = 1000;

/// One whole unit of any resource, and so one GPU, in thousandths.
pub const UNIT: i64 = 1000;

/// The generated guest side of the worlds.
///
/// One crate cannot generate the same export twice, so what the worlds share is generated apart from
/// each one's own export. Encoding a component joins the parts, and drops the imports it never calls.
#[allow(unsafe_code, unreachable_pub, clippy::all, reason = "generated code")]
pub mod bindings {
    pub mod shared {
        macro_rules! generate_with {
            ($($derives:tt)*) => {
                wit_bindgen::generate!({
                    path: "wit",
                    inline: "package apportion:shared; world shared {
                        import apportion:policy/host@1.1.0;
                        import apportion:policy/facts@1.1.0;
                        import apportion:policy/grants@1.1.0;
                        import apportion:policy/moves@1.1.0;
                        export apportion:policy/lifecycle@1.1.0;
                    }",
                    additional_derives: [$($derives)*],
                    generate_unused_types: true,
                    pub_export_macro: true,
                    export_macro_name: "export_lifecycle",
                    generate_all,
                });
            };
        }
        #[cfg(feature = "serde")]
        generate_with!(PartialEq, serde::Serialize, serde::Deserialize);
        #[cfg(not(feature = "serde"))]
        generate_with!(PartialEq);
    }

    pub mod tunable {
        wit_bindgen::generate!({
            path: "wit",
            inline: "package apportion:tunable; world tunable { export apportion:policy/tuning@1.1.0; }",
            pub_export_macro: true,
            export_macro_name: "export_tuning",
            generate_all,
        });
    }

    pub mod allocator {
        wit_bindgen::generate!({
            path: "wit",
            inline: "package apportion:allocator; world allocator { export apportion:policy/allocation@1.1.0; }",
            pub_export_macro: true,
            export_macro_name: "export_allocation",
            generate_all,
        });
    }

    pub mod placer {
        wit_bindgen::generate!({
            path: "wit",
            inline: "package apportion:placer; world placer { export apportion:policy/placing@1.1.0; }",
            pub_export_macro: true,
            export_macro_name: "export_placing",
            generate_all,
            with: { "apportion:policy/types@1.1.0": crate::wire },
        });
    }

    pub mod reclaimer {
        wit_bindgen::generate!({
            path: "wit",
            inline: "package apportion:reclaimer; world reclaimer { export apportion:policy/reclaiming@1.1.0; }",
            pub_export_macro: true,
            export_macro_name: "export_reclaiming",
            generate_all,
            with: { "apportion:policy/types@1.1.0": crate::wire },
        });
    }
}
