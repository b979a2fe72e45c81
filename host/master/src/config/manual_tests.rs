//! The reference and the example, held against the schema.

use std::collections::{BTreeMap, BTreeSet};

use super::*;

const REFERENCE: &str = include_str!("../../../../docs/config.md");
const EXAMPLE: &str = include_str!("../../../../docs/apportion.example.toml");

/// How the reference names a table, or any table within one that has an entry for each role or user.
fn heading(table: &str) -> &str {
    match table {
        "roles" => "roles.ROLE",
        "users" => "users.USER",
        table => table,
    }
}

/// Every key, as `TABLE.KEY`. The refusal of an unknown one lists those that are known.
fn keys() -> BTreeSet<String> {
    let known = |header: &str| {
        let error = toml::from_str::<Tables>(&format!("{header}\nunheard_of = 1")).unwrap_err();
        let (_, known) = error.message().split_once("`unheard_of`, expected").unwrap();
        Vec::from_iter(known.split('`').skip(1).step_by(2).map(str::to_owned))
    };
    let tables = known("").into_iter().map(|table| heading(&table).to_owned());
    tables.flat_map(|table| known(&format!("[{table}]")).into_iter().map(move |key| format!("{table}.{key}"))).collect()
}

/// Each key of the reference, with its default if that can be written.
fn documented() -> BTreeMap<&'static str, Option<&'static str>> {
    let code = |cell: &'static str| cell.trim().strip_prefix('`')?.strip_suffix('`');
    let row = |line: &'static str| {
        let mut cells = line.strip_prefix('|')?.split('|');
        Some((code(cells.next()?)?, code(cells.next()?)))
    };
    REFERENCE.lines().filter_map(row).collect()
}

#[test]
fn the_reference_has_every_key_and_no_other() {
    assert_eq!(BTreeSet::from_iter(documented().into_keys().map(str::to_owned)), keys());
}

#[test]
fn the_example_has_every_key() {
    let mut shown = BTreeSet::new();
    for (name, table) in &EXAMPLE.parse::<toml::Table>().unwrap() {
        let table = table.as_table().unwrap();
        if heading(name) != name {
            let keys = table.values().flat_map(|role| role.as_table().unwrap().keys());
            shown.extend(keys.map(|key| format!("{}.{key}", heading(name))));
        } else {
            shown.extend(table.keys().map(|key| format!("{name}.{key}")));
        }
    }
    assert_eq!(shown, keys());
}

#[test]
fn writing_a_default_as_the_reference_gives_it_changes_nothing() {
    let effect = |text: &str| {
        let mut config = Config::parse("a.toml".as_ref(), text).unwrap();
        let weight =
            config.cluster(String::new(), Time::default()).unwrap().view().role(&"ROLE".parse().unwrap()).weight;
        let limits = config.tables.sandbox.clone();
        // The rate counts only where preemption is allowed.
        let allows_preemption = std::mem::replace(&mut config.tables.preemption.allow, true);
        let choices = PolicyKind::ALL.map(|kind| config.choice(kind));
        format!("{:?}", (config.core(String::new()), config.watchdog(), limits, choices, allows_preemption, weight))
            + &format!("{:?}", config.tables.kubernetes)
    };
    for (key, default) in documented() {
        if let Some(default) = default {
            assert_eq!(effect(&format!("{key} = {default}")), effect(""), "{key}");
        }
    }
}
