//! Finds the name that somebody meant.

use serde_value::DeserializerError::{UnknownField, UnknownVariant};

/// Longer names are never suggested, since comparing two names takes time in the product of their lengths.
const MAX_NAME_BYTES: usize = 48;

/// The known name of which `typed` is most likely a slip or a shorter or longer form. A tie goes to the first.
pub fn nearest<'a>(typed: &str, known: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    let typed = typed.to_lowercase();
    let distance = |name: &str| {
        let name = (name.len() <= MAX_NAME_BYTES).then(|| name.to_lowercase())?;
        let (shorter, surplus) = (typed.len().min(name.len()), typed.len().abs_diff(name.len()));
        if shorter >= 3 && (name.starts_with(&typed) || typed.starts_with(&name)) {
            return Some(surplus);
        }
        let most_edits = (shorter / 3).max(1);
        (surplus <= most_edits).then(|| strsim::osa_distance(&typed, &name)).filter(|&edits| edits <= most_edits)
    };
    known.into_iter().filter_map(|name| Some((distance(name)?, name))).min_by_key(|it| it.0).map(|it| it.1)
}

/// Whether two names differ by one wrong, missing or swapped character, or in case alone.
pub fn is_one_slip(typed: &str, known: &str) -> bool {
    let is_near = typed != known && typed.len().abs_diff(known.len()) <= 1 && known.len() <= MAX_NAME_BYTES;
    is_near && strsim::osa_distance(&typed.to_lowercase(), &known.to_lowercase()) <= 1
}

/// The end of an error message, such as `; did you mean "drf"?`. It is empty if no known name is close.
pub fn suggestion<'a>(typed: &str, known: impl IntoIterator<Item = &'a str>) -> String {
    nearest(typed, known).map(|name| format!("; did you mean {name:?}?")).unwrap_or_default()
}

/// The [`suggestion`] for the key or word that keeps a document from being read as a `T`. The errors of TOML and
/// JSON keep only a message, so the document is read again by a deserializer whose errors keep the names.
pub fn suggestion_in<T: serde::de::DeserializeOwned>(document: Option<serde_value::Value>) -> String {
    match document.map(serde_value::Value::deserialize_into::<T>) {
        Some(Err(UnknownField(typed, known) | UnknownVariant(typed, known))) => suggestion(&typed, known.to_vec()),
        _ => String::new(),
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn only_a_close_name_is_suggested() {
        let nearest = |typed| super::nearest(typed, ["drf", "fifo", "best-fit", "cpus", "gpus", "mem"]);
        let slips = ["dfr", "FIFO", "best", "best_fit", "gpu", "memory"].map(nearest);
        assert_eq!(slips, ["drf", "fifo", "best-fit", "best-fit", "gpus", "mem"].map(Some));
        assert_eq!(["", "f", "licences"].map(nearest), [None; 3]);
    }
}
