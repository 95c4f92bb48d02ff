//! A literal that meets a DECIMAL is exact.
//!
//! DataFusion types `price * 1.1` as a DOUBLE, and sinks and state hold it as one, so the type stays. What changes is
//! the way to the value: it is computed in fractions, and becomes the nearest DOUBLE only where one is needed. That
//! happens after a plan is cut, so it has no bearing on what state means.

use datafusion::common::ScalarValue;
use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode, TreeNodeRecursion};
use datafusion::functions::math::expr_fn::round;
use datafusion::logical_expr::{Cast, Expr, ExprSchemable, LogicalPlan, TryCast, cast, lit};

use super::digits::Literals;
use super::exactness::Exact;
use super::facts::InputFacts;
use super::flow::{any_expr, any_node};
use super::terms::{Terms, has_quotient, scale_of};
use crate::error::{SqlResult, refusal};
use crate::exprs::{operands, rewrite_keeping_names, with_operands};
use crate::functions::exact::{NotFinite, Output};
use crate::functions::fraction::Rounding;

/// With more places than this, a sum's rounding errors are rarely beyond the last one.
const MAX_ROUNDED_SCALE: u8 = 9;
/// The places to which quotients are compared. Each side is computed alone, so that a join on them can use an index.
const MAX_COMPARED_SCALE: u8 = 36;

pub(crate) fn make_exact(plan: LogicalPlan, literals: &Literals) -> SqlResult<LogicalPlan> {
    if literals.is_empty() && !any_node(&plan, |node| any_expr(node, has_quotient)) {
        return Ok(plan);
    }
    // From the top, so that each node sees its inputs as they were written.
    let rewrite = |node: LogicalPlan| {
        let decimals = Decimals { inputs: &InputFacts::of(&node), literals };
        let is_projection = matches!(node, LogicalPlan::Projection(_));
        rewrite_keeping_names(node, |expr| match decimals.rounded_sum(&expr).filter(|_| is_projection) {
            Some(rounded) => Ok(Transformed::yes(rounded)),
            None => expr
                .transform_up(|part| Ok(decimals.uncast(part)))?
                .transform_data(|expr| expr.transform_down(|part| decimals.rewrite(part))),
        })
    };
    plan.transform_down_with_subqueries(rewrite).data()
}

struct Decimals<'a> {
    inputs: &'a InputFacts<Exact>,
    literals: &'a Literals,
}

impl Decimals<'_> {
    fn rounded_sum(&self, expr: &Expr) -> Option<Expr> {
        match expr {
            Expr::Alias(alias) => self.rounded_sum(&alias.expr),
            Expr::Column(_) => {
                let Exact { scale, has_decimal, is_sum } = self.inputs.fact(expr)?;
                let scale = scale.filter(|&scale| has_decimal && is_sum && scale <= MAX_ROUNDED_SCALE)?;
                Some(round(vec![expr.clone(), lit(i32::from(scale))]))
            }
            _ => None,
        }
    }

    /// Coercion casts a function's literal arguments at once, with a DOUBLE's errors. This puts the cast back.
    fn uncast(&self, expr: Expr) -> Transformed<Expr> {
        let decimal = expr.as_literal().filter(|value| value.data_type().is_decimal());
        match decimal.and_then(|decimal| Some((self.literals.behind(decimal)?, decimal.data_type()))) {
            Some((double, data_type)) => Transformed::yes(cast(lit(double), data_type)),
            None => Transformed::no(expr),
        }
    }

    fn rewrite(&self, expr: Expr) -> SqlResult<Transformed<Expr>> {
        let Some(exact) = self.in_fractions(&expr) else { return Ok(Transformed::no(expr)) };
        expr.apply(|part| match part {
            &Expr::Literal(ScalarValue::Float64(Some(double)), _) if self.literals.is_ambiguous(double) => {
                Err(refusal(
                    "",
                    format!("two numbers near {double} differ only in digits that a DOUBLE does not have"),
                    "write each as a DECIMAL, as in CAST('0.123456789012345678' AS DECIMAL(38,18))",
                ))
            }
            _ => Ok(TreeNodeRecursion::Continue),
        })?;
        Ok(Transformed::yes(exact))
    }

    /// The exact value with the same type, if a literal or an exact column meets a DECIMAL in `expr` or is rounded, or
    /// if it has a quotient of DECIMALs.
    fn in_fractions(&self, expr: &Expr) -> Option<Expr> {
        let terms = Terms { inputs: self.inputs, literals: self.literals };
        match expr {
            Expr::Cast(Cast { expr: double, field }) | Expr::TryCast(TryCast { expr: double, field }) => {
                let quotient = || terms.of_number(double).filter(|term| term.exact.has_decimal && has_quotient(double));
                let term = terms.of_double(double).or_else(quotient)?;
                let (scale, rounding) = match field.data_type() {
                    target if target.is_integer() && (term.exact.has_decimal || term.has_inexact_literal()) => {
                        (0, Rounding::TowardZero)
                    }
                    target => (scale_of(target)?, Rounding::HalfAwayFromZero),
                };
                let not_finite = if matches!(expr, Expr::TryCast(_)) { NotFinite::Null } else { NotFinite::Fails };
                with_operands(expr, [term.into_call(Output::Decimal { scale, rounding, not_finite })]).ok()
            }
            Expr::BinaryExpr(binary) if !binary.op.is_numerical_operators() => comparison(&terms, expr),
            Expr::Between(_) | Expr::InList(_) => comparison(&terms, expr),
            Expr::BinaryExpr(_) | Expr::ScalarFunction(_) | Expr::Case(_) => match terms.of_double(expr) {
                Some(term) => (term.exact.has_decimal || (term.ends_in_rounding() && term.has_inexact_literal()))
                    .then(|| term.into_call(Output::Double)),
                None => dividing_last(&terms, expr),
            },
            _ => None,
        }
    }
}

fn comparison(terms: &Terms, expr: &Expr) -> Option<Expr> {
    let (sides, exact) = terms.of_all(operands(expr), Terms::of_double).filter(|(_, exact)| exact.has_decimal)?;
    let scale = exact.scale.unwrap_or(MAX_COMPARED_SCALE).min(MAX_COMPARED_SCALE);
    let output = Output::Decimal { scale, rounding: Rounding::Floor, not_finite: NotFinite::Extreme };
    with_operands(expr, sides.into_iter().map(|side| side.into_call(output))).ok()
}

/// A DECIMAL such as `price / 30 * 15`. It is rounded to its type's places, and only once.
fn dividing_last(terms: &Terms, expr: &Expr) -> Option<Expr> {
    if !has_quotient(expr) {
        return None;
    }
    let data_type = expr.get_type(&terms.inputs.schema).ok()?;
    let output = Output::Decimal {
        scale: scale_of(&data_type)?,
        rounding: Rounding::HalfAwayFromZero,
        not_finite: NotFinite::Fails,
    };
    Some(cast(terms.of_number(expr)?.into_call(output), data_type))
}
