//! Before the shuffle: one partial result for each key.

use std::sync::Arc;

use crate::error::SqlResult;
use crate::operators::interface::{Shuffle, ShuffleWriter};
use crate::operators::shared::accumulators::GroupBy;
use crate::operators::shared::groups::{Groups, PreAggregator};
use crate::rows::{Chunk, TrackedRows};

pub(super) struct AggregateWriter {
    group_by: Arc<GroupBy>,
    partials: PreAggregator<Groups>,
}

impl AggregateWriter {
    pub fn new(group_by: &Arc<GroupBy>) -> Self {
        Self { group_by: group_by.clone(), partials: PreAggregator::new(group_by) }
    }
}

impl ShuffleWriter for AggregateWriter {
    fn write(&mut self, rows: TrackedRows, chunk: Chunk, shuffle: &mut Shuffle) -> SqlResult<()> {
        let group_by = &self.group_by;
        let add = |groups: &mut Groups, from, length| {
            let input = rows.batch.slice(from, length);
            groups.update(group_by.input.keys(&input), &input).map(drop)
        };
        self.partials.add(rows.len(), chunk.sequence, shuffle, || Groups::new(group_by), add)
    }

    fn flush(&mut self, shuffle: &mut Shuffle) -> SqlResult<()> {
        self.partials.flush(shuffle)
    }
}
