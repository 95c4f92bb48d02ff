//! The two kinds of runner: one that is pushed chunks from Kafka, and one that is given all of a batch's parcels.

use std::sync::Arc;

use arrow::array::RecordBatch;
use tranche_columnar::used_bytes;
use tranche_common::{BatchClock, Error, MemoryBudget, Result, ShardSet};

use super::engine::{Engine, Program, table_feeds};
use super::pipeline::Pipeline;
use super::sender::{Chunk, Outlet};
use crate::batch::{BATCH_ROWS, coalesce, slices};
use crate::error::{SqlResult, at_run_time, carry};
use crate::plan::operator::Operator;
use crate::plan::operator::stored::from_stored;
use crate::plan::{Branch, Receiver};
use crate::sql::leaf::Input;
use crate::state::sums::with_exact_sums;
use crate::{Emitted, LaneState, Query, Records, Rejected, Tables, state};

/// Rows that are tried together in the search for those that were rejected.
const SEARCHED_ROWS: usize = 64;

/// What every stage does with the rows that it has received.
struct Body {
    engine: Engine,
    pipeline: Pipeline,
    outlet: Outlet,
    tracks_rows: bool,
}

impl Body {
    async fn compile(query: &Query, stage: usize, memory: &MemoryBudget) -> SqlResult<Self> {
        let (planned, stage) = (&query.0, &query.0.stages[stage]);
        let engine = Engine::new(planned.session.clone(), memory)?;
        let exact =
            |branch: &Branch| Ok(Branch { plan: with_exact_sums(&branch.plan)?, schema: branch.schema.clone() });
        let branches = stage.branches.iter().map(exact).collect::<SqlResult<Vec<_>>>()?;
        let pipeline = Pipeline::compile(&branches, &planned.columns_read, &engine).await?;
        Ok(Self { engine, pipeline, outlet: Outlet::new(stage.sender.clone(), planned.shards), tracks_rows: false })
    }

    async fn begin(&mut self, clock: BatchClock, tables: &Tables, destinations: &[ShardSet]) -> Result<()> {
        self.engine.clock.set(clock.time);
        self.outlet.begin(clock, destinations);
        self.pipeline.refresh_tables(tables, &self.engine).await.map_err(at_run_time)
    }

    fn push(
        &mut self,
        source: Option<usize>,
        batch: &RecordBatch,
        chunk: Chunk,
        emitted: &mut Emitted,
    ) -> SqlResult<()> {
        let shared = chunk.records.and_then(Records::shared);
        let tracks_origins = self.tracks_rows || self.outlet.needs_origins() || shared.is_some();
        for (channel, mut rows) in self.pipeline.run(source, batch, tracks_origins, &mut emitted.rejected)? {
            if let Some(records) = shared.filter(|_| !emitted.rejected.is_empty()) {
                rows = rows.without_records_of(&emitted.rejected, records)?;
            }
            self.outlet.send(channel, rows, chunk, emitted)?;
        }
        Ok(())
    }

    /// Adds the window and key to the reason of each row of `groups` that was rejected. The pipeline gives only the
    /// reasons, in the order of their rows, so the rows are found by trying them again.
    fn blame(&self, operator: &Operator, groups: &RecordBatch, rejected: &mut [Rejected]) -> SqlResult<()> {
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
                rejected.reason = operator.blame(&rejected.reason, &row, 0)?;
            }
        }
        Ok(())
    }
}

/// Runs stage 0 for one slot.
pub struct SourceRunner {
    body: Body,
    keeps_late_rows: Vec<bool>,
}

impl SourceRunner {
    pub(crate) async fn compile(query: &Query, memory: &MemoryBudget) -> SqlResult<Self> {
        Ok(Self { body: Body::compile(query, 0, memory).await?, keeps_late_rows: query.0.keeps_late_rows.clone() })
    }

    /// Makes a query of one stage fill [`Emitted::output_rows`], so that a row the sink rejects can be traced.
    pub fn set_tracks_rows(&mut self, tracks: bool) {
        self.body.tracks_rows = tracks;
    }

    /// Starts an attempt, and forgets any earlier one. `destinations` are the shards of the next stage's lanes; rows
    /// of other shards are dropped.
    pub async fn begin(&mut self, clock: BatchClock, tables: &Tables, destinations: &[ShardSet]) -> Result<()> {
        self.body.begin(clock, tables, destinations).await
    }

    /// Takes a chunk of the task with rank `sequence`. `batch` has exactly [`Query::columns_read`] of `source`.
    /// Rows on which an expression fails are in [`Emitted::rejected`]; an error is never one row's fault.
    pub fn push(
        &mut self,
        source: usize,
        sequence: u32,
        batch: &RecordBatch,
        records: &dyn Records,
    ) -> Result<Emitted> {
        let chunk = Chunk { sequence, records: Some(records), keeps_late_rows: self.keeps_late_rows[source] };
        let mut emitted = Emitted::default();
        self.body.push(Some(source), batch, chunk, &mut emitted).map_err(at_run_time)?;
        Ok(emitted)
    }

    /// Gives what pre-aggregation still held.
    pub fn finish(&mut self) -> Result<Emitted> {
        let mut emitted = Emitted::default();
        self.body.outlet.flush(&mut emitted).map_err(at_run_time)?;
        Ok(emitted)
    }
}

enum Inlet {
    Keyed(Arc<Operator>),
    Gathered(Box<Program>),
    InOrder,
}

/// Runs a stage after a shuffle, for one slot.
pub struct ShardRunner {
    inlet: Inlet,
    body: Body,
    clock: BatchClock,
    tables: Tables,
}

impl ShardRunner {
    pub(crate) async fn compile(query: &Query, stage: usize, memory: &MemoryBudget) -> SqlResult<Self> {
        let body = Body::compile(query, stage, memory).await?;
        let inlet = match &query.0.stages[stage].receiver {
            Receiver::Keyed(operator) => Inlet::Keyed(operator.clone()),
            Receiver::Gathered { plan, .. } => {
                let plan = body.engine.clock.bind(&with_exact_sums(plan)?)?;
                Inlet::Gathered(Box::new(body.engine.compile(plan).await?))
            }
            Receiver::InOrder(_) => Inlet::InOrder,
            Receiver::Kafka => return Err(carry(Error::bug("stage 0 has no shard runner"))),
        };
        Ok(Self { inlet, body, clock: BatchClock::default(), tables: Tables::new() })
    }

    /// As [`SourceRunner::begin`].
    pub async fn begin(&mut self, clock: BatchClock, tables: &Tables, destinations: &[ShardSet]) -> Result<()> {
        (self.clock, self.tables) = (clock, tables.clone());
        self.body.begin(clock, tables, destinations).await
    }

    /// Runs the lane's whole batch, even with no parcels. Each is a channel and its rows, and they are sorted by
    /// sequence, then sending lane, then the order they were sent in.
    ///
    /// `state` is present if the stage keeps any. It is changed in place: drop it unless this attempt commits.
    pub async fn run(
        &mut self,
        parcels: impl Iterator<Item = Result<(u32, RecordBatch)>> + Send,
        state: Option<&mut LaneState>,
    ) -> Result<Emitted> {
        let mut emitted = self.process(parcels, state, true).await?;
        self.body.outlet.flush(&mut emitted).map_err(at_run_time)?;
        Ok(emitted)
    }

    /// Runs the batch's next few parcels, if [`Query::runs_in_parts`]. [`Self::run`] must follow with the rest.
    pub async fn run_part(
        &mut self,
        parcels: impl Iterator<Item = Result<(u32, RecordBatch)>> + Send,
        state: Option<&mut LaneState>,
    ) -> Result<Emitted> {
        self.process(parcels, state, false).await
    }

    async fn process(
        &mut self,
        parcels: impl Iterator<Item = Result<(u32, RecordBatch)>> + Send,
        state: Option<&mut LaneState>,
        ends_batch: bool,
    ) -> Result<Emitted> {
        let mut emitted = Emitted::default();
        let received = self.receive(parcels, state, ends_batch, &mut emitted).await.map_err(at_run_time)?;
        let chunk = Chunk { sequence: 0, records: None, keeps_late_rows: false };
        for batch in received.iter().flat_map(|batch| slices(batch, BATCH_ROWS)) {
            let earlier = emitted.rejected.len();
            self.body.push(None, &batch, chunk, &mut emitted).map_err(at_run_time)?;
            if let (Inlet::Keyed(operator), rejected @ [_, ..]) = (&self.inlet, &mut emitted.rejected[earlier..]) {
                self.body.blame(operator, &batch, rejected).map_err(at_run_time)?;
            }
        }
        Ok(emitted)
    }

    async fn receive(
        &mut self,
        parcels: impl Iterator<Item = Result<(u32, RecordBatch)>> + Send,
        state: Option<&mut LaneState>,
        ends_batch: bool,
        emitted: &mut Emitted,
    ) -> SqlResult<Vec<RecordBatch>> {
        match (&self.inlet, state) {
            (Inlet::Keyed(operator), _) if !operator.keeps_state() => {
                let memory = &self.body.engine.memory;
                state::aggregate_batch(operator, &mut keyed_rows(operator, parcels), self.clock, memory, emitted)
            }
            (Inlet::Keyed(operator), Some(state)) => {
                state.advance(&mut keyed_rows(operator, parcels), self.clock, ends_batch, emitted)
            }
            (Inlet::Keyed(_), None) => Err(carry(Error::bug("a stateful stage was run without its state"))),
            (Inlet::Gathered(program), _) => {
                let mut feeds = table_feeds(&self.tables);
                let mut reservation = self.body.engine.memory.reserve("the batch's rows, gathered in one lane,");
                for parcel in parcels {
                    let (channel, batch) = parcel.map_err(carry)?;
                    reservation.resize(reservation.bytes() + used_bytes(batch.columns()) as u64).map_err(carry)?;
                    Arc::make_mut(feeds.0.entry(Input::Channel(channel)).or_default()).push(batch);
                }
                self.body.engine.run(program, feeds).await
            }
            (Inlet::InOrder, _) => coalesce(parcels.map(|parcel| Ok(parcel.map_err(carry)?.1))).collect(),
        }
    }
}

fn keyed_rows(
    operator: &Operator,
    parcels: impl Iterator<Item = Result<(u32, RecordBatch)>>,
) -> impl Iterator<Item = SqlResult<RecordBatch>> {
    let schema = operator.working_parcel_schema();
    coalesce(parcels.map(move |parcel| from_stored(parcel.map_err(carry)?.1, &schema)))
}
