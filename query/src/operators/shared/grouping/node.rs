//! GROUP BY, DISTINCT and DISTINCT ON in one form, and the rules that hold for all of them.

use std::sync::Arc;

use datafusion::common::internal_err;
use datafusion::logical_expr::{Distinct, Expr, ExprSchemable, LogicalPlan};

use super::columns::{InputColumns, all_columns};
use crate::error::{SqlResult, refusal};
use crate::meaning::type_name;
use crate::operators::interface::{OperatorSite, PlanContext, shortened};
use crate::rules;
use crate::sql::bounds::Edge;
use crate::sql::flow::{any_node, flowing_leaves, joins_streams};
use crate::sql::lineage::{Lineage, TimeBase, Windowing};
use crate::sql::row_scope::RowScope;
use crate::sql::trace::Scope;

pub(crate) struct Grouping<'a> {
    pub node: &'a LogicalPlan,
    pub input: &'a Arc<LogicalPlan>,
    pub keys: Vec<Expr>,
    pub aggregates: &'a [Expr],
    scope: Scope<'a>,
    key_lineage: Vec<Lineage>,
}

/// The first key of a GROUP BY that is a bound of the windows that it aggregates over.
#[derive(Clone, Copy)]
pub(crate) struct WindowKey<'a> {
    pub key: &'a Expr,
    pub edge: Edge,
    pub windowing: &'a Windowing,
}

impl<'a> Grouping<'a> {
    pub fn of(node: &'a LogicalPlan) -> SqlResult<Option<Self>> {
        let (input, keys, aggregates) = match node {
            LogicalPlan::Aggregate(node) => (&node.input, node.group_expr.clone(), node.aggr_expr.as_slice()),
            LogicalPlan::Distinct(Distinct::On(node)) => (&node.input, node.on_expr.clone(), &[][..]),
            LogicalPlan::Distinct(Distinct::All(input)) => (input, all_columns(input), &[][..]),
            _ => return Ok(None),
        };
        let scope = Scope::over([input.as_ref()])?;
        Ok(Some(Self { node, input, key_lineage: scope.trace_all(&keys)?, scope, keys, aggregates }))
    }

    /// The grouping of a node for which [`Self::of`] has been seen to give one.
    pub fn of_claimed(node: &'a LogicalPlan) -> SqlResult<Self> {
        Self::of(node)?.map_or_else(|| internal_err!("{} does not group rows", node.display()), Ok)
    }

    /// Absent unless this is a GROUP BY over windows.
    pub fn window_key(&self) -> Option<WindowKey<'_>> {
        let is_group_by = matches!(self.node, LogicalPlan::Aggregate(_));
        let windowing = Windowing::of_keys(&self.key_lineage).filter(|_| is_group_by)?;
        self.traced_keys()
            .find_map(|(key, lineage)| Some(WindowKey { key, edge: lineage.edge_of(windowing)?, windowing }))
    }

    pub fn is_distinct_on(&self) -> bool {
        matches!(self.node, LogicalPlan::Distinct(Distinct::On(_)))
    }

    /// False if DataFusion should run the node, on rows that hold all of each group.
    pub fn needs_operator(&self, context: &PlanContext) -> SqlResult<bool> {
        Ok(match context.rows {
            // DataFusion can run any of them, but the first one is worth spreading over the cluster.
            RowScope::Whole => context.is_first && !self.is_distinct_on() && !self.has_grouping_sets(),
            RowScope::ClosedWindows => self.window_key().is_some() || !rules::stays_within_a_window(self.node)?,
            RowScope::Stream | RowScope::Updates | RowScope::Changes | RowScope::Versions => true,
        })
    }

    fn has_grouping_sets(&self) -> bool {
        self.keys.iter().any(|key| matches!(key, Expr::GroupingSet(_)))
    }

    /// Refuses groups that cannot be kept from one batch to the next.
    pub fn check_can_be_state(&self) -> SqlResult<()> {
        if self.has_grouping_sets() {
            let reason = "ROLLUP, CUBE and GROUPING SETS are not supported across batches in this mode";
            let remedy = "set mode = \"changelog\"; or GROUP BY all the columns in a subquery and roll that up with mode \
                          = \"complete\"";
            return Err(refusal("group", reason, remedy));
        }
        Ok(())
    }

    /// Starts the operator's input with `time` and the keys. The bounds of `windowing` are left out of the keys.
    pub fn input_columns(&self, time: Option<&Expr>, windowing: Option<&Windowing>) -> SqlResult<InputColumns<'_>> {
        let is_bound = |key: &Lineage| windowing.is_some_and(|windowing| key.edge_of(windowing).is_some());
        let keys = self.traced_keys().filter(|(_, lineage)| !is_bound(lineage));
        InputColumns::new(self.input, time, keys.map(|(key, lineage)| Ok((self.key_meaning(key, lineage)?, key))))
    }

    pub fn trace(&self, expr: &Expr) -> SqlResult<Lineage> {
        self.scope.trace(expr)
    }

    /// What an error calls a key or an aggregate.
    pub fn label(&self, expr: &Expr) -> SqlResult<String> {
        self.scope.trace(expr)?.meaning.text().map(shortened)
    }

    pub fn traced_keys(&self) -> impl Iterator<Item = (&Expr, &Lineage)> {
        self.keys.iter().zip(&self.key_lineage)
    }

    fn key_meaning(&self, key: &Expr, lineage: &Lineage) -> SqlResult<String> {
        Ok(format!("{} {}", lineage.meaning.text()?, type_name(&key.get_type(self.input.schema())?)))
    }
}

impl WindowKey<'_> {
    /// Refuses windows that the job's watermark would never close.
    pub fn check_closes(&self, context: &PlanContext) -> SqlResult<()> {
        let (function, time) = (self.windowing.window.function(), &self.windowing.time);
        match self.windowing.base {
            Some(base) if base == context.watermark => Ok(()),
            Some(_) => Err(refusal(
                function,
                "the query has windows on both now() and the event time, and a job has one watermark",
                "put all windows on one of them",
            )),
            None if context.rows == RowScope::ClosedWindows => Err(refusal(
                function,
                format!("these windows would never close, because no watermark follows {time}"),
                "window on the inner window_end, or on the window_start of an inner tumble or hop",
            )),
            None => Err(refusal(
                function,
                format!("these windows would never close, because {time} is not the event time of every source"),
                "name the column as event_time in each [source] and window on it unchanged, or window on now(); after a \
                 join, the watermark follows only a time that the join bounds by a constant",
            )),
        }
    }
}

/// Whether the operator's rows pass no further GROUP BY, DISTINCT or join of streams.
pub(crate) fn is_outermost(site: &OperatorSite) -> bool {
    let is_above = |node: &LogicalPlan| flowing_leaves(node).iter().any(|leaf| leaf.input == site.leaf.input);
    !any_node(site.above, |node| is_above(node) && (joins_streams(node) || !matches!(Grouping::of(node), Ok(None))))
}

/// A job has one watermark. It is the batch time if any aggregate or DISTINCT is over windows on `now()`.
pub(crate) fn watermark_base(plan: &LogicalPlan) -> TimeBase {
    let is_on_now = |node: &LogicalPlan| {
        let Ok(Some(grouping)) = Grouping::of(node) else { return false };
        Windowing::of_keys(&grouping.key_lineage).is_some_and(|of| of.base == Some(TimeBase::Batch))
    };
    if any_node(plan, is_on_now) { TimeBase::Batch } else { TimeBase::Event }
}
