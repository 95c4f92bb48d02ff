//! Aggregates that need the operands of all the rows that a group has.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, ListArray, UInt32Array, new_empty_array};
use arrow::buffer::OffsetBuffer;
use arrow::compute::{SortOptions, take, take_arrays};
use arrow::datatypes::{DataType, Field, Int64Type};
use datafusion::common::{DFSchema, ScalarValue};
use datafusion::logical_expr::ExprSchemable;
use datafusion::logical_expr::expr::{AggregateFunctionParams, NullTreatment};
use datafusion::physical_expr::aggregate::AggregateFunctionExpr;

use super::SignedGroups;
use crate::batch::{canonical_key, conform, int64s};
use crate::error::SqlResult;
use crate::operators::shared::accumulators::single_accumulator;
use crate::operators::shared::sets::{Mark, Multiset, RowCodec, repeated_places};

/// A kept row has the keys of the call's ORDER BY, and then its arguments.
#[derive(Debug)]
pub(super) struct ValueSpec {
    function: Arc<AggregateFunctionExpr>,
    reading: Reading,
    codec: RowCodec,
    order_count: usize,
    is_distinct: bool,
    skips_nulls: bool,
    /// No row ever leaves.
    only_appends: bool,
}

#[derive(Clone, Copy, Debug)]
enum Reading {
    /// The argument of the first row, or the last.
    End { is_last: bool },
    /// The number of different rows.
    Count,
    /// The function is given all rows again, in order.
    Recomputed,
}

pub(super) struct ValueSets {
    spec: Arc<ValueSpec>,
    sets: Vec<Multiset>,
    row_bytes: isize,
}

impl ValueSpec {
    /// `name` is that of a built-in function, or empty.
    pub fn new(
        name: &str,
        call: &AggregateFunctionParams,
        function: &Arc<AggregateFunctionExpr>,
        schema: &DFSchema,
        has_weights: bool,
    ) -> SqlResult<Self> {
        let is_plain = call.order_by.is_empty();
        let (reading, skips_nulls) = match name {
            "min" | "max" | "bool_and" | "bool_or" if is_plain => {
                (Reading::End { is_last: matches!(name, "max" | "bool_or") }, true)
            }
            "first_value" | "last_value" | "any_value" => {
                let skips_nulls = name == "any_value" || call.null_treatment == Some(NullTreatment::IgnoreNulls);
                (Reading::End { is_last: name == "last_value" }, skips_nulls)
            }
            "count" if call.distinct && is_plain => (Reading::Count, true),
            _ => (Reading::Recomputed, false),
        };
        let kept = call.order_by.iter().map(|sort| &sort.expr).chain(&call.args);
        let types = kept.map(|expr| expr.get_type(schema)).collect::<SqlResult<Vec<_>>>()?;
        let order =
            call.order_by.iter().map(|sort| SortOptions { descending: !sort.asc, nulls_first: sort.nulls_first });
        Ok(Self {
            function: function.clone(),
            reading,
            codec: RowCodec::new(types.iter(), &Vec::from_iter(order), Mark::Nothing)?,
            order_count: call.order_by.len(),
            is_distinct: call.distinct,
            skips_nulls,
            only_appends: !has_weights,
        })
    }

    fn recomputed(&self, set: &Multiset) -> SqlResult<ScalarValue> {
        let (mut accumulator, mut operands) =
            (single_accumulator(&self.function)?, self.codec.decode(set.iter().map(|of| of.0))?);
        operands.rotate_left(self.order_count);
        let places =
            repeated_places(set.iter().map(|(_, copies)| if self.is_distinct { copies.min(1) } else { copies }));
        if !places.is_empty() {
            accumulator.update_batch(&take_arrays(&operands, &places, None)?)?;
        }
        accumulator.evaluate()
    }
}

impl ValueSets {
    pub fn new(spec: &Arc<ValueSpec>) -> Self {
        Self { spec: spec.clone(), sets: Vec::new(), row_bytes: 0 }
    }

    /// Each of `changes` has a place in the `kept` columns, a group and a weight.
    fn add_all(&mut self, kept: &[ArrayRef], changes: impl Iterator<Item = (usize, usize, i64)>) -> SqlResult<()> {
        let rows = self.spec.codec.encode(kept)?;
        for (place, group, weight) in changes.filter(|&(.., weight)| weight != 0) {
            let (set, bytes) = (&mut self.sets[group], rows.bytes(place));
            if let Reading::End { is_last } = self.spec.reading
                && self.spec.only_appends
            {
                if set
                    .iter()
                    .next()
                    .is_some_and(|(best, _)| if is_last { bytes <= best.bytes() } else { bytes >= best.bytes() })
                {
                    continue;
                }
                self.row_bytes += set.pop(is_last);
            }
            self.row_bytes += set.add(bytes, weight, || rows.row(place));
        }
        Ok(())
    }
}

impl SignedGroups for ValueSets {
    fn resize(&mut self, groups: usize) {
        self.sets.resize_with(groups, Multiset::default);
    }

    fn add(&mut self, operands: &[ArrayRef], weights: &[i64], groups: &[usize]) -> SqlResult<()> {
        let (arguments, order) = operands.split_at(operands.len() - self.spec.order_count);
        let nulls = Vec::from_iter(arguments.iter().filter(|_| self.spec.skips_nulls).filter_map(Array::logical_nulls));
        let is_distinct = self.spec.is_distinct;
        let arguments =
            arguments.iter().map(|argument| if is_distinct { canonical_key(argument) } else { argument.clone() });
        let rows = (0..groups.len()).filter(|&row| nulls.iter().all(|nulls| nulls.is_valid(row)));
        self.add_all(
            &Vec::from_iter(order.iter().cloned().chain(arguments)),
            rows.map(|row| (row, groups[row], weights[row])),
        )
    }

    /// A list for each kept column, and one of copies.
    fn merge(&mut self, states: &[ArrayRef], groups: &[usize]) -> SqlResult<()> {
        let items = |state: &ArrayRef| {
            let lists = state.as_list::<i32>();
            let (first, end) = (lists.offsets()[0] as usize, lists.offsets()[lists.len()] as usize);
            lists.values().slice(first, end - first)
        };
        let (items, lengths) =
            (Vec::from_iter(states.iter().map(items)), states[0].as_list::<i32>().offsets().lengths());
        let (kept, copies) = items.split_at(items.len() - 1);
        let groups = groups.iter().zip(lengths).flat_map(|(&group, length)| std::iter::repeat_n(group, length));
        let changes = groups.zip(copies[0].as_primitive::<Int64Type>().values()).enumerate();
        self.add_all(kept, changes.map(|(place, (group, &copies))| (place, group, copies)))
    }

    fn results(&self, groups: &[usize]) -> SqlResult<ArrayRef> {
        let (spec, sets) = (&self.spec, groups.iter().map(|&group| &self.sets[group]));
        let result: DataType = spec.function.field().data_type().clone();
        let results = match spec.reading {
            Reading::Count => int64s(sets.map(|set| set.len() as i64)),
            Reading::End { is_last } => {
                let ends =
                    Vec::from_iter(sets.map(|set| if is_last { set.iter().next_back() } else { set.iter().next() }));
                let mut numbers = 0..;
                let places: UInt32Array = ends.iter().map(|end| end.and_then(|_| numbers.next())).collect();
                take(&spec.codec.decode(ends.iter().flatten().map(|end| end.0))?[spec.order_count], &places, None)?
            }
            Reading::Recomputed if groups.is_empty() => new_empty_array(&result),
            Reading::Recomputed => {
                ScalarValue::iter_to_array(sets.map(|set| spec.recomputed(set)).collect::<SqlResult<Vec<_>>>()?)?
            }
        };
        conform(results, &result)
    }

    fn states(&self) -> SqlResult<Vec<ArrayRef>> {
        let rows = || self.sets.iter().flat_map(Multiset::iter);
        let mut items = self.spec.codec.decode(rows().map(|(row, _)| row))?;
        items.push(int64s(rows().map(|(_, copies)| copies)));
        let offsets = OffsetBuffer::from_lengths(self.sets.iter().map(Multiset::len));
        let list = |items: ArrayRef| {
            let item = Arc::new(Field::new_list_field(items.data_type().clone(), true));
            Ok(Arc::new(ListArray::try_new(item, offsets.clone(), items, None)?) as ArrayRef)
        };
        items.into_iter().map(list).collect()
    }

    fn bytes(&self) -> usize {
        self.sets.capacity() * size_of::<Multiset>() + self.row_bytes as usize
    }
}
