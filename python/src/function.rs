//! A Python function, as SQL calls it. Arrays cross by Arrow's C interface.

use std::hash::{Hash, Hasher};
use std::sync::Arc;

use arrow_pyarrow::PyArrowType;
use pyo3::prelude::*;
use tranche::arrow::array::{ArrayData, ArrayRef, make_array, new_empty_array};
use tranche::arrow::compute::cast;
use tranche::arrow::datatypes::{DataType, Field, FieldRef};
use tranche::datafusion::common::{exec_datafusion_err, plan_err};
use tranche::datafusion::error::{DataFusionError, Result as SqlResult};
use tranche::datafusion::logical_expr::{
    ColumnarValue, Expr, ScalarFunctionArgs, ScalarUDF, ScalarUDFImpl, Signature, TypeSignature, Volatility,
};
use tranche::{Error, Result};
use tranche_connectors::parse_schema;
use tranche_runtime::VERSION_MARK;

use crate::{failure, is_raised};

/// What the decorator was told.
#[derive(Debug, FromPyObject)]
pub struct Declared {
    name: String,
    returns: String,
    version: String,
    deterministic: bool,
    polars: bool,
    least_arguments: usize,
    most_arguments: Option<usize>,
    /// Takes the arrays, their length and the type of the result.
    call: Py<PyAny>,
}

#[derive(Debug)]
struct PythonFunction {
    declared: Declared,
    /// With the version, so that state knows which one fed it. SQL has the alias.
    name: String,
    aliases: [String; 1],
    returns: DataType,
    signature: Signature,
}

impl Declared {
    pub fn into_udf(self) -> Result<Arc<ScalarUDF>> {
        let columns =
            parse_schema(&format!("result {}", self.returns)).ok().filter(|columns| columns.fields().len() == 1);
        let columns = columns.ok_or_else(|| {
            Error::bad_job(format!("the Python function {} returns \"{}\", which is no type", self.name, self.returns))
                .remedy("write one as in a source's schema, like BIGINT, TEXT or ARRAY<STRUCT<word TEXT, n INT>>")
        })?;
        let volatility = if self.deterministic { Volatility::Immutable } else { Volatility::Volatile };
        Ok(Arc::new(ScalarUDF::from(PythonFunction {
            name: format!("{}{VERSION_MARK}{}", self.name, self.version),
            aliases: [self.name.clone()],
            returns: without_views(columns.field(0).data_type()),
            signature: Signature::one_of(vec![TypeSignature::Nullary, TypeSignature::VariadicAny], volatility),
            declared: self,
        })))
    }
}

/// Few of pyarrow's functions take text that is held as views.
pub fn without_views(of: &DataType) -> DataType {
    let field = |field: &FieldRef| Arc::new(Field::clone(field).with_data_type(without_views(field.data_type())));
    match of {
        DataType::Utf8View => DataType::Utf8,
        DataType::BinaryView => DataType::Binary,
        DataType::Dictionary(_, values) => without_views(values),
        DataType::List(item) => DataType::List(field(item)),
        DataType::Map(entry, is_sorted) => DataType::Map(field(entry), *is_sorted),
        DataType::Struct(members) => DataType::Struct(members.iter().map(field).collect()),
        other => other.clone(),
    }
}

impl PythonFunction {
    fn call(&self, arrays: Vec<ArrayRef>, rows: usize) -> SqlResult<ArrayRef> {
        let arrays = Vec::from_iter(arrays.iter().map(|array| PyArrowType(array.to_data())));
        let name = &self.declared.name;
        Python::attach(|py| {
            let called = self.declared.call.call1(py, (arrays, rows, PyArrowType(self.returns.clone())));
            match called.and_then(|result| result.extract::<PyArrowType<ArrayData>>(py)) {
                Ok(PyArrowType(result)) => Ok(make_array(result)),
                Err(error) if is_raised(py, &error, "BadRow") => {
                    Err(exec_datafusion_err!("{name}: {}", error.value(py)))
                }
                // One of our own errors is never taken for the fault of a row.
                Err(error) => {
                    Err(DataFusionError::External(Box::new(failure(py, &error, &format!("function {name}")))))
                }
            }
        })
    }
}

impl ScalarUDFImpl for PythonFunction {
    fn name(&self) -> &str {
        &self.name
    }

    fn aliases(&self) -> &[String] {
        &self.aliases
    }

    /// A column's name has no version.
    fn schema_name(&self, arguments: &[Expr]) -> SqlResult<String> {
        let arguments = Vec::from_iter(arguments.iter().map(|argument| argument.schema_name().to_string()));
        Ok(format!("{}({})", self.declared.name, arguments.join(",")))
    }

    fn signature(&self) -> &Signature {
        &self.signature
    }

    fn return_type(&self, arguments: &[DataType]) -> SqlResult<DataType> {
        let (Declared { name, least_arguments, most_arguments, .. }, count) = (&self.declared, arguments.len());
        if count < *least_arguments || most_arguments.is_some_and(|most| count > most) {
            let (bound, limit) =
                if count < *least_arguments { ("least", Some(*least_arguments)) } else { ("most", *most_arguments) };
            return plan_err!(
                "the Python function {name} is given {count} arguments, and takes at {bound} {}",
                limit.unwrap_or(0)
            );
        }
        Ok(self.returns.clone())
    }

    fn invoke_with_args(&self, call: ScalarFunctionArgs) -> SqlResult<ColumnarValue> {
        if call.number_rows == 0 {
            return Ok(new_empty_array(&self.returns).into());
        }
        let array = |argument: &ColumnarValue| {
            let array = argument.to_array(call.number_rows)?;
            Ok(if self.declared.polars { array } else { cast(&array, &without_views(array.data_type()))? })
        };
        let result = self.call(call.args.iter().map(array).collect::<SqlResult<_>>()?, call.number_rows)?;
        // The names of a list's or a map's fields may be pyarrow's.
        Ok(cast(&result, &self.returns)?.into())
    }
}

impl PartialEq for PythonFunction {
    fn eq(&self, other: &Self) -> bool {
        self.name == other.name
    }
}

impl Eq for PythonFunction {}

impl Hash for PythonFunction {
    fn hash<H: Hasher>(&self, hasher: &mut H) {
        self.name.hash(hasher);
    }
}
