//! Committed state as tables that a user can query: one for each operator, read a range of keys at a time.

use std::collections::BTreeMap;
use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::datatypes::{Field, Schema, SchemaRef};
use datafusion::logical_expr::{Expr, LogicalPlan};
use futures::stream::{self, BoxStream};
use futures::{StreamExt, TryStreamExt};
use tranche_columnar::SpillFile;
use tranche_common::job::{Mode, Order};
use tranche_common::{BatchClock, MemoryBudget, Result, ShardSet, StageId};

use crate::error::{SqlResult, at_run_time};
use crate::input::QueryInput;
use crate::operators::with_exact_sums;
use crate::plan::{QueryPlan, Stage};
use crate::run::BatchEngine;
use crate::sql::diagnostics::bad_sql;
use crate::sql::digits::Literals;
use crate::sql::leaf::{Leaf, LeafInput, LeafStreams};
use crate::sql::optimizer::PlanOptimizer;
use crate::sql::{self, Hops};
use crate::state::{KeyedStage, LogFile, StateScan};

const RANGE_BYTES: u64 = 32 << 20;

#[derive(Clone, Debug)]
pub struct StateTable {
    /// The kind of operator and its stage, such as `aggregate_1`.
    pub name: String,
    pub stage: StageId,
    /// What the operator computes, in the words of `tranche check`.
    pub operator: String,
    pub schema: SchemaRef,
}

pub(crate) fn list(plan: &QueryPlan) -> Vec<StateTable> {
    let table = |stage: &Stage| {
        let operator = stage.stateful_operator()?;
        let schema =
            operator.shown_schema().unwrap_or_else(|| as_the_query_names(stage, operator.output().labelled_fields()));
        let kind = operator.signature().operator;
        // A join goes on to name its sources.
        let kind =
            kind.split(" of ").next().unwrap_or_default().replace(|letter: char| !letter.is_ascii_alphanumeric(), "_");
        let name = format!("{kind}_{}", stage.id);
        Some(StateTable { name, stage: stage.id, operator: operator.describe(), schema: with_distinct_names(&schema) })
    };
    plan.stages.iter().filter_map(table).collect()
}

pub(crate) async fn query(
    plan: &QueryPlan,
    sql: &str,
    mut logs: BTreeMap<StageId, Vec<LogFile>>,
    clock: BatchClock,
    memory: &MemoryBudget,
) -> Result<(SchemaRef, BoxStream<'static, Result<RecordBatch>>)> {
    let (tables, mut readings) = (list(plan), BTreeMap::new());
    for table in &tables {
        let keyed = plan.stages.get(table.stage).and_then(|stage| plan.keyed_stage(stage, memory));
        let files = logs.remove(&table.stage).unwrap_or_default();
        readings.extend(keyed.map(|keyed| (LeafInput::Table(table.name.clone()), (keyed, files))));
    }
    let input = QueryInput {
        sql: sql.to_owned(),
        views: Vec::new(),
        mode: Mode::PerBatch,
        order: Order::Partition,
        dialect: Default::default(),
        shards: plan.shards,
        state_ttl: None,
        sources: Vec::new(),
        tables: tables.into_iter().map(|table| (table.name, table.schema)).collect(),
        functions: plan.functions.clone(),
        sink_key: Vec::new(),
        may_have_float_keys: false,
    };
    let streams = LeafStreams(Box::new(move |leaf| match readings.get(leaf) {
        Some((keyed, files)) => read(keyed.clone(), files.clone(), clock),
        None => stream::empty().boxed(),
    }));
    let start = async {
        let session = sql::session(&input, Hops::Expanded)?;
        let optimizer =
            PlanOptimizer { session: &session, registered: &input.functions, literals: Some(Literals::of(sql)) };
        let logical = optimizer.plan(sql::analyze(&session, &input).await?)?;
        let engine = BatchEngine::new(Arc::new(session), memory, Some(SpillFile::default()))?;
        engine.clock.set(clock.time);
        let logical = engine.clock.bind(&with_exact_sums(&logical)?)?;
        engine.stream(&logical, streams).await
    };
    let rows = start.await.map_err(|error| bad_sql(&input, &error))?;
    Ok((rows.schema(), rows.map_err(at_run_time).boxed()))
}

fn read(keyed: KeyedStage, files: Vec<LogFile>, clock: BatchClock) -> BoxStream<'static, SqlResult<RecordBatch>> {
    let (shards, target) = (ShardSet::all(keyed.shard_count), RANGE_BYTES.min(keyed.memory.limit() / 8));
    let ranges = stream::try_unfold(StateScan::new(keyed, files, shards, clock, target), |mut scan| async move {
        SqlResult::Ok(scan.next_rows().await?.map(|rows| (stream::iter(rows).map(SqlResult::Ok), scan)))
    });
    ranges.try_flatten().boxed()
}

/// The `fields` of an operator's output, with each column under the last name that the stage passes it on by.
fn as_the_query_names(stage: &Stage, mut fields: Vec<Field>) -> SchemaRef {
    for route in stage.routes.iter().rev() {
        follow(stage, &route.branch.plan, &mut fields);
    }
    Arc::new(Schema::new(fields))
}

/// For each column of `node`, the column of the operator's output that it passes on, which takes its name.
fn follow(stage: &Stage, node: &LogicalPlan, fields: &mut [Field]) -> Vec<Option<usize>> {
    let inputs: Vec<_> = node.inputs().into_iter().map(|input| follow(stage, input, fields)).collect();
    let width = node.schema().fields().len();
    let columns = match node {
        LogicalPlan::TableScan(scan) if Leaf::of(node).is_some_and(|leaf| stage.gives(&leaf.input)) => {
            scan.projection.clone().unwrap_or_else(|| (0..width).collect()).into_iter().map(Some).collect()
        }
        LogicalPlan::Projection(projection) => {
            let source = |expr: &Expr| {
                let expr = expr.clone().unalias_nested().data;
                inputs[0][projection.input.schema().maybe_index_of_column(expr.try_as_col()?)?]
            };
            projection.expr.iter().map(source).collect()
        }
        LogicalPlan::Filter(_) | LogicalPlan::SubqueryAlias(_) => inputs.concat(),
        LogicalPlan::Union(_) => (0..width).map(|column| inputs.iter().find_map(|input| input[column])).collect(),
        LogicalPlan::Join(_) if inputs.concat().len() == width => inputs.concat(),
        _ => vec![None; width],
    };
    for (column, named) in columns.iter().zip(node.schema().fields()).rev() {
        let is_the_planners = inputs.is_empty() || named.name().starts_with("__");
        if let Some(field) = column.filter(|_| !is_the_planners).and_then(|at| fields.get_mut(at)) {
            field.set_name(named.name());
        }
    }
    columns
}

fn with_distinct_names(schema: &Schema) -> SchemaRef {
    let mut fields: Vec<Field> = Vec::new();
    for field in schema.fields() {
        let mut names = (1..).map(|n| if n == 1 { field.name().clone() } else { format!("{}_{n}", field.name()) });
        let name = names.find(|name| fields.iter().all(|known| known.name() != name)).unwrap_or_default();
        fields.push(Field::new(name, field.data_type().clone(), true));
    }
    Arc::new(Schema::new(fields))
}
