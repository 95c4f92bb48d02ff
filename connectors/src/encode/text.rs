//! Values as plain text, and rows as CSV (RFC 4180).

use super::cells::{Cells, Member, Values};
use super::{json, scalar};

/// A value that is not null, with no quotes. Bytes are base64, and nested values are JSON.
pub(super) fn value(cells: &Cells, row: usize, out: &mut Vec<u8>) {
    match &cells.values {
        Values::Null => {}
        Values::Boolean(values) => out.extend_from_slice(if values.value(row) { b"true" } else { b"false" }),
        Values::Int32(values) => scalar::integer(values[row], out),
        Values::Int64(values) => scalar::integer(values[row], out),
        Values::UInt64(values) => scalar::integer(values[row], out),
        Values::Float32(values) => scalar::float(values[row], out),
        Values::Float64(values) => scalar::float(values[row], out),
        Values::Decimal { unscaled, scale } => scalar::decimal(unscaled[row], *scale, out),
        Values::Digits(texts) | Values::Text(texts) => out.extend_from_slice(texts.value(row).as_bytes()),
        Values::TextView(texts) => out.extend_from_slice(texts.value(row).as_bytes()),
        Values::Binary(values) => scalar::base64(values.value(row), out),
        Values::Date(days) => scalar::date(days[row].into(), out),
        Values::Time { ticks, per_second } => scalar::time(ticks[row], *per_second, out),
        Values::Timestamp { ticks, per_second } => scalar::timestamp(ticks[row], *per_second, out),
        Values::LocalTime { ticks, per_second } => scalar::local_time(ticks[row], *per_second, out),
        Values::Struct(_) | Values::List { .. } | Values::Map { .. } => json::value(cells, row, out),
    }
}

/// Null is an empty field, and the empty string is `""`, as PostgreSQL writes them.
pub(super) fn csv_row(members: &[Member], row: usize, out: &mut Vec<u8>) {
    for (index, member) in members.iter().enumerate() {
        if index > 0 {
            out.push(b',');
        }
        if !member.cells.is_null(row) {
            let start = out.len();
            value(&member.cells, row, out);
            quote_if_needed(start, out);
        }
    }
}

pub(super) fn csv_header<'a>(names: impl Iterator<Item = &'a str>) -> Vec<u8> {
    let mut line = Vec::new();
    for name in names {
        let start = line.len();
        line.extend_from_slice(name.as_bytes());
        quote_if_needed(start, &mut line);
        line.push(b',');
    }
    line.pop();
    line.push(b'\n');
    line
}

/// Quotes `out[start..]` where it lies.
fn quote_if_needed(start: usize, out: &mut Vec<u8>) {
    let end = out.len();
    if start < end && !out[start..].iter().any(|byte| matches!(byte, b',' | b'"' | b'\n' | b'\r')) {
        return;
    }
    out.resize(end + 2 + memchr::memchr_iter(b'"', &out[start..]).count(), b'"');
    let mut to = out.len() - 1;
    for from in (start..end).rev() {
        let byte = out[from];
        let copies = 1 + usize::from(byte == b'"');
        out[to - copies..to].fill(byte);
        to -= copies;
    }
    out[start] = b'"';
}
