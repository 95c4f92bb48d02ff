//! Before the shuffle: late rows are dropped, and the others are sent as they come.

use std::sync::Arc;

use arrow::array::{ArrayRef, Int64Array};
use arrow::compute::is_null;

use super::spec::OverSpec;
use crate::error::SqlResult;
use crate::operators::interface::{INPUT_TIME, OperatorClock, Shuffle, ShuffleWriter};
use crate::operators::shared::late_rows::without_late_rows;
use crate::operators::shared::ties;
use crate::rows::{Chunk, TrackedRows};

pub(super) struct OverWriter {
    spec: Arc<OverSpec>,
    closed: i64,
}

impl OverWriter {
    pub fn new(spec: &Arc<OverSpec>, clock: OperatorClock) -> Self {
        Self { spec: spec.clone(), closed: clock.closed }
    }
}

impl ShuffleWriter for OverWriter {
    fn write(&mut self, rows: TrackedRows, chunk: Chunk, shuffle: &mut Shuffle) -> SqlResult<()> {
        let (port, closed) = (&self.spec.port, self.closed);
        let times = port.input.times(&rows.batch, INPUT_TIME).clone();
        let input = without_late_rows(rows, &times, |time| time < closed, shuffle)?.batch;
        let times = port.input.times(&input, INPUT_TIME);
        let leading: [ArrayRef; 3] = [
            Arc::new(Int64Array::new(times.values().clone(), None)),
            ties::ranks(&input, chunk)?,
            Arc::new(is_null(times)?),
        ];
        let values = self.spec.value_sources.iter().map(|&source| input.column(source));
        let columns = leading.iter().chain(port.input.keys(&input)).chain(values).cloned();
        shuffle.send(&port.parcel.assemble(columns, input.num_rows())?, chunk.sequence)
    }
}
