//! The arithmetic of totals: adding with a carry, and the result that a total gives.

use std::hash::Hash;

use arrow::array::ArrowNativeTypeOp;
use arrow::datatypes::{DECIMAL256_MAX_PRECISION, DataType, IntervalDayTime, IntervalMonthDayNano, i256};
use datafusion::common::exec_datafusion_err;
use datafusion::logical_expr::function::AccumulatorArgs;

use crate::error::SqlResult;

/// Each operation gives the wrapped result, and a carry: 1 if it passed the greatest value, or -1 the least.
pub(super) trait Term: ArrowNativeTypeOp + Eq + Hash {
    fn plus(self, other: Self) -> (Self, i64);

    fn minus(self, other: Self) -> (Self, i64);

    /// The average of a total with this carry, rounded toward zero. Absent if that cannot be computed.
    fn quotient(self, carry: i64, count: u64) -> Option<Self> {
        self.div_checked(Self::from_usize(count as usize)?).ok().filter(|_| carry == 0)
    }
}

macro_rules! whole_term {
    ($type:ty $(, $quotient:item)?) => {
        impl Term for $type {
            #[inline]
            fn plus(self, other: Self) -> (Self, i64) {
                let (sum, wrapped) = self.overflowing_add(other);
                (sum, if wrapped { direction(other) } else { 0 })
            }

            fn minus(self, other: Self) -> (Self, i64) {
                let (difference, wrapped) = self.overflowing_sub(other);
                (difference, if wrapped { -direction(other) } else { 0 })
            }

            $($quotient)?
        }
    };
}

fn direction<N: ArrowNativeTypeOp>(term: N) -> i64 {
    if term.is_lt(N::ZERO) { -1 } else { 1 }
}

whole_term!(i32);
whole_term!(u64);
whole_term!(i128);
whole_term!(i256);
whole_term!(
    i64,
    fn quotient(self, carry: i64, count: u64) -> Option<Self> {
        ((i128::from(carry) << 64).checked_add(self.into())?).checked_div(count.into())?.try_into().ok()
    }
);

/// The parts of an interval wrap on their own, and their carries share one number, 21 bits each.
macro_rules! interval_term {
    ($type:ty, $($part:ident),+) => {
        impl Term for $type {
            fn plus(self, other: Self) -> (Self, i64) {
                $(let $part = self.$part.plus(other.$part);)+
                (Self { $($part: $part.0),+ }, packed(&[$($part.1),+]))
            }

            fn minus(self, other: Self) -> (Self, i64) {
                $(let $part = self.$part.minus(other.$part);)+
                (Self { $($part: $part.0),+ }, packed(&[$($part.1),+]))
            }
        }
    };
}

fn packed(carries: &[i64]) -> i64 {
    carries.iter().fold(0, |all, carry| (all << 21) + carry)
}

interval_term!(IntervalDayTime, days, milliseconds);
interval_term!(IntervalMonthDayNano, months, days, nanoseconds);

pub(super) fn total_type(argument: &DataType, result: &DataType, is_average: bool) -> DataType {
    match argument {
        DataType::Decimal256(_, scale) if is_average => DataType::Decimal256(DECIMAL256_MAX_PRECISION, *scale),
        _ => result.clone(),
    }
}

/// What one call computes.
#[derive(Clone, Debug)]
pub(super) struct SumSpec<N> {
    pub total_type: DataType,
    pub result_type: DataType,
    pub is_average: bool,
    pub is_distinct: bool,
    /// For a decimal result, the least number with too many digits.
    limit: Option<N>,
    /// An average of decimals has more places than its total.
    rescale: Option<N>,
}

impl<N: Term> SumSpec<N> {
    pub fn new(call: &AccumulatorArgs, is_average: bool) -> Self {
        let result_type = call.return_type().clone();
        let total_type = total_type(call.expr_fields[0].data_type(), &result_type, is_average);
        let power = |digits: u8| N::usize_as(10).pow_wrapping(digits.into());
        let (result, total) = (digits(&result_type), digits(&total_type));
        let added_places = result.zip(total).map(|(result, total)| result.1.abs_diff(total.1));
        let (limit, rescale) = (result.map(|(precision, _)| power(precision)), added_places.map(power));
        Self { total_type, result_type, is_average, is_distinct: call.is_distinct, limit, rescale }
    }

    /// `count` matters only to an average.
    pub fn result(&self, total: N, carry: i64, count: u64) -> SqlResult<N> {
        let result = if self.is_average {
            let total = self.rescale.map_or(Some(total), |factor| total.mul_checked(factor).ok());
            total.and_then(|total| total.quotient(carry, count))
        } else {
            (carry == 0).then_some(total)
        };
        let fits =
            |result: &N| self.limit.is_none_or(|limit| result.is_lt(limit) && result.is_gt(limit.neg_wrapping()));
        result.filter(fits).ok_or_else(|| exec_datafusion_err!("a sum is past the range of {}", self.range()))
    }

    #[cold]
    fn range(&self) -> String {
        let (name, wider) = match (&self.result_type, digits(&self.result_type)) {
            (DataType::Int64, _) => ("BIGINT".to_owned(), "DECIMAL(38, 0)".to_owned()),
            (DataType::UInt64, _) => ("BIGINT UNSIGNED".to_owned(), "DECIMAL(38, 0)".to_owned()),
            (_, Some((76, scale))) => (format!("DECIMAL(76, {scale})"), "DOUBLE".to_owned()),
            (_, Some((precision, scale))) => {
                (format!("DECIMAL({precision}, {scale})"), format!("DECIMAL(76, {scale})"))
            }
            (_, None) => ("INTERVAL".to_owned(), "a number of seconds".to_owned()),
        };
        format!("{name} (cast what is added up to {wider})")
    }
}

/// A decimal's precision and scale.
fn digits(data_type: &DataType) -> Option<(u8, i8)> {
    match *data_type {
        DataType::Decimal32(precision, scale)
        | DataType::Decimal64(precision, scale)
        | DataType::Decimal128(precision, scale)
        | DataType::Decimal256(precision, scale) => Some((precision, scale)),
        _ => None,
    }
}
