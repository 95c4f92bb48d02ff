//! Reads all the state of some shards, a range of hashes at a time. Over sorted files that is a streaming merge.

use arrow::array::RecordBatch;
use futures::future::BoxFuture;
use tranche_common::{BatchClock, Result, ShardSet};

use super::block::sorted_blocks;
use super::log::{LogFile, bytes_of};
use super::part::Tally;
use super::ranges::{KeyRange, Ranges};
use super::search::{Search, Wanted};
use super::stage::KeyedStage;
use crate::emitted::Block;
use crate::error::{SqlResult, at_run_time};
use crate::operators::interface::{Allowance, OperatorClock, Store, to_stored};

type RangeBlocks = (ShardSet, Vec<Block>);

pub struct StateScan {
    stage: KeyedStage,
    log: Vec<LogFile>,
    ranges: Ranges,
    /// That of a batch which follows the last committed one, and closes nothing more.
    clock: OperatorClock,
    /// Stands for what was given last.
    held: Option<Allowance>,
    tally: Tally,
}

impl StateScan {
    /// `clock` is that of the last committed batch. A range takes about `target` bytes.
    pub(crate) fn new(stage: KeyedStage, log: Vec<LogFile>, shards: ShardSet, clock: BatchClock, target: u64) -> Self {
        let width = Ranges::width_for(2 * bytes_of(&log, &shards), &shards, stage.shard_count, target);
        let clock = stage.operator.clock(BatchClock { closed: clock.watermark, ..clock });
        Self {
            ranges: Ranges::new(&stage, shards, width, target),
            stage,
            log,
            clock,
            held: None,
            tally: Tally::default(),
        }
    }

    /// Blocks that stand for all that the log has of the next range, and the shards that they can belong to. If the log
    /// `is_complete`, what has been closed or has expired is left out.
    pub fn next_blocks(&mut self, is_complete: bool) -> BoxFuture<'_, Result<Option<RangeBlocks>>> {
        Box::pin(async move {
            let Some((range, store)) = self.next_store().await.map_err(at_run_time)? else { return Ok(None) };
            let blocks = self.blocks_of(&range, store, is_complete).map_err(at_run_time)?;
            Ok(Some((range.shards, blocks)))
        })
    }

    fn blocks_of(&self, range: &KeyRange, store: Box<dyn Store>, is_complete: bool) -> SqlResult<Vec<Block>> {
        let (operator, logged) = (self.stage.operator.as_ref(), store.export(is_complete.then_some(self.clock))?);
        let mut stored = logged.into_iter().map(|logged| to_stored(&logged)).collect::<SqlResult<_>>()?;
        if let Some(part) = &range.part {
            stored = part.to_log(operator, stored)?;
        }
        sorted_blocks(operator, stored)
    }

    /// The next range as a user sees it. The log is complete.
    pub(crate) async fn next_rows(&mut self) -> SqlResult<Option<Vec<RecordBatch>>> {
        let Some((range, store)) = self.next_store().await? else { return Ok(None) };
        let (operator, logged) = (self.stage.operator.as_ref(), store.export(Some(self.clock))?);
        let rows =
            logged.iter().map(|logged| operator.show_state(logged, self.clock)).collect::<SqlResult<Vec<_>>>()?;
        Ok(Some(match &range.part {
            Some(part) => self.tally.add(operator, part, &rows)?,
            None => rows,
        }))
    }

    async fn next_store(&mut self) -> SqlResult<Option<(KeyRange, Box<dyn Store>)>> {
        self.held = None;
        while let Some((range, mut allowance)) = self.ranges.current() {
            let (mut store, stage) = (self.stage.operator.store()?, &self.stage);
            let search = Search { stage, range: &range, wanted: Wanted::All };
            match search.replay(&self.log, store.as_mut(), self.clock.closed, &mut allowance).await {
                Ok(_) => {
                    self.ranges.advance(allowance.peak());
                    // Rows are copied once to be sorted.
                    allowance.insist(2 * store.bytes());
                    self.held = Some(allowance);
                    return Ok(Some((range, store)));
                }
                Err(error) => self.ranges.narrow(error, || None)?,
            }
        }
        Ok(None)
    }
}
