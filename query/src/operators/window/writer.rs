//! Before the shuffle: late rows are dropped, and the others make one partial result for each pane and key.

use std::sync::Arc;

use arrow::array::Int64Array;

use super::spec::WindowSpec;
use crate::error::SqlResult;
use crate::operators::interface::{INPUT_TIME, OperatorClock, Shuffle, ShuffleWriter};
use crate::operators::shared::groups::{Groups, PreAggregator};
use crate::operators::shared::keys::KeyIndex;
use crate::operators::shared::late_rows::without_late_rows;
use crate::rows::{Chunk, TrackedRows};
use crate::sql::bounds::Edge;

pub(super) struct WindowWriter {
    spec: Arc<WindowSpec>,
    closed: i64,
    partials: PreAggregator<Groups>,
}

impl WindowWriter {
    pub fn new(spec: &Arc<WindowSpec>, clock: OperatorClock) -> Self {
        Self { spec: spec.clone(), closed: clock.closed, partials: PreAggregator::new(&spec.group_by) }
    }

    /// The start of each row's pane, or of its one window.
    fn panes(&self, times: &Int64Array) -> Int64Array {
        let window = self.spec.window;
        match self.spec.edge {
            _ if self.spec.is_deferred => window.panes(times),
            Edge::Start => times.clone(),
            Edge::End if window.is_even() => times.unary(|end| window.start(end)),
            Edge::End => window.map(times, |end| window.start(end)),
        }
    }
}

impl ShuffleWriter for WindowWriter {
    fn write(&mut self, mut rows: TrackedRows, chunk: Chunk, shuffle: &mut Shuffle) -> SqlResult<()> {
        let (group_by, window, closed) = (&self.spec.group_by, self.spec.window, self.closed);
        let layout = &group_by.input;
        let panes = self.panes(layout.times(&rows.batch, INPUT_TIME));
        rows.batch = layout.with_times(&rows.batch, INPUT_TIME, panes.clone())?;
        let is_late = |pane: i64| window.end(window.last_start(pane)) <= closed;
        let rows = without_late_rows(rows, &panes, is_late, shuffle)?;

        let new_table = || Groups::with_index(KeyIndex::by_pane(&group_by.keys)?, group_by);
        let add = |groups: &mut Groups, from, length| {
            let input = rows.batch.slice(from, length);
            let keys = [std::slice::from_ref(layout.column(&input, INPUT_TIME)), layout.keys(&input)].concat();
            groups.update(&keys, &input).map(drop)
        };
        self.partials.add(rows.len(), chunk.sequence, shuffle, new_table, add)
    }

    fn flush(&mut self, shuffle: &mut Shuffle) -> SqlResult<()> {
        self.partials.flush(shuffle)
    }
}
