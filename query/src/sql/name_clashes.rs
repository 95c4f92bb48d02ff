//! Tells apart calls that DataFusion gives one name, such as `sum(v)` and `sum(CAST(v AS DECIMAL(12,2)))`.
//!
//! DataFusion's names leave out casts and parentheses. While the query is planned, each of those is wrapped in a call
//! that shows in names.

use std::collections::HashMap;

use arrow::datatypes::{DataType, FieldRef};
use datafusion::common::internal_err;
use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode};
use datafusion::logical_expr::{
    ColumnarValue, Expr, LogicalPlan, ReturnFieldArgs, ScalarFunctionArgs, ScalarUDF, ScalarUDFImpl, Signature,
    Volatility,
};
use datafusion::sql::sqlparser::ast::{self, CastKind};
use tranche_syntax::nodes::{call, take, text};
use tranche_syntax::{SyntaxTree, SyntaxVisitor, rewritten};

use crate::error::SqlResult;
use crate::exprs::{literal_text, rewrite_keeping_names};

pub(super) const NAME: &str = "__named";

/// DataFusion refuses most calls that share a name, but it takes two of `unnest` for one.
pub(super) fn has_clashing_unnests(query: &mut SyntaxTree) -> SqlResult<bool> {
    let mut unnests = Unnests::default();
    query.walk(&mut unnests)?;
    Ok(unnests.has_clash)
}

#[derive(Default)]
struct Unnests {
    /// The text of each call, by that text without casts and parentheses.
    by_name: HashMap<String, String>,
    has_clash: bool,
}

impl SyntaxVisitor for Unnests {
    fn enter_expr(&mut self, expr: &ast::Expr) -> SqlResult<()> {
        if matches!(expr, ast::Expr::Function(call) if call.name.to_string().eq_ignore_ascii_case("unnest")) {
            let (name, text) = (rewritten(expr, &mut StripCasts)?.to_string(), expr.to_string());
            self.has_clash |= self.by_name.insert(name, text.clone()).is_some_and(|other| other != text);
        }
        Ok(())
    }
}

/// Removes casts and parentheses.
struct StripCasts;

impl SyntaxVisitor for StripCasts {
    fn leave_expr(&mut self, expr: &mut ast::Expr) -> SqlResult<()> {
        if let ast::Expr::Cast { expr: inner, .. } | ast::Expr::Nested(inner) = expr {
            *expr = std::mem::replace(inner, ast::Expr::value(ast::Value::Null));
        }
        Ok(())
    }
}

pub(super) fn wrap(query: &mut SyntaxTree) -> SqlResult<()> {
    query.walk(&mut WrapCasts)
}

/// Wraps casts and parentheses.
struct WrapCasts;

impl SyntaxVisitor for WrapCasts {
    fn leave_expr(&mut self, expr: &mut ast::Expr) -> SqlResult<()> {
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
        Ok(())
    }
}

fn wrap_one(before: &str, expr: &mut ast::Expr, after: &str) {
    *expr = call(NAME, vec![text(before), take(expr), text(after)]);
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
