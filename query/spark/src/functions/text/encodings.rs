//! Between text and bytes.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use base64::engine::{DecodePaddingMode, GeneralPurpose, GeneralPurposeConfig};
use datafusion_spark::function::{math, string};

use super::super::{Function, OR_NULL, library, strict, trying};
use crate::lower::kernel::{Fault, Outcome, Row};

/// MIME's.
const LINE_LENGTH: usize = 76;

const TO_BINARY: &str = "text STRING, format STRING? -> BINARY";

pub(crate) const FUNCTIONS: &[Function] = &[
    strict("base64", "bytes BINARY -> STRING", "In Base64, with lines of 76 characters", |row| {
        Ok(Vec::from_iter(row.bytes(0).chunks(LINE_LENGTH / 4 * 3).map(|line| STANDARD.encode(line)))
            .join("\r\n")
            .into())
    }),
    strict("unbase64", "text STRING -> BINARY", "From Base64, skipping other characters", |row| {
        let settings = GeneralPurposeConfig::new()
            .with_decode_allow_trailing_bits(true)
            .with_decode_padding_mode(DecodePaddingMode::Indifferent);
        let digits = row.text(0).replace(|letter: char| !letter.is_ascii_alphanumeric() && !"+/=".contains(letter), "");
        let bytes = GeneralPurpose::new(&base64::alphabet::STANDARD, settings).decode(digits);
        Ok(bytes.map_err(|_| format!("the text '{}' is not Base64", row.text(0)))?.into())
    }),
    library("hex", "number BIGINT -> STRING", "In base 16", math::hex),
    library("hex", "bytes S -> STRING", "Two digits for each byte", math::hex),
    library("unhex", "text STRING -> BINARY", "The bytes of hex digits, or null", math::unhex),
    library("encode", "text STRING, charset STRING -> BINARY", "Its bytes in a character set", string::encode),
    strict(
        "decode",
        "bytes BINARY, charset STRING -> STRING",
        "The text of bytes in UTF-8, US-ASCII or ISO-8859-1",
        decoded,
    ),
    library("to_binary", TO_BINARY, "The bytes of `hex`, `base64` or `utf-8` text", string::to_binary),
    library("try_to_binary", TO_BINARY, OR_NULL, string::try_to_binary),
    strict("is_valid_utf8", "bytes BINARY -> BOOLEAN", "Whether they are UTF-8", |row| Ok(utf8(row).is_ok().into())),
    strict("make_valid_utf8", "bytes BINARY -> STRING", "With U+FFFD for what is not UTF-8", |row| {
        Ok(String::from_utf8_lossy(row.bytes(0)).into())
    }),
    strict("validate_utf8", "bytes BINARY -> STRING", "The text, which must be UTF-8", utf8),
    trying("try_validate_utf8", "bytes BINARY -> STRING", utf8),
];

fn utf8(row: Row) -> Outcome {
    Ok(str::from_utf8(row.bytes(0))
        .map_err(|_| format!("the bytes {} are not UTF-8", row.bytes(0).escape_ascii()))?
        .into())
}

fn decoded(row: Row) -> Outcome {
    match &*row.text(1).to_lowercase() {
        "utf-8" => utf8(row),
        "us-ascii" if !row.bytes(0).is_ascii() => {
            Err(format!("the bytes {} are not ASCII", row.bytes(0).escape_ascii()).into())
        }
        "us-ascii" | "iso-8859-1" => Ok(String::from_iter(row.bytes(0).iter().copied().map(char::from)).into()),
        _ => Err(Fault::Setting(format!("decode reads UTF-8, US-ASCII and ISO-8859-1, and not {}", row.text(1)))),
    }
}
