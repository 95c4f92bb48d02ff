//! Before the shuffle: the rows of closed windows are dropped.

use std::sync::Arc;

use super::WindowEnd;
use crate::error::SqlResult;
use crate::operators::aggregate::writer::AggregateWriter;
use crate::operators::interface::{KeyedLayout, OperatorClock, Shuffle, ShuffleWriter};
use crate::operators::shared::accumulators::GroupBy;
use crate::operators::shared::late_rows::without_late_rows;
use crate::rows::{Chunk, TrackedRows};

pub(super) struct OpenWindowWriter {
    input: KeyedLayout,
    end: WindowEnd,
    closed: i64,
    partials: AggregateWriter,
}

impl OpenWindowWriter {
    pub fn new(group_by: &Arc<GroupBy>, end: WindowEnd, clock: OperatorClock) -> Self {
        Self { input: group_by.input.clone(), end, closed: clock.closed, partials: AggregateWriter::new(group_by) }
    }
}

impl ShuffleWriter for OpenWindowWriter {
    fn write(&mut self, rows: TrackedRows, chunk: Chunk, shuffle: &mut Shuffle) -> SqlResult<()> {
        let ends = self.end.times(self.input.keys(&rows.batch))?;
        let rows = without_late_rows(rows, &ends, |end| end <= self.closed, shuffle)?;
        self.partials.write(rows, chunk, shuffle)
    }

    fn flush(&mut self, shuffle: &mut Shuffle) -> SqlResult<()> {
        self.partials.flush(shuffle)
    }
}
