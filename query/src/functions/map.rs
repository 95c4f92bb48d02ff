//! `m[key]`. DataFusion's `get_field` takes only a literal of exactly the type of the map's keys.

use arrow::datatypes::DataType;
use datafusion::common::tree_node::Transformed;
use datafusion::common::{DFSchema, ScalarValue};
use datafusion::functions::core::get_field;
use datafusion::functions_nested::expr_fn::{array_element, map_extract};
use datafusion::logical_expr::{Expr, ExprSchemable, lit, try_cast};

use crate::error::{SqlResult, refusal};

pub(crate) fn replace(expr: Expr, schema: &DFSchema) -> SqlResult<Transformed<Expr>> {
    let Expr::ScalarFunction(call) = &expr else { return Ok(Transformed::no(expr)) };
    let Some((container, path)) = call.args.split_first().filter(|_| call.func == get_field()) else {
        return Ok(Transformed::no(expr));
    };
    path.iter().try_fold(container.clone(), |container, key| step(container, key, schema)).map(Transformed::yes)
}

fn step(container: Expr, key: &Expr, schema: &DFSchema) -> SqlResult<Expr> {
    let Some(wanted) = container.get_type(schema).ok().and_then(key_type) else {
        return Ok(get_field().call(vec![container, key.clone()]));
    };
    let given = key.get_type(schema)?;
    let unfit = |key: String| {
        refusal(
            "[",
            format!("{key} cannot be a key of a map whose keys are {wanted}"),
            "CAST it to the type of the keys",
        )
    };
    match key.as_literal() {
        Some(value) => {
            let converted = value.cast_to(&wanted).ok();
            let is_same = |converted: &_| given.is_string() || value.is_null() || round_trips(converted, value);
            let converted = converted.filter(is_same).ok_or_else(|| unfit(value.to_string()))?;
            Ok(get_field().call(vec![container, lit(converted)]))
        }
        None if wanted.is_integer() && given.is_numeric() && !given.is_integer() => Err(unfit(format!("a {given}"))),
        // A key that does not fit the type is in no map.
        None => Ok(array_element(map_extract(container, try_cast(key.clone(), wanted)), lit(1_i64))),
    }
}

fn round_trips(converted: &ScalarValue, value: &ScalarValue) -> bool {
    converted.cast_to(&value.data_type()).is_ok_and(|back| back == *value)
}

fn key_type(container: DataType) -> Option<DataType> {
    let DataType::Map(entries, _) = container else { return None };
    let DataType::Struct(entry) = entries.data_type() else { return None };
    Some(entry.first()?.data_type().clone())
}
