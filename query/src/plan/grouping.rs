//! Turns a GROUP BY or a DISTINCT into a keyed operator, and the projection that feeds it.

use std::collections::BTreeMap;
use std::sync::Arc;

use arrow::datatypes::{DataType, Field, SchemaRef};
use datafusion::common::{Column, DFSchema, internal_err};
use datafusion::logical_expr::execution_props::ExecutionProps;
use datafusion::logical_expr::expr::AggregateFunction;
use datafusion::logical_expr::physical_planning_context::PhysicalPlanningContext;
use datafusion::logical_expr::simplify::SimplifyContext;
use datafusion::logical_expr::{Distinct, Expr, ExprSchemable, LogicalPlan, Projection, cast, when};
use datafusion::optimizer::simplify_expressions::ExprSimplifier;
use datafusion::physical_expr::aggregate::LoweredAggregateBuilder;

use super::lineage::{Bound, Lineage, Role, Scope, TimeBase, Windowing};
use super::operator::{Aggregation, Emit, Operator, Timing};
use crate::batch::{all_nullable, empty_columns};
use crate::error::{SqlResult, refusal};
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
            None if emit == Emit::FirstRows => self.expiry(watermark)?,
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
        let mut output_columns = Vec::new();
        if emit == Emit::FirstRows {
            let kept = match self.node {
                LogicalPlan::Distinct(Distinct::On(node)) => &node.select_expr,
                _ => &self.keys,
            };
            output_columns.extend(kept.iter().map(|column| inputs.add(column.clone())));
        } else {
            let bounds = if windowing.is_some() { 2 } else { 0 };
            for (key, lineage) in self.traced_keys() {
                output_columns.push(match own_edge(lineage) {
                    Some(edge) => edge as usize,
                    None => bounds + place_of(key, &keys),
                });
            }
            for call in self.aggregates {
                output_columns.push(bounds + keys.len() + place_of(call, &calls));
            }
        }

        let calls = calls.into_iter().map(|(meaning, call)| Ok((meaning, self.over_inputs(call, &mut inputs)?)));
        let calls = calls.collect::<SqlResult<Vec<_>>>()?;
        let projection = inputs.project(self.input)?;
        let input = all_nullable(projection.schema().fields());
        let is_session = matches!(windowing, Some(Windowing { window: Window::Session { .. }, .. }));
        let aggregations = calls.into_iter().map(|(meaning, call)| lower(meaning, &call, &input, emit, is_session));
        let aggregations = aggregations.collect::<SqlResult<_>>()?;
        let ttl = ttl.filter(|_| windowing.is_none());
        Ok((Operator { emit, timing, keys: key_fields, aggregations, ttl, input, output, output_columns }, projection))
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

    /// The time at which DISTINCT may forget a key: the end of its window if it has one, else its first row's time.
    fn expiry(&self, watermark: TimeBase) -> SqlResult<Option<(Expr, Timing)>> {
        let until = |time: &Lineage, shift, delay| -> SqlResult<Timing> {
            let description = format!("until the watermark passes {}", time.meaning.text()?);
            Ok(Timing { window: None, is_deferred: false, shift, delay, base: Some(watermark), description })
        };
        for (key, lineage) in self.traced_keys() {
            if let Role::Open(Bound { edge, of }) = &lineage.role
                && let Window::Fixed(window) = of.window
                && of.base == Some(watermark)
            {
                let to_last_instant = if *edge == Edge::Start { window.size - 1 } else { -1 };
                return Ok(Some((key.clone(), until(lineage, to_last_instant, of.delay)?)));
            }
        }
        let candidates =
            if matches!(self.node, LogicalPlan::Aggregate(_)) { self.keys.clone() } else { columns(self.input) };
        for column in candidates {
            let lineage = self.scope.trace(&column)?;
            if watermark == TimeBase::Event && lineage.role == Role::Time(TimeBase::Event) {
                return Ok(Some((column, until(&lineage, 0, 0)?)));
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
            *argument = match (simplifier.simplify(argument.clone())?, &filter) {
                // Some functions insist on a literal.
                (constant @ Expr::Literal(..), _) => constant,
                (computed, Some(filter)) if !matches!(computed, Expr::Column(_)) => {
                    inputs.column_for(when(filter.clone(), computed).end()?)
                }
                (other, _) => inputs.column_for(other),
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
    Timing { window: Some(window), is_deferred, shift, delay, base, description: window.describe(&windowing.time) }
}

fn aggregate_call(call: &Expr) -> SqlResult<AggregateFunction> {
    match call.clone().unalias_nested().data {
        Expr::AggregateFunction(call) => Ok(call),
        other => internal_err!("{other} is not an aggregate"),
    }
}

fn lower(meaning: String, call: &Expr, input: &SchemaRef, emit: Emit, is_session: bool) -> SqlResult<Aggregation> {
    let (schema, props, context) =
        (DFSchema::try_from(input.clone())?, ExecutionProps::new(), PhysicalPlanningContext::default());
    let lowered = LoweredAggregateBuilder::new(call, &schema, input, &props, &context).build()?;
    let function = lowered.aggregate;
    let name = function.fun().name();
    let mut arguments = function.expressions();
    arguments.extend(function.order_bys().iter().map(|sort| sort.expr.clone()));

    let state_fields = function.state_fields()?;
    let empty_state = function.create_accumulator()?.state();
    if !empty_state.is_ok_and(|state| state.len() == state_fields.len()) {
        let reason = format!("{name} has no partial state that can be merged, so it cannot be split over lanes");
        return Err(refusal(name, reason, "give its accumulator a state() that matches its state_fields()"));
    }
    let state = state_fields.iter().enumerate();
    let state =
        state.map(|(part, field)| Field::new(format!("{meaning} part {part}"), field.data_type().clone(), true));

    // The vectorized `min` and `max` of a struct visit every group in every batch.
    let is_of_structs = matches!(name, "min" | "max") && matches!(function.field().data_type(), DataType::Struct(_));
    // That of `approx_distinct` keeps a small group in a few bytes, where the single one takes 16 KiB.
    let is_read_once = emit == Emit::BatchGroups || (emit == Emit::ClosedWindows && name == "approx_distinct");
    // Sessions merge, which only single accumulators can. Lasting groups must be readable without being used up.
    let is_vectorized = !is_session
        && !is_of_structs
        && function.groups_accumulator_supported()
        && !function.order_sensitivity().hard_requires()
        && (is_read_once || function.create_groups_accumulator()?.supports_evaluate_preserving());
    let is_exact =
        |field: &Arc<Field>| !field.data_type().is_floating() && !matches!(field.data_type(), DataType::List(_));
    let depends_on_order = match name {
        "count" | "min" | "max" | "bool_and" | "bool_or" | "bit_and" | "bit_or" | "bit_xor" | "approx_distinct" => {
            false
        }
        "sum" | "avg" => !state_fields.iter().all(is_exact),
        _ => true,
    };
    let state = state.collect();
    Ok(Aggregation { meaning, arguments, filter: lowered.filter, state, is_vectorized, depends_on_order, function })
}
