//! A literal that meets a DECIMAL is exact.
//!
//! DataFusion types `price * 1.1` as a DOUBLE, and sinks and state hold it as one, so the type stays. What changes is
//! the way to the value: it is computed in decimals, and becomes the nearest DOUBLE only where one is needed. That
//! happens after a plan is cut, so it has no bearing on what state means.

use arrow::datatypes::DataType;
use datafusion::common::ScalarValue;
use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode, TreeNodeRecursion};
use datafusion::functions::math::expr_fn::round;
use datafusion::logical_expr::{
    Case, Cast, Expr, ExprSchemable, LogicalPlan, Operator, TryCast, binary_expr, cast, lit,
};

use super::digits::{Digits, Literals, Number, PLACES_OF_DIVISION};
use super::exprs::{operands, rewrite_keeping_names, with_operands};
use super::facts::{Fact, Inputs};
use super::leaf::Leaf;
use crate::error::{SqlResult, refusal};

/// Names the target of a cast to DOUBLE that the user wrote. It asks for floating point, and coercion's casts do not.
pub(super) const WRITTEN_DOUBLE: &str = "DOUBLE";
/// The digits that a sum may have beyond those of its terms.
const DIGITS_OF_A_SUM: u8 = 19;
/// With more places than this, a sum's rounding errors are rarely beyond the last one.
const MAX_ROUNDED_SCALE: u8 = 9;

/// Of a DOUBLE that stands for a decimal number.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Exact {
    digits: Digits,
    /// Otherwise it is made of literals and integers alone, and is exact only once it meets a DECIMAL.
    has_decimal: bool,
    /// It was added up in floating point, and may be off in places that its terms do not have.
    is_sum: bool,
}

impl Exact {
    fn with(self, other: Self, digits: Option<Digits>) -> Option<Self> {
        Some(Self { digits: digits?, has_decimal: self.has_decimal || other.has_decimal, is_sum: false })
    }

    fn or(self, other: Self) -> Option<Self> {
        self.with(other, self.digits.or(other.digits))
    }

    fn data_type(self) -> DataType {
        self.digits.data_type(self.digits.is_wide())
    }
}

impl Fact for Exact {
    fn of_leaf(leaf: &Leaf, column: usize) -> Option<Self> {
        *leaf.exact.get(column)?
    }

    fn derive(expr: &Expr, inputs: &Inputs<Self>) -> Option<Self> {
        let (name, argument) = match expr {
            Expr::AggregateFunction(call) => (call.func.name(), call.params.args.first()?),
            Expr::WindowFunction(call) => (call.fun.name(), call.params.args.first()?),
            _ => return Some(Decimals { inputs, literals: &Literals::default() }.term(expr)?.exact),
        };
        let exact = inputs.fact(argument)?;
        match name {
            "sum" => {
                let digits = Digits::new(exact.digits.whole + DIGITS_OF_A_SUM, exact.digits.scale)?;
                Some(Self { digits, is_sum: true, ..exact })
            }
            "min" | "max" | "first_value" | "last_value" | "nth_value" => Some(exact),
            _ => None,
        }
    }

    fn unite(one: Option<Self>, other: Option<Self>) -> Option<Self> {
        one?.or(other?)
    }
}

pub(crate) fn make_exact(plan: LogicalPlan, literals: &Literals) -> SqlResult<LogicalPlan> {
    if literals.is_empty() {
        return Ok(plan);
    }
    // From the top, so that each node sees its inputs as they were written.
    let rewrite = |node: LogicalPlan| {
        let decimals = Decimals { inputs: &Inputs::of(&node), literals };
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

/// An expression of type [`Exact::data_type`], in place of a DOUBLE.
struct Term {
    expr: Expr,
    exact: Exact,
}

impl Term {
    fn new(expr: Expr, exact: Exact) -> Self {
        Self { expr: cast(expr, exact.data_type()), exact }
    }

    fn plain(expr: Expr, digits: Digits, has_decimal: bool) -> Self {
        Self::new(expr, Exact { digits, has_decimal, is_sum: false })
    }
}

struct Decimals<'a> {
    inputs: &'a Inputs<Exact>,
    literals: &'a Literals,
}

impl Decimals<'_> {
    fn rounded_sum(&self, expr: &Expr) -> Option<Expr> {
        match expr {
            Expr::Alias(alias) => self.rounded_sum(&alias.expr),
            Expr::Column(_) => {
                let Exact { digits, has_decimal, is_sum } = self.inputs.fact(expr)?;
                let is_rounded = has_decimal && is_sum && digits.scale <= MAX_ROUNDED_SCALE;
                is_rounded.then(|| round(vec![expr.clone(), lit(i32::from(digits.scale))]))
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
        let Some(exact) = self.in_decimals(&expr) else { return Ok(Transformed::no(expr)) };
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

    /// The same value with the same type, if a literal or an exact column meets a DECIMAL in `expr`.
    fn in_decimals(&self, expr: &Expr) -> Option<Expr> {
        match expr {
            Expr::Cast(Cast { expr: double, field }) | Expr::TryCast(TryCast { expr: double, field }) => {
                let (term, target) = (self.term(double)?, field.data_type());
                // A division by zero gives no DOUBLE that can be cast, which TRY_CAST is there to forgive.
                let may_fail = matches!(expr, Expr::TryCast(_)) && divides_by_a_column(double);
                let is_wanted = target.is_decimal() || (target.is_integer() && term.exact.has_decimal);
                with_operands(expr, [term.expr]).ok().filter(|_| is_wanted && !may_fail)
            }
            Expr::BinaryExpr(binary) if !binary.op.is_numerical_operators() => self.comparison(expr),
            Expr::Between(_) | Expr::InList(_) => self.comparison(expr),
            Expr::BinaryExpr(_) | Expr::ScalarFunction(_) | Expr::Case(_) => {
                let term = self.term(expr).filter(|term| term.exact.has_decimal)?;
                Some(cast(term.expr, DataType::Float64))
            }
            _ => None,
        }
    }

    fn comparison(&self, expr: &Expr) -> Option<Expr> {
        let (alike, exact) = self.alike(operands(expr))?;
        with_operands(expr, alike).ok().filter(|_| exact.has_decimal)
    }

    /// All as decimals of one type.
    fn alike(&self, exprs: Vec<&Expr>) -> Option<(Vec<Expr>, Exact)> {
        let terms = exprs.into_iter().map(|expr| self.term(expr)).collect::<Option<Vec<_>>>()?;
        let exact = terms.iter().try_fold(terms.first()?.exact, |all, term| all.or(term.exact))?;
        Some((terms.into_iter().map(|term| cast(term.expr, exact.data_type())).collect(), exact))
    }

    /// `None` unless `expr` is a DOUBLE that is made of decimals, integers and literals.
    fn term(&self, expr: &Expr) -> Option<Term> {
        match expr {
            &Expr::Literal(ScalarValue::Float64(Some(double)), _) => {
                self.literals.written(double).map(|number| Term::plain(lit(number.value()), number.digits, false))
            }
            Expr::Cast(Cast { expr: number, field })
                if field.data_type() == &DataType::Float64 && field.name() != WRITTEN_DOUBLE =>
            {
                let data_type = number.get_type(&self.inputs.schema).ok()?;
                let digits = match &**number {
                    Expr::Literal(ScalarValue::Null, _) => Digits::new(1, 0),
                    Expr::Literal(ScalarValue::Int64(Some(integer)), _) => {
                        Number::parse(&integer.to_string()).map(|number| number.digits)
                    }
                    _ => Digits::of_type(&data_type),
                };
                Some(Term::plain((**number).clone(), digits?, data_type.is_decimal()))
            }
            Expr::Column(_) | Expr::ScalarSubquery(_) => {
                let exact = self.inputs.fact(expr)?;
                // A DOUBLE's text is the shortest number that reads as it. That may have been rounded up to a power of 10.
                let digits = Digits::new(exact.digits.whole + 1, exact.digits.scale)?;
                Some(Term::plain(cast(expr.clone(), DataType::Utf8), digits, exact.has_decimal))
            }
            Expr::Negative(operand) => self.term(operand).map(|term| Term::new(-term.expr, term.exact)),
            Expr::BinaryExpr(binary) if binary.op.is_numerical_operators() => {
                arithmetic(self.term(&binary.left)?, binary.op, self.term(&binary.right)?)
            }
            Expr::Case(case) => self.case(case),
            Expr::ScalarFunction(call) => match call.name() {
                "abs" | "coalesce" | "nvl" | "nullif" | "greatest" | "least" => {
                    let (alike, exact) = self.alike(operands(expr))?;
                    self.call(expr, alike, exact)
                }
                "round" | "trunc" | "ceil" | "floor" => {
                    let Term { expr: number, exact } = self.term(call.args.first()?)?;
                    let exact = exact.with(exact, Digits::new(exact.digits.whole + 1, exact.digits.scale))?;
                    self.call(expr, vec![cast(number, exact.data_type())], exact)
                }
                _ => None,
            },
            _ => None,
        }
    }

    fn case(&self, case: &Case) -> Option<Term> {
        let results = case.when_then_expr.iter().map(|(_, then)| then).chain(&case.else_expr);
        let (alike, exact) = self.alike(results.map(AsRef::as_ref).collect())?;
        let mut case = case.clone();
        let results = case.when_then_expr.iter_mut().map(|(_, then)| then).chain(&mut case.else_expr);
        results.zip(alike).for_each(|(result, decimal)| **result = decimal);
        Some(Term::new(Expr::Case(case), exact))
    }

    /// A program may have registered a function under a built-in's name that takes no decimals.
    fn call(&self, call: &Expr, decimals: Vec<Expr>, exact: Exact) -> Option<Term> {
        let call = with_operands(call, decimals).ok()?;
        call.get_type(&self.inputs.schema).ok()?.is_decimal().then(|| Term::new(call, exact))
    }
}

fn arithmetic(left: Term, operator: Operator, right: Term) -> Option<Term> {
    let (mut left_digits, right_digits) = (left.exact.digits, right.exact.digits);
    let exact = left.exact.with(right.exact, left_digits.after(operator, right_digits))?;
    if operator == Operator::Divide {
        left_digits.scale = exact.digits.scale - PLACES_OF_DIVISION;
    }
    let is_wide = exact.digits.is_wide() || right_digits.is_wide();
    let (left, right) =
        (cast(left.expr, left_digits.data_type(is_wide)), cast(right.expr, right_digits.data_type(is_wide)));
    Some(Term::new(binary_expr(left, operator, right), exact))
}

fn divides_by_a_column(expr: &Expr) -> bool {
    let divides = |part: &Expr| match part {
        Expr::BinaryExpr(binary) => {
            matches!(binary.op, Operator::Divide | Operator::Modulo) && binary.right.any_column_refs()
        }
        _ => false,
    };
    expr.exists(|part| Ok(divides(part))).unwrap_or(true)
}
