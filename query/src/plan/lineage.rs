//! What each column of a plan means in terms of the sources, whatever it has been renamed to on the way.
//!
//! State is matched to a query by these meanings, and the roles say which columns the watermark has a hold on.

use std::sync::Arc;

use datafusion::common::{Column, DFSchema, JoinType};
use datafusion::logical_expr::{Aggregate, Distinct, Expr, LogicalPlan};

use crate::error::SqlResult;
use crate::functions::clock::{Reading, reading};
use crate::sql::bounds::{BoundCall, Edge};
use crate::sql::leaf::Leaf;
use crate::state::meaning::Meaning;
use crate::window::{Fixed, Window};

#[derive(Clone, Debug)]
pub(crate) struct Lineage {
    pub meaning: Meaning,
    pub role: Role,
    /// It is, or was computed from, a bound that holds no real value yet: see [`BoundCall::is_deferred`].
    pub is_deferred: bool,
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Role {
    Plain,
    Time(TimeBase),
    /// A bound of a row's window.
    Open(Bound),
    /// A bound of a window whose aggregate has been emitted. All of that window's rows come in one batch.
    Closed(Bound),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum TimeBase {
    Event,
    Batch,
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Bound {
    pub edge: Edge,
    pub of: Windowing,
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Windowing {
    pub window: Window,
    /// The meaning of the time that it is on.
    pub time: Arc<str>,
    pub is_deferred: bool,
    /// Absent if no watermark follows that time.
    pub base: Option<TimeBase>,
    /// How far the watermark must be past a window's end before all its rows have come out of the windows below.
    pub delay: i64,
}

impl Lineage {
    pub fn named(name: impl AsRef<str>) -> Self {
        Self { meaning: Meaning::word(name.as_ref()), role: Role::Plain, is_deferred: false }
    }

    pub fn event_time(name: &str) -> Self {
        Self { role: Role::Time(TimeBase::Event), ..Self::named(name) }
    }

    /// The closed windows of which this column tells the batch: rows that agree on it come out together.
    pub fn fixes_batch(&self) -> Option<&Bound> {
        let Role::Closed(bound) = &self.role else { return None };
        (bound.edge == Edge::End || matches!(bound.of.window, Window::Fixed(_))).then_some(bound)
    }
}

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
            let meaning = Meaning::word(&format!("{} of {}", call.edge.column(), of.window.describe(&of.time)));
            let is_deferred = call.is_deferred || time.is_deferred;
            let role = if time.is_deferred { Role::Plain } else { Role::Open(Bound { edge: call.edge, of }) };
            return Ok(Lineage { meaning, role, is_deferred });
        }
        let mut is_deferred = false;
        let meaning = Meaning::of(expr, &mut |column| {
            let lineage = self.column(column)?;
            is_deferred |= lineage.is_deferred;
            Some(lineage.meaning.clone())
        });
        let role = if reading(expr) == Some(Reading::Now) { Role::Time(TimeBase::Batch) } else { Role::Plain };
        Ok(Lineage { meaning, role, is_deferred })
    }
}

impl Windowing {
    fn new(call: &BoundCall, time: &Lineage) -> SqlResult<Self> {
        let (base, delay) = match &time.role {
            Role::Time(base) => (Some(*base), 0),
            Role::Closed(Bound { edge: Edge::End, of }) => (of.base, of.delay),
            Role::Closed(Bound { edge: Edge::Start, of: Self { window: Window::Fixed(fine), base, delay, .. } }) => {
                (*base, delay.saturating_add(overhang(*fine, call.window)))
            }
            _ => (None, 0),
        };
        Ok(Self { window: call.window, time: time.meaning.text()?.into(), is_deferred: call.is_deferred, base, delay })
    }

    /// The windows that an aggregate with these keys is over.
    pub fn of_keys(keys: &[Lineage]) -> Option<&Self> {
        let open = keys.iter().filter_map(|key| match &key.role {
            Role::Open(bound) => Some(&bound.of),
            _ => None,
        });
        open.min_by_key(|windowing| (!windowing.is_deferred, windowing.base.is_none()))
    }
}

/// How far past the end of a coarse window the last fine window that starts in it may end.
fn overhang(fine: Fixed, coarse: Window) -> i64 {
    match coarse {
        Window::Fixed(coarse) if coarse.pane() % fine.slide == 0 => fine.size - fine.slide,
        _ => fine.size,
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
                Lineage { meaning, role: Role::Plain, is_deferred: from.is_deferred }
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
            Role::Open(bound) if Some(&bound.of) == windowing.as_ref() => {
                (key.role, key.is_deferred) = (Role::Closed(bound.clone()), false);
            }
            Role::Closed(_) if windowing.is_none() => {}
            Role::Time(_) if windowing.is_none() && aggregate.aggr_expr.is_empty() => {}
            _ => key.role = Role::Plain,
        }
    }
    keys.extend(scope.trace_all(&aggregate.aggr_expr)?);
    Ok(keys)
}

fn united(scope: &Scope, column: usize) -> Lineage {
    let branches: Vec<&Lineage> = scope.inputs.iter().map(|(_, lineage)| &lineage[column]).collect();
    let first = branches[0];
    Lineage {
        meaning: Meaning::one_of(branches.iter().map(|branch| &branch.meaning)),
        role: if branches.iter().all(|branch| branch.role == first.role) { first.role.clone() } else { Role::Plain },
        is_deferred: branches.iter().any(|branch| branch.is_deferred),
    }
}
