//! Text files as people save them.

use std::io::Read;
use std::path::Path;

pub use encoding_rs::{Encoding, UTF_8};

use crate::{Error, Result};

/// Job files, schemas and secrets are small; a larger file was named by mistake.
pub const MAX_TEXT_FILE_BYTES: u64 = 4 << 20;

/// Reads a small text file: see [`decode`].
pub fn read(path: &Path) -> Result<String> {
    read_up_to(path, MAX_TEXT_FILE_BYTES)
}

pub fn read_up_to(path: &Path, max_bytes: u64) -> Result<String> {
    let mut bytes = Vec::new();
    std::fs::File::open(path).and_then(|file| file.take(max_bytes + 1).read_to_end(&mut bytes)).map_err(|error| {
        Error::bad_job(format!("cannot read {}: {error}", path.display())).remedy("check the file's path")
    })?;
    if bytes.len() as u64 > max_bytes {
        return Err(Error::bad_job(format!("{} is larger than the limit of {} MiB", path.display(), max_bytes >> 20))
            .remedy("check that this is the file you meant"));
    }
    decode(&bytes).map_err(|error| error.context(path.display()))
}

/// UTF-8, or UTF-16 with a byte-order mark: see [`decode_as`].
pub fn decode(bytes: &[u8]) -> Result<String> {
    decode_as(bytes, UTF_8)
}

/// A byte-order mark overrules `encoding`, and is dropped. Every kind of line end becomes `\n`.
pub fn decode_as(bytes: &[u8], encoding: &'static Encoding) -> Result<String> {
    let refuse = |why: String| Err(Error::bad_job(why).remedy("save the file as UTF-8"));
    let (text, encoding, is_malformed) = encoding.decode(bytes);
    let text = text.replace("\r\n", "\n").replace('\r', "\n");
    if is_malformed {
        let line = 1 + text.split(char::REPLACEMENT_CHARACTER).next().unwrap_or_default().matches('\n').count();
        return refuse(format!("line {line} is not valid {}", encoding.name()));
    }
    if text.contains('\0') {
        return refuse("it holds NUL bytes, so it is binary, UTF-32, or UTF-16 with no byte-order mark".into());
    }
    Ok(text)
}
