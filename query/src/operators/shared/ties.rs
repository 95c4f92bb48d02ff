//! The order of one key's rows that have the same time.

use std::sync::Arc;

use arrow::array::{ArrayRef, Int64Array, RecordBatch};

use crate::batch::repeated;
use crate::error::SqlResult;
use crate::rows::Chunk;
use crate::shard::hashes_of;

/// Rows are ordered by this number, and then as they arrive. Rows from Kafka arrive in the same order in every attempt,
/// and those of an operator may not, so they are ranked by their values.
pub(crate) fn ranks(rows: &RecordBatch, chunk: Chunk) -> SqlResult<ArrayRef> {
    if chunk.records.is_some() {
        return Ok(repeated(0, rows.num_rows()));
    }
    // A float's last digit may differ between attempts, so floats decide only among rows that are otherwise alike.
    let is_exact = |column: &ArrayRef| !column.data_type().is_floating() && !column.data_type().is_nested();
    let (exact, others): (Vec<_>, Vec<_>) = rows.columns().iter().cloned().partition(is_exact);
    let (first, then) = (hashes_of(&exact, rows.num_rows())?, hashes_of(&others, rows.num_rows())?);
    let rank = |(first, then): (u64, u64)| (first << 32 | then >> 32).cast_signed();
    Ok(Arc::new(Int64Array::from_iter_values(first.into_iter().zip(then).map(rank))))
}
