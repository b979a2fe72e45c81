//! Conversions between messages and checked types. Reading a message is where it is validated.

use std::collections::BTreeMap;
use std::time::Duration;

use apportion_types::{
    Attributes, Command, Constraint, Invalid, JobState, Quantities, Quantity, Ranges, Resource, Resources, Role,
    TaskState, Value,
};

use crate::v1;

/// The longest duration that a message can state. Longer ones are cut to it.
const MAX_DURATION: Duration = Duration::from_secs(365 * 24 * 60 * 60);

pub fn read_resources(resources: &[v1::Resource]) -> Result<Resources, Invalid> {
    let mut checked = Resources::default();
    for (index, resource) in resources.iter().enumerate() {
        read_resource(resource)
            .and_then(|resource| checked.add(resource))
            .map_err(|error| error.at(format_args!("resources[{index}]")))?;
    }
    Ok(checked)
}

fn read_resource(resource: &v1::Resource) -> Result<Resource, Invalid> {
    let value = match &resource.value {
        Some(v1::resource::Value::Scalar(amount)) => Value::Scalar(Quantity::from_f64(*amount)?),
        Some(v1::resource::Value::Ranges(ranges)) => {
            Value::Ranges(Ranges::new(ranges.ranges.iter().map(|range| (range.begin, range.end)))?)
        }
        Some(v1::resource::Value::Set(set)) => Value::Set(set.items.iter().cloned().collect()),
        None => return Err(Invalid::new("it has no scalar, ranges or set")),
    };
    Ok(Resource::new(&resource.name, value).reserved(Some(read_role(&resource.reserved_for)?)))
}

pub fn write_resources(resources: &Resources) -> Vec<v1::Resource> {
    let write = |resource: &Resource| v1::Resource {
        name: resource.name.clone(),
        reserved_for: resource.reserved_for.as_ref().map(Role::to_string).unwrap_or_default(),
        value: Some(match &resource.value {
            Value::Scalar(amount) => v1::resource::Value::Scalar(amount.to_f64()),
            Value::Ranges(ranges) => v1::resource::Value::Ranges(v1::Ranges {
                ranges: ranges.intervals().iter().map(|&(begin, end)| v1::Range { begin, end }).collect(),
            }),
            Value::Set(items) => v1::resource::Value::Set(v1::Set { items: items.iter().cloned().collect() }),
        }),
    };
    resources.iter().map(write).collect()
}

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
    constraints.iter().map(|text| text.parse()).collect()
}

/// Reads the field called `field` as a duration of at most a year.
pub fn read_seconds(field: &str, seconds: f64) -> Result<Duration, Invalid> {
    if seconds.is_nan() || seconds < 0.0 {
        return Err(Invalid::new(format!("{seconds} is not a duration")).at(field));
    }
    Ok(Duration::from_secs_f64(seconds.min(MAX_DURATION.as_secs_f64())))
}

pub fn read_command(command: Option<v1::Command>) -> Result<Command, Invalid> {
    let command = command.unwrap_or_default();
    let mut checked = Command::new(command.argv);
    checked.env = command.env;
    checked.kill_grace = command.kill_grace_seconds.map(|s| read_seconds("kill_grace_seconds", s)).transpose()?;
    checked.check()?;
    Ok(checked)
}

pub fn write_command(command: &Command) -> v1::Command {
    v1::Command {
        argv: command.argv.clone(),
        env: command.env.clone(),
        kill_grace_seconds: command.kill_grace.map(|grace| grace.as_secs_f64()),
    }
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
    Staging, Running, Killing, Finished, Failed, Killed, Error, Dropped, Lost);
same_cases!(read_job_state, write_job_state, JobState: Waiting, Running, Finished, Failed, Killed);

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn resources_survive_the_wire() {
        let resources: Resources = "cpus:0.1;mem(a/b):1099511627775.999;ports:[1-2,9-9];zones:{a}".parse().unwrap();
        assert_eq!(read_resources(&write_resources(&resources)), Ok(resources));
    }

    #[test]
    fn a_bad_resource_is_named_by_its_position() {
        let mut resources = write_resources(&"cpus:1;mem:1".parse().unwrap());
        resources[1].value = Some(v1::resource::Value::Scalar(f64::NAN));
        let error = read_resources(&resources).unwrap_err();
        assert_eq!(error.to_string(), "resources[1]: NaN is not a finite number");
    }

    #[test]
    fn durations_are_bounded() {
        assert_eq!(read_seconds("wait", f64::INFINITY), Ok(MAX_DURATION));
        assert_eq!(read_seconds("wait", -1.0).unwrap_err().to_string(), "wait: -1 is not a duration");
    }
}
