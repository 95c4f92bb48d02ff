//! Rows as Avro records.
//!
//! Every field is `["null", T]` with a default of null. So a query can gain or lose a column, and its new schema is
//! still compatible with the old in both directions.

use arrow::datatypes::{DataType, Fields};
use serde_json::{Value, json};
use tranche_common::{Error, Result};

use super::cells::{Cells, Member, Values, items_of, simpler_type};
use super::text;
use crate::schema::{children, is_plain_name};

pub(super) fn schema(fields: &Fields) -> Result<String> {
    Ok(record_schema("Row", "tranche", fields)?.to_string())
}

/// A nested record's namespace is the path to it, which keeps full names apart.
fn record_schema(name: &str, namespace: &str, fields: &Fields) -> Result<Value> {
    let path = format!("{namespace}.{name}");
    let mut members = Vec::new();
    for field in fields {
        let name = field.name();
        if !is_plain_name(name) {
            return Err(Error::bad_job(format!("Avro cannot name a field {name:?}"))
                .remedy("rename it with AS, using only letters, digits and _"));
        }
        members.push(json!({"name": name, "type": optional(field.data_type(), name, &path)?, "default": null}));
    }
    Ok(json!({"type": "record", "name": name, "namespace": namespace, "fields": members}))
}

fn optional(data_type: &DataType, name: &str, path: &str) -> Result<Value> {
    if let Some(simpler) = simpler_type(data_type) {
        return optional(&simpler, name, path);
    }
    let decimal = |precision: u8, scale: i8| json!({"type": "bytes", "logicalType": "decimal", "precision": precision, "scale": scale});
    let present = match data_type {
        DataType::Boolean => json!("boolean"),
        DataType::Int32 => json!("int"),
        DataType::Int64 => json!("long"),
        DataType::UInt64 => decimal(20, 0),
        DataType::Float32 => json!("float"),
        DataType::Float64 => json!("double"),
        &DataType::Decimal128(precision, scale @ 0..) => decimal(precision, scale),
        DataType::Binary => json!("bytes"),
        DataType::Date32 => json!({"type": "int", "logicalType": "date"}),
        DataType::Time64(_) => json!({"type": "long", "logicalType": "time-micros"}),
        DataType::Timestamp(..) => json!({"type": "long", "logicalType": "timestamp-micros"}),
        // The suffix keeps a column called `string` from redefining a primitive type.
        DataType::Struct(fields) => record_schema(&format!("{name}_record"), path, fields)?,
        DataType::List(item) => json!({"type": "array", "items": optional(item.data_type(), name, path)?}),
        DataType::Map(..) => {
            json!({"type": "map", "values": optional(children(data_type)[1].data_type(), name, path)?})
        }
        _ => json!("string"),
    };
    Ok(json!(["null", present]))
}

pub(super) fn record(members: &[Member], row: usize, out: &mut Vec<u8>) {
    for member in members {
        value(&member.cells, row, out);
    }
}

fn value(cells: &Cells, row: usize, out: &mut Vec<u8>) {
    if cells.is_null(row) {
        return long(0, out);
    }
    long(1, out);
    match &cells.values {
        Values::Null => long(0, out),
        Values::Boolean(values) => out.push(values.value(row).into()),
        Values::Int32(values) | Values::Date(values) => long(values[row].into(), out),
        Values::Int64(values) => long(values[row], out),
        Values::UInt64(values) => decimal(values[row].into(), out),
        Values::Float32(values) => out.extend_from_slice(&values[row].to_le_bytes()),
        Values::Float64(values) => out.extend_from_slice(&values[row].to_le_bytes()),
        Values::Decimal { unscaled, .. } => decimal(unscaled[row], out),
        Values::Digits(texts) | Values::Text(texts) => bytes(texts.value(row).as_bytes(), out),
        Values::TextView(texts) => bytes(texts.value(row).as_bytes(), out),
        Values::Binary(values) => bytes(values.value(row), out),
        Values::Time { ticks, per_second }
        | Values::Timestamp { ticks, per_second }
        | Values::LocalTime { ticks, per_second } => match per_second {
            1_000_000_000 => long(ticks[row].div_euclid(1000), out),
            _ => long(ticks[row].saturating_mul(1_000_000 / per_second), out),
        },
        Values::Struct(members) => record(members, row, out),
        Values::List { offsets, items } => block(items_of(offsets, row), out, |item, out| value(items, item, out)),
        Values::Map { offsets, keys, values } => block(items_of(offsets, row), out, |entry, out| {
            // The key's length goes first, but is known only once the key is text.
            let start = out.len();
            text::value(keys, entry, out);
            let length = out.len() - start;
            long(length as i64, out);
            out[start..].rotate_left(length);
            value(values, entry, out);
        }),
    }
}

fn block(items: std::ops::Range<usize>, out: &mut Vec<u8>, write: impl Fn(usize, &mut Vec<u8>)) {
    if !items.is_empty() {
        long(items.len() as i64, out);
        items.for_each(|item| write(item, out));
    }
    long(0, out);
}

#[inline]
fn long(value: i64, out: &mut Vec<u8>) {
    let mut rest = ((value << 1) ^ (value >> 63)) as u64;
    while rest >= 0x80 {
        out.push(rest as u8 | 0x80);
        rest >>= 7;
    }
    out.push(rest as u8);
}

#[inline]
fn bytes(bytes: &[u8], out: &mut Vec<u8>) {
    long(bytes.len() as i64, out);
    out.extend_from_slice(bytes);
}

/// Two's complement, in as few bytes as keep the sign.
fn decimal(unscaled: i128, out: &mut Vec<u8>) {
    let sign_bits = (unscaled ^ (unscaled >> 127)).leading_zeros() as usize;
    bytes(&unscaled.to_be_bytes()[(sign_bits - 1) / 8..], out);
}
