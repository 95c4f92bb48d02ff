//! The runner that is given a batch's parcels.

use std::collections::VecDeque;
use std::sync::Arc;

use arrow::array::RecordBatch;
use futures::future::BoxFuture;
use futures::{StreamExt, TryStreamExt, stream};
use tranche_columnar::SpillFile;
use tranche_common::{BatchClock, Error, MemoryBudget, Result, ShardSet, StageId};

use super::gathered::Gathered;
use super::stage::{SLICE_BYTES, StageRunner};
use super::table_input::TableInput;
use crate::batch::{BATCH_ROWS, coalesce};
use crate::emitted::Emitted;
use crate::error::{SqlResult, at_run_time, carry};
use crate::input::{ShuffledRows, Tables};
use crate::operators::interface::weights::weights_of;
use crate::operators::with_exact_sums;
use crate::plan::{QueryPlan, Stage, StageReceiver};
use crate::rows::Chunk;
use crate::sql::leaf::RowStream;
use crate::state::{KeyedStage, LaneState, StateLog, Step};

enum CompiledReceiver {
    Operator(KeyedStage),
    Gathered(Arc<Gathered>),
    InOrder,
}

/// Runs a stage after a shuffle, for one slot.
pub struct ShardRunner {
    receiver: CompiledReceiver,
    stage: StageRunner,
    gives_weights: bool,
    /// Present if the operator reads tables, and no shuffle.
    table: Option<TableInput>,
    clock: BatchClock,
    tables: Tables,
}

impl ShardRunner {
    pub(crate) async fn compile(
        plan: &QueryPlan,
        stage: &Stage,
        memory: &MemoryBudget,
        spill: SpillFile,
    ) -> SqlResult<Self> {
        let runner = StageRunner::compile(plan, stage, memory).await?;
        let receiver = match &stage.receiver {
            StageReceiver::Operator(_) => {
                CompiledReceiver::Operator(plan.keyed_stage(stage, memory).expect("the receiver is an operator"))
            }
            StageReceiver::Gathered { plan: gathered, .. } => {
                // After a further shuffle, lanes may commit the rows of different attempts, so ties must stay in place.

                let logical = runner.engine().clock.bind(&with_exact_sums(gathered)?)?;
                let gathered = Gathered::compile(plan, logical, memory, stage.is_last().then_some(spill)).await?;
                CompiledReceiver::Gathered(Arc::new(gathered))
            }
            StageReceiver::InOrder { .. } => CompiledReceiver::InOrder,
            StageReceiver::Kafka => return Err(carry(Error::bug(format!("stage {} has no shard runner", stage.id)))),
        };
        let table = match stage.operator().and_then(|operator| Some((operator.table()?, &operator.ports()[0].parcel))) {
            Some((plan, parcel)) => Some(TableInput::compile(plan, parcel, runner.engine()).await?),
            None => None,
        };
        let (gives_weights, clock, tables) = (stage.gives_weights(), BatchClock::default(), Tables::new());
        Ok(Self { receiver, stage: runner, gives_weights, table, clock, tables })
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
            if let Some(table) = &mut self.table {
                table.refresh(tables, self.stage.engine()).await.map_err(at_run_time)?;
            }
            self.stage.begin(clock, tables, destinations).await
        })
    }

    /// Starts on the lane's whole batch, even with no parcels.
    ///
    /// `state` is present if the stage keeps any, with its committed log. It is changed in place: drop it unless this
    /// attempt commits.
    pub fn run<'a>(
        &'a mut self,
        input: &'a Arc<dyn ShuffledRows>,
        state: Option<(&'a mut LaneState, &'a dyn StateLog)>,
    ) -> Result<ShardRun<'a>> {
        let work = match &self.receiver {
            CompiledReceiver::Operator(stage) if stage.operator.keeps_state() != state.is_some() => {
                return Err(Error::bug("a stage was run without its state, or with one that it does not keep"));
            }
            CompiledReceiver::Operator(stage) => {
                let input = self.table.as_ref().map_or(input, TableInput::parcels).clone();
                Work::Operator(Box::new(Step::new(stage, input, self.clock, state)))
            }
            CompiledReceiver::Gathered(gathered) => {
                let (gathered, input, tables) = (gathered.clone(), input.clone(), self.tables.clone());
                Work::Gather(stream::once(async move { gathered.start(input, &tables).await }).try_flatten().boxed())
            }
            CompiledReceiver::InOrder => Work::Pass(Box::new(coalesce(input.parcels().map(|of| of.map_err(carry))))),
        };
        Ok(ShardRun { runner: self, work, received: VecDeque::new() })
    }

    /// Runs the first rows of `received` through the stage. Gives how many, and the bytes that it made of them.
    fn send_on(&mut self, received: &RecordBatch, emitted: &mut Emitted) -> SqlResult<(usize, usize)> {
        let (weights, earlier) = (self.gives_weights.then(|| weights_of(received)), emitted.rejected.len());
        let chunk = Chunk { sequence: 0, records: None, keeps_late_rows: false, weights };
        let (rows, bytes) = self.stage.push(None, received, 0..received.num_rows().min(BATCH_ROWS), chunk, emitted)?;
        if let (CompiledReceiver::Operator(keyed), rejected @ [_, ..]) =
            (&self.receiver, &mut emitted.rejected[earlier..])
        {
            self.stage.name_rejected(keyed.operator.output(), &received.slice(0, rows), rejected)?;
        }
        Ok((rows, bytes))
    }
}

/// One lane's batch, which comes out a slice at a time.
pub struct ShardRun<'a> {
    runner: &'a mut ShardRunner,
    work: Work<'a>,
    /// What the receiver has given, and the stage has yet to run.
    received: VecDeque<RecordBatch>,
}

enum Work<'a> {
    Operator(Box<Step<'a>>),
    Gather(RowStream),
    Pass(Box<dyn Iterator<Item = SqlResult<(u32, RecordBatch)>> + Send + 'a>),
}

impl ShardRun<'_> {
    /// To be called until a slice is without [`Emitted::has_more`].
    pub fn next_slice(&mut self) -> BoxFuture<'_, Result<Emitted>> {
        Box::pin(async move { self.fill().await.map_err(at_run_time) })
    }

    async fn fill(&mut self) -> SqlResult<Emitted> {
        let (mut emitted, mut rows, mut bytes, mut has_worked) = (Emitted::default(), 0, 0, false);
        while rows < BATCH_ROWS && bytes < SLICE_BYTES {
            if let Some(received) = self.received.pop_front() {
                let (taken, made) = self.runner.send_on(&received, &mut emitted)?;
                if taken < received.num_rows() {
                    self.received.push_front(received.slice(taken, received.num_rows() - taken));
                }
                (rows, bytes) = (rows + taken, bytes + made);
                continue;
            }
            let received = match &mut self.work {
                Work::Operator(step) if has_worked && step.is_in_passes() => break,
                Work::Operator(step) => step.next(&mut emitted).await?,
                Work::Gather(rows) => rows.try_next().await?.map(|batch| vec![batch]),
                Work::Pass(parcels) => parcels.next().transpose()?.map(|(_, batch)| vec![batch]),
            };
            let Some(received) = received else { return self.runner.stage.flush(&mut emitted).map(|()| emitted) };
            self.received.extend(received.into_iter().filter(|batch| batch.num_rows() > 0));
            // Work that gives nothing must still end a slice in time, so that the lane can yield.
            (rows, has_worked) = (rows + BATCH_ROWS / 16, true);
        }
        Ok(Emitted { has_more: true, ..emitted })
    }
}
