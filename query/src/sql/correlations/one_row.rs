//! An aggregate with no GROUP BY has a row even if nothing matches the outer row. DataFusion makes up for that in a
//! bare `(SELECT count(*) ...)` and few other places, so the other uses of one are written in terms of those.

use std::sync::Arc;

use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode};
use datafusion::common::{Column, DFSchema, JoinType, ScalarValue};
use datafusion::error::DataFusionError;
use datafusion::logical_expr::utils::{merge_schema, split_conjunction};
use datafusion::logical_expr::{
    Aggregate, Case, Distinct, Expr, ExprSchemable, FetchType, Join, LogicalPlan, LogicalPlanBuilder, SkipType, ident,
    lit, scalar_subquery, when,
};

use super::lateral::is_lateral;
use super::{correlations, in_scope, is_correlated, subquery_of};
use crate::error::{SqlResult, refusal};
use crate::exprs::{columns_of, operands, rewrite_keeping_names};
use crate::sql::constants::constant;
use crate::sql::flow::{any_expr, is_subquery};

const IS_THERE: &str = "__is_there";

/// Leaves alone what DataFusion gets right, since a changelog's state belongs to its plan.
pub(super) fn inlined(node: LogicalPlan) -> SqlResult<Transformed<LogicalPlan>> {
    let node = match node {
        LogicalPlan::Join(join) if is_lateral(&join.right) => in_lateral(join)?,
        other => Transformed::no(other),
    };
    node.transform_data(|node| {
        // A condition of ON is decorrelated only once it has moved into a filter.
        let is_decorrelated =
            matches!(node, LogicalPlan::Filter(_) | LogicalPlan::Projection(_) | LogicalPlan::Aggregate(_));
        if !is_decorrelated || !any_expr(&node, is_subquery) {
            return Ok(Transformed::no(node));
        }
        let outer = merge_schema(&node.inputs());
        let conditions = match &node {
            LogicalPlan::Filter(filter) => split_conjunction(&filter.predicate).into_iter().cloned().collect(),
            _ => Vec::new(),
        };
        let inline = |part: Expr| {
            let new = in_expr(&part, conditions.contains(&part), &outer)?;
            Ok(new.map_or(Transformed::no(part), Transformed::yes))
        };
        rewrite_keeping_names(node, |expr| expr.transform_up(inline))
    })
}

/// With `is_condition`, null counts as false.
fn in_expr(expr: &Expr, is_condition: bool, outer: &DFSchema) -> SqlResult<Option<Expr>> {
    let Some(subquery) = subquery_of(expr) else { return Ok(None) };
    let Some(row) = Row::of(&subquery.subquery)? else { return Ok(None) };
    let negated_if = |is_negated: bool, test: Expr| if is_negated { !test } else { test };
    let new = match expr {
        Expr::ScalarSubquery(_) if !row.survives_left_join() => row.value(0)?,
        Expr::Exists(test) => {
            let is_made_up_for = row.is_kept_unmatched() && !row.reads_outer() && has_bare_keys(&subquery.subquery);
            if is_made_up_for || row.is_dropped_unmatched() {
                return Ok(None);
            }
            negated_if(test.negated, row.is_there().is_true())
        }
        Expr::InSubquery(test) => {
            let is_null_unmatched =
                row.is_plain && constant(&row.values[0].unmatched).is_some_and(|value| value.is_null());
            let needs_no_row = row.is_dropped_unmatched() && (!row.reads_outer() || is_null_unmatched);
            if needs_no_row || (is_condition && !test.negated && is_null_unmatched) {
                return Ok(None);
            }
            let [value] = &row.values[..] else { return Err(unsupported()) };
            let is_equal = test.expr.as_ref().clone().eq(value.any.clone());
            negated_if(test.negated, when(row.is_there(), is_equal).otherwise(lit(false))?)
        }
        _ => return Ok(None),
    };
    in_terms_of(outer, new).map(Some)
}

/// DataFusion makes up for the row under EXISTS if it compares only columns, none of them named like a result.
fn has_bare_keys(subquery: &LogicalPlan) -> bool {
    let is_bare = |side: &Expr| match side {
        Expr::Column(column) => !subquery.schema().has_column_with_unqualified_name(&column.name),
        other => !other.any_column_refs(),
    };
    in_scope(subquery).into_iter().flat_map(correlations).flat_map(operands).all(is_bare)
}

fn in_lateral(join: Join) -> SqlResult<Transformed<LogicalPlan>> {
    let row = match (Row::of(&join.right)?, join.join_type) {
        (Some(row), JoinType::Inner) if !row.is_bare() => row,
        (Some(row), JoinType::Left) if !row.survives_left_join() => row,
        _ => return Ok(Transformed::no(LogicalPlan::Join(join))),
    };
    let (outer, own) = (join.left.schema(), join.right.schema().columns());
    let named = |value: Expr, column: &Column| value.alias_qualified(column.relation.clone(), &column.name);
    let mut computed = Vec::from_iter(columns_of(outer));
    for (place, column) in own.iter().enumerate() {
        computed.push(named(in_terms_of(outer, row.value(place)?)?, column));
    }
    computed.push(in_terms_of(outer, row.is_there())?.alias(IS_THERE));
    let rows = LogicalPlanBuilder::from(join.left.clone()).project(computed)?;

    let is_joined = join.filter.into_iter().fold(ident(IS_THERE), Expr::and);
    let rows = if join.join_type == JoinType::Inner {
        rows.filter(is_joined)?.project(columns_of(&join.schema))?
    } else {
        let or_null = |column: &Column| Ok(named(when(is_joined.clone(), column.clone().into()).end()?, column));
        rows.project(columns_of(outer).chain(own.iter().map(or_null).collect::<SqlResult<Vec<_>>>()?))?
    };
    rows.build().map(Transformed::yes)
}

/// `expr` as the outer query reads it.
fn in_terms_of(outer: &DFSchema, expr: Expr) -> SqlResult<Expr> {
    let own = |part: Expr| match part {
        Expr::OuterReferenceColumn(_, column) if outer.has_column(&column) => Ok(Transformed::yes(column.into())),
        other => Ok(Transformed::no(other)),
    };
    expr.transform_up(own).data()
}

/// The one row of a subquery over a correlated aggregate with no GROUP BY.
struct Row {
    values: Vec<Value>,
    /// The row is there only if all of these hold.
    conditions: Vec<Value>,
    /// Whether only projections and at most one filter follow the aggregate.
    is_plain: bool,
}

/// An expression over the outer row.
struct Value {
    /// For any outer row, with a bare subquery for each aggregate.
    any: Expr,
    /// For one that nothing matches.
    unmatched: Expr,
}

impl Row {
    fn of(plan: &LogicalPlan) -> SqlResult<Option<Self>> {
        let input = match (plan, &plan.inputs()[..]) {
            (LogicalPlan::Subquery(lateral), _) => return Self::of(&lateral.subquery),
            (LogicalPlan::Aggregate(aggregate), _) if has_one_row(plan) => {
                return Self::of_aggregate(aggregate).map(Some);
            }
            (_, &[input]) => input,
            _ if in_scope(plan).into_iter().any(has_one_row) => {
                return Err(unsupported());
            }
            _ => return Ok(None),
        };
        let Some(mut row) = Self::of(input)? else { return Ok(None) };
        match plan {
            LogicalPlan::SubqueryAlias(_) => {}
            LogicalPlan::Projection(projection) => {
                let values = projection.expr.iter().map(|expr| row.computed(expr, input.schema()));
                row.values = values.collect::<SqlResult<_>>()?;
            }
            LogicalPlan::Filter(filter) => {
                row.is_plain &= row.conditions.is_empty();
                for condition in split_conjunction(&filter.predicate) {
                    row.conditions.push(row.computed(condition, input.schema())?);
                }
            }
            LogicalPlan::Sort(_) | LogicalPlan::Distinct(Distinct::All(_)) => row.is_plain = false,
            LogicalPlan::Limit(limit)
                if matches!(limit.get_skip_type()?, SkipType::Literal(0))
                    && matches!(limit.get_fetch_type()?, FetchType::Literal(None | Some(1..))) =>
            {
                row.is_plain = false;
            }
            _ => return Err(unsupported()),
        }
        Ok(Some(row))
    }

    fn of_aggregate(aggregate: &Aggregate) -> SqlResult<Self> {
        let value = |call: &Expr| {
            let Expr::AggregateFunction(function) = call.clone().unalias_nested().data else {
                return Err(unsupported());
            };
            let of_no_rows = function.func.default_value(&call.get_type(aggregate.input.schema())?)?;
            let alone = Aggregate::try_new(aggregate.input.clone(), Vec::new(), vec![call.clone()])?;
            let result = columns_of(&alone.schema).map(|result| result.alias("value"));
            let alone = LogicalPlanBuilder::from(LogicalPlan::Aggregate(alone)).project(result)?.build()?;
            Ok(Value { any: scalar_subquery(Arc::new(alone)), unmatched: lit(of_no_rows) })
        };
        let values = aggregate.aggr_expr.iter().map(value).collect::<SqlResult<_>>()?;
        Ok(Self { values, conditions: Vec::new(), is_plain: true })
    }

    /// `expr` over this row, whose columns `schema` names.
    fn computed(&self, expr: &Expr, schema: &DFSchema) -> SqlResult<Value> {
        let with = |of: fn(&Value) -> &Expr| {
            let replace = |part: Expr| match part {
                Expr::Column(column) => {
                    Ok(Transformed::yes(of(&self.values[schema.index_of_column(&column)?]).clone()))
                }
                _ if is_correlated(&part) => Err(unsupported()),
                other => Ok(Transformed::no(other)),
            };
            expr.clone().unalias_nested().data.transform_up(replace).data()
        };
        Ok(Value { any: with(|value| &value.any)?, unmatched: with(|value| &value.unmatched)? })
    }

    fn reads_outer(&self) -> bool {
        self.conditions.iter().any(|condition| condition.any.contains_outer())
    }

    fn is_bare(&self) -> bool {
        self.is_plain && self.conditions.is_empty()
    }

    /// A condition may fail on a row that an earlier one drops.
    fn is_there(&self) -> Expr {
        let in_turn =
            |earlier: Expr, next: Expr| Expr::Case(Case::new(None, vec![(earlier.into(), next.into())], None));
        self.conditions.iter().map(|condition| condition.any.clone()).reduce(in_turn).unwrap_or(lit(true))
    }

    /// Null if the row is not there.
    fn value(&self, place: usize) -> SqlResult<Expr> {
        let value = self.values[place].any.clone();
        if self.conditions.is_empty() { Ok(value) } else { when(self.is_there(), value).end() }
    }

    /// Whether the row is not there for an outer row that nothing matches, so that DataFusion loses nothing.
    fn is_dropped_unmatched(&self) -> bool {
        let mut verdicts = self.conditions.iter().filter_map(|condition| constant(&condition.unmatched));
        self.is_plain && verdicts.any(|verdict| verdict != ScalarValue::from(true))
    }

    fn is_kept_unmatched(&self) -> bool {
        self.is_plain && self.conditions.iter().all(|condition| constant(&condition.unmatched) == Some(true.into()))
    }

    /// Whether DataFusion's left join gives the right values. It takes a row that a condition on the outer row has
    /// dropped for one that nothing matches.
    fn survives_left_join(&self) -> bool {
        self.is_bare() || (!self.reads_outer() && self.is_dropped_unmatched())
    }
}

pub(super) fn has_one_row(node: &LogicalPlan) -> bool {
    matches!(node, LogicalPlan::Aggregate(aggregate)
        if aggregate.group_expr.is_empty() && in_scope(node).into_iter().any(LogicalPlan::contains_outer_reference))
}

fn unsupported() -> DataFusionError {
    refusal(
        "select",
        "in a subquery that reads the outer row, an aggregate with no GROUP BY can only be selected and filtered",
        "give the aggregate a subquery of its own, as in (SELECT count(*) ...), and do the rest in the outer query",
    )
}
