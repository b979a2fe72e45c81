//! The tasks to expect. Only their CPU, their GPU and their constraints count.

use std::collections::BTreeMap;

use apportion_plugin::{AgentSet, Kind, ResourceId, UNIT};
use apportion_types::{Constraint, GPUS, Quantity};
use serde::Deserialize;

/// The commonest shapes that make up this much of the mix are typical.
const TYPICAL: f64 = 0.95;
/// Each costs time whenever an agent is scored.
const MAX_TYPICAL: usize = 256;

/// One entry of the `mix` setting.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Entry {
    size: BTreeMap<String, f64>,
    #[serde(default)]
    constraints: Vec<String>,
    weight: f64,
}

#[derive(Clone)]
pub(crate) struct Shape {
    pub(crate) cpus: i64,
    pub(crate) gpus: i64,
    pub(crate) zone: Option<Zone>,
    pub(crate) weight: f64,
}

/// The agents that a shape may use.
#[derive(Clone, PartialEq)]
pub(crate) enum Zone {
    Given(Vec<Constraint>),
    Learnt(AgentSet),
}

impl TryFrom<Entry> for Shape {
    type Error = String;

    fn try_from(Entry { size, constraints, weight }: Entry) -> Result<Self, String> {
        let amount = |name: &str| {
            let amount = Quantity::from_f64(size.get(name).copied().unwrap_or(0.0));
            amount.map(Quantity::thousandths).map_err(|cause| format!("{name}: {cause}"))
        };
        let (cpus, gpus) = (amount("cpus")?, amount(GPUS)?);
        if gpus > UNIT && gpus % UNIT != 0 {
            return Err("gpus must be a share of one device, or a whole number".to_owned());
        }
        if !(weight > 0.0 && weight < 1e18) {
            return Err("the weight must be above 0 and below 1e18".to_owned());
        }
        let constraints = constraints.iter().map(|text| text.parse::<Constraint>().map_err(|cause| cause.to_string()));
        let constraints: Vec<_> = constraints.collect::<Result<_, _>>()?;
        Ok(Self { cpus, gpus, zone: (!constraints.is_empty()).then_some(Zone::Given(constraints)), weight })
    }
}

impl Shape {
    pub(crate) fn learnt(kind: Kind, cpus: Option<ResourceId>, gpus: Option<ResourceId>) -> Self {
        let [cpus, gpus] = [cpus, gpus].map(|resource| resource.map_or(0, |resource| kind.size[resource]));
        Self { cpus, gpus, zone: kind.agents.map(Zone::Learnt), weight: kind.weight }
    }
}

/// The typical shapes, commonest first, with weights that add up to 1.
pub(crate) fn typical(mix: Vec<Shape>) -> Vec<Shape> {
    let mut by_size = BTreeMap::<_, Vec<Shape>>::new();
    for shape in mix {
        let alike = by_size.entry((shape.cpus, shape.gpus)).or_default();
        match alike.iter_mut().find(|other| other.zone == shape.zone) {
            Some(same) => same.weight += shape.weight,
            None => alike.push(shape),
        }
    }
    let mut shapes: Vec<_> = by_size.into_values().flatten().rev().collect();
    shapes.sort_by(|a, b| b.weight.total_cmp(&a.weight));

    let (enough, mut covered) = (TYPICAL * shapes.iter().map(|shape| shape.weight).sum::<f64>(), 0.0);
    shapes.truncate(MAX_TYPICAL);
    shapes.retain(|shape| {
        let is_needed = covered < enough;
        covered += if is_needed { shape.weight } else { 0.0 };
        is_needed
    });
    shapes.iter_mut().for_each(|shape| shape.weight /= covered);
    shapes
}
