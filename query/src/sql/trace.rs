//! Works out the [`Lineage`] of a plan's columns and expressions, from its leaves up.

use datafusion::common::{Column, DFSchema, JoinType, ScalarValue};
use datafusion::functions::core::expr_fn::get_field_path;
use datafusion::logical_expr::{Aggregate, Distinct, Expr, LogicalPlan, lit};

use super::bounds::{BoundCall, Edge};
use super::leaf::Leaf;
use super::lineage::{Bound, ColumnRole, Lineage, TimeBase, Windowing};
use super::trail::Trail;
use crate::error::SqlResult;
use crate::exprs::literal_text;
use crate::functions::clock::{ClockReading, reading};
use crate::meaning::{Meaning, meaning_of};

/// The columns that a node's expressions can name.
pub(crate) struct Scope<'a> {
    inputs: Vec<(&'a DFSchema, Vec<Lineage>)>,
}

impl<'a> Scope<'a> {
    pub fn over(inputs: impl IntoIterator<Item = &'a LogicalPlan>) -> SqlResult<Self> {
        let inputs = inputs.into_iter().map(|input| Ok((input.schema().as_ref(), lineage(input)?)));
        Ok(Self { inputs: inputs.collect::<SqlResult<_>>()? })
    }

    fn column(&self, column: &Column) -> Option<&Lineage> {
        self.inputs.iter().find_map(|(schema, lineage)| lineage.get(schema.maybe_index_of_column(column)?))
    }

    fn input(&self, index: usize) -> impl Iterator<Item = Lineage> + '_ {
        self.inputs[index].1.iter().cloned()
    }

    pub fn trace_all<'e>(&self, exprs: impl IntoIterator<Item = &'e Expr>) -> SqlResult<Vec<Lineage>> {
        exprs.into_iter().map(|expr| self.trace(expr)).collect()
    }

    pub fn trace(&self, expr: &Expr) -> SqlResult<Lineage> {
        if let Expr::Alias(alias) = expr {
            return self.trace(&alias.expr);
        }
        if let Expr::Column(column) = expr
            && let Some(lineage) = self.column(column)
        {
            return Ok(lineage.clone());
        }
        if let Some((call, time)) = BoundCall::of(expr) {
            let time = self.trace(time)?;
            let of = Windowing::new(call, &time)?;
            let meaning = Meaning::word(&format!("{} of {}", call.edge.column(), of.describe()));
            let is_deferred = call.is_deferred || time.is_deferred;
            let role =
                if time.is_deferred { ColumnRole::Plain } else { ColumnRole::Open(Bound { edge: call.edge, of }) };
            return Ok(Lineage { meaning, role, is_deferred });
        }
        let mut is_deferred = false;
        let meaning = meaning_of(expr, &mut |column| {
            let lineage = self.column(column)?;
            is_deferred |= lineage.is_deferred;
            Some(lineage.meaning.clone())
        });
        Ok(Lineage { meaning, role: self.role_of_call(expr)?, is_deferred })
    }

    fn role_of_call(&self, expr: &Expr) -> SqlResult<ColumnRole> {
        let Expr::ScalarFunction(call) = expr else { return Ok(ColumnRole::Plain) };
        Ok(match (call.name(), &call.args[..]) {
            _ if reading(expr) == Some(ClockReading::Now) => ColumnRole::Time(TimeBase::Batch),
            ("get_field", [parent, names @ ..]) => match names.iter().map(literal_text).collect::<Option<Vec<_>>>() {
                Some(names) => self.trace(parent)?.role.member(&names),
                None => ColumnRole::Plain,
            },
            ("spark.__window", [start, end]) => {
                ColumnRole::Window([self.trace(start)?.role, self.trace(end)?.role].into())
            }
            ("spark.__before_end", [end, micros]) => match (self.trace(end)?.role, micros.as_literal()) {
                (ColumnRole::Closed(Bound { edge: Edge::End, of }), Some(&ScalarValue::Int64(Some(micros)))) => {
                    ColumnRole::BeforeEnd(of, micros)
                }
                (ColumnRole::BeforeEnd(of, first), Some(&ScalarValue::Int64(Some(micros)))) => {
                    ColumnRole::BeforeEnd(of, first + micros)
                }
                _ => ColumnRole::Plain,
            },
            ("coalesce" | "nvl" | "greatest" | "least", times) => {
                let trail = |time: &Expr| match self.column(time.try_as_col()?)?.role {
                    ColumnRole::Trailing(trail) => Some(trail),
                    _ => None,
                };
                let trails = times.iter().map(trail).collect::<Option<Vec<_>>>().unwrap_or_default();
                trails.into_iter().reduce(Trail::or).map_or(ColumnRole::Plain, ColumnRole::Trailing)
            }
            _ => ColumnRole::Plain,
        })
    }
}

/// The member of `column` that is its event time, if it is a struct that holds one, and otherwise `column`.
pub(crate) fn event_time_in(column: Expr, role: &ColumnRole) -> Expr {
    match role {
        ColumnRole::Within(path, _) => get_field_path(column, path.iter().map(|name| lit(name.clone())).collect()),
        _ => column,
    }
}

pub(crate) fn lineage(plan: &LogicalPlan) -> SqlResult<Vec<Lineage>> {
    let scope = Scope::over(plan.inputs())?;
    let mut columns: Vec<Lineage> = match plan {
        LogicalPlan::TableScan(scan) => match (Leaf::of(plan), &scan.projection) {
            (Some(leaf), Some(read)) => read.iter().map(|&column| leaf.lineage[column].clone()).collect(),
            (Some(leaf), None) => leaf.lineage.clone(),
            (None, _) => Vec::new(),
        },
        LogicalPlan::Projection(projection) => scope.trace_all(&projection.expr)?,
        LogicalPlan::Distinct(Distinct::On(distinct)) => scope.trace_all(&distinct.select_expr)?,
        LogicalPlan::Filter(_)
        | LogicalPlan::SubqueryAlias(_)
        | LogicalPlan::Sort(_)
        | LogicalPlan::Limit(_)
        | LogicalPlan::Repartition(_)
        | LogicalPlan::Distinct(Distinct::All(_)) => scope.input(0).collect(),
        LogicalPlan::Window(window) => scope.input(0).chain(scope.trace_all(&window.window_expr)?).collect(),
        LogicalPlan::Aggregate(aggregate) => aggregated(aggregate, &scope)?,
        LogicalPlan::Join(join) => match join.join_type {
            JoinType::LeftSemi | JoinType::LeftAnti | JoinType::LeftMark => scope.input(0).collect(),
            JoinType::RightSemi | JoinType::RightAnti | JoinType::RightMark => scope.input(1).collect(),
            _ => scope.input(0).chain(scope.input(1)).collect(),
        },
        LogicalPlan::AsOfJoin(_) => scope.input(0).chain(scope.input(1)).collect(),
        LogicalPlan::Union(_) => (0..plan.schema().fields().len()).map(|column| united(&scope, column)).collect(),
        LogicalPlan::Unnest(unnest) => {
            let sources = unnest.dependency_indices.iter().zip(plan.schema().fields());
            let column = |(&source, field): (&usize, &arrow::datatypes::FieldRef)| {
                let from = scope.inputs[0].1[source].clone();
                let meaning = if unnest.struct_type_columns.contains(&source) {
                    from.meaning.between("", &format!(".{}", field.name().rsplit('.').next().unwrap_or_default()))
                } else if unnest.list_type_columns.iter().any(|(list, _)| *list == source) {
                    from.meaning.between("unnest(", ")")
                } else {
                    return from;
                };
                Lineage { meaning, role: ColumnRole::Plain, is_deferred: from.is_deferred }
            };
            sources.map(column).collect()
        }
        _ => Vec::new(),
    };
    // Any other column is known only by its name.
    let is_deferred = columns.is_empty() && scope.inputs.iter().flat_map(|input| &input.1).any(|from| from.is_deferred);
    let others = plan.schema().fields().iter().skip(columns.len());
    columns.extend(others.map(|field| Lineage { is_deferred, ..Lineage::named(field.name()) }));
    Ok(columns)
}

fn aggregated(aggregate: &Aggregate, scope: &Scope) -> SqlResult<Vec<Lineage>> {
    if aggregate.group_expr.iter().any(|key| matches!(key, Expr::GroupingSet(_))) {
        return Ok(Vec::new());
    }
    let mut keys = scope.trace_all(&aggregate.group_expr)?;
    let windowing = Windowing::of_keys(&keys).cloned();
    for key in &mut keys {
        match &key.role {
            ColumnRole::Open(bound) if Some(&bound.of) == windowing.as_ref() => {
                (key.role, key.is_deferred) = (ColumnRole::Closed(bound.clone()), false);
            }
            ColumnRole::Window(bounds) => {
                let closed = |bound: &ColumnRole| match bound {
                    ColumnRole::Open(bound) if Some(&bound.of) == windowing.as_ref() => {
                        ColumnRole::Closed(bound.clone())
                    }
                    ColumnRole::Closed(_) if windowing.is_none() => bound.clone(),
                    _ => ColumnRole::Plain,
                };
                key.role = ColumnRole::Window(bounds.each_ref().map(closed).into());
            }
            ColumnRole::Closed(_) if windowing.is_none() => {}
            ColumnRole::Time(_) | ColumnRole::Trailing(_) if windowing.is_none() && aggregate.aggr_expr.is_empty() => {}
            _ => key.role = ColumnRole::Plain,
        }
    }
    keys.extend(scope.trace_all(&aggregate.aggr_expr)?);
    Ok(keys)
}

fn united(scope: &Scope, column: usize) -> Lineage {
    let branches: Vec<&Lineage> = scope.inputs.iter().map(|(_, lineage)| &lineage[column]).collect();
    Lineage {
        meaning: Meaning::one_of(branches.iter().map(|branch| &branch.meaning)),
        role: united_role(&Vec::from_iter(branches.iter().map(|branch| &branch.role))),
        is_deferred: branches.iter().any(|branch| branch.is_deferred),
    }
}

fn united_role(roles: &[&ColumnRole]) -> ColumnRole {
    let is_as_first = |role: &&ColumnRole| match (*role, roles[0]) {
        (ColumnRole::Closed(bound), ColumnRole::Closed(first)) => {
            bound.closes_with(first) && bound.of.spread <= first.of.spread
        }
        (role, first) => role == first,
    };
    if roles.iter().all(is_as_first) {
        return roles[0].clone();
    }
    // Mixtures of one window's bounds, or with those of raw rows, have no role in the state that releases have stored.
    let is_of_first = |role: &&ColumnRole| matches!((*role, roles[0]), (ColumnRole::Closed(bound), ColumnRole::Closed(first)) if bound.of == first.of);
    let is_raw_bound = |role: &&ColumnRole| matches!(role, ColumnRole::Open(bound) if !bound.of.is_held);
    if roles.iter().all(is_of_first) || roles.iter().any(is_raw_bound) {
        return ColumnRole::Plain;
    }
    let trails = roles.iter().map(|role| Trail::of(role)).collect::<Option<Vec<_>>>().unwrap_or_default();
    trails.into_iter().reduce(Trail::or).map_or(ColumnRole::Plain, ColumnRole::Trailing)
}
