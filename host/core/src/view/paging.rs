//! Long lists in pages. A page begins after a place in the list's order, and not after a count of items, so that
//! items which come and go between two pages make none of the others repeat or go missing.

use std::borrow::Cow;

use super::Excerpt;

/// A place in the order of one list. Lists are ordered by the number, and then by the text.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct Cursor<'a> {
    pub number: u64,
    pub text: Cow<'a, str>,
}

/// Which part of a list is wanted.
#[derive(Debug, Clone)]
pub struct Paging {
    pub after: Option<Cursor<'static>>,
    pub limit: usize,
}

#[derive(Debug)]
pub struct Page<T> {
    /// Each with its place.
    pub items: Vec<(Cursor<'static>, T)>,
    pub has_more: bool,
}

impl<'a> Cursor<'a> {
    pub(super) fn new(number: u64, text: impl Into<Cow<'a, str>>) -> Self {
        Self { number, text: text.into() }
    }
}

impl Paging {
    pub const ALL: Self = Self { after: None, limit: usize::MAX };

    /// Describes only those of `all` that are on the page.
    pub(super) fn of<'a, S, T>(
        &self,
        all: impl Iterator<Item = (Cursor<'a>, S)>,
        describe: impl Fn(S) -> T,
    ) -> Page<T> {
        let rest = all.filter(|(place, _)| self.after.as_ref().is_none_or(|after| place > after));
        let Excerpt { items, matching } = Excerpt::keyed(rest, 0..self.limit);
        let has_more = matching > items.len();
        let item =
            |(place, source): (Cursor<'a>, S)| (Cursor::new(place.number, place.text.into_owned()), describe(source));
        Page { items: items.into_iter().map(item).collect(), has_more }
    }
}

impl<T> Page<T> {
    pub fn into_items(self) -> Vec<T> {
        self.items.into_iter().map(|(_, item)| item).collect()
    }
}
