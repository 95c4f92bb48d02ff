//! The parts of an expression that can be computed exactly, as formulas.

use std::sync::Arc;

use arrow::datatypes::{DECIMAL256_MAX_PRECISION, DataType};
use datafusion::common::ScalarValue;
use datafusion::common::tree_node::TreeNode;
use datafusion::functions::{core, math};
use datafusion::logical_expr::expr::ScalarFunction;
use datafusion::logical_expr::{Case, Cast, Expr, ExprSchemable, Operator, ScalarUDF, lit};

use super::digits::Literals;
use super::exactness::Exact;
use super::facts::{Fact, InputFacts};
use super::leaf::Leaf;
use crate::functions::exact::{self, ExactStep, Output};
use crate::functions::fraction::Rounding;

/// Names the target of a cast to DOUBLE that the user wrote. It asks for floating point, and coercion's casts do not.
pub(super) const WRITTEN_DOUBLE: &str = "DOUBLE";
/// Names the target of a cast to DECIMAL that the user wrote. It asks for rounding, and coercion's casts only widen.
pub(super) const WRITTEN_DECIMAL: &str = "DECIMAL";

impl Fact for Exact {
    fn of_leaf(leaf: &Leaf, column: usize) -> Option<Self> {
        *leaf.exact.get(column)?
    }

    fn derive(expr: &Expr, inputs: &InputFacts<Self>) -> Option<Self> {
        let (name, argument) = match expr {
            Expr::AggregateFunction(call) => (call.func.name(), call.params.args.first()?),
            Expr::WindowFunction(call) => (call.fun.name(), call.params.args.first()?),
            _ => return Some(Terms { inputs, literals: &Literals::default() }.of_double(expr)?.exact),
        };
        let exact = inputs.fact(argument)?;
        match name {
            "sum" => Some(Self { is_sum: true, ..exact }),
            "min" | "max" | "first_value" | "last_value" | "nth_value" => Some(exact),
            _ => None,
        }
    }

    fn unite(one: Option<Self>, other: Option<Self>) -> Option<Self> {
        Some(one?.or(other?))
    }
}

pub(super) struct Term {
    steps: Vec<ExactStep>,
    arguments: Vec<Expr>,
    pub exact: Exact,
}

impl Term {
    fn new(step: ExactStep, argument: Expr, exact: Exact) -> Self {
        Self { steps: vec![step], arguments: vec![argument], exact: Exact { is_sum: false, ..exact } }
    }

    fn number(argument: Expr, scale: u8, has_decimal: bool) -> Self {
        Self::new(ExactStep::Number, argument, Exact { scale: Some(scale), has_decimal, is_sum: false })
    }

    fn then(mut self, step: ExactStep) -> Self {
        self.steps.push(step);
        self
    }

    fn with(mut self, step: ExactStep, right: Self) -> Self {
        let scales = self.exact.scale.zip(right.exact.scale);
        self.exact = self.exact.or(right.exact);
        self.exact.scale = match step {
            ExactStep::Binary(Operator::Divide) | ExactStep::OfDecimals(Operator::Divide) => None,
            ExactStep::Binary(Operator::Multiply) => {
                scales.map(|(left, right)| left + right).filter(|&scale| scale <= DECIMAL256_MAX_PRECISION)
            }
            _ => self.exact.scale,
        };
        self.steps.extend(right.steps);
        self.arguments.extend(right.arguments);
        self.then(step)
    }

    /// Whether floating point would start with an error, as it does with 0.57 and does not with 1000.0.
    pub fn has_inexact_literal(&self) -> bool {
        let has_places = |part: &Expr| Ok(matches!(part, Expr::Literal(ScalarValue::Decimal256(_, _, 1..), _)));
        self.steps.iter().any(|step| matches!(step, ExactStep::Double(Some(1..))))
            || self.arguments.iter().any(|argument| argument.exists(has_places).unwrap_or(false))
    }

    pub fn ends_in_rounding(&self) -> bool {
        matches!(self.steps.last(), Some(ExactStep::Round(_)))
    }

    pub fn into_call(self, output: Output) -> Expr {
        exact::call(self.steps, self.arguments, output)
    }
}

pub(super) struct Terms<'a> {
    pub inputs: &'a InputFacts<Exact>,
    pub literals: &'a Literals,
}

/// Gives the term of an operand.
type Reader<T> = fn(&T, &Expr) -> Option<Term>;

impl Terms<'_> {
    /// `None` unless `expr` is a DOUBLE that is made of decimals, integers and literals.
    pub fn of_double(&self, expr: &Expr) -> Option<Term> {
        match expr {
            &Expr::Literal(ScalarValue::Float64(Some(double)), _) => {
                self.literals.written(double).map(|number| Term::number(lit(number.value()), number.scale, false))
            }
            Expr::Cast(Cast { expr: number, field })
                if field.data_type() == &DataType::Float64 && field.name() != WRITTEN_DOUBLE =>
            {
                self.of_number(number)
            }
            Expr::Column(_) | Expr::ScalarSubquery(_) => {
                self.inputs.fact(expr).map(|exact| Term::new(ExactStep::Double(exact.scale), expr.clone(), exact))
            }
            Expr::Negative(operand) => Some(self.of_double(operand)?.then(ExactStep::Negate)),
            Expr::BinaryExpr(binary) if binary.op.is_numerical_operators() => {
                Some(self.of_double(&binary.left)?.with(ExactStep::Binary(binary.op), self.of_double(&binary.right)?))
            }
            Expr::Case(case) => self.of_case(case, Self::of_double),
            Expr::ScalarFunction(call) => self.of_call(call, Self::of_double),
            _ => None,
        }
    }

    /// The term of an integer or a DECIMAL. It takes in the quotients of DECIMALs, which Arrow would cut short.
    pub fn of_number(&self, expr: &Expr) -> Option<Term> {
        let scale = match expr.get_type(&self.inputs.schema).ok()? {
            DataType::Decimal128(_, scale) | DataType::Decimal256(_, scale) => u8::try_from(scale).ok()?,
            other => return (other.is_integer() || other.is_null()).then(|| Term::number(expr.clone(), 0, false)),
        };
        match expr {
            Expr::Negative(operand) if has_quotient(operand) => Some(self.of_number(operand)?.then(ExactStep::Negate)),
            Expr::BinaryExpr(binary) if has_quotient(expr) => {
                let divides = matches!(binary.op, Operator::Divide | Operator::Modulo);
                let step = if divides { ExactStep::OfDecimals(binary.op) } else { ExactStep::Binary(binary.op) };
                Some(self.of_number(&binary.left)?.with(step, self.of_number(&binary.right)?))
            }
            Expr::Case(case) if has_quotient(expr) => self.of_case(case, Self::of_choice),
            Expr::ScalarFunction(call) if has_quotient(expr) => match step_of(&call.func) {
                Some(ExactStep::Abs | ExactStep::Round(_)) => self.of_call(call, Self::of_number),
                _ => self.of_call(call, Self::of_choice),
            },
            _ => Some(Term::number(expr.clone(), scale, true)),
        }
    }

    /// The term of one of several DECIMALs that coercion has widened to one type.
    fn of_choice(&self, expr: &Expr) -> Option<Term> {
        let scale = |expr: &Expr| scale_of(&expr.get_type(&self.inputs.schema).ok()?);
        match expr {
            Expr::Cast(cast)
                if cast.field.name() != WRITTEN_DECIMAL
                    && scale(&cast.expr).is_some_and(|own| Some(own) <= scale(expr)) =>
            {
                self.of_number(&cast.expr)
            }
            _ => self.of_number(expr),
        }
    }

    /// The terms of `exprs`, and what holds for all of them.
    pub fn of_all<'e>(
        &self,
        exprs: impl IntoIterator<Item = &'e Expr>,
        read: Reader<Self>,
    ) -> Option<(Vec<Term>, Exact)> {
        let terms = exprs.into_iter().map(|expr| read(self, expr)).collect::<Option<Vec<_>>>()?;
        let exact = terms.iter().map(|term| term.exact).reduce(Exact::or)?;
        Some((terms, exact))
    }

    /// The CASE stays, so that a result is computed only for the rows that take it.
    fn of_case(&self, case: &Case, read: Reader<Self>) -> Option<Term> {
        let results = case.when_then_expr.iter().map(|(_, then)| then).chain(&case.else_expr);
        let (terms, exact) = self.of_all(results.map(AsRef::as_ref), read)?;
        let mut case = case.clone();
        let results = case.when_then_expr.iter_mut().map(|(_, then)| then).chain(&mut case.else_expr);
        results.zip(terms).for_each(|(result, term)| **result = term.into_call(Output::Fraction));
        Some(Term::new(ExactStep::Number, Expr::Case(case), exact))
    }

    fn of_call(&self, ScalarFunction { func, args }: &ScalarFunction, read: Reader<Self>) -> Option<Term> {
        if is_coalesce(func) {
            let (terms, exact) = self.of_all(args, read)?;
            let fractions = terms.into_iter().map(|term| term.into_call(Output::Fraction));
            return Some(Term::new(ExactStep::Number, core::coalesce().call(fractions.collect()), exact));
        }
        match step_of(func)? {
            ExactStep::Abs => Some(read(self, args.first()?)?.then(ExactStep::Abs)),
            step @ ExactStep::Round(_) => {
                let places = args.get(1).cloned().unwrap_or(lit(0));
                let mut term = read(self, args.first()?)?.with(step, self.of_number(&places)?);
                term.exact.scale = term.exact.scale.into_iter().chain(constant_places(&places)).min();
                Some(term)
            }
            step => self.of_all(args, read)?.0.into_iter().reduce(|all, term| all.with(step, term)),
        }
    }
}

/// Not by name, because a program may have registered a function under a built-in's.
fn step_of(function: &Arc<ScalarUDF>) -> Option<ExactStep> {
    let steps = [
        (math::abs(), ExactStep::Abs),
        (math::round(), ExactStep::Round(Rounding::HalfAwayFromZero)),
        (math::trunc(), ExactStep::Round(Rounding::TowardZero)),
        (math::floor(), ExactStep::Round(Rounding::Floor)),
        (math::ceil(), ExactStep::Round(Rounding::Ceiling)),
        (core::nullif(), ExactStep::NullIf),
        (core::greatest(), ExactStep::Greatest),
        (core::least(), ExactStep::Least),
    ];
    steps.into_iter().find(|(built_in, _)| built_in == function).map(|(_, step)| step)
}

fn is_coalesce(function: &Arc<ScalarUDF>) -> bool {
    [core::coalesce(), core::nvl()].contains(function)
}

pub(super) fn scale_of(decimal: &DataType) -> Option<u8> {
    match *decimal {
        DataType::Decimal128(_, scale) | DataType::Decimal256(_, scale) => u8::try_from(scale).ok(),
        _ => None,
    }
}

/// Whether `expr` is a quotient, or a formula with one.
pub(super) fn has_quotient(expr: &Expr) -> bool {
    let is_in_choice = |choice: &Expr| match choice {
        Expr::Cast(cast) if cast.field.name() != WRITTEN_DECIMAL => has_quotient(&cast.expr),
        _ => has_quotient(choice),
    };
    match expr {
        Expr::BinaryExpr(binary) if binary.op.is_numerical_operators() => {
            binary.op == Operator::Divide || has_quotient(&binary.left) || has_quotient(&binary.right)
        }
        Expr::Negative(operand) => has_quotient(operand),
        Expr::Case(case) => {
            case.when_then_expr.iter().map(|(_, then)| then).chain(&case.else_expr).any(|then| is_in_choice(then))
        }
        Expr::ScalarFunction(call) if is_coalesce(&call.func) || step_of(&call.func).is_some() => {
            call.args.iter().any(is_in_choice)
        }
        _ => false,
    }
}

fn constant_places(places: &Expr) -> Option<u8> {
    match places {
        Expr::Cast(cast) => constant_places(&cast.expr),
        _ => match places.as_literal()?.cast_to(&DataType::UInt8).ok()? {
            ScalarValue::UInt8(places) => places.filter(|&places| places <= DECIMAL256_MAX_PRECISION),
            _ => None,
        },
    }
}
