//! Decides what each side of a join keeps and for how long, or refuses the join.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use arrow::datatypes::{DataType, Field, TimeUnit};
use datafusion::common::{DFSchema, JoinType};
use datafusion::logical_expr::utils::conjunction;
use datafusion::logical_expr::{Expr, ExprSchemable, LogicalPlan, LogicalPlanBuilder, cast, lit};
use tranche_common::StateSignature;

use super::StreamJoin;
use super::condition::{Bound, Condition};
use super::lineage::{prefixes, side_lineage};
use super::refusals;
use super::spec::{JoinSpec, LEFT, MATCHES, PARCEL, PairFilter, RIGHT, ROWS, Retention, SideSpec};
use crate::batch::{all_nullable, empty_columns};
use crate::error::SqlResult;
use crate::meaning::{meaning_of, type_name};
use crate::operators::interface::{
    KeyedLayout, OperatorSite, OutputLayout, PlanContext, PlannedOperator, Port, for_ttl,
};
use crate::operators::shared::grouping::{all_columns, by_meaning, project_input};
use crate::shard::hashes_of;
use crate::sql::flow::{has_subquery, sources_of};
use crate::sql::lineage::Lineage;
use crate::sql::row_scope::RowScope;
use crate::sql::usage::{columns_read, columns_used, first_columns};
use crate::sql::window_call::span;

/// A key, by its meaning.
struct PlannedKey {
    field: Field,
    exprs: [Expr; 2],
    nulls_match: bool,
}

struct PlannedSide {
    spec: SideSpec,
    /// For each of the side's values, its place among the input's columns.
    kept: Vec<usize>,
}

struct Planner<'a> {
    condition: Condition<'a>,
    context: &'a PlanContext<'a>,
    /// By side, its columns as they come out.
    lineage: [Vec<Lineage>; 2],
    /// By side, where its columns begin in the output, if they are there.
    firsts: [Option<usize>; 2],
}

pub(super) fn plan(site: &OperatorSite, context: &PlanContext) -> SqlResult<PlannedOperator> {
    let condition = Condition::of(site.node)?;
    refusals::check(site.node, &condition, context)?;
    let (prefixes, kind) = (prefixes(&condition), condition.kind);
    let of_side = |side: usize| side_lineage(&condition, side, &prefixes[side], gives_unmatched(kind, 1 - side));
    let (lineage, firsts) = ([of_side(LEFT)?, of_side(RIGHT)?], first_columns(kind, condition.inputs[LEFT]));
    Planner { condition, context, lineage, firsts }.plan(site)
}

pub(super) fn gives_unmatched(kind: JoinType, side: usize) -> bool {
    let own = [
        [JoinType::Left, JoinType::LeftAnti, JoinType::LeftMark],
        [JoinType::Right, JoinType::RightAnti, JoinType::RightMark],
    ];
    kind == JoinType::Full || own[side].contains(&kind)
}

fn gives_matched(kind: JoinType, side: usize) -> bool {
    [[JoinType::LeftSemi, JoinType::LeftMark], [JoinType::RightSemi, JoinType::RightMark]][side].contains(&kind)
}

impl Planner<'_> {
    fn plan(self, site: &OperatorSite) -> SqlResult<PlannedOperator> {
        let (keys, used) = (self.keys()?, columns_used(site.above, &site.leaf.input));
        let sides = [self.side(LEFT, &used)?, self.side(RIGHT, &used)?];
        let key_fields: Vec<Field> = keys.iter().map(|key| key.field.clone()).collect();
        let layout =
            |leading, side: usize| KeyedLayout::new(leading, &key_fields, sides[side].spec.values.iter().cloned());
        let matches = |side: usize| KeyedLayout::new(&MATCHES[side], &key_fields, std::iter::empty());
        let ((left, left_input), (right, right_input)) =
            (self.input(LEFT, &keys, &sides)?, self.input(RIGHT, &keys, &sides)?);

        let rest = conjunction(self.condition.rest.iter().cloned());
        let (filter, rest) = if self.condition.kind == JoinType::Inner { (rest, None) } else { (None, rest) };
        let signature = self.signature(&key_fields, &sides, rest.as_ref())?;
        let retention = (!self.condition.joins_closed_windows).then(|| self.retention(&sides)).transpose()?;
        let (output, lineage) = self.output(site, &sides)?;
        let spec = JoinSpec {
            nulls_match: keys.iter().map(|key| key.nulls_match).collect(),
            ports: [
                Port { input: left_input, parcel: layout(&PARCEL, LEFT) },
                Port { input: right_input, parcel: layout(&PARCEL, RIGHT) },
            ],
            logs: [layout(&ROWS[LEFT], LEFT), layout(&ROWS[RIGHT], RIGHT), matches(LEFT), matches(RIGHT)],
            gives_pairs: self.firsts.iter().all(Option::is_some),
            rest: rest.map(|rest| self.pair_filter(rest, &sides)).transpose()?,
            output,
            keys: key_fields.clone(),
            sides: sides.map(|side| side.spec),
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

    fn meaning(&self, side: usize, expr: &Expr) -> SqlResult<String> {
        let place = |column: &_| self.condition.inputs[side].schema().maybe_index_of_column(column);
        meaning_of(expr, &mut |column| Some(self.lineage[side][place(column)?].meaning.clone())).text()
    }

    /// In the order of their meanings, so that reordering ON changes no row's shard.
    fn keys(&self) -> SqlResult<Vec<PlannedKey>> {
        let mut keys = BTreeMap::new();
        for key in &self.condition.keys {
            let [left, right] = key.exprs.clone();
            let data_type = left.get_type(&self.condition.schema)?;
            let comparison = if key.nulls_match { "IS NOT DISTINCT FROM" } else { "=" };
            let meanings = [self.meaning(LEFT, &left)?, self.meaning(RIGHT, &right)?];
            let mut name = format!("{} {}", meanings.join(&format!(" {comparison} ")), type_name(&data_type));
            while keys.contains_key(&name) {
                name.push_str(" again");
            }
            let (field, exprs) = (
                Field::new(&name, data_type.clone(), true),
                [left, right.cast_to(&data_type, &self.condition.schema)?],
            );
            // Refuses a type that cannot be hashed to a shard.
            hashes_of(&empty_columns(std::slice::from_ref(&field)), 0)?;
            keys.insert(name, PlannedKey { field, exprs, nulls_match: key.nulls_match });
        }
        Ok(keys.into_values().collect())
    }

    fn bound(&self, side: usize) -> Option<&Bound> {
        self.condition.bounds[side].as_ref()
    }

    /// `used` are the columns of the output that the query reads.
    fn side(&self, side: usize, used: &BTreeSet<usize>) -> SqlResult<PlannedSide> {
        let (input, columns) = (self.condition.inputs[side], all_columns(self.condition.inputs[side]));
        let mut read = columns_read(&self.condition.rest, input);
        // A subquery may read any column of the row.
        read.extend((0..columns.len()).filter(|_| self.condition.rest.iter().any(has_subquery)));
        read.extend(
            used.iter().filter_map(|column| column.checked_sub(self.firsts[side]?)).filter(|&at| at < columns.len()),
        );
        let named = by_meaning(read.into_iter().map(|at| {
            let name = format!(
                "{} {}",
                self.lineage[side][at].meaning.text()?,
                type_name(input.schema().field(at).data_type())
            );
            Ok((name, &columns[at]))
        }))?;
        let kept: Vec<usize> = named.values().flat_map(|&column| columns_read([column], input)).collect();
        let field =
            |(name, &at): (String, &usize)| Field::new(name, input.schema().field(at).data_type().clone(), true);

        let (own, other) = (self.bound(side), self.bound(1 - side));
        let mut spec = SideSpec {
            values: named.into_keys().zip(&kept).map(field).collect(),
            retention: Retention::Unbounded { ttl: self.context.ttl() },
            expiry_offset: own.map_or(0, |bound| bound.offset),
            has_no_time: other.is_none(),
            late_delay: other.map(|bound| bound.trail.delay),
            gives_unmatched: gives_unmatched(self.condition.kind, side),
            gives_matched: gives_matched(self.condition.kind, side),
        };
        if let Some(Bound { limit, trail, .. }) = own {
            let expires_in_order = other.is_some_and(|other| other.time == *limit);
            spec.retention = Retention::Bounded { delay: trail.delay, expires_in_order };
        } else if self.condition.joins_closed_windows {
            spec.retention = Retention::Bounded { delay: 0, expires_in_order: true };
        }
        if let Some(Bound { offset, trail, limit_trail: Some(own), .. }) =
            self.bound(LEFT).filter(|_| self.condition.is_as_of)
        {
            // Versions are kept for as long as a left row may come for them.
            let delay = trail.delay.max(own.delay.saturating_sub(*offset));
            match side {
                LEFT => spec.late_delay = Some(delay),
                _ => spec.retention = Retention::Versions { delay },
            }
        }
        Ok(PlannedSide { spec, kept })
    }

    fn input(
        &self,
        side: usize,
        keys: &[PlannedKey],
        sides: &[PlannedSide; 2],
    ) -> SqlResult<(LogicalPlan, KeyedLayout)> {
        let micros = |time: Option<&Expr>| -> SqlResult<Expr> {
            let Some(time) = time else { return Ok(lit(0_i64)) };
            let zone =
                if let DataType::Timestamp(_, zone) = time.get_type(&self.condition.schema)? { zone } else { None };
            let time =
                time.clone().cast_to(&DataType::Timestamp(TimeUnit::Microsecond, zone), &self.condition.schema)?;
            Ok(cast(time, DataType::Int64))
        };
        let (input, all) = (self.condition.inputs[side], all_columns(self.condition.inputs[side]));
        let mut columns = vec![micros(self.bound(1 - side).map(|bound| &bound.time))?];
        columns.extend(keys.iter().map(|key| key.exprs[side].clone()));
        columns.extend(sides[side].kept.iter().map(|&at| all[at].clone()));
        columns.push(micros(self.bound(side).map(|bound| &bound.limit))?);
        project_input(input, columns, true, keys.len())
    }

    fn output(&self, site: &OperatorSite, sides: &[PlannedSide; 2]) -> SqlResult<(OutputLayout, Vec<Lineage>)> {
        let (mut sources, mut lineage, mut first_value) = (Vec::new(), Vec::new(), 0);
        for (side, PlannedSide { kept, .. }) in sides.iter().enumerate() {
            if self.firsts[side].is_some() {
                let source = |column| Some(first_value + kept.iter().position(|&at| at == column)?);
                sources.extend((0..self.lineage[side].len()).map(source));
                lineage.extend_from_slice(&self.lineage[side]);
            }
            first_value += kept.len();
        }
        // What is left is the mark of an EXISTS that is part of an expression.
        lineage.extend_from_slice(&site.leaf.lineage[lineage.len()..]);
        sources.resize(lineage.len(), Some(first_value));
        Ok((OutputLayout::of_rows(&site.leaf.schema, sources, &lineage)?, lineage))
    }

    fn pair_filter(&self, rest: Expr, sides: &[PlannedSide; 2]) -> SqlResult<PairFilter> {
        let [left, right] = self.condition.inputs.map(|input| input.as_ref().clone());
        let predicate =
            self.context.optimizer.expr(rest.clone(), &LogicalPlanBuilder::from(left).cross_join(right)?.build()?)?;
        let (mut columns, mut fields) = (Vec::new(), Vec::new());
        for (side, input) in self.condition.inputs.into_iter().enumerate() {
            let read = columns_read([&rest], input);
            for (value, &at) in sides[side].kept.iter().enumerate().filter(|(_, at)| read.contains(at)) {
                let (qualifier, field) = input.schema().qualified_field(at);
                columns.push((side, value));
                fields.push((qualifier.cloned(), field.clone()));
            }
        }
        let schema = DFSchema::new_with_metadata(fields, arrow::datatypes::Metadata::default())?;
        let predicate = self.context.optimizer.compile(&predicate, &schema)?;
        Ok(PairFilter { predicate, schema: all_nullable(schema.fields()), columns })
    }

    /// Such as `b.ts <= a.ts + 15s`, for the rows of `a`.
    fn describe_bound(&self, side: usize, bound: &Bound) -> SqlResult<String> {
        Ok(format!("{} <= {}", self.meaning(1 - side, &bound.time)?, self.describe_limit(side, bound.offset, bound)?))
    }

    fn describe_limit(&self, side: usize, offset: i64, bound: &Bound) -> SqlResult<String> {
        let limit = self.meaning(side, &bound.limit)?;
        Ok(match offset {
            0 => limit,
            1.. => format!("{limit} + {}", span(offset)),
            _ => format!("{limit} - {}", span(offset.saturating_neg())),
        })
    }

    fn name(&self, side: usize) -> String {
        Vec::from_iter(sources_of(self.condition.inputs[side])).join(" and ")
    }

    /// Which rows have matched depends on the `rest` of ON, so that is part of the state's meaning.
    fn signature(&self, keys: &[Field], sides: &[PlannedSide; 2], rest: Option<&Expr>) -> SqlResult<StateSignature> {
        let kind = match self.condition.kind {
            JoinType::Inner => "inner",
            JoinType::Left => "left",
            JoinType::Right => "right",
            JoinType::Full => "full",
            JoinType::LeftSemi => "semi",
            JoinType::RightSemi => "right semi",
            JoinType::LeftAnti => "anti",
            JoinType::RightAnti => "right anti",
            JoinType::LeftMark => "mark",
            JoinType::RightMark => "right mark",
        };
        let as_of = if self.condition.is_as_of { " as-of" } else { "" };
        let bounds = [LEFT, RIGHT].into_iter().filter_map(|side| Some(self.describe_bound(side, self.bound(side)?)));
        let mut parts = bounds.collect::<SqlResult<Vec<_>>>()?;
        let (place, both) = (|column: &_| self.condition.schema.maybe_index_of_column(column), self.lineage.concat());
        parts.extend(
            rest.map(|rest| meaning_of(rest, &mut |column| Some(both[place(column)?].meaning.clone())).text())
                .transpose()?,
        );
        Ok(StateSignature {
            operator: format!("{kind}{as_of} join of {} to {}", self.name(LEFT), self.name(RIGHT)),
            window: (!parts.is_empty()).then(|| parts.join(" and ")),
            keys: keys.iter().map(|key| key.name().clone()).collect(),
            values: sides.iter().flat_map(|side| &side.spec.values).map(|value| value.name().clone()).collect(),
        })
    }

    fn retention(&self, sides: &[PlannedSide; 2]) -> SqlResult<String> {
        let of_side = |side: usize| -> SqlResult<String> {
            let rows = format!("{} row", ["left", "right"][side]);
            Ok(match (sides[side].spec.retention, self.bound(side)) {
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
