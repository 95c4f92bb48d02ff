//! Limits on the size of a query. Planning recurses over its trees, so one past them could overflow the stack.

use std::ops::ControlFlow;

use datafusion::sql::sqlparser::ast::{self, Visit, Visitor};
use datafusion::sql::sqlparser::dialect::GenericDialect;
use datafusion::sql::sqlparser::keywords::Keyword;
use datafusion::sql::sqlparser::tokenizer::{Token, Tokenizer};

use crate::error::{SqlResult, refusal};

const MAX_BYTES: usize = 256 << 10;
/// Names, keywords and operators. Values in a list do not make a tree deeper, so they are not counted.
const MAX_WORDS: usize = 10_000;
const MAX_SELECTS_AND_JOINS: usize = 100;
const MAX_EXPRESSION_DEPTH: usize = 200;

const REMEDY: &str = "write a chain of OR as IN (...), or move long lists of values to a [table]";

pub(super) fn check_text(sql: &str) -> SqlResult<()> {
    if sql.len() > MAX_BYTES {
        return Err(refusal("", "sql is longer than the limit of 256 KiB", REMEDY));
    }
    // The parser reports what does not tokenize.
    let tokens = Tokenizer::new(&GenericDialect, sql).tokenize().unwrap_or_default();
    let is_of_a_list = |token: &&Token| {
        matches!(token, Token::Whitespace(_) | Token::Comma | Token::Number(..) | Token::SingleQuotedString(_))
    };
    if tokens.iter().filter(|token| !is_of_a_list(token)).count() > MAX_WORDS {
        return Err(refusal("", format!("sql has more than the limit of {MAX_WORDS} names and operators"), REMEDY));
    }
    let adds_a_table =
        |token: &&Token| matches!(token, Token::Word(word) if [Keyword::SELECT, Keyword::JOIN].contains(&word.keyword));
    if tokens.iter().filter(adds_a_table).count() > MAX_SELECTS_AND_JOINS {
        let reason = format!("sql has more than the limit of {MAX_SELECTS_AND_JOINS} SELECTs and JOINs");
        return Err(refusal("", reason, "read several topics as one source, or split the query into two jobs"));
    }
    Ok(())
}

pub(super) fn check_depth(query: &ast::Statement) -> SqlResult<()> {
    match query.visit(&mut Depth(0)) {
        ControlFlow::Continue(()) => Ok(()),
        ControlFlow::Break(()) => Err(refusal(
            "",
            format!("an expression chains more than the limit of {MAX_EXPRESSION_DEPTH} operators"),
            REMEDY,
        )),
    }
}

struct Depth(usize);

impl Visitor for Depth {
    type Break = ();

    fn pre_visit_expr(&mut self, _: &ast::Expr) -> ControlFlow<()> {
        self.0 += 1;
        if self.0 > MAX_EXPRESSION_DEPTH { ControlFlow::Break(()) } else { ControlFlow::Continue(()) }
    }

    fn post_visit_expr(&mut self, _: &ast::Expr) -> ControlFlow<()> {
        self.0 -= 1;
        ControlFlow::Continue(())
    }
}
