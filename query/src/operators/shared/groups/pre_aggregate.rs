//! Aggregation before a shuffle: rows in, one partial result for each group out.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;

use arrow::array::ArrayRef;

use crate::batch::BATCH_ROWS;
use crate::error::SqlResult;
use crate::operators::interface::Shuffle;
use crate::operators::shared::accumulators::GroupBy;

/// Partial results are sent on when they outgrow this, so a lane's memory does not grow with its ranges.
const MAX_BYTES: usize = 16 << 20;

/// A table with a partial result for each of its groups.
pub(crate) trait PartialResults {
    fn len(&self) -> usize;

    /// The exact size in bytes, which may take a visit to every group.
    fn measure(&self) -> usize;

    /// The columns that tell groups apart, then the partial results. There must be a group.
    fn into_partials(self) -> SqlResult<Vec<ArrayRef>>;
}

pub(crate) struct PreAggregator<T> {
    depends_on_order: bool,
    /// Each with its size. By task if the order of rows matters, since chunks of different tasks may come in any
    /// order; else just one.
    tables: BTreeMap<u32, (T, usize)>,
    bytes: usize,
}

impl<T: PartialResults> PreAggregator<T> {
    pub fn new(group_by: &GroupBy) -> Self {
        let depends_on_order = group_by.aggregations.iter().any(|aggregation| aggregation.depends_on_order);
        Self { depends_on_order, tables: BTreeMap::new(), bytes: 0 }
    }

    /// Takes in a chunk of `rows` rows of the task with rank `sequence`. `add` is given a table, and the offset and
    /// length of the rows to add to it.
    pub fn add(
        &mut self,
        rows: usize,
        sequence: u32,
        shuffle: &mut Shuffle,
        new_table: impl Fn() -> SqlResult<T>,
        add: impl Fn(&mut T, usize, usize) -> SqlResult<()>,
    ) -> SqlResult<()> {
        let task = if self.depends_on_order { sequence } else { 0 };
        // `unnest` can make far more rows of a chunk than fit in the CPU's cache.
        for from in (0..rows).step_by(BATCH_ROWS) {
            let (table, bytes) = match self.tables.entry(task) {
                Entry::Occupied(entry) => entry.into_mut(),
                Entry::Vacant(entry) => entry.insert((new_table()?, 0)),
            };
            add(table, from, BATCH_ROWS.min(rows - from))?;
            let before = std::mem::replace(bytes, table.measure());
            self.bytes = self.bytes - before + *bytes;
            if self.bytes > MAX_BYTES {
                self.flush(shuffle)?;
            }
        }
        Ok(())
    }

    pub fn flush(&mut self, shuffle: &mut Shuffle) -> SqlResult<()> {
        self.bytes = 0;
        for (sequence, (table, _)) in std::mem::take(&mut self.tables) {
            let rows = table.len();
            shuffle.send_partials(table.into_partials()?, rows, sequence)?;
        }
        Ok(())
    }
}
