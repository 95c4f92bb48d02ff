//! INTERSECT ALL and EXCEPT ALL. DataFusion joins them as if any copy of a row matched all others, so the copies are
//! numbered first.

use std::sync::Arc;

use datafusion::common::tree_node::Transformed;
use datafusion::common::{JoinType, NullEquality};
use datafusion::logical_expr::{Distinct, Expr, Join, LogicalPlan, Window, col};

use super::named_as;
use super::ranks::numbered;
use crate::error::SqlResult;
use crate::exprs::columns_of;

const COPY: [&str; 2] = ["__left_copy", "__right_copy"];

/// Whether [`counted`] made this OVER.
pub(crate) fn numbers_copies(window: &Window) -> bool {
    matches!(&window.window_expr[0], Expr::Alias(alias) if COPY.contains(&alias.name.as_str()))
}

pub(super) fn counted(node: LogicalPlan) -> SqlResult<Transformed<LogicalPlan>> {
    match node {
        LogicalPlan::Join(join) if counts_copies(&join) => of_numbered_copies(join).map(Transformed::yes),
        other => Ok(Transformed::no(other)),
    }
}

/// Only a set operation is planned as a join in which nulls are equal.
fn counts_copies(join: &Join) -> bool {
    matches!(join.join_type, JoinType::LeftSemi | JoinType::LeftAnti)
        && join.null_equality == NullEquality::NullEqualsNull
        && !matches!(*join.left, LogicalPlan::Distinct(Distinct::All(_)))
}

fn of_numbered_copies(join: Join) -> SqlResult<LogicalPlan> {
    let Join { left, right, mut on, filter, join_type, join_constraint, null_equality, schema, .. } = join;
    let (left_keys, right_keys) = on.iter().cloned().unzip();
    let left = Arc::new(numbered(left, left_keys, Vec::new(), COPY[0])?);
    let right = Arc::new(numbered(right, right_keys, Vec::new(), COPY[1])?);
    on.push((col(COPY[0]), col(COPY[1])));
    let join = Join::try_new(left, right, on, filter, join_type, join_constraint, null_equality, false)?;
    named_as(&schema, columns_of(&schema), LogicalPlan::Join(join))
}
