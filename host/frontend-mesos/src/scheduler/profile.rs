//! What a framework says about itself in SUBSCRIBE and UPDATE_FRAMEWORK.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use apportion_core::{AgentTest, Subscription};
use apportion_mesos::convert::Capabilities;
use apportion_mesos::v1::framework_info::capability::Type;
use apportion_mesos::v1::offer_filters::ResourceQuantities;
use apportion_mesos::v1::scheduler::OfferConstraints;
use apportion_mesos::v1::{self, FrameworkInfo};
use apportion_types::{Invalid, Quantities, Quantity, Role, printable};
use prost::Message;

use super::constraints;
use crate::sessions::Minimums;

/// A FrameworkInfo goes to the agent with every task.
const MAX_INFO_BYTES: usize = 64 << 10;
const MAX_LABEL_BYTES: usize = 255;
/// Mesos counts nanoseconds in 63 bits.
const LONGEST_FAILOVER_SECONDS: f64 = i64::MAX as f64 / 1e9;

pub(super) struct Profile {
    pub(super) info: FrameworkInfo,
    pub(super) subscription: Subscription,
    pub(super) minimums: Minimums,
}

impl Profile {
    pub(super) fn read(
        info: FrameworkInfo,
        suppressed: &[String],
        constraints: Option<OfferConstraints>,
    ) -> Result<Self, Invalid> {
        if info.encoded_len() > MAX_INFO_BYTES {
            return Err(Invalid::new("it is larger than 64 KiB").at("framework_info"));
        }
        let capabilities = Capabilities::of(&info);
        let roles = read_roles(&info, capabilities)?;
        let mut tests = constraints::read(constraints.unwrap_or_default(), &roles)
            .map_err(|error| error.at("offer_constraints"))?;
        if roles.is_empty() {
            // To the core no roles means `*`, and to Mesos it means no offers.
            tests.insert(
                Role::default(),
                AgentTest {
                    key: Arc::default(),
                    failure: "the framework's offer constraints fail",
                    admits: Arc::new(|_| false),
                },
            );
        }
        let minimums = read_minimums(&info.offer_filters).map_err(|error| error.at("framework_info.offer_filters"))?;
        let subscription = Subscription {
            id: info.id.as_ref().map(|id| id.value.clone()).filter(|id| !id.is_empty()),
            name: label(&info.name),
            owner: info.principal.clone().filter(|principal| !principal.is_empty()),
            roles,
            suppressed: parse_roles("suppressed_roles", suppressed)?,
            failover: read_failover(info.failover_timeout())?,
            gpu_aware: capabilities.has(Type::GpuResources),
            revocable_aware: capabilities.has(Type::RevocableResources),
            shared_aware: capabilities.has(Type::SharedResources),
            without_refinement: !capabilities.has(Type::ReservationRefinement),
            constraints: Vec::new(),
            tests,
            minimums: minimums.clone(),
        };
        Ok(Self { info, subscription, minimums })
    }
}

/// Mesos takes any text as a name, and the core only one short line.
pub(super) fn label(name: &str) -> String {
    let mut label = printable(name, MAX_LABEL_BYTES);
    label.truncate(label.floor_char_boundary(MAX_LABEL_BYTES));
    label
}

fn read_roles(info: &FrameworkInfo, capabilities: Capabilities) -> Result<Vec<Role>, Invalid> {
    match capabilities.has(Type::MultiRole) {
        true if info.role.is_some() => {
            Err(Invalid::new("it must not be set with MULTI_ROLE").at("framework_info.role"))
        }
        true => parse_roles("framework_info.roles", &info.roles),
        false if info.roles.is_empty() => parse_roles("framework_info.role", &[info.role().to_owned()]),
        false => Err(Invalid::new("it needs the capability MULTI_ROLE").at("framework_info.roles")),
    }
}

fn parse_roles(field: &str, names: &[String]) -> Result<Vec<Role>, Invalid> {
    names.iter().map(|name| name.parse().map_err(|error: Invalid| error.at(field))).collect()
}

fn read_failover(seconds: f64) -> Result<Duration, Invalid> {
    if seconds.abs() <= LONGEST_FAILOVER_SECONDS {
        Ok(Duration::try_from_secs_f64(seconds).unwrap_or_default())
    } else {
        Err(Invalid::new("it must be a number of seconds below 292 years").at("framework_info.failover_timeout"))
    }
}

fn read_minimums(filters: &BTreeMap<String, v1::OfferFilters>) -> Result<Minimums, Invalid> {
    let read_size = |size: &ResourceQuantities| {
        let mut quantities = Quantities::default();
        for (name, amount) in &size.quantities {
            quantities.set(name, Quantity::from_f64(amount.value)?)?;
        }
        Ok(quantities)
    };
    let read_role = |(role, filters): (&String, &v1::OfferFilters)| {
        let sizes = filters.min_allocatable_resources.iter().flat_map(|minimum| &minimum.quantities);
        Ok((role.parse()?, sizes.map(read_size).collect::<Result<_, Invalid>>()?))
    };
    filters.iter().filter(|(_, filters)| filters.min_allocatable_resources.is_some()).map(read_role).collect()
}
