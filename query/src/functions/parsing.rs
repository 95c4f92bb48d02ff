//! The functions that read a time by a pattern. Here `.%f` is a fraction, and `%Y` does not take a year of two digits.

use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, StringArray};
use arrow::compute::cast;
use arrow::datatypes::{DataType, Date32Type, FieldRef};
use arrow::temporal_conversions::date32_to_datetime;
use datafusion::common::{ScalarValue, exec_err};
use datafusion::execution::SessionState;
use datafusion::logical_expr::{
    ColumnarValue, ReturnFieldArgs, ScalarFunctionArgs, ScalarUDF, ScalarUDFImpl, Signature,
};

use crate::error::SqlResult;

/// In days since 1970.
const YEAR_1000: i32 = -354_285;

pub(crate) fn is_parser(name: &str) -> bool {
    name.starts_with("to_timestamp") || ["to_date", "to_time", "to_unixtime"].contains(&name)
}

pub(crate) fn functions(session: &SessionState) -> Vec<ScalarUDF> {
    let parsers = session.scalar_functions().values().filter(|function| is_parser(function.name()));
    parsers.map(|parser| Parser(parser.clone()).into()).collect()
}

/// To chrono, `%f` counts nanoseconds, so it would read .123 as .000000123.
pub(crate) fn with_fraction(pattern: &str) -> String {
    pattern.replace(".%f", "%.f")
}

fn with_fractions(patterns: &ColumnarValue) -> SqlResult<ColumnarValue> {
    Ok(match patterns {
        ColumnarValue::Scalar(pattern) => {
            ScalarValue::Utf8(pattern.try_as_str().flatten().map(with_fraction)).cast_to(&pattern.data_type())?.into()
        }
        ColumnarValue::Array(patterns) => {
            let texts = cast(patterns, &DataType::Utf8)?;
            let ours: StringArray = texts.as_string::<i32>().iter().map(|pattern| pattern.map(with_fraction)).collect();
            cast(&ours, patterns.data_type())?.into()
        }
    })
}

/// A year before 1000 has to be written out, as in 0001-01-01. The other parsers read no year before 1677.
fn check_years(dates: &ArrayRef, texts: &ColumnarValue) -> SqlResult<()> {
    let Some(dates) = dates.as_primitive_opt::<Date32Type>() else { return Ok(()) };
    for (row, day) in dates.iter().enumerate() {
        let Some(day) = day.filter(|&day| day < YEAR_1000) else { continue };
        let text = match texts {
            ColumnarValue::Array(texts) => ScalarValue::try_from_array(texts, row)?.to_string(),
            ColumnarValue::Scalar(text) => text.to_string(),
        };
        // An offset may have moved the time into the year before or after.
        let mut days = [day, day - 1, day + 1].into_iter().filter_map(date32_to_datetime);
        if !days.any(|day| text.contains(&day.format("%Y").to_string())) {
            return exec_err!("the year of '{text}' does not have the four digits of %Y; %y reads a year of two");
        }
    }
    Ok(())
}

#[derive(Debug, PartialEq, Eq, Hash)]
struct Parser(Arc<ScalarUDF>);

impl ScalarUDFImpl for Parser {
    fn name(&self) -> &str {
        self.0.name()
    }

    fn signature(&self) -> &Signature {
        self.0.signature()
    }

    fn return_type(&self, arguments: &[DataType]) -> SqlResult<DataType> {
        self.0.return_type(arguments)
    }

    fn return_field_from_args(&self, arguments: ReturnFieldArgs) -> SqlResult<FieldRef> {
        self.0.return_field_from_args(arguments)
    }

    fn invoke_with_args(&self, mut call: ScalarFunctionArgs) -> SqlResult<ColumnarValue> {
        if call.args.len() < 2 || !call.args.iter().all(|argument| argument.data_type().is_string()) {
            return self.0.invoke_with_args(call);
        }
        for patterns in &mut call.args[1..] {
            *patterns = with_fractions(patterns)?;
        }
        let texts = call.args[0].clone();
        let times = self.0.invoke_with_args(call)?;
        check_years(&times.to_array(1)?, &texts)?;
        Ok(times)
    }
}
