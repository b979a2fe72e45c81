//! The vocabulary that the host and the plugin SDK share: the WIT's types, typed ids, and the flat
//! tables of the hot path. Policies use `apportion-plugin`, not this crate.

mod amounts;
mod ids;
mod rows;

pub use amounts::Amounts;
pub use bindings::reclaimer::exports::apportion::policy::reclaiming;
pub use bindings::shared::apportion::policy::types as wire;
pub use ids::{
    AccountId, AgentId, FilterId, Id, IdSet, OfferId, PlaceholderId, PoolId, RequestId, ResourceId, RoleId, SelectorId,
    ShapeId, TaskId,
};
pub use rows::Row;

/// One whole unit of any resource, and so one GPU, in thousandths.
pub const UNIT: i64 = 1000;

/// The generated guest side of the worlds.
///
/// One crate cannot generate the same export twice, so what the worlds share is generated apart from
/// each one's own export. Encoding a component joins the parts, and drops the imports it never calls.
#[allow(unsafe_code, unreachable_pub, clippy::all, reason = "generated code")]
pub mod bindings {
    pub mod shared {
        wit_bindgen::generate!({
            path: "wit",
            inline: "package apportion:shared; world shared {
                import apportion:policy/host@1.1.0;
                import apportion:policy/grants@1.1.0;
                export apportion:policy/lifecycle@1.1.0;
            }",
            additional_derives: [PartialEq],
            generate_unused_types: true,
            pub_export_macro: true,
            export_macro_name: "export_lifecycle",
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

impl wire::Change {
    /// Whether a policy that asked for `topics` is sent this change.
    pub fn concerns(&self, topics: wire::Topics) -> bool {
        topics.contains(self.topics())
    }

    /// What a policy must have asked for to be sent this change.
    pub fn topics(&self) -> wire::Topics {
        use wire::{Subject, Topics};
        let of_subject = |subject| match subject {
            Subject::Shape | Subject::Request => Topics::REQUESTS,
            Subject::Filter => Topics::FILTERS,
            Subject::Offer => Topics::OFFERS,
            Subject::Task => Topics::TASKS,
            Subject::Placeholder => Topics::WAITING,
            Subject::Pool | Subject::Role | Subject::Agent | Subject::Account | Subject::Selector => Topics::empty(),
        };
        match self {
            Self::Removed(removal) => of_subject(removal.subject),
            Self::Properties(property) => of_subject(property.subject),
            Self::Free(_) | Self::Devices(_) | Self::Taken(_) => Topics::FREE,
            Self::Shapes(_) | Self::Requests(_) | Self::Avoided(_) => Topics::REQUESTS,
            Self::Waiting(_) | Self::Placeholders(_) => Topics::WAITING,
            Self::AccountUsage(_) | Self::RoleUsage(_) => Topics::USAGE,
            Self::Filters(_) => Topics::FILTERS,
            Self::Offers(_) => Topics::OFFERS,
            Self::Tasks(_) => Topics::TASKS,
            Self::History(_) => Topics::HISTORY,
            Self::Resources(_)
            | Self::Roles(_)
            | Self::Pools(_)
            | Self::Agents(_)
            | Self::Totals(_)
            | Self::Selectors(_)
            | Self::Accounts(_)
            | Self::MinimumOffer(_) => Topics::empty(),
        }
    }
}
