//! Groups: an index that numbers keys, and accumulators that hold a running result for each number.

use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, RecordBatch};
use arrow::compute::{take, take_arrays};
use arrow::datatypes::DataType;
use datafusion::logical_expr::{EmitTo, GroupSelection, GroupsAccumulator};
use datafusion::physical_expr::GroupsAccumulatorAdapter;
use tranche_columnar::used_bytes;

use super::failures::{Values, blame};
use super::keys::KeyIndex;
use super::single::single_accumulator;
use crate::batch::{conform, evaluate_all};
use crate::error::SqlResult;
use crate::plan::operator::{Aggregation, Operator};

/// All the aggregates of an operator, for any number of groups.
pub(crate) struct Accumulators {
    operator: Arc<Operator>,
    each: Vec<Box<dyn GroupsAccumulator>>,
    len: usize,
    measured_len: usize,
    measured_bytes: usize,
    merged_bytes: usize,
}

pub(super) fn accumulator_for(aggregation: &Aggregation) -> SqlResult<Box<dyn GroupsAccumulator>> {
    if aggregation.is_vectorized {
        return aggregation.function.create_groups_accumulator();
    }
    let function = aggregation.function.clone();
    Ok(Box::new(GroupsAccumulatorAdapter::new(move || single_accumulator(&function))))
}

impl Accumulators {
    pub fn new(operator: &Arc<Operator>) -> SqlResult<Self> {
        let each = operator.aggregations.iter().map(accumulator_for).collect::<SqlResult<_>>()?;
        Ok(Self { operator: operator.clone(), each, len: 0, measured_len: 0, measured_bytes: 0, merged_bytes: 0 })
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
            let filter = filter.as_ref().map(AsArray::as_boolean);
            if let Err(error) = accumulator.update_batch(&arguments, groups, filter, len) {
                let keys = self.operator.split(input, usize::from(self.operator.timing.is_some())).0;
                return Err(blame(&self.operator, aggregation, error, (keys, groups), |alone, rows| {
                    let filter = filter.map(|filter| take(filter, rows, None)).transpose()?;
                    let filter = filter.as_ref().map(AsArray::as_boolean);
                    alone.update_batch(&take_arrays(&arguments, rows, None)?, &vec![0; rows.len()], filter, 1)
                }));
            }
        }
        Ok(())
    }

    /// Adds partial results. `keys` name a group that fails.
    pub fn merge(&mut self, (keys, states): (&[ArrayRef], &[ArrayRef]), groups: &[usize], len: usize) -> SqlResult<()> {
        self.len = len;
        self.merged_bytes += used_bytes(states);
        let mut states = &self.operator.working_states(states)?[..];
        for (aggregation, accumulator) in self.operator.aggregations.iter().zip(&mut self.each) {
            let (own, rest) = states.split_at(aggregation.state.len());
            if let Err(error) = accumulator.merge_batch(own, groups, len) {
                return Err(blame(&self.operator, aggregation, error, (keys, groups), |alone, rows| {
                    alone.merge_batch(&take_arrays(own, rows, None)?, &vec![0; rows.len()], 1)
                }));
            }
            states = rest;
        }
        Ok(())
    }

    /// Of `groups`, or of all. An accumulator that can be read only once is used up, and must be read whole.
    pub(super) fn values(&mut self, groups: Option<&[usize]>) -> SqlResult<Values> {
        let (mut values, len) = (Values::default(), self.len);
        for (aggregation, accumulator) in self.operator.aggregations.iter().zip(&mut self.each) {
            if !accumulator.supports_evaluate_preserving() {
                values.columns.push(accumulator.evaluate(EmitTo::All)?);
                continue;
            }
            values.push(aggregation, groups.map_or(len, <[usize]>::len), |rows| {
                let group = |&row: &usize| groups.map_or(row, |groups| groups[row]);
                let chosen: Option<Vec<usize>> = rows.map(|rows| rows.iter().map(group).collect());
                accumulator.evaluate_preserving(match chosen.as_deref().or(groups) {
                    Some(groups) => GroupSelection::try_from_indices(groups, len)?,
                    None => GroupSelection::all(len),
                })
            })?;
        }
        Ok(values)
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
        if self.merged_bytes * 16 > self.measured_bytes || self.len > self.measured_len + self.measured_len / 16 {
            (self.measured_len, self.measured_bytes, self.merged_bytes) = (self.len, self.measure(), 0);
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
        self.accumulators.merge((keys, states), groups, len)?;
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

    /// The keys, and the final results. There must be a group.
    pub fn into_results(mut self) -> SqlResult<(Vec<ArrayRef>, Values)> {
        Ok((self.keys.into_keys()?, self.accumulators.values(None)?))
    }
}

/// What the aggregates give over no rows, as one row.
pub(super) fn results_of_nothing(operator: &Operator) -> SqlResult<Vec<ArrayRef>> {
    let result = |aggregation: &Aggregation| aggregation.function.create_accumulator()?.evaluate()?.to_array();
    operator.aggregations.iter().map(result).collect()
}
