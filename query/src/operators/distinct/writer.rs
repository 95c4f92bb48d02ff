//! Before the shuffle: late rows are dropped, and the others are sent as they come.

use arrow::array::{Array, Int64Array};

use crate::error::SqlResult;
use crate::operators::interface::{INPUT_TIME, KeyedLayout, OperatorClock, Shuffle, ShuffleWriter};
use crate::operators::shared::late_rows::without_late_rows;
use crate::rows::{Chunk, TrackedRows};

pub(super) struct DistinctWriter {
    input: KeyedLayout,
    /// Added to the input's time, to give the key's. Absent if the input has no time.
    shift: Option<i64>,
    closed: i64,
}

impl DistinctWriter {
    pub fn new(input: &KeyedLayout, shift: Option<i64>, clock: OperatorClock) -> Self {
        Self { input: input.clone(), shift, closed: clock.closed }
    }
}

impl ShuffleWriter for DistinctWriter {
    fn write(&mut self, mut rows: TrackedRows, chunk: Chunk, shuffle: &mut Shuffle) -> SqlResult<()> {
        if let Some(shift) = self.shift {
            let (times, closed) = (self.input.times(&rows.batch, INPUT_TIME), self.closed);
            // A tombstone may have no time, and stays without one. It is not late.
            let values = times.iter().map(|time| time.map_or(closed, |time| time.saturating_add(shift)));
            let times = Int64Array::new(values.collect(), times.nulls().cloned());
            rows.batch = self.input.with_times(&rows.batch, INPUT_TIME, times.clone())?;
            rows = without_late_rows(rows, &times, |time| time < closed, shuffle)?;
        }
        if rows.len() == 0 {
            return Ok(());
        }
        shuffle.send(&rows.batch, chunk.sequence)
    }
}
