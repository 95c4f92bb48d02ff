//! OVER on rows that arrive and leave anywhere in their key's order. The rows that a change can reach are computed as
//! they were and as they are, and those that differ come out.
//!
//! | module | job |
//! |---|---|
//! | `calls` | plans each function, and how far a change reaches in it |
//! | `refolded` | an aggregate that rows cannot leave, over a frame that moves |
//! | `stretches` | the rows around some changes |
//! | `store` | a batch's work |

mod calls;
mod refolded;
mod store;
mod stretches;

use std::sync::Arc;

use arrow::array::RecordBatch;
use datafusion::common::internal_err;
use datafusion::logical_expr::LogicalPlan;
use tranche_common::StateSignature;

use self::calls::{Functions, over_columns};
use self::store::ChangingStore;
use super::call_in;
use crate::error::SqlResult;
use crate::operators::interface::{
    Claim, KeyedLayout, Operator, OperatorClock, OperatorPlanner, OperatorSite, OutputLayout, PlanContext,
    PlannedOperator, Port, ShuffleWriter, Store, Timing,
};
use crate::operators::shared::grouping::all_columns;
use crate::operators::shared::sets::{ChangeWriter, Mark, SetsSpec, SortedRows};
use crate::sql::row_scope::RowScope;
use crate::sql::usage::columns_used;

/// Cheap to clone.
#[derive(Clone, Debug)]
pub(crate) struct ChangingOver(Arc<ChangingSpec>);

#[derive(Debug)]
struct ChangingSpec {
    port: Port,
    sets: Arc<SetsSpec>,
    functions: Functions,
    /// From the keys, the values, and then the functions.
    output: OutputLayout,
    signature: StateSignature,
}

impl OperatorPlanner for ChangingOver {
    fn claim(node: &LogicalPlan, context: &PlanContext) -> SqlResult<Option<Claim>> {
        Ok((context.is_changelog() && matches!(node, LogicalPlan::Window(_))).then_some(Claim::Required))
    }

    fn plan(site: OperatorSite, _: &PlanContext) -> SqlResult<PlannedOperator> {
        let LogicalPlan::Window(window) = site.node else {
            return internal_err!("{} has no OVER", site.node.display());
        };
        let (first, used) = (&call_in(&window.window_expr[0])?.params, columns_used(site.above, &site.leaf.input));
        let mut rows = SortedRows::new(&window.input, &first.partition_by, &first.order_by)?;
        let order = rows.columns.keys().len()..rows.columns.exprs().len();
        let calls = window.window_expr.iter().map(|call| over_columns(call_in(call)?, &mut rows.columns));
        let calls = calls.collect::<SqlResult<Vec<_>>>()?;
        let place = |(place, column)| used.contains(&place).then(|| rows.columns.place_for(column));
        let mut sources = Vec::from_iter(all_columns(&window.input).into_iter().enumerate().map(place));
        sources.extend((rows.columns.exprs().len()..).take(calls.len()).map(Some));

        let functions = Functions::new(calls, &rows.columns.schema()?, order)?;
        let mark = if functions.reach.span.is_some() { Mark::FirstValue } else { Mark::Nothing };
        let (input, port, sets, signature) = rows.finish("changing over", mark, false)?;
        let output = OutputLayout::of_rows(&site.leaf.schema, sources, &site.leaf.lineage)?;
        let operator = Self(Arc::new(ChangingSpec { port, sets, functions, output, signature }));
        Ok(PlannedOperator::new(Arc::new(operator), vec![input], RowScope::Changes, false))
    }
}

impl Operator for ChangingOver {
    fn ports(&self) -> &[Port] {
        std::slice::from_ref(&self.0.port)
    }

    fn output(&self) -> &OutputLayout {
        &self.0.output
    }

    fn gives_weights(&self) -> bool {
        true
    }

    fn logs(&self) -> &[KeyedLayout] {
        &self.0.sets.logs
    }

    fn retention(&self) -> String {
        "each row for good, unless it is taken back".to_owned()
    }

    fn signature(&self) -> StateSignature {
        self.0.signature.clone()
    }

    fn describe_shuffle(&self) -> &'static str {
        if self.0.sets.keys.is_empty() { "gather" } else { "shuffle by key" }
    }

    fn timing(&self) -> Option<Timing> {
        None
    }

    fn show_state(&self, logged: &RecordBatch, _: OperatorClock) -> SqlResult<RecordBatch> {
        self.0.sets.show(&[""], logged)
    }

    fn writer(&self, _: u32, _: OperatorClock) -> Box<dyn ShuffleWriter> {
        Box::new(ChangeWriter::new(&self.0.port, None))
    }

    fn store(&self) -> SqlResult<Box<dyn Store>> {
        Ok(Box::new(ChangingStore::new(&self.0)?))
    }
}
