//! The queries that cannot run correctly, each refused with the nearest form that would.

pub(crate) mod silent_keys;
pub(crate) mod times;

use std::collections::BTreeSet;

use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::error::DataFusionError;
use datafusion::logical_expr::{Distinct, Expr, LogicalPlan, Volatility};
use tranche_common::job::Mode;

use crate::VERSION_MARK;
use crate::error::{SqlResult, refusal};
use crate::functions::clock::reading;
use crate::sql::changing::numbers_copies;
use crate::sql::flow::{any_expr, any_node, flows, is_subquery, joins_streams, node_streams};
use crate::sql::lineage::{ColumnRole, Lineage, Windowing};
use crate::sql::row_scope::RowScope;
use crate::sql::trace::{Scope, lineage};
use crate::sql::{correlations, other_dialects};

pub(crate) const PER_BATCH: &str = "mode = \"per-batch\" runs any SQL, but over each batch alone: rows of different \
                                    batches never meet, so it loses every pair or group that spans batches";

pub(crate) const CHANGELOG: &str = "mode = \"changelog\" keeps such a result up to date, and takes rows back";

/// Refuses the lowest node that needs more rows at once than it would be given.
pub(crate) fn check(plan: &LogicalPlan) -> SqlResult<()> {
    let rows = RowScope::of(plan);
    if rows == RowScope::Whole {
        return Ok(());
    }
    plan.inputs().into_iter().try_for_each(check)?;
    if plan.inputs().into_iter().any(|input| flows(input) && RowScope::of(input) == RowScope::Whole) {
        let reason = "mode = \"complete\" gives all groups again in each batch, and here they meet rows that come once";
        return Err(refusal("union", reason, "aggregate those rows too, or use mode = \"append\" with windows"));
    }
    if node_streams(plan) || (rows == RowScope::ClosedWindows && stays_within_a_window(plan)?) {
        return Ok(());
    }
    Err(blocked(plan, rows))
}

/// Whether the node brings together only rows of one closed window.
pub(crate) fn stays_within_a_window(node: &LogicalPlan) -> SqlResult<bool> {
    let scope = Scope::over(node.inputs())?;
    let has_window = |keys: &[Expr]| Ok(scope.trace_all(keys)?.iter().any(|key| key.fixes_batch().is_some()));
    match node {
        _ if any_expr(node, is_subquery) => Ok(false),
        LogicalPlan::Aggregate(aggregate) => has_window(&aggregate.group_expr),
        LogicalPlan::Distinct(Distinct::On(distinct)) => has_window(&distinct.on_expr),
        LogicalPlan::Distinct(Distinct::All(input)) => {
            Ok(lineage(input)?.iter().any(|key| key.fixes_batch().is_some()))
        }
        LogicalPlan::Sort(sort) => {
            Ok(sort.fetch.is_none() && sort.expr[0].asc && has_window(&[sort.expr[0].expr.clone()])?)
        }
        LogicalPlan::Window(window) => {
            window.window_expr.iter().try_fold(true, |all, call| match call.clone().unalias_nested().data {
                Expr::WindowFunction(call) => Ok(all && has_window(&call.params.partition_by)?),
                _ => Ok(false),
            })
        }
        LogicalPlan::Join(join) if !join.null_aware => join.on.iter().try_fold(false, |any, (left, right)| {
            let (left, right) = (scope.trace(left)?, scope.trace(right)?);
            Ok(any || (left.fixes_batch().is_some() && left.fixes_batch() == right.fixes_batch()))
        }),
        _ => Ok(false),
    }
}

fn blocked(node: &LogicalPlan, rows: RowScope) -> DataFusionError {
    if matches!(node, LogicalPlan::Window(window) if numbers_copies(window)) {
        let reason = "INTERSECT ALL and EXCEPT ALL count the copies of each row, which this mode does not keep";
        return refusal("all", reason, format!("write [NOT] EXISTS, or leave out ALL; {CHANGELOG}"));
    }
    if correlations::is_left_over(node) {
        return correlations::not_a_join();
    }
    let (near, what) = match node {
        LogicalPlan::Sort(_) => ("order", "ORDER BY"),
        LogicalPlan::Limit(_) => ("limit", "LIMIT"),
        LogicalPlan::Window(_) => ("over", "a function with OVER"),
        LogicalPlan::Aggregate(_) => ("select", "this aggregate"),
        _ if joins_streams(node) => ("join", "this join or subquery"),
        LogicalPlan::AsOfJoin(_) => {
            let reason = "ASOF JOIN needs a stream on both sides";
            let remedy = "give each row of the [table] the time until which it holds, and JOIN with BETWEEN";
            return refusal("asof", reason, format!("{remedy}; {PER_BATCH}"));
        }
        LogicalPlan::Join(join) if join.null_aware => {
            let reason = "NOT IN with several columns or a correlated subquery cannot run on a stream";
            return refusal("not", reason, "use NOT EXISTS");
        }
        LogicalPlan::Join(_) => {
            let reason = "this join or subquery emits a table's rows by whether the stream ever matches them, which \
                          no batch can know";
            let remedy = format!("use an inner join, or write STREAM LEFT JOIN TABLE; {CHANGELOG}; {PER_BATCH}");
            return refusal("join", reason, remedy);
        }
        LogicalPlan::Union(_) => {
            let reason = "a branch of this UNION reads no source, so its rows would be repeated in every batch";
            return refusal("union", reason, format!("remove that branch; {PER_BATCH}"));
        }
        LogicalPlan::RecursiveQuery(_) => {
            let reason = "a recursive query over a stream needs all of its rows at once";
            return refusal(
                "recursive",
                reason,
                format!("recurse over a [table], or write the steps out; {PER_BATCH}"),
            );
        }
        _ if any_expr(node, is_subquery) => ("select", "this subquery"),
        _ => ("select", "this query"),
    };
    let (given, remedy) = match (rows, node) {
        (RowScope::Changes, LogicalPlan::Sort(_)) => {
            ("a batch writes only the rows that changed", "add LIMIT, or sort where the result is read".to_owned())
        }
        (RowScope::Changes, _) => (
            "it cannot be made a join",
            "relate a subquery to the outer row by equalities in its WHERE, and use it in SELECT, WHERE or HAVING; for a \
             key's best row, JOIN to a filter on row_number()"
                .to_owned(),
        ),
        (RowScope::Updates, _) => (
            "mode = \"update\" gives it only the groups that changed",
            "use mode = \"complete\", which gives it all groups, or mode = \"append\" over windows; mode = \"changelog\" keeps \
             a top-N or any OVER up to date".to_owned(),
        ),
        (RowScope::ClosedWindows, LogicalPlan::Join(_)) => (
            "windows come out one at a time",
            "join on window_end as well, so that each window stands alone".to_owned(),
        ),
        (RowScope::ClosedWindows, _) => (
            "windows come out one at a time",
            "keep it within a window: for the top rows of each, filter on row_number() OVER (PARTITION BY window_end \
             ORDER BY ...); to look at earlier windows, write OVER (PARTITION BY key ORDER BY window_end)"
                .to_owned(),
        ),
        (_, LogicalPlan::Join(_)) => (
            "a stream has no end",
            format!(
                "write it as a JOIN, or as EXISTS in WHERE, with an equality and bounds on the times; {CHANGELOG}; \
                 {PER_BATCH}"
            ),
        ),
        (_, LogicalPlan::Window(_)) => (
            "a stream has no end",
            format!(
                "ORDER BY the event time, ascending; for each key's first row to arrive write SELECT DISTINCT ON (key); \
                 for its latest, GROUP BY the key with last_value(x ORDER BY ts) and mode = \"update\"; to rank, first \
                 GROUP BY over windows; {CHANGELOG}; {PER_BATCH}"
            ),
        ),
        (_, LogicalPlan::Sort(_)) => (
            "a stream has no end",
            format!(
                "apply it to the result of a GROUP BY, over windows or with mode = \"complete\"; with LIMIT, {CHANGELOG}; \
                 {PER_BATCH}"
            ),
        ),
        _ => (
            "a stream has no end",
            format!(
                "apply it to the result of a GROUP BY, over windows or with mode = \"complete\"; {CHANGELOG}; {PER_BATCH}"
            ),
        ),
    };
    refusal(near, format!("{what} needs all of its rows at once, and {given}"), remedy)
}

/// Whether every deferred bound is read only as a key of the aggregate that resolves it.
pub(crate) fn defers_cleanly(plan: &LogicalPlan, mode: Mode) -> SqlResult<bool> {
    let mut is_clean = !lineage(plan)?.iter().any(|column| column.is_deferred);
    plan.apply_with_subqueries(|node| {
        let scope = Scope::over(node.inputs())?;
        let read: Vec<Lineage> = match node {
            LogicalPlan::Projection(_) => Vec::new(),
            // An operator that holds rows back must know their windows.
            _ if mode != Mode::PerBatch && (joins_streams(node) || matches!(node, LogicalPlan::Window(_))) => {
                node.inputs().into_iter().map(lineage).collect::<SqlResult<Vec<_>>>()?.concat()
            }
            LogicalPlan::Subquery(subquery) => lineage(&subquery.subquery)?,
            LogicalPlan::Distinct(Distinct::All(input)) => lineage(input)?,
            LogicalPlan::Aggregate(aggregate) => {
                let keys = scope.trace_all(&aggregate.group_expr)?;
                let own = Windowing::of_keys(&keys);
                let others =
                    keys.iter().filter(|key| !matches!(&key.role, ColumnRole::Open(bound) if Some(&bound.of) == own));
                others.cloned().chain(scope.trace_all(&aggregate.aggr_expr)?).collect()
            }
            _ => scope.trace_all(&node.expressions())?,
        };
        is_clean &= !read.iter().any(|column| column.is_deferred);
        Ok(TreeNodeRecursion::Continue)
    })?;
    Ok(is_clean)
}

/// Refuses an aggregate over deferred bounds that was left for DataFusion to run.
pub(crate) fn check_bounds_resolved(plan: &LogicalPlan) -> SqlResult<()> {
    let has_deferred_key = |node: &LogicalPlan| {
        let LogicalPlan::Aggregate(aggregate) = node else { return false };
        let keys = Scope::over(node.inputs()).and_then(|scope| scope.trace_all(&aggregate.group_expr));
        keys.is_ok_and(|keys| keys.iter().any(|key| key.is_deferred))
    };
    if any_node(plan, has_deferred_key) {
        let reason = "the aggregate over these windows cannot stand inside an expression";
        return Err(refusal("from", reason, "name it with WITH, and select from that"));
    }
    Ok(())
}

fn volatile_function(plan: &LogicalPlan) -> Option<String> {
    let mut volatile = None;
    any_node(plan, |node| {
        any_expr(node, |expr| {
            if let Expr::ScalarFunction(call) = expr
                && call.func.signature().volatility == Volatility::Volatile
                && reading(expr).is_none()
            {
                volatile = Some(call.name().to_owned());
            }
            volatile.is_some()
        })
    });
    volatile
}

/// A retry writes only the outputs that have not committed, and they must get the rows that the others got.
pub(crate) fn check_shared_view(plan: &LogicalPlan) -> SqlResult<()> {
    let Some(name) = volatile_function(plan) else { return Ok(()) };
    Err(too_volatile(
        &name,
        "volatile and several outputs read this view, so after a retry they could disagree",
        "call it in an output's own sql, or derive the value from the record, as with md5()",
    ))
}

/// A lane that is run again for one receiver must send what it sent to the others.
pub(crate) fn check_repeatable(plan: &LogicalPlan) -> SqlResult<()> {
    let Some(name) = volatile_function(plan) else { return Ok(()) };
    Err(too_volatile(
        &name,
        "volatile and comes before a shuffle, so a retry would not repeat the first attempt",
        "call it in the outermost SELECT, after any GROUP BY or DISTINCT and without order = \"key\", or derive the \
         value from the record, as with md5()",
    ))
}

fn too_volatile(name: &str, place: &str, remedy: &str) -> DataFusionError {
    let (name, remedy) = match name.split_once(VERSION_MARK) {
        Some((name, _)) => (
            name,
            format!("declare it deterministic=True if its result depends only on its arguments; or else {remedy}"),
        ),
        None => (name, remedy.to_owned()),
    };
    refusal(name, format!("{name}() is {place}"), remedy)
}

/// A row must be taken back as it was given.
pub(crate) fn check_retractable(plan: &LogicalPlan) -> SqlResult<()> {
    let mut outcome = Ok(());
    any_node(plan, |node| {
        outcome = check_fixed_values(node)
            .and_then(|()| check_no_subquery(node))
            .or_else(|error| if RowScope::of(node) == RowScope::Changes { Err(error) } else { Ok(()) });
        outcome.is_err()
    });
    outcome
}

/// A subquery that is left would look a table up as it is by then.
fn check_no_subquery(node: &LogicalPlan) -> SqlResult<()> {
    if any_expr(node, is_subquery) {
        let reason = "on rows that change, a subquery must become a join, and this one cannot";
        let remedy = "move it out of any aggregate, OVER or ON; if it names an outer row and has a LIMIT, an inequality or \
                      IN over an aggregate, write a join to a GROUP BY, or to the rows where row_number() is 1";
        return Err(refusal("select", reason, remedy));
    }
    Ok(())
}

/// Refuses a node that may give other values for the same rows in a later batch.
pub(crate) fn check_fixed_values(node: &LogicalPlan) -> SqlResult<()> {
    let mut volatile = None;
    any_expr(node, |expr| {
        volatile = match expr {
            Expr::ScalarFunction(call) if expr.is_volatile_node() => Some(call.name().to_owned()),
            _ => volatile.take(),
        };
        volatile.is_some()
    });
    let Some(name) = volatile else { return Ok(()) };
    Err(too_volatile(
        &name,
        "applied to rows that change, and would give another value when a row is taken back",
        "use a time or a value that the row has, such as _timestamp; or call it on a stream, before any aggregate",
    ))
}

/// DataFusion plans `FROM t CROSS JOIN UNNEST(t.items)`, and cannot run it.
pub(crate) fn check_unnests(plan: &LogicalPlan) -> SqlResult<()> {
    let reads_outer_row = |node: &LogicalPlan| any_expr(node, |expr| matches!(expr, Expr::OuterReferenceColumn(..)));
    let is_lateral =
        |node: &LogicalPlan| matches!(node, LogicalPlan::Unnest(_)) && !flows(node) && any_node(node, reads_outer_row);
    if any_node(plan, is_lateral) {
        return Err(refusal("unnest", "UNNEST in FROM cannot read a column of another table", other_dialects::UNNEST));
    }
    Ok(())
}

pub(crate) fn check_output_names(plan: &LogicalPlan) -> SqlResult<()> {
    let mut names = BTreeSet::new();
    match plan.schema().fields().iter().map(|field| field.name()).find(|name| !names.insert(*name)) {
        Some(name) => Err(refusal(name, format!("two output columns are named {name}"), "rename one with AS")),
        None => Ok(()),
    }
}
