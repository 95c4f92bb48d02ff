//! The column that `USING` or `NATURAL` makes of two. In an outer join it is that of whichever side has the row.
//!
//! DataFusion has no such column. It takes a bare name for the left side's, and `*` for that of the table whose name sorts
//! first. So the join is given one, which comes first in both orders. An empty join on top tells DataFusion that it stands
//! for the others, and is removed once the query is planned.

use std::sync::Arc;

use datafusion::common::tree_node::{Transformed, TransformedResult};
use datafusion::common::{Column, NullEquality, TableReference};
use datafusion::functions::core::expr_fn::coalesce;
use datafusion::logical_expr::planner::{PlannedRelation, RelationPlanner, RelationPlannerContext, RelationPlanning};
use datafusion::logical_expr::{Expr, Join, JoinConstraint, JoinType, LogicalPlan, LogicalPlanBuilder};
use datafusion::sql::sqlparser::ast::{self, JoinOperator, SelectItem, SetExpr, TableFactor, TableWithJoins};
use tranche_syntax::{SyntaxTree, SyntaxVisitor, rewritten};

use crate::error::{SqlResult, refusal};

/// The table that a merged column belongs to.
const MERGED: &str = "#using";

/// Puts two pairs of parentheses around each join whose column DataFusion would get wrong, or refuse in `WHERE`.
pub(super) fn mark(query: &mut SyntaxTree) -> SqlResult<()> {
    query.walk(&mut MarkJoins)
}

struct MarkJoins;

impl SyntaxVisitor for MarkJoins {
    fn leave_query(&mut self, query: &mut ast::Query) -> SqlResult<()> {
        let mut bodies = vec![&mut *query.body];
        while let Some(body) = bodies.pop() {
            match body {
                SetExpr::Select(select) => mark_select(select)?,
                SetExpr::SetOperation { left, right, .. } => bodies.extend([&mut **left, &mut **right]),
                _ => {}
            }
        }
        Ok(())
    }
}

fn mark_select(select: &mut ast::Select) -> SqlResult<()> {
    let mut keys = QualifyKeys::default();
    for join in select.from.iter().flat_map(|from| &from.joins) {
        if let Some((_, ast::JoinConstraint::Using(names))) = merging(join) {
            keys.names.extend(names.iter().filter_map(|name| Some(name.0.first()?.as_ident()?.value.clone())));
        }
    }
    if let Some(condition) = select.selection.as_mut().filter(|_| !keys.names.is_empty()) {
        *condition = rewritten(condition, &mut keys)?;
    }
    let has_star =
        select.projection.is_empty() || select.projection.iter().any(|item| matches!(item, SelectItem::Wildcard(_)));
    let is_needed = |kind| keys.is_used || kind == JoinType::Left && has_star || !is_left_whole(kind);
    for from in &mut select.from {
        mark_joins(from, &is_needed);
    }
    Ok(())
}

fn is_left_whole(kind: JoinType) -> bool {
    matches!(kind, JoinType::Inner | JoinType::Left)
}

/// Gives whether it marked any. Once one is marked all later ones are, since they meet its column.
fn mark_joins(from: &mut TableWithJoins, is_needed: &dyn Fn(JoinType) -> bool) -> bool {
    let mark_within = |table: &mut TableFactor| match table {
        TableFactor::NestedJoin { table_with_joins, .. } => mark_joins(table_with_joins, is_needed),
        _ => false,
    };
    let mut has_marked = mark_within(&mut from.relation);
    for mut join in std::mem::take(&mut from.joins) {
        has_marked |= mark_within(&mut join.relation);
        let is_marked = merging(&join).is_some_and(|(kind, _)| has_marked || is_needed(kind));
        from.joins.push(join);
        if is_marked {
            let nested = |inner| TableWithJoins {
                relation: TableFactor::NestedJoin { table_with_joins: Box::new(inner), alias: None },
                joins: Vec::new(),
            };
            (*from, has_marked) = (nested(nested(from.clone())), true);
        }
    }
    has_marked
}

fn merging(join: &ast::Join) -> Option<(JoinType, &ast::JoinConstraint)> {
    let (kind, constraint) = match &join.join_operator {
        JoinOperator::Join(constraint) | JoinOperator::Inner(constraint) => (JoinType::Inner, constraint),
        JoinOperator::Left(constraint) | JoinOperator::LeftOuter(constraint) => (JoinType::Left, constraint),
        JoinOperator::Right(constraint) | JoinOperator::RightOuter(constraint) => (JoinType::Right, constraint),
        JoinOperator::FullOuter(constraint) => (JoinType::Full, constraint),
        _ => return None,
    };
    matches!(constraint, ast::JoinConstraint::Using(_) | ast::JoinConstraint::Natural).then_some((kind, constraint))
}

/// Names the merged column where a condition has a bare key, outside its subqueries.
#[derive(Default)]
struct QualifyKeys {
    names: Vec<String>,
    depth: usize,
    is_used: bool,
}

impl SyntaxVisitor for QualifyKeys {
    fn enter_query(&mut self, _: &ast::Query) -> SqlResult<()> {
        self.depth += 1;
        Ok(())
    }

    fn leave_query(&mut self, _: &mut ast::Query) -> SqlResult<()> {
        self.depth -= 1;
        Ok(())
    }

    fn leave_expr(&mut self, expr: &mut ast::Expr) -> SqlResult<()> {
        if let ast::Expr::Identifier(name) = expr
            && self.depth == 0
            && self.names.contains(&name.value)
        {
            *expr = ast::Expr::CompoundIdentifier(vec![ast::Ident::new(MERGED), name.clone()]);
            self.is_used = true;
        }
        Ok(())
    }
}

#[derive(Debug)]
pub(super) struct MergedColumns;

impl RelationPlanner for MergedColumns {
    fn plan_relation(
        &self,
        table: TableFactor,
        context: &mut dyn RelationPlannerContext,
    ) -> SqlResult<RelationPlanning> {
        match table {
            TableFactor::NestedJoin { table_with_joins: outer, alias: None } if is_marked(&outer) => {
                let plan = with_merged_columns(context.plan(outer.relation)?)?;
                Ok(RelationPlanning::Planned(Box::new(PlannedRelation::new(plan, None))))
            }
            other => Ok(RelationPlanning::Original(Box::new(other))),
        }
    }
}

fn is_marked(outer: &TableWithJoins) -> bool {
    let TableFactor::NestedJoin { table_with_joins: inner, alias: None } = &outer.relation else { return false };
    outer.joins.is_empty() && inner.joins.last().and_then(merging).is_some()
}

fn with_merged_columns(plan: LogicalPlan) -> SqlResult<LogicalPlan> {
    let LogicalPlan::Join(join @ Join { filter: None, .. }) = &plan else {
        return Err(refusal("using", "USING cannot compare columns of this type", "write the condition with ON"));
    };
    let mut unmerged = Vec::from_iter(join.on.iter().filter_map(|pair| Some((pair.0.try_as_col()?.name(), pair))));
    let keys = Vec::from_iter(unmerged.iter().map(|(name, _)| *name));
    let (mut columns, mut stands_for) = (Vec::new(), Vec::new());
    for column in plan.schema().columns() {
        let merged = Column::new(Some(TableReference::bare(MERGED)), column.name());
        if let Some(place) = unmerged.iter().position(|(name, _)| *name == column.name()) {
            let (left, right) = unmerged.remove(place).1.clone();
            let value = match join.join_type {
                JoinType::Full => coalesce(vec![left, right]),
                kind if is_left_whole(kind) => left,
                _ => right,
            };
            columns.push(value.alias_qualified(merged.relation.clone(), merged.name()));
        }
        if !keys.contains(&column.name()) {
            columns.push(Expr::Column(column));
        } else if column != merged {
            stands_for.push((Expr::Column(merged), Expr::Column(column.clone())));
            columns.push(Expr::Column(column));
        }
    }
    if stands_for.is_empty() {
        return Ok(plan);
    }
    let rows = LogicalPlanBuilder::from(plan.clone()).project(columns)?.build()?;
    let (rows, nothing) = (Arc::new(rows), Arc::new(LogicalPlanBuilder::empty(true).build()?));
    let (using, nulls) = (JoinConstraint::Using, NullEquality::NullEqualsNothing);
    Join::try_new(rows, nothing, stands_for, None, JoinType::Inner, using, nulls, false).map(LogicalPlan::Join)
}

/// Removes the empty joins.
pub(super) fn unmark(plan: LogicalPlan) -> SqlResult<LogicalPlan> {
    let unmark_one = |node| match node {
        LogicalPlan::Join(join) if !join.on.is_empty() && join.right.schema().fields().is_empty() => {
            Ok(Transformed::yes(Arc::unwrap_or_clone(join.left)))
        }
        other => Ok(Transformed::no(other)),
    };
    plan.transform_up_with_subqueries(unmark_one).data()
}
