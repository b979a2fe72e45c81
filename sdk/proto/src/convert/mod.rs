//! Conversions between messages and checked types. Reading a message is where it is validated.

mod command;
mod resources;

use std::collections::BTreeMap;
use std::time::Duration;

use apportion_types::{
    Attributes, Constraint, DiskKind, Invalid, JobState, OperationState, Quantities, Quantity, Role, TaskReason,
    TaskState,
};

pub use self::command::{read_command, read_terminal_size, write_command, write_terminal_size};
pub use self::resources::{read_operation, read_resources, write_operation, write_resources};
use crate::v1;

/// The longest duration that a message can state. Longer ones are cut to it.
const MAX_DURATION: Duration = Duration::from_secs(365 * 24 * 60 * 60);

pub fn read_quantities(amounts: &BTreeMap<String, f64>) -> Result<Quantities, Invalid> {
    let mut checked = Quantities::default();
    for (name, &amount) in amounts {
        checked.set(name, Quantity::from_f64(amount).map_err(|error| error.at(name.escape_debug()))?)?;
    }
    Ok(checked)
}

pub fn write_quantities(quantities: &Quantities) -> BTreeMap<String, f64> {
    quantities.iter().map(|(name, amount)| (name.to_owned(), amount.to_f64())).collect()
}

pub fn read_attributes(attributes: &[v1::Attribute]) -> Result<Attributes, Invalid> {
    let mut checked = Attributes::default();
    for (index, attribute) in attributes.iter().enumerate() {
        let pushed = checked.push(&attribute.name, &attribute.value);
        pushed.map_err(|error| error.at(format_args!("attributes[{index}]")))?;
    }
    Ok(checked)
}

pub fn write_attributes(attributes: &Attributes) -> Vec<v1::Attribute> {
    attributes.iter().map(|(name, value)| v1::Attribute { name: name.into(), value: value.into() }).collect()
}

/// An empty name means `*`.
pub fn read_role(name: &str) -> Result<Role, Invalid> {
    if name.is_empty() { Ok(Role::default()) } else { name.parse() }
}

pub fn read_constraints(constraints: &[String]) -> Result<Vec<Constraint>, Invalid> {
    /// Each is matched against every agent, and is kept and listed with its job.
    const MAX_KIB: usize = 128;
    if constraints.iter().map(String::len).sum::<usize>() > MAX_KIB << 10 {
        return Err(Invalid::new(format!(
            "the constraints are longer than {MAX_KIB} KiB; give the agents an attribute"
        )));
    }
    constraints.iter().map(|text| text.parse()).collect()
}

/// Reads the field called `field` as a duration of at most a year.
pub fn read_seconds(field: &str, seconds: f64) -> Result<Duration, Invalid> {
    if seconds.is_nan() || seconds < 0.0 {
        return Err(Invalid::new(format!("{seconds} is not a duration")).at(field));
    }
    Ok(Duration::from_secs_f64(seconds.min(MAX_DURATION.as_secs_f64())))
}

/// Defines both conversions for an enum whose cases have the same names on the wire.
macro_rules! same_cases {
    ($read:ident, $write:ident, $type:ident: $($case:ident),+) => {
        pub fn $read(state: i32) -> Result<$type, Invalid> {
            match v1::$type::try_from(state) {
                $(Ok(v1::$type::$case) => Ok($type::$case),)+
                _ => Err(Invalid::new(format!("{state} is not a known {}", stringify!($type)))),
            }
        }

        pub fn $write(state: $type) -> i32 {
            match state {
                $($type::$case => v1::$type::$case.into(),)+
                _ => v1::$type::Unspecified.into(),
            }
        }
    };
}

same_cases!(read_task_state, write_task_state, TaskState:
    Staging, Starting, Running, Killing, Finished, Failed, Killed, Error, Dropped, Lost, Unreachable, Gone, TimedOut);
same_cases!(read_task_reason, write_task_reason, TaskReason:
    InvalidOffer, OverLimit, Preempted, Spared, AgentDraining, AgentRemoved, AgentReturned, Reconciliation,
    AgentStopped, GangStopped, ImageUnavailable);
same_cases!(read_job_state, write_job_state, JobState: Waiting, Running, Completing, Completed, Failed, Killed);
same_cases!(read_operation_state, write_operation_state, OperationState:
    Pending, Finished, Failed, Error, Dropped, Gone, Unreachable, Unknown);
same_cases!(read_disk_kind, write_disk_kind, DiskKind: Raw, Mount, Block, Path);

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn durations_are_bounded() {
        assert_eq!(read_seconds("wait", f64::INFINITY), Ok(MAX_DURATION));
        assert_eq!(read_seconds("wait", -1.0).unwrap_err().to_string(), "wait: -1 is not a duration");
    }
}
