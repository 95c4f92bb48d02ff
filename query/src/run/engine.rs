//! DataFusion's own execution, for the parts of a query that see all their rows at once.

use std::sync::Arc;

use arrow::array::RecordBatch;
use datafusion::common::DFSchema;
use datafusion::execution::disk_manager::{DiskManagerBuilder, DiskManagerMode};
use datafusion::execution::runtime_env::{RuntimeEnv, RuntimeEnvBuilder};
use datafusion::execution::{SendableRecordBatchStream, SessionState, TaskContext};
use datafusion::logical_expr::physical_planning_context::PhysicalPlanningContext;
use datafusion::logical_expr::{Expr, LogicalPlan};
use datafusion::physical_expr::{PhysicalExpr, create_physical_expr};
use datafusion::physical_plan::execution_plan::reset_plan_states;
use datafusion::physical_plan::{ExecutionPlan, ExecutionPlanProperties, execute_stream};
use datafusion::physical_planner::{DefaultPhysicalPlanner, PhysicalPlanner};
use futures::{StreamExt, TryStreamExt, stream};
use tranche_columnar::{SpillFile, used_bytes};
use tranche_common::MemoryBudget;

use super::budget::{BudgetPool, TempFiles};
use crate::Tables;
use crate::batch::BATCH_ROWS;
use crate::error::{SqlResult, carry};
use crate::functions::clock::Clock;
use crate::sql::flow::is_recursive;
use crate::sql::leaf::{LeafInput, LeafStreams, RowStream};

pub(crate) struct BatchEngine {
    session: Arc<SessionState>,
    runtime: Arc<RuntimeEnv>,
    pub memory: MemoryBudget,
    pub clock: Clock,
}

pub(super) struct CompiledPlan {
    pub logical: LogicalPlan,
    /// Absent for a recursive query, which DataFusion cannot run twice.
    physical: Option<Arc<dyn ExecutionPlan>>,
}

impl BatchEngine {
    /// With `spill`, sorts and groups that outgrow memory go to files like it. Rows that tie may then change places.
    pub fn new(session: Arc<SessionState>, memory: &MemoryBudget, spill: Option<SpillFile>) -> SqlResult<Self> {
        let pool = BudgetPool::new(memory, spill.is_some());
        let disk = spill.map_or(DiskManagerMode::Disabled, |file| DiskManagerMode::Custom(Arc::new(TempFiles(file))));
        let runtime = RuntimeEnvBuilder::new()
            .with_memory_pool(Arc::new(pool))
            .with_disk_manager_builder(DiskManagerBuilder::default().with_mode(disk))
            .build_arc()?;
        Ok(Self { session, runtime, memory: memory.clone(), clock: Clock::default() })
    }

    pub fn expr(&self, expr: &Expr, input: &DFSchema) -> SqlResult<Arc<dyn PhysicalExpr>> {
        create_physical_expr(expr, input, self.session.execution_props(), &PhysicalPlanningContext::default())
    }

    /// `logical` is already optimized, and bound to this engine's clock.
    pub(super) async fn compile(&self, logical: LogicalPlan) -> SqlResult<CompiledPlan> {
        let physical = self.physical(&logical).await?;
        Ok(CompiledPlan { physical: (!is_recursive(&logical)).then_some(physical), logical })
    }

    async fn physical(&self, logical: &LogicalPlan) -> SqlResult<Arc<dyn ExecutionPlan>> {
        DefaultPhysicalPlanner::default().create_physical_plan(logical, self.session.as_ref()).await
    }

    /// Runs `logical` once, with no bound on the size of its result.
    pub async fn stream(&self, logical: &LogicalPlan, leaves: LeafStreams) -> SqlResult<SendableRecordBatchStream> {
        execute_stream(self.physical(logical).await?, self.task(leaves, BATCH_ROWS))
    }

    /// As [`Self::stream`], for a plan that runs again and again. Its operators give `batch_rows` at a time.
    pub(super) async fn start(
        &self,
        compiled: &CompiledPlan,
        leaves: LeafStreams,
        batch_rows: usize,
    ) -> SqlResult<RowStream> {
        let plan = match &compiled.physical {
            Some(plan) => reset_plan_states(plan.clone())?,
            None => self.physical(&compiled.logical).await?,
        };
        // One partition after another, so that the branches of a UNION come out in the same order every time.
        let (partitions, task) =
            (stream::iter(0..plan.output_partitioning().partition_count()), self.task(leaves, batch_rows));
        Ok(partitions.map(move |partition| plan.execute(partition, task.clone())).try_flatten().boxed())
    }

    /// All the result of a plan that reads only tables.
    pub(super) async fn run(&self, compiled: &CompiledPlan, tables: &Tables) -> SqlResult<Vec<RecordBatch>> {
        let mut rows = self.start(compiled, table_streams(tables), BATCH_ROWS).await?;
        let (mut batches, mut reservation) = (Vec::new(), self.memory.reserve("the rows of a joined table"));
        while let Some(batch) = rows.try_next().await? {
            reservation.displace(reservation.bytes() + used_bytes(batch.columns()) as u64).map_err(carry)?;
            batches.push(batch);
        }
        Ok(batches)
    }

    fn task(&self, leaves: LeafStreams, batch_rows: usize) -> Arc<TaskContext> {
        let mut config = self.session.config().clone().with_batch_size(batch_rows).with_extension(Arc::new(leaves));
        let for_merging = &mut config.options_mut().execution.sort_spill_reservation_bytes;
        *for_merging = (*for_merging).min((self.memory.limit() / 16) as usize);
        Arc::new(TaskContext::default().with_session_config(config).with_runtime(self.runtime.clone()))
    }
}

pub(super) fn table_streams(tables: &Tables) -> LeafStreams {
    let tables = tables.clone();
    LeafStreams(Box::new(move |leaf| {
        let rows = if let LeafInput::Table(name) = leaf { tables.get(name) } else { None };
        stream::iter(rows.map(|rows| rows.to_vec()).unwrap_or_default()).map(Ok).boxed()
    }))
}
