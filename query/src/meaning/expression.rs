//! Expressions as text. The match is exhaustive, so that a new kind of expression has to be given a form.

use datafusion::common::Column;
use datafusion::logical_expr::expr::{
    AggregateFunction, BinaryExpr, Case, GroupingSet, Like, NullTreatment, SetQuantifier, Sort, WindowFunction,
};
use datafusion::logical_expr::{Expr, Operator, WindowFrameBound, WindowFrameUnits, WindowFunctionDefinition};

use super::literal;
use super::text::{Meaning, Text};
use super::types::field_type;
use crate::error::SqlResult;

const SUBQUERY: &str = "(<subquery>)";

type Columns<'a> = &'a mut dyn FnMut(&Column) -> Option<Meaning>;

/// `columns` gives the meaning of each column that `expr` reads.
pub(crate) fn meaning_of(expr: &Expr, columns: Columns) -> Meaning {
    let mut writer = Writer { text: Text::default(), columns: Some(columns) };
    writer.text = Text::with_precedence(writer.precedence(expr));
    writer.expr(expr).text_so_far()
}

/// `expr` with the query's own names for columns, its aliases and its literals' types.
pub(crate) fn as_written(expr: &Expr) -> SqlResult<String> {
    Writer { text: Text::default(), columns: None }.expr(expr).text_so_far().text()
}

struct Writer<'a> {
    text: Text,
    /// Absent for [`as_written`].
    columns: Option<Columns<'a>>,
}

impl Writer<'_> {
    fn text_so_far(&mut self) -> Meaning {
        std::mem::take(&mut self.text).into()
    }

    fn is_tracing(&self) -> bool {
        self.columns.is_some()
    }

    fn traced(&mut self, column: &Column) -> Option<Meaning> {
        self.columns.as_mut()?(column)
    }

    fn put(&mut self, text: &str) -> &mut Self {
        self.text.push(text);
        self
    }

    fn put_if(&mut self, condition: bool, text: &str) -> &mut Self {
        if condition { self.put(text) } else { self }
    }

    fn expr(&mut self, expr: &Expr) -> &mut Self {
        match expr {
            Expr::Alias(alias) if self.is_tracing() => self.expr(&alias.expr),
            Expr::Alias(alias) => self.expr(&alias.expr).put(" AS ").put(&alias.name),
            Expr::Column(column) => self.column(column),
            Expr::OuterReferenceColumn(_, column) => self.put("outer_ref(").name(column).put(")"),
            Expr::ScalarVariable(_, names) => self.put(&names.join(".")),
            Expr::Placeholder(placeholder) => self.put(&placeholder.id),
            Expr::Literal(value, _) if self.is_tracing() => self.put(&literal::quoted(value)),
            Expr::Literal(value, _) => self.put(&literal::typed(value)),
            Expr::BinaryExpr(binary) => self.binary(binary),
            Expr::Like(like) => self.like(like, if like.case_insensitive { " ILIKE " } else { " LIKE " }),
            Expr::SimilarTo(like) => self.like(like, " SIMILAR TO "),
            Expr::Not(operand) => self.put("NOT ").expr(operand),
            Expr::Negative(operand) => self.put("(- ").expr(operand).put(")"),
            Expr::IsNull(operand) => self.expr(operand).put(" IS NULL"),
            Expr::IsTrue(operand) => self.expr(operand).put(" IS TRUE"),
            Expr::IsFalse(operand) => self.expr(operand).put(" IS FALSE"),
            Expr::IsUnknown(operand) => self.expr(operand).put(" IS UNKNOWN"),
            Expr::IsNotNull(operand) => self.expr(operand).put(" IS NOT NULL"),
            Expr::IsNotTrue(operand) => self.expr(operand).put(" IS NOT TRUE"),
            Expr::IsNotFalse(operand) => self.expr(operand).put(" IS NOT FALSE"),
            Expr::IsNotUnknown(operand) => self.expr(operand).put(" IS NOT UNKNOWN"),
            Expr::Between(between) => {
                self.expr(&between.expr).put_if(between.negated, " NOT").put(" BETWEEN ");
                self.expr(&between.low).put(" AND ").expr(&between.high)
            }
            Expr::InList(test) => {
                self.expr(&test.expr).put_if(test.negated, " NOT").put(" IN ([").list(&test.list).put("])")
            }
            Expr::Case(case) => self.case(case),
            // Which of Arrow's kinds of text a string is coerced to has no bearing on its meaning.
            Expr::Cast(cast) if self.is_tracing() && cast.field.data_type().is_string() && is_text(&cast.expr) => {
                self.expr(&cast.expr)
            }
            Expr::Cast(cast) => self.put("CAST(").expr(&cast.expr).put(" AS ").put(&field_type(&cast.field)).put(")"),
            Expr::TryCast(cast) => {
                self.put("TRY_CAST(").expr(&cast.expr).put(" AS ").put(&field_type(&cast.field)).put(")")
            }
            Expr::ScalarFunction(call) => {
                self.call(&tranche_spark::typed_name(expr).unwrap_or(call.name().to_owned()), false, &call.args)
            }
            Expr::HigherOrderFunction(call) => self.call(call.name(), false, &call.args),
            Expr::Lambda(lambda) => self.put("(").put(&lambda.params.join(", ")).put(") -> ").expr(&lambda.body),
            Expr::LambdaVariable(variable) => self.put(&variable.name),
            Expr::AggregateFunction(call) => self.aggregate(call),
            Expr::WindowFunction(call) => self.over(call),
            Expr::Unnest(unnest) => self.put("UNNEST(").expr(&unnest.expr).put(")"),
            Expr::ScalarSubquery(_) => self.put(SUBQUERY),
            Expr::Exists(test) => self.put_if(test.negated, "NOT ").put("EXISTS ").put(SUBQUERY),
            Expr::InSubquery(test) => self.expr(&test.expr).put_if(test.negated, " NOT").put(" IN ").put(SUBQUERY),
            Expr::SetComparison(test) => {
                let quantifier = if test.quantifier == SetQuantifier::Any { " ANY " } else { " ALL " };
                self.expr(&test.expr).put(" ").put(operator(test.op).0).put(quantifier).put(SUBQUERY)
            }
            Expr::GroupingSet(GroupingSet::Rollup(keys)) => self.call("ROLLUP ", false, keys),
            Expr::GroupingSet(GroupingSet::Cube(keys)) => self.call("CUBE ", false, keys),
            Expr::GroupingSet(GroupingSet::GroupingSets(sets)) => {
                self.put("GROUPING SETS (").each(sets, |writer, keys| writer.call("", false, keys)).put(")")
            }
            #[expect(deprecated)]
            Expr::Wildcard { .. } => self.put("*"),
        }
    }

    fn column(&mut self, column: &Column) -> &mut Self {
        let Some(meaning) = self.traced(column) else { return self.name(column) };
        self.text.insert(&meaning);
        self
    }

    fn name(&mut self, column: &Column) -> &mut Self {
        for qualifier in column.relation.iter().flat_map(|relation| relation.to_vec()) {
            self.put(&qualifier).put(".");
        }
        self.put(&column.name)
    }

    fn each<T>(&mut self, items: &[T], write: impl for<'w> Fn(&'w mut Self, &T) -> &'w mut Self) -> &mut Self {
        for (place, item) in items.iter().enumerate() {
            write(self.put_if(place > 0, ", "), item);
        }
        self
    }

    fn list(&mut self, exprs: &[Expr]) -> &mut Self {
        self.each(exprs, Self::expr)
    }

    fn call(&mut self, name: &str, is_distinct: bool, arguments: &[Expr]) -> &mut Self {
        self.put(name).put("(").put_if(is_distinct, "DISTINCT ").list(arguments).put(")")
    }

    fn precedence(&mut self, expr: &Expr) -> Option<u8> {
        match expr {
            Expr::BinaryExpr(binary) => Some(operator(binary.op).1),
            Expr::Alias(alias) if self.is_tracing() => self.precedence(&alias.expr),
            Expr::Column(column) => self.traced(column)?.precedence(),
            _ => None,
        }
    }

    fn binary(&mut self, binary: &BinaryExpr) -> &mut Self {
        let (symbol, precedence) = operator(binary.op);
        self.operand(&binary.left, precedence).put(" ").put(symbol).put(" ").operand(&binary.right, precedence)
    }

    fn operand(&mut self, operand: &Expr, outer: u8) -> &mut Self {
        let is_looser = self.precedence(operand).is_some_and(|inner| inner < outer);
        self.put_if(is_looser, "(").expr(operand).put_if(is_looser, ")")
    }

    fn like(&mut self, like: &Like, keyword: &str) -> &mut Self {
        let escape = like.escape_char.map(|escape| format!(" ESCAPE '{escape}'")).unwrap_or_default();
        self.expr(&like.expr).put_if(like.negated, " NOT").put(keyword).expr(&like.pattern).put(&escape)
    }

    fn case(&mut self, case: &Case) -> &mut Self {
        self.put("CASE ");
        if let Some(subject) = &case.expr {
            self.expr(subject).put(" ");
        }
        for (when, then) in &case.when_then_expr {
            self.put("WHEN ").expr(when).put(" THEN ").expr(then).put(" ");
        }
        if let Some(otherwise) = &case.else_expr {
            self.put("ELSE ").expr(otherwise).put(" ");
        }
        self.put("END")
    }

    fn aggregate(&mut self, AggregateFunction { func, params }: &AggregateFunction) -> &mut Self {
        self.call(func.name(), params.distinct, &params.args).put_if(params.null_treatment.is_some(), " ");
        self.nulls(params.null_treatment).filter(params.filter.as_deref()).order(&params.order_by)
    }

    fn over(&mut self, WindowFunction { fun, params }: &WindowFunction) -> &mut Self {
        let is_aggregate = matches!(fun, WindowFunctionDefinition::AggregateUDF(_));
        self.call(fun.name(), params.distinct, &params.args);
        self.put_if(is_aggregate && params.null_treatment.is_some(), " ").nulls(params.null_treatment);
        self.filter(params.filter.as_deref());
        if !params.partition_by.is_empty() {
            self.put(" PARTITION BY [").list(&params.partition_by).put("]");
        }
        let frame = &params.window_frame;
        self.order(&params.order_by).put(match frame.units {
            WindowFrameUnits::Rows => " ROWS",
            WindowFrameUnits::Range => " RANGE",
            WindowFrameUnits::Groups => " GROUPS",
        });
        self.put(" BETWEEN ").bound(&frame.start_bound).put(" AND ").bound(&frame.end_bound)
    }

    fn bound(&mut self, bound: &WindowFrameBound) -> &mut Self {
        let (distance, side) = match bound {
            WindowFrameBound::CurrentRow => return self.put("CURRENT ROW"),
            WindowFrameBound::Preceding(distance) => (distance, " PRECEDING"),
            WindowFrameBound::Following(distance) => (distance, " FOLLOWING"),
        };
        self.put(&if distance.is_null() { "UNBOUNDED".to_owned() } else { literal::bare(distance) }).put(side)
    }

    fn nulls(&mut self, treatment: Option<NullTreatment>) -> &mut Self {
        match treatment {
            None => self,
            Some(NullTreatment::IgnoreNulls) => self.put("IGNORE NULLS"),
            Some(NullTreatment::RespectNulls) => self.put("RESPECT NULLS"),
        }
    }

    fn filter(&mut self, filter: Option<&Expr>) -> &mut Self {
        let Some(filter) = filter else { return self };
        self.put(" FILTER (WHERE ").expr(filter).put(")")
    }

    fn order(&mut self, sorts: &[Sort]) -> &mut Self {
        if sorts.is_empty() { self } else { self.put(" ORDER BY [").each(sorts, Self::sort).put("]") }
    }

    fn sort(&mut self, sort: &Sort) -> &mut Self {
        self.expr(&sort.expr).put(if sort.asc { " ASC" } else { " DESC" });
        self.put(if sort.nulls_first { " NULLS FIRST" } else { " NULLS LAST" })
    }
}

fn is_text(expr: &Expr) -> bool {
    expr.as_literal().is_some_and(|value| value.data_type().is_string())
}

/// The symbol, and the precedence below which an operand gets parentheses.
fn operator(operator: Operator) -> (&'static str, u8) {
    match operator {
        Operator::Or => ("OR", 5),
        Operator::And => ("AND", 10),
        Operator::Eq => ("=", 15),
        Operator::NotEq => ("!=", 15),
        Operator::LtEq => ("<=", 15),
        Operator::GtEq => (">=", 15),
        Operator::Lt => ("<", 20),
        Operator::Gt => (">", 20),
        Operator::LikeMatch => ("~~", 25),
        Operator::ILikeMatch => ("~~*", 25),
        Operator::NotLikeMatch => ("!~~", 25),
        Operator::NotILikeMatch => ("!~~*", 25),
        Operator::IsDistinctFrom => ("IS DISTINCT FROM", 30),
        Operator::IsNotDistinctFrom => ("IS NOT DISTINCT FROM", 30),
        Operator::RegexMatch => ("~", 30),
        Operator::RegexIMatch => ("~*", 30),
        Operator::RegexNotMatch => ("!~", 30),
        Operator::RegexNotIMatch => ("!~*", 30),
        Operator::BitwiseAnd => ("&", 30),
        Operator::BitwiseOr => ("|", 30),
        Operator::BitwiseXor => ("BIT_XOR", 30),
        Operator::BitwiseShiftRight => (">>", 30),
        Operator::BitwiseShiftLeft => ("<<", 30),
        Operator::StringConcat => ("||", 30),
        Operator::AtArrow => ("@>", 30),
        Operator::ArrowAt => ("<@", 30),
        Operator::Arrow => ("->", 30),
        Operator::LongArrow => ("->>", 30),
        Operator::HashArrow => ("#>", 30),
        Operator::HashLongArrow => ("#>>", 30),
        Operator::AtAt => ("@@", 30),
        Operator::IntegerDivide => ("DIV", 30),
        Operator::HashMinus => ("#-", 30),
        Operator::AtQuestion => ("@?", 30),
        Operator::Question => ("?", 30),
        Operator::QuestionAnd => ("?&", 30),
        Operator::QuestionPipe => ("?|", 30),
        Operator::Colon => (":", 30),
        Operator::Plus => ("+", 40),
        Operator::Minus => ("-", 40),
        Operator::Multiply => ("*", 45),
        Operator::Divide => ("/", 45),
        Operator::Modulo => ("%", 45),
    }
}
