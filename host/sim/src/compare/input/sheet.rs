//! Tables as spreadsheets save them: any common delimiter, perhaps a title, and blank rows.

use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use apportion_core::Time;
use apportion_types::{Quantity, check_label, parse_duration};
use csv::StringRecord;

use super::dates::Clock;
use super::{MEM_HEADINGS, MEM_UNIT_HEADINGS};
use crate::text::{self, quoted};

const DELIMITERS: [u8; 4] = *b",;\t|";
const MAX_ROWS_ABOVE_HEADER: usize = 100;

#[derive(Debug)]
pub(super) struct Sheet<'a> {
    text: &'a str,
    header: Row,
    /// How many cells the header has, up to the last that is not empty.
    width: usize,
    /// Which columns a reader has asked for.
    is_known: Vec<bool>,
    /// The lines of comments that could as well be rows. They are found as the rows are read.
    pub(super) commented_out: Vec<usize>,
    delimiter: u8,
    has_quotes: bool,
    /// Whether the point in a number such as `1.024` could mark thousands.
    may_points_group: bool,
}

#[derive(Debug, Clone, Default)]
pub(super) struct Row {
    pub(super) line: usize,
    cells: StringRecord,
}

/// A column that a sheet may or may not have.
#[derive(Debug, Clone, Copy)]
pub(super) struct Column(Option<Found>);

#[derive(Debug, Clone, Copy)]
struct Found {
    index: usize,
    name: &'static str,
    delimiter: u8,
    may_points_group: bool,
}

/// One that is not empty.
#[derive(Debug, Clone, Copy)]
pub(super) struct Cell<'a> {
    pub(super) text: &'a str,
    column: Found,
}

impl<'a> Sheet<'a> {
    /// Finds the first row that has one of these headings, if there is one.
    pub(super) fn find(text: &'a str, keys: &[&str]) -> Option<Self> {
        let header_with = |delimiter| {
            let (mut rows, mut row) = (Rows::new(text, delimiter, true), Row::default());
            let mut found = (0..MAX_ROWS_ABOVE_HEADER).map_while(|_| rows.read(&mut row).then(|| row.is_header(keys)));
            found.any(|is_header| is_header).then_some((row, delimiter))
        };
        // A title may have a heading's word between its commas, so the widest candidate wins.
        let headers = DELIMITERS.into_iter().rev().filter_map(header_with);
        let (header, delimiter) = headers.max_by_key(|(header, _)| header.cells.len())?;
        let width = header.filled_width();
        let is_known = vec![false; width];
        // Semicolons come from places where a comma marks decimals.
        let (commented_out, may_points_group) = (Vec::new(), delimiter == b';');
        Some(Self { text, header, width, is_known, commented_out, delimiter, has_quotes: true, may_points_group })
    }

    /// Whether there is a column with one of these names.
    pub(super) fn has(&self, names: &[&str]) -> bool {
        self.header.cells().any(|heading| name_of(heading, names).is_some())
    }

    /// The column with one of these names, which all mean the same.
    pub(super) fn column(&mut self, names: &[&'static str]) -> Result<Column> {
        let found = Vec::from_iter(self.header.cells().filter_map(|heading| name_of(heading, names)));
        if let [name, other, ..] = found[..] {
            bail!("line {}: the columns `{name}` and `{other}` give the same thing; keep one", self.header.line);
        }
        Ok(self.first_column(names))
    }

    /// The column for [`Cell::size`] that says how much memory a job or a node has.
    pub(super) fn memory_column(&mut self) -> Result<Column> {
        let plain = self.column(MEM_HEADINGS)?;
        Ok(if plain.exists() { plain } else { self.first_column(MEM_UNIT_HEADINGS) })
    }

    /// The column with the first of these names that any has. Slurm prints a field as often as it is asked to.
    pub(super) fn first_column(&mut self, names: &[&'static str]) -> Column {
        let position = |name| self.header.cells().position(|heading| name_of(heading, &[name]).is_some());
        let Self { delimiter, may_points_group, .. } = *self;
        let found =
            names.iter().find_map(|&name| Some(Found { index: position(name)?, name, delimiter, may_points_group }));
        found.iter().for_each(|found| self.is_known[found.index] = true);
        Column(found)
    }

    /// Must come before any column is asked for. Slurm separates with bars and quotes nothing, so a job's name may open
    /// a quote and never close it. Its counts have no decimals, so a point in one was put there by a spreadsheet.
    pub(super) fn expect_slurms_habits(&mut self) {
        self.has_quotes = self.delimiter != b'|';
        self.may_points_group = true;
    }

    /// Gives `read` each row below the header, one at a time, and names the line in any error.
    pub(super) fn for_each_row(&mut self, mut read: impl FnMut(&Row) -> Result<()>) -> Result<()> {
        let width = self.width;
        self.for_each_ragged_row(|row| row.check_width(width).and_then(|()| read(row)))
    }

    /// Like [`Sheet::for_each_row`], but a row need not have [as many cells as the header](Sheet::width).
    pub(super) fn for_each_ragged_row(&mut self, mut read: impl FnMut(&Row) -> Result<()>) -> Result<()> {
        let (mut rows, mut row) = (Rows::new(self.text, self.delimiter, self.has_quotes), Row::default());
        while rows.read(&mut row) {
            if row.line <= self.header.line || row.cells().eq(self.header.cells()) {
                continue;
            }
            row.check_quotes(self.delimiter, self.width)?;
            if row.is_comment() {
                self.commented_out.extend((row.cells.len() >= self.width.max(2)).then_some(row.line));
            } else {
                read(&row).with_context(|| format!("line {}", row.line))?;
            }
        }
        Ok(())
    }

    pub(super) fn delimiter(&self) -> u8 {
        self.delimiter
    }

    pub(super) fn width(&self) -> usize {
        self.width
    }

    /// How many cells a row has that is just like the header, which may end with empty ones.
    pub(super) fn full_width(&self) -> usize {
        self.header.cells.len()
    }

    /// A note for each column that nobody has asked for, since it may be a misspelling.
    pub(super) fn notes_on_ignored_columns(&self, of: &str) -> impl Iterator<Item = String> {
        let ignored = self.header.cells().zip(&self.is_known).filter(|&(name, known)| !known && !name.is_empty());
        ignored.map(move |(heading, _)| format!("The column {} of the {of} is ignored.", quoted(heading)))
    }
}

impl Column {
    pub(super) fn exists(self) -> bool {
        self.0.is_some()
    }

    pub(super) fn index(self) -> Option<usize> {
        self.0.map(|found| found.index)
    }

    pub(super) fn or(self, other: Self) -> Self {
        Self(self.0.or(other.0))
    }
}

impl Row {
    /// Reads a cell, unless it is empty or the column is absent.
    pub(super) fn get<'a, T>(&'a self, column: Column, read: impl FnOnce(Cell<'a>) -> Result<T>) -> Result<Option<T>> {
        let Some(column) = column.0 else { return Ok(None) };
        let cell =
            self.cells.get(column.index).map(tidy).filter(|text| !text.is_empty()).map(|text| Cell { text, column });
        cell.map(read).transpose().context(column.name)
    }

    /// The text of a cell, which is empty if the column is absent.
    pub(super) fn text(&self, column: Column) -> &str {
        column.0.and_then(|column| self.cells.get(column.index)).map_or("", tidy)
    }

    /// The row with the `extra` cells that follow this column's made part of it.
    pub(super) fn joined_at(&self, column: Column, extra: usize) -> Self {
        let Some(Found { index, delimiter, .. }) = column.0 else { return self.clone() };
        let mut cells = Vec::from_iter(self.cells.iter());
        let joined = cells[index..=index + extra].join(&char::from(delimiter).to_string());
        cells.splice(index..=index + extra, [joined.as_str()]);
        Self { line: self.line, cells: cells.into() }
    }

    /// The row whose last cell has a line break in it, and goes on in `next`. The rest of that cell is left out.
    pub(super) fn continued_by(mut self, next: &Self) -> Self {
        self.cells.extend(next.cells.iter().skip(1));
        self
    }

    pub(super) fn width(&self) -> usize {
        self.cells.len()
    }

    pub(super) fn check_width(&self, width: usize) -> Result<()> {
        let found = self.cells.len();
        let fits = found >= width && self.cells().skip(width).all(str::is_empty);
        ensure!(fits, "the header has {width} cells, and this row {found}");
        Ok(())
    }

    fn cells(&self) -> impl Iterator<Item = &str> {
        self.cells.iter().map(tidy)
    }

    fn filled_width(&self) -> usize {
        self.cells().zip(1..).filter(|(cell, _)| !cell.is_empty()).last().map_or(0, |(_, count)| count)
    }

    /// A value may read like a heading, as the partition `gpu` does, but its row is full of numbers.
    fn is_header(&self, keys: &[&str]) -> bool {
        let numbers = self.cells().filter(|cell| cell.starts_with(|c: char| c.is_ascii_digit())).count();
        !self.is_comment() && numbers <= 1 + self.cells.len() / 8 && self.cells().any(|it| name_of(it, keys).is_some())
    }

    /// A spreadsheet's errors, such as `#N/A` and `#REF!`, start in the same way, and must not hide their rows.
    fn is_comment(&self) -> bool {
        let first = self.cells().next().unwrap_or_default();
        let is_error = first == "#N/A" || (first.ends_with(['!', '?']) && !first.contains(' '));
        first.starts_with('#') && !is_error
    }

    /// A stray quote swallows the rows after it, which must not pass for a long cell.
    fn check_quotes(&self, delimiter: u8, width: usize) -> Result<()> {
        let looks_like_row = |line: &str| line.split(char::from(delimiter)).count() >= width;
        let has_rows =
            self.cells.as_slice().contains('\n') && self.cells().any(|cell| cell.lines().skip(1).any(looks_like_row));
        ensure!(!has_rows, "line {}: a quote is opened here and not closed", self.line);
        Ok(())
    }
}

impl<'a> Cell<'a> {
    pub(super) fn name(self) -> Result<&'a str> {
        self.unless_sum()?.label()
    }

    /// Fails if the cell is the name of a row of sums.
    pub(super) fn unless_sum(self) -> Result<Self> {
        let is_sum =
            ["total", "totals", "grand total", "sum"].contains(&self.text.to_lowercase().trim_end_matches(':'));
        ensure!(!is_sum, "{} looks like a row of sums; remove the row, or rename it", quoted(self.text));
        Ok(self)
    }

    pub(super) fn label(self) -> Result<&'a str> {
        check_label(self.text)?;
        Ok(self.text)
    }

    /// An amount of a resource. A column whose name ends in `_milli` is in thousandths.
    pub(super) fn amount(self) -> Result<Quantity> {
        let scale = if self.column.name.ends_with("_milli") { 1000.0 } else { 1.0 };
        Ok(Quantity::from_f64(self.number()? / scale)?)
    }

    /// A size with a unit, as `run --mem` takes it, or a number in the unit that the heading names, or else in mebibytes.
    pub(super) fn size(self) -> Result<Quantity> {
        if self.has_unit() {
            return Ok(Quantity::from_size(self.text)?);
        }
        let mebibytes = match self.column.name.rsplit('_').next() {
            Some("kb" | "kib") => 1.0 / 1024.0,
            Some("gb" | "gib") => 1024.0,
            Some("tb" | "tib") => 1024.0 * 1024.0,
            _ => 1.0,
        };
        Ok(Quantity::from_f64(self.number()? * mebibytes)?)
    }

    /// Seconds, or a time with units or colons, as `run --time` takes it.
    pub(super) fn duration(self) -> Result<Duration> {
        let is_plain = !self.has_unit() && !self.text.contains(':');
        super::seconds(if is_plain { self.number()? } else { parse_duration(self.text)?.as_secs_f64() })
    }

    /// A date, or how long after the start of the trace something happened.
    pub(super) fn moment(self, clock: &Clock<'_>) -> Result<Time> {
        Ok(Time::default() + clock.read(self.text, || self.duration())?)
    }

    fn has_unit(self) -> bool {
        self.text.starts_with(|c: char| c.is_ascii_digit()) && self.text.ends_with(char::is_alphabetic)
    }

    pub(super) fn whole(self, least: i64, most: i64) -> Result<i64> {
        let value = self.number()?;
        let is_valid = value.fract() == 0.0 && (least as f64..=most as f64).contains(&value);
        ensure!(is_valid, "{} is not a whole number from {least} to {most}", quoted(self.text));
        Ok(value as i64)
    }

    pub(super) fn yes_or_no(self) -> Result<bool> {
        match self.text.to_lowercase().as_str() {
            "true" | "yes" | "y" | "1" => Ok(true),
            "false" | "no" | "n" | "0" => Ok(false),
            _ => bail!("{} is neither true nor false", quoted(self.text)),
        }
    }

    fn number(self) -> Result<f64> {
        let Some((head, tail)) = self.text.split_once(['.', ',']) else { return text::number(self.text) };
        let may_group = self.text.contains(',') || self.column.may_points_group;
        let is_like_thousands = tail.len() == 3 && head.len() <= 3 && !head.is_empty() && !head.starts_with('0');
        ensure!(
            !(may_group && is_like_thousands),
            "{} may have decimals or thousands; write the number with no mark, or with four decimals",
            quoted(self.text)
        );
        text::number(&format!("{head}.{tail}")).or_else(|_| text::number(self.text))
    }
}

/// Which of `names` a heading is, whatever its letter case and its way of joining words.
fn name_of<'a>(heading: &str, names: &[&'a str]) -> Option<&'a str> {
    fn letters(text: &str) -> impl Iterator<Item = char> {
        text.chars().filter(|&c| !c.is_whitespace() && !"_-()[]".contains(c)).map(|c| c.to_ascii_lowercase())
    }
    names.iter().copied().find(|name| letters(name).eq(letters(heading)))
}

/// Reads the rows that are not blank into one buffer, since a trace may have millions.
struct Rows<'a> {
    text: &'a str,
    reader: csv::Reader<&'a [u8]>,
}

impl<'a> Rows<'a> {
    fn new(text: &'a str, delimiter: u8, has_quotes: bool) -> Self {
        let mut format = csv::ReaderBuilder::new();
        format.delimiter(delimiter).quoting(has_quotes).has_headers(false).flexible(true);
        Self { text, reader: format.from_reader(text.as_bytes()) }
    }

    /// Says whether there was another row.
    fn read(&mut self, row: &mut Row) -> bool {
        // Nothing can go wrong in reading valid UTF-8 from memory into rows of any width.
        while self.reader.read_record(&mut row.cells).unwrap_or(false) {
            if let Some(start) = row.cells.position().filter(|_| row.cells().any(|cell| !cell.is_empty())) {
                // The reader takes a record to start at the empty lines before it.
                let empty_lines =
                    self.text.as_bytes()[start.byte() as usize..].iter().take_while(|&&byte| byte == b'\n');
                row.line = start.line() as usize + empty_lines.count();
                return true;
            }
        }
        false
    }
}

/// Quotes that follow a space, as in `a, "b"`, are left in the cell by the rules of CSV.
fn tidy(cell: &str) -> &str {
    let cell = cell.trim();
    cell.strip_prefix('"').and_then(|rest| rest.strip_suffix('"')).unwrap_or(cell)
}
