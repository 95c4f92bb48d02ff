//! Follows a fact that a column's type does not hold, such as the zone of a local time, from a plan's leaves up.

use datafusion::common::DFSchema;
use datafusion::logical_expr::utils::{grouping_set_to_exprlist, merge_schema};
use datafusion::logical_expr::{Distinct, Expr, LogicalPlan};

use super::leaf::Leaf;
use crate::exprs::columns_of;

pub(crate) trait Fact: Clone {
    fn of_leaf(_leaf: &Leaf, _column: usize) -> Option<Self> {
        None
    }

    /// `expr` is not an alias, a column or a scalar subquery.
    fn derive(expr: &Expr, inputs: &InputFacts<Self>) -> Option<Self>;

    /// The fact about a column that has the rows of two others.
    fn unite(one: Option<Self>, other: Option<Self>) -> Option<Self>;
}

/// The columns that a node's expressions can name.
pub(crate) struct InputFacts<F> {
    pub schema: DFSchema,
    facts: Vec<Option<F>>,
}

impl<F: Fact> InputFacts<F> {
    pub fn of(node: &LogicalPlan) -> Self {
        let inputs = node.inputs();
        let (schema, mut facts) = (merge_schema(&inputs), Vec::new());
        facts.resize(schema.fields().len(), None);
        for input in inputs {
            for (column, fact) in input.schema().columns().iter().zip(columns(input)) {
                if let Some(place) = fact.as_ref().and_then(|_| schema.maybe_index_of_column(column)) {
                    facts[place] = fact;
                }
            }
        }
        Self { schema, facts }
    }

    pub fn fact(&self, expr: &Expr) -> Option<F> {
        match expr {
            Expr::Alias(alias) => self.fact(&alias.expr),
            Expr::Column(column) => self.facts[self.schema.maybe_index_of_column(column)?].clone(),
            Expr::ScalarSubquery(subquery) => columns(&subquery.subquery).into_iter().next()?,
            other => F::derive(other, self),
        }
    }

    fn facts<'e>(&self, exprs: impl IntoIterator<Item = &'e Expr>) -> Vec<Option<F>> {
        exprs.into_iter().map(|expr| self.fact(expr)).collect()
    }
}

/// An entry for each column of `plan`.
pub(crate) fn columns<F: Fact>(plan: &LogicalPlan) -> Vec<Option<F>> {
    let width = plan.schema().fields().len();
    let inputs = || InputFacts::<F>::of(plan);
    let mut facts = match plan {
        LogicalPlan::TableScan(scan) => {
            let read = scan.projection.clone().unwrap_or_else(|| (0..width).collect());
            Leaf::of(plan).map_or(Vec::new(), |leaf| read.iter().map(|&column| F::of_leaf(&leaf, column)).collect())
        }
        LogicalPlan::Projection(projection) => inputs().facts(&projection.expr),
        LogicalPlan::Distinct(Distinct::On(distinct)) => inputs().facts(&distinct.select_expr),
        LogicalPlan::Aggregate(aggregate) => {
            let inputs = inputs();
            let mut facts = inputs.facts(grouping_set_to_exprlist(&aggregate.group_expr).unwrap_or_default());
            facts.resize(width - aggregate.aggr_expr.len(), None);
            [facts, inputs.facts(&aggregate.aggr_expr)].concat()
        }
        LogicalPlan::Window(window) => {
            let inputs = inputs();
            let calls = inputs.facts(&window.window_expr);
            [inputs.facts, calls].concat()
        }
        LogicalPlan::Unnest(unnest) => {
            let facts = columns::<F>(&unnest.input);
            unnest.dependency_indices.iter().map(|&source| facts[source].clone()).collect()
        }
        LogicalPlan::Join(_) | LogicalPlan::AsOfJoin(_) => inputs().facts(&Vec::from_iter(columns_of(plan.schema()))),
        LogicalPlan::Values(values) => {
            let inputs = inputs();
            united(values.values.iter().map(|row| inputs.facts(row)))
        }
        LogicalPlan::Union(_)
        | LogicalPlan::RecursiveQuery(_)
        | LogicalPlan::Filter(_)
        | LogicalPlan::SubqueryAlias(_)
        | LogicalPlan::Sort(_)
        | LogicalPlan::Limit(_)
        | LogicalPlan::Distinct(Distinct::All(_)) => united(plan.inputs().into_iter().map(columns)),
        LogicalPlan::Subquery(subquery) => columns(&subquery.subquery),
        _ => Vec::new(),
    };
    facts.resize(width, None);
    facts
}

fn united<F: Fact>(rows: impl Iterator<Item = Vec<Option<F>>>) -> Vec<Option<F>> {
    let unite = |ours: Vec<_>, theirs: Vec<_>| ours.into_iter().zip(theirs).map(|(a, b)| F::unite(a, b)).collect();
    rows.reduce(unite).unwrap_or_default()
}
