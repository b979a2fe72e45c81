//! The master's config and the principals file: nothing may panic, and an error must be safe to print.

#![no_main]

use std::fmt::Display;
use std::fs;

use apportion_access::{list_principals, remove_principal};
use apportion_master::Config;
use libfuzzer_sys::fuzz_target;

fuzz_target!(|bytes: &[u8]| {
    let file = tempfile::NamedTempFile::new().unwrap();
    fs::write(&file, bytes).unwrap();
    accepted(Config::load(file.path()));

    let Some(mut principals) = accepted(list_principals(file.path())) else { return };
    let Some((name, _)) = principals.pop_first() else { return };
    if accepted(remove_principal(file.path(), &name)).is_some() {
        assert!(list_principals(file.path()).unwrap() == principals, "removing {name:?} has changed another");
    }
});

fn accepted<T>(outcome: Result<T, impl Display>) -> Option<T> {
    outcome.inspect_err(|error| assert!(!error.to_string().contains(char::is_control), "{:?}", error.to_string())).ok()
}
