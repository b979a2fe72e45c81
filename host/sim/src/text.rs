//! Reading text files however they were saved.

use std::fs::File;
use std::io::Read;
use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use chardetng::{EncodingDetector, Iso2022JpDetection, Utf8Detection};
use flate2::read::MultiGzDecoder;

/// A file is held in memory, and a small one can unpack to any size.
const MAX_MIB: u64 = 1024;
/// A country code for which the detector expects Windows-1252 of what is not Unicode.
const WESTERN: &[u8] = b"fr";

/// Gives `parse` the text of a file, and names the file in any error.
pub(crate) fn read_file<T>(path: &Path, parse: impl FnOnce(&str) -> Result<T>) -> Result<T> {
    let bytes = read_bytes(path)?;
    decode(bytes).and_then(|text| parse(&text)).with_context(|| format!("in {}", path.display()))
}

/// The content of a file, unpacked if it is gzip.
pub(crate) fn read_bytes(path: &Path) -> Result<Vec<u8>> {
    let read = || unpack(read_all(File::open(path)?)?);
    read().with_context(|| format!("cannot read {}", path.display()))
}

fn unpack(bytes: Vec<u8>) -> Result<Vec<u8>> {
    if !bytes.starts_with(b"\x1f\x8b") {
        return Ok(bytes);
    }
    read_all(MultiGzDecoder::new(bytes.as_slice())).context("it cannot be unpacked as gzip")
}

fn read_all(source: impl Read) -> Result<Vec<u8>> {
    let mut bytes = Vec::new();
    source.take((MAX_MIB << 20) + 1).read_to_end(&mut bytes)?;
    ensure!(bytes.len() as u64 <= MAX_MIB << 20, "it is larger than {MAX_MIB} MiB");
    Ok(bytes)
}

/// The lines that are not blank, trimmed, each with its number.
pub(crate) fn numbered_lines(text: &str) -> impl Iterator<Item = (usize, &str)> {
    (1..).zip(text.lines().map(str::trim)).filter(|(_, line)| !line.is_empty())
}

/// Quotes a piece of a file for an error message.
pub(crate) fn quoted(text: &str) -> String {
    format!("\"{}\"", apportion_types::printable(text, 40))
}

/// As in `1 job` and `2 jobs`.
pub(crate) fn counted(count: usize, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}

/// Reads a finite number. Commas are refused, since `1,500` means different things in different places.
pub(crate) fn number(text: &str) -> Result<f64> {
    match text.parse::<f64>() {
        Ok(number) if number.is_finite() => Ok(number),
        _ => bail!("{} is not a plain number such as 1500 or 2.5", quoted(text)),
    }
}

/// The text, with every line ending in `\n`. A trace can be very large, so plain UTF-8 is never copied.
pub(crate) fn decode(bytes: Vec<u8>) -> Result<String> {
    ensure!(!bytes.starts_with(b"PK\x03\x04"), "the file is a workbook or a zip archive; save it as CSV, or unpack it");
    let mut text = String::from_utf8(bytes).or_else(|error| decode_other(error.as_bytes()))?;
    if let Some(at) = text.find('\0') {
        let line = text[..at].matches('\n').count() + 1;
        bail!("line {line}: there is a NUL byte, so the file is not text; save it as plain text in UTF-8");
    }
    // Marks turn up within files that were joined, and CR CR LF in ones that were converted twice.
    for (from, to) in [("\u{feff}", ""), ("\r\r\n", "\n"), ("\r\n", "\n"), ("\r", "\n")] {
        if text.contains(from) {
            text = text.replace(from, to);
        }
    }
    Ok(text)
}

fn decode_other(bytes: &[u8]) -> Result<String> {
    let mut detector = EncodingDetector::new(Iso2022JpDetection::Deny);
    detector.feed(bytes, true);
    let (text, encoding, is_damaged) = detector.guess(Some(WESTERN), Utf8Detection::Deny).decode(bytes);
    ensure!(!is_damaged, "the file starts as {} but is not valid in that encoding", encoding.name());
    Ok(text.into_owned())
}

#[cfg(test)]
mod tests {
    use flate2::Compression;
    use flate2::read::GzEncoder;

    use super::*;

    #[test]
    fn gzip_is_unpacked_to_its_end_or_refused() {
        let pack = |text: &str| read_all(GzEncoder::new(text.as_bytes(), Compression::fast())).unwrap();
        let mut joined = [pack("a\n"), pack("b\n")].concat();
        assert_eq!(unpack(joined.clone()).unwrap(), b"a\nb\n");
        joined.pop();
        assert_eq!(unpack(joined).unwrap_err().to_string(), "it cannot be unpacked as gzip");
    }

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
            assert_eq!(decode(file.clone()).unwrap(), "é\nb\n", "{file:?}");
        }
    }

    #[test]
    fn every_letter_and_sign_of_windows_1252_reads_as_itself() {
        for sign in '\u{a0}'..='\u{ff}' {
            let texts = [
                format!("{sign}quipe,4"),
                format!("S{sign}ren,4"),
                format!("caf{sign},4"),
                format!("4,caf{sign}"),
                format!("a {sign} b"),
            ];
            for text in texts {
                assert_eq!(decode(Vec::from_iter(text.chars().map(|c| c as u8))).unwrap(), text);
            }
        }
    }

    #[test]
    fn what_is_not_text_is_refused_with_the_cause() {
        for (file, cause) in [(&b"PK\x03\x04"[..], "as CSV"), (b"a\0b\0", "not text"), (b"\xff\xfea", "UTF-16LE")] {
            let error = decode(file.to_vec()).unwrap_err().to_string();
            assert!(error.contains(cause), "{error}");
        }
    }
}
