//! The indices of an array job, in Slurm's syntax.

use std::fmt;
use std::num::NonZeroU32;
use std::str::FromStr;

use crate::Invalid;
use crate::name::quoted;

const MAX_SPANS: usize = 10_000;

/// Such as `1-100,250,300-400:10%8`: indices, ranges with a step, and how many tasks may run at once.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Array {
    /// In ascending order, and apart.
    spans: Vec<Span>,
    max_running: Option<NonZeroU32>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Span {
    first: u32,
    last: u32,
    step: u32,
    /// How many indices come before `first`.
    position: u32,
}

impl Array {
    /// The most indices that an array may have.
    pub const MAX_COUNT: u32 = 1_000_000;

    /// How many indices it has.
    pub fn count(&self) -> u32 {
        self.spans.last().map_or(0, |span| span.position + span.count() as u32)
    }

    /// The index that has `position` lower ones before it.
    pub fn index_at(&self, position: u32) -> u32 {
        let span = self.spans[self.spans.partition_point(|span| span.position <= position) - 1];
        span.first.saturating_add((position - span.position).saturating_mul(span.step))
    }

    /// How many of its tasks may run at once, if not all.
    pub fn max_running(&self) -> Option<u32> {
        self.max_running.map(NonZeroU32::get)
    }
}

impl Span {
    fn count(&self) -> u64 {
        u64::from((self.last - self.first) / self.step) + 1
    }

    fn parse(text: &str) -> Result<Self, Invalid> {
        let (range, step) = text.split_once(':').unwrap_or((text, "1"));
        let (first, last) = range.split_once('-').unwrap_or((range, range));
        match [first, last, step].map(|number| number.trim().parse::<u32>().ok()) {
            [Some(first), Some(last), Some(_)] if last < first => {
                Err(Invalid::new(format!("the range {first}-{last} runs backwards")))
            }
            [Some(first), Some(last), Some(step @ 1..)] => {
                let last = last - (last - first) % step;
                Ok(Self { first, last, step: if first == last { 1 } else { step }, position: 0 })
            }
            _ => Err(Invalid::new(format!("{} is not an index, or a range such as 1-100 or 0-100:10", quoted(text)))),
        }
    }
}

impl FromStr for Array {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        let (list, cap) = text.split_once('%').map_or((text, None), |(list, cap)| (list, Some(cap)));
        let bad_cap = |_| Invalid::new("% must be followed by how many tasks may run at once, from 1 up");
        let max_running = cap.map(|cap| cap.trim().parse().map_err(bad_cap)).transpose()?;
        let mut spans = list.split(',').take(MAX_SPANS + 1).map(Span::parse).collect::<Result<Vec<_>, _>>()?;
        if spans.len() > MAX_SPANS {
            return Err(Invalid::new(format!("there are more than {MAX_SPANS} indices and ranges between commas")));
        }
        spans.sort_unstable();
        if let Some(pair) = spans.windows(2).find(|pair| pair[1].first <= pair[0].last) {
            return Err(Invalid::new(format!("{} and {} overlap", pair[0], pair[1])));
        }
        let mut count = 0;
        for span in &mut spans {
            span.position = count as u32;
            count += span.count();
            if count > Self::MAX_COUNT.into() {
                return Err(Invalid::new("there are more than 1,000,000 indices"));
            }
        }
        Ok(Self { spans, max_running })
    }
}

impl fmt::Display for Span {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match *self {
            Self { first, last, .. } if first == last => write!(f, "{first}"),
            Self { first, last, step: 1, .. } => write!(f, "{first}-{last}"),
            Self { first, last, step, .. } => write!(f, "{first}-{last}:{step}"),
        }
    }
}

impl fmt::Display for Array {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&Vec::from_iter(self.spans.iter().map(Span::to_string)).join(","))?;
        self.max_running.iter().try_for_each(|cap| write!(f, "%{cap}"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn indices_come_in_ascending_order() {
        let array: Array = "250, 1-3,10-31:10%8".parse().unwrap();
        let indices = Vec::from_iter((0..array.count()).map(|position| array.index_at(position)));
        assert_eq!((indices, array.max_running()), (vec![1, 2, 3, 10, 20, 30, 250], Some(8)));
        assert_eq!(array.to_string(), "1-3,10-30:10,250%8");
        assert_eq!("5-9:10".parse::<Array>(), "5".parse());
    }

    #[test]
    fn a_bad_array_is_explained() {
        for (text, cause) in [
            ("", "is not an index"),
            ("1,,2", "is not an index"),
            ("-1", "is not an index"),
            ("1-9:0", "is not an index"),
            ("5-1", "runs backwards"),
            ("1-5,3", "1-5 and 3 overlap"),
            ("1-5%0", "from 1 up"),
            ("0-1000000", "more than 1,000,000"),
            ("0-4294967295", "more than 1,000,000"),
        ] {
            let error = text.parse::<Array>().unwrap_err().to_string();
            assert!(error.contains(cause), "{text}: {error}");
        }
    }
}
