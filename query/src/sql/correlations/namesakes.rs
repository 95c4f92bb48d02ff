//! DataFusion puts one alias on all the columns of a subquery, and a condition then reads the first that has its name.
//! It also takes a second scan of a table for the one that a condition reads.

use std::collections::BTreeSet;

use datafusion::common::alias::AliasGenerator;
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::common::{Column, DFSchema};
use datafusion::logical_expr::{Expr, LogicalPlan};

use super::{correlations, in_scope, keys};
use crate::error::SqlResult;
use crate::sql::flow::any_node;

/// Renames each column that is compared with the outer row, if another would be taken for it.
pub(super) fn told_apart(node: LogicalPlan, names: &AliasGenerator) -> SqlResult<Transformed<LogicalPlan>> {
    let LogicalPlan::Subquery(subquery) = &node else { return Ok(Transformed::no(node)) };
    let mut shared = BTreeSet::new();
    compared_under_alias(&subquery.subquery, &mut shared);
    for filter in in_scope(&subquery.subquery).into_iter().filter(|node| !correlations(node).is_empty()) {
        let rows = filter.inputs()[0];
        if copies(rows, &subquery.subquery) > copies(rows, filter) {
            shared.extend(correlations(filter).into_iter().flat_map(Expr::column_refs).map(|own| own.name.clone()));
        }
    }
    if shared.is_empty() {
        return Ok(Transformed::no(node));
    }
    let pick = |condition: &Expr, _: &DFSchema| {
        let columns = BTreeSet::from_iter(condition.column_refs());
        columns.into_iter().filter(|column| shared.contains(&column.name)).cloned().map(Expr::Column).collect()
    };
    node.map_children(|rows| keys::as_columns(rows, &pick, names))
}

fn copies(rows: &LogicalPlan, within: &LogicalPlan) -> usize {
    let mut count = 0;
    any_node(within, |node| {
        count += usize::from(node == rows);
        false
    });
    count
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
