//! Avro's single-object encoding: a marker, the fingerprint of the writer's schema, then the record.

use std::collections::HashSet;

use serde_json::{Value, json};

use super::schema::{Scalar, Schema, Type, TypeId};
use crate::limits::MAX_RECORD_DEPTH;

pub(super) const MARKER: [u8; 2] = [0xC3, 0x01];
/// The polynomial of CRC-64-AVRO, and its first value.
const EMPTY: u64 = 0xC15D_213A_A4D7_A795;

/// What the records of this schema start with.
pub(super) fn header(schema: &Schema) -> [u8; 10] {
    let text = canonical(schema, schema.root, &mut HashSet::new(), 0).to_string();
    let step =
        |sum: u64, byte| (0..8).fold(sum ^ u64::from(byte), |sum, _| sum >> 1 ^ EMPTY & (sum & 1).wrapping_neg());
    let mut header = [MARKER[0], MARKER[1], 0, 0, 0, 0, 0, 0, 0, 0];
    header[2..].copy_from_slice(&text.bytes().fold(EMPTY, step).to_le_bytes());
    header
}

/// The specification's Parsing Canonical Form.
fn canonical(schema: &Schema, id: TypeId, defined: &mut HashSet<TypeId>, depth: usize) -> Value {
    let (name, is_named) = (schema.name(id), schema.names.contains_key(&id));
    if is_named && !defined.insert(id) || depth > MAX_RECORD_DEPTH {
        return name.into();
    }
    let mut inner = |id| canonical(schema, id, defined, depth + 1);
    match &schema.types[id] {
        Type::Union(branches) => branches.iter().map(|&branch| inner(branch)).collect(),
        Type::Array(item) => json!({"type": "array", "items": inner(*item)}),
        Type::Map(value) => json!({"type": "map", "values": inner(*value)}),
        Type::Enum(symbols) => json!({"name": name, "type": "enum", "symbols": symbols}),
        Type::Record(fields) => {
            let fields = fields.iter().map(|field| json!({"name": field.name, "type": inner(field.type_id)}));
            json!({"name": name, "type": "record", "fields": Value::from_iter(fields)})
        }
        Type::Scalar(Scalar::Bytes { size: Some(size) } | Scalar::Decimal { size: Some(size), .. }) => {
            json!({"name": name, "type": "fixed", "size": size})
        }
        Type::Scalar(Scalar::Uuid) => json!({"name": name, "type": "fixed", "size": 16}),
        Type::Null | Type::Scalar(_) => name.into(),
    }
}
