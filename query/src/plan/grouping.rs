//! Turns a GROUP BY or a DISTINCT into a keyed operator, and the projection that feeds it.

use std::collections::BTreeMap;
use std::sync::Arc;

use arrow::datatypes::{DataType, Field, SchemaRef};
use datafusion::common::{Column, internal_err};
use datafusion::logical_expr::expr::AggregateFunction;
use datafusion::logical_expr::simplify::SimplifyContext;
use datafusion::logical_expr::{Distinct, Expr, ExprSchemable, LogicalPlan, Projection, cast, when};
use datafusion::optimizer::simplify_expressions::ExprSimplifier;

use super::lineage::{Bound, Lineage, Role, Scope, TimeBase, Windowing};
use super::operator::labels::{Label, shortened};
use super::operator::{Aggregation, Emit, Operator, Timing};
use crate::batch::{all_nullable, empty_columns};
use crate::error::SqlResult;
use crate::functions::checked;
use crate::shard::shards_of;
use crate::sql::bounds::Edge;
use crate::state::meaning::{as_written, checked_length, type_name};
use crate::window::Window;

/// GROUP BY, DISTINCT and DISTINCT ON in one form.
pub(super) struct Grouping<'a> {
    pub node: &'a LogicalPlan,
    input: &'a Arc<LogicalPlan>,
    scope: Scope<'a>,
    pub keys: Vec<Expr>,
    key_lineage: Vec<Lineage>,
    pub aggregates: &'a [Expr],
}

/// The columns of an operator's input.
#[derive(Default)]
struct Inputs(Vec<Expr>);

impl Inputs {
    fn add(&mut self, expr: Expr) -> usize {
        self.0.push(expr.unalias());
        self.0.len() - 1
    }

    fn column_for(&mut self, expr: Expr) -> Expr {
        let place = self.0.iter().position(|known| *known == expr).unwrap_or_else(|| self.add(expr));
        Expr::Column(Column::new_unqualified(Self::name(place)))
    }

    fn name(place: usize) -> String {
        format!("__input_{place}")
    }

    fn project(self, input: &Arc<LogicalPlan>) -> SqlResult<LogicalPlan> {
        let named = self.0.into_iter().enumerate().map(|(place, expr)| expr.alias(Self::name(place)));
        Projection::try_new(named.collect(), input.clone()).map(LogicalPlan::Projection)
    }
}

impl<'a> Grouping<'a> {
    pub fn of(node: &'a LogicalPlan) -> SqlResult<Option<Self>> {
        let (input, keys, aggregates) = match node {
            LogicalPlan::Aggregate(node) => (&node.input, node.group_expr.clone(), node.aggr_expr.as_slice()),
            LogicalPlan::Distinct(Distinct::On(node)) => (&node.input, node.on_expr.clone(), &[][..]),
            LogicalPlan::Distinct(Distinct::All(input)) => (input, columns(input), &[][..]),
            _ => return Ok(None),
        };
        let scope = Scope::over([input.as_ref()])?;
        Ok(Some(Self { node, input, key_lineage: scope.trace_all(&keys)?, scope, keys, aggregates }))
    }

    pub fn windowing(&self) -> Option<&Windowing> {
        Windowing::of_keys(&self.key_lineage).filter(|_| matches!(self.node, LogicalPlan::Aggregate(_)))
    }

    pub fn is_on_now(&self) -> bool {
        Windowing::of_keys(&self.key_lineage).is_some_and(|of| of.base == Some(TimeBase::Batch))
    }

    pub fn has_grouping_sets(&self) -> bool {
        self.keys.iter().any(|key| matches!(key, Expr::GroupingSet(_)))
    }

    /// The operator and the plan of its input. `watermark` is the time that the job's watermark follows.
    pub fn plan(
        &self,
        emit: Emit,
        ttl: Option<i64>,
        watermark: TimeBase,
        output: SchemaRef,
    ) -> SqlResult<(Operator, LogicalPlan)> {
        // Where nothing closes, the bounds of fixed windows are keys like any other.
        let closes = matches!(emit, Emit::ClosedWindows | Emit::Updates);
        let windowing = self.windowing().filter(|windowing| closes || windowing.is_deferred);
        let own_edge = |key: &Lineage| match &key.role {
            Role::Open(bound) if Some(&bound.of) == windowing => Some(bound.edge),
            _ => None,
        };
        let timed = match windowing {
            Some(windowing) => self
                .traced_keys()
                .find_map(|(key, lineage)| Some((key.clone(), on_windows(windowing, own_edge(lineage)?)))),
            None if emit == Emit::FirstRows => self.expiry(watermark, ttl)?,
            None => None,
        };
        let mut inputs = Inputs::default();
        let timing = timed.map(|(time, timing)| {
            inputs.add(cast(time.unalias(), DataType::Int64));
            timing
        });

        let keys = self.traced_keys().filter(|(_, lineage)| own_edge(lineage).is_none());
        let keys = by_meaning(keys.map(|(key, lineage)| Ok((self.key_meaning(key, lineage)?, key))))?;
        let mut key_fields = Vec::new();
        for (meaning, &key) in &keys {
            key_fields.push(Field::new(meaning, key.get_type(self.input.schema())?, true));
            inputs.add(key.clone());
        }
        shards_of(&empty_columns(&key_fields), 0, 1)?;

        let calls = by_meaning(self.aggregates.iter().map(|call| Ok((self.aggregate_meaning(call)?, call))))?;
        let (mut output_columns, mut labels, mut output) = (Vec::new(), Vec::new(), output.as_ref().clone());
        let mut written = &self.keys;
        if emit == Emit::FirstRows {
            if let LogicalPlan::Distinct(Distinct::On(node)) = self.node {
                written = &node.select_expr;
            }
            output_columns.extend(written.iter().map(|column| inputs.add(column.clone())));
        } else {
            let bounds = if windowing.is_some() { 2 } else { 0 };
            for (column, (key, lineage)) in self.traced_keys().enumerate() {
                let edge = own_edge(lineage);
                output_columns.push(edge.map_or_else(|| bounds + place_of(key, &keys), |edge| edge as usize));
                labels.extend(edge.map(|edge| Label { name: edge.column().to_owned(), column }));
            }
            for call in self.aggregates {
                output_columns.push(bounds + keys.len() + place_of(call, &calls));
            }
        }
        for (place, &key) in keys.values().enumerate() {
            let column = written.iter().position(|column| is_same(column, key)).unwrap_or_else(|| {
                output.fields = output.fields.iter().cloned().chain([key_fields[place].clone().into()]).collect();
                output_columns.push(usize::from(timing.is_some()) + place);
                output_columns.len() - 1
            });
            labels.push(Label { name: self.label(key)?, column });
        }

        let calls = calls.into_iter();
        let calls =
            calls.map(|(meaning, call)| Ok(((meaning, self.label(call)?), self.over_inputs(call, &mut inputs)?)));
        let calls = calls.collect::<SqlResult<Vec<_>>>()?;
        let projection = inputs.project(self.input)?;
        let (input, output) = (all_nullable(projection.schema().fields()), Arc::new(output));
        let is_session = matches!(windowing, Some(Windowing { window: Window::Session { .. }, .. }));
        let aggregations =
            calls.into_iter().map(|(names, call)| Aggregation::new(names, call, &input, emit, is_session));
        let (keys, aggregations) = (key_fields, aggregations.collect::<SqlResult<_>>()?);
        let ttl = ttl.filter(|_| timing.as_ref().is_none_or(|timing| timing.reach.is_some()));
        Ok((Operator { emit, timing, keys, aggregations, ttl, input, output, output_columns, labels }, projection))
    }

    fn label(&self, expr: &Expr) -> SqlResult<String> {
        self.scope.trace(expr)?.meaning.text().map(shortened)
    }

    fn traced_keys(&self) -> impl Iterator<Item = (&Expr, &Lineage)> {
        self.keys.iter().zip(&self.key_lineage)
    }

    fn key_meaning(&self, key: &Expr, lineage: &Lineage) -> SqlResult<String> {
        Ok(format!("{} {}", lineage.meaning.text()?, type_name(&key.get_type(self.input.schema())?)))
    }

    fn aggregate_meaning(&self, call: &Expr) -> SqlResult<String> {
        let AggregateFunction { params, .. } = aggregate_call(call)?;
        let read = params.args.iter().chain(params.order_by.iter().map(|sort| &sort.expr));
        let types = read.filter(|argument| argument.any_column_refs());
        let types = types.map(|argument| Ok(format!(" {}", type_name(&argument.get_type(self.input.schema())?))));
        Ok(format!("{}{}", self.scope.trace(call)?.meaning.text()?, types.collect::<SqlResult<String>>()?))
    }

    /// The time by which DISTINCT forgets a key: the end of its window if it has one, else its rows' event time.
    fn expiry(&self, watermark: TimeBase, ttl: Option<i64>) -> SqlResult<Option<(Expr, Timing)>> {
        let until = |time: &Lineage, shift, delay, reach| -> SqlResult<Timing> {
            let description = format!("until the watermark passes {}", time.meaning.text()?);
            Ok(Timing { window: None, is_deferred: false, shift, delay, reach, base: Some(watermark), description })
        };
        for (key, lineage) in self.traced_keys() {
            if let Role::Open(Bound { edge, of }) = &lineage.role
                && let Window::Fixed(window) = of.window
                && of.base == Some(watermark)
            {
                let to_last_instant = if *edge == Edge::Start { window.size - 1 } else { -1 };
                return Ok(Some((key.clone(), until(lineage, to_last_instant, of.delay, None)?)));
            }
        }
        let candidates =
            if matches!(self.node, LogicalPlan::Aggregate(_)) { self.keys.clone() } else { columns(self.input) };
        for column in candidates {
            let lineage = self.scope.trace(&column)?;
            if watermark == TimeBase::Event && lineage.role == Role::Time(TimeBase::Event) {
                let is_in_key = self.key_lineage.iter().any(|key| key.role == lineage.role);
                return Ok(Some((column, until(&lineage, 0, 0, (!is_in_key).then(|| ttl.unwrap_or(0)))?)));
            }
        }
        Ok(None)
    }

    /// The call with all that can fail on a row moved into the operator's input, where the row can be set aside.
    fn over_inputs(&self, call: &Expr, inputs: &mut Inputs) -> SqlResult<Expr> {
        let simplifier =
            ExprSimplifier::new(SimplifyContext::builder().with_schema(self.input.schema().clone()).build());
        let mut call = aggregate_call(call)?;
        let filter = call.params.filter.take().map(|filter| *filter);
        let sort_keys = call.params.order_by.iter_mut().map(|sort| &mut sort.expr);
        for argument in call.params.args.iter_mut().chain(sort_keys) {
            let checked = checked::constants(argument.clone(), self.input.schema())?.data;
            *argument = match (simplifier.simplify(checked)?, &filter) {
                // Some functions insist on a literal.
                (constant @ Expr::Literal(..), _) => constant,
                (column @ Expr::Column(_), _) => inputs.column_for(column),
                // As it was written, because folding its constants would make them inexact.
                (_, Some(filter)) => inputs.column_for(when(filter.clone(), argument.clone()).end()?),
                (_, None) => inputs.column_for(argument.clone()),
            };
        }
        call.params.filter = filter.map(|filter| Box::new(inputs.column_for(filter)));
        Ok(Expr::AggregateFunction(call))
    }
}

/// Gives each different expression a meaning of its own. Two can trace back alike and still differ, as the columns of a
/// table that is joined twice do, or `1, 0` above `0, 1` in a UNION. Those are told apart by how the query names them.
fn by_meaning<'e>(
    traced: impl Iterator<Item = SqlResult<(String, &'e Expr)>>,
) -> SqlResult<BTreeMap<String, &'e Expr>> {
    let (mut different, mut bytes): (Vec<(String, &Expr)>, _) = (Vec::new(), 0);
    for traced in traced {
        let (meaning, expr) = traced?;
        if !different.iter().any(|(_, known)| is_same(known, expr)) {
            bytes = checked_length(bytes + meaning.len())?;
            different.push((meaning, expr));
        }
    }
    let mut named = BTreeMap::new();
    for (meaning, expr) in &different {
        let is_shared = different.iter().filter(|(other, _)| other == meaning).count() > 1;
        let mut name =
            if is_shared { format!("{meaning} as {}", as_written(unaliased(expr))?) } else { meaning.clone() };
        while named.contains_key(&name) {
            name.push_str(" again");
        }
        named.insert(name, *expr);
    }
    Ok(named)
}

fn place_of(expr: &Expr, by_meaning: &BTreeMap<String, &Expr>) -> usize {
    by_meaning.values().take_while(|known| !is_same(known, expr)).count()
}

fn is_same(one: &Expr, other: &Expr) -> bool {
    unaliased(one) == unaliased(other)
}

fn unaliased(expr: &Expr) -> &Expr {
    if let Expr::Alias(alias) = expr { unaliased(&alias.expr) } else { expr }
}

fn columns(plan: &LogicalPlan) -> Vec<Expr> {
    plan.schema().columns().into_iter().map(Expr::Column).collect()
}

fn on_windows(windowing: &Windowing, edge: Edge) -> Timing {
    let Windowing { window, is_deferred, base, delay, .. } = *windowing;
    let shift = match window {
        Window::Fixed(window) if edge == Edge::End && !is_deferred => -window.size,
        _ => 0,
    };
    let description = window.describe(&windowing.time);
    Timing { window: Some(window), is_deferred, shift, delay, reach: None, base, description }
}

fn aggregate_call(call: &Expr) -> SqlResult<AggregateFunction> {
    match call.clone().unalias_nested().data {
        Expr::AggregateFunction(call) => Ok(call),
        other => internal_err!("{other} is not an aggregate"),
    }
}
