//! Spark's aggregates, each as one of DataFusion's, perhaps with a kernel that finishes its result.

use std::collections::BTreeSet;
use std::sync::Arc;

use arrow::datatypes::DataType;
use datafusion::functions_aggregate::{
    approx_distinct, array_agg, average, bit_and_or_xor, bool_and_or, correlation, count, covariance, first_last,
    grouping, min_max, regr, stddev, sum, variance,
};
use datafusion::functions_window::nth_value;
use datafusion::logical_expr::expr::NullTreatment;
use datafusion::logical_expr::{AggregateUDF, Expr, cast, lit, when};
use tranche_syntax::refusal;

use super::decimals::Decimal;
use super::{Function, Lower, Lowering, OR_NULL, Text, casts, function};
use crate::SqlResult;
use crate::lower::aggregate::Clauses;
use crate::lower::kernel::{Body, Fault, Kernel, Outcome, Row, RowFunction, overflow};
use crate::lower::types::{MAX_PRECISION, array_of, item_of, scale_of};
use crate::lower::value::Value;
use crate::lower::{Arg, Call};

const fn aggregate(names: Text, signature: Text, summary: Text, lower: Lower) -> Function {
    function(names, signature, summary, Lowering::Aggregate(lower))
}

const OF_DOUBLES: &str = "number DOUBLE -> DOUBLE";
const OF_POINTS: &str = "y DOUBLE, x DOUBLE -> DOUBLE";
const AT_END: &str = "value T, ignore_nulls BOOLEAN? -> T";

pub(super) const FUNCTIONS: &[Function] = &[
    aggregate("count", "value ANY... -> BIGINT", "How many rows have all the values", counted),
    aggregate("count_if", "test BOOLEAN -> BIGINT", "For how many rows it holds", |call| {
        call.typed(call.clauses.only(call.exprs().remove(0)).call(count::count_udaf(), vec![lit(1_i64)]))
    }),
    aggregate(
        "approx_count_distinct",
        "value ANY -> BIGINT",
        "How many values differ, within about 1%. Spark's estimate is another",
        |call| plain(call, approx_distinct::approx_distinct_udaf()),
    ),
    aggregate("sum", "number N -> N", "The total", total),
    aggregate("try_sum", "number N -> N", OR_NULL, |mut call| match call.args[0].of {
        DataType::Decimal128(..) => Err(call.misused()),
        DataType::Float32 | DataType::Float64 => total(call),
        _ => {
            call.args[0] = call.args[0].clone().to(&DataType::Decimal128(20, 0))?;
            casts::lower(total(call)?, &DataType::Int64, true)
        }
    }),
    aggregate("avg mean try_avg", "number N -> N", "The mean. Integers give a DOUBLE", mean),
    aggregate("min", "value T -> T", "The least", |call| plain(call, min_max::min_udaf())),
    aggregate("max", "value T -> T", "The greatest", |call| plain(call, min_max::max_udaf())),
    aggregate("min_by", "value T, key ANY -> T", "The value of the row with the least key", |call| {
        by_key(call, first_last::first_value_udaf())
    }),
    aggregate("max_by", "value T, key ANY -> T", "The value of the row with the greatest key", |call| {
        by_key(call, first_last::last_value_udaf())
    }),
    aggregate("first first_value any_value", AT_END, "That of the first row", |call| at_end(call, true)),
    aggregate("last last_value", AT_END, "That of the last row", |call| at_end(call, false)),
    aggregate("bool_and every", "test BOOLEAN -> BOOLEAN", "Whether it holds for all", |call| {
        plain(call, bool_and_or::bool_and_udaf())
    }),
    aggregate("bool_or any some", "test BOOLEAN -> BOOLEAN", "Whether it holds for some", |call| {
        plain(call, bool_and_or::bool_or_udaf())
    }),
    aggregate("bit_and", "bits I -> I", "The bits that all have", |call| plain(call, bit_and_or_xor::bit_and_udaf())),
    aggregate("bit_or", "bits I -> I", "The bits that some have", |call| plain(call, bit_and_or_xor::bit_or_udaf())),
    aggregate("bit_xor", "bits I -> I", "The bits that an odd number have", |call| {
        plain(call, bit_and_or_xor::bit_xor_udaf())
    }),
    aggregate("collect_list array_agg", "value T -> ARRAY<T>", "The values that are not null", |call| {
        match call.clauses.is_distinct {
            true => over_values(call, |row| Ok(Value::list(sorted(row)))),
            false => over_values(call, |row| Ok(Value::list(row.items(0)))),
        }
    }),
    aggregate("collect_set", "value T -> ARRAY<T>", "Each value once, in order", |mut call| {
        call.clauses.is_distinct = true;
        over_values(call, |row| Ok(Value::list(BTreeSet::from_iter(row.items(0)))))
    }),
    aggregate("listagg string_agg", "text STRING, separator STRING? -> STRING", "The texts, joined", |mut call| {
        if call.clauses.is_distinct && call.clauses.order_by.is_empty() {
            call.clauses.order_by.push(call.args[0].expr.clone().sort(true, true));
        }
        over_values(call, |row| {
            Ok((!row.items(0).is_empty())
                .then(|| Vec::from_iter(row.items(0).iter().map(Value::text)).join(row.text(1)))
                .into())
        })
    }),
    aggregate("stddev stddev_samp std", OF_DOUBLES, "The standard deviation of a sample", |call| {
        plain(call, stddev::stddev_udaf())
    }),
    aggregate("stddev_pop", OF_DOUBLES, "That of a population", |call| plain(call, stddev::stddev_pop_udaf())),
    aggregate("variance var_samp", OF_DOUBLES, "The variance of a sample", |call| {
        plain(call, variance::var_samp_udaf())
    }),
    aggregate("var_pop", OF_DOUBLES, "That of a population", |call| plain(call, variance::var_pop_udaf())),
    aggregate("skewness", OF_DOUBLES, "The third standardized moment", |call| {
        over_values(call, |row| Ok(moment(row, 3).into()))
    }),
    aggregate("kurtosis", OF_DOUBLES, "The fourth, less 3", |call| {
        over_values(call, |row| Ok(moment(row, 4).map(|of| of - 3.0).into()))
    }),
    aggregate("corr", OF_POINTS, "Pearson's correlation", |call| plain(call, correlation::corr_udaf())),
    aggregate("covar_samp", OF_POINTS, "The covariance of a sample", |call| plain(call, covariance::covar_samp_udaf())),
    aggregate("covar_pop", OF_POINTS, "That of a population", |call| plain(call, covariance::covar_pop_udaf())),
    aggregate("regr_count", "y DOUBLE, x DOUBLE -> BIGINT", "How many points have both", counted),
    aggregate("regr_avgx", OF_POINTS, "The mean of x over those", |call| plain(call, regr::regr_avgx_udaf())),
    aggregate("regr_avgy", OF_POINTS, "The mean of y over those", |call| plain(call, regr::regr_avgy_udaf())),
    aggregate("regr_slope", OF_POINTS, "The slope of the line of least squares", |call| {
        plain(call, regr::regr_slope_udaf())
    }),
    aggregate("regr_intercept", OF_POINTS, "Its y where x is 0", |call| plain(call, regr::regr_intercept_udaf())),
    aggregate("regr_r2", OF_POINTS, "The share of the variance that it explains", |call| {
        {
            // Where only y is constant DataFusion gives null.
            let [of_x, of_y, share] = [regr::regr_sxx_udaf(), regr::regr_syy_udaf(), regr::regr_r2_udaf()]
                .map(|function| call.clauses.call(function, call.exprs()));
            call.typed(when(of_y.eq(lit(0.0)).and(of_x.not_eq(lit(0.0))), lit(1.0)).otherwise(share)?)
        }
    }),
    aggregate("regr_sxx", OF_POINTS, "The sum of the squares of x's deviations", |call| {
        plain(call, regr::regr_sxx_udaf())
    }),
    aggregate("regr_syy", OF_POINTS, "The same for y", |call| plain(call, regr::regr_syy_udaf())),
    aggregate("regr_sxy", OF_POINTS, "The sum of the products of their deviations", |call| {
        plain(call, regr::regr_sxy_udaf())
    }),
    aggregate("median", OF_DOUBLES, "The middle", |call| over_values(call, |row| between_ranks(&sorted(row), 0.5))),
    aggregate(
        "percentile",
        "number DOUBLE, share DOUBLE -> DOUBLE",
        "The exact percentile, for a share from 0 to 1",
        |call| over_values(call, interpolated),
    ),
    aggregate("percentile", "number DOUBLE, shares ARRAY<DOUBLE> -> ARRAY<DOUBLE>", "Several at once", |call| {
        over_values(call, interpolated)
    }),
    aggregate(
        "percentile_approx approx_percentile",
        "value T, share DOUBLE, accuracy INT? -> T",
        "The value at that rank, exactly",
        |call| over_values(call, ranked),
    ),
    aggregate(
        "percentile_approx approx_percentile",
        "value T, shares ARRAY<DOUBLE>, accuracy INT? -> ARRAY<T>",
        "Several at once",
        |call| over_values(call, ranked),
    ),
    aggregate(
        "percentile_cont",
        "share DOUBLE -> DOUBLE",
        "As `percentile`, with `WITHIN GROUP (ORDER BY number)`",
        |call| within_group(call, interpolated),
    ),
    aggregate("percentile_disc", "share DOUBLE -> DOUBLE", "The number at that rank, with `WITHIN GROUP`", |call| {
        within_group(call, ranked)
    }),
    aggregate("mode", "value T -> T", "The most frequent. Of several, the least", |call| {
        over_values(call, |row| {
            Ok(sorted(row)
                .chunk_by(|one, other| one == other)
                .rev()
                .max_by_key(|run| run.len())
                .map(|run| run[0])
                .into())
        })
    }),
    aggregate("grouping", "key ANY -> TINYINT", "1 where a ROLLUP or a CUBE has left the key out", |call| {
        plain(call, grouping::grouping_udaf())
    }),
    aggregate("grouping_id", "key ANY, more ANY... -> BIGINT", "Such a bit for each key", |call| {
        plain(call, grouping::grouping_udaf())
    }),
];

fn plain(call: Call, function: Arc<AggregateUDF>) -> SqlResult<Arg> {
    let found = call.typed(call.clauses.call(function, call.exprs()))?;
    Ok(if found.of == call.result {
        found
    } else {
        Arg { expr: cast(found.expr, call.result.clone()), of: call.result }
    })
}

fn counted(call: Call) -> SqlResult<Arg> {
    let (clauses, value) = match &call.exprs()[..] {
        [] => (call.clauses.clone(), lit(1_i64)),
        [only] => (call.clauses.clone(), only.clone()),
        all => {
            let clauses =
                all.iter().fold(call.clauses.clone(), |clauses, value| clauses.only(value.clone().is_not_null()));
            let together = || datafusion::functions::core::r#struct().call(all.to_vec());
            (clauses, if call.clauses.is_distinct { together() } else { lit(1_i64) })
        }
    };
    call.typed(clauses.call(count::count_udaf(), vec![value]))
}

fn total(call: Call) -> SqlResult<Arg> {
    let of = match call.args[0].of {
        DataType::Decimal128(..) => call.args[0].of.clone(),
        DataType::Float32 | DataType::Float64 => DataType::Float64,
        _ => DataType::Int64,
    };
    call.typed(call.clauses.call(sum::sum_udaf(), vec![call.args[0].clone().to(&of)?.expr]))
}

fn mean(mut call: Call) -> SqlResult<Arg> {
    let DataType::Decimal128(precision, scale) = call.args[0].of else {
        (call.args[0], call.result) = (call.args[0].clone().to(&DataType::Float64)?, DataType::Float64);
        return plain(call, average::avg_udaf());
    };
    // DataFusion's mean drops the digits that Spark rounds.
    let parts =
        [sum::sum_udaf(), count::count_udaf()].map(|function| call.typed(call.clauses.call(function, call.exprs())));
    let result = DataType::Decimal128((precision + 4).min(MAX_PRECISION as u8), (scale + 4).min(MAX_PRECISION as i8));
    let body = Body::Strict(|row| {
        let total = Decimal::new(row.at(0).unscaled(), scale_of(&row.types[0]));
        let mean = total.over(Decimal::new(row.int(1).max(1).into(), 0), scale_of(row.result));
        mean.map(Value::Decimal).ok_or_else(|| overflow(total.to_double(), row.result))
    });
    Ok(Kernel::call(call.name, parts.into_iter().collect::<SqlResult<_>>()?, result, body))
}

fn by_key(call: Call, function: Arc<AggregateUDF>) -> SqlResult<Arg> {
    let [value, key] = call.first();
    let clauses =
        Clauses { order_by: vec![key.expr.clone().sort(true, true)], ..call.clauses.only(key.expr.is_not_null()) };
    check_order(&call, &clauses)?;
    call.typed(clauses.call(function, vec![value.expr]))
}

fn check_order(call: &Call, clauses: &Clauses) -> SqlResult<()> {
    if clauses.over.is_some() && !clauses.order_by.is_empty() {
        return Err(refusal(call.name, format!("this use of {} cannot have OVER", call.name), "use it with GROUP BY"));
    }
    Ok(())
}

fn at_end(call: Call, is_first: bool) -> SqlResult<Arg> {
    let value = call.exprs().remove(0);
    let ignores_nulls = call.clauses.ignores_nulls || (call.args.len() > 1 && call.constant(1)? == true.into());
    let (window, aggregate) = match is_first {
        true => (nth_value::first_value_udwf(), first_last::first_value_udaf()),
        false => (nth_value::last_value_udwf(), first_last::last_value_udaf()),
    };
    let over =
        call.clauses.call_over(window.into(), vec![value.clone()], ignores_nulls.then_some(NullTreatment::IgnoreNulls));
    let clauses = if ignores_nulls { call.clauses.only(value.clone().is_not_null()) } else { call.clauses.clone() };
    call.typed(over.unwrap_or_else(|| clauses.call(aggregate, vec![value])))
}

/// `finish` has an array of the values that are not null, and then the other arguments.
fn over_values(mut call: Call, finish: RowFunction) -> SqlResult<Arg> {
    check_order(&call, &call.clauses)?;
    let Arg { expr: value, of } = call.args[0].clone();
    let values: Expr = call.clauses.only(value.clone().is_not_null()).call(array_agg::array_agg_udaf(), vec![value]);
    call.args[0] = Arg { expr: values, of: array_of(of) };
    let result = call.result.clone();
    call.kernel(result, Body::Lenient(finish))
}

fn within_group(mut call: Call, finish: RowFunction) -> SqlResult<Arg> {
    let order = std::mem::take(&mut call.clauses.order_by);
    let [datafusion::logical_expr::SortExpr { expr, asc: true, .. }] = &order[..] else {
        return Err(refusal(
            call.name,
            format!("{} needs one ascending order", call.name),
            "add WITHIN GROUP (ORDER BY number)",
        ));
    };
    call.args.insert(0, call.typed(expr.clone())?.to(&DataType::Float64)?);
    over_values(call, finish)
}

fn sorted<'a>(row: Row<'a>) -> Vec<&'a Value<'a>> {
    let mut values = Vec::from_iter(row.items(0));
    values.sort_unstable();
    values
}

fn for_shares<'a>(row: Row<'a>, pick: fn(&[&'a Value<'a>], f64) -> Outcome<'a>) -> Outcome<'a> {
    let values = sorted(row);
    let pick = |share: &Value| match share.float() {
        share @ 0.0..=1.0 => pick(&values, share),
        share => Err(Fault::Setting(format!("the share of a percentile is from 0 to 1, and not {share}"))),
    };
    match item_of(&row.types[1]) {
        Some(_) if !values.is_empty() => row.items(1).iter().map(pick).collect::<Result<_, _>>().map(Value::List),
        _ => pick(row.at(1)),
    }
}

fn interpolated(row: Row) -> Outcome {
    for_shares(row, between_ranks)
}

fn between_ranks<'a>(numbers: &[&'a Value<'a>], share: f64) -> Outcome<'a> {
    let Some(last) = numbers.len().checked_sub(1) else { return Ok(Value::Null) };
    let place = last as f64 * share;
    let [low, high] = [place.floor(), place.ceil()].map(|rank| numbers[rank as usize].float());
    Ok(if low == high { low } else { (place.ceil() - place) * low + (place - place.floor()) * high }.into())
}

fn ranked(row: Row) -> Outcome {
    for_shares(row, |values, share| {
        Ok(values.get(((values.len() as f64 * share).ceil() as usize).max(1) - 1).copied().into())
    })
}

/// Absent if the numbers do not vary.
fn moment(row: Row, power: i32) -> Option<f64> {
    let mean_of = |term: &dyn Fn(f64) -> f64| {
        row.items(0).iter().map(|of| term(of.float())).sum::<f64>() / row.items(0).len() as f64
    };
    let mean = mean_of(&|number| number);
    let variance = mean_of(&|number| (number - mean).powi(2));
    let varies = row.items(0).iter().any(|number| number != row.at(0).item(0));
    varies.then(|| mean_of(&|number| (number - mean).powi(power)) / variance.sqrt().powi(power))
}
