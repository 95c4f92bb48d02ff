//! Rows as JSON objects.

use arrow::array::StringViewArray;

use super::cells::{Cells, Member, Values, items_of};
use super::{scalar, text};
use crate::block::Block;

pub(super) fn object(members: &[Member], row: usize, out: &mut Vec<u8>) {
    if members.is_empty() {
        out.push(b'{');
    }
    for member in members {
        member.label.write(out);
        value(&member.cells, row, out);
    }
    out.push(b'}');
}

#[inline(always)]
pub(super) fn value(cells: &Cells, row: usize, out: &mut Vec<u8>) {
    match &cells.values {
        _ if cells.is_null(row) => out.extend_from_slice(b"null"),
        Values::Int64(values) => scalar::integer(values[row], out),
        Values::TextView(texts) => string_view(texts, row, out),
        _ => other_value(cells, row, out),
    }
}

#[inline(always)]
fn string_view(texts: &StringViewArray, row: usize, out: &mut Vec<u8>) {
    let view = texts.views()[row];
    let length = view as u32 as usize;
    // A view holds a string of up to twelve bytes itself, followed by zeros.
    if length <= 12 && (Block::new(view.to_le_bytes()).json_specials() >> 4).trailing_zeros() as usize >= length {
        let quoted = (view >> 32 | u128::from(b'"') << (8 * length)) << 8 | u128::from(b'"');
        scalar::append_some(&quoted.to_le_bytes(), length + 2, out);
    } else {
        scalar::json_string(texts.value(row).as_bytes(), out);
    }
}

#[inline(never)]
fn other_value(cells: &Cells, row: usize, out: &mut Vec<u8>) {
    match &cells.values {
        Values::Text(texts) => scalar::json_string(texts.value(row).as_bytes(), out),
        Values::Binary(_)
        | Values::Date(_)
        | Values::Time { .. }
        | Values::Timestamp { .. }
        | Values::LocalTime { .. } => quoted(cells, row, out),
        // JSON has no number for these, and null would lose them.
        Values::Float32(values) if !values[row].is_finite() => quoted(cells, row, out),
        Values::Float64(values) if !values[row].is_finite() => quoted(cells, row, out),
        Values::Struct(members) => object(members, row, out),
        Values::List { offsets, items } => {
            sequence(*b"[]", items_of(offsets, row), out, |item, out| value(items, item, out));
        }
        Values::Map { offsets, keys, values } => sequence(*b"{}", items_of(offsets, row), out, |entry, out| {
            let start = out.len();
            value(keys, entry, out);
            if out[start] != b'"' {
                let key = out.split_off(start);
                scalar::json_string(&key, out);
            }
            out.push(b':');
            value(values, entry, out);
        }),
        _ => text::value(cells, row, out),
    }
}

/// Quotes text that never needs an escape.
fn quoted(cells: &Cells, row: usize, out: &mut Vec<u8>) {
    out.push(b'"');
    text::value(cells, row, out);
    out.push(b'"');
}

fn sequence(brackets: [u8; 2], items: std::ops::Range<usize>, out: &mut Vec<u8>, write: impl Fn(usize, &mut Vec<u8>)) {
    out.push(brackets[0]);
    for item in items.clone() {
        if item > items.start {
            out.push(b',');
        }
        write(item, out);
    }
    out.push(brackets[1]);
}
