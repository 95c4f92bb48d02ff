//! `to_char`, called once for each run of times within one second. Formatting is slow, and a stream's times are close.

use arrow::array::{Array, AsArray, UInt32Array};
use arrow::compute::take;
use arrow::datatypes::{DataType, TimeUnit, TimestampMicrosecondType};
use datafusion::common::tree_node::Transformed;
use datafusion::functions::datetime::to_char;
use datafusion::logical_expr::{ColumnarValue, Expr, ScalarFunctionArgs, ScalarUDF, ScalarUDFImpl, Signature};

use crate::error::SqlResult;
use crate::exprs::literal_text;

pub(crate) fn by_second(expr: Expr) -> Transformed<Expr> {
    // Each field that shows a fraction has an `f` or a `+`.
    let has_no_fraction = |pattern: &Expr| literal_text(pattern).is_some_and(|pattern| !pattern.contains(['f', '+']));
    match expr {
        Expr::ScalarFunction(call) if call.func == to_char() && call.args.last().is_some_and(has_no_fraction) => {
            Transformed::yes(ScalarUDF::from(BySecond(to_char().signature().clone())).call(call.args))
        }
        other => Transformed::no(other),
    }
}

#[derive(Debug, PartialEq, Eq, Hash)]
struct BySecond(Signature);

impl ScalarUDFImpl for BySecond {
    fn name(&self) -> &str {
        "to_char"
    }

    fn signature(&self) -> &Signature {
        &self.0
    }

    fn return_type(&self, arguments: &[DataType]) -> SqlResult<DataType> {
        to_char().return_type(arguments)
    }

    fn invoke_with_args(&self, mut call: ScalarFunctionArgs) -> SqlResult<ColumnarValue> {
        let times = match &call.args[0] {
            ColumnarValue::Array(times)
                if matches!(times.data_type(), DataType::Timestamp(TimeUnit::Microsecond, _)) =>
            {
                times
            }
            _ => return to_char().invoke_with_args(call),
        };
        let (mut firsts, mut runs, mut last) = (Vec::new(), Vec::with_capacity(times.len()), None);
        for (row, time) in (0..).zip(times.as_primitive::<TimestampMicrosecondType>()) {
            let second = time.map(|micros| micros.div_euclid(1_000_000));
            firsts.extend((last.replace(second) != Some(second)).then_some(row));
            runs.push(firsts.len() as u32 - 1);
        }
        let count = firsts.len();
        (call.args[0], call.number_rows) = (take(times, &UInt32Array::from(firsts), None)?.into(), count);
        Ok(take(&to_char().invoke_with_args(call)?.into_array(count)?, &UInt32Array::from(runs), None)?.into())
    }
}
