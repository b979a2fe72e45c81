//! A machine described in CSV, in Alibaba's columns or in plainer ones.

use std::collections::HashMap;

use anyhow::{Context, Result, bail, ensure};
use apportion_core::MAX_GPUS;
use apportion_types::{Attributes, GPUS, Quantity, Resource, Resources, Value};

use super::sheet::{Cell, Column, Row, Sheet};
use super::{CPU_HEADINGS, GPU_HEADINGS, MEM_HEADINGS, MODEL};
use crate::compare::machine::{Machine, NodeGroup};
use crate::compare::workload::{CPUS, MEM};
use crate::text::{counted, quoted};

/// Each node is an agent in memory, so a slip in `count` must not go unchecked.
const MAX_NODES: u32 = 1_000_000;

struct Columns {
    name: Column,
    cpus: Column,
    mem: Column,
    gpus: Column,
    model: Column,
    attributes: Column,
    count: Column,
}

pub(crate) fn parse(text: &str, notes: &mut Vec<String>) -> Result<Machine> {
    let mut sheet = Sheet::find(text, CPU_HEADINGS)?
        .context("there is no header with a `cpus` or `cpu_milli` column, such as name,cpus,mem,gpus")?;
    let columns = Columns::of(&mut sheet)?;

    let (mut groups, mut nodes, mut lines_by_name) = (Vec::new(), 0, HashMap::new());
    for row @ Row { line, .. } in &sheet.rows {
        let group = columns.node_group(row).with_context(|| format!("line {line}"))?;
        if let Some(earlier) = lines_by_name.insert(group.name.clone(), line) {
            let name = quoted(&group.name);
            bail!("line {line}: {name} is on line {earlier} too; for nodes that are alike, use `count`");
        }
        nodes += group.count;
        ensure!(nodes <= MAX_NODES, "line {line}: there are more than {MAX_NODES} nodes");
        groups.extend((group.count > 0).then_some(group));
    }
    ensure!(nodes > 0, "the file has no nodes");
    notes.extend(sheet.notes_on_ignored_columns("node list"));
    notes.extend(sheet.commented_out.first().map(|line| {
        format!("The node list has {} commented out, first on line {line}.", counted(sheet.commented_out.len(), "row"))
    }));
    Ok(Machine::of(groups))
}

impl Columns {
    fn of(sheet: &mut Sheet) -> Result<Self> {
        Ok(Self {
            name: sheet.column(&["name", "hostname", "sn"])?,
            cpus: sheet.column(CPU_HEADINGS)?,
            mem: sheet.column(MEM_HEADINGS)?,
            gpus: sheet.column(GPU_HEADINGS)?,
            model: sheet.column(&[MODEL])?,
            attributes: sheet.column(&["attributes"])?,
            count: sheet.column(&["count"])?,
        })
    }

    fn node_group(&self, row: &Row) -> Result<NodeGroup> {
        let name = row.get(self.name, Cell::name)?.map_or_else(|| format!("line-{}", row.line), str::to_owned);
        let cpus = row.get(self.cpus, Cell::amount)?.context("the node's CPUs are not given")?;
        let mem = row.get(self.mem, Cell::amount)?.unwrap_or_default();
        let gpus = Quantity::whole(row.get(self.gpus, |cell| cell.whole(0, MAX_GPUS.into()))?.unwrap_or(0) as u32);
        let mut resources = Resources::default();
        for (resource, amount) in [(CPUS, cpus), (MEM, mem), (GPUS, gpus)] {
            resources.add(Resource::new(resource, Value::Scalar(amount)))?;
        }
        let mut attributes = row.get(self.attributes, |cell| Ok(cell.text.parse::<Attributes>()?))?.unwrap_or_default();
        row.get(self.model, |cell| Ok(attributes.push(MODEL, cell.text)?))?;
        let count = row.get(self.count, |cell| cell.whole(0, MAX_NODES.into()))?.unwrap_or(1) as u32;
        Ok(NodeGroup { name, resources, attributes, count })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn agents(text: &str) -> Vec<String> {
        let machine = parse(text, &mut Vec::new()).unwrap();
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
        let mut notes = Vec::new();
        parse("cpus,cuont\n4,2", &mut notes).unwrap();
        assert_eq!(notes, [r#"The column "cuont" of the node list is ignored."#]);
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
            ("cpus,gpus\n4,0.5", r#"line 2: gpus: "0.5" is not a whole number from 0 to 64"#),
            ("cpus,count\n4,1e12", r#"line 2: count: "1e12" is not a whole number"#),
            ("cpus,count\n4,600000\n8,600000", "line 3: there are more than 1000000 nodes"),
        ] {
            let error = format!("{:#}", parse(text, &mut Vec::new()).unwrap_err());
            assert!(error.starts_with(message), "{error}");
        }
    }
}
