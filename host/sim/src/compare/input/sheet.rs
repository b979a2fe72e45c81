//! Tables as spreadsheets save them: any common delimiter, perhaps a title, and blank rows.

use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use apportion_types::{Quantity, check_label};

use crate::text::{self, quoted};

const DELIMITERS: [u8; 4] = *b",;\t|";
const MAX_ROWS_ABOVE_HEADER: usize = 100;

#[derive(Debug)]
pub(super) struct Sheet {
    header: Row,
    /// Which columns a reader has asked for.
    is_known: Vec<bool>,
    /// Each has as many cells as the header.
    pub(super) rows: Vec<Row>,
    /// The lines of comments that could as well be rows.
    pub(super) commented_out: Vec<usize>,
    delimiter: u8,
}

#[derive(Debug)]
pub(super) struct Row {
    pub(super) line: usize,
    cells: Vec<String>,
}

/// A column that a sheet may or may not have.
#[derive(Debug, Clone, Copy)]
pub(super) struct Column(Option<Found>);

#[derive(Debug, Clone, Copy)]
struct Found {
    index: usize,
    name: &'static str,
    delimiter: u8,
}

/// One that is not empty.
#[derive(Debug, Clone, Copy)]
pub(super) struct Cell<'a> {
    pub(super) text: &'a str,
    column: Found,
}

impl Sheet {
    /// Reads the table below the first row that has one of these headings, if there is one.
    pub(super) fn find(text: &str, keys: &[&str]) -> Result<Option<Self>> {
        let is_header = |row: &Row| !row.is_comment() && row.cells.iter().any(|cell| name_of(cell, keys).is_some());
        // A title may have a heading's word between its commas, so the widest candidate wins.
        let headers = DELIMITERS.into_iter().rev().filter_map(|delimiter| {
            Some((rows(text, delimiter).take(MAX_ROWS_ABOVE_HEADER).find(is_header)?, delimiter))
        });
        let Some((header, delimiter)) = headers.max_by_key(|(header, _)| header.cells.len()) else { return Ok(None) };

        let (width, header_line) = (header.cells.len(), header.line);
        let needed = header.cells.iter().rposition(|cell| !cell.is_empty()).map_or(0, |last| last + 1);
        let mut sheet = Self { header, is_known: vec![false; width], rows: vec![], commented_out: vec![], delimiter };
        for row in rows(text, delimiter).skip_while(|row| row.line <= header_line) {
            row.check_quotes(delimiter, needed)?;
            if row.is_comment() {
                sheet.commented_out.extend((row.cells.len() >= needed.max(2)).then_some(row.line));
            } else if row.cells != sheet.header.cells {
                sheet.rows.push(row.fit_to(needed)?);
            }
        }
        Ok(Some(sheet))
    }

    /// The column with one of these names, which all mean the same.
    pub(super) fn column(&mut self, names: &[&'static str]) -> Result<Column> {
        let headings = self.header.cells.iter().enumerate();
        let mut found = headings.filter_map(|(index, heading)| Some((index, name_of(heading, names)?)));
        let Some((index, name)) = found.next() else { return Ok(Column(None)) };
        if let Some((_, other)) = found.next() {
            bail!("line {}: the columns `{name}` and `{other}` give the same thing; keep one", self.header.line);
        }
        self.is_known[index] = true;
        Ok(Column(Some(Found { index, name, delimiter: self.delimiter })))
    }

    /// A note for each column that nobody has asked for, since it may be a misspelling.
    pub(super) fn notes_on_ignored_columns(&self, of: &str) -> impl Iterator<Item = String> {
        let ignored = self.header.cells.iter().zip(&self.is_known).filter(|&(name, known)| !known && !name.is_empty());
        ignored.map(move |(heading, _)| format!("The column {} of the {of} is ignored.", quoted(heading)))
    }
}

impl Column {
    pub(super) fn exists(self) -> bool {
        self.0.is_some()
    }
}

impl Row {
    /// Reads a cell, unless it is empty or the column is absent.
    pub(super) fn get<'a, T>(&'a self, column: Column, read: impl FnOnce(Cell<'a>) -> Result<T>) -> Result<Option<T>> {
        let Some(column) = column.0 else { return Ok(None) };
        let cell = self.cells.get(column.index).filter(|text| !text.is_empty()).map(|text| Cell { text, column });
        cell.map(read).transpose().context(column.name)
    }

    /// A spreadsheet's errors, such as `#N/A` and `#REF!`, start in the same way, and must not hide their rows.
    fn is_comment(&self) -> bool {
        let first = self.cells.first().map_or("", String::as_str);
        let is_error = first == "#N/A" || (first.ends_with(['!', '?']) && !first.contains(' '));
        first.starts_with('#') && !is_error
    }

    /// A stray quote swallows the rows after it, which must not pass for a long cell.
    fn check_quotes(&self, delimiter: u8, width: usize) -> Result<()> {
        let looks_like_row = |line: &str| line.split(char::from(delimiter)).count() >= width;
        let has_rows = self.cells.iter().any(|cell| cell.lines().skip(1).any(looks_like_row));
        ensure!(!has_rows, "line {}: a quote is opened here and not closed", self.line);
        Ok(())
    }

    fn fit_to(mut self, width: usize) -> Result<Self> {
        let (line, found) = (self.line, self.cells.len());
        let fits = self.cells.get(width..).is_some_and(|beyond| beyond.iter().all(String::is_empty));
        ensure!(fits, "line {line}: the header has {width} cells, and this row {found}");
        self.cells.truncate(width);
        Ok(self)
    }
}

impl<'a> Cell<'a> {
    pub(super) fn name(self) -> Result<&'a str> {
        let is_sum =
            ["total", "totals", "grand total", "sum"].contains(&self.text.to_lowercase().trim_end_matches(':'));
        ensure!(!is_sum, "{} looks like a row of sums; remove the row, or rename it", quoted(self.text));
        check_label(self.text)?;
        Ok(self.text)
    }

    /// An amount of a resource. A column whose name ends in `_milli` is in thousandths.
    pub(super) fn amount(self) -> Result<Quantity> {
        let scale = if self.column.name.ends_with("_milli") { 1000.0 } else { 1.0 };
        Ok(Quantity::from_f64(self.number()? / scale)?)
    }

    pub(super) fn seconds(self) -> Result<Duration> {
        super::seconds(self.number()?)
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
        // Semicolons come from places where a comma marks decimals, and a point may mark thousands.
        let may_group = self.text.contains(',') || self.column.delimiter == b';';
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
        text.chars().filter(|&c| !c.is_whitespace() && c != '_' && c != '-').map(|c| c.to_ascii_lowercase())
    }
    names.iter().copied().find(|name| letters(name).eq(letters(heading)))
}

/// The rows that are not blank.
fn rows(text: &str, delimiter: u8) -> impl Iterator<Item = Row> {
    let mut format = csv::ReaderBuilder::new();
    format.delimiter(delimiter).has_headers(false).flexible(true).trim(csv::Trim::All);
    // Nothing can go wrong in reading valid UTF-8 from memory into rows of any width.
    let records = format.from_reader(text.as_bytes()).into_records().flatten();
    let rows = records.filter_map(|record| {
        // The reader takes a record to start at the empty lines before it.
        let start = record.position()?;
        let empty_lines = text.as_bytes()[start.byte() as usize..].iter().take_while(|&&byte| byte == b'\n').count();
        Some(Row { line: start.line() as usize + empty_lines, cells: record.iter().map(unquoted).collect() })
    });
    rows.filter(|row| row.cells.iter().any(|cell| !cell.is_empty()))
}

/// Quotes that follow a space, as in `a, "b"`, are left in the cell by the rules of CSV.
fn unquoted(cell: &str) -> String {
    cell.strip_prefix('"').and_then(|rest| rest.strip_suffix('"')).unwrap_or(cell).to_owned()
}
