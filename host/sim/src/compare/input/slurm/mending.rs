//! `sacct` escapes nothing, so what users wrote can split a row into more cells, or into several lines.

use anyhow::{Context, Result, ensure};

use crate::compare::input::sheet::{Column, Row, Sheet};

/// Users write these.
const FREE_TEXT: &[&str] = &["JobName", "Constraints", "Comment", "SubmitLine", "WorkDir", "AdminComment", "Extra"];
/// These have commas, which matters after `--delimiter=,`.
const LISTS: &[&str] = &["AllocTRES", "ReqTRES", "NodeList"];
/// These start with a digit in every job and step, so they show where free text ends.
const NUMERIC: &[&str] = &[
    "JobID",
    "JobIDRaw",
    "AllocCPUS",
    "NCPUS",
    "NNodes",
    "Elapsed",
    "ElapsedRaw",
    "CPUTime",
    "CPUTimeRAW",
    "ExitCode",
    "Suspended",
    "SystemCPU",
    "TotalCPU",
    "UserCPU",
];
/// These two bound the work on a row that is full of delimiters.
const MAX_DELIMITERS_IN_FIELD: usize = 64;
const MAX_READINGS: usize = 256;

pub(super) const AMBIGUOUS: &str =
    "one of several fields contains the delimiter; separate with bars, and leave out what users write, such as JobName";

pub(super) struct Mender {
    /// The columns that can contain the delimiter, from left to right.
    loose: Vec<Column>,
    numeric: Vec<Column>,
    width: usize,
    full_width: usize,
    /// The lines so far of a row that is not complete.
    broken: Option<Row>,
}

impl Mender {
    pub(super) fn of(sheet: &mut Sheet<'_>) -> Self {
        let lists = if sheet.delimiter() == b',' { LISTS } else { &[] };
        let mut columns = |names: &[&'static str]| {
            Vec::from_iter(names.iter().map(|&name| sheet.first_column(&[name])).filter(|column| column.exists()))
        };
        let (mut loose, numeric) = (columns(&[FREE_TEXT, lists].concat()), columns(NUMERIC));
        loose.sort_by_key(|column| column.index());
        Self { loose, numeric, width: sheet.width(), full_width: sheet.full_width(), broken: None }
    }

    /// Takes the next line. Once that completes a row, gives `read` each way in which its cells can make up the fields.
    pub(super) fn add(&mut self, line: &Row, read: impl FnOnce(&[Row]) -> Result<()>) -> Result<()> {
        let row = match self.broken.take() {
            Some(start) if line.width() < self.width => &start.continued_by(line),
            Some(start) => return self.refuse(&start),
            None => line,
        };
        let may_go_on = self.loose.first().is_some_and(|first| first.index() < Some(row.width()));
        if row.width() < self.width && may_go_on {
            self.broken = Some(row.clone());
            return Ok(());
        }
        let readings = if row.width() > self.full_width { self.readings(row)? } else { Vec::new() };
        if !readings.is_empty() {
            return read(&readings);
        }
        row.check_width(self.width)?;
        read(std::slice::from_ref(row))
    }

    /// Fails if the last row is not complete.
    pub(super) fn finish(self) -> Result<()> {
        self.broken.as_ref().map_or(Ok(()), |start| self.refuse(start))
    }

    fn refuse(&self, start: &Row) -> Result<()> {
        start.check_width(self.width).with_context(|| format!("line {} is cut off", start.line))
    }

    /// Shares out the cells that are too many among the loose columns, in every way that leaves numbers in their places.
    fn readings(&self, row: &Row) -> Result<Vec<Row>> {
        let mut readings = vec![row.clone()];
        for (position, &column) in self.loose.iter().enumerate() {
            let next = self.loose.get(position + 1).map(|next| next.index());
            let is_settled = |numeric: &&Column| next.is_none_or(|next| numeric.index() < next);
            let is_aligned = |row: &Row| {
                self.numeric.iter().filter(is_settled).all(|&it| row.text(it).starts_with(|c: char| c.is_ascii_digit()))
            };
            let joined = readings.iter().flat_map(|row| {
                let surplus = row.width() - self.full_width;
                let extras = if next.is_some() { 0..=surplus.min(MAX_DELIMITERS_IN_FIELD) } else { surplus..=surplus };
                extras.map(move |extra| row.joined_at(column, extra))
            });
            readings = joined.filter(is_aligned).take(MAX_READINGS + 1).collect();
            ensure!(readings.len() <= MAX_READINGS, AMBIGUOUS);
        }
        // A spreadsheet may have added empty cells at the end.
        readings.retain(|reading| reading.width() == self.full_width);
        readings.extend(row.check_width(self.width).is_ok().then(|| row.clone()));
        Ok(readings)
    }
}
