//! Resources as reports show them.

use std::collections::{BTreeMap, BTreeSet};

use apportion_proto::{convert, v1};
use apportion_types::{Invalid, Resource, Resources, Value};
use serde::ser::SerializeMap;
use serde::{Serialize, Serializer};

use crate::amounts::{Amount, Amounts};

/// Flattened into a report, this is three fields: the sums in `FIELD`, and every term in both
/// `FIELD_text` and `FIELD_entries`.
pub struct Listing {
    field: &'static str,
    resources: Resources,
}

pub fn read_resources(resources: &[v1::Resource]) -> Result<Resources, Invalid> {
    convert::read_resources(resources).map_err(|error| error.at("the master sent invalid resources"))
}

impl Listing {
    pub(crate) fn new(field: &'static str, resources: Resources) -> Self {
        Self { field, resources }
    }

    pub(crate) fn read(field: &'static str, resources: &[v1::Resource]) -> Result<Self, Invalid> {
        Ok(Self::new(field, read_resources(resources)?))
    }

    pub fn text(&self) -> String {
        self.resources.to_string()
    }

    /// The ports that it holds, lowest first.
    pub fn ports(&self) -> impl Iterator<Item = u64> {
        self.resources.ports().intervals().to_vec().into_iter().flat_map(|(first, last)| first..=last)
    }

    /// What is revocable is summed apart, under the name that the master's own sums give it.
    pub fn amounts(&self) -> Amounts {
        let sums = |revocable| self.resources.filtered(|entry| entry.terms.revocable == revocable).quantities();
        let mut amounts = convert::write_quantities(&sums(false));
        amounts.extend(sums(true).iter().map(|(name, amount)| (format!("{name}[revocable]"), amount.to_f64())));
        Amounts(amounts)
    }
}

impl Serialize for Listing {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let entries = Vec::from_iter(self.resources.iter().map(Entry::from));
        let mut fields = serializer.serialize_map(Some(3))?;
        fields.serialize_entry(self.field, &self.amounts())?;
        fields.serialize_entry(&format!("{}_text", self.field), &self.text())?;
        fields.serialize_entry(&format!("{}_entries", self.field), &entries)?;
        fields.end()
    }
}

#[derive(Serialize)]
struct Entry<'a> {
    name: &'a str,
    amount: Amount,
    ranges: Option<&'a [(u64, u64)]>,
    items: Option<Vec<&'a String>>,
    revocable: bool,
    reservations: Vec<Reservation<'a>>,
    source: Option<Source<'a>>,
    volume: Option<Volume<'a>>,
}

#[derive(Serialize)]
struct Reservation<'a> {
    role: &'a str,
    dynamic: bool,
    principal: Option<&'a str>,
    labels: &'a BTreeMap<String, String>,
    bare_labels: &'a BTreeSet<String>,
}

#[derive(Serialize)]
struct Source<'a> {
    kind: String,
    id: Option<&'a str>,
    profile: Option<&'a str>,
    root: Option<&'a str>,
}

#[derive(Serialize)]
struct Volume<'a> {
    id: &'a str,
    shared: bool,
    principal: Option<&'a str>,
    path: Option<&'a str>,
}

impl<'a> From<&'a Resource> for Entry<'a> {
    fn from(Resource { name, terms, value, .. }: &'a Resource) -> Self {
        let (ranges, items) = match value {
            Value::Scalar(_) => (None, None),
            Value::Ranges(ranges) => (Some(ranges.intervals()), None),
            Value::Set(items) => (None, Some(items.iter().collect())),
        };
        let reservations = terms.reservations.iter().map(|it| Reservation {
            role: it.role.as_str(),
            dynamic: it.dynamic,
            principal: it.principal.as_deref(),
            labels: &it.labels,
            bare_labels: &it.bare_labels,
        });
        Self {
            name,
            amount: value.quantity().into(),
            ranges,
            items,
            revocable: terms.revocable,
            reservations: reservations.collect(),
            source: terms.source.as_deref().map(|it| Source {
                kind: it.kind.to_string(),
                id: it.id.as_deref(),
                profile: it.profile.as_deref(),
                root: it.root.as_deref(),
            }),
            volume: terms.volume.as_ref().map(|it| Volume {
                id: &it.id,
                shared: it.shared,
                principal: it.principal.as_deref(),
                path: it.path.as_deref(),
            }),
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn listing(text: &str) -> serde_json::Value {
        json!(Listing::new("free", text.parse().unwrap()))
    }

    #[test]
    fn revocable_amounts_are_summed_apart() {
        assert_eq!(listing("cpus:1;cpus(a):2;cpus[revocable]:4")["free"], json!({"cpus": 3, "cpus[revocable]": 4}));
    }

    #[test]
    fn an_entry_has_every_term() {
        let listing = listing(
            "disk(a dynamic principal=p label.k=v label.b)[mount=m root=/r volume=v shared at=in]:5;ports:[1-2]",
        );
        let disk = json!({
            "name": "disk", "amount": 5, "ranges": null, "items": null, "revocable": false,
            "reservations": [{"role": "a", "dynamic": true, "principal": "p", "labels": {"k": "v"}, "bare_labels": ["b"]}],
            "source": {"kind": "mount", "id": "m", "profile": null, "root": "/r"},
            "volume": {"id": "v", "shared": true, "principal": null, "path": "in"},
        });
        assert_eq!(listing["free_entries"][0], disk);
        assert_eq!(listing["free_entries"][1]["ranges"], json!([[1, 2]]));
    }
}
