//! The digits with which a query's literals were written.

use std::collections::HashMap;

use arrow::compute::kernels::cast_utils::parse_decimal;
use arrow::datatypes::{DECIMAL256_MAX_PRECISION, DataType, Decimal256Type, i256};
use datafusion::common::ScalarValue;
use datafusion::sql::sqlparser::dialect::GenericDialect;
use datafusion::sql::sqlparser::tokenizer::{Token, Tokenizer};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Number {
    unscaled: i256,
    pub scale: u8,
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
        Some(Self { unscaled, scale })
    }

    pub fn value(self) -> ScalarValue {
        ScalarValue::Decimal256(Some(self.unscaled), DECIMAL256_MAX_PRECISION, self.scale as i8)
    }
}

/// The planner reads a literal with a point as a DOUBLE, which keeps only about 16 digits. This has all the digits.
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
