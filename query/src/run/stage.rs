//! What every stage does with the rows that it has received: its pipeline, then its output.

use std::ops::Range;

use arrow::array::RecordBatch;
use tranche_common::{BatchClock, MemoryBudget, Result, ShardSet, StageId};

use super::engine::BatchEngine;
use super::output::StageOutput;
use super::pipeline::Pipeline;
use crate::batch::slices;
use crate::emitted::{Emitted, Rejected};
use crate::error::{SqlResult, at_run_time, is_out_of_memory};
use crate::input::{Records, Tables};
use crate::operators::interface::OutputLayout;
use crate::plan::{QueryPlan, Stage};
use crate::rows::Chunk;

/// Rows that are tried together in the search for those that were rejected.
const SEARCHED_ROWS: usize = 64;
/// About the most that a step of the pipeline computes at once.
pub(super) const SLICE_BYTES: usize = 2 << 20;
/// From one slice to the next.
const MOST_GROWTH: usize = 8;

pub(super) struct StageRunner {
    engine: BatchEngine,
    pipeline: Pipeline,
    output: StageOutput,
    tracks_rows: bool,
    /// How many rows make a slice, going by the last ones. A row may grow to any size, so it starts small.
    slice_rows: usize,
}

impl StageRunner {
    pub async fn compile(plan: &QueryPlan, stage: &Stage, memory: &MemoryBudget) -> SqlResult<Self> {
        let engine = BatchEngine::new(plan.session.clone(), memory, None)?;
        let pipeline = Pipeline::compile(plan, stage, &engine).await?;
        Ok(Self {
            engine,
            pipeline,
            output: StageOutput::new(stage, plan.shards),
            tracks_rows: false,
            slice_rows: MOST_GROWTH,
        })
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

    /// Runs as many of `rows` of `batch` as make a slice. Gives the row that it stopped before, and the most bytes that
    /// one step computed.
    pub fn push(
        &mut self,
        source: Option<usize>,
        batch: &RecordBatch,
        rows: Range<usize>,
        chunk: Chunk,
        emitted: &mut Emitted,
    ) -> SqlResult<(usize, usize)> {
        let shared = chunk.records.and_then(Records::shared);
        let tracks_origins =
            self.tracks_rows || self.output.needs_origins() || shared.is_some() || chunk.weights.is_some();
        let (until, piece) = loop {
            let mut until = rows.end.min(rows.start.saturating_add(self.slice_rows));
            // A record is bad as a whole, so its rows stay together.
            while until < rows.end && shared.is_some_and(|records| records[until] == records[until - 1]) {
                until += 1;
            }
            match self.pipeline.run(source, batch, rows.start..until, tracks_origins) {
                Err(error) if is_out_of_memory(&error) && self.slice_rows > 1 => {
                    self.slice_rows = (self.slice_rows.min(rows.len()) / MOST_GROWTH).max(1);
                }
                piece => break (until, piece?),
            }
        };
        let fitting = ((until - rows.start) * SLICE_BYTES).checked_div(piece.bytes).unwrap_or(usize::MAX);
        self.slice_rows = fitting.clamp(1, self.slice_rows.max((until - rows.start) * MOST_GROWTH));
        for (route, mut rows) in piece.routes {
            if let Some(records) = shared.filter(|_| !piece.rejected.is_empty()) {
                rows = rows.without_records_of(&piece.rejected, records)?;
            }
            self.output.send(route, rows, chunk, emitted)?;
        }
        emitted.rejected.extend(piece.rejected);
        self.output.end_chunk(chunk, emitted);
        Ok((until, piece.bytes))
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
        let failures =
            |rows: &RecordBatch| self.pipeline.run(None, rows, 0..rows.num_rows(), false).map(|of| of.rejected.len());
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
