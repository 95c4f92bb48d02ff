//! Aggregates that follow from how many terms a group has, their sum, and the sum of their squares.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, BinaryBuilder, Decimal128Array, Float64Array, Int64Array, UInt64Array};
use arrow::datatypes::{DataType, Decimal128Type, Float64Type, Int64Type, UInt64Type};
use datafusion::common::{exec_datafusion_err, internal_datafusion_err};
use num_bigint::BigInt;

use super::SignedGroups;
use super::number::Number;
use crate::batch::int64s;
use crate::error::SqlResult;
use crate::meaning::type_name;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Formula {
    Count,
    Sum,
    /// With the scale of its terms, if they are decimals.
    Average(i8),
    Variance {
        is_of_sample: bool,
        is_root: bool,
    },
}

pub(super) struct Totals {
    formula: Formula,
    result: DataType,
    counts: Vec<i64>,
    /// By group: none, the sums, or the sums and then the sums of squares.
    sums: Vec<Vec<Number>>,
    heap_bytes: isize,
}

impl Formula {
    /// For the built-in aggregate with this name, and arguments of these types.
    pub fn of(name: &str, types: &[DataType]) -> Option<Self> {
        use DataType::{Decimal128, Float64, Int64, UInt64};
        Some(match (name, types) {
            ("count", [_]) => Self::Count,
            ("sum", [Int64 | UInt64 | Float64 | Decimal128(..)]) => Self::Sum,
            ("avg", [Float64]) => Self::Average(0),
            ("avg", [Decimal128(_, scale)]) => Self::Average(*scale),
            ("var" | "var_pop" | "stddev" | "stddev_pop", [Float64]) => {
                Self::Variance { is_of_sample: !name.ends_with("_pop"), is_root: name.starts_with("stddev") }
            }
            _ => return None,
        })
    }
}

impl Totals {
    pub fn new(formula: Formula, result: &DataType) -> Self {
        let sums = match formula {
            Formula::Count => 0,
            Formula::Sum | Formula::Average(_) => 1,
            Formula::Variance { .. } => 2,
        };
        Self { formula, result: result.clone(), counts: Vec::new(), sums: vec![Vec::new(); sums], heap_bytes: 0 }
    }

    #[inline]
    fn add_to(&mut self, sum: usize, group: usize, term: &Number, weight: i64) {
        let total = &mut self.sums[sum][group];
        self.heap_bytes -= total.heap_bytes() as isize;
        total.add(term, weight);
        self.heap_bytes += total.heap_bytes() as isize;
    }

    fn add_terms(&mut self, terms: impl Iterator<Item = Option<Number>>, weights: &[i64], groups: &[usize]) {
        for ((term, &weight), &group) in terms.zip(weights).zip(groups) {
            let Some(term) = term.filter(|_| weight != 0) else { continue };
            self.counts[group] += weight;
            self.add_to(0, group, &term, weight);
            if self.sums.len() > 1 {
                self.add_to(1, group, &term.times(&term), weight);
            }
        }
    }

    fn float(&self, group: usize) -> Option<f64> {
        let (count, sum) = (Some(self.counts[group]).filter(|&count| count > 0)?, &self.sums[0][group]);
        let Formula::Variance { is_of_sample, is_root } = self.formula else {
            return Some(sum.to_float() / if self.formula == Formula::Sum { 1.0 } else { count as f64 });
        };
        let freedom = Some(count - i64::from(is_of_sample)).filter(|&freedom| freedom > 0)?;
        let mut spread = self.sums[1][group].times(&Number::of_integer(count.into()));
        spread.add(&sum.times(sum), -1);
        let variance = if sum.is_finite() { spread.to_float() / (count as f64 * freedom as f64) } else { f64::NAN };
        Some(if is_root { variance.sqrt() } else { variance })
    }

    /// `fit` gives the result in its type, unless that cannot hold it.
    fn integers<T>(&self, groups: &[usize], fit: impl Fn(i128) -> Option<T>) -> SqlResult<Vec<Option<T>>> {
        let result = |group: usize| {
            let value = match (self.formula, &self.result) {
                (Formula::Average(scale), DataType::Decimal128(_, places)) => {
                    let total = self.sums[0][group].to_integer() * BigInt::from(10).pow(places.abs_diff(scale).into());
                    (total / self.counts[group]).try_into().ok()
                }
                _ => self.sums[0][group].to_small_integer(),
            };
            let range = || type_name(&self.result);
            value.and_then(&fit).ok_or_else(|| {
                exec_datafusion_err!(
                    "a sum is past the range of {} (cast what is added up to a wider DECIMAL)",
                    range()
                )
            })
        };
        groups.iter().map(|&group| (self.counts[group] > 0).then(|| result(group)).transpose()).collect()
    }
}

impl SignedGroups for Totals {
    fn resize(&mut self, groups: usize) {
        self.counts.resize(groups, 0);
        self.sums.iter_mut().for_each(|sums| sums.resize(groups, Number::default()));
    }

    fn add(&mut self, operands: &[ArrayRef], weights: &[i64], groups: &[usize]) -> SqlResult<()> {
        fn whole(term: Option<impl Into<i128>>) -> Option<Number> {
            term.map(|term| Number::of_integer(term.into()))
        }
        let terms = &operands[0];
        match terms.data_type() {
            _ if self.formula == Formula::Count => {
                let nulls = terms.logical_nulls();
                for (row, (weight, &group)) in weights.iter().zip(groups).enumerate() {
                    self.counts[group] += weight * i64::from(nulls.as_ref().is_none_or(|nulls| nulls.is_valid(row)));
                }
            }
            DataType::Int64 => self.add_terms(terms.as_primitive::<Int64Type>().iter().map(whole), weights, groups),
            DataType::UInt64 => self.add_terms(terms.as_primitive::<UInt64Type>().iter().map(whole), weights, groups),
            DataType::Float64 => {
                let floats = terms.as_primitive::<Float64Type>().iter();
                self.add_terms(floats.map(|term| term.map(Number::of_float)), weights, groups);
            }
            _ => self.add_terms(terms.as_primitive::<Decimal128Type>().iter().map(whole), weights, groups),
        }
        Ok(())
    }

    fn merge(&mut self, states: &[ArrayRef], groups: &[usize]) -> SqlResult<()> {
        for (count, &group) in states[0].as_primitive::<Int64Type>().values().iter().zip(groups) {
            self.counts[group] += count;
        }
        for (sum, totals) in states[1..].iter().enumerate() {
            for (total, &group) in totals.as_binary::<i32>().iter().zip(groups) {
                let total =
                    total.and_then(Number::read).ok_or_else(|| internal_datafusion_err!("a total is cut short"))?;
                self.add_to(sum, group, &total, 1);
            }
        }
        Ok(())
    }

    fn results(&self, groups: &[usize]) -> SqlResult<ArrayRef> {
        Ok(match &self.result {
            _ if self.formula == Formula::Count => int64s(groups.iter().map(|&group| self.counts[group])),
            DataType::Int64 => Arc::new(Int64Array::from(self.integers(groups, |sum| sum.try_into().ok())?)),
            DataType::UInt64 => Arc::new(UInt64Array::from(self.integers(groups, |sum| sum.try_into().ok())?)),
            DataType::Decimal128(precision, _) => {
                let fit = |sum: i128| (sum.unsigned_abs() < 10_u128.pow((*precision).into())).then_some(sum);
                Arc::new(Decimal128Array::from(self.integers(groups, fit)?).with_data_type(self.result.clone()))
            }
            _ => Arc::new(groups.iter().map(|&group| self.float(group)).collect::<Float64Array>()),
        })
    }

    fn states(&self) -> SqlResult<Vec<ArrayRef>> {
        let written = |sums: &Vec<Number>| {
            let (mut totals, mut bytes) = (BinaryBuilder::with_capacity(sums.len(), 0), Vec::new());
            for sum in sums {
                bytes.clear();
                sum.write(&mut bytes);
                totals.append_value(&bytes);
            }
            Arc::new(totals.finish()) as ArrayRef
        };
        Ok([int64s(self.counts.iter().copied())].into_iter().chain(self.sums.iter().map(written)).collect())
    }

    fn bytes(&self) -> usize {
        self.counts.capacity() * (size_of::<i64>() + self.sums.len() * size_of::<Number>())
            + self.heap_bytes.max(0) as usize
    }
}
