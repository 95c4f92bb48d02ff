//! What the columns of a join's output mean, and how far their times trail the watermark.

use std::collections::BTreeSet;

use super::condition::Condition;
use super::spec::{LEFT, RIGHT};
use crate::error::SqlResult;
use crate::sql::flow::sources_of;
use crate::sql::lineage::{ColumnRole, Lineage};
use crate::sql::trace::lineage;
use crate::sql::trail::Hold;
use crate::sql::usage::columns_read;

/// What stands before the meanings of each side's columns, so that `a.k` is not taken for `b.k`.
pub(super) fn prefixes(condition: &Condition) -> [String; 2] {
    let sources = condition.inputs.map(|input| sources_of(input));
    if !sources[LEFT].is_disjoint(&sources[RIGHT]) || sources.iter().all(|names| names.len() > 1) {
        return ["left.".to_owned(), "right.".to_owned()];
    }
    let prefix = |names: BTreeSet<String>| names.first().filter(|_| names.len() == 1).map(|name| format!("{name}."));
    sources.map(|names| prefix(names).unwrap_or_default())
}

/// The columns of `side` as they come out. They `may_be_null` if the other side's rows also come out alone.
pub(super) fn side_lineage(
    condition: &Condition,
    side: usize,
    prefix: &str,
    may_be_null: bool,
) -> SqlResult<Vec<Lineage>> {
    let (hold, distance) = (hold(condition, side)?, if side == RIGHT { distance(condition) } else { 0 });
    let column = |(place, column): (usize, Lineage)| {
        let role = match &hold {
            _ if condition.joins_closed_windows => column.role,
            Some(hold) => hold.role_after(place, &column.role),
            None => ColumnRole::Plain,
        };
        let role = role.in_joined_row(prefix, distance);
        let role = if may_be_null { role.or_null() } else { role };
        Lineage { meaning: column.meaning.between(prefix, ""), role, ..column }
    };
    Ok(lineage(condition.inputs[side])?.into_iter().enumerate().map(column).collect())
}

/// Absent if a row of `side` may come out at any time.
fn hold(condition: &Condition, side: usize) -> SqlResult<Option<Hold>> {
    let Some(bound) = &condition.bounds[side] else { return Ok(None) };
    let columns = columns_read([&bound.limit], condition.inputs[side]);
    let role = condition.trace(side, &bound.limit)?.role;
    Ok(bound.limit_trail.map(|trail| Hold { columns, role, trail, delay: bound.delay() }))
}

/// How far apart the instants may be around which the times of a left and a right row lie.
fn distance(condition: &Condition) -> i64 {
    let reach = |side: usize| {
        let bound = condition.bounds[side].as_ref()?;
        Some(bound.offset.saturating_add(bound.trail.spread).saturating_add(bound.limit_trail?.spread))
    };
    // If only one side keeps its times, there is nothing for them to be far from.
    reach(LEFT).zip(reach(RIGHT)).map_or(0, |(ahead, behind)| ahead.max(behind).max(0))
}
