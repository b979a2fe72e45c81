//! Tables as spreadsheets save them: any common delimiter, perhaps a title, and blank rows.

use anyhow::{Result, ensure};

use crate::text::{number, quoted};

const DELIMITERS: [u8; 4] = *b",;\t|";

#[derive(Debug)]
pub(super) struct Sheet {
    /// Its cells are in lower case, with `_` between words.
    pub(super) header: Row,
    /// Each has as many cells as the header.
    pub(super) rows: Vec<Row>,
    delimiter: u8,
}

#[derive(Debug)]
pub(super) struct Row {
    pub(super) line: usize,
    pub(super) cells: Vec<String>,
}

impl Sheet {
    /// Reads the table below the first row that has a heading for which `is_key` holds, if there is one.
    pub(super) fn find(text: &str, is_key: impl Fn(&str) -> bool) -> Result<Option<Self>> {
        for delimiter in DELIMITERS {
            let mut rows = rows(text, delimiter);
            let Some(mut header) = rows.find(|row| row.cells.iter().any(|cell| is_key(&heading(cell)))) else {
                continue;
            };
            header.cells = header.cells.iter().map(|cell| heading(cell)).collect();
            let rows = rows.map(|row| row.fit_to(header.cells.len())).collect::<Result<_>>()?;
            return Ok(Some(Self { header, rows, delimiter }));
        }
        Ok(None)
    }

    /// Reads one of its cells as a number.
    pub(super) fn number(&self, cell: &str) -> Result<f64> {
        let value = number(cell)?;
        // Semicolons come from places where a comma marks decimals, and a point may mark thousands.
        let may_be_grouped = cell.split_once('.').is_some_and(|(_, tail)| tail.len() == 3) && value >= 1.0;
        ensure!(
            self.delimiter != b';' || !may_be_grouped,
            "the point in {} may mark decimals or thousands; write the number without it, or with four decimals",
            quoted(cell)
        );
        Ok(value)
    }
}

impl Row {
    fn fit_to(mut self, width: usize) -> Result<Self> {
        let (line, found) = (self.line, self.cells.len());
        let fits = self.cells.get(width..).is_some_and(|beyond| beyond.iter().all(String::is_empty));
        ensure!(fits, "line {line}: the header has {width} cells, and this row {found}");
        self.cells.truncate(width);
        Ok(self)
    }
}

fn heading(cell: &str) -> String {
    cell.to_lowercase().replace([' ', '-'], "_")
}

/// The rows that are neither blank nor comments.
fn rows(text: &str, delimiter: u8) -> impl Iterator<Item = Row> {
    let mut format = csv::ReaderBuilder::new();
    format.delimiter(delimiter).has_headers(false).flexible(true).trim(csv::Trim::All);
    // Nothing can go wrong in reading valid UTF-8 from memory into rows of any width.
    let records = format.from_reader(text.as_bytes()).into_records().flatten();
    let rows = records.filter_map(|record| {
        // A record's position is that of any empty lines before it.
        let start = record.position()?;
        let empty_lines = text.as_bytes()[start.byte() as usize..].iter().take_while(|&&byte| byte == b'\n').count();
        Some(Row { line: start.line() as usize + empty_lines, cells: record.iter().map(str::to_owned).collect() })
    });
    rows.filter(|row| row.cells.iter().any(|cell| !cell.is_empty()) && !is_comment(&row.cells[0]))
}

/// A spreadsheet's errors, such as `#N/A` and `#REF!`, start in the same way, and must not hide their rows.
fn is_comment(cell: &str) -> bool {
    let is_error = cell == "#N/A" || (cell.ends_with(['!', '?']) && !cell.contains(' '));
    cell.starts_with('#') && !is_error
}
