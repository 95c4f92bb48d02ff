//! The accumulators of all the aggregates of an operator, for any number of groups.

use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, RecordBatch, UInt32Array};
use arrow::compute::{take, take_arrays};
use arrow::datatypes::DataType;
use datafusion::logical_expr::{EmitTo, GroupSelection, GroupsAccumulator};
use tranche_columnar::used_bytes;

use super::aggregation::Aggregation;
use super::failures::{AggregateResults, with_failing_group};
use super::group_by::GroupBy;
use crate::batch::{conform, evaluate_all};
use crate::error::SqlResult;
use crate::operators::interface::KeyedRows;

/// About what a group takes in the vectors of one accumulator.
const VECTOR_BYTES: usize = 24;

pub(crate) struct Accumulators {
    group_by: Arc<GroupBy>,
    each: Vec<Box<dyn GroupsAccumulator>>,
    /// The number of groups.
    len: usize,
    /// The number of groups, and their size, when they were last measured.
    measured_len: usize,
    measured_bytes: usize,
    /// The size of all that has been merged since then.
    merged_bytes: usize,
}

impl Accumulators {
    pub fn new(group_by: &Arc<GroupBy>) -> SqlResult<Self> {
        let each = group_by.aggregations.iter().map(Aggregation::groups_accumulator).collect::<SqlResult<_>>()?;
        Ok(Self { group_by: group_by.clone(), each, len: 0, measured_len: 0, measured_bytes: 0, merged_bytes: 0 })
    }

    /// Adds rows of the operator's input.
    pub fn update(&mut self, input: &RecordBatch, groups: &[usize], len: usize) -> SqlResult<()> {
        self.len = len;
        for (aggregation, accumulator) in self.group_by.aggregations.iter().zip(&mut self.each) {
            let arguments = evaluate_all(&aggregation.arguments, input)?;
            let filter = aggregation
                .filter
                .as_ref()
                .map(|filter| conform(filter.evaluate(input)?.into_array(input.num_rows())?, &DataType::Boolean));
            let filter = filter.transpose()?;
            let filter = filter.as_ref().map(AsArray::as_boolean);
            if let Err(error) = accumulator.update_batch(&arguments, groups, filter, len) {
                let update_one = |alone: &mut dyn GroupsAccumulator, rows: &UInt32Array| {
                    let filter = filter.map(|filter| take(filter, rows, None)).transpose()?;
                    let filter = filter.as_ref().map(AsArray::as_boolean);
                    alone.update_batch(&take_arrays(&arguments, rows, None)?, &vec![0; rows.len()], filter, 1)
                };
                let keys = self.group_by.input.keys(input);
                return Err(with_failing_group(&self.group_by.output, aggregation, error, (keys, groups), update_one));
            }
        }
        Ok(())
    }

    /// Adds partial results. Their keys serve only to name a group that fails.
    pub fn merge(&mut self, partials: KeyedRows, groups: &[usize], len: usize) -> SqlResult<()> {
        let KeyedRows { keys, values: states, .. } = partials;
        self.len = len;
        self.merged_bytes += used_bytes(states);
        let mut states = &self.group_by.working_states(states)?[..];
        for (aggregation, accumulator) in self.group_by.aggregations.iter().zip(&mut self.each) {
            let (own, rest) = states.split_at(aggregation.state.len());
            if let Err(error) = accumulator.merge_batch(own, groups, len) {
                let merge_one = |alone: &mut dyn GroupsAccumulator, rows: &UInt32Array| {
                    alone.merge_batch(&take_arrays(own, rows, None)?, &vec![0; rows.len()], 1)
                };
                return Err(with_failing_group(&self.group_by.output, aggregation, error, (keys, groups), merge_one));
            }
            states = rest;
        }
        Ok(())
    }

    /// The results of `groups`, or of all. An accumulator that can be read only once is used up, and must be read
    /// whole.
    pub fn results(&mut self, groups: Option<&[usize]>) -> SqlResult<AggregateResults> {
        let (mut results, len) = (AggregateResults::default(), self.len);
        for (aggregation, accumulator) in self.group_by.aggregations.iter().zip(&mut self.each) {
            if !accumulator.supports_evaluate_preserving() {
                results.columns.push(accumulator.evaluate(EmitTo::All)?);
                continue;
            }
            results.push(aggregation, groups.map_or(len, <[usize]>::len), |rows| {
                let group = |&row: &usize| groups.map_or(row, |groups| groups[row]);
                let chosen: Option<Vec<usize>> = rows.map(|rows| rows.iter().map(group).collect());
                accumulator.evaluate_preserving(match chosen.as_deref().or(groups) {
                    Some(groups) => GroupSelection::try_from_indices(groups, len)?,
                    None => GroupSelection::all(len),
                })
            })?;
        }
        Ok(results)
    }

    /// The output that each row of `partials` would give by itself, after its window's `bounds`. An aggregate that fails
    /// is null.
    pub fn show(group_by: &Arc<GroupBy>, bounds: &[ArrayRef], partials: KeyedRows) -> SqlResult<RecordBatch> {
        if partials.len == 0 {
            return Ok(RecordBatch::new_empty(group_by.output.schema().clone()));
        }
        let mut accumulators = Self::new(group_by)?;
        accumulators.merge(partials, &Vec::from_iter(0..partials.len), partials.len)?;
        group_by.output.assemble(&[bounds, partials.keys, &accumulators.results(None)?.columns].concat(), partials.len)
    }

    /// There must be a group.
    pub fn into_states(mut self) -> SqlResult<Vec<ArrayRef>> {
        let mut states = Vec::new();
        for accumulator in &mut self.each {
            states.extend(accumulator.state(EmitTo::All)?);
        }
        states
            .into_iter()
            .zip(self.group_by.state_fields())
            .map(|(state, field)| conform(state, field.data_type()))
            .collect()
    }

    /// What the accumulators may allocate at once if `rows` more groups come. A vector that doubles is copied, and so
    /// is the table of a DISTINCT aggregate, where one group may have nearly all values.
    pub fn growth_bytes(&self, rows: usize) -> usize {
        let doubles = (self.len + rows).next_power_of_two() > self.len.next_power_of_two();
        let of_vectors = if doubles { self.measured_bytes.min(self.len * self.each.len() * VECTOR_BYTES) } else { 0 };
        let has_sets = self.group_by.aggregations.iter().any(|aggregation| aggregation.function.is_distinct());
        of_vectors.max(if has_sets { self.measured_bytes } else { 0 })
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
