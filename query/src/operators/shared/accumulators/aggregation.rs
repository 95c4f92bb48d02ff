//! One aggregate of an operator, and the columns in which its partial results are sent and stored.

use std::sync::Arc;

use arrow::datatypes::{DataType, Field, SchemaRef};
use datafusion::common::DFSchema;
use datafusion::logical_expr::execution_props::ExecutionProps;
use datafusion::logical_expr::physical_planning_context::PhysicalPlanningContext;
use datafusion::logical_expr::{Expr, GroupsAccumulator};
use datafusion::physical_expr::aggregate::{AggregateFunctionExpr, LoweredAggregate, LoweredAggregateBuilder};
use datafusion::physical_expr::{GroupsAccumulatorAdapter, PhysicalExpr};

use super::single::single_accumulator;
use super::state_types::built_in_parts;
use crate::error::{SqlResult, refusal};
use crate::operators::interface::carry_field;
use crate::operators::shared::signed::signed_call;
use crate::operators::shared::sums;

/// What a store does with an aggregate's groups, which decides the accumulator that serves.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum AccumulatorUse {
    /// All groups are read once, in the batch that made them.
    ReadInBatch,
    /// Groups last over batches, and all are read once, at their end.
    ReadAtEnd,
    /// Groups are read again and again, so reading must not use them up.
    ReadRepeatedly,
    /// Groups are merged with each other, which only single accumulators can do.
    MergeGroups,
    /// Groups are read again and again, and a result that was given is computed again to be taken back.
    Changing { has_weights: bool },
}

#[derive(Debug)]
pub(crate) struct Aggregation {
    pub meaning: String,
    /// What an error calls the aggregate.
    pub label: String,
    pub function: Arc<AggregateFunctionExpr>,
    /// Over the operator's input: the arguments, then the keys of its ORDER BY.
    pub arguments: Vec<Arc<dyn PhysicalExpr>>,
    pub filter: Option<Arc<dyn PhysicalExpr>>,
    /// The columns of a partial result.
    pub state: Vec<Field>,
    /// The types in which the accumulator takes those columns. They are the library's to change.
    pub working_types: Vec<DataType>,
    /// Whether the vectorized accumulator serves. One choice holds for all stages, so that states agree.
    is_vectorized: bool,
    /// The order in which rows are added can show in the result, if only in a float's last digit.
    pub depends_on_order: bool,
    /// That order may decide which rows the result is made of.
    pub picks_by_order: bool,
}

impl Aggregation {
    /// `call` is over `input`.
    pub fn new(
        (meaning, label): (String, String),
        call: Expr,
        input: &SchemaRef,
        usage: AccumulatorUse,
    ) -> SqlResult<Self> {
        if let AccumulatorUse::Changing { has_weights } = usage {
            return Self::changing((meaning, label), call, input, has_weights);
        }
        let lowered = lowered(call, input)?;
        let function = lowered.aggregate;
        let name = function.fun().name();
        let mut arguments = function.expressions();
        arguments.extend(function.order_bys().iter().map(|sort| sort.expr.clone()));

        let working_types: Vec<_> = function.state_fields()?.iter().map(|field| field.data_type().clone()).collect();
        let built_in = built_in_parts(&function, input)?;
        let picks_by_order = built_in.is_none() || picks_by_order(name);
        let parts = built_in.unwrap_or_else(|| working_types.clone());
        let part = |(place, part)| Field::new(format!("{meaning} part {place}"), part, true);
        let mut state: Vec<Field> = parts.into_iter().enumerate().map(part).collect();
        state.extend(sums::has_carry(function.fun(), function.is_distinct()).then(|| carry_field(&meaning)));
        let empty_state = function.create_accumulator()?.state();
        if !empty_state.is_ok_and(|empty| empty.len() == state.len()) || working_types.len() != state.len() {
            let reason = format!("{name} has no partial state that can be merged, so it cannot be split over lanes");
            return Err(refusal(name, reason, "give its accumulator a state() that matches its state_fields()"));
        }

        // The vectorized `min` and `max` of a struct visit every group in every batch.
        let is_of_structs =
            matches!(name, "min" | "max") && matches!(function.field().data_type(), DataType::Struct(_));
        // The vectorized `approx_distinct` keeps a small group in a few bytes, where the single one takes 16 KiB.
        let is_read_once =
            usage == AccumulatorUse::ReadInBatch || (usage == AccumulatorUse::ReadAtEnd && name == "approx_distinct");
        let is_vectorized = usage != AccumulatorUse::MergeGroups
            && !is_of_structs
            && function.groups_accumulator_supported()
            && !function.order_sensitivity().hard_requires()
            && (is_read_once || function.create_groups_accumulator()?.supports_evaluate_preserving());
        let is_exact = |part: &DataType| !part.is_floating() && !matches!(part, DataType::List(_));
        let depends_on_order = match name {
            "count" | "min" | "max" | "approx_distinct" => false,
            "bool_and" | "bool_or" | "bit_and" | "bit_or" | "bit_xor" => false,
            "sum" | "avg" => !working_types.iter().all(is_exact),
            _ => true,
        };
        let filter = lowered.filter;
        Ok(Self {
            meaning,
            label,
            arguments,
            filter,
            state,
            working_types,
            is_vectorized,
            depends_on_order,
            picks_by_order,
            function,
        })
    }

    /// Over rows that only append, DataFusion's accumulator serves if no order of merging can change a bit of its result.
    fn changing(names: (String, String), call: Expr, input: &SchemaRef, has_weights: bool) -> SqlResult<Self> {
        let repeats = |plain: &Self| {
            let (function, is_built_in) =
                (&plain.function, built_in_parts(&plain.function, input).is_ok_and(|of| of.is_some()));
            is_built_in
                && match function.fun().name() {
                    "min" | "max" => !function.field().data_type().is_floating(),
                    "first_value" | "last_value" | "any_value" => true,
                    name if picks_by_order(name) => !function.is_distinct() && function.order_bys().is_empty(),
                    _ => !plain.depends_on_order,
                }
        };
        match Self::new(names.clone(), call.clone(), input, AccumulatorUse::ReadRepeatedly) {
            Ok(plain) if !has_weights && repeats(&plain) => Ok(plain),
            _ => {
                let signed =
                    Self::new(names, signed_call(call, input, has_weights)?, input, AccumulatorUse::ReadRepeatedly)?;
                Ok(Self { depends_on_order: false, picks_by_order: false, ..signed })
            }
        }
    }

    pub(super) fn groups_accumulator(&self) -> SqlResult<Box<dyn GroupsAccumulator>> {
        if self.is_vectorized {
            return self.function.create_groups_accumulator();
        }
        let function = self.function.clone();
        Ok(Box::new(GroupsAccumulatorAdapter::new(move || single_accumulator(&function))))
    }
}

/// `call`, which is over `input`, ready to run, and with no sum that wraps around.
pub(crate) fn lowered(call: Expr, input: &SchemaRef) -> SqlResult<LoweredAggregate> {
    let (schema, props, context) =
        (DFSchema::try_from(input.clone())?, ExecutionProps::new(), PhysicalPlanningContext::default());
    LoweredAggregateBuilder::new(&sums::exact_call(call, &schema)?, &schema, input, &props, &context).build()
}

/// Whether the order of its rows may decide the result of the built-in aggregate with this name.
pub(crate) fn picks_by_order(name: &str) -> bool {
    matches!(name, "any_value" | "array_agg" | "first_value" | "last_value" | "nth_value" | "string_agg")
}
