//! A join's condition, sorted into its keys, the bound on each side's rows, and the rest.

use std::sync::Arc;

use datafusion::common::{DFSchema, JoinType, NullEquality, internal_err};
use datafusion::logical_expr::utils::split_conjunction_owned;
use datafusion::logical_expr::{BinaryExpr, Expr, LogicalPlan, Operator, binary_expr, lit};

use super::spec::{LEFT, RIGHT};
use super::time_bounds::{TimeBound, time_bounds};
use crate::error::{SqlResult, refusal};
use crate::operators::shared::grouping::all_columns;
use crate::sql::lineage::{ColumnRole, Lineage, TimeBase};
use crate::sql::row_scope::RowScope;
use crate::sql::stream_joins::{can_move, reads_only};
use crate::sql::system_time;
use crate::sql::trace::{Scope, event_time_in};
use crate::sql::trail::Trail;

pub(super) struct Condition<'a> {
    pub inputs: [&'a Arc<LogicalPlan>; 2],
    scopes: [Scope<'a>; 2],
    /// The columns of both inputs.
    pub schema: DFSchema,
    pub kind: JoinType,
    /// Each left row meets only the last right row within its bound.
    pub is_as_of: bool,
    pub keys: Vec<Key>,
    /// By side.
    pub bounds: [Option<Bound>; 2],
    pub rest: Vec<Expr>,
    /// A key is a bound of windows that close together, so all rows that can match come in one batch. There are
    /// no `bounds` then.
    pub joins_closed_windows: bool,
}

pub(super) struct Key {
    /// By side.
    pub exprs: [Expr; 2],
    pub nulls_match: bool,
}

/// A row of one side can match only rows of the other whose `time` is at most its own `limit + offset`.
pub(super) struct Bound {
    pub limit: Expr,
    pub offset: i64,
    pub time: Expr,
    /// That of `time`.
    pub trail: Trail,
    /// That of `limit`, if the watermark follows it too.
    pub limit_trail: Option<Trail>,
    /// The place in [`Condition::rest`] of a comparison that says no more than the bound.
    exactly: Option<usize>,
}

impl<'a> Condition<'a> {
    pub fn of(node: &'a LogicalPlan) -> SqlResult<Self> {
        Self::read(node, true)
    }

    /// With all comparisons of times left in `rest`.
    pub fn without_bounds(node: &'a LogicalPlan) -> SqlResult<Self> {
        let mut condition = Self::read(node, false)?;
        condition.rest.retain(|part| *part != lit(true));
        Ok(condition)
    }

    fn read(node: &'a LogicalPlan, has_bounds: bool) -> SqlResult<Self> {
        let equalities = |on: &[(Expr, Expr)], op| -> Vec<Expr> {
            on.iter().map(|(left, right)| binary_expr(left.clone(), op, right.clone())).collect()
        };
        let (inputs, kind, mut parts) = match node {
            LogicalPlan::Join(join) => {
                let nulls_match = join.null_equality == NullEquality::NullEqualsNull;
                let mut parts =
                    equalities(&join.on, if nulls_match { Operator::IsNotDistinctFrom } else { Operator::Eq });
                parts.extend(
                    join.filter.clone().into_iter().flat_map(split_conjunction_owned).flat_map(without_between),
                );
                ([&join.left, &join.right], join.join_type, parts)
            }
            LogicalPlan::AsOfJoin(join) => {
                ([&join.left, &join.right], JoinType::Left, equalities(&join.on, Operator::Eq))
            }
            _ => return internal_err!("{} is no join", node.display()),
        };
        let system_time = parts.extract_if(.., |part| system_time::time_of(part).is_some()).next();
        let mut condition = Self {
            inputs,
            scopes: [Scope::over([inputs[LEFT].as_ref()])?, Scope::over([inputs[RIGHT].as_ref()])?],
            schema: inputs[LEFT].schema().join(inputs[RIGHT].schema())?,
            kind,
            is_as_of: system_time.is_some() || matches!(node, LogicalPlan::AsOfJoin(_)),
            keys: Vec::new(),
            bounds: [None, None],
            rest: parts,
            joins_closed_windows: false,
        };
        match (node, system_time.as_ref().and_then(system_time::time_of)) {
            (LogicalPlan::AsOfJoin(join), _) => {
                let matching = &join.match_condition;
                condition.bound_versions(&binary_expr(matching.left.clone(), matching.op, matching.right.clone()))?;
            }
            (_, Some(time)) => condition.bound_versions(&time.clone().gt_eq(condition.time_of_versions()?))?,
            _ if !has_bounds => {}
            _ if condition.has_key_of_closed_windows()? => condition.joins_closed_windows = true,
            _ => condition.take_bounds()?,
        }
        for part in std::mem::take(&mut condition.rest) {
            match condition.key_in(&part) {
                Some(key) => condition.keys.push(key),
                None => condition.rest.push(part),
            }
        }
        Ok(condition)
    }

    pub fn trace(&self, side: usize, expr: &Expr) -> SqlResult<Lineage> {
        self.scopes[side].trace(expr)
    }

    /// The bounds in `comparison` on the rows of `side`.
    fn bounds_in(&self, comparison: &Expr, side: usize) -> SqlResult<Vec<(Bound, bool)>> {
        let mut bounds = Vec::new();
        for TimeBound { lesser, greater, offset, is_exact } in time_bounds(comparison, &self.schema) {
            let has_its_sides = reads_only(&greater, self.inputs[side]) && reads_only(&lesser, self.inputs[1 - side]);
            if has_its_sides
                && can_move(comparison)
                && let Some(trail) = Trail::of(&self.trace(1 - side, &lesser)?.role)
            {
                let limit_trail = Trail::of(&self.trace(side, &greater)?.role);
                bounds.push((
                    Bound { limit: greater, offset, time: lesser, trail, limit_trail, exactly: None },
                    is_exact,
                ));
            }
        }
        Ok(bounds)
    }

    /// Takes for each side the bound that ends its rows soonest. A constant distance goes before a column.
    fn take_bounds(&mut self) -> SqlResult<()> {
        for side in [LEFT, RIGHT] {
            let mut bounds = Vec::new();
            for (place, part) in self.rest.iter().enumerate() {
                let is_equality = matches!(part, Expr::BinaryExpr(comparison) if comparison.op == Operator::Eq);
                let found = self.bounds_in(part, side)?.into_iter();
                bounds.extend(
                    found.map(|(bound, is_exact)| Bound {
                        exactly: (is_exact && !is_equality).then_some(place),
                        ..bound
                    }),
                );
            }
            let wait = |bound: &Bound| {
                let own_delay = bound.limit_trail.map_or(0, |trail| trail.delay);
                (bound.limit_trail.is_none(), bound.delay().saturating_sub(own_delay), own_delay)
            };
            self.bounds[side] = bounds.into_iter().min_by_key(wait);
        }
        let taken: Vec<usize> = self.bounds.iter().filter_map(|bound| bound.as_ref()?.exactly).collect();
        let rest = std::mem::take(&mut self.rest).into_iter().enumerate();
        self.rest = rest.filter(|(place, _)| !taken.contains(place)).map(|(_, part)| part).collect();
        Ok(())
    }

    fn time_of_versions(&self) -> SqlResult<Expr> {
        for column in all_columns(self.inputs[RIGHT]) {
            let column = event_time_in(column.clone(), &self.trace(RIGHT, &column)?.role);
            if self.trace(RIGHT, &column)?.role == ColumnRole::Time(TimeBase::Event) {
                return Ok(column);
            }
        }
        let reason = "FOR SYSTEM_TIME AS OF needs the event time of the table that it follows";
        Err(refusal("system_time", reason, "set event_time in that [source] and select it, or write ASOF JOIN"))
    }

    fn bound_versions(&mut self, comparison: &Expr) -> SqlResult<()> {
        let is_usable = |(bound, is_exact): &(Bound, bool)| *is_exact && bound.limit_trail.is_some();
        self.bounds[LEFT] = self.bounds_in(comparison, LEFT)?.into_iter().find(is_usable).map(|(bound, _)| bound);
        Ok(())
    }

    fn has_key_of_closed_windows(&self) -> SqlResult<bool> {
        for Key { exprs: [left, right], .. } in self.rest.iter().filter_map(|part| self.key_in(part)) {
            let (left, right) = (self.trace(LEFT, &left)?, self.trace(RIGHT, &right)?);
            if left.fixes_batch().zip(right.fixes_batch()).is_some_and(|(left, right)| left.closes_with(right)) {
                return Ok(self.inputs.iter().all(|input| RowScope::of(input) == RowScope::ClosedWindows));
            }
        }
        Ok(false)
    }

    fn key_in(&self, part: &Expr) -> Option<Key> {
        let Expr::BinaryExpr(BinaryExpr { left, op: op @ (Operator::Eq | Operator::IsNotDistinctFrom), right }) = part
        else {
            return None;
        };
        let is_in_order =
            |[left, right]: &[&Expr; 2]| reads_only(left, self.inputs[LEFT]) && reads_only(right, self.inputs[RIGHT]);
        let exprs = [[&**left, right], [right, left]].into_iter().find(is_in_order).filter(|_| can_move(part))?;
        Some(Key { exprs: exprs.map(Expr::clone), nulls_match: *op == Operator::IsNotDistinctFrom })
    }
}

impl Bound {
    /// How far past a row's `limit` the watermark goes before the row expires.
    pub fn delay(&self) -> i64 {
        self.trail.delay.saturating_add(self.offset)
    }
}

fn without_between(part: Expr) -> Vec<Expr> {
    match part {
        Expr::Between(between) if !between.negated => {
            vec![between.expr.clone().gt_eq(*between.low), between.expr.lt_eq(*between.high)]
        }
        other => vec![other],
    }
}
