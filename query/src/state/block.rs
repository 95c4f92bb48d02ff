//! Logged rows, cut into the pieces that a file stores and a search reads or passes over.

use arrow::array::{RecordBatch, UInt32Array};
use arrow::compute::{concat_batches, max, min};
use tranche_columnar::batch_bytes;

use super::filter::filter_of;
use crate::batch::take_rows;
use crate::emitted::{Block, BlockSummary};
use crate::error::SqlResult;
use crate::operators::interface::{Operator, Reads};
use crate::shard::hashes_of;

/// A key costs a read of one block in each file that has it.
const SORTED_BYTES: usize = 64 << 10;
const UNSORTED_BYTES: usize = 1 << 20;

impl BlockSummary {
    /// The first watermark after `watermark` at which a row may give output.
    pub(super) fn next_due(&self, operator: &dyn Operator, watermark: i64) -> Option<i64> {
        let (first, last) = match self.log {
            Some(log) => (operator.due(log, self.times?.0)?.0, operator.due(log, self.times?.1)?.1),
            None => (i64::MIN, i64::MAX),
        };
        (last > watermark).then(|| operator.due_after(first.saturating_sub(1).max(watermark)))
    }

    fn of(operator: &dyn Operator, batches: &[RecordBatch], hashes: &[u64]) -> Self {
        let log = operator.log_of(&batches[0]);
        let times = operator.due_column(log).and_then(|column| {
            let columns = || batches.iter().map(|batch| operator.logs()[log].times(batch, column));
            columns().filter_map(min).min().zip(columns().filter_map(max).max())
        });
        Self { hashes: hashes.iter().copied().min().zip(hashes.iter().copied().max()), log: Some(log), times }
    }
}

/// Leaves the rows as they are, which costs a state that is in memory nothing.
pub(super) fn unsorted_blocks(operator: &dyn Operator, logged: &[RecordBatch]) -> Vec<Block> {
    let mut bytes = 0;
    let runs = logged.chunk_by(|one, next| {
        bytes += batch_bytes(one);
        let goes_on = bytes < UNSORTED_BYTES && one.schema_ref() == next.schema_ref();
        bytes *= usize::from(goes_on);
        goes_on
    });
    let block = |run: &[RecordBatch]| {
        let summary = BlockSummary::of(operator, run, &[]);
        Block { batches: run.to_vec(), summary, filter: Vec::new() }
    };
    runs.map(block).collect()
}

/// Sorts each run of one schema by hash, or first by time if that is all that a batch searches by.
pub(super) fn sorted_blocks(operator: &dyn Operator, logged: Vec<RecordBatch>) -> SqlResult<Vec<Block>> {
    let (mut blocks, mut logged) = (Vec::new(), logged.into_iter().peekable());
    while let Some(first) = logged.next() {
        let mut run = vec![first];
        while let Some(next) = logged.next_if(|next| next.schema_ref() == run[0].schema_ref()) {
            run.push(next);
        }
        let rows = concat_batches(run[0].schema_ref(), &run)?;
        drop(run);
        sort_and_cut(operator, &rows, &mut blocks)?;
    }
    Ok(blocks)
}

fn sort_and_cut(operator: &dyn Operator, rows: &RecordBatch, blocks: &mut Vec<Block>) -> SqlResult<()> {
    let log = operator.log_of(rows);
    let layout = &operator.logs()[log];
    let mut order: Vec<(u64, u32)> = hashes_of(layout.keys(rows), rows.num_rows())?.into_iter().zip(0..).collect();
    match operator.due_column(log).filter(|_| operator.reads() == Reads::DueRows) {
        Some(column) => {
            let times = layout.times(rows, column).values();
            order.sort_unstable_by_key(|&(hash, row)| (times[row as usize], hash, row));
        }
        None => order.sort_unstable(),
    }
    let block_rows = (SORTED_BYTES * rows.num_rows() / batch_bytes(rows).max(1)).max(1);
    for piece in order.chunks(block_rows) {
        let batches = vec![take_rows(rows, &UInt32Array::from_iter_values(piece.iter().map(|&(_, row)| row)))?];
        let hashes = Vec::from_iter(piece.iter().map(|&(hash, _)| hash));
        blocks.push(Block {
            summary: BlockSummary::of(operator, &batches, &hashes),
            filter: filter_of(&hashes),
            batches,
        });
    }
    Ok(())
}
