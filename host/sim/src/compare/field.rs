//! Which combinations of policies take part, and which of them is the baseline.

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use apportion_core::PolicyKind;
use apportion_recording as recorded;
use apportion_runtime::{Choice, Limits, Runtime};
use rayon::prelude::*;
use serde_json::Value;

use super::lineup::{self, Candidate, Lineup, Sweep};
use crate::text::quoted;

#[derive(Debug, clap::Args)]
pub(super) struct PolicyOptions {
    /// The allocators [default: that of a recording, else drf]
    #[arg(long, value_name = "A,B")]
    allocator: Vec<String>,

    /// The placers [default: that of a recording, else pack]
    #[arg(long, value_name = "X,Y")]
    placer: Vec<String>,

    /// The reclaimers [default: that of a recording, else limits]
    #[arg(long, value_name = "P,Q")]
    reclaimer: Vec<String>,

    /// Try each value in every policy that has this setting; may be repeated
    #[arg(long, value_name = "KEY=A,B", value_parser = Sweep::parse)]
    sweep: Vec<Sweep>,

    /// The policies of the combination to measure the others against [default: those of a recording, else the first]
    #[arg(long, value_name = "POLICIES")]
    baseline: Option<String>,
}

/// What the workload has to say about the policies.
#[derive(Clone, Copy)]
pub(super) struct Setting<'a> {
    /// The kind of which every shipped policy takes part, unless the user asks for something else.
    pub(super) toured: Option<PolicyKind>,
    pub(super) recorded: Option<&'a recorded::Policies>,
    pub(super) mix: Option<&'a Value>,
}

pub(super) struct Field {
    /// In the order of [`PolicyKind::ALL`].
    candidates: [Vec<Candidate>; 3],
    /// The policies of a recording, which take part even if the user has named others.
    in_force: Option<[Candidate; 3]>,
    pub(super) warnings: Vec<String>,
}

impl PolicyOptions {
    pub(super) fn load(&self, Setting { toured, recorded, mix }: Setting<'_>) -> Result<Field> {
        // Where a round is split depends on the machine's speed, and results must not.
        let call_timeout = Duration::from_secs(10);
        let runtime = Runtime::new(Limits { call_timeout, round_slice: call_timeout, ..Limits::default() })?;
        let named = [&self.allocator, &self.placer, &self.reclaimer];
        let toured = toured.filter(|_| named.iter().all(|lists| lists.is_empty()));
        let load = |kind, lists: &[String]| {
            Candidate::load_all(&runtime, kind, lists, mix.filter(|_| kind == PolicyKind::Placer))
        };
        let default = |kind| {
            load(kind, &[if toured == Some(kind) { lineup::ALL.into() } else { Choice::default_for(kind).source }])
        };

        // Only part of compiling a component uses all cores.
        let given = PolicyKind::ALL.par_iter().zip(named).map(|(&kind, lists)| match (lists.is_empty(), recorded) {
            (true, None) => default(kind),
            _ => load(kind, lists),
        });
        let (mut candidates, mut in_force, mut warnings) = (<[Vec<_>; 3]>::default(), Vec::new(), Vec::new());
        for (kind, given) in PolicyKind::ALL.into_iter().zip(given.collect::<Vec<_>>()) {
            let mut given = given?;
            if let Some(policy) = recorded.map(|all| [&all.allocator, &all.placer, &all.reclaimer][kind as usize]) {
                let candidate = Candidate::recorded(&runtime, kind, policy, &given).or_else(|error| {
                    let name = quoted(&policy.source);
                    warnings.push(format!("The default {kind} stands in for the recorded one, {name}: {error:#}."));
                    default(kind).map(|mut defaults| defaults.swap_remove(0))
                })?;
                given.iter_mut().for_each(|candidate| candidate.inherit(policy));
                given.extend(given.is_empty().then(|| candidate.clone()));
                in_force.push(candidate);
            }
            candidates[kind as usize] = given;
        }
        self.sweep.iter().try_for_each(|sweep| apply(sweep, &mut candidates))?;
        Ok(Field { candidates, in_force: in_force.try_into().ok(), warnings })
    }

    /// Every combination, and the index of the baseline among them.
    pub(super) fn lineups<'a>(&self, field: &'a Field) -> Result<(Vec<Lineup<'a>>, usize)> {
        let (mut lineups, mut baseline) = (lineup::combinations(&field.candidates), 0);
        if let Some(in_force) = &field.in_force {
            let is_in_force = |lineup: &Lineup<'_>| lineup.iter().zip(in_force).all(|(a, b)| a.is_same_as(b));
            baseline = lineups.iter().position(is_in_force).unwrap_or(lineups.len());
            lineups.extend((baseline == lineups.len()).then(|| in_force.each_ref()));
        }
        if let Some(wanted) = &self.baseline {
            let is_wanted =
                |lineup: &Lineup<'_>| lineup::entries(wanted).all(|name| lineup.iter().any(|it| it.is_called(name)));
            baseline = lineups.iter().position(is_wanted).with_context(|| {
                let labels = Vec::from_iter(field.candidates().map(|candidate| candidate.label.as_str())).join(", ");
                format!("--baseline {}: no combination has that; the policies are {labels}", quoted(wanted))
            })?;
        }
        Ok((lineups, baseline))
    }
}

impl Field {
    pub(super) fn candidates(&self) -> impl Iterator<Item = &Candidate> {
        self.candidates.iter().flatten()
    }
}

fn apply(sweep: &Sweep, candidates: &mut [Vec<Candidate>; 3]) -> Result<()> {
    let is_taken = candidates.iter().flatten().any(|candidate| candidate.takes(sweep));
    ensure!(is_taken, "--sweep: none of the policies has a setting {} that is still to be set", quoted(&sweep.key));
    for of_kind in candidates {
        let swept = of_kind.drain(..).map(|candidate| candidate.swept_by(sweep)).collect::<Result<Vec<_>>>();
        *of_kind = swept.context("--sweep")?.concat();
    }
    Ok(())
}
