//! Text files as people save them.

use std::io::Read;
use std::path::Path;

use crate::{Error, Result};

/// Job files, schemas and secrets are small; a larger file was named by mistake.
pub const MAX_TEXT_FILE_BYTES: u64 = 4 << 20;

/// Reads a small text file: see [`decode`].
pub fn read(path: &Path) -> Result<String> {
    let mut bytes = Vec::new();
    std::fs::File::open(path).and_then(|file| file.take(MAX_TEXT_FILE_BYTES + 1).read_to_end(&mut bytes)).map_err(
        |error| Error::bad_job(format!("cannot read {}: {error}", path.display())).remedy("check the file's path"),
    )?;
    if bytes.len() as u64 > MAX_TEXT_FILE_BYTES {
        return Err(Error::bad_job(format!("{} is larger than the limit of 4 MiB", path.display()))
            .remedy("check that this is the file you meant"));
    }
    decode(&bytes).map_err(|error| error.context(path.display()))
}

/// UTF-8, or UTF-16 with a byte-order mark. The mark is dropped, and every kind of line end becomes `\n`.
pub fn decode(bytes: &[u8]) -> Result<String> {
    let refuse = |why: String| Error::bad_job(why).remedy("save the file as UTF-8");
    let text = match bytes {
        [0xFF, 0xFE, rest @ ..] => utf16(rest, u16::from_le_bytes),
        [0xFE, 0xFF, rest @ ..] => utf16(rest, u16::from_be_bytes),
        [0xEF, 0xBB, 0xBF, rest @ ..] | rest => std::str::from_utf8(rest).map(str::to_owned).map_err(|error| {
            let line = 1 + rest[..error.valid_up_to()].iter().filter(|&&byte| byte == b'\n').count();
            format!("line {line} is not valid UTF-8")
        }),
    };
    let text = text.map_err(refuse)?;
    if text.contains('\0') {
        return Err(refuse("it holds NUL bytes, so it is binary, UTF-32, or UTF-16 with no byte-order mark".into()));
    }
    Ok(text.replace("\r\n", "\n").replace('\r', "\n"))
}

fn utf16(bytes: &[u8], unit: fn([u8; 2]) -> u16) -> Result<String, String> {
    let (pairs, rest) = bytes.as_chunks();
    let text = char::decode_utf16(pairs.iter().copied().map(unit)).collect::<Result<String, _>>();
    text.ok().filter(|_| rest.is_empty()).ok_or_else(|| "it starts as UTF-16 but is not valid UTF-16".to_owned())
}
