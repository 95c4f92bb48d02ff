//! Avro's `bytes` and `fixed`, by their logical type.

use super::schema::Scalar;
use crate::decode::column::{Column, Kind};
use crate::decode::fault::DecodeResult;

pub(super) fn push_scalar_bytes(scalar: Scalar, bytes: &[u8], column: &mut Column) -> DecodeResult {
    match (scalar, uuid::Uuid::from_slice(bytes)) {
        _ if column.kind == Kind::Binary => column.push_bytes(bytes),
        (Scalar::Decimal { scale, .. }, _) => column.push_big_endian_decimal(bytes, scale.into()),
        (Scalar::Uuid, Ok(uuid)) => column.push_text(uuid.hyphenated().encode_lower(&mut uuid::Uuid::encode_buffer())),
        _ => column.push_bytes(bytes),
    }
}
