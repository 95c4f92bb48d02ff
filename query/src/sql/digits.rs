//! The digits of a decimal number, and those with which a query's literals were written.

use std::collections::HashMap;

use arrow::compute::kernels::cast_utils::parse_decimal;
use arrow::datatypes::{DECIMAL128_MAX_PRECISION, DECIMAL256_MAX_PRECISION, DataType, Decimal256Type, i256};
use datafusion::common::ScalarValue;
use datafusion::logical_expr::Operator;
use datafusion::sql::sqlparser::dialect::GenericDialect;
use datafusion::sql::sqlparser::tokenizer::{Token, Tokenizer};

/// A quotient keeps more significant digits than a DOUBLE has, unless that takes more places than this.
const QUOTIENT_DIGITS: u8 = 18;
const MAX_QUOTIENT_SCALE: u8 = 40;
/// The places that Arrow's quotient has beyond those of its dividend.
pub(super) const PLACES_OF_DIVISION: u8 = 4;

/// How many digits a number may have before and after its point. Together they fit the widest DECIMAL.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Digits {
    pub whole: u8,
    pub scale: u8,
}

impl Digits {
    pub fn new(whole: u8, scale: u8) -> Option<Self> {
        (whole.checked_add(scale)? <= DECIMAL256_MAX_PRECISION).then_some(Self { whole, scale })
    }

    pub fn of_type(data_type: &DataType) -> Option<Self> {
        match *data_type {
            DataType::Decimal128(precision, scale) | DataType::Decimal256(precision, scale) => {
                let scale = u8::try_from(scale).ok()?;
                Self::new(precision.checked_sub(scale)?, scale)
            }
            DataType::Int64 | DataType::UInt64 => Self::new(20, 0),
            _ if data_type.is_integer() => Self::new(10, 0),
            _ => None,
        }
    }

    pub fn is_wide(self) -> bool {
        self.whole + self.scale > DECIMAL128_MAX_PRECISION
    }

    pub fn data_type(self, is_wide: bool) -> DataType {
        let (precision, scale) = ((self.whole + self.scale).max(1), self.scale as i8);
        if is_wide { DataType::Decimal256(precision, scale) } else { DataType::Decimal128(precision, scale) }
    }

    pub fn or(self, other: Self) -> Option<Self> {
        Self::new(self.whole.max(other.whole), self.scale.max(other.scale))
    }

    /// Enough for any result, so that the operation cannot overflow.
    pub fn after(self, operator: Operator, right: Self) -> Option<Self> {
        match operator {
            Operator::Plus | Operator::Minus => self.or(right).and_then(|both| Self::new(both.whole + 1, both.scale)),
            Operator::Multiply => Self::new(self.whole + right.whole, self.scale + right.scale),
            Operator::Divide => {
                let wanted = (self.scale + right.whole + QUOTIENT_DIGITS).min(MAX_QUOTIENT_SCALE);
                Self::new(self.whole + right.scale, wanted.max(self.scale + PLACES_OF_DIVISION))
            }
            Operator::Modulo => self.or(right),
            _ => None,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Number {
    unscaled: i256,
    pub digits: Digits,
}

impl Number {
    pub fn parse(text: &str) -> Option<Self> {
        let mut scale = DECIMAL256_MAX_PRECISION / 2;
        let mut unscaled = parse_decimal::<Decimal256Type>(text, DECIMAL256_MAX_PRECISION, scale as i8).ok()?;
        if format!("{unscaled}e-{scale}").parse::<f64>() != text.parse() {
            return None;
        }
        let ten = i256::from(10);
        while scale > 0 && unscaled % ten == i256::ZERO {
            (unscaled, scale) = (unscaled / ten, scale - 1);
        }
        let whole = (unscaled.wrapping_abs().to_string().len() as u8).saturating_sub(scale);
        Some(Self { unscaled, digits: Digits::new(whole, scale)? })
    }

    pub fn value(self) -> ScalarValue {
        ScalarValue::Decimal256(Some(self.unscaled), self.digits.whole + self.digits.scale, self.digits.scale as i8)
    }
}

/// The planner reads a literal with a point as a DOUBLE, which keeps only about 16 digits. These are all of them.
#[derive(Debug, Default)]
pub(crate) struct Literals(HashMap<u64, Vec<Number>>);

impl Literals {
    pub fn of(sql: &str) -> Self {
        let mut literals = Self::default();
        for token in Tokenizer::new(&GenericDialect, sql).tokenize().unwrap_or_default() {
            let Token::Number(text, _) = token else { continue };
            let text = text.replace('_', "");
            if let (Err(_), Ok(double), Some(number)) = (text.parse::<i64>(), text.parse::<f64>(), Number::parse(&text))
            {
                let alike = literals.0.entry(double.to_bits()).or_default();
                if !alike.contains(&number) {
                    alike.push(number);
                }
            }
        }
        literals
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Whether two different literals were both read as `double`.
    pub(super) fn is_ambiguous(&self, double: f64) -> bool {
        self.0.get(&double.abs().to_bits()).is_some_and(|alike| alike.len() > 1)
    }

    /// The literal that coercion made `decimal` of, by way of a DOUBLE.
    pub(super) fn behind(&self, decimal: &ScalarValue) -> Option<f64> {
        let ScalarValue::Float64(Some(near)) = decimal.cast_to(&DataType::Float64).ok()? else { return None };
        let gives_it =
            |double: f64| ScalarValue::from(double).cast_to(&decimal.data_type()).is_ok_and(|cast| cast == *decimal);
        let mut doubles = [near, near.next_up(), near.next_down()].into_iter();
        doubles.find(|&double| self.0.contains_key(&double.abs().to_bits()) && gives_it(double))
    }

    pub(super) fn written(&self, double: f64) -> Option<Number> {
        match self.0.get(&double.abs().to_bits()) {
            Some(alike) if double < 0.0 => Some(Number { unscaled: alike[0].unscaled.wrapping_neg(), ..alike[0] }),
            Some(alike) => Some(alike[0]),
            None => Number::parse(&double.to_string()),
        }
    }
}
