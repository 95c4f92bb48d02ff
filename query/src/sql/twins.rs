//! Tells apart calls that DataFusion gives one name, such as `sum(v)` and `sum(CAST(v AS DECIMAL(12,2)))`.
//!
//! Its names leave out casts and parentheses. While the query is planned, each is wrapped in a call that shows in names.

use std::collections::HashMap;
use std::ops::ControlFlow;

use arrow::datatypes::{DataType, FieldRef};
use datafusion::common::internal_err;
use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode};
use datafusion::logical_expr::{
    ColumnarValue, Expr, LogicalPlan, ReturnFieldArgs, ScalarFunctionArgs, ScalarUDF, ScalarUDFImpl, Signature,
    Volatility,
};
use datafusion::sql::sqlparser::ast::{self, CastKind, FunctionArg, FunctionArguments, visit_expressions_mut};
use datafusion::sql::sqlparser::dialect::GenericDialect;
use datafusion::sql::sqlparser::parser::Parser;

use super::exprs::{literal_text, rewrite_keeping_names};
use crate::error::SqlResult;

const NAME: &str = "__named";

/// DataFusion refuses most calls that share a name, but it takes two of `unnest` for one.
pub(super) fn has_twin_unnests(query: &ast::Statement) -> bool {
    let mut by_name = HashMap::new();
    let visit = |expr: &ast::Expr| {
        if !matches!(expr, ast::Expr::Function(call) if call.name.to_string().eq_ignore_ascii_case("unnest")) {
            return ControlFlow::Continue(());
        }
        let (mut name, text) = (expr.clone(), expr.to_string());
        let _ = visit_expressions_mut(&mut name, |part| {
            if let ast::Expr::Cast { expr: inner, .. } | ast::Expr::Nested(inner) = part {
                *part = (**inner).clone();
            }
            ControlFlow::<()>::Continue(())
        });
        match by_name.insert(name.to_string(), text.clone()) {
            Some(other) if other != text => ControlFlow::Break(()),
            _ => ControlFlow::Continue(()),
        }
    };
    ast::visit_expressions(query, visit).is_break()
}

pub(super) fn wrap(query: &mut ast::Statement) {
    let _ = visit_expressions_mut(query, |expr| {
        match expr {
            ast::Expr::Cast { kind, data_type, .. } => {
                let before = if matches!(kind, CastKind::TryCast | CastKind::SafeCast) { "TRY_CAST(" } else { "CAST(" };
                let after = format!(" AS {data_type})");
                wrap_one(before, expr, &after);
            }
            ast::Expr::BinaryOp { left, right, .. } => {
                for operand in [left, right] {
                    if matches!(&**operand, ast::Expr::Nested(inner) if matches!(**inner, ast::Expr::BinaryOp { .. })) {
                        wrap_one("(", operand, ")");
                    }
                }
            }
            _ => {}
        }
        ControlFlow::<()>::Continue(())
    });
}

fn wrap_one(before: &str, expr: &mut ast::Expr, after: &str) {
    let parsed = Parser::new(&GenericDialect).try_with_sql(&format!("{NAME}()")).and_then(|mut sql| sql.parse_expr());
    let Ok(ast::Expr::Function(mut call)) = parsed else { return };
    let FunctionArguments::List(list) = &mut call.args else { return };
    let text = |text: &str| ast::Expr::value(ast::Value::SingleQuotedString(text.to_owned()));
    let arguments = [text(before), std::mem::replace(expr, text("")), text(after)];
    list.args = arguments.map(|argument| FunctionArg::Unnamed(ast::FunctionArgExpr::Expr(argument))).into();
    *expr = ast::Expr::Function(call);
}

/// Removes the calls, and keeps the names that they gave.
pub(super) fn unwrap(plan: LogicalPlan) -> SqlResult<LogicalPlan> {
    let unwrap_one = |expr: Expr| match expr {
        Expr::ScalarFunction(mut call) if call.name() == NAME => Ok(Transformed::yes(call.args.swap_remove(1))),
        other => Ok(Transformed::no(other)),
    };
    plan.transform_up_with_subqueries(|node| rewrite_keeping_names(node, |expr| expr.transform_up(unwrap_one))).data()
}

pub(super) fn function() -> ScalarUDF {
    Named(Signature::any(3, Volatility::Immutable)).into()
}

/// Takes the text before a value's name, the value, and the text after.
#[derive(Debug, PartialEq, Eq, Hash)]
struct Named(Signature);

impl ScalarUDFImpl for Named {
    fn name(&self) -> &str {
        NAME
    }

    fn schema_name(&self, arguments: &[Expr]) -> SqlResult<String> {
        let [before, value, after] = arguments else { return internal_err!("{NAME} takes three arguments") };
        let text = |text| literal_text(text).unwrap_or_default();
        Ok(format!("{}{}{}", text(before), value.schema_name(), text(after)))
    }

    fn signature(&self) -> &Signature {
        &self.0
    }

    fn return_type(&self, arguments: &[DataType]) -> SqlResult<DataType> {
        Ok(arguments[1].clone())
    }

    fn return_field_from_args(&self, arguments: ReturnFieldArgs) -> SqlResult<FieldRef> {
        Ok(arguments.arg_fields[1].clone())
    }

    fn invoke_with_args(&self, mut call: ScalarFunctionArgs) -> SqlResult<ColumnarValue> {
        Ok(call.args.swap_remove(1))
    }
}
