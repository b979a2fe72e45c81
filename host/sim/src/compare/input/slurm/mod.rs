//! What a Slurm site has at hand: `sacct` for its jobs, and `sinfo` or `slurm.conf` for its nodes.
//!
//! A node can be in several partitions and have several features, so each of those is an attribute of its own.

mod choices;
mod conf;
pub(crate) mod hostlist;
mod matching;
mod mending;
mod nodes;
mod sacct;
mod sinfo;
#[cfg(test)]
mod tests;
mod tres;
mod window;

use std::time::Duration;

use anyhow::Result;
use apportion_core::Time;

pub(super) use self::choices::admit_mixed_nodes;
pub(super) use self::matching::{lacks_sizes, match_up};
pub(super) use self::sacct::parse as parse_jobs;
use super::Reading;
use super::dates::Clock;
use super::sheet::Cell;
use crate::compare::machine::Machine;
use crate::text::counted;

pub(super) const SINFO_COMMAND: &str = "`sinfo -N -o '%N|%P|%c|%m|%G|%f'`";
/// The value of each attribute that stands for a partition or a feature.
pub(super) const YES: &str = "yes";
const PARTITION: &str = "partition.";
const FEATURE: &str = "feature.";

/// Gives nothing if the text is not one of Slurm's.
pub(super) fn parse_nodes(text: &str, reading: &mut Reading) -> Result<Option<Machine>> {
    if conf::resembles(text) { conf::parse(text, reading).map(Some) } else { sinfo::parse(text, reading) }
}

pub(super) fn partition_attribute(partition: &str) -> String {
    format!("{PARTITION}{partition}")
}

fn feature_attribute(feature: &str) -> String {
    format!("{FEATURE}{feature}")
}

/// Whether `id` is that of a step of a job, as `7_1.batch` is of `7_1`.
pub(super) fn is_step_of(id: &str, job: &str) -> bool {
    let step = id.strip_prefix(job).and_then(|rest| rest.strip_prefix('.'));
    let is_numeric = |text: &str| !text.is_empty() && text.bytes().all(|it| it.is_ascii_digit() || b"_+".contains(&it));
    is_numeric(job) && step.is_some_and(|step| is_step_name(step) || is_numeric(step))
}

/// The steps that Slurm itself adds to a job.
fn is_step_name(name: &str) -> bool {
    ["batch", "extern", "interactive"].contains(&name)
}

pub(super) fn note_on_steps(steps: usize) -> Option<String> {
    (steps > 0).then(|| format!("Left out {}, since their jobs hold the resources.", counted(steps, "job step")))
}

/// A moment, unless it has not come.
pub(super) fn moment(cell: Cell<'_>, clock: &Clock<'_>) -> Result<Option<Time>> {
    if is_one_of(cell, &["Unknown", "None"]) { Ok(None) } else { cell.moment(clock).map(Some) }
}

/// A time limit as `read` reads it, unless the job has none of its own.
pub(super) fn time_limit<'a>(cell: Cell<'a>, read: impl Fn(Cell<'a>) -> Result<Duration>) -> Result<Option<Duration>> {
    if is_one_of(cell, &["UNLIMITED", "Partition_Limit", "INVALID"]) {
        return Ok(None);
    }
    Ok(Some(read(cell)?).filter(|limit| !limit.is_zero()))
}

/// A count of CPUs or nodes that has a cell to itself.
fn count(cell: Cell<'_>) -> Result<u32> {
    if cell.text.ends_with('K') { tres::count(cell.text) } else { Ok(cell.whole(0, u32::MAX.into())? as u32) }
}

fn is_one_of(cell: Cell<'_>, words: &[&str]) -> bool {
    words.iter().any(|word| word.eq_ignore_ascii_case(cell.text))
}

/// Splits at the commas that are outside brackets and parentheses, and leaves out empty parts.
fn split_list(text: &str) -> impl Iterator<Item = &str> {
    let mut depth = 0_usize;
    let is_separator = move |next| {
        match next {
            '[' | '(' => depth += 1,
            ']' | ')' => depth = depth.saturating_sub(1),
            _ => {}
        }
        next == ',' && depth == 0
    };
    text.split(is_separator).map(str::trim).filter(|part| !part.is_empty())
}
