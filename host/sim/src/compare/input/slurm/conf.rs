//! The nodes and partitions in `slurm.conf`, and the switches in `topology.conf`.

use std::collections::HashMap;

use anyhow::{Context, Result, ensure};
use apportion_types::Quantity;

use super::nodes::{Node, Nodes};
use super::{SINFO_COMMAND, hostlist, split_list, tres};
use crate::compare::input::Reading;
use crate::compare::machine::Machine;
use crate::text::quoted;

/// One line, with any that continue it. Keys are in lower case.
struct Record {
    line: usize,
    /// The first key, which says what the record is about, and its value.
    kind: String,
    name: String,
    settings: HashMap<String, String>,
}

pub(super) fn resembles(text: &str) -> bool {
    text.lines().any(|line| kind_of(line) == "nodename")
}

pub(super) fn parse(text: &str, reading: &mut Reading) -> Result<Machine> {
    let (records, mut nodes, mut node_sets) = (records(text)?, Nodes::default(), HashMap::new());
    // Each kind can name only those before it, wherever in the file they are.
    for kind in ["nodename", "nodeset", "partitionname", "switchname"] {
        for record in records.iter().filter(|record| record.kind == kind) {
            let read = if kind == "nodename" {
                record.add_nodes(&mut nodes)
            } else {
                record.group(&mut nodes, &mut node_sets)
            };
            read.with_context(|| format!("line {}", record.line))?;
        }
    }
    let is_include = |line: &str| line.split_whitespace().next().is_some_and(|it| it.eq_ignore_ascii_case("include"));
    if let Some(line) = text.lines().position(is_include) {
        let line = line + 1;
        reading.warnings.push(format!("The node list includes another file on line {line}, which is not read."));
    }
    nodes.into_machine()
}

fn kind_of(line: &str) -> String {
    line.split_once('=').map_or("", |(key, _)| key).trim().to_lowercase()
}

/// The records about nodes, each with what the `DEFAULT` records above it have set.
fn records(text: &str) -> Result<Vec<Record>> {
    let (mut records, mut defaults) = (Vec::new(), HashMap::<String, HashMap<_, _>>::new());
    let mut lines = (1..).zip(text.lines().map(|line| line.split('#').next().unwrap_or(line).trim_end()));
    while let Some((line, first)) = lines.next() {
        let mut joined = first.to_owned();
        while joined.ends_with('\\') {
            joined.pop();
            joined.push_str(lines.next().map_or("", |(_, next)| next));
        }
        let kind = kind_of(&joined);
        if !["nodename", "nodeset", "partitionname", "switchname"].contains(&kind.as_str()) {
            continue;
        }
        let mut settings = defaults.get(&kind).cloned().unwrap_or_default();
        read_pairs(&joined, &mut settings).with_context(|| format!("line {line}"))?;
        let name = settings.remove(&kind).unwrap_or_default();
        if name.eq_ignore_ascii_case("DEFAULT") {
            defaults.insert(kind, settings);
        } else {
            records.push(Record { line, kind, name, settings });
        }
    }
    Ok(records)
}

/// Reads `Key=value Other="two words"`.
fn read_pairs(mut text: &str, settings: &mut HashMap<String, String>) -> Result<()> {
    while !text.trim().is_empty() {
        let pair = text.split_once('=').filter(|(key, _)| key.split_whitespace().count() == 1);
        let (key, rest) = pair.with_context(|| format!("{} is not Key=value", quoted(text.trim())))?;
        // In `Feature= CPUs=4`, the value is empty.
        let is_empty =
            rest.starts_with(char::is_whitespace) && rest.split_whitespace().take(1).all(|it| it.contains('='));
        let (value, rest) = match rest.trim_start().strip_prefix('"') {
            _ if is_empty => ("", rest),
            Some(rest) => rest.split_once('"').context("a quote is opened and not closed")?,
            None => rest.trim_start().split_once(char::is_whitespace).unwrap_or((rest.trim_start(), "")),
        };
        settings.insert(key.trim().to_lowercase(), value.to_owned());
        text = rest;
    }
    Ok(())
}

impl Record {
    /// The value of the first of these keys that is set. It is empty if none is.
    fn text(&self, keys: &[&str]) -> &str {
        keys.iter().find_map(|key| self.settings.get(&key.to_lowercase())).map_or("", String::as_str)
    }

    fn count(&self, keys: &[&'static str]) -> Result<Option<u32>> {
        Some(self.text(keys)).filter(|text| !text.is_empty()).map(tres::count).transpose().context(keys[0])
    }

    fn add_nodes(&self, nodes: &mut Nodes) -> Result<()> {
        ensure!(
            self.text(&["Arch"]).is_empty(),
            "this is the output of `scontrol`; list the nodes with {SINFO_COMMAND}"
        );
        if self.text(&["State"]).eq_ignore_ascii_case("FUTURE") {
            return Ok(());
        }
        // Slurm gives 1 MiB to a node whose memory is not configured.
        let mem = self.count(&["RealMemory"])?.filter(|&mem| mem > 1).unwrap_or(0);
        let mem = Quantity::whole(mem.saturating_sub(self.count(&["MemSpecLimit"])?.unwrap_or(0)));
        let node = Node::new(self.cpus()?, mem, self.text(&["Gres"]), self.text(&["Features", "Feature"]))?;
        hostlist::expand(&self.name)?.into_iter().try_for_each(|name| nodes.add(name, &node).map(drop))
    }

    /// The CPUs that are left to jobs.
    fn cpus(&self) -> Result<u32> {
        let factor = |key| self.count(&[key]).map(|count| count.unwrap_or(1));
        let sockets = self.count(&["SocketsPerBoard", "Sockets"])?.unwrap_or(1);
        let cores = factor("Boards")?.saturating_mul(sockets).saturating_mul(factor("CoresPerSocket")?);
        let threads = factor("ThreadsPerCore")?;
        let cpus = self.count(&["CPUs", "Procs"])?.unwrap_or(cores.saturating_mul(threads));
        // A site may schedule whole cores, and then counts those as CPUs.
        let per_core = if cpus == cores { 1 } else { threads };
        let set_aside = match self.text(&["CpuSpecList"]) {
            "" => self.count(&["CoreSpecCount"])?.unwrap_or(0).saturating_mul(per_core),
            list => {
                let listed = hostlist::expand(&format!("cpu[{list}]")).context("CpuSpecList")?.len() as u32;
                if cpus == cores { listed.div_ceil(threads.max(1)) } else { listed }
            }
        };
        Ok(cpus.saturating_sub(set_aside))
    }

    /// Carries out a record that groups nodes into a set, into a partition or under a switch.
    fn group(&self, nodes: &mut Nodes, node_sets: &mut HashMap<String, Vec<String>>) -> Result<()> {
        let mut members = nodes.with_feature(self.text(&["Feature"]));
        for entry in split_list(self.text(&["Nodes"])) {
            members.extend(match node_sets.get(entry) {
                Some(set) => set.clone(),
                None if entry.eq_ignore_ascii_case("ALL") => nodes.names(),
                None => hostlist::expand(entry)?,
            });
        }
        if self.kind == "nodeset" {
            node_sets.insert(self.name.clone(), members);
            return Ok(());
        }
        for name in &members {
            match nodes.get_mut(name) {
                Some(node) if self.kind == "switchname" => node.rack = Some(self.name.clone()),
                Some(node) => node.join_partition(&self.name),
                None => {}
            }
        }
        Ok(())
    }
}
