//! DataFusion's optimizer, kept from dropping a source, from folding an overflow and from growing a plan without bound.

use std::sync::Arc;

use datafusion::common::DFSchema;
use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode, TreeNodeRecursion};
use datafusion::execution::SessionState;
use datafusion::logical_expr::physical_planning_context::PhysicalPlanningContext;
use datafusion::logical_expr::utils::merge_schema;
use datafusion::logical_expr::{Expr, Filter, LogicalPlan, Projection, lit};
use datafusion::optimizer::{ApplyOrder, Optimizer, OptimizerConfig, OptimizerRule};
use datafusion::physical_expr::{PhysicalExpr, create_physical_expr};

use super::correlations::PrepareCorrelations;
use super::digits::Literals;
use super::flow::flows;
use super::leaf::LeafInput;
use super::stand_in::stand_in_for;
use super::{decimals, far_dates, probe, scalar_subqueries};
use crate::Functions;
use crate::error::SqlResult;
use crate::exprs::rewrite_keeping_names;
use crate::functions::{checked, map, to_char};

/// These rules can drop a source from a plan, and with it the rows that make a batch happen.
const SKIPPED_RULES: [&str; 4] = ["eliminate_filter", "eliminate_join", "eliminate_limit", "propagate_empty_relation"];
pub(super) const DECORRELATING_RULES: [&str; 3] =
    ["decorrelate_predicate_subquery", "scalar_subquery_to_join", "decorrelate_lateral_join"];
/// The parts that a filter may have after it has gained some by moving below a projection.
const MAX_PUSHED_PARTS: usize = 300;

type Rule = Arc<dyn OptimizerRule + Send + Sync>;

pub(super) fn rules() -> Vec<Rule> {
    let mut rules: Vec<Rule> = Vec::new();
    for rule in Optimizer::new().rules {
        match rule.name() {
            "simplify_expressions" => rules.extend([Arc::new(CheckConstants), rule]),
            name if DECORRELATING_RULES.contains(&name) => rules.extend([Arc::new(PrepareCorrelations), rule]),
            "push_down_filter" => rules.push(Arc::new(PushSmallFilters(rule))),
            name if SKIPPED_RULES.contains(&name) => {}
            _ => rules.push(rule),
        }
    }
    rules
}

/// Makes the parts of a query that lie between its operators ready to run.
pub(crate) struct PlanOptimizer<'a> {
    pub session: &'a SessionState,
    pub registered: &'a Functions,
    /// Absent if the query is computed as Spark does, or as 0.1.0 did.
    pub literals: Option<Literals>,
}

impl PlanOptimizer<'_> {
    /// The plan as it runs, unless it has a mistake.
    pub fn plan(&self, plan: LogicalPlan) -> SqlResult<LogicalPlan> {
        self.plan_exact(self.exact(plan)?)
    }

    /// The first half of [`Self::plan`], which decides the types that are computed in.
    pub fn exact(&self, plan: LogicalPlan) -> SqlResult<LogicalPlan> {
        let plan = match &self.literals {
            Some(literals) => decimals::make_exact(plan, literals)?,
            None => plan,
        };
        rewrite(plan, far_dates::in_microseconds)
    }

    /// The second half, for a plan from [`Self::exact`] or any part of one.
    pub fn plan_exact(&self, plan: LogicalPlan) -> SqlResult<LogicalPlan> {
        let joins_subqueries = !self.session.config_options().optimizer.enable_physical_uncorrelated_scalar_subquery;
        let plan = if joins_subqueries { scalar_subqueries::checked(plan)? } else { plan };
        self.with_rules(plan, self.session.optimizer())
    }

    /// An expression over the columns of `input`, for an operator to compute by itself.
    pub fn expr(&self, expr: Expr, input: &LogicalPlan) -> SqlResult<Expr> {
        let columns = stand_in_for(input, LeafInput::Channel(0))?.in_place_of(input)?;
        let plan = LogicalPlan::Projection(Projection::try_new(vec![expr.alias("value")], Arc::new(columns))?);
        let simplifies = |rule: &Rule| ["check_constants", "simplify_expressions"].contains(&rule.name());
        let plan = self
            .with_rules(self.exact(plan)?, &Optimizer::with_rules(rules().into_iter().filter(simplifies).collect()))?;
        Ok(plan.expressions().swap_remove(0).unalias())
    }

    /// `expr` is from [`Self::expr`].
    pub fn compile(&self, expr: &Expr, input: &DFSchema) -> SqlResult<Arc<dyn PhysicalExpr>> {
        create_physical_expr(expr, input, self.session.execution_props(), &PhysicalPlanningContext::default())
    }

    /// Our own operators go in last: the optimizer cannot see into them.
    fn with_rules(&self, plan: LogicalPlan, optimizer: &Optimizer) -> SqlResult<LogicalPlan> {
        let plan = optimizer.optimize(plan, self.session, |_, _| {})?;
        let plan = rewrite(plan, |expr, schema| expr.transform_up(|part| map::replace(part, schema)))?;
        probe::try_calls(&plan, self.session, self.registered)?;
        let plan = rewrite(plan, |expr, _| expr.transform_up(|part| Ok(to_char::by_second(part))))?;
        rewrite(plan, checked::all)
    }
}

fn rewrite(plan: LogicalPlan, rule: fn(Expr, &DFSchema) -> SqlResult<Transformed<Expr>>) -> SqlResult<LogicalPlan> {
    let rewrite_node = |node: LogicalPlan| {
        let schema = merge_schema(&node.inputs());
        rewrite_keeping_names(node, |expr| rule(expr, &schema))
    };
    plan.transform_up_with_subqueries(rewrite_node).data()
}

/// Arithmetic on constants is done by the optimizer, so it must be checked before then.
#[derive(Debug)]
struct CheckConstants;

impl OptimizerRule for CheckConstants {
    fn name(&self) -> &str {
        "check_constants"
    }

    fn apply_order(&self) -> Option<ApplyOrder> {
        Some(ApplyOrder::BottomUp)
    }

    fn rewrite(&self, node: LogicalPlan, _: &dyn OptimizerConfig) -> SqlResult<Transformed<LogicalPlan>> {
        let schema = merge_schema(&node.inputs());
        rewrite_keeping_names(node, |expr| checked::constants(expr, &schema))
    }
}

/// A filter moves below a projection by taking in its expressions. In a chain, each step can multiply its size.
#[derive(Debug)]
struct PushSmallFilters(Rule);

impl OptimizerRule for PushSmallFilters {
    fn name(&self) -> &str {
        self.0.name()
    }

    fn apply_order(&self) -> Option<ApplyOrder> {
        self.0.apply_order()
    }

    fn rewrite(&self, node: LogicalPlan, config: &dyn OptimizerConfig) -> SqlResult<Transformed<LogicalPlan>> {
        let (mut predicates, mut below) = (Vec::new(), &node);
        while let LogicalPlan::Filter(filter) = below {
            predicates.push(&filter.predicate);
            below = &filter.input;
        }
        if let LogicalPlan::Projection(projection) = below {
            let parts_below = |part: &Expr| {
                let place = part.try_as_col().and_then(|column| projection.schema.maybe_index_of_column(column));
                place.map_or_else(|| weight(part), |place| parts(&projection.expr[place], weight))
            };
            let before: usize = predicates.iter().map(|predicate| parts(predicate, weight)).sum();
            let after: usize = predicates.iter().map(|predicate| parts(predicate, parts_below)).sum();
            if after > before.max(MAX_PUSHED_PARTS) {
                return Ok(Transformed::no(node));
            }
        }
        let LogicalPlan::Filter(Filter { input, .. }) = &node else { return self.0.rewrite(node, config) };
        let input = input.clone();
        let pushed = self.0.rewrite(node, config)?;
        // The rule drops all that lies below a filter which nothing passes, sources included.
        if matches!(pushed.data, LogicalPlan::EmptyRelation(_)) && flows(&input) {
            return Ok(Transformed::no(LogicalPlan::Filter(Filter::try_new(lit(false), input)?)));
        }
        Ok(pushed)
    }
}

fn weight(part: &Expr) -> usize {
    usize::from(!matches!(part, Expr::Alias(_)))
}

fn parts(expr: &Expr, weight: impl Fn(&Expr) -> usize) -> usize {
    let mut parts = 0;
    let _ = expr.apply(|part| {
        parts += weight(part);
        Ok(TreeNodeRecursion::Continue)
    });
    parts
}
