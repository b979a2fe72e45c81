//! Writing and reading [`Rows`].

use crate::headers::Header;
use crate::wire::Rows;

/// One row of a table with `W` known header cells.
#[derive(Debug, Clone, Copy)]
pub struct Row<'a, const W: usize> {
    pub header: [i64; W],
    pairs: &'a [[i64; 2]],
}

impl<'a, const W: usize> Row<'a, W> {
    /// The header cell at `index`, as an id.
    #[inline]
    pub fn id<I: From<u32>>(&self, index: usize) -> I {
        to_id(self.header[index])
    }

    /// The pairs, with their keys as ids.
    #[inline]
    pub fn pairs<I: From<u32>>(&self) -> impl ExactSizeIterator<Item = (I, i64)> + Clone + use<'a, I, W> {
        self.pairs.iter().map(|&[key, value]| (to_id(key), value))
    }
}

/// A cell that is out of range becomes an id that nothing has, not some other thing's id.
#[inline]
pub(crate) fn to_id<I: From<u32>>(cell: i64) -> I {
    u32::try_from(cell).unwrap_or(u32::MAX).into()
}

impl Rows {
    /// An empty table.
    pub fn new(width: u32) -> Self {
        Self { width, cells: Vec::new() }
    }

    /// An empty table with this header.
    pub fn of<H: Header>() -> Self {
        Self::new(H::CELLS.len() as u32)
    }

    /// Appends a row to a table that was made with [`Rows::of`].
    #[inline]
    pub fn add<H: Header>(&mut self, header: H, pairs: impl IntoIterator<Item = (impl Into<i64>, i64)>) {
        debug_assert_eq!(H::CELLS.len(), self.width as usize);
        header.write(&mut self.cells);
        self.end_row(pairs);
    }

    /// Appends a row whose header is just an id.
    #[inline]
    pub fn push<const W: usize>(&mut self, header: [i64; W], pairs: impl IntoIterator<Item = (impl Into<i64>, i64)>) {
        debug_assert_eq!(W, self.width as usize);
        self.cells.extend_from_slice(&header);
        self.end_row(pairs);
    }

    #[inline]
    fn end_row(&mut self, pairs: impl IntoIterator<Item = (impl Into<i64>, i64)>) {
        let count_at = self.cells.len();
        self.cells.push(0);
        pairs.into_iter().for_each(|(key, value)| self.cells.extend_from_slice(&[key.into(), value]));
        self.cells[count_at] = ((self.cells.len() - count_at) / 2) as i64;
    }

    /// The rows, up to the first that is cut short.
    #[inline]
    pub fn iter<const W: usize>(&self) -> impl Iterator<Item = Row<'_, W>> {
        self.split().map_while(|(header, pairs)| Some(Row { header: *header.first_chunk()?, pairs }))
    }

    /// As [`Rows::iter`], with the header's cells by name.
    #[inline]
    pub fn read<H: Header>(&self) -> impl Iterator<Item = (H, Row<'_, 0>)> {
        self.split().map_while(|(header, pairs)| Some((H::read(header)?, Row { header: [], pairs })))
    }

    #[inline]
    fn split(&self) -> impl Iterator<Item = (&[i64], &[[i64; 2]])> {
        let mut rest = self.cells.as_slice();
        std::iter::from_fn(move || {
            let (header, after_header) = rest.split_at_checked(self.width as usize)?;
            let (&count, body) = after_header.split_first()?;
            let (pairs, after_row) = body.split_at_checked(usize::try_from(count).ok()?.checked_mul(2)?)?;
            rest = after_row;
            Some((header, pairs.as_chunks().0))
        })
    }

    /// All the cells of each row.
    pub fn slices(&self) -> impl Iterator<Item = &[i64]> {
        let mut rest = self.cells.as_slice();
        self.iter::<0>().map_while(move |row| rest.split_off(..self.width as usize + 1 + 2 * row.pairs.len()))
    }

    /// Whether the cells are exactly a number of rows with this header.
    pub fn is_well_formed<H: Header>(&self) -> bool {
        self.width as usize == H::CELLS.len() && self.slices().map(<[_]>::len).sum::<usize>() == self.cells.len()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::headers::Grant;

    #[test]
    fn a_reader_skips_header_cells_that_it_does_not_know() {
        let mut rows = Rows::new(3);
        rows.push([1, 2, 3], [(7, 70), (8, 80)]);
        rows.push([4, 5, 6], [(9, 90)]);
        let read: Vec<_> = rows.iter::<2>().map(|row| (row.header, row.pairs::<u32>().collect::<Vec<_>>())).collect();
        assert_eq!(read, [([1, 2], vec![(7, 70), (8, 80)]), ([4, 5], vec![(9, 90)])]);
    }

    #[test]
    fn a_damaged_table_is_noticed() {
        for cells in [vec![1, 1], vec![1, 1, -1], vec![1, 1, 2, 0, 0], vec![1, 1, i64::MAX], vec![1, 1, 0, 1]] {
            assert!(!Rows { width: 2, cells }.is_well_formed::<Grant>());
        }
        assert!(Rows { width: 2, cells: vec![1, 1, 0, 2, 2, 1, 5, 50] }.is_well_formed::<Grant>());
    }
}
