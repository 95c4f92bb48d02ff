//! A subquery that stands for one value. DataFusion joins it in, so each further row of it would repeat the outer row.

use std::sync::Arc;

use arrow::array::AsArray;
use arrow::datatypes::{DataType, Int64Type};
use datafusion::common::ScalarValue;
use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode};
use datafusion::functions_aggregate::count::count_all_window;
use datafusion::logical_expr::{
    ColumnarValue, Expr, LogicalPlan, LogicalPlanBuilder, Subquery, Volatility, create_udf, ident,
};
use tranche_common::Error;

use super::dependencies::Dependencies;
use super::row_scope::RowScope;
use crate::error::{CORRECT_THE_TABLE, SqlResult, carry};
use crate::exprs::columns_of;

pub(super) const ONE_ROW: &str = "select an aggregate such as max(), or add ORDER BY ... LIMIT 1";
const ROWS: &str = "__subquery_rows";

pub(super) fn may_have_several_rows(of: &Subquery) -> bool {
    of.outer_ref_columns.is_empty() && !Dependencies::of(&of.subquery).is_key([])
}

/// Makes each subquery whose rows are all at hand fail if it has several. Those of a stream are refused elsewhere.
pub(super) fn checked(plan: LogicalPlan) -> SqlResult<LogicalPlan> {
    let check = |part: Expr| match part {
        Expr::ScalarSubquery(of) if RowScope::of(&of.subquery) == RowScope::Whole && may_have_several_rows(&of) => {
            let subquery = Arc::new(with_one_row(Arc::unwrap_or_clone(of.subquery))?);
            Ok(Transformed::yes(Expr::ScalarSubquery(Subquery { subquery, ..of })))
        }
        other => Ok(Transformed::no(other)),
    };
    plan.transform_up_with_subqueries(|node| node.map_expressions(|expr| expr.transform_up(check))).data()
}

/// The first limit bounds the work. The second keeps the outer query's filters from running before the check.
fn with_one_row(plan: LogicalPlan) -> SqlResult<LogicalPlan> {
    let columns = columns_of(plan.schema());
    let is_one =
        create_udf("is_one_row", vec![DataType::Int64], DataType::Boolean, Volatility::Immutable, Arc::new(is_one));
    let counted =
        LogicalPlanBuilder::from(plan).limit(0, Some(2))?.window([count_all_window().unalias().alias(ROWS)])?;
    counted.filter(is_one.call(vec![ident(ROWS)]))?.project(columns)?.limit(0, Some(2))?.build()
}

fn is_one(counts: &[ColumnarValue]) -> SqlResult<ColumnarValue> {
    if counts[0].to_array(1)?.as_primitive::<Int64Type>().iter().any(|rows| rows > Some(1)) {
        let error = Error::fatal("a subquery that stands for one value has several rows");
        return Err(carry(error.remedy(format!("{ONE_ROW}; or, if the rows are a [table]'s, {CORRECT_THE_TABLE}"))));
    }
    Ok(ColumnarValue::Scalar(ScalarValue::Boolean(Some(true))))
}
