//! The only code that walks or copies sqlparser's syntax tree, or has DataFusion plan one.
//!
//! Each of those is generic over hundreds of node types, and is compiled again for every visitor type and in every
//! codegen unit that reaches it. So each is reached from one function here, which is never inlined, in a crate that an
//! edit to an operator leaves alone.

pub mod nodes;
mod refusal;

use std::ops::ControlFlow;

use datafusion::error::{DataFusionError, Result};
use datafusion::execution::SessionState;
use datafusion::logical_expr::LogicalPlan;
use datafusion::sql::parser::{DFParserBuilder, Statement};
use datafusion::sql::sqlparser::ast::{self, VisitMut, VisitorMut};
use datafusion::sql::sqlparser::dialect::Dialect;
use datafusion::sql::sqlparser::tokenizer::TokenWithSpan;
use futures::future::BoxFuture;

pub use self::refusal::{Refusal, refusal};

/// A query, as it was parsed.
pub struct SyntaxTree(Box<ast::Statement>);

impl SyntaxTree {
    /// Absent unless the tokens are one query.
    #[inline(never)]
    pub fn of_tokens(tokens: Vec<TokenWithSpan>, dialect: &dyn Dialect) -> Result<Option<Self>> {
        let mut statements = DFParserBuilder::new(tokens).with_dialect(dialect).build()?.parse_statements()?;
        Ok(statements.pop_front().filter(|_| statements.is_empty()).and_then(Self::of))
    }

    fn of(statement: Statement) -> Option<Self> {
        match statement {
            Statement::Statement(query) if matches!(*query, ast::Statement::Query(_)) => Some(Self(query)),
            _ => None,
        }
    }

    #[inline(never)]
    pub fn walk(&mut self, visitor: &mut dyn SyntaxVisitor) -> Result<()> {
        self.0.visit(&mut AnyVisitor(visitor)).break_value().map_or(Ok(()), |error| Err(*error))
    }

    #[inline(never)]
    pub fn into_plan(self, session: &SessionState) -> BoxFuture<'_, Result<LogicalPlan>> {
        Box::pin(session.statement_to_plan(Statement::Statement(self.0)))
    }
}

/// A copy of `expr`, as `visitor` leaves it.
#[inline(never)]
pub fn rewritten(expr: &ast::Expr, visitor: &mut dyn SyntaxVisitor) -> Result<ast::Expr> {
    let mut copy = expr.clone();
    rewrite(&mut copy, visitor).map(|()| copy)
}

#[inline(never)]
pub fn rewrite(expr: &mut ast::Expr, visitor: &mut dyn SyntaxVisitor) -> Result<()> {
    expr.visit(&mut AnyVisitor(visitor)).break_value().map_or(Ok(()), |error| Err(*error))
}

/// Shows `visit` each part of `expr` after its operands, and none of a subquery.
pub fn each_part(expr: &mut ast::Expr, visit: &mut dyn FnMut(&mut ast::Expr) -> Result<()>) -> Result<()> {
    rewrite(expr, &mut OwnParts { visit, open_queries: 0 })
}

/// Whether `test` holds for one of [`each_part`].
pub fn any_part(expr: &mut ast::Expr, test: &dyn Fn(&ast::Expr) -> bool) -> bool {
    let mut is_found = false;
    let _ = each_part(expr, &mut |part| {
        is_found |= test(part);
        Ok(())
    });
    is_found
}

struct OwnParts<'a> {
    visit: &'a mut dyn FnMut(&mut ast::Expr) -> Result<()>,
    open_queries: usize,
}

impl SyntaxVisitor for OwnParts<'_> {
    fn enter_query(&mut self, _: &ast::Query) -> Result<()> {
        self.open_queries += 1;
        Ok(())
    }

    fn leave_query(&mut self, _: &mut ast::Query) -> Result<()> {
        self.open_queries -= 1;
        Ok(())
    }

    fn leave_expr(&mut self, expr: &mut ast::Expr) -> Result<()> {
        if self.open_queries == 0 { (self.visit)(expr) } else { Ok(()) }
    }
}

/// A node is entered before its children, and left after them. An error ends the walk.
pub trait SyntaxVisitor {
    fn enter_query(&mut self, _query: &ast::Query) -> Result<()> {
        Ok(())
    }

    fn leave_query(&mut self, _query: &mut ast::Query) -> Result<()> {
        Ok(())
    }

    fn enter_select(&mut self, _select: &mut ast::Select) -> Result<()> {
        Ok(())
    }

    fn name(&mut self, _name: &mut ast::Ident) {}

    fn enter_table(&mut self, _table: &ast::TableFactor) -> Result<()> {
        Ok(())
    }

    fn enter_expr(&mut self, _expr: &ast::Expr) -> Result<()> {
        Ok(())
    }

    fn leave_expr(&mut self, _expr: &mut ast::Expr) -> Result<()> {
        Ok(())
    }
}

/// The one visitor type that sqlparser sees.
struct AnyVisitor<'a>(&'a mut dyn SyntaxVisitor);

impl VisitorMut for AnyVisitor<'_> {
    /// Boxed, since every node's code passes it up.
    type Break = Box<DataFusionError>;

    fn pre_visit_query(&mut self, query: &mut ast::Query) -> ControlFlow<Self::Break> {
        to_flow(self.0.enter_query(query))
    }

    fn post_visit_query(&mut self, query: &mut ast::Query) -> ControlFlow<Self::Break> {
        to_flow(self.0.leave_query(query))
    }

    fn pre_visit_select(&mut self, select: &mut ast::Select) -> ControlFlow<Self::Break> {
        to_flow(self.0.enter_select(select))
    }

    fn pre_visit_ident(&mut self, name: &mut ast::Ident) -> ControlFlow<Self::Break> {
        self.0.name(name);
        ControlFlow::Continue(())
    }

    fn pre_visit_table_factor(&mut self, table: &mut ast::TableFactor) -> ControlFlow<Self::Break> {
        to_flow(self.0.enter_table(table))
    }

    fn pre_visit_expr(&mut self, expr: &mut ast::Expr) -> ControlFlow<Self::Break> {
        to_flow(self.0.enter_expr(expr))
    }

    fn post_visit_expr(&mut self, expr: &mut ast::Expr) -> ControlFlow<Self::Break> {
        to_flow(self.0.leave_expr(expr))
    }
}

fn to_flow(outcome: Result<()>) -> ControlFlow<Box<DataFusionError>> {
    outcome.map_err(Box::new).map_or_else(ControlFlow::Break, ControlFlow::Continue)
}
