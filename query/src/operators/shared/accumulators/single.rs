//! Accumulators of one group each, for groups that merge and for aggregates with no vectorized form that serves.

use std::sync::Arc;

use arrow::array::ArrayRef;
use arrow::compute::{SortColumn, SortOptions, lexsort_to_indices, take_arrays};
use datafusion::common::ScalarValue;
use datafusion::logical_expr::Accumulator;
use datafusion::physical_expr::aggregate::AggregateFunctionExpr;

use crate::batch::detach;
use crate::error::SqlResult;

pub(crate) fn single_accumulator(function: &Arc<AggregateFunctionExpr>) -> SqlResult<Box<dyn Accumulator>> {
    let merged = function.create_accumulator()?;
    if function.order_sensitivity().hard_requires() {
        return Ok(Box::new(Sorting { function: function.clone(), merged }));
    }
    if function.fun().name() == "array_agg" && !function.is_distinct() && function.order_bys().is_empty() {
        return Ok(Box::new(Detaching(merged)));
    }
    Ok(merged)
}

/// Serves an aggregate that keeps the slices it is given. Each would hold, and be charged for, all its neighbours'
/// text.
#[derive(Debug)]
struct Detaching(Box<dyn Accumulator>);

impl Accumulator for Detaching {
    fn update_batch(&mut self, values: &[ArrayRef]) -> SqlResult<()> {
        self.0.update_batch(&detach(values)?)
    }

    fn merge_batch(&mut self, states: &[ArrayRef]) -> SqlResult<()> {
        self.0.merge_batch(&detach(states)?)
    }

    fn state(&mut self) -> SqlResult<Vec<ScalarValue>> {
        self.0.state()
    }

    fn evaluate(&mut self) -> SqlResult<ScalarValue> {
        self.0.evaluate()
    }

    fn size(&self) -> usize {
        size_of::<Self>() + self.0.size()
    }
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

pub(crate) fn absorb(into: &mut dyn Accumulator, mut other: Box<dyn Accumulator>) -> SqlResult<()> {
    into.merge_batch(&other.state()?.iter().map(ScalarValue::to_array).collect::<SqlResult<Vec<_>>>()?)
}
