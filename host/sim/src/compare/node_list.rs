//! A machine described in CSV, in Alibaba's columns or in plainer ones.

use std::collections::HashMap;

use anyhow::{Context, Result, bail, ensure};
use apportion_core::MAX_GPUS;
use apportion_types::{Attributes, GPUS, Quantity, Resource, Resources, Value, check_label};

use super::machine::{Machine, NodeGroup};
use super::sheet::{Row, Sheet};
use crate::text::quoted;

/// Each node is an agent in memory, so a slip in `count` must not go unchecked.
const MAX_NODES: u32 = 1_000_000;

#[derive(Debug)]
pub(super) struct NodeList {
    pub(super) machine: Machine,
    pub(super) ignored_columns: Vec<String>,
}

#[derive(Debug, Clone, Copy)]
enum Column {
    Name,
    Cpus { per_cpu: f64 },
    Mem,
    Gpus,
    Model,
    Count,
}

impl Column {
    fn headed(heading: &str) -> Option<Self> {
        Some(match heading {
            "name" | "sn" => Self::Name,
            "cpus" | "cpu" => Self::Cpus { per_cpu: 1.0 },
            "cpu_milli" => Self::Cpus { per_cpu: 1000.0 },
            "mem" | "memory_mib" => Self::Mem,
            "gpus" | "gpu" => Self::Gpus,
            "model" => Self::Model,
            "count" => Self::Count,
            _ => return None,
        })
    }
}

pub(super) fn parse(text: &str) -> Result<NodeList> {
    let sheet = Sheet::find(text, |heading| matches!(Column::headed(heading), Some(Column::Cpus { .. })))?;
    let sheet = sheet.context("there is no header with a `cpus` or `cpu_milli` column, such as name,cpus,mem,gpus")?;
    check_header(&sheet.header)?;

    let (mut machine, mut nodes, mut lines_by_name) = (Machine::default(), 0, HashMap::new());
    for row @ Row { line, .. } in &sheet.rows {
        let group = node_group(&sheet, row).with_context(|| format!("line {line}"))?;
        if let Some(earlier) = lines_by_name.insert(group.name.clone(), line) {
            bail!(
                "line {line}: {} is on line {earlier} too; for nodes that are alike, use `count`",
                quoted(&group.name)
            );
        }
        nodes += group.count;
        ensure!(nodes <= MAX_NODES, "line {line}: there are more than {MAX_NODES} nodes");
        machine.groups.extend((group.count > 0).then_some(group));
    }
    ensure!(nodes > 0, "the file has no nodes");
    let is_ignored = |heading: &String| !heading.is_empty() && Column::headed(heading).is_none();
    Ok(NodeList { machine, ignored_columns: sheet.header.cells.into_iter().filter(is_ignored).collect() })
}

fn check_header(Row { line, cells }: &Row) -> Result<()> {
    let mut headings = HashMap::new();
    for (heading, column) in cells.iter().filter_map(|heading| Some((heading, Column::headed(heading)?))) {
        if let Some(earlier) = headings.insert(std::mem::discriminant(&column), heading) {
            bail!("line {line}: the columns `{earlier}` and `{heading}` give the same thing; keep one");
        }
    }
    Ok(())
}

fn node_group(sheet: &Sheet, row: &Row) -> Result<NodeGroup> {
    let name = format!("line-{}", row.line);
    let mut group = NodeGroup { name, resources: Resources::default(), attributes: Attributes::default(), count: 1 };
    for (heading, cell) in sheet.header.cells.iter().zip(&row.cells) {
        if let Some(column) = Column::headed(heading) {
            read_cell(sheet, column, cell, &mut group).with_context(|| heading.clone())?;
        }
    }
    Ok(group)
}

fn read_cell(sheet: &Sheet, column: Column, cell: &str, group: &mut NodeGroup) -> Result<()> {
    let mut add =
        |name: &str, amount| group.resources.add(Resource::new(name, Value::Scalar(Quantity::from_f64(amount)?)));
    let whole = |most: u32| {
        let value = sheet.number(cell)?;
        let is_valid = value.fract() == 0.0 && (0.0..=most.into()).contains(&value);
        ensure!(is_valid, "{} is not a whole number from 0 to {most}", quoted(cell));
        Ok(value)
    };
    match column {
        Column::Cpus { per_cpu } => add("cpus", sheet.number(cell)? / per_cpu)?,
        _ if cell.is_empty() => {}
        Column::Mem => add("mem", sheet.number(cell)?)?,
        Column::Gpus => add(GPUS, whole(MAX_GPUS)?)?,
        Column::Count => group.count = whole(MAX_NODES)? as u32,
        Column::Model => group.attributes.push("model", cell)?,
        Column::Name => {
            let is_sum = ["total", "totals", "grand total", "sum"].contains(&cell.to_lowercase().trim_end_matches(':'));
            ensure!(!is_sum, "{} looks like a row of sums; remove the row, or rename the node", quoted(cell));
            check_label(cell)?;
            cell.clone_into(&mut group.name);
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn agents(text: &str) -> Vec<String> {
        let machine = parse(text).unwrap().machine;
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
        assert_eq!(parse("cpus,cuont\n4,2").unwrap().ignored_columns, ["cuont"]);
    }

    #[test]
    fn a_doubtful_list_is_refused_with_the_line_and_the_cause() {
        for (text, message) in [
            ("a,4\nb,8", "there is no header"),
            ("name,cpus\n", "the file has no nodes"),
            ("cpus,cpu_milli\n1,1000", "line 1: the columns `cpus` and `cpu_milli`"),
            ("name,cpus\n\n\na,", r#"line 4: cpus: "" is not a plain number"#),
            ("cpus\n4\n#REF!", r##"line 3: cpus: "#REF!" is not a plain number"##),
            ("name,cpus\na,-4", "line 2: cpus: -4 is negative"),
            ("name,cpus\na,2,5", "line 2: the header has 2 cells, and this row 3"),
            ("name,cpus,count\na,2", "line 2: the header has 3 cells, and this row 2"),
            ("name;cpus\na;1.024", r#"line 2: cpus: the point in "1.024" may mark"#),
            ("name,cpus\na,4\na,4", r#"line 3: "a" is on line 2 too"#),
            ("name,cpus\na,4\nTotal,4", r#"line 3: name: "Total" looks like a row of sums"#),
            ("cpus,gpus\n4,0.5", r#"line 2: gpus: "0.5" is not a whole number from 0 to 64"#),
            ("cpus,count\n4,1e12", r#"line 2: count: "1e12" is not a whole number"#),
            ("cpus,count\n4,600000\n8,600000", "line 3: there are more than 1000000 nodes"),
        ] {
            let error = format!("{:#}", parse(text).unwrap_err());
            assert!(error.starts_with(message), "{error}");
        }
    }
}
