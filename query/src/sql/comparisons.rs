//! The sides of comparisons, and the text among them that coercion would round.

use arrow::datatypes::DataType;
use datafusion::common::tree_node::{TreeNode, TreeNodeRecursion};
use datafusion::logical_expr::utils::merge_schema;
use datafusion::logical_expr::{Expr, ExprSchemable, LogicalPlan};

use super::digits::Number;
use crate::error::{SqlResult, refusal};
use crate::exprs::operands;

/// None, unless `expr` is a comparison.
pub(super) fn sides(expr: &Expr) -> Vec<&Expr> {
    match expr {
        Expr::BinaryExpr(binary) if binary.op.negate().is_some() => operands(expr),
        Expr::Between(_) | Expr::InList(_) => operands(expr),
        Expr::ScalarFunction(call) if call.name() == "nullif" => operands(expr),
        Expr::Case(case) if case.expr.is_some() => {
            case.expr.iter().chain(case.when_then_expr.iter().map(|(when, _)| when)).map(AsRef::as_ref).collect()
        }
        _ => Vec::new(),
    }
}

/// Refuses a quoted number that would be rounded to a DECIMAL's places. `plan` has not been coerced yet.
pub(super) fn check_quoted_numbers(plan: &LogicalPlan) -> SqlResult<()> {
    let check = |expr: &Expr, node: &LogicalPlan| {
        let sides = sides(expr);
        let texts = sides.iter().filter_map(|side| side.as_literal()?.try_as_str()?);
        let places = texts.filter_map(|text| Some((Number::parse(text.trim())?.scale, text)));
        let Some((places, text)) = places.max() else { return Ok(TreeNodeRecursion::Continue) };
        let schema = merge_schema(&node.inputs());
        let scales = sides.iter().filter_map(|side| match side.get_type(&schema).ok()? {
            DataType::Decimal128(_, scale) | DataType::Decimal256(_, scale) => Some(i16::from(scale)),
            _ => None,
        });
        match scales.max() {
            Some(scale) if scale < places.into() => Err(refusal(
                text,
                format!(
                    "the text '{text}' would be rounded to the {scale} places of the DECIMAL that it is compared with"
                ),
                format!("write {text} without quotes"),
            )),
            _ => Ok(TreeNodeRecursion::Continue),
        }
    };
    plan.apply_with_subqueries(|node| node.apply_expressions(|expr| expr.apply(|part| check(part, node)))).map(drop)
}
