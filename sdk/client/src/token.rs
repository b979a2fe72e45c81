use std::fmt;
use std::fs::File;
use std::io::Read;
use std::path::Path;
use std::str::FromStr;

use apportion_types::Invalid;
use tonic::metadata::AsciiMetadataValue;

use crate::Error;

/// A principal's secret. It has no `Display`, and its `Debug` shows nothing of it.
#[derive(Clone)]
pub struct Token(AsciiMetadataValue);

const SCHEME: &str = "Bearer ";
const MAX_BYTES: usize = 1024;

impl Token {
    /// Reads a file that holds a token and nothing else but white space.
    pub fn from_file(path: &Path) -> Result<Self, Error> {
        let unusable =
            |cause: &dyn fmt::Display| Error::Credentials(format!("cannot use the token file {path:?}: {cause}"));
        let mut text = String::new();
        // It may be a pipe, or the wrong file altogether.
        let read = File::open(path).and_then(|file| file.take(4 * MAX_BYTES as u64).read_to_string(&mut text));
        read.map_err(|error| unusable(&error))?;
        text.trim_start_matches('\u{feff}').trim().parse().map_err(|error| unusable(&error))
    }

    /// The secret itself.
    pub fn reveal(&self) -> &str {
        self.0.to_str().map_or("", |header| &header[SCHEME.len()..])
    }

    /// The value of `authorization` that presents it.
    #[doc(hidden)]
    pub fn header(&self) -> AsciiMetadataValue {
        self.0.clone()
    }
}

impl FromStr for Token {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        let is_word = (1..=MAX_BYTES).contains(&text.len()) && text.bytes().all(|byte| byte.is_ascii_graphic());
        let header = format!("{SCHEME}{text}").parse::<AsciiMetadataValue>().ok().filter(|_| is_word);
        let mut header =
            header.ok_or_else(|| Invalid::new(format!("a token is one word of 1 to {MAX_BYTES} ASCII characters")))?;
        header.set_sensitive(true);
        Ok(Self(header))
    }
}

impl fmt::Debug for Token {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Token(..)")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn neither_debug_output_nor_an_error_shows_the_secret() {
        let token: Token = "hunter2".parse().unwrap();
        assert_eq!(token.reveal(), "hunter2");
        let shown = format!("{token:?} {:?} {}", token.header(), "hunter2 hunter2".parse::<Token>().unwrap_err());
        assert!(!shown.contains("hunter2"), "{shown}");
    }

    #[test]
    fn a_file_may_have_been_saved_on_windows() {
        let file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&file, "\u{feff}hunter2\r\n").unwrap();
        assert_eq!(Token::from_file(file.path()).unwrap().reveal(), "hunter2");
    }
}
