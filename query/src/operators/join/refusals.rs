//! The joins of streams that cannot be right, each refused with what would make it so.

use datafusion::common::JoinType;
use datafusion::logical_expr::LogicalPlan;

use super::condition::Condition;
use super::planner::gives_unmatched;
use super::spec::{LEFT, RIGHT};
use crate::error::{SqlResult, refusal};
use crate::operators::interface::PlanContext;
use crate::rules::PER_BATCH;
use crate::sql::lineage::TimeBase;
use crate::sql::row_scope::RowScope;
use crate::sql::stream_joins::can_move;

const EVENT_TIMES: &str = "each time must be the event_time of its [source] as it is, with any interval added in the condition, or a bound of windows";

pub(super) fn check(node: &LogicalPlan, condition: &Condition, context: &PlanContext) -> SqlResult<()> {
    if condition.inputs.iter().any(|input| !RowScope::of(input).only_appends()) {
        let reason = "one side of this join is an aggregate whose groups change, and a joined row cannot be taken back";
        return Err(refusal("join", reason, format!("aggregate over windows with mode = \"append\"; {PER_BATCH}")));
    }
    if matches!(node, LogicalPlan::Join(join) if join.null_aware) {
        let reason = "IN and NOT IN depend here on whether the stream ever has a null, which no batch can know";
        return Err(refusal("in", reason, "use EXISTS or NOT EXISTS, with a bound on the times"));
    }
    if condition.kind != JoinType::Inner && !condition.rest.iter().all(can_move) {
        let reason = "the condition of this join has a subquery, now() or a volatile function";
        return Err(refusal("join", reason, "compute that value in a subquery of one side, or test it in WHERE"));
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
                "add a bound to {}, such as {other}.ts <= {own}.ts + INTERVAL '15 minutes'; {EVENT_TIMES}; {PER_BATCH}",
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
