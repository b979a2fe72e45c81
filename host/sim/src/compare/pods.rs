//! Alibaba's pod lists.

use std::time::Duration;

use anyhow::{Context, Result};
use apportion_core::Time;
use apportion_types::{GPUS, Quantities, Quantity, Role};

use super::sheet::{Row, Sheet};
use super::workload::{Job, Workload};

/// Gives nothing if the text is not a pod list.
pub(super) fn parse(text: &str) -> Result<Option<Workload>> {
    let Some(sheet) = Sheet::find(text, |heading| heading == "cpu_milli")? else { return Ok(None) };
    let mut workload = Workload::default();
    for row in &sheet.rows {
        workload.jobs.push(pod(&sheet, row).with_context(|| format!("line {}", row.line))?);
    }
    Ok(Some(workload))
}

fn pod(sheet: &Sheet, row: &Row) -> Result<Job> {
    let cell = |name: &str| {
        let column = sheet.header.cells.iter().position(|heading| heading == name);
        column.map(|column| row.cells[column].as_str()).filter(|cell| !cell.is_empty())
    };
    let number = |name| cell(name).map_or(Ok(0.0), |cell| sheet.number(cell)).context(name);
    let mut size = Quantities::default();
    size.set("cpus", Quantity::from_f64(number("cpu_milli")? / 1000.0)?)?;
    size.set("mem", Quantity::from_f64(number("memory_mib")?)?)?;
    size.set(GPUS, Quantity::from_f64(number("num_gpu")? * number("gpu_milli")? / 1000.0)?)?;
    let models = cell("gpu_spec").map(|models| format!("model={}", models.replace('|', ",")).parse()).transpose()?;
    let (created, deleted) = (number("creation_time")?, number("deletion_time")?);
    Ok(Job {
        line: row.line,
        submitted: Time::from_millis((created * 1000.0) as i64),
        run_time: Duration::from_millis(((deleted - created) * 1000.0) as u64),
        estimate: None,
        role: Role::default(),
        size,
        constraints: models.into_iter().collect(),
    })
}
