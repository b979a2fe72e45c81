//! Rules for the names that users choose.

use crate::Invalid;

const MAX_BYTES: usize = 255;

/// Between master and agent, and in what they store, this marks an executor's id. No task's id has a slash.
pub const EXECUTOR_PREFIX: &str = "executor/";

/// Checks free text that is shown to people, such as a job's name: one line of at most 255 bytes.
pub fn check_label(label: &str) -> Result<(), Invalid> {
    if label.len() > MAX_BYTES {
        let cause = format!("is {} bytes long, and the most allowed is {MAX_BYTES}", label.len());
        return Err(Invalid::new(format!("{} {cause}", quoted(label))));
    }
    if label.chars().any(char::is_control) {
        return Err(Invalid::new(format!("{} contains a control character", quoted(label))));
    }
    Ok(())
}

/// Checks the id of an agent, framework or task. A valid id is safe to use as a file name.
pub fn check_id(id: &str) -> Result<(), Invalid> {
    check_label(id)?;
    match id {
        "" => Err(Invalid::new("an id cannot be empty")),
        "." | ".." => Err(Invalid::new(format!("an id cannot be {id:?}"))),
        _ if id.contains(['/', '\\']) => Err(Invalid::new(format!("{id:?} contains a slash"))),
        _ => Ok(()),
    }
}

/// Whether a policy is named by its path. Otherwise it is a shipped one.
pub fn is_policy_file(source: &str) -> bool {
    source.ends_with(".wasm") || source.contains('/')
}

/// Checks a resource name, an attribute name or a set item, which must survive the text syntax.
pub(crate) fn check_word(what: &str, word: &str) -> Result<(), Invalid> {
    check_label(word)?;
    if word.is_empty() {
        return Err(Invalid::new(format!("the {what} is empty")));
    }
    match word.chars().find(|&c| c.is_whitespace() || ":;,()[]{}|=".contains(c)) {
        Some(c) => Err(Invalid::new(format!("the {what} {word:?} contains {c:?}"))),
        None => Ok(()),
    }
}

/// Makes untrusted text safe for a log or a terminal: control characters are escaped, and it is cut
/// after `max_chars` characters.
pub fn printable(text: &str, max_chars: usize) -> String {
    let mut safe = String::new();
    let mut chars = text.chars();
    for c in chars.by_ref().take(max_chars) {
        if c.is_control() { safe.extend(c.escape_default()) } else { safe.push(c) }
    }
    safe + if chars.next().is_some() { "..." } else { "" }
}

/// Quotes a user's text for an error message, escaped and cut short.
pub(crate) fn quoted(text: &str) -> String {
    match text.char_indices().nth(60) {
        Some((end, _)) => format!("{:?}...", &text[..end]),
        None => format!("{text:?}"),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn printable_text_is_one_short_line() {
        assert_eq!(printable("é\n\u{1b}[2Jmore", 6), "é\\n\\u{1b}[2J...");
    }

    #[test]
    fn an_id_cannot_leave_its_directory() {
        for id in ["", ".", "..", "a/b", "a\\b", "a\0", "a\nb", &"x".repeat(256)] {
            assert!(check_id(id).is_err(), "{id:?} was accepted");
        }
        assert_eq!(check_id("web.1 é"), Ok(()));
    }
}
