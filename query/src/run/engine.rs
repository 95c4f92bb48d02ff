//! DataFusion's own execution, for the parts of a query that see all their rows at once.

use std::fmt;
use std::sync::Arc;

use arrow::array::RecordBatch;
use datafusion::common::DFSchema;
use datafusion::execution::disk_manager::{DiskManagerBuilder, DiskManagerMode};
use datafusion::execution::memory_pool::{MemoryPool, MemoryReservation};
use datafusion::execution::runtime_env::{RuntimeEnv, RuntimeEnvBuilder};
use datafusion::execution::{SendableRecordBatchStream, SessionState, TaskContext};
use datafusion::logical_expr::physical_planning_context::PhysicalPlanningContext;
use datafusion::logical_expr::{Expr, LogicalPlan};
use datafusion::physical_expr::{PhysicalExpr, create_physical_expr};
use datafusion::physical_plan::execution_plan::reset_plan_states;
use datafusion::physical_plan::{ExecutionPlan, ExecutionPlanProperties, execute_stream};
use datafusion::physical_planner::{DefaultPhysicalPlanner, PhysicalPlanner};
use futures::TryStreamExt;
use parking_lot::Mutex;
use tranche_columnar::used_bytes;
use tranche_common::{MemoryBudget, Reservation};

use crate::Tables;
use crate::error::{SqlResult, carry};
use crate::functions::clock::Clock;
use crate::sql::flow::is_recursive;
use crate::sql::leaf::{LeafBatches, LeafInput, LeafStreams};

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
    pub fn new(session: Arc<SessionState>, memory: &MemoryBudget) -> SqlResult<Self> {
        let pool = BudgetPool(Mutex::new((memory.reserve("the query's sorts, joins and groups"), 0)));
        let runtime = RuntimeEnvBuilder::new()
            .with_memory_pool(Arc::new(pool))
            .with_disk_manager_builder(DiskManagerBuilder::default().with_mode(DiskManagerMode::Disabled))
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
        let config = self.session.config().clone().with_extension(Arc::new(leaves));
        let task = TaskContext::default().with_session_config(config).with_runtime(self.runtime.clone());
        execute_stream(self.physical(logical).await?, Arc::new(task))
    }

    pub(super) async fn run(&self, compiled: &CompiledPlan, leaves: LeafBatches) -> SqlResult<Vec<RecordBatch>> {
        let plan = match &compiled.physical {
            Some(plan) => reset_plan_states(plan.clone())?,
            None => self.physical(&compiled.logical).await?,
        };
        let config = self.session.config().clone().with_extension(Arc::new(leaves));
        let task = Arc::new(TaskContext::default().with_session_config(config).with_runtime(self.runtime.clone()));
        // One partition after another, so that the branches of a UNION come out in the same order every time.
        let (mut batches, mut reservation) =
            (Vec::new(), self.memory.reserve("the result of the query's sorts and joins"));
        for partition in 0..plan.output_partitioning().partition_count() {
            let mut stream = plan.execute(partition, task.clone())?;
            while let Some(batch) = stream.try_next().await? {
                reservation.resize(reservation.bytes() + used_bytes(batch.columns()) as u64).map_err(carry)?;
                batches.push(batch);
            }
        }
        Ok(batches)
    }
}

pub(super) fn table_batches(tables: &Tables) -> LeafBatches {
    LeafBatches(tables.iter().map(|(name, rows)| (LeafInput::Table(name.clone()), rows.clone())).collect())
}

/// Charges DataFusion's operators to `--memory`. It holds the reservation, and the bytes that they say they use.
#[derive(Debug)]
struct BudgetPool(Mutex<(Reservation, usize)>);

impl fmt::Display for BudgetPool {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str(self.name())
    }
}

impl MemoryPool for BudgetPool {
    fn name(&self) -> &str {
        "--memory"
    }

    fn grow(&self, _: &MemoryReservation, additional: usize) {
        let (reservation, used) = &mut *self.0.lock();
        *used += additional;
        // This call may not fail. The next `try_grow` will ask for these bytes too.
        let _ = reservation.resize(*used as u64);
    }

    fn shrink(&self, _: &MemoryReservation, freed: usize) {
        let (reservation, used) = &mut *self.0.lock();
        *used = used.saturating_sub(freed);
        let _ = reservation.resize(*used as u64);
    }

    fn try_grow(&self, _: &MemoryReservation, additional: usize) -> SqlResult<()> {
        let (reservation, used) = &mut *self.0.lock();
        reservation.resize((*used + additional) as u64).map_err(carry)?;
        *used += additional;
        Ok(())
    }

    fn reserved(&self) -> usize {
        self.0.lock().1
    }
}
