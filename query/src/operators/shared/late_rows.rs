//! Drops the rows that are late by their time alone, before they are shuffled.

use arrow::array::{BooleanArray, Int64Array};

use crate::error::SqlResult;
use crate::input::Records;
use crate::operators::interface::Shuffle;
use crate::rows::{Chunk, TrackedRows};

/// A record counts as late if it made rows, and all of them are. If a time `is_late`, so is every earlier one.
pub(crate) fn without_late_rows(
    rows: TrackedRows,
    times: &Int64Array,
    is_late: impl Fn(i64) -> bool,
    chunk: Chunk,
    shuffle: &mut Shuffle,
) -> SqlResult<TrackedRows> {
    if !times.values().iter().copied().min().is_some_and(&is_late) {
        return Ok(rows);
    }
    let on_time: Vec<bool> = times.values().iter().map(|&time| !is_late(time)).collect();
    let numbers: Vec<usize> = (0..rows.len()).collect();
    let records = chunk.records.filter(|_| chunk.keeps_late_rows);
    let (shared, mut last_named) = (records.and_then(Records::shared), None);
    for of_one_record in numbers.chunk_by(|&one, &next| rows.origin(one) == rows.origin(next)) {
        if of_one_record.iter().all(|&row| !on_time[row]) {
            let row = rows.origin(of_one_record[0]);
            let record = shared.map_or(row, |records| records[row as usize]);
            let is_new_record = last_named.replace(record) != Some(record);
            shuffle.count_late(records.filter(|_| is_new_record).map(|records| records.origin(row)));
        }
    }
    rows.filter(&BooleanArray::from(on_time))
}
