//! Rewrites a syntax tree so that DataFusion hands Spark's expressions to the `lower` module.

mod calls;
mod exprs;
mod generators;
mod names;

use std::collections::{BTreeSet, HashSet};
use std::ptr;

use datafusion::sql::sqlparser::ast::{
    self, Expr, GroupByExpr, GroupByWithModifier, LimitClause, NamedWindowExpr, OrderByKind, SetExpr, TableFactor,
    WindowFrameBound, WindowType,
};
use tranche_syntax::nodes::{call, expr_of, simple_name, text, text_of};
use tranche_syntax::{SyntaxTree, SyntaxVisitor, refusal};

pub use self::generators::with_generators;
pub use self::names::{Spellings, name_columns};
use crate::SqlResult;
use crate::functions::is_java_pattern;
use crate::lower::{GENERATE, STAND_IN};

/// Which of a query's words are Spark's.
#[derive(Clone, Copy)]
pub struct Vocabulary<'a> {
    /// Every expression is, and no function is called that neither Spark's catalog nor `is_taken` has.
    pub is_spark: bool,
    /// Whether a function of this name is to be left to the session.
    pub is_taken: &'a dyn Fn(&str) -> bool,
}

impl Vocabulary<'_> {
    /// Whether `call` is left to the session. A Java date pattern is Spark's in any dialect.
    fn leaves(self, name: &str, call: &Expr) -> bool {
        let pattern = match call {
            Expr::Function(ast::Function { args: ast::FunctionArguments::List(list), .. }) if list.args.len() == 2 => {
                expr_of(&list.args[1]).and_then(text_of)
            }
            _ => None,
        };
        let takes_one = ["date_format", "from_unixtime", "to_date", "to_timestamp"].contains(&name);
        (self.is_taken)(name)
            && !(takes_one && pattern.is_some_and(|pattern| is_java_pattern(pattern, name == "date_format")))
    }
}

/// A call of Spark's function or operator, whatever else has that name.
pub fn spark_call(name: &str, arguments: Vec<Expr>) -> Expr {
    call(STAND_IN, std::iter::once(text(name)).chain(arguments).collect())
}

/// The name in a [`spark_call`].
pub fn spark_called(expr: &Expr) -> Option<&str> {
    let Expr::Function(ast::Function { name, args: ast::FunctionArguments::List(list), .. }) = expr else {
        return None;
    };
    text_of(expr_of(list.args.first()?)?).filter(|_| simple_name(name).as_deref() == Some(STAND_IN))
}

pub fn translate(query: &mut SyntaxTree, vocabulary: Vocabulary) -> SqlResult<()> {
    let mut tables = TableNames::default();
    query.walk(&mut tables)?;
    let (kept, lambda_parameters) = Default::default();
    query.walk(&mut Translator { vocabulary, tables: tables.0, kept, open_kept: 0, lambda_parameters })
}

#[derive(Default)]
struct TableNames(BTreeSet<String>);

impl TableNames {
    fn has_in_any_case(&self, name: &str) -> bool {
        self.0.iter().any(|table| table.to_lowercase() == name.to_lowercase())
    }
}

impl SyntaxVisitor for TableNames {
    fn enter_table(&mut self, table: &TableFactor) -> SqlResult<()> {
        if let TableFactor::Table { name, args, .. } = table {
            // A window keeps the name of the table that it is over.
            let first = args.as_ref().and_then(|call| expr_of(call.args.first()?));
            let first = if let Some(Expr::Identifier(name)) = first { Some(name) } else { None };
            self.0.extend(first.or(name.0.last().and_then(|part| part.as_ident())).map(|name| name.value.clone()));
        }
        if let TableFactor::Table { alias, .. }
        | TableFactor::Derived { alias, .. }
        | TableFactor::NestedJoin { alias, .. } = table
        {
            self.0.extend(alias.as_ref().map(|alias| alias.name.value.clone()));
        }
        Ok(())
    }
}

struct Translator<'a> {
    vocabulary: Vocabulary<'a>,
    /// Every name that a column may be qualified with.
    tables: BTreeSet<String>,
    /// The expressions that DataFusion needs as they are written, such as a LIMIT or the length of a window.
    kept: HashSet<*const Expr>,
    open_kept: usize,
    lambda_parameters: Vec<Vec<String>>,
}

impl Translator<'_> {
    fn keep<'e>(&mut self, exprs: impl IntoIterator<Item = &'e Expr>) {
        self.kept.extend(exprs.into_iter().map(ptr::from_ref));
    }

    fn keep_frame(&mut self, window: &ast::WindowSpec) {
        for bound in window.window_frame.iter().flat_map(|frame| frame.end_bound.iter().chain([&frame.start_bound])) {
            if let WindowFrameBound::Preceding(distance) | WindowFrameBound::Following(distance) = bound {
                self.keep(distance.as_deref());
            }
        }
    }
}

fn is_position(expr: &&Expr) -> bool {
    matches!(expr, Expr::Value(_))
}

impl SyntaxVisitor for Translator<'_> {
    fn enter_query(&mut self, query: &ast::Query) -> SqlResult<()> {
        if let Some(ast::OrderBy { kind: OrderByKind::Expressions(keys), .. }) = &query.order_by {
            self.keep(keys.iter().map(|key| &key.expr).filter(is_position));
        }
        if let Some(LimitClause::LimitOffset { limit, offset, .. }) = &query.limit_clause {
            self.keep(limit.iter().chain(offset.iter().map(|offset| &offset.value)));
        }
        Ok(())
    }

    fn leave_query(&mut self, query: &mut ast::Query) -> SqlResult<()> {
        if self.vocabulary.is_spark {
            for table in query.with.iter_mut().filter(|with| !with.recursive).flat_map(|with| &mut with.cte_tables) {
                if matches!(*table.query.body, SetExpr::SetOperation { .. }) {
                    names::select_all_of(&mut table.query)?;
                }
            }
        }
        Ok(())
    }

    fn enter_select(&mut self, select: &mut ast::Select) -> SqlResult<()> {
        if let (GroupByExpr::Expressions(keys, modifiers), true) = (&mut select.group_by, self.vocabulary.is_spark) {
            // DataFusion would ignore a modifier.
            let each_alone = |keys: &mut Vec<Expr>| keys.drain(..).map(|key| vec![key]).collect();
            *keys = match modifiers.pop() {
                None => std::mem::take(keys),
                Some(GroupByWithModifier::Rollup) => vec![Expr::Rollup(each_alone(keys))],
                Some(GroupByWithModifier::Cube) => vec![Expr::Cube(each_alone(keys))],
                Some(_) => {
                    return Err(refusal(
                        "group",
                        "this form of GROUP BY is not supported",
                        "write GROUP BY GROUPING SETS (...)",
                    ));
                }
            };
            self.keep(keys.iter().filter(is_position));
        }
        for ast::NamedWindowDefinition(_, window) in &select.named_window {
            if let NamedWindowExpr::WindowSpec(window) = window {
                self.keep_frame(window);
            }
        }
        Ok(())
    }

    fn enter_table(&mut self, table: &TableFactor) -> SqlResult<()> {
        if let TableFactor::Table { name, args: Some(call), .. } = table {
            // A window has a table and a time, and then its lengths.
            let first_kept = match simple_name(name).as_deref() {
                Some(GENERATE) => usize::MAX,
                Some("range" | "generate_series") => 0,
                _ => 2,
            };
            self.keep(call.args.iter().skip(first_kept).filter_map(expr_of));
        }
        Ok(())
    }

    fn enter_expr(&mut self, expr: &Expr) -> SqlResult<()> {
        self.open_kept += usize::from(self.kept.contains(&ptr::from_ref(expr)));
        match expr {
            Expr::Function(ast::Function { over: Some(WindowType::WindowSpec(window)), .. }) => self.keep_frame(window),
            Expr::Lambda(lambda) => {
                self.lambda_parameters.push(lambda.params.iter().map(|of| of.name.value.clone()).collect())
            }
            _ => {}
        }
        Ok(())
    }

    fn leave_expr(&mut self, expr: &mut Expr) -> SqlResult<()> {
        if let Expr::Lambda(lambda) = expr {
            self.lambda_parameters.pop();
            exprs::keep_case_of_parameters(lambda);
        }
        if self.open_kept > 0 {
            self.open_kept -= usize::from(self.kept.remove(&ptr::from_ref(expr)));
            return Ok(());
        }
        let is_parameter = |name: &str| self.lambda_parameters.iter().flatten().any(|own| own == name);
        let is_table = |name: &str| !is_parameter(name) && self.tables.contains(name);
        let has_parameter = matches!(expr, Expr::CompoundIdentifier(parts) if is_parameter(&parts[0].value));
        match expr {
            Expr::Function(_) => calls::translate(expr, self.vocabulary),
            _ if self.vocabulary.is_spark || has_parameter => exprs::translate(expr, &is_table),
            Expr::RLike { .. } | Expr::BinaryOp { op: ast::BinaryOperator::DuckIntegerDivide, .. } => {
                exprs::translate(expr, &is_table)
            }
            _ => Ok(()),
        }
    }
}
