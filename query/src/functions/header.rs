//! `header(_headers, 'NAME')`: the last value of a Kafka header, as TEXT. `header_bytes` gives it as BYTEA.

use arrow::array::{Array, AsArray, UInt32Array};
use arrow::compute::take;
use arrow::datatypes::DataType;
use datafusion::common::{exec_datafusion_err, plan_err};
use datafusion::logical_expr::{ColumnarValue, ScalarFunctionArgs, ScalarUDF, ScalarUDFImpl, Signature, Volatility};

use crate::batch::conform;
use crate::error::SqlResult;

pub(super) fn functions() -> impl Iterator<Item = ScalarUDF> {
    let functions = [("header", DataType::Utf8View), ("header_bytes", DataType::Binary)].into_iter();
    functions
        .map(|(name, result)| Header { name, result, signature: Signature::user_defined(Volatility::Immutable) }.into())
}

#[derive(Debug, PartialEq, Eq, Hash)]
struct Header {
    name: &'static str,
    result: DataType,
    signature: Signature,
}

impl ScalarUDFImpl for Header {
    fn name(&self) -> &str {
        self.name
    }

    fn signature(&self) -> &Signature {
        &self.signature
    }

    fn coerce_types(&self, arguments: &[DataType]) -> SqlResult<Vec<DataType>> {
        if let [headers @ DataType::List(item), name] = arguments
            && let DataType::Struct(members) = item.data_type()
            && members.iter().map(|member| member.name()).eq(["key", "value"])
            && (name.is_string() || name.is_null())
        {
            return Ok(vec![headers.clone(), DataType::Utf8View]);
        }
        plan_err!("{} takes the column _headers, then a header's name as TEXT", self.name)
    }

    fn return_type(&self, _: &[DataType]) -> SqlResult<DataType> {
        Ok(self.result.clone())
    }

    fn invoke_with_args(&self, call: ScalarFunctionArgs) -> SqlResult<ColumnarValue> {
        let (lists, names) = (call.args[0].to_array(call.number_rows)?, call.args[1].to_array(call.number_rows)?);
        let lists = lists.as_list::<i32>();
        let headers = lists.values().as_struct();
        let keys = conform(headers.column(0).clone(), &DataType::Utf8View)?;
        let keys = keys.as_string_view();
        let last = |(row, name): (usize, Option<&str>)| {
            let name = name.filter(|_| lists.is_valid(row))?;
            let mut places = lists.offsets()[row] as u32..lists.offsets()[row + 1] as u32;
            places.rfind(|&place| keys.is_valid(place as usize) && keys.value(place as usize) == name)
        };
        let places: UInt32Array = names.as_string_view().iter().enumerate().map(last).collect();
        let values = conform(take(headers.column(1), &places, None)?, &self.result);
        Ok(values
            .map_err(|_| exec_datafusion_err!("a header's value is not UTF-8; header_bytes gives any value"))?
            .into())
    }
}
