//! Printing that survives a closed pipe and keeps users' text from driving the terminal.

mod table;

use std::borrow::Cow;
use std::fmt::Display;
use std::io::{self, Write};

use anyhow::{Context, Result};
use serde::Serialize;
pub use table::Table;

/// Writes `text` and a newline to stdout. A reader that has gone away is not an error.
pub fn print(text: impl Display) -> Result<()> {
    let mut stdout = io::stdout().lock();
    unless_closed(stdout.write_all(format!("{text}\n").as_bytes()).and_then(|()| stdout.flush()))
}

/// Writes `value` to stdout as indented JSON. A reader that has gone away is not an error.
pub fn print_json(value: &impl Serialize) -> Result<()> {
    print(to_json(value)?)
}

/// Writes `text` and a newline to stderr, if that is possible.
pub fn note(text: impl Display) {
    let _ = io::stderr().write_all(format!("{text}\n").as_bytes());
}

/// Spells out the characters that would move the cursor or reorder text, such as `\n` and `\u{1b}`.
pub fn escape(text: &str) -> Cow<'_, str> {
    replace(text.into(), is_unprintable, |c| c.escape_default().to_string())
}

/// Keeps a spreadsheet from taking a cell for a formula, even one that splits cells at semicolons.
pub fn csv_text(text: &str) -> String {
    let defuse = |part: &str| {
        let is_formula = part.trim_start_matches([' ', '"']).starts_with(['=', '+', '-', '@']);
        format!("{}{part}", if is_formula { "'" } else { "" })
    };
    escape(text).split(';').map(defuse).collect::<Vec<_>>().join(";")
}

/// Forgives a failure to write to stdout if the cause is that nobody is reading.
pub fn unless_closed(written: io::Result<()>) -> Result<()> {
    match written {
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Ok(()),
        written => written.context("cannot write to stdout"),
    }
}

/// What [`print_json`] prints.
pub fn to_json(value: &impl Serialize) -> Result<Cow<'static, str>> {
    // JSON requires escapes only below the space. The others can occur nowhere but in strings.
    let json = serde_json::to_string_pretty(value)?;
    Ok(replace(json.into(), |c| c > ' ' && is_unprintable(c), |c| format!("\\u{:04x}", u32::from(c))))
}

fn is_unprintable(c: char) -> bool {
    c.is_control() || matches!(c, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}

fn replace(text: Cow<'_, str>, is_unsafe: impl Fn(char) -> bool, spell: impl Fn(char) -> String) -> Cow<'_, str> {
    if !text.contains(&is_unsafe) {
        return text;
    }
    let mut safe = String::with_capacity(text.len());
    for c in text.chars() {
        if is_unsafe(c) { safe.push_str(&spell(c)) } else { safe.push(c) }
    }
    safe.into()
}

#[cfg(test)]
mod tests {
    use super::*;

    const HOSTILE: &str = "é\u{1b}[2J\n\u{9b}\u{202e}";

    #[test]
    fn control_characters_are_spelled_out() {
        assert_eq!(escape(HOSTILE), r"é\u{1b}[2J\n\u{9b}\u{202e}");
    }

    #[test]
    fn json_has_no_control_characters_and_keeps_its_meaning() {
        let json = to_json(&HOSTILE).unwrap();
        assert!(!json.contains(is_unprintable));
        assert_eq!(serde_json::from_str::<String>(&json).unwrap(), HOSTILE);
    }
}
