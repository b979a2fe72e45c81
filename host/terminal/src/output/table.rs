use std::fmt::{self, Display, Write};
use std::iter::repeat_n;

use unicode_width::UnicodeWidthStr;

use super::escape;

const GAP: usize = 2;

/// Aligned columns with no borders. Cells are escaped, and an empty one shows as `-`.
#[derive(Debug, Clone)]
pub struct Table {
    columns: Vec<Column>,
    /// The headings, and then each row, as cells joined by tabs. Escaping leaves no tab in a cell.
    rows: Vec<String>,
}

#[derive(Debug, Clone, Default)]
struct Column {
    width: usize,
    is_right_aligned: bool,
}

impl Table {
    /// A table with these headings and no rows.
    pub fn new(headings: impl IntoIterator<Item = impl Display>) -> Self {
        Self { columns: Vec::new(), rows: Vec::new() }.with_rows([headings])
    }

    /// Aligns these columns, counted from 0, to the right, as suits numbers.
    #[must_use]
    pub fn align_right(mut self, columns: impl IntoIterator<Item = usize>) -> Self {
        for index in columns {
            if let Some(column) = self.columns.get_mut(index) {
                column.is_right_aligned = true;
            }
        }
        self
    }

    /// Appends a row.
    pub fn add_row(&mut self, cells: impl IntoIterator<Item = impl Display>) {
        let (mut row, mut raw) = (String::with_capacity(self.rows.last().map_or(0, String::len)), String::new());
        for (index, cell) in cells.into_iter().enumerate() {
            raw.clear();
            write!(raw, "{cell}").expect("a string takes any text");
            let text = escape(if raw.is_empty() { "-" } else { &raw });
            if index == self.columns.len() {
                self.columns.push(Column::default());
            }
            self.columns[index].width = self.columns[index].width.max(width(&text));
            row.extend([if index > 0 { "\t" } else { "" }, &text]);
        }
        self.rows.push(row);
    }

    /// Appends rows.
    #[must_use]
    pub fn with_rows(mut self, rows: impl IntoIterator<Item = impl IntoIterator<Item = impl Display>>) -> Self {
        rows.into_iter().for_each(|cells| self.add_row(cells));
        self
    }

    /// The table as text, or `message` if it has no rows.
    pub fn or_if_empty(&self, message: &str) -> String {
        if self.rows.len() > 1 { self.to_string() } else { message.to_owned() }
    }
}

/// How many columns of a terminal escaped text takes. Looking up each character would be much of a long list's time.
fn width(text: &str) -> usize {
    if text.is_ascii() { text.len() } else { text.width() }
}

/// Has no newline after the last row.
impl Display for Table {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut line = String::new();
        for (index, row) in self.rows.iter().enumerate() {
            line.clear();
            let mut owed = 0;
            for (text, column) in row.split('\t').zip(&self.columns) {
                let padding = column.width - width(text);
                let (before, after) = if column.is_right_aligned { (padding, 0) } else { (0, padding) };
                line.extend(repeat_n(' ', owed + before));
                line.push_str(text);
                owed = after + GAP;
            }
            write!(f, "{}{}", if index > 0 { "\n" } else { "" }, line.trim_end())?;
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn columns_line_up_whatever_the_cells_hold() {
        let table = Table::new(["NAME", "N", "NOTE"]).align_right([1]);
        assert_eq!(table.or_if_empty("Nothing."), "Nothing.");
        let table = table.with_rows([["日本語", "100", ""], ["a\nb", "7", "x"]]);
        assert_eq!(table.to_string(), "NAME      N  NOTE\n日本語  100  -\na\\nb      7  x");
    }

    #[test]
    fn an_enormous_cell_loses_nothing() {
        let text = Table::new(["A", "B"]).with_rows([["x".repeat(70_000), "y".into()]]).to_string();
        assert_eq!(text.matches('x').count(), 70_000);
    }
}
