use std::collections::BTreeSet;

use apportion_types::Quantities;

use crate::Scrape;

const MAX_RESOURCES: usize = 16;
const USUAL: [&str; 5] = ["cpus", "mem", "disk", "gpus", "ports"];
const IN_MEBIBYTES: [&str; 2] = ["mem", "disk"];

/// The values that the label `resource` takes in one scrape.
#[derive(Debug)]
pub struct ResourceLabels(Vec<String>);

impl ResourceLabels {
    /// Picks the usual resources and then others by name, and has the scrape say how many are left out.
    pub fn pick(scrape: &mut Scrape, total: &Quantities, wanted: &Quantities) -> Self {
        let all: BTreeSet<_> = total.iter().chain(wanted.iter()).map(|(name, _)| name).collect();
        let mut names = Vec::from_iter(all);
        // Anybody can ask for a resource that no agent has, which must not push out one that some do.
        names.sort_by_key(|name| (total.get(name).is_none(), !USUAL.contains(&base(name))));
        scrape.omitted("resource", names.len().saturating_sub(MAX_RESOURCES));
        Self(names.into_iter().take(MAX_RESOURCES).map(str::to_owned).collect())
    }

    /// The resources that `amounts` lists too, with their amounts in base units.
    pub fn listed<'a>(&'a self, amounts: &'a Quantities) -> impl Iterator<Item = (&'a str, f64)> {
        self.all(amounts).filter(|(name, _)| amounts.get(name).is_some())
    }

    /// The same, with zero for the rest.
    pub fn all<'a>(&'a self, amounts: &'a Quantities) -> impl Iterator<Item = (&'a str, f64)> {
        self.0.iter().map(|name| {
            let unit = if IN_MEBIBYTES.contains(&base(name)) { f64::from(1 << 20) } else { 1.0 };
            (name.as_str(), amounts.get(name).unwrap_or_default().to_f64() * unit)
        })
    }
}

fn base(name: &str) -> &str {
    name.strip_suffix("[revocable]").unwrap_or(name)
}
