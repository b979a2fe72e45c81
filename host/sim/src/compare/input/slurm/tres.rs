//! Amounts as Slurm writes them: trackable resources (TRES) and generic ones (GRES).

use std::collections::BTreeSet;

use anyhow::{Context, Result};
use apportion_types::Quantity;

use super::split_list;
use crate::text::quoted;

/// What a job has or a node offers. Whatever is not mentioned is `None`.
#[derive(Debug, Default)]
pub(super) struct Tres<'a> {
    pub(super) nodes: Option<u32>,
    pub(super) cpus: Option<u32>,
    pub(super) mem: Option<Quantity>,
    /// The GPUs of all models together.
    gpus: Option<u32>,
    /// Each model of GPU with its number.
    models: Vec<(&'a str, u32)>,
    /// The names of whatever else has to be shared out, such as shards and licences.
    pub(super) others: Vec<&'a str>,
}

impl<'a> Tres<'a> {
    /// Reads `cpu=16,gres/gpu=2,gres/gpu:a100=2,mem=64G,node=1`.
    pub(super) fn parse(text: &'a str) -> Result<Self> {
        let mut tres = Self::default();
        for entry in split_list(text) {
            let (name, amount) =
                entry.split_once('=').with_context(|| format!("{} is not NAME=AMOUNT", quoted(entry)))?;
            match name {
                "node" => tres.nodes = Some(count(amount)?),
                "cpu" => tres.cpus = Some(count(amount)?),
                "mem" => tres.mem = Some(memory(amount)?),
                "gres/gpu" => tres.gpus = Some(count(amount)?),
                // These two are measurements.
                "gres/gpumem" | "gres/gpuutil" => {}
                _ => {
                    if let Some(model) = name.strip_prefix("gres/gpu:") {
                        tres.models.push((model, count(amount)?));
                    } else if amount != "0" && ["gres/", "license/", "bb/"].iter().any(|kind| name.starts_with(kind)) {
                        tres.others.extend(name.split(':').next());
                    }
                }
            }
        }
        Ok(tres)
    }

    /// Reads the GPUs in `gpu:a100:4(S:0-1),mps:400`.
    pub(super) fn parse_gres(text: &'a str) -> Result<Self> {
        let mut tres = Self::default();
        for entry in split_list(text) {
            let mut parts = entry.split('(').next().unwrap_or(entry).split(':');
            if let Some(name) = parts.next().filter(|name| !name.eq_ignore_ascii_case("gpu")) {
                tres.others.extend((!name.is_empty()).then_some(name));
                continue;
            }
            let mut parts = parts.filter(|&part| part != "no_consume");
            let (model, number) = match (parts.next(), parts.next()) {
                (Some(model), Some(number)) => (Some(model), count(number)?),
                (Some(number), None) if number.bytes().all(|it| it.is_ascii_digit()) => (None, count(number)?),
                (model, _) => (model, 1),
            };
            tres.gpus = Some(number.saturating_add(tres.gpus.unwrap_or(0)));
            tres.models.extend(model.map(|model| (model, number)));
        }
        Ok(tres)
    }

    /// A site may account for its GPUs only by model.
    pub(super) fn gpus(&self) -> Option<u32> {
        self.gpus.or_else(|| self.models.iter().map(|&(_, number)| number).reduce(u32::saturating_add))
    }

    pub(super) fn models(&self) -> BTreeSet<&'a str> {
        self.models.iter().map(|&(model, _)| model).collect()
    }
}

/// Without `--noconvert`, Slurm writes 2,048 nodes as `2K`.
pub(super) fn count(text: &str) -> Result<u32> {
    let (number, unit) = text.strip_suffix('K').map_or((text, 1.0), |number| (number, 1024.0));
    let number = number.parse::<f64>().ok().filter(|number| unit > 1.0 || number.fract() == 0.0);
    let count = number.map(|number| (number * unit).round()).filter(|count| (0.0..=u32::MAX.into()).contains(count));
    count.map(|count| count as u32).with_context(|| format!("{} is not a count", quoted(text)))
}

/// In mebibytes, which is also the unit of a bare number.
///
/// Slurm allocates whole mebibytes, and `--units=G` rounds them to two decimals. A size that was rounded is taken as the
/// least that it can stand for, or else jobs that really filled a node would not fit it.
pub(super) fn memory(text: &str) -> Result<Quantity> {
    let size = |text: &str| -> Result<f64> {
        Ok(match text.strip_suffix('P') {
            Some(number) => Quantity::from_size(&format!("{number}T"))?.to_f64() * 1024.0,
            None => Quantity::from_size(text)?.to_f64(),
        })
    };
    let mebibytes = size(text)?;
    let unit = text.split_once('.').and_then(|(_, rest)| rest.get(2..)).filter(|unit| ["G", "T", "P"].contains(unit));
    Ok(Quantity::from_f64(match unit {
        Some(unit) if mebibytes.fract() != 0.0 => (mebibytes - size(&format!("0.005{unit}"))?).ceil(),
        _ => mebibytes,
    })?)
}
