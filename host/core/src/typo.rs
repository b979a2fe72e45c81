//! Finding the name that somebody meant.

/// These two keep the search short. Callers pass at most this many names of each kind.
pub(crate) const MAX_COMPARED_NAMES: usize = 1000;
const MAX_COMPARED_BYTES: usize = 48;

/// The first of the candidates whose name is fewest slips away from `typed`, if any is close.
pub(crate) fn near_miss<'a, T>(typed: &str, candidates: impl Iterator<Item = (T, &'a str)>) -> Option<(T, &'a str)> {
    let most_edits = (typed.len() / 3).min(2);
    let is_comparable = |name: &str| name.len() <= MAX_COMPARED_BYTES && name.len().abs_diff(typed.len()) <= most_edits;
    let scored = candidates.filter(|it| is_comparable(it.1)).map(|it| (strsim::osa_distance(typed, it.1), it));
    scored.filter(|it| it.0 <= most_edits).min_by_key(|it| it.0).map(|(_, it)| it)
}
