//! A machine described in CSV, in Alibaba's columns or in plainer ones.

use std::collections::HashMap;

use anyhow::{Context, Result, ensure};
use apportion_core::{MAX_GPUS, Time};
use apportion_types::{Attributes, Quantity};

use super::dates::Clock;
use super::sheet::{Cell, Column, Row, Sheet};
use super::{CPU_HEADINGS, GPU_HEADINGS, MODEL, Reading, slurm};
use crate::compare::machine::{MAX_NODES, Machine, NodeChange, NodeGroup};
use crate::play;
use crate::text::{counted, quoted};

struct Columns {
    name: Column,
    cpus: Column,
    mem: Column,
    gpus: Column,
    model: Column,
    attributes: Column,
    partitions: Column,
    count: Column,
    from: Column,
}

#[derive(Default)]
struct Nodes {
    /// Each name's latest row.
    entries: Vec<Entry>,
    entries_by_name: HashMap<String, usize>,
    count: usize,
    has_history: bool,
    history: Vec<(Time, NodeChange)>,
    former: Vec<(Time, NodeGroup)>,
}

struct Entry {
    line: usize,
    from: Time,
    /// The agents' ids count up from this.
    first_id: usize,
    group: NodeGroup,
}

pub(super) fn parse(text: &str, reading: &mut Reading) -> Result<Machine> {
    let mut sheet = Sheet::find(text, CPU_HEADINGS).context(
        "there is no header with a `cpus` or `cpu_milli` column, such as name,cpus,mem,gpus, and the file is neither \
         the output of `sinfo -N` with its header nor a slurm.conf",
    )?;
    let (columns, clock) = (Columns::of(&mut sheet)?, Clock::new(text, reading.dates));
    let mut nodes = Nodes { has_history: columns.from.exists(), ..Nodes::default() };
    sheet.for_each_row(|row| {
        let name = row.get(columns.name, Cell::name)?.map_or_else(|| format!("line-{}", row.line), str::to_owned);
        let from = row.get(columns.from, |cell| cell.moment(&clock))?.unwrap_or_default();
        let entry = Entry { line: row.line, from, first_id: nodes.count, group: columns.node_group(row, &name)? };
        match nodes.entries_by_name.get(&name) {
            Some(&earlier) => nodes.change(&name, earlier, entry),
            None => nodes.add(name, entry),
        }
    })?;
    clock.finish()?;
    ensure!(nodes.count > 0, "the file has no nodes");
    reading.notes.extend(sheet.notes_on_ignored_columns("node list"));
    reading.notes.extend(sheet.commented_out.first().map(|line| {
        format!("The node list has {} commented out, first on line {line}.", counted(sheet.commented_out.len(), "row"))
    }));
    let Nodes { entries, mut history, former, .. } = nodes;
    history.sort_by_key(|&(at, _)| at);
    Ok(Machine { history, former, ..Machine::of(entries.into_iter().map(|entry| entry.group)) })
}

impl Nodes {
    fn add(&mut self, name: String, entry: Entry) -> Result<()> {
        let NodeGroup { hostnames, resources, attributes } = &entry.group;
        self.count += hostnames.len();
        ensure!(self.count <= MAX_NODES, "there are more than {MAX_NODES} nodes");
        if self.has_history {
            self.history.extend((entry.first_id..).zip(hostnames).map(|(id, hostname)| {
                let agent = play::registration(&id.to_string(), hostname, resources.clone(), attributes.clone());
                (entry.from, NodeChange::Joins(agent.into()))
            }));
        }
        self.entries_by_name.insert(name, self.entries.len());
        self.entries.push(entry);
        Ok(())
    }

    fn change(&mut self, name: &str, index: usize, new: Entry) -> Result<()> {
        let (old, name) = (&mut self.entries[index], quoted(name));
        ensure!(
            new.from > old.from,
            "{name} is on line {} too; for nodes that are alike, use `count`, and for a change, a later `from`",
            old.line
        );
        ensure!(
            (&new.group.hostnames, &new.group.resources) == (&old.group.hostnames, &old.group.resources),
            "{name} has other resources or another count on line {}, and only attributes can change",
            old.line
        );
        let change = |id: usize| (new.from, NodeChange::Attributes(id.to_string(), new.group.attributes.clone()));
        self.history.extend((old.first_id..).take(old.group.hostnames.len()).map(change));
        let (from, first_id) = (new.from, old.first_id);
        self.former.push((from, std::mem::replace(old, Entry { first_id, ..new }).group));
        Ok(())
    }
}

impl Columns {
    fn of(sheet: &mut Sheet<'_>) -> Result<Self> {
        Ok(Self {
            name: sheet.column(&["name", "hostname", "sn"])?,
            cpus: sheet.column(CPU_HEADINGS)?,
            mem: sheet.memory_column()?,
            gpus: sheet.column(GPU_HEADINGS)?,
            model: sheet.column(&[MODEL])?,
            attributes: sheet.column(&["attributes"])?,
            partitions: sheet.column(&["partitions"])?,
            count: sheet.column(&["count"])?,
            from: sheet.column(&["from"])?,
        })
    }

    fn node_group(&self, row: &Row, name: &str) -> Result<NodeGroup> {
        let cpus = row.get(self.cpus, Cell::amount)?.context("the node's CPUs are not given")?;
        let mem = row.get(self.mem, Cell::size)?.unwrap_or_default();
        let gpus = Quantity::whole(row.get(self.gpus, |cell| cell.whole(0, MAX_GPUS.into()))?.unwrap_or(0) as u32);
        let mut attributes = row.get(self.attributes, |cell| Ok(cell.text.parse::<Attributes>()?))?.unwrap_or_default();
        row.get(self.model, |cell| Ok(attributes.push(MODEL, cell.text)?))?;
        for partition in row.text(self.partitions).split([',', ';', ' ']).filter(|name| !name.is_empty()) {
            attributes.push(&slurm::partition_attribute(partition), slurm::YES).context("partitions")?;
        }
        let hostnames = match row.get(self.count, |cell| cell.whole(0, MAX_NODES as i64))?.unwrap_or(1) {
            1 => vec![name.to_owned()],
            count => (1..=count).map(|number| format!("{name}-{number}")).collect(),
        };
        Ok(NodeGroup { hostnames, resources: NodeGroup::resources_of([cpus, mem, gpus])?, attributes })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn agents(text: &str) -> Vec<String> {
        let machine = parse(text, &mut Reading::default()).unwrap();
        let agents = machine.registrations();
        agents
            .map(|agent| format!("{} {} {}", agent.spec.hostname, agent.report.total, agent.spec.attributes))
            .collect()
    }

    #[test]
    fn alibabas_columns_are_read_in_their_units() {
        let agents = agents("sn,cpu_milli,memory_mib,gpu,model\na,1500,1024,0,\nb,64000,2048,2,T4\n");
        assert_eq!(agents, ["a cpus:1.5;mem:1024 ", "b cpus:64;gpus:2;mem:2048 model:T4"]);
    }

    #[test]
    fn the_way_a_list_was_saved_makes_no_difference() {
        for text in [
            "name,cpus,count\na,4,2\nb,8,\nc,1,0",
            "Our nodes, in May\n\nCount;Name;CPUs\n2;a;4\n;;\n1;\"b\";8\n",
            "# name\tcpus\nname\tcpus\tcount\n a \t4.0\t2\t\nb\t8\t1\n",
        ] {
            assert_eq!(agents(text), ["a-1 cpus:4 ", "a-2 cpus:4 ", "b cpus:8 "], "{text}");
        }
    }

    #[test]
    fn unknown_columns_are_reported() {
        let mut reading = Reading::default();
        parse("cpus,cuont\n4,2", &mut reading).unwrap();
        assert_eq!(reading.notes, [r#"The column "cuont" of the node list is ignored."#]);
    }

    #[test]
    fn a_doubtful_list_is_refused_with_the_line_and_the_cause() {
        for (text, message) in [
            ("a,4\nb,8", "there is no header"),
            ("name,cpus\n", "the file has no nodes"),
            ("cpus,cpu_milli\n1,1000", "line 1: the columns `cpus` and `cpu_milli`"),
            ("name,cpus\n\n\na,", "line 4: the node's CPUs are not given"),
            ("cpus\n4\n#REF!", r##"line 3: cpus: "#REF!" is not a plain number"##),
            ("name,cpus\na,-4", "line 2: cpus: -4 is negative"),
            ("name,cpus\na,2,5", "line 2: the header has 2 cells, and this row 3"),
            ("name,cpus,count\na,2", "line 2: the header has 3 cells, and this row 2"),
            ("name;cpus\na;1.024", r#"line 2: cpus: "1.024" may have decimals or thousands"#),
            ("name,cpus\na,4\na,4", r#"line 3: "a" is on line 2 too"#),
            ("name,cpus\na,4\nTotal,4", r#"line 3: name: "Total" looks like a row of sums"#),
            ("name,cpus,from\na,4,0\na,8,5", r#"line 3: "a" has other resources"#),
            ("cpus,from\n4,46082.375", "the times could be seconds or a spreadsheet's count of days"),
            ("cpus,gpus\n4,0.5", r#"line 2: gpus: "0.5" is not a whole number from 0 to 64"#),
            ("cpus,count\n4,1e12", r#"line 2: count: "1e12" is not a whole number"#),
            ("cpus,count\n4,600000\n8,600000", "line 3: there are more than 1000000 nodes"),
        ] {
            let error = format!("{:#}", parse(text, &mut Reading::default()).unwrap_err());
            assert!(error.starts_with(message), "{error}");
        }
    }
}
