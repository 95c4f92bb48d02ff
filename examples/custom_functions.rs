//! `tranche` with two more SQL functions: the scalar `domain(email)` and the aggregate `longest(text)`.
//!
//!     cargo run --example custom_functions -- run JOB.toml

use std::process::ExitCode;
use std::sync::Arc;

use tranche::arrow::array::{ArrayRef, AsArray, StringArray};
use tranche::arrow::datatypes::DataType::Utf8;
use tranche::datafusion::common::{Result, ScalarValue};
use tranche::datafusion::logical_expr::{Accumulator, ColumnarValue, Volatility, create_udaf, create_udf};

fn domain(arguments: &[ColumnarValue]) -> Result<ColumnarValue> {
    let emails = &ColumnarValue::values_to_arrays(arguments)?[0];
    let domains: StringArray = emails.as_string::<i32>().iter().map(|email| Some(email?.rsplit_once('@')?.1)).collect();
    Ok(ColumnarValue::Array(Arc::new(domains)))
}

/// Ties go to the text that sorts last, so that the result does not depend on how rows are cut into batches.
#[derive(Debug, Default)]
struct Longest(Option<String>);

impl Accumulator for Longest {
    fn update_batch(&mut self, columns: &[ArrayRef]) -> Result<()> {
        let candidates = columns[0].as_string::<i32>().iter().flatten().chain(self.0.as_deref());
        self.0 = candidates.max_by_key(|text| (text.chars().count(), *text)).map(str::to_owned);
        Ok(())
    }

    /// The partial state is just the longest text so far.
    fn state(&mut self) -> Result<Vec<ScalarValue>> {
        Ok(vec![self.evaluate()?])
    }

    fn merge_batch(&mut self, states: &[ArrayRef]) -> Result<()> {
        self.update_batch(states)
    }

    /// `evaluate` is called after every batch, so it must leave the state as it is.
    fn evaluate(&mut self) -> Result<ScalarValue> {
        Ok(ScalarValue::Utf8(self.0.clone()))
    }

    fn size(&self) -> usize {
        size_of::<Self>() + self.0.as_ref().map_or(0, String::capacity)
    }
}

fn main() -> ExitCode {
    let longest = create_udaf(
        "longest",
        vec![Utf8],
        Arc::new(Utf8),
        Volatility::Immutable,
        Arc::new(|_| Ok(Box::new(Longest::default()))),
        Arc::new(vec![Utf8]),
    );
    tranche::Engine::new()
        .scalar_function(create_udf("domain", vec![Utf8], Utf8, Volatility::Immutable, Arc::new(domain)))
        .aggregate_function(longest)
        .main()
}
