//! Listing the principals in the file, and taking one out.

use std::collections::BTreeMap;
use std::fs::File;
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::path::Path;

use apportion_types::{read_text, read_text_file};
use toml::de::DeTable;

use crate::Error;
use crate::principals::{Document, Entry, Principals};

const WHAT: &str = "principals file";

/// The principals by name, if a daemon would accept the file.
pub fn list_principals(path: &Path) -> Result<BTreeMap<String, Entry>, Error> {
    let text = read_text_file(path).map_err(|error| Error::file(WHAT, path, error))?;
    let document = Principals::parse(&text).and_then(|_| Document::parse(&text));
    Ok(document.map_err(|cause| Error::file(WHAT, path, cause))?.principals)
}

/// Takes a principal's lines out, and leaves the rest of the file as it is. A refusal changes nothing.
pub fn remove_principal(path: &Path, name: &str) -> Result<(), Error> {
    let unusable = |error| Error::file(WHAT, path, error);
    // In place, which keeps the file's owner, its links and the lock for which `principal add` waits.
    let file = File::options().read(true).write(true).open(path).map_err(unusable)?;
    let text = file.lock().and_then(|()| read_text(&file)).map_err(unusable)?;
    let rest = without(&text, name).map_err(|cause| Error::file(WHAT, path, cause))?;
    let written = file.write_all_at(rest.as_bytes(), 0).and_then(|()| file.set_len(rest.len() as u64));
    written.and_then(|()| file.sync_all()).map_err(unusable)
}

fn without(text: &str, name: &str) -> Result<String, String> {
    let mut wanted = Document::parse(text)?;
    if wanted.principals.remove(name).is_none() {
        let hint = apportion_typo::suggestion(name, wanted.principals.keys().map(String::as_str));
        return Err(format!("it has no principal {name:?}{hint}"));
    }
    let rest = lines_of(text, name).map(|lines| [&text[..lines.start], &text[lines.end..]].concat());
    let rest = rest.filter(|rest| Document::parse(rest).is_ok_and(|left| left == wanted));
    let rest = rest.ok_or_else(|| format!("the lines of {name} are mixed with others; edit it to remove them"))?;
    // Daemons would ignore the file, and go on letting the principal in.
    Principals::parse(&rest).map_err(|cause| format!("{cause}; nothing is removed until an edit has mended that"))?;
    Ok(rest)
}

/// From the first line of a principal to its last, with the empty line before them if there is one.
fn lines_of(text: &str, name: &str) -> Option<Range<usize>> {
    let root = DeTable::parse(text).ok()?;
    let (key, entry) = root.get_ref().get("principals")?.get_ref().as_table()?.get_key_value(name)?;
    let last = entry.get_ref().as_table()?.values().map(|value| value.span().end).max()?;
    let start = text[..key.span().start].rfind('\n').map_or(0, |newline| newline + 1);
    let end = text[last..].find('\n').map_or(text.len(), |newline| last + newline + 1);
    Some(start - usize::from(text[..start].ends_with("\n\n"))..end)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_principals_own_lines_go_however_they_are_written() {
        let (head, tail) =
            ("version = 1\n[principals] # ours\n", "# Bob\n[principals.bob]\nkind = 'agent'\ntoken_sha256 = []");
        for ann in [
            "\n[principals.ann]\ntoken_sha256 = [\n] # none\nkind = 'agent'\n",
            "ann = { kind = 'agent', token_sha256 = [] }\n",
            "ann.kind = 'agent'\nann.token_sha256 = []\n",
        ] {
            assert_eq!(without(&[head, ann, tail].concat(), "ann"), Ok([head, tail].concat()));
        }
        let faulty = "[principals.cy]\nkind = 'user'\ntoken_sha256 = []\n";
        let with_faulty = [head, faulty, tail].concat();
        assert!(without(&with_faulty, "bob").unwrap_err().starts_with("the principal \"cy\": a user needs"));
        assert_eq!(without(&with_faulty, "cy"), Ok([head, tail].concat()));
        let mixed = "ann.kind = 'agent'\ncy = { kind = 'agent', token_sha256 = [] }\nann.token_sha256 = []\n";
        assert!(without(&[head, mixed].concat(), "ann").unwrap_err().contains("mixed with others"));
    }
}
