//! DataFusion puts one alias on all the columns of a subquery, and a condition then reads the first that has its name.

use std::collections::BTreeSet;

use datafusion::common::alias::AliasGenerator;
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::common::{Column, DFSchema};
use datafusion::logical_expr::{Expr, LogicalPlan};

use super::{correlations, keys};
use crate::error::SqlResult;

/// Renames each column that is compared with the outer row, if another would be taken for it.
pub(super) fn told_apart(node: LogicalPlan, names: &AliasGenerator) -> SqlResult<Transformed<LogicalPlan>> {
    let LogicalPlan::Subquery(subquery) = &node else { return Ok(Transformed::no(node)) };
    let mut shared = BTreeSet::new();
    compared_under_alias(&subquery.subquery, &mut shared);
    let pick = |condition: &Expr, _: &DFSchema| {
        let columns = BTreeSet::from_iter(condition.column_refs());
        columns.into_iter().filter(|column| shared.contains(&column.name)).cloned().map(Expr::Column).collect()
    };
    node.map_children(|rows| keys::as_columns(rows, &pick, names))
}

/// As [`compared`], and adds to `shared` the names that an alias on `plan` would confuse.
fn compared_under_alias(plan: &LogicalPlan, shared: &mut BTreeSet<String>) -> Vec<Column> {
    let (selected, columns) = (plan.schema().columns(), compared(plan, shared));
    let is_first = |own: &Column| selected.iter().chain(&columns).find(|other| other.name == own.name) == Some(own);
    shared.extend(columns.iter().filter(|column| !is_first(column)).map(|column| column.name.clone()));
    columns
}

/// The columns that are compared with the outer row, as they are named above `plan`.
fn compared(plan: &LogicalPlan, shared: &mut BTreeSet<String>) -> Vec<Column> {
    match plan {
        LogicalPlan::Subquery(_) => Vec::new(),
        LogicalPlan::SubqueryAlias(alias) => {
            let columns = compared_under_alias(&alias.input, shared);
            columns.iter().map(|column| column.with_relation(alias.alias.clone())).collect()
        }
        _ => {
            let own = correlations(plan).into_iter().flat_map(Expr::column_refs).cloned();
            own.chain(plan.inputs().into_iter().flat_map(|input| compared(input, shared))).collect()
        }
    }
}
