//! An exact sum of one group: for sessions, DISTINCT and OVER.

use std::fmt::Debug;
use std::sync::Arc;

use arrow::array::{ArrayRef, ArrowPrimitiveType, AsArray, PrimitiveArray};
use arrow::datatypes::{Int64Type, UInt64Type};
use datafusion::common::ScalarValue;
use datafusion::common::utils::SingleRowListArrayBuilder;
use datafusion::logical_expr::Accumulator;
use hashbrown::HashMap;

use super::total::{SumSpec, Term};
use crate::error::SqlResult;

#[derive(Debug)]
pub(super) struct SingleSum<T: ArrowPrimitiveType> {
    spec: SumSpec<T::Native>,
    total: T::Native,
    carry: i64,
    /// The number of terms. For a sum that has merged partial results, only whether it is 0 has a meaning.
    count: u64,
    /// For DISTINCT, how many rows have each value, so that a frame can take them out again.
    copies: HashMap<T::Native, u64>,
}

impl<T: ArrowPrimitiveType<Native: Term>> SingleSum<T> {
    pub fn new(spec: SumSpec<T::Native>) -> Self {
        Self { spec, total: T::Native::default(), carry: 0, count: 0, copies: HashMap::new() }
    }

    fn set(&mut self, (total, carry): (T::Native, i64)) {
        (self.total, self.carry) = (total, self.carry.wrapping_add(carry));
    }

    fn add(&mut self, terms: &ArrayRef) {
        for term in terms.as_primitive::<T>().iter().flatten() {
            if !self.spec.is_distinct || *self.copies.entry(term).and_modify(|copies| *copies += 1).or_insert(1) == 1 {
                self.set(self.total.plus(term));
                self.count += 1;
            }
        }
    }
}

impl<T: ArrowPrimitiveType<Native: Term> + Debug> Accumulator for SingleSum<T> {
    fn update_batch(&mut self, values: &[ArrayRef]) -> SqlResult<()> {
        self.add(&values[0]);
        Ok(())
    }

    fn merge_batch(&mut self, states: &[ArrayRef]) -> SqlResult<()> {
        let (totals, carries) = match states {
            [lists] => {
                return lists.as_list::<i32>().iter().flatten().try_for_each(|terms| self.update_batch(&[terms]));
            }
            _ => (&states[states.len() - 2], &states[states.len() - 1]),
        };
        let count = self.count;
        self.add(totals);
        self.carry = carries.as_primitive::<Int64Type>().iter().flatten().fold(self.carry, i64::wrapping_add);
        if self.spec.is_average {
            self.count = count + states[0].as_primitive::<UInt64Type>().iter().flatten().sum::<u64>();
        }
        Ok(())
    }

    fn retract_batch(&mut self, values: &[ArrayRef]) -> SqlResult<()> {
        for term in values[0].as_primitive::<T>().iter().flatten() {
            if let Some(copies) = self.copies.get_mut(&term).filter(|copies| **copies > 1) {
                *copies -= 1;
            } else {
                self.copies.remove(&term);
                self.set(self.total.minus(term));
                self.count -= 1;
            }
        }
        Ok(())
    }

    fn supports_retract_batch(&self) -> bool {
        true
    }

    fn state(&mut self) -> SqlResult<Vec<ScalarValue>> {
        if self.spec.is_distinct {
            let terms = PrimitiveArray::<T>::from_iter_values(self.copies.keys().copied());
            let terms = Arc::new(terms.with_data_type(self.spec.total_type.clone()));
            return Ok(vec![SingleRowListArrayBuilder::new(terms).build_list_scalar()]);
        }
        let count = (self.count > 0).then_some(self.count);
        let total = ScalarValue::new_primitive::<T>(count.map(|_| self.total), &self.spec.total_type)?;
        let carry = ScalarValue::Int64((self.carry != 0).then_some(self.carry));
        Ok(self.spec.is_average.then_some(ScalarValue::UInt64(count)).into_iter().chain([total, carry]).collect())
    }

    fn evaluate(&mut self) -> SqlResult<ScalarValue> {
        let result = (self.count > 0).then(|| self.spec.result(self.total, self.carry, self.count));
        ScalarValue::new_primitive::<T>(result.transpose()?, &self.spec.result_type)
    }

    fn size(&self) -> usize {
        size_of::<Self>() + self.copies.allocation_size()
    }
}
