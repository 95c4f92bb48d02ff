//! Arithmetic that fails where DataFusion's would wrap around, or pass the digits of its type.

use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray};
use arrow::compute::kernels::numeric;
use arrow::datatypes::{DECIMAL128_MAX_PRECISION, DataType, Decimal128Type, Field, FieldRef, Float64Type};
use datafusion::common::tree_node::Transformed;
use datafusion::common::{DFSchema, exec_err};
use datafusion::functions::math::power;
use datafusion::logical_expr::{
    ColumnarValue, Expr, ExprSchemable, Operator, ReturnFieldArgs, ScalarFunctionArgs, ScalarUDF, ScalarUDFImpl,
    Signature, Volatility,
};
use datafusion::physical_expr_common::datum::apply;

use crate::error::SqlResult;
use crate::sql::exprs::operands;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
enum Operation {
    Add,
    Subtract,
    Multiply,
    Divide,
    Negate,
    Power,
}

/// The checked form of `expr`, if it is an operation that could overflow unnoticed.
pub(crate) fn replace(expr: Expr, schema: &DFSchema) -> Transformed<Expr> {
    let operation = match &expr {
        Expr::BinaryExpr(binary) if binary.op == Operator::Plus => Operation::Add,
        Expr::BinaryExpr(binary) if binary.op == Operator::Minus => Operation::Subtract,
        Expr::BinaryExpr(binary) if binary.op == Operator::Multiply => Operation::Multiply,
        Expr::BinaryExpr(binary) if binary.op == Operator::Divide => Operation::Divide,
        Expr::Negative(_) => Operation::Negate,
        Expr::ScalarFunction(call) if call.func == power() => Operation::Power,
        _ => return Transformed::no(expr),
    };
    let (Ok(result), operands) = (expr.get_type(schema), operands(&expr)) else { return Transformed::no(expr) };
    let may_overflow = match (operation, &result) {
        (Operation::Power, _) | (_, DataType::Decimal128(DECIMAL128_MAX_PRECISION, _)) => true,
        (Operation::Divide, _) => false,
        // The difference of two dates is an integer too.
        _ => result.is_integer() && operands[operands.len() - 1].get_type(schema).is_ok_and(|last| last.is_integer()),
    };
    if !may_overflow {
        return Transformed::no(expr);
    }
    let checked = Checked { operation, result, signature: Signature::variadic_any(Volatility::Immutable) };
    Transformed::yes(ScalarUDF::from(checked).call(operands.into_iter().cloned().collect()))
}

#[derive(Debug, PartialEq, Eq, Hash)]
struct Checked {
    operation: Operation,
    result: DataType,
    signature: Signature,
}

impl ScalarUDFImpl for Checked {
    fn name(&self) -> &str {
        match self.operation {
            Operation::Add => "+",
            Operation::Subtract | Operation::Negate => "-",
            Operation::Multiply => "*",
            Operation::Divide => "/",
            Operation::Power => "pow",
        }
    }

    fn signature(&self) -> &Signature {
        &self.signature
    }

    fn return_type(&self, _: &[DataType]) -> SqlResult<DataType> {
        Ok(self.result.clone())
    }

    fn return_field_from_args(&self, call: ReturnFieldArgs) -> SqlResult<FieldRef> {
        let is_nullable = self.operation == Operation::Power || call.arg_fields.iter().any(|field| field.is_nullable());
        Ok(Arc::new(Field::new(self.name(), self.result.clone(), is_nullable)))
    }

    fn is_strict(&self) -> bool {
        true
    }

    fn invoke_with_args(&self, call: ScalarFunctionArgs) -> SqlResult<ColumnarValue> {
        let kernel = match self.operation {
            Operation::Add => numeric::add,
            Operation::Subtract => numeric::sub,
            Operation::Multiply => numeric::mul,
            Operation::Divide => numeric::div,
            Operation::Negate => return Ok(numeric::neg(&call.args[0].to_array(call.number_rows)?)?.into()),
            Operation::Power => return finite_power(call),
        };
        apply(&call.args[0], &call.args[1], |left, right| {
            let result = kernel(left, right)?;
            // Arrow notices only what passes 128 bits, which hold some numbers of 39 digits.
            if let Some(decimals) = result.as_primitive_opt::<Decimal128Type>() {
                decimals.validate_decimal_precision(DECIMAL128_MAX_PRECISION)?;
            }
            Ok(result)
        })
    }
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
