//! Before the shuffle: late rows are dropped, and so are those that can never match, unless they come out alone.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, BooleanArray, Int64Array, RecordBatch};
use arrow::buffer::{BooleanBuffer, NullBuffer};
use arrow::compute::filter_record_batch;
use arrow::datatypes::Int64Type;

use super::spec::{JoinSpec, RIGHT, Retention};
use crate::batch::repeated;
use crate::error::SqlResult;
use crate::operators::interface::{INPUT_TIME, KeyedRows, OperatorClock, Shuffle, ShuffleWriter};
use crate::operators::shared::late_rows::without_late_rows;
use crate::operators::shared::ties;
use crate::rows::{Chunk, TrackedRows};

pub(super) struct JoinWriter {
    spec: Arc<JoinSpec>,
    side: usize,
    clock: OperatorClock,
}

impl JoinWriter {
    pub fn new(spec: &Arc<JoinSpec>, side: usize, clock: OperatorClock) -> Self {
        Self { spec: spec.clone(), side, clock }
    }

    /// Each row's time and expiry. The largest time is left to the watermark that drains a job.
    fn times(&self, input: &RecordBatch) -> [Int64Array; 2] {
        let (side, times) = (&self.spec.sides[self.side], self.spec.ports[self.side].input.times(input, INPUT_TIME));
        let limits = self.spec.ports[self.side].input.rows(input).values[side.values.len()].as_primitive::<Int64Type>();
        let expiries = match side.retention {
            Retention::Bounded { .. } => {
                limits.unary(|limit| limit.saturating_add(side.expiry_offset).min(i64::MAX - 1))
            }
            Retention::Unbounded { .. } => Int64Array::from_value(self.clock.now, input.num_rows()),
            Retention::Versions { .. } => times.clone(),
        };
        [if side.has_no_time { expiries.clone() } else { times.clone() }, expiries]
    }

    fn can_match(&self, times: &[Int64Array; 2], keys: &[ArrayRef]) -> BooleanBuffer {
        let compared = keys.iter().zip(&self.spec.nulls_match).filter(|(_, nulls_match)| !**nulls_match);
        let nulls = compared.map(|(key, _)| key.logical_nulls()).chain(times.iter().map(Array::logical_nulls));
        let valid = nulls.reduce(|all, nulls| NullBuffer::union(all.as_ref(), nulls.as_ref())).flatten();
        valid.map_or_else(|| BooleanBuffer::new_set(times[0].len()), NullBuffer::into_inner)
    }
}

impl ShuffleWriter for JoinWriter {
    fn write(&mut self, mut rows: TrackedRows, chunk: Chunk, shuffle: &mut Shuffle) -> SqlResult<()> {
        let (side, port) = (&self.spec.sides[self.side], &self.spec.ports[self.side]);
        let mut times = self.times(&rows.batch);
        if let Some(delay) = side.late_delay {
            let closed = self.clock.delayed(delay).closed;
            rows = without_late_rows(rows, &times[0], |time| time < closed, shuffle)?;
            if rows.len() < times[0].len() {
                times = self.times(&rows.batch);
            }
        }
        let KeyedRows { keys, values, len } = port.input.rows(&rows.batch);
        let can_match = self.can_match(&times, keys);
        let has_versions = self.side == RIGHT && self.spec.is_as_of();
        let ranks = match has_versions {
            true if side.has_deletes => values[values.len() - 1].clone(),
            true => ties::ranks(&rows.batch, chunk)?,
            false => repeated(0, len),
        };
        let [times, expiries] = times.map(|times| Arc::new(Int64Array::new(times.values().clone(), None)) as ArrayRef);
        let leading = [ranks, times, expiries, Arc::new(BooleanArray::from(!&can_match))];
        let mut parcel = port.parcel.assemble([&leading, keys, &values[..side.values.len()]].concat(), len)?;
        if !side.gives_unmatched && can_match.count_set_bits() < len {
            parcel = filter_record_batch(&parcel, &can_match.into())?;
        }
        shuffle.send(&parcel, chunk.sequence)
    }
}
