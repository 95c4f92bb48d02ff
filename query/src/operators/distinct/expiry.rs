//! The time by which DISTINCT forgets a key: the end of its window if it has one, else its rows' event time.

use datafusion::logical_expr::{Expr, LogicalPlan};

use crate::error::SqlResult;
use crate::operators::interface::{PlanContext, Timing};
use crate::operators::shared::grouping::{Grouping, all_columns, is_same};
use crate::sql::bounds::Edge;
use crate::sql::lineage::{Bound, ColumnRole, Lineage, TimeBase};
use crate::sql::trace::event_time_in;
use crate::sql::window_call::Window;

/// A key is forgotten when the watermark passes its time and `reach`.
#[derive(Debug)]
pub(super) struct Expiry {
    /// Added to the input's time column, to give the key's time.
    pub shift: i64,
    /// How far apart in time two rows may be for one to repeat the other. Absent if a key has one time.
    pub reach: Option<i64>,
    pub timing: Timing,
    /// Part of the state's signature.
    pub description: String,
}

impl Expiry {
    /// Gives the input's time column too. Absent if the watermark follows none of the columns.
    pub fn of(grouping: &Grouping, context: &PlanContext) -> SqlResult<Option<(Expr, Self)>> {
        let watermark = context.watermark;
        let until = |time: &Lineage, shift, delay, reach| -> SqlResult<Self> {
            let description = format!("until the watermark passes {}", time.meaning.text()?);
            let timing = Timing { base: Some(watermark), delay, waits_for_watermark: false };
            Ok(Self { shift, reach, timing, description })
        };
        for (key, lineage) in grouping.traced_keys() {
            if let ColumnRole::Open(Bound { edge, of }) = &lineage.role
                && let Window::Fixed(window) = of.window
                && of.base == Some(watermark)
            {
                let to_last_instant = if *edge == Edge::Start { window.longest() - 1 } else { -1 };
                return Ok(Some((key.clone(), until(lineage, to_last_instant, of.delay, None)?)));
            }
        }
        let is_group_by = matches!(grouping.node, LogicalPlan::Aggregate(_));
        let columns = if is_group_by { grouping.keys.clone() } else { all_columns(grouping.input) };
        for column in grouping.keys.iter().cloned().chain(columns).filter(|_| watermark == TimeBase::Event) {
            let column = event_time_in(column.clone(), &grouping.trace(&column)?.role);
            let lineage = grouping.trace(&column)?;
            let delay = match lineage.role {
                ColumnRole::Time(TimeBase::Event) => 0,
                ColumnRole::Trailing(trail) if !trail.may_be_null => trail.delay,
                _ => continue,
            };
            let is_in_key = grouping.keys.iter().any(|key| is_same(key, &column));
            return Ok(Some((column, until(&lineage, 0, delay, (!is_in_key).then(|| reach(context)))?)));
        }
        Ok(None)
    }

    pub fn warn_of_no_reach(&self) {
        if self.reach == Some(0) {
            tracing::warn!(
                "DISTINCT ON drops only repeats that have the same event time: set state_ttl to how far apart they \
                 may be"
            );
        }
    }
}

/// `state_ttl`, but at least as far as rows may be out of order.
fn reach(context: &PlanContext) -> i64 {
    let lateness = context.input.sources.iter().map(|source| source.lateness).max().unwrap_or_default();
    i64::try_from(lateness.as_micros()).unwrap_or(i64::MAX).max(context.ttl().unwrap_or(0))
}
