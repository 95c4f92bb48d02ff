//! Numbers, times and strings as text.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;

use crate::block::{Block, WIDTH};

const SECONDS_PER_DAY: i64 = 86_400;

/// Appends the first `length` bytes. Copying all of them and then cutting is faster than a copy of varying size.
#[inline(always)]
pub(crate) fn append_some<const N: usize>(bytes: &[u8; N], length: usize, out: &mut Vec<u8>) {
    let end = out.len() + length;
    out.extend_from_slice(bytes);
    out.truncate(end);
}

#[inline(always)]
pub(super) fn integer(value: impl lexical_core::ToLexical, out: &mut Vec<u8>) {
    let start = out.len();
    out.extend_from_slice(&[0; 24]);
    let length = lexical_core::write(value, &mut out[start..]).len();
    out.truncate(start + length);
}

/// The shortest digits that read back as the same value.
pub(super) fn float(value: impl ryu::Float + Into<f64>, out: &mut Vec<u8>) {
    let mut digits = ryu::Buffer::new();
    let text = match value.into() {
        f64::INFINITY => "Infinity",
        f64::NEG_INFINITY => "-Infinity",
        _ => digits.format(value),
    };
    out.extend_from_slice(text.as_bytes());
}

pub(crate) fn decimal(unscaled: i128, scale: u8, out: &mut Vec<u8>) {
    let mut buffer = itoa::Buffer::new();
    let digits = match u64::try_from(unscaled.unsigned_abs()) {
        Ok(small) => buffer.format(small),
        Err(_) => buffer.format(unscaled.unsigned_abs()),
    };
    let (whole, fraction) = digits.as_bytes().split_at(digits.len().saturating_sub(scale.into()));
    if unscaled < 0 {
        out.push(b'-');
    }
    out.extend_from_slice(if whole.is_empty() { b"0" } else { whole });
    if scale > 0 {
        out.push(b'.');
        out.resize(out.len() + usize::from(scale) - fraction.len(), b'0');
        out.extend_from_slice(fraction);
    }
}

/// Any count of days since 1970 has a date: a year outside 0 to 9999 gets a sign, as in ISO 8601.
pub(super) fn date(days: i64, out: &mut Vec<u8>) {
    // The calendar repeats every 400 years, so any day has a twin that chrono can name.
    const DAYS_PER_CYCLE: i64 = 146_097;
    let twin = chrono::NaiveDate::from_epoch_days(days.rem_euclid(DAYS_PER_CYCLE) as i32).unwrap_or_default();
    let year = i64::from(chrono::Datelike::year(&twin)) + 400 * days.div_euclid(DAYS_PER_CYCLE);
    match year {
        0..=9999 => out.extend_from_slice(&padded::<4>(year as u32)),
        _ => out.extend_from_slice(format!("{year:+05}").as_bytes()),
    }
    let (month, day) = (padded::<2>(chrono::Datelike::month(&twin)), padded::<2>(chrono::Datelike::day(&twin)));
    out.extend_from_slice(&[b'-', month[0], month[1], b'-', day[0], day[1]]);
}

/// With 0, 3, 6 or 9 digits of fraction: the fewest that are exact.
pub(super) fn time(ticks: i64, ticks_per_second: i64, out: &mut Vec<u8>) {
    let seconds = ticks.div_euclid(ticks_per_second).rem_euclid(SECONDS_PER_DAY) as u32;
    let nanos = (ticks.rem_euclid(ticks_per_second) * (1_000_000_000 / ticks_per_second)) as u32;
    let [hour, minute, second] = [seconds / 3600, seconds / 60 % 60, seconds % 60].map(padded::<2>);
    out.extend_from_slice(&[hour[0], hour[1], b':', minute[0], minute[1], b':', second[0], second[1]]);
    if nanos != 0 {
        out.push(b'.');
        let length = 3 + 3 * (usize::from(!nanos.is_multiple_of(1_000_000)) + usize::from(!nanos.is_multiple_of(1000)));
        append_some(&padded::<9>(nanos), length, out);
    }
}

/// RFC 3339 in UTC.
pub(super) fn timestamp(ticks: i64, ticks_per_second: i64, out: &mut Vec<u8>) {
    local_time(ticks, ticks_per_second, out);
    out.push(b'Z');
}

/// ISO 8601 with no zone.
#[inline]
pub(super) fn local_time(ticks: i64, ticks_per_second: i64, out: &mut Vec<u8>) {
    date(ticks.div_euclid(ticks_per_second * SECONDS_PER_DAY), out);
    out.push(b'T');
    time(ticks, ticks_per_second, out);
}

#[inline(always)]
fn padded<const N: usize>(mut value: u32) -> [u8; N] {
    let mut digits = [b'0'; N];
    for digit in digits.iter_mut().rev() {
        *digit += (value % 10) as u8;
        value /= 10;
    }
    digits
}

pub(super) fn base64(bytes: &[u8], out: &mut Vec<u8>) {
    let start = out.len();
    out.resize(start + bytes.len().div_ceil(3) * 4, 0);
    STANDARD.encode_slice(bytes, &mut out[start..]).expect("four bytes of room for every three");
}

/// With its quotes.
pub(super) fn json_string(text: &[u8], out: &mut Vec<u8>) {
    out.push(b'"');
    let (mut copied, mut at) = (0, 0);
    while at < text.len() {
        let plain = (Block::at(text, at).json_specials() | 1 << WIDTH).trailing_zeros() as usize;
        at += plain;
        if plain < WIDTH && at < text.len() {
            out.extend_from_slice(&text[copied..at]);
            escape(text[at], out);
            at += 1;
            copied = at;
        }
    }
    out.extend_from_slice(&text[copied..]);
    out.push(b'"');
}

fn escape(byte: u8, out: &mut Vec<u8>) {
    const HEX: &[u8; 16] = b"0123456789abcdef";
    match byte {
        b'"' | b'\\' => out.extend_from_slice(&[b'\\', byte]),
        b'\n' => out.extend_from_slice(b"\\n"),
        b'\r' => out.extend_from_slice(b"\\r"),
        b'\t' => out.extend_from_slice(b"\\t"),
        _ => {
            out.extend_from_slice(&[b'\\', b'u', b'0', b'0', HEX[usize::from(byte >> 4)], HEX[usize::from(byte & 15)]])
        }
    }
}
