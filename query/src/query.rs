//! A planned query: what the driver needs to know of it, and the source of its runners and state.

use std::fmt;
use std::sync::Arc;

use arrow::datatypes::SchemaRef;
use futures::future::BoxFuture;
use tranche_common::{Error, MemoryBudget, QueryOutline, QueryShape, Result, StageId};

use crate::error::{SqlResult, at_run_time};
use crate::input::QueryInput;
use crate::operators::interface::KeyedLayout;
use crate::plan::{self, QueryPlan, Stage};
use crate::run::{ShardRunner, SourceRunner};
use crate::sql::diagnostics::bad_sql;
use crate::state::LaneState;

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
    /// Any mistake in the SQL, and any query that cannot run correctly in its mode, is a `BadJob`.
    pub fn plan(input: QueryInput) -> BoxFuture<'static, Result<Self>> {
        Box::pin(async move {
            if input.shards == 0 {
                return Err(Error::bad_job("shards is 0").remedy("set it to at least 1, or leave it out"));
            }
            Self::plan_and_compile(&input).await.map_err(|error| bad_sql(&input, &error))
        })
    }

    async fn plan_and_compile(input: &QueryInput) -> SqlResult<Self> {
        let plan = QueryPlan::new(input).await?;
        // Some mistakes show only when expressions are compiled, and they must show before anything is written.
        let unlimited = MemoryBudget::new(u64::MAX);
        for stage in plan.stages.iter() {
            if stage.reads_kafka() {
                SourceRunner::compile(&plan, stage, &unlimited).await?;
            } else {
                ShardRunner::compile(&plan, stage, &unlimited).await?;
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

    pub fn output_schema(&self) -> &SchemaRef {
        self.plan.stages.output_schema()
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

    /// Whether the stage passes rows on as they come, so that [`ShardRunner::run_part`] can keep its memory flat.
    pub fn runs_in_parts(&self, stage: StageId) -> bool {
        self.plan.stages.get(stage).is_some_and(Stage::runs_in_parts)
    }

    /// A line for each stage, and one more for its state.
    pub fn describe(&self) -> String {
        plan::describe(&self.plan.stages)
    }

    /// A runner for the stage that reads Kafka. A slot makes one and keeps it.
    pub fn source_runner<'a>(&'a self, memory: &'a MemoryBudget) -> BoxFuture<'a, Result<SourceRunner>> {
        Box::pin(async move {
            SourceRunner::compile(&self.plan, self.plan.stages.source(), memory).await.map_err(at_run_time)
        })
    }

    /// A runner for a stage that reads a shuffle. A slot makes one and keeps it.
    pub fn shard_runner<'a>(&'a self, stage: StageId, memory: &'a MemoryBudget) -> BoxFuture<'a, Result<ShardRunner>> {
        Box::pin(async move { ShardRunner::compile(&self.plan, self.stage(stage)?, memory).await.map_err(at_run_time) })
    }

    /// An empty state, if the stage keeps any.
    pub fn new_state(&self, stage: StageId, memory: &MemoryBudget) -> Result<Option<LaneState>> {
        let Some(operator) = self.stage(stage)?.operator() else { return Ok(None) };
        LaneState::new(operator, self.plan.shards, memory).map_err(at_run_time)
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
