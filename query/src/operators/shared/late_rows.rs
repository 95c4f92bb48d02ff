//! Drops the rows that are late by their time alone, before they are shuffled.

use arrow::array::{BooleanArray, Int64Array};

use crate::error::SqlResult;
use crate::operators::interface::Shuffle;
use crate::rows::TrackedRows;

/// A row of the chunk counts as late if it made rows, and all of them are. If a time `is_late`, so is every earlier
/// one. A null is not late.
pub(crate) fn without_late_rows(
    rows: TrackedRows,
    times: &Int64Array,
    is_late: impl Fn(i64) -> bool,
    shuffle: &mut Shuffle,
) -> SqlResult<TrackedRows> {
    if !times.values().iter().copied().min().is_some_and(&is_late) {
        return Ok(rows);
    }
    let on_time: Vec<bool> = times.iter().map(|time| !time.is_some_and(&is_late)).collect();
    let numbers: Vec<usize> = (0..rows.len()).collect();
    for of_one_origin in numbers.chunk_by(|&one, &next| rows.origin(one) == rows.origin(next)) {
        if of_one_origin.iter().all(|&row| !on_time[row]) {
            shuffle.count_late(rows.origin(of_one_origin[0]));
        }
    }
    rows.filter(&BooleanArray::from(on_time))
}
