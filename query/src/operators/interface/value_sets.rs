//! State that can be cut finer than by key.

use std::ops::RangeInclusive;

use arrow::array::RecordBatch;

use super::layout::KeyedLayout;
use crate::error::SqlResult;

/// State whose large columns are sets of values, and whose results count those values. A key that does not fit in memory
/// is then run several times, each with a part of its values and all else that it has.
pub(crate) trait ValueSets: Send + Sync {
    /// A parcel or a logged batch, with only the values that have these hashes.
    fn keep(&self, rows: &RecordBatch, hashes: &RangeInclusive<u64>) -> SqlResult<RecordBatch>;

    /// A batch to be stored after that of an earlier part, so that it adds only its values.
    fn sequel(&self, log: &KeyedLayout, stored: &RecordBatch) -> SqlResult<RecordBatch>;

    /// The output of two parts together.
    fn add(&self, one: &RecordBatch, other: &RecordBatch) -> SqlResult<RecordBatch>;
}
