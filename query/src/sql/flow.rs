//! Which parts of a plan can take the stream a chunk at a time, each row on its own.

use std::collections::BTreeSet;
use std::sync::Arc;

use datafusion::common::tree_node::{TreeNode, TreeNodeRecursion};
use datafusion::datasource::cte_worktable::CteWorkTable;
use datafusion::datasource::source_as_provider;
use datafusion::logical_expr::{Expr, Join, JoinType, LogicalPlan};

use super::leaf::{Leaf, LeafInput};

/// Whether `test` holds for a node of the plan or of one of its subqueries.
pub(crate) fn any_node(plan: &LogicalPlan, mut test: impl FnMut(&LogicalPlan) -> bool) -> bool {
    let visit = |node: &LogicalPlan| Ok(if test(node) { TreeNodeRecursion::Stop } else { TreeNodeRecursion::Continue });
    plan.apply_with_subqueries(visit).is_ok_and(|outcome| outcome == TreeNodeRecursion::Stop)
}

/// Whether `test` holds for a part of one of this node's own expressions.
pub(crate) fn any_expr(node: &LogicalPlan, mut test: impl FnMut(&Expr) -> bool) -> bool {
    node.expressions().iter().any(|expr| expr.exists(|part| Ok(test(part))).unwrap_or(false))
}

/// Whether the plan reads rows that differ from batch to batch.
pub(crate) fn flows(plan: &LogicalPlan) -> bool {
    any_node(plan, |node| Leaf::of(node).is_some_and(|leaf| leaf.flows()))
}

/// Each leaf that [`flows`], as often as the plan scans it.
pub(crate) fn flowing_leaves(plan: &LogicalPlan) -> Vec<Arc<Leaf>> {
    let mut leaves = Vec::new();
    any_node(plan, |node| {
        leaves.extend(Leaf::of(node).filter(|leaf| leaf.flows()));
        false
    });
    leaves
}

/// The columns of `input` that the plans read, in ascending order. Absent if none of them scans it.
pub(crate) fn columns_scanned<'a>(
    plans: impl IntoIterator<Item = &'a LogicalPlan>,
    input: &LeafInput,
) -> Option<Vec<usize>> {
    let mut columns: Option<BTreeSet<usize>> = None;
    for plan in plans {
        any_node(plan, |node| {
            if let (LogicalPlan::TableScan(scan), Some(leaf)) = (node, Leaf::of(node))
                && leaf.input == *input
            {
                let all = || (0..leaf.schema.fields().len()).collect();
                columns.get_or_insert_default().extend(scan.projection.clone().unwrap_or_else(all));
            }
            false
        });
    }
    columns.map(Vec::from_iter)
}

/// The names of the sources that the plan's rows come from.
pub(crate) fn sources_of(plan: &LogicalPlan) -> BTreeSet<String> {
    flowing_leaves(plan).iter().flat_map(|leaf| leaf.sources.clone()).collect()
}

/// Whether the node is a join with a stream on both sides.
pub(crate) fn joins_streams(node: &LogicalPlan) -> bool {
    matches!(node, LogicalPlan::Join(_) | LogicalPlan::AsOfJoin(_)) && node.inputs().into_iter().all(flows)
}

pub(crate) fn is_recursive(plan: &LogicalPlan) -> bool {
    any_node(plan, |node| matches!(node, LogicalPlan::RecursiveQuery(_)))
}

/// Whether the plan can be computed on its own, from tables alone.
pub(crate) fn is_fixed(plan: &LogicalPlan) -> bool {
    let is_work_table = |node: &LogicalPlan| {
        let LogicalPlan::TableScan(scan) = node else { return false };
        source_as_provider(&scan.source).is_ok_and(|provider| provider.downcast_ref::<CteWorkTable>().is_some())
    };
    let is_lateral = matches!(plan, LogicalPlan::Subquery(_));
    !flows(plan) && !is_lateral && (!any_node(plan, is_work_table) || is_recursive(plan))
}

pub(crate) fn streams(plan: &LogicalPlan) -> bool {
    flows(plan) && node_streams(plan) && plan.inputs().into_iter().all(|input| !flows(input) || streams(input))
}

/// Whether this node would stream if its inputs did.
pub(crate) fn node_streams(node: &LogicalPlan) -> bool {
    let takes_rows_singly = match node {
        LogicalPlan::TableScan(_)
        | LogicalPlan::Projection(_)
        | LogicalPlan::Filter(_)
        | LogicalPlan::SubqueryAlias(_)
        | LogicalPlan::Unnest(_) => true,
        LogicalPlan::Union(union) => union.inputs.iter().all(|input| flows(input)),
        LogicalPlan::Join(join) => lookup(join).is_some(),
        _ => false,
    };
    takes_rows_singly && !any_expr(node, is_subquery)
}

pub(crate) fn has_subquery(expr: &Expr) -> bool {
    expr.exists(|part| Ok(is_subquery(part))).unwrap_or(true)
}

pub(crate) fn is_subquery(expr: &Expr) -> bool {
    matches!(
        expr,
        Expr::Exists(_)
            | Expr::InSubquery(_)
            | Expr::SetComparison(_)
            | Expr::ScalarSubquery(_)
            | Expr::OuterReferenceColumn(..)
    )
}

/// A join in which each row of the stream looks its matches up in a table.
pub(crate) struct Lookup<'a> {
    pub stream: &'a LogicalPlan,
    pub table: &'a LogicalPlan,
    pub stream_is_left: bool,
    /// As if the stream were on the left.
    pub kind: JoinType,
}

pub(crate) fn lookup(join: &Join) -> Option<Lookup<'_>> {
    let (left, right) = (join.left.as_ref(), join.right.as_ref());
    let lookup = if flows(left) {
        Lookup { stream: left, table: right, stream_is_left: true, kind: join.join_type }
    } else {
        Lookup { stream: right, table: left, stream_is_left: false, kind: join.join_type.swap() }
    };
    let follows_stream = matches!(
        lookup.kind,
        JoinType::Inner | JoinType::Left | JoinType::LeftSemi | JoinType::LeftAnti | JoinType::LeftMark
    );
    let has_simple_nulls = !join.null_aware || (join.on.len() == 1 && join.filter.is_none());
    (follows_stream && has_simple_nulls && is_fixed(lookup.table)).then_some(lookup)
}
