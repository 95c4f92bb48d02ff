//! The greatest rank that the rest of a query lets through.

use std::collections::BTreeMap;

use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode, TreeNodeRecursion};
use datafusion::common::{Column, JoinType};
use datafusion::logical_expr::utils::{conjunction, split_conjunction};
use datafusion::logical_expr::{Expr, Filter, LogicalPlan, Operator, lit};

use crate::error::SqlResult;
use crate::operators::interface::OperatorSite;
use crate::sql::changing::upper_bound;
use crate::sql::flow::flowing_leaves;
use crate::sql::leaf::{Leaf, LeafInput};
use crate::sql::system_time;
use crate::sql::trace::Scope;
use crate::sql::usage::{columns_used, first_columns};

/// By column, the value above which a row cannot show in the result.
type Bounds = BTreeMap<usize, i64>;

/// Absent if some use of the operator's rows has no bound on this `column` of its output.
pub(super) fn of(site: &OperatorSite, column: usize) -> Option<i64> {
    let mut uses = Vec::new();
    visit(site.above, Bounds::new(), &site.leaf.input, &mut uses);
    let is_in_no_subquery =
        flowing_leaves(site.above).iter().filter(|leaf| leaf.input == site.leaf.input).count() == uses.len();
    let bounds: Option<Vec<i64>> = uses.iter().map(|bounds| bounds.get(&column).copied()).collect();
    bounds.filter(|_| is_in_no_subquery)?.into_iter().max()
}

/// Whether the rank in `column` is needed for more than keeping it at or below `most`. If not, 1 can stand for it, and
/// the rows whose ranks only shift do not change.
pub(super) fn is_read_otherwise(site: &OperatorSite, column: usize, most: i64) -> SqlResult<bool> {
    let rank = site.leaf.lineage[column].meaning.text()?;
    let without_bounds = |node: LogicalPlan| {
        let LogicalPlan::Filter(Filter { predicate, input, .. }) = &node else { return Ok(Transformed::no(node)) };
        let scope = Scope::over([input.as_ref()])?;
        let is_the_bound = |part: &&Expr| {
            let has_no_floor =
                matches!(part, Expr::BinaryExpr(comparison) if comparison.op != Operator::Eq || most == 1);
            let Some((column, bound)) = upper_bound(part).filter(|_| has_no_floor) else { return false };
            let meaning = scope.trace(&Expr::Column(column.clone())).and_then(|of| of.meaning.text());
            bound == most && meaning.is_ok_and(|meaning| meaning == rank)
        };
        let rest = conjunction(split_conjunction(predicate).into_iter().filter(|part| !is_the_bound(part)).cloned());
        Ok(Transformed::new(
            LogicalPlan::Filter(Filter::try_new(rest.unwrap_or(lit(true)), input.clone())?),
            true,
            TreeNodeRecursion::Continue,
        ))
    };
    Ok(columns_used(&site.above.clone().transform_up(without_bounds).data()?, &site.leaf.input).contains(&column))
}

fn visit(node: &LogicalPlan, bounds: Bounds, leaf: &LeafInput, uses: &mut Vec<Bounds>) {
    if Leaf::of(node).is_some_and(|scanned| scanned.input == *leaf) {
        return uses.push(bounds);
    }
    for (place, input) in node.inputs().into_iter().enumerate() {
        let mut own = Bounds::new();
        for (column, most) in bounds_of_input(node, &bounds, place, input) {
            own.entry(column).and_modify(|known| *known = most.min(*known)).or_insert(most);
        }
        visit(input, own, leaf, uses);
    }
}

fn bounds_of_input(node: &LogicalPlan, bounds: &Bounds, place: usize, input: &LogicalPlan) -> Vec<(usize, i64)> {
    let index = |column: &Column| input.schema().maybe_index_of_column(column);
    let stated = |condition: Option<&Expr>| {
        let parts = condition.into_iter().flat_map(split_conjunction).filter_map(upper_bound);
        Vec::from_iter(parts.filter_map(|(column, most)| Some((index(column)?, most))))
    };
    let passed = |first: usize| {
        let own = bounds.range(first..first + input.schema().fields().len());
        Vec::from_iter(own.map(|(column, &most)| (column - first, most)))
    };
    match node {
        LogicalPlan::Projection(projection) => {
            let source = |column: usize| index(projection.expr[column].clone().unalias_nested().data.try_as_col()?);
            bounds.iter().filter_map(|(&column, &most)| Some((source(column)?, most))).collect()
        }
        LogicalPlan::SubqueryAlias(_) | LogicalPlan::Union(_) | LogicalPlan::Sort(_) => passed(0),
        LogicalPlan::Filter(filter) => [passed(0), stated(Some(&filter.predicate))].concat(),
        LogicalPlan::Join(join) if !system_time::is_in(node) => {
            let is_preserved = match (join.join_type, place) {
                (JoinType::Inner, _) => None,
                (JoinType::Left | JoinType::LeftSemi | JoinType::LeftAnti | JoinType::LeftMark, _) => Some(place == 0),
                (JoinType::Right, _) => Some(place == 1),
                _ => return Vec::new(),
            };
            let from_above = first_columns(join.join_type, &join.left)[place].filter(|_| is_preserved != Some(false));
            [
                from_above.map(passed).unwrap_or_default(),
                stated(join.filter.as_ref().filter(|_| is_preserved != Some(true))),
            ]
            .concat()
        }
        _ => Vec::new(),
    }
}
