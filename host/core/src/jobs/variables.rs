//! What a job's task is told about itself: in its environment, and in the name of its output file.

use apportion_types::{Invalid, printable};

use crate::Launch;

/// The widest that a number in an output file's name can be padded.
const MAX_WIDTH: usize = 20;

impl Launch {
    /// The variables of a job's task that override its command's own.
    pub fn job_variables(&self) -> Vec<(&'static str, String)> {
        let Some((job, position)) = self.job() else { return Vec::new() };
        let count = job.demand.count;
        let mut variables = vec![
            ("APPORTION_JOB_ID", job.id.clone()),
            ("APPORTION_TASK_INDEX", job.index_at(position).to_string()),
            ("APPORTION_TASK_COUNT", count.to_string()),
        ];
        if let Some(rendezvous) = &job.rendezvous {
            let (local_rank, local_count) = rendezvous.local_rank(position, count);
            let of_gang = [
                ("MASTER_ADDR", rendezvous.host.clone()),
                ("MASTER_PORT", rendezvous.port.to_string()),
                ("RANK", position.to_string()),
                ("WORLD_SIZE", count.to_string()),
                ("LOCAL_RANK", local_rank.to_string()),
                ("LOCAL_WORLD_SIZE", local_count.to_string()),
                ("APPORTION_HOSTS", rendezvous.hosts.clone()),
            ];
            let is_wanted = |(name, value): &(&str, String)| !value.is_empty() && !job.command.env.contains_key(*name);
            variables.extend(of_gang.into_iter().filter(is_wanted));
        }
        variables
    }

    /// The path of its output file. That of a job's task is made from a pattern.
    pub fn output_path(&self) -> Option<String> {
        let pattern = self.command.output.as_ref()?;
        let Some((job, position)) = self.job() else { return Some(pattern.clone()) };
        let index = job.index_at(position).to_string();
        expand(pattern, [&job.id, &index, &job.name, &self.task, &self.agent.hostname, &job.owner]).ok()
    }
}

pub(super) fn check_output(pattern: &str) -> Result<(), Invalid> {
    expand(pattern, [""; 6]).map(drop)
}

/// The letters are Slurm's, and so is padding, as in `%4a`.
fn expand(pattern: &str, [job, index, name, task, host, owner]: [&str; 6]) -> Result<String, Invalid> {
    let (mut path, mut rest) = (String::new(), pattern);
    while let Some((text, field)) = rest.split_once('%') {
        let mut after_width = field.trim_start_matches(|c: char| c.is_ascii_digit()).chars();
        let width = field[..field.len() - after_width.as_str().len()].parse().unwrap_or(0).min(MAX_WIDTH);
        let value = match after_width.next() {
            Some('j' | 'A') => job,
            Some('a') => &format!("{index:0>width$}"),
            Some('x') => name,
            Some('t') => task,
            Some('N') => host,
            Some('u') => owner,
            Some('%') => "%",
            _ => {
                let field = printable(field, 2);
                return Err(Invalid::new(format!("\"%{field}\" is none of %j, %a, %x, %t, %N, %u and %%")));
            }
        };
        // A name is text, and leads to no other directory.
        let value = if value.trim_matches('.').is_empty() { value.replace('.', "_") } else { value.replace('/', "_") };
        path.extend([text, &value]);
        rest = after_width.as_str();
    }
    Ok(path + rest)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_in_a_pattern_stays_one_part_of_the_path() {
        let path = |pattern, name| expand(pattern, ["j1", "7", name, "j1.7", "h", "ann"]);
        assert_eq!(path("/o/%x/%j-%3a.%N%%", "a/b").unwrap(), "/o/a_b/j1-007.h%");
        assert_eq!(path("/o/%x/%t", "..").unwrap(), "/o/__/j1.7");
        assert!(path("/o/%q", "").is_err() && path("/o/%", "").is_err());
    }
}
