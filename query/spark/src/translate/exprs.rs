//! Operators, literals and the other forms of expression, as calls of the catalog's functions.

use datafusion::sql::sqlparser::ast::{
    AccessExpr, BinaryOperator, CastKind, Expr, Ident, LambdaFunction, OneOrManyWithParens, Subscript, UnaryOperator,
    Value, ValueWithSpan,
};
use tranche_syntax::nodes::{self, take, text};
use tranche_syntax::refusal;

use super::spark_call;
use crate::SqlResult;
use crate::syntax::named_struct;

/// The operands of `expr` have been translated.
pub(super) fn translate(expr: &mut Expr, is_table: &dyn Fn(&str) -> bool) -> SqlResult<()> {
    let negated = |is_negated: bool, test: Expr| if is_negated { spark_call("not", vec![test]) } else { test };
    *expr = match take(expr) {
        Expr::Value(ValueWithSpan { value: Value::Number(digits, _), .. }) => {
            spark_call("__number", vec![text(digits)])
        }
        Expr::Interval(interval) => spark_call("__interval", vec![*interval.value]),
        Expr::CompoundIdentifier(parts) => path(parts, is_table),
        Expr::CompoundFieldAccess { root, access_chain } => access(*root, access_chain, is_table)?,
        Expr::BinaryOp { left, op, right } => spark_call(&operator(&op), vec![*left, *right]),
        Expr::UnaryOp { op: UnaryOperator::Minus, expr } => spark_call("negative", vec![*expr]),
        Expr::UnaryOp { op: UnaryOperator::Plus, expr } => spark_call("positive", vec![*expr]),
        Expr::UnaryOp { op, expr } => spark_call(&op.to_string().to_lowercase(), vec![*expr]),
        Expr::IsDistinctFrom(left, right) => spark_call("__distinct", vec![*left, *right]),
        Expr::IsNotDistinctFrom(left, right) => spark_call("<=>", vec![*left, *right]),
        Expr::Between { expr, negated: not, low, high } => {
            negated(not, spark_call("between", vec![*expr, *low, *high]))
        }
        Expr::InList { expr, list, negated: not } => {
            negated(not, spark_call("in", [*expr].into_iter().chain(list).collect()))
        }
        Expr::Like { negated: not, any: false, expr, pattern, escape_char } => {
            negated(not, spark_call("like", [expr, pattern].into_iter().chain(escape_char).map(|of| *of).collect()))
        }
        Expr::ILike { negated: not, any: false, expr, pattern, escape_char } => {
            negated(not, spark_call("ilike", [expr, pattern].into_iter().chain(escape_char).map(|of| *of).collect()))
        }
        Expr::RLike { negated: not, expr, pattern, .. } => negated(not, spark_call("rlike", vec![*expr, *pattern])),
        Expr::Cast { kind, expr, data_type, .. } => spark_call(
            if kind == CastKind::Cast { "cast" } else { "try_cast" },
            vec![*expr, text(data_type.to_string())],
        ),
        Expr::Case { operand, conditions, else_result, .. } => {
            let name = if operand.is_some() { "__case_of" } else { "case" };
            let branches = conditions.into_iter().flat_map(|when| [when.condition, when.result]);
            spark_call(
                name,
                operand.map(|of| *of).into_iter().chain(branches).chain(else_result.map(|of| *of)).collect(),
            )
        }
        Expr::Tuple(values) => {
            let mut members = named_struct(values.into_iter().map(|value| (None, value)).collect());
            spark_call("named_struct", nodes::take_arguments(&mut members).unwrap_or_default())
        }
        own @ (Expr::Identifier(_)
        | Expr::Value(_)
        | Expr::Nested(_)
        | Expr::Lambda(_)
        | Expr::Wildcard(_)
        | Expr::QualifiedWildcard(..)
        | Expr::IsNull(_)
        | Expr::IsNotNull(_)
        | Expr::IsTrue(_)
        | Expr::IsNotTrue(_)
        | Expr::IsFalse(_)
        | Expr::IsNotFalse(_)
        | Expr::IsUnknown(_)
        | Expr::IsNotUnknown(_)
        | Expr::Exists { .. }
        | Expr::Subquery(_)
        | Expr::InSubquery { .. }
        | Expr::GroupingSets(_)
        | Expr::Cube(_)
        | Expr::Rollup(_)) => own,
        other => return Err(unsupported(&other)),
    };
    Ok(())
}

fn unsupported(expr: &Expr) -> datafusion::error::DataFusionError {
    let (near, form) = match expr {
        Expr::Collate { .. } => ("collate", "COLLATE"),
        Expr::AtTimeZone { .. } => ("zone", "AT TIME ZONE"),
        Expr::Like { .. } | Expr::ILike { .. } => ("any", "LIKE ANY"),
        Expr::AnyOp { .. } | Expr::AllOp { .. } => ("any", "a comparison with ANY or ALL"),
        Expr::JsonAccess { .. } => (":", "a path after a colon"),
        Expr::Array(_) | Expr::CompoundFieldAccess { .. } => ("[", "this use of brackets"),
        _ => ("select", "this form of expression"),
    };
    refusal(
        near,
        format!("{form} is not supported in the spark dialect"),
        "`tranche functions --dialect spark` lists what is",
    )
}

fn operator(operator: &BinaryOperator) -> String {
    match operator {
        BinaryOperator::DuckIntegerDivide => "div".to_owned(),
        BinaryOperator::StringConcat => "concat".to_owned(),
        other => other.to_string().to_lowercase(),
    }
}

/// A column, and then members of it.
fn path(mut parts: Vec<Ident>, is_table: &dyn Fn(&str) -> bool) -> Expr {
    let members = parts.split_off(if is_table(&parts[0].value) { parts.len().min(2) } else { 1 });
    let column = if parts.len() == 1 { Expr::Identifier(parts.remove(0)) } else { Expr::CompoundIdentifier(parts) };
    members.into_iter().fold(column, member)
}

fn member(parent: Expr, name: Ident) -> Expr {
    spark_call("__member", vec![parent, text(name.value)])
}

fn access(root: Expr, steps: Vec<AccessExpr>, is_table: &dyn Fn(&str) -> bool) -> SqlResult<Expr> {
    steps.into_iter().try_fold(root, |parent, step| match (parent, step) {
        (Expr::Identifier(first), AccessExpr::Dot(Expr::Identifier(second))) => Ok(path(vec![first, second], is_table)),
        (parent, AccessExpr::Dot(Expr::Identifier(name))) => Ok(member(parent, name)),
        (parent, AccessExpr::Subscript(Subscript::Index { index })) => Ok(spark_call("[]", vec![parent, index])),
        (parent, step) => {
            Err(unsupported(&Expr::CompoundFieldAccess { root: Box::new(parent), access_chain: vec![step] }))
        }
    })
}

/// DataFusion would put a parameter that has no quotes in lower case, and leave its uses as they are.
pub(super) fn keep_case_of_parameters(lambda: &mut LambdaFunction) {
    let parameters = match &mut lambda.params {
        OneOrManyWithParens::One(only) => std::slice::from_mut(only),
        OneOrManyWithParens::Many(all) => all,
    };
    parameters.iter_mut().for_each(|parameter| parameter.name.quote_style = Some('`'));
}
