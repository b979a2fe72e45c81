//! Reading the small files that flags name, such as a config or a certificate.

use std::fs::File;
use std::io::{self, Read};
use std::path::Path;

const MAX_MIB: u64 = 32;

/// Like `fs::read_to_string`, but a device or a huge file that was named by mistake is soon refused.
pub fn read_text_file(path: impl AsRef<Path>) -> io::Result<String> {
    read_text(File::open(path)?)
}

/// Like [`read_text_file`], for a file that is open already.
pub fn read_text(file: impl Read) -> io::Result<String> {
    let mut bytes = Vec::new();
    if file.take((MAX_MIB << 20) + 1).read_to_end(&mut bytes)? as u64 > MAX_MIB << 20 {
        return Err(io::Error::new(io::ErrorKind::FileTooLarge, format!("it is larger than {MAX_MIB} MiB")));
    }
    String::from_utf8(bytes).map_err(|_| io::Error::new(io::ErrorKind::InvalidData, "it is not valid UTF-8"))
}
