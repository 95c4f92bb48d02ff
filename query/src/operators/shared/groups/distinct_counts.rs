//! `count(DISTINCT)`, a part of its values at a time.

use std::ops::RangeInclusive;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, BooleanArray, ListArray, RecordBatch};
use arrow::buffer::{BooleanBuffer, OffsetBuffer};
use arrow::compute::filter;
use arrow::compute::kernels::numeric;
use arrow::datatypes::{DataType, Field};
use datafusion::common::internal_err;

use super::expiring::STARTS_OVER;
use crate::batch::{assemble, canonical_key};
use crate::error::SqlResult;
use crate::operators::interface::{KeyedLayout, ValueSets, from_stored, to_stored};
use crate::operators::shared::accumulators::{Aggregation, GroupBy};
use crate::shard::hashes_of;

pub(crate) struct DistinctCounts(Arc<GroupBy>);

impl DistinctCounts {
    /// Absent if there is none, or if another aggregate grows with its rows too.
    pub fn of(group_by: &Arc<GroupBy>) -> Option<Arc<dyn ValueSets>> {
        let grows = |aggregation: &&Aggregation| {
            let is_unbounded = |part: &Field| matches!(part.data_type(), DataType::List(_) | DataType::LargeUtf8);
            !aggregation.function.fun().name().starts_with("approx_") && aggregation.state.iter().any(is_unbounded)
        };
        let growing = Vec::from_iter(group_by.aggregations.iter().filter(grows));
        let is_divisible = !growing.is_empty() && growing.into_iter().all(is_distinct_count);
        is_divisible.then(|| Arc::new(Self(group_by.clone())) as _)
    }
}

impl ValueSets for DistinctCounts {
    fn keep(&self, rows: &RecordBatch, hashes: &RangeInclusive<u64>) -> SqlResult<RecordBatch> {
        let mut columns = rows.columns().to_vec();
        for count in self.0.aggregations.iter().filter(|aggregation| is_distinct_count(aggregation)) {
            let place = rows.schema_ref().index_of(count.state[0].name())?;
            columns[place] = values_with(hashes, columns[place].as_list())?;
        }
        assemble(rows.schema_ref(), columns, rows.num_rows())
    }

    fn sequel(&self, log: &KeyedLayout, stored: &RecordBatch) -> SqlResult<RecordBatch> {
        let others = self.0.aggregations.iter().filter(|aggregation| !is_distinct_count(aggregation));
        let others = Vec::from_iter(others.map(|aggregation| aggregation.meaning.clone()));
        let emptied = from_stored(self.0.after_edit(log, stored, &others)?, log.schema())?;
        let (mut columns, rows) = (emptied.columns().to_vec(), emptied.num_rows());
        if let Ok(place) = log.schema().index_of(STARTS_OVER.field().name()) {
            columns[place] = Arc::new(BooleanArray::from(BooleanBuffer::new_unset(rows)));
        }
        to_stored(&log.assemble(columns, rows)?)
    }

    fn add(&self, one: &RecordBatch, other: &RecordBatch) -> SqlResult<RecordBatch> {
        let GroupBy { aggregations, output, .. } = &*self.0;
        if !output.has_same_groups(one, other) {
            return internal_err!("two parts of a count(DISTINCT) gave different groups");
        }
        let mut columns = one.columns().to_vec();
        for (from_end, _) in aggregations.iter().rev().enumerate().filter(|(_, of)| is_distinct_count(of)) {
            for column in output.columns_of(from_end) {
                columns[column] = numeric::add(one.column(column), other.column(column))?;
            }
        }
        assemble(one.schema_ref(), columns, one.num_rows())
    }
}

/// A program's own function picks by order, so one that is named `count` is not taken for the built-in.
fn is_distinct_count(aggregation: &Aggregation) -> bool {
    let is_set = |part: &DataType| matches!(part, DataType::List(item) if !item.data_type().is_nested());
    aggregation.function.fun().name() == "count"
        && !aggregation.picks_by_order
        && matches!(&aggregation.state[..], [part] if is_set(part.data_type()))
}

fn values_with(hashes: &RangeInclusive<u64>, lists: &ListArray) -> SqlResult<ArrayRef> {
    let (item, offsets, values, nulls) = lists.clone().into_parts();
    let first = offsets[0] as usize;
    let values = values.slice(first, offsets[lists.len()] as usize - first);
    let own = hashes_of(&[canonical_key(&values)], values.len())?;
    let kept = BooleanBuffer::collect_bool(own.len(), |place| hashes.contains(&own[place]));
    let length = |ends: &[i32]| kept.slice(ends[0] as usize - first, (ends[1] - ends[0]) as usize).count_set_bits();
    let offsets = OffsetBuffer::from_lengths(offsets.windows(2).map(length));
    Ok(Arc::new(ListArray::try_new(item, offsets, filter(&values, &kept.into())?, nulls)?))
}
