//! Limits on the size of a query. Planning recurses over its trees, so a query past them could overflow the stack, or
//! take all memory.

use std::collections::{HashMap, HashSet};
use std::ptr;

use datafusion::sql::sqlparser::ast;

use datafusion::sql::sqlparser::keywords::Keyword;
use datafusion::sql::sqlparser::tokenizer::Token;
use tranche_common::job::Dialect;
use tranche_syntax::nodes::expr_of;
use tranche_syntax::{SyntaxTree, SyntaxVisitor};

use super::parse;
use crate::error::{SqlResult, refusal};

const MAX_BYTES: usize = 256 << 10;
/// Names, keywords and operators. Values in a list do not make a tree deeper, so they are not counted.
const MAX_WORDS: usize = 10_000;
const MAX_SELECTS_AND_JOINS: usize = 100;
const MAX_EXPRESSION_DEPTH: usize = 200;
/// What the parts of a query count for, by how long they take to plan.
const VALUE_SIZE: usize = 1;
const WORD_SIZE: usize = 10;
const TABLE_SIZE: usize = 300;
const MAX_SIZE: usize = 3 * MAX_WORDS * WORD_SIZE;

const REMEDY: &str = "write a chain of OR as IN (...), or move long lists of values to a [table]";

pub(super) fn check_text(sql: &str, dialect: Dialect) -> SqlResult<()> {
    if sql.len() > MAX_BYTES {
        return Err(refusal("", "sql is longer than the limit of 256 KiB", REMEDY));
    }
    let tokens = Vec::from_iter(parse::tokens(sql, dialect).into_iter().map(|token| token.token));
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

pub(super) fn check_size(query: &mut SyntaxTree) -> SqlResult<()> {
    query.walk(&mut Size::default())
}

/// Measures a query as the planner will write it out: a WITH name at each of its uses, and some operands twice.
#[derive(Default)]
struct Size {
    /// The size so far of each query and expression that is being visited.
    open: Vec<usize>,
    depth: usize,
    names: HashMap<String, usize>,
    /// The name of each query in a WITH.
    named: HashMap<*const ast::Query, String>,
    repeated: HashSet<*const ast::Expr>,
}

impl Size {
    fn add(&mut self, size: usize) -> SqlResult<()> {
        let Some(total) = self.open.last_mut() else { return Ok(()) };
        *total += size;
        if *total <= MAX_SIZE {
            return Ok(());
        }
        Err(refusal(
            "",
            "sql is too large to plan once it is written out, with each WITH name in full wherever it is used, and with \
             two copies of each subquery and of what BETWEEN, CASE and coalesce test",
            "use each WITH name fewer times, or give a nested expression a name in a subquery; or split the query into \
             two jobs",
        ))
    }

    fn add_use_of(&mut self, name: &ast::Ident) -> SqlResult<()> {
        self.add(self.names.get(&name.value).copied().unwrap_or(0))
    }
}

impl SyntaxVisitor for Size {
    fn enter_query(&mut self, query: &ast::Query) -> SqlResult<()> {
        let tables = query.with.iter().flat_map(|with| &with.cte_tables);
        self.named.extend(tables.map(|table| (&raw const *table.query, table.alias.name.value.clone())));
        self.open.push(0);
        Ok(())
    }

    fn leave_query(&mut self, query: &mut ast::Query) -> SqlResult<()> {
        let size = self.open.pop().unwrap_or(0);
        let Some(name) = self.named.remove(&ptr::from_ref(query)) else { return self.add(size) };
        // Two scopes may have the same name.
        self.names.entry(name).and_modify(|known| *known = size.max(*known)).or_insert(size);
        Ok(())
    }

    fn enter_table(&mut self, table: &ast::TableFactor) -> SqlResult<()> {
        if let ast::TableFactor::Table { name, args, .. } = table {
            let name = match args.as_ref().and_then(|window| window.args.first()).and_then(expr_of) {
                Some(ast::Expr::Identifier(name)) => Some(name),
                _ => name.0.last().and_then(ast::ObjectNamePart::as_ident),
            };
            name.into_iter().try_for_each(|name| self.add_use_of(name))?;
        }
        self.add(TABLE_SIZE)
    }

    fn enter_expr(&mut self, expr: &ast::Expr) -> SqlResult<()> {
        self.depth += 1;
        if self.depth > MAX_EXPRESSION_DEPTH {
            let reason = format!("an expression chains more than the limit of {MAX_EXPRESSION_DEPTH} operators");
            return Err(refusal("", reason, "write a chain of OR as IN (...), or name parts of the chain with WITH"));
        }
        self.repeated.extend(repeated_operands(expr).into_iter().map(ptr::from_ref));
        self.open.push(if matches!(expr, ast::Expr::Value(_)) { VALUE_SIZE } else { WORD_SIZE });
        Ok(())
    }

    fn leave_expr(&mut self, expr: &mut ast::Expr) -> SqlResult<()> {
        self.depth -= 1;
        let (size, is_repeated) = (self.open.pop().unwrap_or(0), self.repeated.remove(&ptr::from_ref(expr)));
        // The checks of a plan go over a subquery twice, and so over one within that four times.
        let is_subquery =
            matches!(expr, ast::Expr::Subquery(_) | ast::Expr::InSubquery { .. } | ast::Expr::Exists { .. });
        self.add(if is_repeated || is_subquery { 2 * size } else { size })
    }
}

/// The operands that DataFusion may copy when it spells `expr` out in simpler terms.
fn repeated_operands(expr: &ast::Expr) -> Vec<&ast::Expr> {
    match expr {
        ast::Expr::Between { expr, .. } => vec![expr],
        ast::Expr::AnyOp { left, right, .. } | ast::Expr::AllOp { left, right, .. } => vec![left, right],
        ast::Expr::Case { conditions, .. } => conditions.iter().map(|when| &when.condition).collect(),
        ast::Expr::Function(ast::Function { name, args: ast::FunctionArguments::List(list), .. })
            if ["coalesce", "nvl", "ifnull"].contains(&name.to_string().to_lowercase().as_str()) =>
        {
            list.args.iter().rev().skip(1).filter_map(expr_of).collect()
        }
        _ => Vec::new(),
    }
}
