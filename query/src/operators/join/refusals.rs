//! The joins of streams that cannot be right, each refused with what would make it so.

use datafusion::common::JoinType;
use datafusion::logical_expr::Expr;
use datafusion::logical_expr::LogicalPlan;

use super::columns::gives_unmatched;
use super::condition::Condition;
use super::spec::{LEFT, RIGHT};
use crate::error::{SqlResult, refusal};
use crate::operators::interface::PlanContext;
use crate::rules::{CHANGELOG, PER_BATCH};
use crate::sql::dependencies::Dependencies;
use crate::sql::flow::sources_of;
use crate::sql::lineage::TimeBase;
use crate::sql::row_scope::RowScope;
use crate::sql::stream_joins::can_move;

const EVENT_TIMES: &str = "each time must be the event_time of its [source] as it is, with any interval added in the condition, or a bound of windows";

pub(super) fn check(node: &LogicalPlan, condition: &Condition, context: &PlanContext) -> SqlResult<()> {
    let scopes = condition.inputs.map(|input| RowScope::of(input));
    if scopes.contains(&RowScope::Changes) {
        let reason = "an as-of join needs rows that only append, but for a change source that is joined as it is";
        return Err(refusal(
            "join",
            reason,
            "put aggregates and conditions after the join, or use a plain JOIN for the current row",
        ));
    }
    if scopes.iter().any(|rows| !rows.only_appends() && *rows != RowScope::Versions) {
        let reason = "one side of this join is an aggregate whose groups change, and a joined row cannot be taken back";
        let remedy = format!("aggregate over windows with mode = \"append\"; {CHANGELOG}; {PER_BATCH}");
        return Err(refusal("join", reason, remedy));
    }
    if matches!(node, LogicalPlan::Join(join) if join.null_aware) {
        let reason = "IN and NOT IN depend here on whether the stream ever has a null, which no batch can know";
        return Err(refusal("in", reason, format!("use EXISTS or NOT EXISTS, with a bound on the times; {CHANGELOG}")));
    }
    check_rest(condition)?;
    if scopes[RIGHT] == RowScope::Versions {
        check_one_row_each(condition, context)?;
    }
    if condition.joins_closed_windows {
        return Ok(());
    }
    if context.watermark == TimeBase::Batch && condition.bounds.iter().any(Option::is_some) {
        let reason = "the query has windows on now() and a join on event time, and a job has one watermark";
        return Err(refusal("join", reason, "put the windows on the event time"));
    }
    if condition.is_as_of { check_as_of(condition) } else { check_bounds(condition) }
}

pub(super) fn check_rest(condition: &Condition) -> SqlResult<()> {
    if condition.kind != JoinType::Inner && !condition.rest.iter().all(can_move) {
        let reason = "the condition of this join has a subquery, now() or a volatile function";
        return Err(refusal("join", reason, "compute that value in a subquery of one side, or test it in WHERE"));
    }
    Ok(())
}

/// The versions under one key of the join must be those of one row.
fn check_one_row_each(condition: &Condition, context: &PlanContext) -> SqlResult<()> {
    let (versions, keys) =
        (condition.inputs[RIGHT], Vec::from_iter(condition.keys.iter().map(|key| key.exprs[RIGHT].clone())));
    let source = context.input.sources.iter().find(|source| sources_of(versions).contains(&source.name));
    let Some((name, changes)) = source.and_then(|source| Some((&source.name, source.changes.as_ref()?))) else {
        return Ok(());
    };
    let is_key = |keys: &[Expr]| Dependencies::of(versions).has_key(keys, versions.schema());
    match &changes.primary_key[..] {
        // A version would not end when the spare column changes.
        _ if (0..keys.len()).any(|spare| is_key(&[&keys[..spare], &keys[spare + 1..]].concat())) => {
            let reason = format!("an as-of join finds a row of {name} by its key, and its ON compares more with =");
            Err(refusal("join", reason, "move the other comparisons to WHERE, or to a CASE in SELECT"))
        }
        _ if is_key(&keys) => Ok(()),
        [] if !keys.is_empty() => {
            tranche_common::warn_once(format!(
                "an as-of join takes it that its columns of {name} identify a row, as the Kafka key does; name them in \
                 primary_key if so"
            ));
            Ok(())
        }
        key => {
            let reason = format!("an as-of join must find one row of {name}, and its ON may match several");
            Err(refusal("join", reason, format!("compare each column of its primary_key, {key:?}, with =")))
        }
    }
}

fn check_as_of(condition: &Condition) -> SqlResult<()> {
    if !matches!(condition.kind, JoinType::Inner | JoinType::Left) {
        let reason = "FOR SYSTEM_TIME AS OF can stand only in an inner join or a left one";
        return Err(refusal("system_time", reason, "write JOIN or LEFT JOIN"));
    }
    if condition.bounds[LEFT].is_none() {
        let reason = "an as-of join of streams must look back from the left side's event time to the right side's";
        let remedy = format!(
            "write MATCH_CONDITION (a.ts >= b.ts) or FOR SYSTEM_TIME AS OF a.ts; {EVENT_TIMES}; to look ahead, JOIN with \
             b.ts BETWEEN a.ts AND a.ts + INTERVAL '1 hour'"
        );
        return Err(refusal("join", reason, remedy));
    }
    Ok(())
}

fn check_bounds(condition: &Condition) -> SqlResult<()> {
    let is_join = matches!(condition.kind, JoinType::Inner | JoinType::Left | JoinType::Right | JoinType::Full);
    let near = if is_join { "join" } else { "exists" };
    for side in [LEFT, RIGHT] {
        if gives_unmatched(condition.kind, side) && condition.bounds[side].is_none() {
            let (own, other) = if side == LEFT { ("left", "right") } else { ("right", "left") };
            let reason = format!(
                "a row with no match is final only once no match can come, and nothing bounds how much later than a \
                 {own} row its match may be"
            );
            let remedy = format!(
                "add a bound to {}, such as {other}.ts <= {own}.ts + INTERVAL '15 minutes'; {EVENT_TIMES}; {CHANGELOG}; \
                 {PER_BATCH}",
                if is_join { "ON" } else { "the subquery's WHERE" }
            );
            return Err(refusal(near, reason, remedy));
        }
    }
    if condition.keys.is_empty() && condition.bounds.iter().any(Option::is_none) {
        let reason = "this join of streams has no equality, so each row would be compared with every other for good";
        let remedy = format!(
            "add one, such as a.k = b.k, and name tables in an order in which each has an equality to one before it; or \
             bound the times both ways; {PER_BATCH}"
        );
        return Err(refusal(near, reason, remedy));
    }
    Ok(())
}
