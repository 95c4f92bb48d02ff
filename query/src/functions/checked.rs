//! Arithmetic that fails where DataFusion's would wrap around, or pass the digits of its type.
//!
//! A whole tree of operators becomes one call, because DataFusion takes cubic time to plan calls within calls.

use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray};
use arrow::compute::kernels::numeric;
use arrow::datatypes::{DECIMAL128_MAX_PRECISION, DataType, Decimal128Type, Field, FieldRef, Float64Type};
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::common::{DFSchema, exec_err, internal_datafusion_err};
use datafusion::functions::math::power;
use datafusion::logical_expr::{
    ColumnarValue, Expr, ExprSchemable, Operator, ReturnFieldArgs, ScalarFunctionArgs, ScalarUDF, ScalarUDFImpl,
    Signature, Volatility,
};
use datafusion::physical_expr_common::datum::apply;

use crate::error::SqlResult;
use crate::exprs::operands;

/// A step of a formula in postfix order.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
enum CheckedStep {
    NextArgument,
    Binary(Operator),
    Negate,
    Power,
}

/// Checks all the arithmetic in `expr`.
pub(crate) fn all(expr: Expr, schema: &DFSchema) -> SqlResult<Transformed<Expr>> {
    expr.transform_up(|part| Ok(replace(part, schema)))
}

/// Checks the arithmetic on constants in `expr`, which simplifying it would do unchecked.
pub(crate) fn constants(expr: Expr, schema: &DFSchema) -> SqlResult<Transformed<Expr>> {
    expr.transform_up(|part| Ok(if part.any_column_refs() { Transformed::no(part) } else { replace(part, schema) }))
}

fn replace(expr: Expr, schema: &DFSchema) -> Transformed<Expr> {
    let step = match &expr {
        Expr::BinaryExpr(binary) if binary.op.is_numerical_operators() => CheckedStep::Binary(binary.op),
        Expr::Negative(_) => CheckedStep::Negate,
        Expr::ScalarFunction(call) if call.func == power() => CheckedStep::Power,
        _ => return Transformed::no(expr),
    };
    let operands = operands(&expr);
    let type_of = |operand: &Expr| {
        formula(operand).map_or_else(|| operand.get_type(schema).ok(), |(of, _)| Some(of.result.clone()))
    };
    // The last operand tells most cases, without a walk down the left of a long chain.
    let result = match type_of(operands[operands.len() - 1]) {
        _ if step == CheckedStep::Power => Some(DataType::Float64),
        Some(last) if last.is_integer() => type_of(operands[0]).filter(|first| *first == last),
        Some(DataType::Decimal128(..)) => expr
            .get_type(schema)
            .ok()
            .filter(|result| matches!(result, DataType::Decimal128(DECIMAL128_MAX_PRECISION, _))),
        _ => None,
    };
    let Some(result) = result else { return Transformed::no(expr) };
    let (mut steps, mut arguments) = (Vec::new(), Vec::new());
    for operand in operands {
        let inner = formula(operand).map(|(inner, arguments)| (&inner.steps[..], arguments));
        let (its_steps, its_arguments) = inner.unwrap_or((&[CheckedStep::NextArgument], std::slice::from_ref(operand)));
        steps.extend_from_slice(its_steps);
        arguments.extend_from_slice(its_arguments);
    }
    steps.push(step);
    let formula = Formula { steps, result, signature: Signature::variadic_any(Volatility::Immutable) };
    Transformed::yes(ScalarUDF::from(formula).call(arguments))
}

pub(crate) fn is_division(expr: &Expr) -> bool {
    formula(expr).is_some_and(|(formula, _)| formula.steps.last() == Some(&CheckedStep::Binary(Operator::Divide)))
}

fn formula(expr: &Expr) -> Option<(&Formula, &[Expr])> {
    let Expr::ScalarFunction(call) = expr else { return None };
    Some((call.func.inner().downcast_ref()?, &call.args))
}

#[derive(Debug, PartialEq, Eq, Hash)]
struct Formula {
    steps: Vec<CheckedStep>,
    result: DataType,
    signature: Signature,
}

impl ScalarUDFImpl for Formula {
    fn name(&self) -> &str {
        "arithmetic"
    }

    fn signature(&self) -> &Signature {
        &self.signature
    }

    fn return_type(&self, _: &[DataType]) -> SqlResult<DataType> {
        Ok(self.result.clone())
    }

    fn return_field_from_args(&self, call: ReturnFieldArgs) -> SqlResult<FieldRef> {
        let is_nullable = call.arg_fields.iter().any(|field| field.is_nullable());
        Ok(Arc::new(Field::new(self.name(), self.result.clone(), is_nullable)))
    }

    fn is_strict(&self) -> bool {
        true
    }

    fn invoke_with_args(&self, mut call: ScalarFunctionArgs) -> SqlResult<ColumnarValue> {
        let (mut arguments, mut stack) = (std::mem::take(&mut call.args).into_iter(), Vec::new());
        let present =
            |value: Option<ColumnarValue>| value.ok_or_else(|| internal_datafusion_err!("a formula lacks an operand"));
        for &step in &self.steps {
            let last = present(if step == CheckedStep::NextArgument { arguments.next() } else { stack.pop() })?;
            let value = match step {
                CheckedStep::NextArgument => last,
                CheckedStep::Binary(operator) => binary(&present(stack.pop())?, operator, &last)?,
                CheckedStep::Negate => numeric::neg(&last.into_array(call.number_rows)?)?.into(),
                CheckedStep::Power => {
                    finite_power(ScalarFunctionArgs { args: vec![present(stack.pop())?, last], ..call.clone() })?
                }
            };
            stack.push(value);
        }
        present(stack.pop())
    }
}

fn binary(left: &ColumnarValue, operator: Operator, right: &ColumnarValue) -> SqlResult<ColumnarValue> {
    let kernel = match operator {
        Operator::Plus => numeric::add,
        Operator::Minus => numeric::sub,
        Operator::Multiply => numeric::mul,
        Operator::Divide => numeric::div,
        _ => numeric::rem,
    };
    apply(left, right, |left, right| {
        let result = kernel(left, right)?;
        // Arrow notices only what passes 128 bits, which hold some numbers of 39 digits.
        if let Some(decimals) = result.as_primitive_opt::<Decimal128Type>() {
            decimals.validate_decimal_precision(DECIMAL128_MAX_PRECISION)?;
        }
        Ok(result)
    })
}

fn finite_power(call: ScalarFunctionArgs) -> SqlResult<ColumnarValue> {
    let (arguments, rows) = (call.args.clone(), call.number_rows);
    let powers = power().invoke_with_args(call)?.into_array(rows)?;
    let value = |values: &ArrayRef, row: usize| values.as_primitive::<Float64Type>().value(row);
    for (row, power) in powers.as_primitive::<Float64Type>().iter().enumerate() {
        if power.is_some_and(f64::is_infinite) {
            let (base, exponent) =
                (value(&arguments[0].to_array(rows)?, row), value(&arguments[1].to_array(rows)?, row));
            if base.is_finite() && exponent.is_finite() {
                return exec_err!("Arithmetic overflow: pow({base}, {exponent}) is past the range of DOUBLE");
            }
        }
    }
    Ok(powers.into())
}
