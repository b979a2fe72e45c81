//! The output of `sinfo`, with whichever fields were chosen, in columns or between delimiters.

use std::borrow::Cow;

use anyhow::{Context, Result, ensure};
use apportion_types::Quantity;

use super::nodes::{Node, Nodes};
use super::{SINFO_COMMAND, count, hostlist, tres};
use crate::compare::input::Reading;
use crate::compare::input::sheet::{Cell, Column, Row, Sheet};
use crate::compare::machine::Machine;
use crate::text::quoted;

const NAMES: &[&str] = &["NODELIST", "HOSTNAMES"];
/// `sinfo -l` cuts this heading short, and the features with it.
const LONG_FEATURES: &str = "AVAIL_FE";
const LONG_MEMORY_DIGITS: usize = 6;

struct Columns {
    names: Column,
    partition: Column,
    cpus: Column,
    /// The CPUs of all the row's nodes together: allocated, idle, other and total.
    cpu_states: Column,
    topology: Column,
    mem: Column,
    gres: Column,
    features: Column,
}

/// Gives nothing if the text has no header that `sinfo` would print.
pub(super) fn parse(text: &str, reading: &mut Reading) -> Result<Option<Machine>> {
    let text = delimited(text);
    let Some(mut sheet) = Sheet::find(&text, NAMES) else { return Ok(None) };
    sheet.expect_slurms_habits();
    let columns = Columns {
        names: sheet.first_column(NAMES),
        partition: sheet.first_column(&["PARTITION"]),
        cpus: sheet.first_column(&["CPUS"]),
        cpu_states: sheet.first_column(&["CPUS(A/I/O/T)"]),
        topology: sheet.first_column(&["S:C:T"]),
        mem: sheet.first_column(&["MEMORY"]),
        gres: sheet.first_column(&["GRES"]),
        features: sheet.first_column(&["AVAIL_FEATURES", "FEATURES", "ACTIVE_FEATURES"]),
    };
    let (mut nodes, mut fills_memory_column) = (Nodes::default(), false);
    sheet.for_each_row(|row| {
        // A partition may have no nodes.
        let names = row.get(columns.names, |cell| hostlist::expand(cell.unless_sum()?.text))?.unwrap_or_default();
        if names.is_empty() || names == ["n/a"] {
            return Ok(());
        }
        let node = columns.node(row, names.len() as u32)?;
        fills_memory_column |= row.text(columns.mem).len() == LONG_MEMORY_DIGITS;
        let partition = row.text(columns.partition).trim_end_matches('*');
        for name in names {
            let node = nodes.add(name, &node)?;
            if !partition.is_empty() {
                node.join_partition(partition);
            }
        }
        Ok(())
    })?;
    if fills_memory_column && sheet.has(&[LONG_FEATURES]) {
        reading.notes.push(format!(
            "`sinfo -l` cuts memory to six digits, so if any node has a terabyte, list the nodes with {SINFO_COMMAND}."
        ));
    }
    nodes.into_machine().map(Some)
}

impl Columns {
    /// What each of the row's `nodes` is like.
    fn node(&self, row: &Row, nodes: u32) -> Result<Node> {
        let cpus = row.get(self.cpus, |cell| count(exact(cell)?))?;
        let total = row.get(self.cpu_states, |cell| tres::count(cell.text.rsplit('/').next().unwrap_or_default()))?;
        let threads = || {
            row.get(self.topology, |cell| {
                let times = |product: u32, part| product.checked_mul(tres::count(part)?).context("it is too large");
                exact(cell)?.text.split(':').try_fold(1, times)
            })
        };
        let cpus = cpus.or(total.map(|total| total / nodes)).map_or_else(threads, |cpus| Ok(Some(cpus)))?;
        let is_missing = cpus.is_none() && self.cpus.or(self.cpu_states).or(self.topology).exists();
        ensure!(!is_missing, "the node's CPUs are not given");
        // Slurm gives 1 MiB to a node whose memory is not configured.
        let mem = row.get(self.mem, |cell| exact(cell)?.size())?.filter(|&mem| mem > Quantity::ONE);
        Node::new(cpus.unwrap_or(0), mem.unwrap_or_default(), row.text(self.gres), row.text(self.features))
    }
}

/// Without `-N`, unlike nodes share a row, which has the least of their amounts and a plus.
fn exact(cell: Cell<'_>) -> Result<Cell<'_>> {
    let is_least = cell.text.split(':').any(|amount| amount.ends_with('+'));
    ensure!(!is_least, "{} stands for unlike nodes; list them with {SINFO_COMMAND}", quoted(cell.text));
    Ok(cell)
}

/// If the table is aligned with spaces, the same lines with tabs between their cells.
fn delimited(text: &str) -> Cow<'_, str> {
    let is_name = |word: &str| NAMES.iter().any(|name| name.eq_ignore_ascii_case(word));
    let header = text.lines().find(|line| line.split_whitespace().any(is_name));
    let Some(header) = header.filter(|header| !header.contains(['|', ',', ';'])) else { return text.into() };
    let headings = Vec::from_iter(header.split_whitespace());
    // Only the reason why a node is down has spaces in it, and may be missing.
    let reason = headings.iter().position(|heading| heading.eq_ignore_ascii_case("REASON"));
    let lines = text.lines().map(|line| {
        let mut cells = Vec::from_iter(line.split_whitespace());
        if let Some((first, words)) =
            reason.zip((cells.len() + 1).checked_sub(headings.len())).filter(|_| line != header)
        {
            cells.splice(first..first + words, [""]);
        }
        cells.join("\t")
    });
    Vec::from_iter(lines).join("\n").into()
}
