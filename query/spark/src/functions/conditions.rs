//! Comparisons, logic, and the choice among values.

use arrow::datatypes::DataType;
use datafusion::common::ScalarValue;
use datafusion::common::tree_node::TreeNode;
use datafusion::functions::core::expr_fn::coalesce;
use datafusion::logical_expr::utils::split_binary;
use datafusion::logical_expr::{Case, Expr, Operator, binary_expr, lit};

use super::{Function, custom, lenient, strict};
use crate::SqlResult;
use crate::lower::kernel::{Body, Fault, Kernel, RowFunction};
use crate::lower::types::{type_name, widest};
use crate::lower::value::Value;
use crate::lower::{Arg, Call};

const COMPARISON: &str = "left T, right T -> BOOLEAN";
const LOGIC: &str = "left BOOLEAN, right BOOLEAN -> BOOLEAN";

/// The kernels that a query commonly keeps from some rows with AND or OR.
const FALLIBLE: [&str; 14] = [
    "/",
    "%",
    "div",
    "pmod",
    "cast",
    "[]",
    "element_at",
    "to_date",
    "to_timestamp",
    "unix_timestamp",
    "make_date",
    "parse_url",
    "url_decode",
    "raise_error",
];

pub(super) const FUNCTIONS: &[Function] = &[
    custom("= ==", COMPARISON, "Equal", |call| compare(call, Operator::Eq, |row| Ok((row.at(0) == row.at(1)).into()))),
    custom("<> !=", COMPARISON, "Not equal", |call| {
        compare(call, Operator::NotEq, |row| Ok((row.at(0) != row.at(1)).into()))
    }),
    custom("<", COMPARISON, "Less", |call| compare(call, Operator::Lt, |row| Ok((row.at(0) < row.at(1)).into()))),
    custom("<=", COMPARISON, "Less or equal", |call| {
        compare(call, Operator::LtEq, |row| Ok((row.at(0) <= row.at(1)).into()))
    }),
    custom(">", COMPARISON, "Greater", |call| compare(call, Operator::Gt, |row| Ok((row.at(0) > row.at(1)).into()))),
    custom(">=", COMPARISON, "Greater or equal", |call| {
        compare(call, Operator::GtEq, |row| Ok((row.at(0) >= row.at(1)).into()))
    }),
    custom("<=> equal_null", COMPARISON, "Equal, or both null", |call| {
        compare(call, Operator::IsNotDistinctFrom, |row| Ok((row.at(0) == row.at(1)).into()))
    }),
    custom("__distinct", COMPARISON, "", |call| call.call("not", [call.call("<=>", call.args.clone())?])),
    custom("between", "value ANY, low ANY, high ANY -> BOOLEAN", "Written `value BETWEEN low AND high`", |call| {
        let [value, low, high] = call.first();
        call.typed(call.call(">=", [value.clone(), low])?.expr.and(call.call("<=", [value, high])?.expr))
    }),
    custom("in", "value T, candidate T... -> BOOLEAN", "Written `value IN (candidate, ...)`", is_in),
    custom("and", LOGIC, "Both", |call| logic(call, Operator::And)),
    custom("or", LOGIC, "Either", |call| logic(call, Operator::Or)),
    custom("not", "test BOOLEAN -> BOOLEAN", "The opposite", |call| call.typed(!call.exprs().remove(0))),
    custom("isnull", "value ANY -> BOOLEAN", "Whether it is null", |call| call.typed(call.exprs().remove(0).is_null())),
    custom("isnotnull", "value ANY -> BOOLEAN", "Whether it is not null", |call| {
        call.typed(call.exprs().remove(0).is_not_null())
    }),
    lenient("isnan", "number DOUBLE -> BOOLEAN", "Whether it is NaN", |row| Ok(row.float(0).is_nan().into())),
    lenient("nanvl", "number DOUBLE, other DOUBLE -> DOUBLE", "The other, if the number is NaN", |row| {
        Ok(row.at(row.float(0).is_nan().into()).into())
    }),
    custom("case", "test BOOLEAN, value ANY, more ANY... -> ANY", "Written `CASE WHEN test THEN value ... END`", case),
    custom("__case_of", "subject ANY, branch ANY... -> ANY", "", |call| case_of(&call, "=")),
    custom(
        "decode",
        "subject ANY, match ANY, value ANY, more ANY... -> ANY",
        "The value after the first match, or else the last argument",
        |call| case_of(&call, "<=>"),
    ),
    custom("if", "test BOOLEAN, then T, otherwise T -> T", "One of two values", case),
    custom("coalesce nvl ifnull", "value T, other T... -> T", "The first that is not null", |call| {
        Ok(Arg { expr: coalesce(call.exprs()), of: call.result })
    }),
    custom("nvl2", "value ANY, then T, otherwise T -> T", "One of two, as the value is there or null", |call| {
        let [value, then, otherwise] = call.first();
        call.call("if", [call.typed(value.expr.is_not_null())?, then, otherwise])
    }),
    custom("nullif", "value T, other ANY -> T", "Null if they are equal", |call| {
        call.call("if", [call.call("=", call.args.clone())?, Arg::literal(ScalarValue::Null), call.args[0].clone()])
    }),
    custom("nullifzero", "value T -> T", "Null for 0", |call| {
        call.call("nullif", [call.args[0].clone(), Arg::literal(0)])
    }),
    custom("zeroifnull", "value ANY -> ANY", "0 for null", |call| {
        call.call("coalesce", [call.args[0].clone(), Arg::literal(0)])
    }),
    lenient("greatest", "value T, other T, more T... -> T", "The greatest that is not null", |row| {
        Ok(row.all().max().into())
    }),
    lenient("least", "value T, other T, more T... -> T", "The least that is not null", |row| {
        Ok(row.all().filter(|value| !value.is_null()).min().into())
    }),
    strict("raise_error", "message STRING -> VOID", "Fails the row, so `on_bad_record` applies", |row| {
        Err(Fault::Setting(row.text(0).to_owned()))
    }),
    lenient("assert_true", "test BOOLEAN, message STRING? -> VOID", "Fails the row unless the test holds", |row| {
        match row.at(0).is_true() {
            true => Ok(Value::Null),
            false => Err(Fault::Setting(row.text_or(1, "the test of assert_true is not true").to_owned())),
        }
    }),
];

fn compare(call: Call, operator: Operator, body: RowFunction) -> SqlResult<Arg> {
    let [left, right] = call.first();
    let is_null_safe = operator == Operator::IsNotDistinctFrom;
    // Arrow orders a NaN by its sign, and the nulls inside a value as unknown.
    let is_order = !is_null_safe && ![Operator::Eq, Operator::NotEq].contains(&operator);
    match &left.of {
        of if type_name(of).contains("map<") => Err(call.misused()),
        of if of.is_nested() || (of.is_floating() && is_order) => {
            call.kernel(DataType::Boolean, if is_null_safe { Body::Lenient(body) } else { Body::Strict(body) })
        }
        _ => Ok(Arg { expr: binary_expr(left.expr, operator, right.expr), of: DataType::Boolean }),
    }
}

fn is_in(call: Call) -> SqlResult<Arg> {
    if call.args[0].of.is_nested() {
        let body = Body::Lenient(|row| {
            let is_found = !row.at(0).is_null() && row.all().skip(1).any(|candidate| candidate == row.at(0));
            Ok((is_found || !row.all().any(Value::is_null)).then_some(is_found).into())
        });
        return call.kernel(DataType::Boolean, body);
    }
    let mut candidates = call.exprs();
    Ok(Arg { expr: candidates.remove(0).in_list(candidates, false), of: DataType::Boolean })
}

/// DataFusion computes the right side for every row. So `b <> 0 AND a / b > 1` gets a CASE that spares the zeros.
fn logic(call: Call, operator: Operator) -> SqlResult<Arg> {
    let is_fallible = |expr: &Expr| {
        expr.exists(|part| {
            Ok(Kernel::of(part).is_some_and(|of| FALLIBLE.contains(&of.function())) && part.any_column_refs())
        })
        .unwrap_or(true)
    };
    let [Arg { expr: left, .. }, Arg { expr: mut right, .. }] = call.first();
    if is_fallible(&right) {
        // Only those that cannot fail, or else each link of a chain would double it.
        let guards = split_binary(&left, operator).into_iter().filter(|part| !is_fallible(part)).cloned();
        if let Some(guard) = guards.reduce(|one, other| binary_expr(one, operator, other)) {
            let is_open = if operator == Operator::And { guard.is_not_false() } else { guard.is_not_true() };
            right = Expr::Case(Case::new(None, vec![(Box::new(is_open), Box::new(right))], None));
        }
    }
    Ok(Arg { expr: binary_expr(left, operator, right), of: DataType::Boolean })
}

/// The arguments are pairs of a test and a value, and perhaps one more value.
fn case(call: Call) -> SqlResult<Arg> {
    let values = call.args.chunks(2).filter_map(<[Arg]>::last);
    let of = widest(values.map(|value| &value.of)).ok_or_else(|| call.misused())?;
    let (mut branches, mut otherwise) = (Vec::new(), None);
    for branch in call.args.chunks(2) {
        let value = Box::new(branch[branch.len() - 1].clone().to(&of)?.expr);
        match branch {
            [test, _] if test.of == DataType::Boolean => branches.push((Box::new(test.expr.clone()), value)),
            [test, _] if test.of.is_null() => branches.push((Box::new(lit(false)), value)),
            [_] => otherwise = Some(value),
            _ => return Err(call.misused()),
        }
    }
    Ok(Arg { expr: Expr::Case(Case::new(None, branches, otherwise)), of })
}

fn case_of(call: &Call, comparison: &str) -> SqlResult<Arg> {
    let mut branches = call.args[1..].to_vec();
    for branch in branches.chunks_exact_mut(2) {
        branch[0] = call.call(comparison, [call.args[0].clone(), branch[0].clone()])?;
    }
    call.call("case", branches)
}
