//! Exact sums of many groups at once. A row costs an addition and a test of its overflow flag.

use std::collections::BTreeMap;
use std::sync::Arc;

use arrow::array::{
    Array, ArrayRef, ArrowPrimitiveType, AsArray, BooleanArray, Int64Array, PrimitiveArray, UInt64Array,
};
use arrow::buffer::NullBuffer;
use arrow::datatypes::{Int64Type, UInt64Type};
use datafusion::logical_expr::{EmitTo, GroupSelection, GroupsAccumulator};
use datafusion::physical_expr::NullState;

use super::total::{SumSpec, Term};
use crate::error::SqlResult;

pub(super) struct GroupSums<T: ArrowPrimitiveType> {
    spec: SumSpec<T::Native>,
    totals: Vec<T::Native>,
    /// By group, only the carries that are not 0.
    carries: BTreeMap<usize, i64>,
    /// Empty unless the call is an average.
    counts: Vec<u64>,
    nulls: NullState,
}

#[cold]
fn add_carry(carries: &mut BTreeMap<usize, i64>, group: usize, carry: i64) {
    let sum = carries.remove(&group).unwrap_or(0).wrapping_add(carry);
    carries.extend((sum != 0).then_some((group, sum)));
}

impl<T: ArrowPrimitiveType<Native: Term> + Send> GroupSums<T> {
    pub fn new(spec: SumSpec<T::Native>) -> Self {
        Self { spec, totals: Vec::new(), carries: BTreeMap::new(), counts: Vec::new(), nulls: NullState::new() }
    }

    fn add(&mut self, terms: &ArrayRef, groups: &[usize], filter: Option<&BooleanArray>, len: usize) {
        self.totals.resize(len, T::Native::default());
        let (totals, carries) = (&mut self.totals[..], &mut self.carries);
        self.nulls.accumulate(groups, terms.as_primitive::<T>(), filter, len, |group, term| {
            let carry;
            (totals[group], carry) = totals[group].plus(term);
            if carry != 0 {
                add_carry(carries, group, carry);
            }
        });
    }

    fn results(&self, groups: GroupSelection, nulls: Option<NullBuffer>) -> SqlResult<ArrayRef> {
        let mut results = Vec::with_capacity(groups.len());
        for (row, group) in groups.iter().enumerate() {
            results.push(if nulls.as_ref().is_some_and(|nulls| nulls.is_null(row)) {
                T::Native::default()
            } else {
                let (carry, count) = (self.carries.get(&group), self.counts.get(group));
                self.spec.result(self.totals[group], carry.copied().unwrap_or(0), count.copied().unwrap_or(0))?
            });
        }
        Ok(Arc::new(PrimitiveArray::<T>::new(results.into(), nulls).with_data_type(self.spec.result_type.clone())))
    }

    /// Moves the first groups out, and renumbers the rest.
    fn take(&mut self, emit_to: EmitTo) -> (Self, Option<NullBuffer>) {
        let mut taken = Self::new(self.spec.clone());
        taken.totals = emit_to.take_needed(&mut self.totals);
        if self.spec.is_average {
            taken.counts = emit_to.take_needed(&mut self.counts);
        }
        let (len, mut carries) = (taken.totals.len(), std::mem::take(&mut self.carries));
        self.carries = carries.split_off(&len).into_iter().map(|(group, carry)| (group - len, carry)).collect();
        taken.carries = carries;
        (taken, self.nulls.build(emit_to))
    }
}

impl<T: ArrowPrimitiveType<Native: Term> + Send> GroupsAccumulator for GroupSums<T> {
    fn update_batch(
        &mut self,
        values: &[ArrayRef],
        groups: &[usize],
        filter: Option<&BooleanArray>,
        len: usize,
    ) -> SqlResult<()> {
        self.add(&values[0], groups, filter, len);
        if self.spec.is_average {
            self.counts.resize(len, 0);
            self.nulls
                .accumulate(groups, values[0].as_primitive::<T>(), filter, len, |group, _| self.counts[group] += 1);
        }
        Ok(())
    }

    fn merge_batch(&mut self, states: &[ArrayRef], groups: &[usize], len: usize) -> SqlResult<()> {
        let (totals, carries) = (&states[states.len() - 2], states[states.len() - 1].as_primitive::<Int64Type>());
        self.add(totals, groups, None, len);
        if carries.null_count() < carries.len() {
            let carried = groups.iter().zip(carries).filter_map(|(&group, carry)| Some((group, carry?)));
            carried.for_each(|(group, carry)| add_carry(&mut self.carries, group, carry));
        }
        if self.spec.is_average {
            self.counts.resize(len, 0);
            for (&group, count) in groups.iter().zip(states[0].as_primitive::<UInt64Type>()) {
                self.counts[group] += count.unwrap_or(0);
            }
        }
        Ok(())
    }

    fn evaluate(&mut self, emit_to: EmitTo) -> SqlResult<ArrayRef> {
        let (taken, nulls) = self.take(emit_to);
        taken.results(GroupSelection::all(taken.totals.len()), nulls)
    }

    fn evaluate_preserving(&mut self, groups: GroupSelection<'_>) -> SqlResult<ArrayRef> {
        self.results(groups, self.nulls.build_preserving(groups)?)
    }

    fn supports_evaluate_preserving(&self) -> bool {
        true
    }

    fn state(&mut self, emit_to: EmitTo) -> SqlResult<Vec<ArrayRef>> {
        let (Self { spec, totals, carries, counts, .. }, nulls) = self.take(emit_to);
        let carries = match carries.is_empty() {
            true => Int64Array::new_null(totals.len()),
            false => (0..totals.len()).map(|group| carries.get(&group).copied()).collect(),
        };
        let counts = spec.is_average.then(|| Arc::new(UInt64Array::new(counts.into(), nulls.clone())) as ArrayRef);
        let totals = PrimitiveArray::<T>::new(totals.into(), nulls).with_data_type(spec.total_type);
        Ok(counts.into_iter().chain([Arc::new(totals) as ArrayRef, Arc::new(carries)]).collect())
    }

    fn convert_to_state(&self, values: &[ArrayRef], filter: Option<&BooleanArray>) -> SqlResult<Vec<ArrayRef>> {
        let (mut each_alone, rows) = (Self::new(self.spec.clone()), values[0].len());
        each_alone.update_batch(values, &(0..rows).collect::<Vec<_>>(), filter, rows)?;
        each_alone.state(EmitTo::All)
    }

    fn size(&self) -> usize {
        let dense = self.totals.capacity() * size_of::<T::Native>() + self.counts.capacity() * size_of::<u64>();
        dense + self.nulls.size() + self.carries.len() * 2 * size_of::<(usize, i64)>()
    }
}
