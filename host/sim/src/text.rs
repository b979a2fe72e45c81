//! Reading text files however they were saved.

use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use encoding_rs::{Encoding, UTF_8, WINDOWS_1252};

/// Gives `parse` the text of a file, and names the file in any error.
pub(crate) fn read_file<T>(path: &Path, parse: impl FnOnce(&str) -> Result<T>) -> Result<T> {
    let bytes = std::fs::read(path).with_context(|| format!("cannot read {}", path.display()))?;
    decode(&bytes).and_then(|text| parse(&text)).with_context(|| format!("in {}", path.display()))
}

/// The lines that are not blank, trimmed, each with its number.
pub(crate) fn numbered_lines(text: &str) -> impl Iterator<Item = (usize, &str)> {
    (1..).zip(text.lines().map(str::trim)).filter(|(_, line)| !line.is_empty())
}

/// Quotes a piece of a file for an error message.
pub(crate) fn quoted(text: &str) -> String {
    format!("\"{}\"", apportion_types::printable(text, 40))
}

/// Reads a finite number. Commas are refused, since `1,500` means different things in different places.
pub(crate) fn number(text: &str) -> Result<f64> {
    match text.parse::<f64>() {
        Ok(number) if number.is_finite() => Ok(number),
        _ => bail!("{} is not a plain number such as 1500 or 2.5", quoted(text)),
    }
}

/// The text, with every line ending in `\n`.
fn decode(bytes: &[u8]) -> Result<String> {
    ensure!(!bytes.starts_with(b"\x1f\x8b"), "the file is compressed; unpack it with gunzip first");
    let unmarked = if str::from_utf8(bytes).is_ok() { UTF_8 } else { WINDOWS_1252 };
    let (encoding, mark) = Encoding::for_bom(bytes).unwrap_or((unmarked, 0));
    let (text, is_damaged) = encoding.decode_without_bom_handling(&bytes[mark..]);
    ensure!(!is_damaged, "the file is marked as {} but is not valid in that encoding", encoding.name());
    ensure!(!text.contains('\0'), "the file is not text; save it as plain text in UTF-8");
    // Marks turn up within files that were joined, and CR CR LF in ones that were converted twice.
    Ok(text.replace('\u{feff}', "").replace("\r\r\n", "\n").replace("\r\n", "\n").replace('\r', "\n"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn encodings_and_line_ends_make_no_difference() {
        let utf16 = |to_bytes: fn(u16) -> [u8; 2]| "\u{feff}é\r\nb\r\n".encode_utf16().flat_map(to_bytes).collect();
        let files: [Vec<u8>; 5] = [
            "\u{feff}é\r\nb\r\n".into(),
            "é\rb\r".into(),
            b"\xe9\nb\n".into(),
            utf16(u16::to_le_bytes),
            utf16(u16::to_be_bytes),
        ];
        for file in files {
            assert_eq!(decode(&file).unwrap(), "é\nb\n", "{file:?}");
        }
    }

    #[test]
    fn what_is_not_text_is_refused_with_the_cause() {
        for (file, cause) in [(&b"\x1f\x8b\x08"[..], "gunzip"), (b"a\0b\0", "not text"), (b"\xff\xfea", "UTF-16LE")] {
            let error = decode(file).unwrap_err().to_string();
            assert!(error.contains(cause), "{error}");
        }
    }
}
