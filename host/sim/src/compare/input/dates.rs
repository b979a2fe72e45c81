//! Dates, as Slurm and spreadsheets write them.

use std::cell::{Cell, OnceCell};
use std::ops::Range;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use chrono::{Datelike, FixedOffset, NaiveDate, NaiveTime};

use crate::text::quoted;

/// The forms that can be read in one way only, the commonest first.
const DATES: [&str; 10] = [
    "%Y-%m-%d",
    "%Y/%m/%d",
    "%Y.%m.%d",
    "%d.%m.%Y",
    "%d %B %Y",
    "%d-%B-%Y",
    "%d-%B-%y",
    "%B %d, %Y",
    "%B %d %Y",
    "%A, %B %d, %Y",
];
const DAY_FIRST: [&str; 5] = ["%d/%m/%Y", "%d-%m-%Y", "%d/%m/%y", "%d-%m-%y", "%d.%m.%y"];
const MONTH_FIRST: [&str; 4] = ["%m/%d/%Y", "%m-%d-%Y", "%m/%d/%y", "%m-%d-%y"];
const TIMES: [&str; 4] = ["%H:%M:%S%.f", "%I:%M:%S %p", "%I:%M %p", "%H:%M"];
/// The years 2010 to 2039, as a spreadsheet saves a date that has lost its format: in days since the end of 1899.
const SERIAL_DAYS: Range<f64> = 40_179.0..51_136.0;

/// How to read a date such as 01/03/2026.
#[derive(Debug, Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
pub(crate) enum DateOrder {
    /// Day, month, year
    Dmy,
    /// Month, day, year
    Mdy,
}

/// Reads the moments of one file.
pub(super) struct Clock<'a> {
    file: &'a str,
    order: OnceCell<Option<DateOrder>>,
    /// Whether the moments so far were dates.
    has_dates: Cell<Option<bool>>,
    /// Whether the moments so far could all be [`SERIAL_DAYS`], and whether any of those would have a time of day.
    may_be_serial: Cell<bool>,
    has_fractions: Cell<bool>,
}

impl<'a> Clock<'a> {
    pub(super) fn new(file: &'a str, order: Option<DateOrder>) -> Self {
        let order = order.map_or_else(OnceCell::new, |order| Some(order).into());
        Self { file, order, has_dates: None.into(), may_be_serial: true.into(), has_fractions: false.into() }
    }

    /// The time since 1970 if the text is a date, and else what `as_offset` makes of it. A date with no zone is in UTC.
    pub(super) fn read(&self, text: &str, as_offset: impl FnOnce() -> Result<Duration>) -> Result<Duration> {
        let is_number = text.bytes().all(|byte| byte.is_ascii_digit());
        let date = if is_number { None } else { self.date(text)? };
        let moment = match date {
            Some(millis) => super::seconds(millis as f64 / 1000.0)?,
            None => as_offset().context("it is neither a date such as 2026-03-01 09:00:00 nor a time in seconds")?,
        };
        let is_mixed = self.has_dates.replace(Some(date.is_some())).is_some_and(|earlier| earlier != date.is_some());
        ensure!(!is_mixed, "{} is unlike the times before it; write all of them as dates, or none", quoted(text));
        if self.may_be_serial.get() {
            let is_bare = !text.contains(|c: char| c == ':' || c.is_alphabetic());
            self.may_be_serial.set(is_bare && SERIAL_DAYS.contains(&moment.as_secs_f64()));
            self.has_fractions.set(self.has_fractions.get() || moment.subsec_millis() > 0);
        }
        Ok(moment)
    }

    /// Fails if all the moments that were read as seconds could as well be dates.
    pub(super) fn finish(self) -> Result<()> {
        ensure!(
            !(self.may_be_serial.get() && self.has_fractions.get()),
            "the times could be seconds or a spreadsheet's count of days; format them as dates such as \
             2026-03-01 09:00:00, or if they are seconds, write `s` after one of them"
        );
        Ok(())
    }

    /// In Unix milliseconds.
    fn date(&self, text: &str) -> Result<Option<i64>> {
        if let Some(date) = parse(text, &DATES) {
            return Ok(Some(date));
        }
        let (day_first, month_first) = (parse(text, &DAY_FIRST), parse(text, &MONTH_FIRST));
        if day_first.is_none() && month_first.is_none() {
            return Ok(None);
        }
        let date = match *self.order.get_or_init(|| order_in(self.file)) {
            Some(DateOrder::Dmy) => day_first,
            Some(DateOrder::Mdy) => month_first,
            None if day_first == month_first => day_first,
            None => bail!(
                "{} could have its day or its month first; say which with --dates dmy or --dates mdy, or write it as \
                 2026-03-01",
                quoted(text)
            ),
        };
        date.map(Some).with_context(|| format!("{} has its day and month in another order than the rest", quoted(text)))
    }
}

fn parse(text: &str, forms: &[&str]) -> Option<i64> {
    forms.iter().find_map(|form| {
        // `%Y` takes a year of two digits for one in the first century.
        let (date, rest) = NaiveDate::parse_and_remainder(text, form).ok().filter(|(date, _)| date.year() >= 1970)?;
        if rest.is_empty() {
            return Some(date.and_time(NaiveTime::MIN).and_utc().timestamp_millis());
        }
        let rest = rest.strip_prefix(['T', ' ', ','])?.trim_start();
        TIMES.iter().find_map(|form| {
            let (time, zone) = NaiveTime::parse_and_remainder(rest, form).ok()?;
            let seconds_ahead = match zone.trim_start() {
                "" | "Z" | "UTC" => 0,
                offset if offset.ends_with(char::is_numeric) => offset.parse::<FixedOffset>().ok()?.local_minus_utc(),
                _ => return None,
            };
            Some(date.and_time(time).and_utc().timestamp_millis() - 1000 * i64::from(seconds_ahead))
        })
    })
}

/// The order that a date such as 25/03/2026 proves. One with a short year proves nothing, since the year may be first.
fn order_in(file: &str) -> Option<DateOrder> {
    let words = file.split(|c: char| !c.is_ascii_digit() && c != '/' && c != '-');
    words.filter(|word| word.split(['/', '-']).nth(2).is_some_and(|year| year.len() == 4)).find_map(|word| {
        match (parse(word, &DAY_FIRST), parse(word, &MONTH_FIRST)) {
            (Some(_), None) => Some(DateOrder::Dmy),
            (None, Some(_)) => Some(DateOrder::Mdy),
            _ => None,
        }
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    /// 2026-03-01 21:00:00 in UTC.
    const EVENING: u64 = 1_772_398_800;

    fn read(text: &str, file: &str, order: Option<DateOrder>) -> Result<u64> {
        Ok(Clock::new(file, order).read(text, || bail!("no number"))?.as_secs())
    }

    #[test]
    fn every_spelling_gives_the_same_moment() {
        for text in [
            "2026-03-01T21:00:00",
            "2026-03-01 21:00",
            "2026-03-01T21:00:00.000Z",
            "2026-03-01 23:00:00+02:00",
            "2026/3/1 9:00:00 PM",
            "01.03.2026 21:00",
            "1 March 2026 21:00",
            "01-Mar-26 21:00",
            "Mar 1, 2026, 9:00 pm",
        ] {
            assert_eq!(read(text, "", None).unwrap(), EVENING, "{text}");
        }
    }

    #[test]
    fn a_date_that_could_be_read_two_ways_needs_proof_or_an_option() {
        assert_eq!(read("01/03/2026 21:00", "x,25/03/2026 08:00", None).unwrap(), EVENING);
        assert_eq!(read("3/1/2026 21:00", "3/25/2026", None).unwrap(), EVENING);
        assert_eq!(read("3/1/26 21:00", "", Some(DateOrder::Mdy)).unwrap(), EVENING);
        for text in ["01/03/2026 21:00", "26/03/01 21:00"] {
            assert!(read(text, text, None).unwrap_err().to_string().contains("--dates dmy"), "{text}");
        }
        assert!(read("03/26/2026", "25/03/2026", None).unwrap_err().to_string().contains("another order"));
    }

    #[test]
    fn what_is_nearly_a_date_is_refused() {
        for text in ["2026-02-30", "2026-03-01 25:00", "2026-03-01 21:00 CET", "1960-01-01"] {
            assert!(read(text, "", None).is_err(), "{text}");
        }
    }
}
