//! Slurm's way of naming many hosts, as in `rack[1-2]n[01-03,07],login`.

use anyhow::{Context, Result, ensure};
use apportion_types::check_label;

use super::split_list;
use crate::compare::machine::MAX_NODES;
use crate::text::quoted;

pub(crate) fn expand(list: &str) -> Result<Vec<String>> {
    let mut hosts = Vec::new();
    for pattern in split_list(list) {
        let room = MAX_NODES - hosts.len();
        hosts.extend(expand_one(pattern, room).with_context(|| format!("the hosts {}", quoted(pattern)))?);
    }
    Ok(hosts)
}

fn expand_one(pattern: &str, most: usize) -> Result<Vec<String>> {
    ensure!(most > 0, "there are more than {MAX_NODES} nodes");
    let (mut hosts, mut rest) = (vec![String::new()], pattern);
    while let Some((prefix, after)) = rest.split_once('[') {
        let (ranges, after) = after.split_once(']').context("a bracket is not closed")?;
        let numbers = numbers(ranges, most / hosts.len())?;
        check_label(&format!("{}{prefix}{}", hosts[0], numbers[0]))?;
        hosts = hosts.iter().flat_map(|host| numbers.iter().map(move |it| format!("{host}{prefix}{it}"))).collect();
        rest = after;
    }
    ensure!(!rest.contains(']'), "a bracket is not opened");
    ensure!(!hosts[0].contains(' ') && !rest.contains(' '), "a name has white space in it");
    check_label(rest)?;
    Ok(hosts.into_iter().map(|host| host + rest).collect())
}

/// Reads `08-10,15`. The first number of a range says how many digits each has at least.
fn numbers(ranges: &str, most: usize) -> Result<Vec<String>> {
    let mut numbers = Vec::new();
    for range in ranges.split(',').map(str::trim) {
        let (first, last) = range.split_once('-').unwrap_or((range, range));
        let bounds = first.parse::<u32>().ok().zip(last.parse::<u32>().ok()).filter(|(first, last)| first <= last);
        let (from, to) =
            bounds.filter(|_| first.len() <= 10).with_context(|| format!("{} is no range", quoted(range)))?;
        ensure!(numbers.len() + ((to - from) as usize) < most, "there are more than {MAX_NODES} nodes");
        numbers.extend((from..=to).map(|number| format!("{number:0width$}", width = first.len())));
    }
    Ok(numbers)
}
