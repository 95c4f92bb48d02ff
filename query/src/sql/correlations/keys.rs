//! Gives a part of a condition on the outer row a column of its own.

use std::collections::HashSet;

use datafusion::common::DFSchema;
use datafusion::common::alias::AliasGenerator;
use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode};
use datafusion::logical_expr::utils::{conjunction, split_conjunction_owned};
use datafusion::logical_expr::{Aggregate, Expr, Filter, LogicalPlan, LogicalPlanBuilder, Projection, ident, lit};

use super::{in_scope, subquery_of};
use crate::error::SqlResult;
use crate::exprs::columns_of;
use crate::sql::flow::any_expr;

/// Picks the parts of a condition, over rows of that schema, that become columns.
type Pick<'a> = &'a dyn Fn(&Expr, &DFSchema) -> Vec<Expr>;

pub(super) fn as_columns(plan: LogicalPlan, pick: Pick, names: &AliasGenerator) -> SqlResult<Transformed<LogicalPlan>> {
    let fields = in_scope(&plan).into_iter().flat_map(|node| node.schema().fields());
    let taken = fields.map(|field| field.name().clone()).collect();
    Keys { pick, names, taken, made: Vec::new() }.add_to(plan, false)
}

struct Keys<'a> {
    pick: Pick<'a>,
    names: &'a AliasGenerator,
    /// An earlier run of the optimizer had another generator.
    taken: HashSet<String>,
    made: Vec<String>,
}

impl Keys<'_> {
    fn add_to(&mut self, plan: LogicalPlan, is_below_join: bool) -> SqlResult<Transformed<LogicalPlan>> {
        if matches!(plan, LogicalPlan::Subquery(_)) {
            return Ok(Transformed::no(plan));
        }
        let will_join = any_expr(&plan, |expr| subquery_of(expr).is_some());
        let is_joined = is_below_join || will_join || matches!(plan, LogicalPlan::Join(_));
        let mut plan = plan.map_children(|input| self.add_to(input, is_joined))?;
        if plan.transformed {
            plan = plan.map_data(|node| if is_below_join { self.passed_on(node) } else { node.recompute_schema() })?;
        }
        plan.transform_data(|node| match node {
            LogicalPlan::Filter(filter) if filter.predicate.contains_outer() => self.add_below(filter),
            other => Ok(Transformed::no(other)),
        })
    }

    /// DataFusion passes a key on by itself, but not through a join.
    fn passed_on(&self, node: LogicalPlan) -> SqlResult<LogicalPlan> {
        let with_keys = |exprs: Vec<Expr>, input: &LogicalPlan| {
            let keys = input.schema().columns().into_iter().filter(|column| self.made.contains(&column.name));
            exprs.into_iter().chain(keys.map(Expr::Column)).collect()
        };
        match node {
            LogicalPlan::Projection(Projection { expr, input, .. }) => {
                Projection::try_new(with_keys(expr, &input), input).map(LogicalPlan::Projection)
            }
            LogicalPlan::Aggregate(Aggregate { input, group_expr, aggr_expr, .. }) if is_simple(&group_expr) => {
                let group_expr = with_keys(group_expr, &input);
                Aggregate::try_new(input, group_expr, aggr_expr).map(LogicalPlan::Aggregate)
            }
            other => other.recompute_schema(),
        }
    }

    fn new_name(&self) -> String {
        let name = self.names.next("__correlated");
        if self.taken.contains(&name) { self.new_name() } else { name }
    }

    fn add_below(&mut self, filter: Filter) -> SqlResult<Transformed<LogicalPlan>> {
        let schema = filter.input.schema();
        let (mut correlated, guards): (Vec<_>, Vec<_>) =
            split_conjunction_owned(filter.predicate.clone()).into_iter().partition(Expr::contains_outer);
        let mut keys = Vec::new();
        for condition in &mut correlated {
            for key in (self.pick)(condition, schema) {
                let name = self.new_name();
                let by_name =
                    |part| Ok(if part == key { Transformed::yes(ident(&name)) } else { Transformed::no(part) });
                *condition = condition.clone().transform_down(by_name).data()?;
                keys.push(key.alias(&name));
                self.made.push(name);
            }
        }
        if keys.is_empty() {
            return Ok(Transformed::no(LogicalPlan::Filter(filter)));
        }
        // The other conditions come first: they may drop a row whose key cannot be computed.
        let mut rows = LogicalPlanBuilder::from(filter.input.clone());
        if let Some(guard) = conjunction(guards) {
            rows = rows.filter(guard)?;
        }
        let rows = rows.project(columns_of(schema).chain(keys))?;
        rows.filter(conjunction(correlated).unwrap_or(lit(true)))?.build().map(Transformed::yes)
    }
}

/// Whether one more key leaves the groups of each outer row as they are.
fn is_simple(keys: &[Expr]) -> bool {
    !keys.is_empty() && !keys.iter().any(|key| matches!(key, Expr::GroupingSet(_)))
}
