//! Comparisons whose sides DataFusion would coerce to a type that cannot hold them.

use arrow::datatypes::{DataType, TimeUnit};
use datafusion::common::DFSchema;
use datafusion::common::tree_node::{Transformed, TreeNode, TreeNodeRecursion};
use datafusion::logical_expr::utils::merge_schema;
use datafusion::logical_expr::{Expr, ExprSchemable, LogicalPlan, cast};

use super::digits::Number;
use super::exprs::{literal_text, operands, with_operands};
use crate::error::{SqlResult, refusal};

/// None, unless `expr` is a comparison.
fn sides(expr: &Expr) -> Vec<&Expr> {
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

/// A TIMESTAMP is compared with a DATE or with text in nanoseconds, which end in 2262. This compares in microseconds,
/// where no side has more digits.
pub(super) fn in_microseconds(expr: Expr, schema: &DFSchema) -> SqlResult<Transformed<Expr>> {
    let coarser = |side: &Expr| {
        let Expr::Cast(side) = side else { return None };
        let DataType::Timestamp(TimeUnit::Nanosecond, zone) = side.field.data_type() else { return None };
        let fits = match side.expr.get_type(schema).ok()? {
            DataType::Timestamp(unit, _) => unit != TimeUnit::Nanosecond,
            DataType::Date32 | DataType::Null => true,
            _ => literal_text(&side.expr)?.split(|mark: char| !mark.is_ascii_digit()).all(|digits| digits.len() <= 6),
        };
        fits.then(|| cast((*side.expr).clone(), DataType::Timestamp(TimeUnit::Microsecond, zone.clone())))
    };
    expr.transform_up(|part| {
        let is_test = !matches!(part, Expr::ScalarFunction(_) | Expr::Case(_));
        match sides(&part).into_iter().map(coarser).collect::<Option<Vec<_>>>() {
            Some(sides) if is_test && !sides.is_empty() => with_operands(&part, sides).map(Transformed::yes),
            _ => Ok(Transformed::no(part)),
        }
    })
}
