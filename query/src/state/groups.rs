//! Groups: an index that numbers keys, and accumulators that hold a running result for each number.

use std::sync::Arc;

use arrow::array::{ArrayRef, RecordBatch};
use arrow::compute::{SortColumn, SortOptions, lexsort_to_indices, take_arrays};
use arrow::datatypes::{DataType, Field, Schema};
use datafusion::common::ScalarValue;
use datafusion::logical_expr::{Accumulator, EmitTo, GroupSelection, GroupsAccumulator};
use datafusion::physical_expr::GroupsAccumulatorAdapter;
use datafusion::physical_expr::aggregate::AggregateFunctionExpr;
use datafusion::physical_plan::aggregates::group_values::{GroupValues, new_group_values};
use datafusion::physical_plan::aggregates::order::GroupClustering;

use crate::batch::{conform, evaluate_all, used_bytes};
use crate::error::SqlResult;
use crate::plan::operator::{Aggregation, Operator};

/// Numbers keys from 0, in the order they are first seen.
pub(crate) struct KeyIndex {
    /// Absent if there are no key columns, and so at most one group.
    values: Option<Box<dyn GroupValues>>,
    len: usize,
    groups: Vec<usize>,
}

impl KeyIndex {
    pub fn new(keys: &[Field]) -> SqlResult<Self> {
        let values = || new_group_values(Arc::new(Schema::new(keys.to_vec())), &GroupClustering::None);
        Ok(Self { values: (!keys.is_empty()).then(values).transpose()?, len: 0, groups: Vec::new() })
    }

    /// Each row's group, and how many groups there now are.
    pub fn intern(&mut self, keys: &[ArrayRef], rows: usize) -> SqlResult<(&[usize], usize)> {
        if let Some(values) = &mut self.values {
            values.intern(keys, &mut self.groups)?;
            self.len = values.len();
        } else {
            self.groups.resize(rows, 0);
            self.len = self.len.max(rows.min(1));
        }
        Ok((&self.groups, self.len))
    }

    pub fn len(&self) -> usize {
        self.len
    }

    pub fn bytes(&self) -> usize {
        self.values.as_ref().map_or(0, |values| values.size()) + self.groups.capacity() * size_of::<usize>()
    }

    /// What the hash table may allocate at once if `rows` more keys come. It doubles when it is seven eighths full,
    /// and that is charged beforehand, so that the budget stops the job before the kernel does.
    pub fn growth_bytes(&self, rows: usize) -> usize {
        let buckets = |keys: usize| (keys * 8 / 7).next_power_of_two();
        if buckets(self.len + rows) > buckets(self.len) { self.bytes() * 3 / 2 } else { 0 }
    }

    pub fn keys(&mut self, groups: &[usize]) -> SqlResult<Vec<ArrayRef>> {
        let selection = GroupSelection::try_from_indices(groups, self.len)?;
        self.values.as_mut().map_or(Ok(Vec::new()), |values| values.values_preserving(selection))
    }

    pub fn into_keys(self) -> SqlResult<Vec<ArrayRef>> {
        self.values.map_or(Ok(Vec::new()), |mut values| values.emit(EmitTo::All))
    }
}

/// All the aggregates of an operator, for any number of groups.
pub(crate) struct Accumulators {
    operator: Arc<Operator>,
    each: Vec<Box<dyn GroupsAccumulator>>,
    len: usize,
    measured_bytes: usize,
    merged_bytes: usize,
}

impl Accumulators {
    pub fn new(operator: &Arc<Operator>) -> SqlResult<Self> {
        let create = |aggregation: &Aggregation| -> SqlResult<Box<dyn GroupsAccumulator>> {
            if aggregation.is_vectorized {
                return aggregation.function.create_groups_accumulator();
            }
            let function = aggregation.function.clone();
            Ok(Box::new(GroupsAccumulatorAdapter::new(move || single_accumulator(&function))))
        };
        let each = operator.aggregations.iter().map(create).collect::<SqlResult<_>>()?;
        Ok(Self { operator: operator.clone(), each, len: 0, measured_bytes: 0, merged_bytes: 0 })
    }

    /// Adds rows of the operator's input.
    pub fn update(&mut self, input: &RecordBatch, groups: &[usize], len: usize) -> SqlResult<()> {
        self.len = len;
        for (aggregation, accumulator) in self.operator.aggregations.iter().zip(&mut self.each) {
            let arguments = evaluate_all(&aggregation.arguments, input)?;
            let filter = aggregation
                .filter
                .as_ref()
                .map(|filter| conform(filter.evaluate(input)?.into_array(input.num_rows())?, &DataType::Boolean));
            let filter = filter.transpose()?;
            accumulator.update_batch(
                &arguments,
                groups,
                filter.as_ref().map(arrow::array::AsArray::as_boolean),
                len,
            )?;
        }
        Ok(())
    }

    /// Adds partial results.
    pub fn merge(&mut self, mut states: &[ArrayRef], groups: &[usize], len: usize) -> SqlResult<()> {
        self.len = len;
        self.merged_bytes += used_bytes(states);
        for (aggregation, accumulator) in self.operator.aggregations.iter().zip(&mut self.each) {
            let (own, rest) = states.split_at(aggregation.state.len());
            accumulator.merge_batch(own, groups, len)?;
            states = rest;
        }
        Ok(())
    }

    pub fn values(&mut self, groups: &[usize]) -> SqlResult<Vec<ArrayRef>> {
        let selection = GroupSelection::try_from_indices(groups, self.len)?;
        self.each.iter_mut().map(|accumulator| accumulator.evaluate_preserving(selection)).collect()
    }

    /// There must be a group.
    pub fn into_values(mut self) -> SqlResult<Vec<ArrayRef>> {
        self.each.iter_mut().map(|accumulator| accumulator.evaluate(EmitTo::All)).collect()
    }

    /// There must be a group.
    pub fn into_states(mut self) -> SqlResult<Vec<ArrayRef>> {
        let mut states = Vec::new();
        for accumulator in &mut self.each {
            states.extend(accumulator.state(EmitTo::All)?);
        }
        states
            .into_iter()
            .zip(self.operator.state_fields())
            .map(|(state, field)| conform(state, field.data_type()))
            .collect()
    }

    pub fn measure(&self) -> usize {
        self.each.iter().map(|accumulator| accumulator.size()).sum()
    }

    /// Some accumulators visit every group to measure themselves, so that is done only as often as merges pay for.
    pub fn bytes(&mut self) -> usize {
        if self.merged_bytes * 16 > self.measured_bytes {
            (self.measured_bytes, self.merged_bytes) = (self.measure(), 0);
        }
        self.measured_bytes + self.merged_bytes
    }
}

/// Groups that are only ever added to.
pub(super) struct Groups {
    pub keys: KeyIndex,
    pub accumulators: Accumulators,
}

impl Groups {
    pub fn new(operator: &Arc<Operator>) -> SqlResult<Self> {
        Ok(Self { keys: KeyIndex::new(&operator.keys)?, accumulators: Accumulators::new(operator)? })
    }

    /// Adds partial results that follow `leading` other columns, and gives each row's group.
    pub fn merge(&mut self, partials: &RecordBatch, leading: usize) -> SqlResult<Vec<usize>> {
        let (keys, states) = self.accumulators.operator.split(partials, leading);
        let (groups, len) = self.keys.intern(keys, partials.num_rows())?;
        self.accumulators.merge(states, groups, len)?;
        Ok(groups.to_vec())
    }

    pub fn len(&self) -> usize {
        self.keys.len()
    }

    pub fn bytes(&mut self) -> usize {
        self.keys.bytes() + self.accumulators.bytes()
    }

    /// The keys, then the partial results.
    pub fn into_partials(self) -> SqlResult<Vec<ArrayRef>> {
        Ok([self.keys.into_keys()?, self.accumulators.into_states()?].concat())
    }

    /// The keys, then the final results.
    pub fn into_results(self) -> SqlResult<Vec<ArrayRef>> {
        Ok([self.keys.into_keys()?, self.accumulators.into_values()?].concat())
    }
}

pub(super) fn single_accumulator(function: &Arc<AggregateFunctionExpr>) -> SqlResult<Box<dyn Accumulator>> {
    let merged = function.create_accumulator()?;
    if function.order_sensitivity().hard_requires() {
        return Ok(Box::new(Sorting { function: function.clone(), merged }));
    }
    Ok(merged)
}

/// Serves an aggregate that must be given its rows in order. Each run of rows is sorted, and merged in as a partial
/// result, which such an aggregate can do in any order.
#[derive(Debug)]
struct Sorting {
    function: Arc<AggregateFunctionExpr>,
    merged: Box<dyn Accumulator>,
}

impl Accumulator for Sorting {
    fn update_batch(&mut self, values: &[ArrayRef]) -> SqlResult<()> {
        let order: Vec<SortOptions> = self.function.order_bys().iter().map(|sort| sort.options).collect();
        let sort_keys = values[values.len() - order.len()..].iter().zip(order);
        let sort_keys =
            sort_keys.map(|(values, options)| SortColumn { values: values.clone(), options: Some(options) });
        let sorted = take_arrays(values, &lexsort_to_indices(&sort_keys.collect::<Vec<_>>(), None)?, None)?;
        let mut run = self.function.create_accumulator()?;
        run.update_batch(&sorted)?;
        absorb(self.merged.as_mut(), run)
    }

    fn merge_batch(&mut self, states: &[ArrayRef]) -> SqlResult<()> {
        self.merged.merge_batch(states)
    }

    fn state(&mut self) -> SqlResult<Vec<ScalarValue>> {
        self.merged.state()
    }

    fn evaluate(&mut self) -> SqlResult<ScalarValue> {
        self.merged.evaluate()
    }

    fn size(&self) -> usize {
        size_of::<Self>() + self.merged.size()
    }
}

pub(super) fn absorb(into: &mut dyn Accumulator, mut other: Box<dyn Accumulator>) -> SqlResult<()> {
    into.merge_batch(&other.state()?.iter().map(ScalarValue::to_array).collect::<SqlResult<Vec<_>>>()?)
}

/// What the aggregates give over no rows, as one row.
pub(super) fn results_of_nothing(operator: &Operator) -> SqlResult<Vec<ArrayRef>> {
    let result = |aggregation: &Aggregation| aggregation.function.create_accumulator()?.evaluate()?.to_array();
    operator.aggregations.iter().map(result).collect()
}
