//! What Tranche refuses to decode. `docs/sources.md` states each of these.

use std::sync::atomic::{AtomicUsize, Ordering};

/// The largest key or value, after decompression.
pub const MAX_RECORD_BYTES: usize = 64 << 20;

/// Levels of objects, arrays and messages in one record, whether or not a column reads them.
pub const MAX_RECORD_DEPTH: usize = 128;

/// Levels of STRUCT, ARRAY and MAP in one column.
pub const MAX_TYPE_DEPTH: usize = 32;

/// Columns and nested fields in one schema. Named types that refer to each other can multiply without bound.
pub const MAX_SCHEMA_FIELDS: usize = 10_000;

/// How far a binary decimal may move its point, either way.
pub const MAX_DECIMAL_SCALE: u32 = 1000;

/// The largest answer from a schema registry.
pub const MAX_REGISTRY_REPLY_BYTES: usize = 8 << 20;

/// The largest joined table, as a file and in memory. Every executor holds a copy.
pub const MAX_TABLE_BYTES: usize = 512 << 20;

static TABLE_BYTES: AtomicUsize = AtomicUsize::new(MAX_TABLE_BYTES);

/// Lowers [`MAX_TABLE_BYTES`] for this process, to what its memory can load.
pub fn limit_tables(bytes: u64) {
    TABLE_BYTES.store(bytes.min(MAX_TABLE_BYTES as u64) as usize, Ordering::Relaxed);
}

pub(crate) fn table_bytes() -> usize {
    TABLE_BYTES.load(Ordering::Relaxed)
}
