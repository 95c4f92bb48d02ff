//! A call whose types are settled, computed a row at a time or by one of `datafusion-spark`'s functions.

use std::hash::{Hash, Hasher};
use std::sync::{Arc, LazyLock};

use arrow::array::ArrayRef;
use arrow::datatypes::{DataType, Field, FieldRef};
use datafusion::common::config::ConfigOptions;
use datafusion::common::{ScalarValue, exec_datafusion_err};
use datafusion::logical_expr::type_coercion::functions::fields_with_udf;
use datafusion::logical_expr::{
    ColumnarValue, Expr, ReturnFieldArgs, ScalarFunctionArgs, ScalarUDF, ScalarUDFImpl, Signature, TypeSignature,
    Volatility,
};
use tranche_syntax::refusal;

use super::Arg;
use super::columns::{array_of, conform, readable, values_of};
use super::types::{canonical, type_name};
use super::value::Value;
use crate::SqlResult;

/// Keeps a kernel apart from a function of the default dialect, in plans and in the meaning of state.
pub const KERNEL_PREFIX: &str = "spark.";

/// Why a row has no result. The text names the value at fault, or else planning takes it for a mistake in the query.
#[derive(Clone, Debug)]
pub(crate) enum Fault {
    /// A `try_` function gives null.
    Value(String),
    /// A pattern, a zone or a limit, which no function passes over.
    Setting(String),
}

impl From<String> for Fault {
    fn from(cause: String) -> Self {
        Self::Value(cause)
    }
}

pub(crate) type Outcome<'a> = Result<Value<'a>, Fault>;
pub(crate) type RowFunction = for<'a> fn(Row<'a>) -> Outcome<'a>;

#[derive(Clone, Copy)]
pub(crate) struct Row<'a> {
    /// A constant has one value.
    columns: &'a [Vec<Value<'a>>],
    row: usize,
    pub types: &'a [DataType],
    pub result: &'a DataType,
}

impl<'a> Row<'a> {
    pub fn get(self, place: usize) -> Option<&'a Value<'a>> {
        self.columns.get(place).map(|column| &column[self.row.min(column.len() - 1)])
    }

    pub fn at(self, place: usize) -> &'a Value<'a> {
        self.get(place).unwrap_or(&Value::Null)
    }

    pub fn all(self) -> impl DoubleEndedIterator<Item = &'a Value<'a>> + Clone {
        (0..self.columns.len()).map(move |place| self.at(place))
    }

    pub fn int(self, place: usize) -> i64 {
        self.at(place).int()
    }

    pub fn int_or(self, place: usize, default: i64) -> i64 {
        self.get(place).map_or(default, Value::int)
    }

    pub fn float(self, place: usize) -> f64 {
        self.at(place).float()
    }

    pub fn text(self, place: usize) -> &'a str {
        self.at(place).text()
    }

    pub fn text_or(self, place: usize, default: &'a str) -> &'a str {
        self.get(place).map_or(default, Value::text)
    }

    pub fn bytes(self, place: usize) -> &'a [u8] {
        self.at(place).bytes()
    }

    pub fn items(self, place: usize) -> &'a [Value<'a>] {
        self.at(place).items()
    }
}

#[derive(Clone, Copy, Debug)]
pub(crate) enum Body {
    /// A null argument gives null.
    Strict(RowFunction),
    /// It sees nulls too.
    Lenient(RowFunction),
    /// As `Strict`, and a [`Fault::Value`] gives null.
    Trying(RowFunction),
    Library(fn() -> Arc<ScalarUDF>),
}

/// The name and the types say all that it does.
#[derive(Debug)]
pub(crate) struct Kernel {
    name: String,
    types: Vec<DataType>,
    pub result: DataType,
    body: Body,
}

impl Kernel {
    pub fn call(name: &str, arguments: Vec<Arg>, result: DataType, body: Body) -> Arg {
        let (exprs, types) = arguments.into_iter().map(|argument| (argument.expr, argument.of)).unzip();
        let kernel = Self { name: format!("{KERNEL_PREFIX}{name}"), types, result: result.clone(), body };
        Arg { expr: ScalarUDF::from(kernel).call(exprs), of: result }
    }

    pub fn of(expr: &Expr) -> Option<&Self> {
        if let Expr::ScalarFunction(call) = expr { call.func.inner().downcast_ref() } else { None }
    }

    pub fn function(&self) -> &str {
        &self.name[KERNEL_PREFIX.len()..]
    }

    fn by_rows(&self, function: RowFunction, arguments: &[ColumnarValue], rows: usize) -> SqlResult<ArrayRef> {
        let arrays = arguments.iter().map(|argument| readable(argument.to_array(1)?)).collect::<SqlResult<Vec<_>>>()?;
        let columns = arrays.iter().map(|array| values_of(array)).collect::<SqlResult<Vec<_>>>()?;
        let skips_nulls = self.is_strict() && arrays.iter().any(|array| array.logical_null_count() > 0);
        let mut results = Vec::with_capacity(rows);
        for row in 0..rows {
            let row = Row { columns: &columns, row, types: &self.types, result: &self.result };
            let outcome = if skips_nulls && row.all().any(Value::is_null) { Ok(Value::Null) } else { function(row) };
            results.push(match outcome.and_then(|value| fitting(value, &self.result)) {
                Ok(value) => value,
                Err(Fault::Value(_)) if matches!(self.body, Body::Trying(_)) => Value::Null,
                Err(Fault::Value(cause) | Fault::Setting(cause)) => return Err(exec_datafusion_err!("{cause}")),
            });
        }
        array_of(results, &self.result)
    }

    fn by_library(&self, function: &ScalarUDF, call: ScalarFunctionArgs) -> SqlResult<ArrayRef> {
        static ANSI: LazyLock<Arc<ConfigOptions>> = LazyLock::new(|| {
            let mut options = ConfigOptions::default();
            options.execution.enable_ansi_mode = true;
            Arc::new(options)
        });
        let given = Vec::from_iter(self.types.iter().map(|of| Arc::new(Field::new("", of.clone(), true))));
        let arg_fields = fields_with_udf(&given, function)?;
        let args = call.args.iter().zip(&arg_fields).map(|(value, field)| value.cast_to(field.data_type(), None));
        let args = args.collect::<SqlResult<Vec<_>>>()?;
        let constants = Vec::from_iter(
            args.iter().map(|of| if let ColumnarValue::Scalar(value) = of { Some(value) } else { None }),
        );
        let return_field = function
            .return_field_from_args(ReturnFieldArgs { arg_fields: &arg_fields, scalar_arguments: &constants })?;
        let rows = call.number_rows;
        let call =
            ScalarFunctionArgs { args, arg_fields, number_rows: rows, return_field, config_options: ANSI.clone() };
        conform(function.invoke_with_args(call)?.into_array(rows)?, &self.result)
    }
}

/// The name of a kernel with its operands' types, on which its result may depend. State holds it.
pub fn typed_name(call: &Expr) -> Option<String> {
    Kernel::of(call)
        .map(|kernel| format!("{}<{}>", kernel.name, Vec::from_iter(kernel.types.iter().map(type_name)).join(",")))
}

/// `value`, unless it is a number that `of` cannot hold.
#[inline]
pub(crate) fn fitting<'a>(value: Value<'a>, of: &DataType) -> Outcome<'a> {
    let fits = match (&value, of) {
        (&Value::Int(number), DataType::Int8) => i8::try_from(number).is_ok(),
        (&Value::Int(number), DataType::Int16) => i16::try_from(number).is_ok(),
        (&Value::Int(number), DataType::Int32 | DataType::Date32 | DataType::Interval(_)) => {
            i32::try_from(number).is_ok()
        }
        (Value::Decimal(digits), &DataType::Decimal128(precision, _)) => {
            digits.unsigned_abs() < 10_u128.pow(precision.into())
        }
        _ => true,
    };
    if fits {
        Ok(value)
    } else {
        Err(overflow(crate::functions::decimals::plain(value.unscaled(), super::types::scale_of(of)), of))
    }
}

#[cold]
pub(crate) fn overflow(value: impl std::fmt::Display, of: &DataType) -> Fault {
    format!("overflow: {value} does not fit the type {}", type_name(of)).into()
}

impl ScalarUDFImpl for Kernel {
    fn name(&self) -> &str {
        &self.name
    }

    fn signature(&self) -> &Signature {
        static ANY: LazyLock<Signature> = LazyLock::new(|| {
            Signature::one_of(vec![TypeSignature::Nullary, TypeSignature::VariadicAny], Volatility::Immutable)
        });
        &ANY
    }

    fn return_type(&self, _: &[DataType]) -> SqlResult<DataType> {
        Ok(self.result.clone())
    }

    fn return_field_from_args(&self, call: ReturnFieldArgs) -> SqlResult<FieldRef> {
        let mut types = call.arg_fields.iter().map(|field| canonical(field.data_type())).zip(&self.types);
        if let Some((found, planned)) = types.find(|(found, planned)| found != *planned && !found.is_null()) {
            let (name, planned, found) = (self.function(), type_name(planned), type_name(&found));
            let reason = format!("an operand of {name} was planned as {planned}, and has turned out to be {found}");
            return Err(refusal(name, reason, "CAST it where it is selected, in each branch of a UNION"));
        }
        Ok(Arc::new(Field::new(&self.name, self.result.clone(), true)))
    }

    fn is_strict(&self) -> bool {
        matches!(self.body, Body::Strict(_) | Body::Trying(_))
    }

    fn invoke_with_args(&self, mut call: ScalarFunctionArgs) -> SqlResult<ColumnarValue> {
        let is_constant = call.args.iter().all(|argument| matches!(argument, ColumnarValue::Scalar(_)));
        if call.number_rows == 0 {
            return Ok(arrow::array::new_empty_array(&self.result).into());
        } else if is_constant {
            call.number_rows = 1;
        }
        let results = match self.body {
            Body::Strict(function) | Body::Lenient(function) | Body::Trying(function) => {
                self.by_rows(function, &call.args, call.number_rows)?
            }
            Body::Library(function) => self.by_library(&function(), call)?,
        };
        Ok(if is_constant { ScalarValue::try_from_array(&results, 0)?.into() } else { results.into() })
    }
}

impl PartialEq for Kernel {
    fn eq(&self, other: &Self) -> bool {
        (&self.name, &self.types, &self.result) == (&other.name, &other.types, &other.result)
    }
}

impl Eq for Kernel {}

impl Hash for Kernel {
    fn hash<H: Hasher>(&self, hasher: &mut H) {
        self.name.hash(hasher);
    }
}
