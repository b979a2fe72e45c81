//! Reading the host's record of past usage.

use apportion_abi::{ResourceId, wire};

/// What the tasks of a role's subtree, or of a user, have used. It is empty without the topic for it.
#[derive(Debug, Default)]
pub struct History {
    pub(super) as_of: i64,
    pub(super) averages: Vec<wire::Average>,
}

impl History {
    /// The average amount of each resource in use up to `now`, where a moment counts half as much for
    /// each `half_life` that has passed since. The host keeps a few half-lives: between two the answer
    /// is a blend of both, and beyond them it is that of the nearest.
    pub fn averages(&self, half_life: i64, now: i64) -> impl Iterator<Item = (ResourceId, f64)> + '_ {
        let at_now = move |average: &wire::Average| {
            let kept = ((self.as_of - now).min(0) as f64 / average.half_life as f64).exp2();
            average.in_use as f64 + (average.amount - average.in_use as f64) * kept
        };
        self.averages.chunk_by(|a, b| a.resource == b.resource).map(move |ladder| {
            let longer = &ladder[ladder.partition_point(|it| it.half_life < half_life).min(ladder.len() - 1)];
            let shorter = ladder.iter().rfind(|it| it.half_life <= half_life).unwrap_or(longer);
            let mut amount = at_now(shorter);
            if shorter.half_life < longer.half_life {
                let above_shorter = |half_life: i64| (half_life as f64 / shorter.half_life as f64).ln();
                amount += (at_now(longer) - amount) * above_shorter(half_life) / above_shorter(longer.half_life);
            }
            (shorter.resource.into(), amount)
        })
    }

    /// What was in use when this round began.
    pub fn in_use(&self) -> impl Iterator<Item = (ResourceId, i64)> + '_ {
        self.averages
            .chunk_by(|a, b| a.resource == b.resource)
            .map(|ladder| (ladder[0].resource.into(), ladder[0].in_use))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_average_moves_towards_what_is_in_use_and_is_blended_between_half_lives() {
        let average = |half_life| wire::Average { resource: 0, half_life, amount: 1700.0, in_use: 100 };
        let history = History { as_of: 5, averages: vec![average(10), average(40)] };
        let read = |half_life| history.averages(half_life, 45).map(|(_, amount)| amount.round()).sum::<f64>();
        assert_eq!([1, 10, 20, 40, 99].map(read), [200.0, 200.0, 550.0, 900.0, 900.0]);
    }
}
