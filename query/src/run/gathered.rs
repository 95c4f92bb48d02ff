//! A plan that DataFusion runs over all of a batch's rows, in one lane.

use std::sync::Arc;

use arrow::datatypes::DataType;
use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode};
use datafusion::common::{Column, DFSchema};
use datafusion::logical_expr::{Expr, LogicalPlan, Projection, Window, cast};
use futures::{StreamExt, TryStreamExt, stream};
use tranche_columnar::{SpillFile, batch_bytes};
use tranche_common::MemoryBudget;

use super::engine::{BatchEngine, CompiledPlan, table_streams};
use super::stage::SLICE_BYTES;
use crate::batch::BATCH_ROWS;
use crate::error::{SqlResult, carry};
use crate::input::{Functions, ShuffledRows, Tables};
use crate::operators::picks_by_order;
use crate::plan::QueryPlan;
use crate::sql::flow::{any_expr, any_node};
use crate::sql::leaf::{LeafInput, LeafStreams, RowStream};

pub(super) struct Gathered {
    plan: CompiledPlan,
    engine: BatchEngine,
    may_spill: bool,
}

impl Gathered {
    /// `logical` is bound to its stage's clock. With `spill`, rows that tie may change places.
    pub async fn compile(
        query: &QueryPlan,
        logical: LogicalPlan,
        memory: &MemoryBudget,
        spill: Option<SpillFile>,
    ) -> SqlResult<Self> {
        let spill = spill.filter(|_| !aggregates_by_order(&logical, &query.functions));
        let may_spill = spill.is_some();
        let logical = if may_spill { logical.transform_up(over_plain_text).data()? } else { logical };
        let engine = BatchEngine::new(query.session.clone(), memory, spill)?;
        Ok(Self { plan: engine.compile(logical).await?, engine, may_spill })
    }

    pub async fn start(&self, input: Arc<dyn ShuffledRows>, tables: &Tables) -> SqlResult<RowStream> {
        // The order of rows that tie may follow the batch size.
        let first = if self.may_spill { input.parcel(0).transpose().map_err(carry)? } else { None };
        let fitting = first.and_then(|(_, rows)| (rows.num_rows() * SLICE_BYTES).checked_div(batch_bytes(&rows)));
        let (batch_rows, tables) = (fitting.unwrap_or(BATCH_ROWS).clamp(1, BATCH_ROWS), table_streams(tables));
        let leaves = move |leaf: &LeafInput| {
            let (&LeafInput::Channel(wanted), input) = (leaf, input.clone()) else { return tables.0(leaf) };
            let parcels = (0..).map_while(move |place| input.parcel(place));
            let own = parcels.filter(move |parcel| !matches!(parcel, Ok((channel, _)) if *channel != wanted));
            stream::iter(own).map_ok(|(_, rows)| rows).map_err(carry).boxed()
        };
        self.engine.start(&self.plan, LeafStreams(Box::new(leaves)), batch_rows).await
    }
}

/// Whether an aggregate may pick rows by the order in which they come. DataFusion does not keep that when it spills.
fn aggregates_by_order(plan: &LogicalPlan, functions: &Functions) -> bool {
    let picks = |expr: &Expr| {
        let Expr::AggregateFunction(call) = expr else { return false };
        picks_by_order(call.func.name()) || functions.aggregate.iter().any(|own| own.name() == call.func.name())
    };
    any_node(plan, |node| any_expr(node, picks))
}

/// Gives an OVER its text as plain strings. DataFusion joins each batch to the rows that it has kept, and as views those
/// would hold on to the text of all batches before.
fn over_plain_text(node: LogicalPlan) -> SqlResult<Transformed<LogicalPlan>> {
    let LogicalPlan::Window(Window { input, window_expr, schema }) = node else { return Ok(Transformed::no(node)) };
    let original = input.schema().clone();
    let is_view = |column: &Column| {
        original.qualified_field_from_column(column).is_ok_and(|(_, of)| *of.data_type() == DataType::Utf8View)
    };
    let as_view = |part: Expr| match part.try_as_col().is_some_and(is_view) {
        true => Ok(Transformed::yes(cast(part, DataType::Utf8View))),
        false => Ok(Transformed::no(part)),
    };
    let calls = window_expr.into_iter().map(|call| call.transform_up(as_view).data()).collect::<SqlResult<_>>()?;
    let plain = retyped(input, &original, |own| if *own == DataType::Utf8View { DataType::Utf8 } else { own.clone() })?;
    let over = LogicalPlan::Window(Window::try_new(calls, Arc::new(plain))?);
    retyped(Arc::new(over), &schema, DataType::clone).map(Transformed::yes)
}

/// The columns of `plan` under the names of `schema`, each with the type that `wanted` gives for its type there.
fn retyped(plan: Arc<LogicalPlan>, schema: &DFSchema, wanted: fn(&DataType) -> DataType) -> SqlResult<LogicalPlan> {
    let columns = plan.schema().iter().zip(schema.iter()).map(|(own, (qualifier, field))| {
        let (column, wanted) = (Expr::Column(own.into()), wanted(field.data_type()));
        let column = if *own.1.data_type() == wanted { column } else { cast(column, wanted) };
        column.alias_qualified(qualifier.cloned(), field.name())
    });
    Projection::try_new(columns.collect(), plan.clone()).map(LogicalPlan::Projection)
}
