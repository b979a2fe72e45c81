//! What users type in flags and files: whatever is accepted must print as text that means the same.

#![no_main]

use std::fmt::{Debug, Display};
use std::str::FromStr;

use apportion_access::Parameters;
use apportion_mesos::convert::{self, Form};
use apportion_registry::{Image, Reference};
use apportion_types::{Array, Attributes, Constraint, Quantities, Quantity, Resource, Resources, Role, Value};
use libfuzzer_sys::fuzz_target;

fuzz_target!(|text: &str| {
    read::<Quantity>(text);
    read::<Quantities>(text);
    read::<Constraint>(text);
    read::<Attributes>(text);
    read::<Resources>(text).inspect(survives_mesos);
    read::<Array>(text).inspect(|array| assert!(array.index_at(0) <= array.index_at(array.count() - 1)));
    settles::<Image>(text);
    settles::<Reference>(text);
    Parameters::parse(text.as_bytes());
    if let Some(role) = read::<Role>(text) {
        let mut reserved = Resources::default();
        reserved.add(Resource::new("cpus", Value::Scalar(Quantity::ONE)).reserved(Some(role))).unwrap();
        prints_back(&reserved);
    }
    if let Ok(flag) = convert::parse_resources(text) {
        prints_back(&flag.resources);
        assert!(flag.resources.iter().all(|entry| flag.named.contains(&entry.name)), "{flag:?}");
    }
    if let Ok(attributes) = convert::parse_attributes(text) {
        prints_back(&attributes);
        assert_eq!(convert::write_attributes(&attributes).len(), attributes.iter().count());
    }
    if let Ok(duration) = apportion_types::parse_duration(text) {
        assert!(duration.as_secs() < 1 << 32, "{duration:?} could overflow a clock");
    }
});

fn read<T: FromStr<Err: Display> + Display + Debug + PartialEq>(text: &str) -> Option<T> {
    let is_one_line = |error: &T::Err| assert!(!error.to_string().contains(char::is_control), "{error}");
    text.parse().inspect(prints_back).inspect_err(is_one_line).ok()
}

fn prints_back<T: FromStr + Display + Debug + PartialEq>(value: &T) {
    assert_eq!(value.to_string().parse().ok().as_ref(), Some(value), "printed as {value}");
}

/// For names that get their defaults filled in: printing and reading again changes nothing more.
fn settles<T: FromStr<Err: Debug> + Display>(text: &str) {
    let Ok(printed) = text.parse().map(|name: T| name.to_string()) else { return };
    assert_eq!(printed.parse::<T>().unwrap().to_string(), printed);
}

/// Mesos gives every volume a path, so only those that have one come back the same.
fn survives_mesos(resources: &Resources) {
    let resources = resources.filtered(|entry| entry.terms.volume.as_ref().is_none_or(|volume| volume.path.is_some()));
    for form in [Form::Legacy, Form::Stack, Form::Endpoint] {
        let written = convert::write_resources(&resources, form, None);
        assert_eq!(convert::read_resources("resources", &written).as_ref(), Ok(&resources));
    }
}
