//! A planned query: what the driver needs to know of it, and the source of its runners and state.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::datatypes::SchemaRef;
use futures::future::BoxFuture;
use futures::stream::BoxStream;
use futures::{FutureExt, TryFutureExt};
use tranche_columnar::SpillFile;
use tranche_common::{BatchClock, Error, MemoryBudget, OutputId, QueryOutline, QueryShape, Result, ShardSet, StageId};

use crate::error::{SqlResult, at_run_time};
use crate::input::{OutputInput, QueryInput};
use crate::operators::interface::KeyedLayout;
use crate::plan::{QueryPlan, Stage};
use crate::rules;
use crate::run::{ShardRunner, SourceRunner};
use crate::sql::diagnostics::bad_sql;
use crate::sql::{self, Hops};
use crate::state::{LaneState, LogFile, StateScan};
use crate::state_tables::{self, StateTable};

/// Cheap to clone.
#[derive(Clone)]
pub struct Query {
    plan: Arc<QueryPlan>,
    /// By [`StageId`].
    schemas: Arc<[StageSchemas]>,
}

/// The schemas of the batches that leave a lane.
struct StageSchemas {
    channels: Vec<SchemaRef>,
    state: Vec<SchemaRef>,
}

impl Query {
    /// The query of a job with one `[sink]`.
    pub fn plan(input: QueryInput) -> BoxFuture<'static, Result<Self>> {
        let only = OutputInput { id: OutputId::Sink, name: OutputId::Sink, cohort: 0, input };
        Self::plan_outputs(vec![only]).map_err(|(_, error)| error).boxed()
    }

    /// `outputs` differ only in their SQL, mode and key. Any mistake in the SQL, and any query that cannot run correctly
    /// in its mode, is a `BadJob`, which comes with the name of the output to blame.
    pub fn plan_outputs(outputs: Vec<OutputInput>) -> BoxFuture<'static, Result<Self, (OutputId, Error)>> {
        Box::pin(async move {
            if outputs[0].input.shards == 0 {
                let error = Error::bad_job("shards is 0").remedy("set it to at least 1, or leave it out");
                return Err((outputs[0].name, error));
            }
            let blame = |output: &OutputInput, error| (output.name, bad_sql(&output.input, &error));
            let plan = QueryPlan::new(&outputs).await.map_err(|(place, error)| blame(&outputs[place], error))?;
            let error = match Self::compile(plan).await {
                Ok(query) => return Ok(query),
                Err(error) => error,
            };
            // A stage does not say which output its expressions are for.
            for output in &outputs[1..] {
                let alone = QueryPlan::new(std::slice::from_ref(output)).map_err(|(_, error)| error);
                alone.and_then(Self::compile).await.map_err(|error| blame(output, error))?;
            }
            Err(blame(&outputs[0], error))
        })
    }

    /// Finds the mistakes that a view has in any mode. `is_shared` if several outputs read it.
    pub fn check_view(view: QueryInput, is_shared: bool) -> BoxFuture<'static, Result<()>> {
        Box::pin(async move {
            let check = async {
                let plan = sql::analyze(&sql::session(&view, Hops::Expanded)?, &view).await?;
                if is_shared { rules::check_shared_view(&plan) } else { Ok(()) }
            };
            check.await.map_err(|error| bad_sql(&view, &error))
        })
    }

    async fn compile(plan: QueryPlan) -> SqlResult<Self> {
        // Some mistakes show only when expressions are compiled, and they must show before anything is written.
        let unlimited = MemoryBudget::new(u64::MAX);
        for stage in plan.stages.iter() {
            if stage.reads_kafka() {
                SourceRunner::compile(&plan, stage, &unlimited).await?;
            } else {
                ShardRunner::compile(&plan, stage, &unlimited, SpillFile::default()).await?;
                stage.operator().map(|operator| operator.store()).transpose()?;
            }
        }
        let schemas = plan.stages.iter().map(|stage| StageSchemas {
            channels: stage.channels(),
            state: stage
                .operator()
                .iter()
                .flat_map(|operator| operator.logs())
                .map(KeyedLayout::stored_schema)
                .collect(),
        });
        Ok(Self { schemas: schemas.collect(), plan: Arc::new(plan) })
    }

    pub fn shape(&self) -> &QueryShape {
        &self.plan.shape
    }

    pub fn outline(&self) -> &QueryOutline {
        &self.plan.outline
    }

    /// `output` is one of results.
    pub fn output_schema(&self, output: OutputId) -> &SchemaRef {
        &self.plan.stages.results().find(|(own, ..)| *own == output).expect("the query has this output").2.schema
    }

    /// The columns of a source that the query reads, in ascending order. There may be none.
    pub fn columns_read(&self, source: usize) -> &[usize] {
        &self.plan.columns_read[source]
    }

    /// The schema of each channel that `stage` receives parcels on.
    pub fn channels(&self, stage: StageId) -> &[SchemaRef] {
        self.schemas.get(stage.index()).map_or(&[], |schemas| &schemas.channels)
    }

    /// The schemas of the batches in the stage's deltas and snapshots. None if it keeps no state.
    pub fn state_schemas(&self, stage: StageId) -> &[SchemaRef] {
        self.schemas.get(stage.index()).map_or(&[], |schemas| &schemas.state)
    }

    /// A line for each stage, and one more for its state.
    pub fn describe(&self) -> String {
        self.plan.description.clone()
    }

    /// A runner for the stage that reads Kafka. A slot makes one and keeps it.
    pub fn source_runner<'a>(&'a self, memory: &'a MemoryBudget) -> BoxFuture<'a, Result<SourceRunner>> {
        Box::pin(async move {
            SourceRunner::compile(&self.plan, self.plan.stages.source(), memory).await.map_err(at_run_time)
        })
    }

    /// A runner for a stage that reads a shuffle. A slot makes one and keeps it. Large sorts go to files like `spill`,
    /// which is empty.
    pub fn shard_runner<'a>(
        &'a self,
        stage: StageId,
        memory: &'a MemoryBudget,
        spill: SpillFile,
    ) -> BoxFuture<'a, Result<ShardRunner>> {
        Box::pin(async move {
            ShardRunner::compile(&self.plan, self.stage(stage)?, memory, spill).await.map_err(at_run_time)
        })
    }

    /// A state with no shards yet, if the stage keeps any.
    pub fn new_state(&self, stage: StageId, memory: &MemoryBudget) -> Result<Option<LaneState>> {
        let keyed = self.plan.keyed_stage(self.stage(stage)?, memory).filter(|keyed| keyed.operator.keeps_state());
        keyed.map(LaneState::new).transpose().map_err(at_run_time)
    }

    /// Reads what `files` hold of `shards`, about `target` bytes of memory at a time. `clock` is that of the last
    /// committed batch.
    pub fn scan_state(
        &self,
        stage: StageId,
        (files, shards): (Vec<LogFile>, ShardSet),
        clock: BatchClock,
        (memory, target): (&MemoryBudget, u64),
    ) -> Result<StateScan> {
        let keyed = self.plan.keyed_stage(self.stage(stage)?, memory).filter(|keyed| keyed.operator.keeps_state());
        let keyed = keyed.ok_or_else(|| Error::bug(format!("stage {stage} keeps no state")))?;
        Ok(StateScan::new(keyed, files, shards, clock, target))
    }

    /// One for each stage that keeps state.
    pub fn state_tables(&self) -> Vec<StateTable> {
        state_tables::list(&self.plan)
    }

    /// Runs `sql` over [`Self::state_tables`], whose files `logs` has by stage. `clock` is that of the last committed
    /// batch.
    pub fn query_state<'a>(
        &'a self,
        sql: &'a str,
        logs: BTreeMap<StageId, Vec<LogFile>>,
        clock: BatchClock,
        memory: &'a MemoryBudget,
    ) -> BoxFuture<'a, Result<(SchemaRef, BoxStream<'static, Result<RecordBatch>>)>> {
        Box::pin(state_tables::query(&self.plan, sql, logs, clock, memory))
    }

    fn stage(&self, stage: StageId) -> Result<&Stage> {
        self.plan.stages.get(stage).ok_or_else(|| Error::bug(format!("the query has no stage {stage}")))
    }
}

impl fmt::Debug for Query {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.debug_tuple("Query").field(self.shape()).finish()
    }
}
