//! Decides what each side of a join keeps and for how long, or refuses the join.

use std::sync::Arc;

use arrow::datatypes::{DataType, Field, TimeUnit};
use datafusion::logical_expr::{Expr, ExprSchemable, LogicalPlan, cast, lit};
use tranche_common::StateSignature;

use super::StreamJoin;
use super::columns::{JoinColumns, PlannedKey, gives_matched, gives_unmatched};
use super::condition::{Bound, Condition};
use super::refusals;
use super::spec::{JoinSpec, LEFT, MATCHES, PARCEL, RIGHT, ROWS, Retention, SideSpec};
use crate::error::SqlResult;
use crate::operators::interface::{KeyedLayout, OperatorSite, PlanContext, PlannedOperator, Port, for_ttl};
use crate::operators::shared::grouping::project_input;
use crate::sql::row_scope::RowScope;
use crate::sql::window_call::span;

struct Planner<'a> {
    columns: JoinColumns<'a>,
    context: &'a PlanContext<'a>,
}

pub(super) fn plan(site: &OperatorSite, context: &PlanContext) -> SqlResult<PlannedOperator> {
    let condition = Condition::of(site.node)?;
    refusals::check(site.node, &condition, context)?;
    Planner { columns: JoinColumns::of(condition, site)?, context }.plan(site)
}

impl Planner<'_> {
    fn plan(self, site: &OperatorSite) -> SqlResult<PlannedOperator> {
        let (keys, sides) = (self.columns.keys()?, [self.side(LEFT), self.side(RIGHT)]);
        let key_fields: Vec<Field> = keys.iter().map(|key| key.field.clone()).collect();
        let layout = |leading, side: usize| KeyedLayout::new(leading, &key_fields, sides[side].values.iter().cloned());
        let matches = |side: usize| KeyedLayout::new(&MATCHES[side], &key_fields, std::iter::empty());
        let ((left, left_input), (right, right_input)) = (self.input(LEFT, &keys)?, self.input(RIGHT, &keys)?);

        let (filter, rest) = self.columns.filter_and_rest();
        let signature = self.signature(&key_fields, rest.as_ref())?;
        let retention = (!self.columns.condition.joins_closed_windows).then(|| self.retention(&sides)).transpose()?;
        let (output, lineage) = self.columns.output(site)?;
        let spec = JoinSpec {
            nulls_match: keys.iter().map(|key| key.nulls_match).collect(),
            ports: [
                Port { input: left_input, parcel: layout(&PARCEL, LEFT) },
                Port { input: right_input, parcel: layout(&PARCEL, RIGHT) },
            ],
            logs: [layout(&ROWS[LEFT], LEFT), layout(&ROWS[RIGHT], RIGHT), matches(LEFT), matches(RIGHT)],
            gives_pairs: self.columns.gives_pairs(),
            rest: rest.map(|rest| self.columns.pair_filter(rest, self.context)).transpose()?,
            output,
            keys: key_fields.clone(),
            sides,
        };
        let uses_ttl = spec.sides.iter().any(|side| matches!(side.retention, Retention::Unbounded { .. }));
        let keeps_all = |side: &SideSpec| matches!(side.retention, Retention::Unbounded { ttl: None });
        if let Some(retention) = retention.as_ref().filter(|_| spec.sides.iter().any(keeps_all)) {
            tranche_common::warn_once(format!(
                "a join keeps {retention}; to bound it, compare the event times themselves both ways, as in b.ts BETWEEN \
                 a.ts AND a.ts + INTERVAL '1 hour'"
            ));
        }
        let rows = if retention.is_some() { RowScope::Stream } else { RowScope::ClosedWindows };
        let operator = Arc::new(StreamJoin { spec: Arc::new(spec), signature, retention });
        Ok(PlannedOperator {
            lineage: Some(lineage),
            filter,
            ..PlannedOperator::new(operator, vec![left, right], rows, uses_ttl)
        })
    }

    fn bound(&self, side: usize) -> Option<&Bound> {
        self.columns.condition.bounds[side].as_ref()
    }

    fn side(&self, side: usize) -> SideSpec {
        let (own, other) = (self.bound(side), self.bound(1 - side));
        let mut spec = SideSpec {
            values: self.columns.values[side].clone(),
            has_deletes: RowScope::of(self.columns.condition.inputs[side]) == RowScope::Versions,
            retention: Retention::Unbounded { ttl: self.context.ttl() },
            expiry_offset: own.map_or(0, |bound| bound.offset),
            has_no_time: other.is_none(),
            late_delay: other.map(|bound| bound.trail.delay),
            gives_unmatched: gives_unmatched(self.columns.condition.kind, side),
            gives_matched: gives_matched(self.columns.condition.kind, side),
        };
        if let Some(Bound { limit, trail, .. }) = own {
            let expires_in_order = other.is_some_and(|other| other.time == *limit);
            spec.retention = Retention::Bounded { delay: trail.delay, expires_in_order };
        } else if self.columns.condition.joins_closed_windows {
            spec.retention = Retention::Bounded { delay: 0, expires_in_order: true };
        }
        if let Some(Bound { offset, trail, limit_trail: Some(own), .. }) =
            self.bound(LEFT).filter(|_| self.columns.condition.is_as_of)
        {
            // Versions are kept for as long as a left row may come for them.
            let delay = trail.delay.max(own.delay.saturating_sub(*offset));
            match side {
                LEFT => spec.late_delay = Some(delay),
                _ => spec.retention = Retention::Versions { delay },
            }
        }
        // A change that was dropped would leave its key's row wrong for good.
        spec.late_delay = spec.late_delay.filter(|_| !spec.has_deletes);
        spec
    }

    fn input(&self, side: usize, keys: &[PlannedKey]) -> SqlResult<(LogicalPlan, KeyedLayout)> {
        let micros = |time: Option<&Expr>| -> SqlResult<Expr> {
            let Some(time) = time else { return Ok(lit(0_i64)) };
            let zone = if let DataType::Timestamp(_, zone) = time.get_type(&self.columns.condition.schema)? {
                zone
            } else {
                None
            };
            let time = time
                .clone()
                .cast_to(&DataType::Timestamp(TimeUnit::Microsecond, zone), &self.columns.condition.schema)?;
            Ok(cast(time, DataType::Int64))
        };
        let (input, time) =
            (self.columns.condition.inputs[side], micros(self.bound(1 - side).map(|bound| &bound.time))?);
        let limit = micros(self.bound(side).map(|bound| &bound.limit))?;
        let columns = [vec![time], self.columns.keys_and_values(side, keys), vec![limit]].concat();
        let (plan, layout) = project_input(input, columns, true, keys.len())?;
        Ok((plan, if RowScope::of(input) == RowScope::Versions { layout.weighted() } else { layout }))
    }

    /// Such as `b.ts <= a.ts + 15s`, for the rows of `a`.
    fn describe_bound(&self, side: usize, bound: &Bound) -> SqlResult<String> {
        Ok(format!(
            "{} <= {}",
            self.columns.meaning(1 - side, &bound.time)?,
            self.describe_limit(side, bound.offset, bound)?
        ))
    }

    fn describe_limit(&self, side: usize, offset: i64, bound: &Bound) -> SqlResult<String> {
        let limit = self.columns.meaning(side, &bound.limit)?;
        Ok(match offset {
            0 => limit,
            1.. => format!("{limit} + {}", span(offset)),
            _ => format!("{limit} - {}", span(offset.saturating_neg())),
        })
    }

    fn signature(&self, keys: &[Field], rest: Option<&Expr>) -> SqlResult<StateSignature> {
        let bounds = [LEFT, RIGHT].into_iter().filter_map(|side| Some(self.describe_bound(side, self.bound(side)?)));
        self.columns.signature(keys, bounds.collect::<SqlResult<_>>()?, rest)
    }

    fn retention(&self, sides: &[SideSpec; 2]) -> SqlResult<String> {
        let of_side = |side: usize| -> SqlResult<String> {
            let rows = format!("{} row", ["left", "right"][side]);
            Ok(match (sides[side].retention, self.bound(side)) {
                (Retention::Versions { .. }, _) => {
                    format!("each key's last {rows} below the watermark, and all above it")
                }
                (_, Some(bound)) => {
                    format!(
                        "each {rows} until the watermark passes {}",
                        self.describe_limit(side, rounded(bound.delay()), bound)?
                    )
                }
                (_, None) => format!("each {rows} {}", for_ttl(self.context.ttl())),
            })
        };
        Ok(format!("{}; {}", of_side(LEFT)?, of_side(RIGHT)?))
    }
}

/// Without the microsecond by which a strict bound or a window's end differs.
fn rounded(micros: i64) -> i64 {
    if micros.saturating_add(1) % 1000 == 0 { micros + 1 } else { micros }
}
