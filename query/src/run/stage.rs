//! What every stage does with the rows that it has received: its pipeline, then its output.

use arrow::array::RecordBatch;
use tranche_common::{BatchClock, MemoryBudget, Result, ShardSet, StageId};

use super::engine::BatchEngine;
use super::output::StageOutput;
use super::pipeline::Pipeline;
use crate::batch::slices;
use crate::emitted::{Emitted, Rejected};
use crate::error::{SqlResult, at_run_time};
use crate::input::{Records, Tables};
use crate::operators::interface::OutputLayout;
use crate::plan::{QueryPlan, Stage};
use crate::rows::Chunk;

/// Rows that are tried together in the search for those that were rejected.
const SEARCHED_ROWS: usize = 64;

pub(super) struct StageRunner {
    engine: BatchEngine,
    pipeline: Pipeline,
    output: StageOutput,
    tracks_rows: bool,
}

impl StageRunner {
    pub async fn compile(plan: &QueryPlan, stage: &Stage, memory: &MemoryBudget) -> SqlResult<Self> {
        let engine = BatchEngine::new(plan.session.clone(), memory)?;
        let pipeline = Pipeline::compile(stage, &plan.columns_read, &engine).await?;
        Ok(Self { engine, pipeline, output: StageOutput::new(stage, plan.shards), tracks_rows: false })
    }

    pub fn engine(&self) -> &BatchEngine {
        &self.engine
    }

    pub fn set_tracks_rows(&mut self, tracks: bool) {
        self.tracks_rows = tracks;
    }

    pub async fn begin(
        &mut self,
        clock: BatchClock,
        tables: &Tables,
        destinations: &[(StageId, ShardSet)],
    ) -> Result<()> {
        self.engine.clock.set(clock.time);
        self.output.begin(clock, destinations);
        self.pipeline.refresh_tables(tables, &self.engine).await.map_err(at_run_time)
    }

    pub fn push(
        &mut self,
        source: Option<usize>,
        batch: &RecordBatch,
        chunk: Chunk,
        emitted: &mut Emitted,
    ) -> SqlResult<()> {
        let shared = chunk.records.and_then(Records::shared);
        let tracks_origins = self.tracks_rows || self.output.needs_origins() || shared.is_some();
        for (route, mut rows) in self.pipeline.run(source, batch, tracks_origins, &mut emitted.rejected)? {
            if let Some(records) = shared.filter(|_| !emitted.rejected.is_empty()) {
                rows = rows.without_records_of(&emitted.rejected, records)?;
            }
            self.output.send(route, rows, chunk, emitted)?;
        }
        self.output.end_chunk(chunk, emitted);
        Ok(())
    }

    pub fn flush(&mut self, emitted: &mut Emitted) -> SqlResult<()> {
        self.output.flush(emitted)
    }

    /// Adds the window and key to the reason of each row of `groups` that was rejected. The pipeline gives only the
    /// reasons, in the order of their rows, so the rows are found by trying them again.
    pub fn name_rejected(
        &self,
        layout: &OutputLayout,
        groups: &RecordBatch,
        rejected: &mut [Rejected],
    ) -> SqlResult<()> {
        let failures = |rows: &RecordBatch| {
            let mut failures = Vec::new();
            self.pipeline.run(None, rows, false, &mut failures).map(|_| failures.len())
        };
        let mut found = Vec::new();
        for piece in slices(groups, SEARCHED_ROWS) {
            if found.len() < rejected.len() && (groups.num_rows() <= SEARCHED_ROWS || failures(&piece)? > 0) {
                for row in slices(&piece, 1) {
                    found.extend((failures(&row)? > 0).then_some(row));
                }
            }
        }
        // A volatile function may fail on other rows the second time.
        if found.len() == rejected.len() {
            for (rejected, row) in rejected.iter_mut().zip(found) {
                rejected.reason = layout.name_row(&rejected.reason, &row, 0)?;
            }
        }
        Ok(())
    }
}
