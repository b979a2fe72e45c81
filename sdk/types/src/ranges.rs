use std::fmt;

use smallvec::SmallVec;

use crate::Invalid;

/// A set of integers, kept as sorted inclusive intervals that neither overlap nor touch.
#[derive(Debug, Clone, Default, PartialEq, Eq, Hash)]
pub struct Ranges(SmallVec<[(u64, u64); 2]>);

impl Ranges {
    /// The union of inclusive `(begin, end)` intervals, in any order.
    pub fn new(intervals: impl IntoIterator<Item = (u64, u64)>) -> Result<Self, Invalid> {
        let intervals: SmallVec<[_; 2]> = intervals.into_iter().collect();
        match intervals.iter().find(|(begin, end)| begin > end) {
            Some((begin, end)) => Err(Invalid::new(format!("the range {begin}-{end} ends before it begins"))),
            None => Ok(Self::merged(intervals)),
        }
    }

    /// The `len` integers from `begin` on.
    pub fn span(begin: u64, len: u64) -> Self {
        Self(len.checked_sub(1).map(|rest| (begin, begin.saturating_add(rest))).into_iter().collect())
    }

    fn merged(mut intervals: SmallVec<[(u64, u64); 2]>) -> Self {
        intervals.sort_unstable();
        intervals.dedup_by(|next, kept| {
            let joins = next.0 <= kept.1.saturating_add(1);
            if joins {
                kept.1 = kept.1.max(next.1);
            }
            joins
        });
        Self(intervals)
    }

    /// The inclusive intervals, ascending.
    pub fn intervals(&self) -> &[(u64, u64)] {
        &self.0
    }

    /// How many integers there are, or `u64::MAX` if there are more.
    pub fn len(&self) -> u64 {
        self.0.iter().fold(0, |sum: u64, (begin, end)| sum.saturating_add(end - begin).saturating_add(1))
    }

    /// Whether there are none.
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Whether all of `other` is here.
    pub fn contains(&self, other: &Self) -> bool {
        other.0.iter().all(|&(begin, end)| {
            let index = self.0.partition_point(|mine| mine.1 < begin);
            self.0.get(index).is_some_and(|mine| mine.0 <= begin && end <= mine.1)
        })
    }

    /// What is in either.
    #[must_use]
    pub fn union(&self, other: &Self) -> Self {
        Self::merged(self.0.iter().chain(&other.0).copied().collect())
    }

    /// What is in both.
    #[must_use]
    pub fn intersection(&self, other: &Self) -> Self {
        self.difference(&self.difference(other))
    }

    /// What is here and not in `other`.
    #[must_use]
    pub fn difference(&self, other: &Self) -> Self {
        let mut left = SmallVec::new();
        for &(begin, end) in &self.0 {
            let first_hole = other.0.partition_point(|hole| hole.1 < begin);
            let mut from = Some(begin);
            for hole in other.0[first_hole..].iter().take_while(|hole| hole.0 <= end) {
                left.extend(from.filter(|&from| from < hole.0).map(|from| (from, hole.0 - 1)));
                from = hole.1.checked_add(1);
            }
            left.extend(from.filter(|&from| from <= end).map(|from| (from, end)));
        }
        Self(left)
    }

    /// The `count` smallest integers, or all of them if there are fewer.
    #[must_use]
    pub fn lowest(&self, mut count: u64) -> Self {
        let mut taken = SmallVec::new();
        for &(begin, end) in &self.0 {
            let Some(rest) = count.checked_sub(1) else { break };
            let last = end.min(begin.saturating_add(rest));
            taken.push((begin, last));
            count = rest - (last - begin);
        }
        Self(taken)
    }
}

impl fmt::Display for Ranges {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let intervals: Vec<_> = self.0.iter().map(|(begin, end)| format!("{begin}-{end}")).collect();
        write!(f, "[{}]", intervals.join(","))
    }
}
