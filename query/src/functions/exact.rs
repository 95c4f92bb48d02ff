//! The call that computes a formula in fractions, and rounds only its result.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, Decimal256Array, FixedSizeBinaryArray, Float64Array};
use arrow::compute::cast;
use arrow::datatypes::{
    DECIMAL128_MAX_PRECISION, DECIMAL256_MAX_PRECISION, DataType, Decimal128Type, Decimal256Type, Field, FieldRef,
    Float64Type, i256,
};
use arrow::error::ArrowError;
use datafusion::common::{exec_datafusion_err, internal_datafusion_err};
use datafusion::error::DataFusionError;
use datafusion::logical_expr::{
    ColumnarValue, Expr, Operator, ReturnFieldArgs, ScalarFunctionArgs, ScalarUDF, ScalarUDFImpl, Signature, Volatility,
};

use super::fraction::{Fraction, Rounding, power_of_ten};
use crate::error::SqlResult;

const FRACTION_BYTES: i32 = 64;

/// A step of a formula in postfix order.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum ExactStep {
    /// The next argument: an integer, a DECIMAL or an [`Output::Fraction`].
    Number,
    /// The next argument: a DOUBLE that stands for a number with this many places, if that is known.
    Double(Option<u8>),
    /// As between DOUBLEs: a divisor of zero gives an infinity or NaN.
    Binary(Operator),
    /// `/` or `%` between DECIMALs: a divisor of zero fails.
    OfDecimals(Operator),
    Negate,
    Abs,
    /// Takes the number, and then the places.
    Round(Rounding),
    NullIf,
    Greatest,
    Least,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Output {
    Double,
    /// An exact value for another formula, by way of a CASE.
    Fraction,
    Decimal {
        scale: u8,
        rounding: Rounding,
        not_finite: NotFinite,
    },
}

/// What a DECIMAL makes of an infinity or NaN.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum NotFinite {
    Fails,
    Null,
    /// A value that compares with all others as the DOUBLE would.
    Extreme,
}

pub(crate) fn call(steps: Vec<ExactStep>, arguments: Vec<Expr>, output: Output) -> Expr {
    ScalarUDF::from(Formula { steps, output, signature: Signature::variadic_any(Volatility::Immutable) })
        .call(arguments)
}

pub(crate) fn is_call(expr: &Expr) -> bool {
    matches!(expr, Expr::ScalarFunction(call) if call.func.inner().downcast_ref::<Formula>().is_some())
}

#[derive(Debug, PartialEq, Eq, Hash)]
struct Formula {
    steps: Vec<ExactStep>,
    output: Output,
    signature: Signature,
}

/// A value for each row, or one for all rows.
type Fractions = Vec<Option<Fraction>>;

impl ScalarUDFImpl for Formula {
    fn name(&self) -> &str {
        "exact_arithmetic"
    }

    fn signature(&self) -> &Signature {
        &self.signature
    }

    fn return_type(&self, _: &[DataType]) -> SqlResult<DataType> {
        Ok(match self.output {
            Output::Double => DataType::Float64,
            Output::Fraction => DataType::FixedSizeBinary(FRACTION_BYTES),
            Output::Decimal { scale, .. } => DataType::Decimal256(DECIMAL256_MAX_PRECISION, scale as i8),
        })
    }

    fn return_field_from_args(&self, call: ReturnFieldArgs) -> SqlResult<FieldRef> {
        let is_nullable = call.arg_fields.iter().any(|field| field.is_nullable())
            || self.steps.contains(&ExactStep::NullIf)
            || matches!(self.output, Output::Decimal { not_finite: NotFinite::Null, .. });
        Ok(Arc::new(Field::new(self.name(), self.return_type(&[])?, is_nullable)))
    }

    fn invoke_with_args(&self, call: ScalarFunctionArgs) -> SqlResult<ColumnarValue> {
        let (mut arguments, mut stack) = (call.args.iter(), Vec::<Fractions>::new());
        let lacking = || internal_datafusion_err!("a formula lacks an operand");
        for &step in &self.steps {
            let values = match step {
                ExactStep::Number | ExactStep::Double(_) => match arguments.next().ok_or_else(lacking)? {
                    ColumnarValue::Array(array) => read(array, step)?,
                    ColumnarValue::Scalar(scalar) => read(&scalar.to_array()?, step)?,
                },
                ExactStep::Negate | ExactStep::Abs => {
                    let mut values = stack.pop().ok_or_else(lacking)?;
                    for value in values.iter_mut().flatten() {
                        if step == ExactStep::Negate || value.numerator.is_negative() {
                            *value = value.negated().ok_or_else(overflow)?;
                        }
                    }
                    values
                }
                _ => {
                    let (right, left) = stack.pop().zip(stack.pop()).ok_or_else(lacking)?;
                    let mut values = for_each_row(left, call.number_rows);
                    for (value, right) in values.iter_mut().zip(right.iter().cycle()) {
                        *value = combine(*value, step, *right)?;
                    }
                    values
                }
            };
            stack.push(values);
        }
        Ok(write(for_each_row(stack.pop().ok_or_else(lacking)?, call.number_rows), self.output)?.into())
    }
}

fn for_each_row(values: Fractions, rows: usize) -> Fractions {
    if values.len() == 1 { vec![values[0]; rows] } else { values }
}

fn overflow() -> DataFusionError {
    exec_datafusion_err!(
        "Arithmetic overflow: the exact value needs more than {DECIMAL256_MAX_PRECISION} digits; for floating point, \
         cast the DECIMALs to DOUBLE"
    )
}

fn read(array: &ArrayRef, step: ExactStep) -> SqlResult<Fractions> {
    let unit = |scale: i8| power_of_ten(scale as usize).ok_or_else(overflow);
    Ok(match (array.data_type(), step) {
        (_, ExactStep::Double(scale)) => {
            let exact = |double| Fraction::of_double(double, scale).ok_or_else(overflow);
            let doubles = array.as_primitive::<Float64Type>().iter();
            doubles.map(|double| double.map(exact).transpose()).collect::<SqlResult<_>>()?
        }
        (&DataType::Decimal128(_, scale), _) => {
            let (decimals, unit) = (array.as_primitive::<Decimal128Type>().iter(), unit(scale)?);
            decimals.map(|digits| Some(Fraction::new(i256::from_i128(digits?), unit))).collect()
        }
        (&DataType::Decimal256(_, scale), _) => {
            let (decimals, unit) = (array.as_primitive::<Decimal256Type>().iter(), unit(scale)?);
            decimals.map(|digits| Some(Fraction::new(digits?, unit))).collect()
        }
        (DataType::FixedSizeBinary(_), _) => {
            let fraction = |bytes: &[u8]| {
                Some(Fraction::new(
                    i256::from_le_bytes(*bytes.first_chunk()?),
                    i256::from_le_bytes(*bytes.last_chunk()?),
                ))
            };
            array.as_fixed_size_binary().iter().map(|bytes| fraction(bytes?)).collect()
        }
        _ => read(&cast(array, &DataType::Decimal128(DECIMAL128_MAX_PRECISION, 0))?, step)?,
    })
}

fn combine(left: Option<Fraction>, step: ExactStep, right: Option<Fraction>) -> SqlResult<Option<Fraction>> {
    let (Some(one), Some(other)) = (left, right) else {
        return Ok(match step {
            ExactStep::Greatest | ExactStep::Least => left.or(right),
            ExactStep::NullIf => left,
            _ => None,
        });
    };
    let order = || match one.is_finite() && other.is_finite() {
        true => Ok(one.minus(other).ok_or_else(overflow)?.numerator.cmp(&i256::ZERO)),
        false => SqlResult::Ok(one.to_double().total_cmp(&other.to_double())),
    };
    let result = match step {
        ExactStep::Binary(operator) => arithmetic(one, operator, other),
        ExactStep::OfDecimals(_) if other.is_zero() => return Err(ArrowError::DivideByZero.into()),
        ExactStep::OfDecimals(operator) => arithmetic(one, operator, other),
        ExactStep::Round(rounding) => one.round(other.to_double() as i64, rounding),
        ExactStep::NullIf => return Ok(order()?.is_ne().then_some(one)),
        _ => Some(if order()?.is_gt() == (step == ExactStep::Greatest) { one } else { other }),
    };
    result.ok_or_else(overflow).map(Some)
}

fn arithmetic(left: Fraction, operator: Operator, right: Fraction) -> Option<Fraction> {
    let are_finite = left.is_finite() && right.is_finite();
    let in_doubles = |of: fn(f64, f64) -> f64| Fraction::of_double(of(left.to_double(), right.to_double()), None);
    match operator {
        Operator::Plus if are_finite => left.plus(right),
        Operator::Plus => in_doubles(|left, right| left + right),
        Operator::Minus => arithmetic(left, Operator::Plus, right.negated()?),
        Operator::Multiply if are_finite => left.times(right),
        Operator::Multiply => in_doubles(|left, right| left * right),
        Operator::Divide if are_finite && !right.is_zero() => left.over(right),
        Operator::Divide => in_doubles(|left, right| left / right),
        _ if are_finite && !right.is_zero() => left.remainder(right),
        _ => in_doubles(|left, right| left % right),
    }
}

fn write(values: Fractions, output: Output) -> SqlResult<ArrayRef> {
    let values = values.into_iter();
    Ok(match output {
        Output::Double => Arc::new(values.map(|value| value.map(Fraction::to_double)).collect::<Float64Array>()),
        Output::Fraction => {
            let bytes = |value: Fraction| [value.numerator, value.denominator].map(i256::to_le_bytes).concat();
            let values = values.map(|value| value.map(bytes));
            Arc::new(FixedSizeBinaryArray::try_from_sparse_iter_with_size(values, FRACTION_BYTES)?)
        }
        Output::Decimal { scale, rounding, not_finite } => {
            let largest = power_of_ten(DECIMAL256_MAX_PRECISION.into()).ok_or_else(overflow)? - i256::ONE;
            let digits = |value: Fraction| match not_finite {
                _ if value.is_finite() => value.scaled(scale, rounding).ok_or_else(overflow).map(Some),
                NotFinite::Fails => Err(ArrowError::DivideByZero.into()),
                NotFinite::Null => Ok(None),
                NotFinite::Extreme => Ok(Some(if value.to_double().is_sign_negative() { -largest } else { largest })),
            };
            let decimals =
                values.map(|value| value.map_or(Ok(None), digits)).collect::<SqlResult<Decimal256Array>>()?;
            Arc::new(decimals.with_precision_and_scale(DECIMAL256_MAX_PRECISION, scale as i8)?)
        }
    })
}
