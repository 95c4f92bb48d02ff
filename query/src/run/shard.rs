//! The runner that is given a batch's parcels.

use std::sync::Arc;

use arrow::array::RecordBatch;
use datafusion::common::internal_err;
use futures::future::BoxFuture;
use tranche_columnar::used_bytes;
use tranche_common::{BatchClock, Error, MemoryBudget, Result, ShardSet, StageId};

use super::engine::{CompiledPlan, table_batches};
use super::stage::StageRunner;
use crate::batch::{BATCH_ROWS, coalesce, slices};
use crate::emitted::Emitted;
use crate::error::{SqlResult, at_run_time, carry};
use crate::input::Tables;
use crate::operators::interface::{Operator, StoreContext, from_stored};
use crate::operators::with_exact_sums;
use crate::plan::{QueryPlan, Stage, StageReceiver};
use crate::rows::Chunk;
use crate::sql::leaf::LeafInput;
use crate::state::LaneState;

/// Owned, so that what the iterator holds is freed as soon as the last parcel has been read.
type BoxedParcels<'a> = Box<dyn Iterator<Item = Result<(u32, RecordBatch)>> + Send + 'a>;

enum CompiledReceiver {
    Operator(Arc<dyn Operator>),
    Gathered(Box<CompiledPlan>),
    InOrder,
}

/// Runs a stage after a shuffle, for one slot.
pub struct ShardRunner {
    receiver: CompiledReceiver,
    stage: StageRunner,
    clock: BatchClock,
    tables: Tables,
}

impl ShardRunner {
    pub(crate) async fn compile(plan: &QueryPlan, stage: &Stage, memory: &MemoryBudget) -> SqlResult<Self> {
        let runner = StageRunner::compile(plan, stage, memory).await?;
        let receiver = match &stage.receiver {
            StageReceiver::Operator(operator) => CompiledReceiver::Operator(operator.clone()),
            StageReceiver::Gathered { plan, .. } => {
                let plan = runner.engine().clock.bind(&with_exact_sums(plan)?)?;
                CompiledReceiver::Gathered(Box::new(runner.engine().compile(plan).await?))
            }
            StageReceiver::InOrder { .. } => CompiledReceiver::InOrder,
            StageReceiver::Kafka => return Err(carry(Error::bug(format!("stage {} has no shard runner", stage.id)))),
        };
        Ok(Self { receiver, stage: runner, clock: BatchClock::default(), tables: Tables::new() })
    }

    /// As [`SourceRunner::begin`](crate::SourceRunner::begin).
    pub fn begin<'a>(
        &'a mut self,
        clock: BatchClock,
        tables: &'a Tables,
        destinations: &'a [(StageId, ShardSet)],
    ) -> BoxFuture<'a, Result<()>> {
        Box::pin(async move {
            (self.clock, self.tables) = (clock, tables.clone());
            self.stage.begin(clock, tables, destinations).await
        })
    }

    /// Runs the lane's whole batch, even with no parcels. Each is a channel and its rows, and they are sorted by
    /// sequence, then sending lane, then the order they were sent in.
    ///
    /// `state` is present if the stage keeps any. It is changed in place: drop it unless this attempt commits.
    /// While [`Emitted::has_more`], [`Self::resume`] must follow.
    pub fn run<'a>(
        &'a mut self,
        parcels: impl Iterator<Item = Result<(u32, RecordBatch)>> + Send + 'a,
        state: Option<&'a mut LaneState>,
    ) -> BoxFuture<'a, Result<Emitted>> {
        self.process(Box::new(parcels), state, true)
    }

    /// Runs the batch's next few parcels, if [`Query::runs_in_parts`](crate::Query::runs_in_parts). [`Self::run`] must
    /// follow with the rest.
    pub fn run_part<'a>(
        &'a mut self,
        parcels: impl Iterator<Item = Result<(u32, RecordBatch)>> + Send + 'a,
        state: Option<&'a mut LaneState>,
    ) -> BoxFuture<'a, Result<Emitted>> {
        self.process(Box::new(parcels), state, false)
    }

    /// Gives the next slice of the batch's output, so that a join need not hold all of it in memory.
    pub fn resume(&mut self, state: Option<&mut LaneState>) -> Result<Emitted> {
        let state = state.ok_or_else(|| Error::bug("a stage with no state has nothing to resume"))?;
        let mut emitted = Emitted::default();
        let received = state.advance(None, self.clock, true, &mut emitted).map_err(at_run_time)?;
        self.send_on(received, true, emitted).map_err(at_run_time)
    }

    /// Not generic, so that a caller's crate compiles no more than the boxing of its iterator.
    #[inline(never)]
    fn process<'a>(
        &'a mut self,
        parcels: BoxedParcels<'a>,
        state: Option<&'a mut LaneState>,
        ends_batch: bool,
    ) -> BoxFuture<'a, Result<Emitted>> {
        Box::pin(async move {
            let mut emitted = Emitted::default();
            let received = self.receive(parcels, state, ends_batch, &mut emitted).await.map_err(at_run_time)?;
            self.send_on(received, ends_batch, emitted).map_err(at_run_time)
        })
    }

    async fn receive(
        &mut self,
        parcels: BoxedParcels<'_>,
        state: Option<&mut LaneState>,
        ends_batch: bool,
        emitted: &mut Emitted,
    ) -> SqlResult<Vec<RecordBatch>> {
        let (engine, parcels) = (self.stage.engine(), parcels.map(|parcel| parcel.map_err(carry)));
        match (&self.receiver, state) {
            (CompiledReceiver::Operator(operator), _) if !operator.keeps_state() => {
                let mut reservation = engine.memory.reserve(format!("the {}", operator.describe()));
                let mut context = StoreContext::new(operator.clock(self.clock), true, emitted, &mut reservation);
                operator.run_without_state(&mut with_carries(operator.as_ref(), parcels), &mut context)
            }
            (CompiledReceiver::Operator(operator), Some(state)) => {
                state.advance(Some(&mut with_carries(operator.as_ref(), parcels)), self.clock, ends_batch, emitted)
            }
            (CompiledReceiver::Operator(_), None) => {
                Err(carry(Error::bug("a stateful stage was run without its state")))
            }
            (CompiledReceiver::Gathered(plan), _) => {
                let mut leaves = table_batches(&self.tables);
                let mut reservation = engine.memory.reserve("the batch's rows, gathered in one lane,");
                for parcel in parcels {
                    let (channel, batch) = parcel?;
                    reservation.resize(reservation.bytes() + used_bytes(batch.columns()) as u64).map_err(carry)?;
                    Arc::make_mut(leaves.0.entry(LeafInput::Channel(channel)).or_default()).push(batch);
                }
                engine.run(plan, leaves).await
            }
            (CompiledReceiver::InOrder, _) => coalesce(parcels).map(|parcel| Ok(parcel?.1)).collect(),
        }
    }

    fn send_on(&mut self, received: Vec<RecordBatch>, ends_batch: bool, mut emitted: Emitted) -> SqlResult<Emitted> {
        let chunk = Chunk { sequence: 0, records: None, keeps_late_rows: false };
        for batch in received.iter().flat_map(|batch| slices(batch, BATCH_ROWS)) {
            let earlier = emitted.rejected.len();
            self.stage.push(None, &batch, chunk, &mut emitted)?;
            if let (CompiledReceiver::Operator(operator), rejected @ [_, ..]) =
                (&self.receiver, &mut emitted.rejected[earlier..])
            {
                self.stage.name_rejected(operator.output(), &batch, rejected)?;
            }
        }
        if ends_batch && !emitted.has_more {
            self.stage.flush(&mut emitted)?;
        }
        Ok(emitted)
    }
}

/// The parcels in their ports' layouts, with small ones joined.
fn with_carries(
    operator: &dyn Operator,
    parcels: impl Iterator<Item = SqlResult<(u32, RecordBatch)>>,
) -> impl Iterator<Item = SqlResult<(u32, RecordBatch)>> {
    let ports = operator.ports();
    coalesce(parcels.map(move |parcel| {
        let (channel, batch) = parcel?;
        let Some(port) = ports.get(channel as usize) else { return internal_err!("there is no channel {channel}") };
        Ok((channel, from_stored(batch, port.parcel.schema())?))
    }))
}
