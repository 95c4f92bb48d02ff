//! The types of each built-in aggregate's partial result. Checkpoints hold these, so they never change.

use arrow::datatypes::{DataType, Field, Fields, SchemaRef};
use datafusion::functions_aggregate::all_default_aggregate_functions;
use datafusion::physical_expr::PhysicalSortExpr;
use datafusion::physical_expr::aggregate::AggregateFunctionExpr;
use datafusion::physical_expr::expressions::Column;

use crate::error::SqlResult;
use crate::operators::shared::sums;

/// Absent for a function that a program has added, which answers for its own types.
pub(super) fn built_in_parts(function: &AggregateFunctionExpr, input: &SchemaRef) -> SqlResult<Option<Vec<DataType>>> {
    use DataType::{Binary, Boolean, Float64, Int8, Int16, Int64, LargeUtf8, Null, UInt8, UInt16, UInt64};
    let original = sums::original(function.fun());
    if !all_default_aggregate_functions().iter().any(|built_in| **built_in == *original) {
        return Ok(None);
    }
    let value = function.expressions()[0].data_type(input)?;
    let order = function.order_bys().iter().map(|sort| order_field(sort, input)).collect::<SqlResult<Fields>>()?;
    let list = |item: DataType| DataType::new_list(item, true);
    // A count, then means and sums of products of deviations.
    let moments = |count: usize| [vec![UInt64], vec![Float64; count]].concat();
    let is_distinct = function.is_distinct();
    Ok(Some(match original.name() {
        "count" if is_distinct => vec![list(if let DataType::Dictionary(_, plain) = value { *plain } else { value })],
        "count" => vec![Int64],
        "sum" if is_distinct => vec![list(widened(value, 10))],
        "sum" => vec![widened(value, 10)],
        "avg" if is_distinct => vec![list(widened(value, u8::MAX))],
        "avg" => vec![UInt64, total_of_average(value)],
        "bool_and" | "bool_or" => vec![Boolean],
        "approx_distinct" | "approx_median" | "median" | "percentile_cont" | "bit_xor" if value == Null => vec![Null],
        "bit_xor" if is_distinct => vec![list(value)],
        "min" | "max" | "bit_and" | "bit_or" | "bit_xor" => vec![value],
        // The value, what it was ordered by, and whether there has been a row.
        "any_value" | "first_value" | "last_value" => {
            [value].into_iter().chain(order.iter().map(|field| field.data_type().clone())).chain([Boolean]).collect()
        }
        "string_agg" if !is_distinct && order.is_empty() => vec![LargeUtf8],
        "array_agg" | "string_agg" if is_distinct => vec![list(value)],
        "array_agg" | "nth_value" if order.is_empty() => vec![list(value)],
        "array_agg" | "string_agg" | "nth_value" => vec![list(value), list(DataType::Struct(order))],
        "var" | "var_pop" if is_distinct => vec![list(Float64)],
        "var" | "var_pop" | "stddev" | "stddev_pop" => moments(2),
        "covar_samp" | "covar_pop" => moments(3),
        "corr" | "regr_slope" | "regr_intercept" | "regr_count" | "regr_r2" => moments(5),
        "regr_avgx" | "regr_avgy" | "regr_sxx" | "regr_syy" | "regr_sxy" => moments(5),
        // The values, and the percentile.
        "median" | "percentile_cont" => vec![list(value), Float64],
        // A t-digest's size, sum, count, greatest and least value and centroids, and the percentile.
        "approx_median" | "approx_percentile_cont" | "approx_percentile_cont_with_weight" => {
            vec![UInt64, Float64, Float64, Float64, Float64, list(Float64), Float64]
        }
        "approx_distinct" if matches!(value, Boolean | Int8 | UInt8 | Int16 | UInt16) => vec![list(value)],
        // A HyperLogLog sketch.
        "approx_distinct" => vec![Binary],
        _ => return Ok(None),
    }))
}

fn order_field(sort: &PhysicalSortExpr, input: &SchemaRef) -> SqlResult<Field> {
    let name = match sort.expr.downcast_ref::<Column>() {
        Some(column) => format!("{}@{}", column.name(), column.index()),
        // A constant. Names inside a partial result are not compared when it is read.
        None => sort.expr.to_string(),
    };
    Ok(Field::new(name, sort.expr.data_type(input)?, true))
}

/// A decimal with up to `digits` more, in the same number of bits.
fn widened(value: DataType, digits: u8) -> DataType {
    let more = |precision: u8, most: u8| precision.saturating_add(digits).min(most);
    match value {
        DataType::Decimal32(precision, scale) => DataType::Decimal32(more(precision, 9), scale),
        DataType::Decimal64(precision, scale) => DataType::Decimal64(more(precision, 18), scale),
        DataType::Decimal128(precision, scale) => DataType::Decimal128(more(precision, 38), scale),
        DataType::Decimal256(precision, scale) => DataType::Decimal256(more(precision, 76), scale),
        other => other,
    }
}

/// The type of an average's total: for a decimal, the narrowest kind that has 13 digits to spare.
fn total_of_average(value: DataType) -> DataType {
    match value {
        DataType::Decimal32(..=5, scale) | DataType::Decimal64(..=5, scale) => DataType::Decimal64(18, scale),
        DataType::Decimal32(_, scale) | DataType::Decimal64(_, scale) | DataType::Decimal128(..=25, scale) => {
            DataType::Decimal128(38, scale)
        }
        DataType::Decimal128(_, scale) | DataType::Decimal256(_, scale) => DataType::Decimal256(76, scale),
        other => other,
    }
}
