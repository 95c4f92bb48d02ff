//! Uses of time that would run, and give other rows than they do in Spark or Flink.

use arrow::datatypes::DataType;
use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::logical_expr::{Expr, LogicalPlan};
use tranche_common::job::{Dialect, Mode};

use crate::QueryInput;
use crate::error::{SqlResult, refusal};
use crate::sql::lineage::{ColumnRole, TimeBase};
use crate::sql::trace::Scope;

/// `plan` is an output's query, as it was written.
pub(crate) fn check(plan: &LogicalPlan, input: &QueryInput) -> SqlResult<()> {
    if input.mode == Mode::Changelog {
        plan.apply_with_subqueries(|node| check_order(node).map(|()| TreeNodeRecursion::Continue))?;
    }
    let zoneless = plan.schema().fields().iter().find(|column| has_no_zone(column.data_type()));
    match zoneless.filter(|_| input.dialect == Dialect::Spark) {
        Some(column) => Err(refusal(
            column.name(),
            format!("the column {} has a TIMESTAMP_NTZ, which a sink would take for a time in UTC", column.name()),
            "CAST it AS STRING for the clock's reading, or AS TIMESTAMP if it is in UTC",
        )),
        None => Ok(()),
    }
}

fn has_no_zone(of: &DataType) -> bool {
    match of {
        DataType::List(item) | DataType::Map(item, _) => has_no_zone(item.data_type()),
        DataType::Struct(members) => members.iter().any(|member| has_no_zone(member.data_type())),
        other => matches!(other, DataType::Timestamp(_, None)),
    }
}

/// Flink's order by processing time is the order of arrival.
fn check_order(node: &LogicalPlan) -> SqlResult<()> {
    let LogicalPlan::Window(window) = node else { return Ok(()) };
    let scope = Scope::over(node.inputs())?;
    for call in &window.window_expr {
        let Expr::WindowFunction(call) = call.clone().unalias_nested().data else { continue };
        let keys = scope.trace_all(call.params.order_by.iter().map(|key| &key.expr))?;
        if !keys.is_empty() && keys.iter().all(|key| key.role == ColumnRole::Time(TimeBase::Batch)) {
            return Err(refusal(
                "order",
                "all rows of a batch have the same processing time, so it does not say which came first",
                "add \"offset\" to the source's metadata, and ORDER BY _offset if a key keeps to one partition; or by an event time",
            ));
        }
    }
    Ok(())
}
