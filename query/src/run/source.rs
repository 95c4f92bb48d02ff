//! The runner that is pushed chunks from Kafka.

use arrow::array::RecordBatch;
use futures::future::BoxFuture;
use tranche_common::{BatchClock, MemoryBudget, Result, ShardSet, StageId};

use super::stage::StageRunner;
use crate::emitted::Emitted;
use crate::error::{SqlResult, at_run_time};
use crate::input::{Records, Tables};
use crate::plan::{QueryPlan, Stage};
use crate::rows::Chunk;

/// Runs the stage that reads Kafka, for one slot.
pub struct SourceRunner {
    stage: StageRunner,
    keeps_late_rows: Vec<bool>,
    /// Where the last slice of the chunk at hand ended.
    next_row: usize,
}

impl SourceRunner {
    pub(crate) async fn compile(plan: &QueryPlan, stage: &Stage, memory: &MemoryBudget) -> SqlResult<Self> {
        let stage = StageRunner::compile(plan, stage, memory).await?;
        Ok(Self { stage, keeps_late_rows: plan.keeps_late_rows.clone(), next_row: 0 })
    }

    /// Fills [`OutputRows::origins`](crate::OutputRows::origins), so that a row the sink rejects can be traced.
    pub fn set_tracks_rows(&mut self, tracks: bool) {
        self.stage.set_tracks_rows(tracks);
    }

    /// Starts an attempt, and forgets any earlier one. `destinations` are the stage and shards of each lane that
    /// this stage feeds; rows of other shards are dropped.
    pub fn begin<'a>(
        &'a mut self,
        clock: BatchClock,
        tables: &'a Tables,
        destinations: &'a [(StageId, ShardSet)],
    ) -> BoxFuture<'a, Result<()>> {
        self.next_row = 0;
        Box::pin(self.stage.begin(clock, tables, destinations))
    }

    /// Takes a chunk of the task with rank `sequence`. `batch` has exactly the
    /// [`columns_read`](crate::Query::columns_read) of `source`. Rows on which an expression fails are in
    /// [`Emitted::rejected`]; an error is never one row's fault.
    ///
    /// While [`Emitted::has_more`], the same chunk must be pushed again.
    pub fn push(
        &mut self,
        source: usize,
        sequence: u32,
        batch: &RecordBatch,
        records: &dyn Records,
    ) -> Result<Emitted> {
        let keeps_late_rows = self.keeps_late_rows[source];
        let chunk = Chunk { sequence, records: Some(records), keeps_late_rows, weights: None };
        let (mut emitted, rows) = (Emitted::default(), std::mem::take(&mut self.next_row)..batch.num_rows());
        let (until, _) = self.stage.push(Some(source), batch, rows, chunk, &mut emitted).map_err(at_run_time)?;
        if until < batch.num_rows() {
            (self.next_row, emitted.has_more) = (until, true);
        }
        Ok(emitted)
    }

    /// Gives what pre-aggregation still held.
    pub fn finish(&mut self) -> Result<Emitted> {
        let mut emitted = Emitted::default();
        self.stage.flush(&mut emitted).map_err(at_run_time)?;
        Ok(emitted)
    }
}
