//! Views. A query gets those that it reads as a `WITH` in front of its text, so it means what it would with that `WITH`.

use std::collections::{BTreeMap, BTreeSet};

use datafusion::sql::sqlparser::ast::{Expr, FunctionArg, FunctionArgExpr, Ident, Query, TableFactor};

use datafusion::sql::sqlparser::keywords::Keyword;
use datafusion::sql::sqlparser::tokenizer::{Token, TokenWithSpan};
use tranche_common::job::Dialect;
use tranche_common::{Error, Result};
use tranche_syntax::SyntaxVisitor;

use super::parse::{parse, tokens};
use crate::error::SqlResult;
use crate::input::{QueryInput, ViewLines};

impl QueryInput {
    /// This input with `sql` for its query. `views` has each view's SQL. Fails if views read each other in a circle.
    pub fn with_views(&self, sql: &str, views: &BTreeMap<String, String>) -> Result<Self> {
        let (mut read, dialect) = (Vec::new(), self.dialect);
        add_views_of((sql, dialect), views, &mut Vec::new(), &mut read)?;
        if read.is_empty() {
            return Ok(Self { sql: sql.to_owned(), views: Vec::new(), ..self.clone() });
        }
        let (mut text, mut placed) = (String::new(), Vec::new());
        for name in read {
            let (opening, view) =
                (if text.is_empty() { "WITH" } else { ")," }, without_semicolons(&views[name], dialect));
            text += &format!(
                "{opening} {} AS (\n",
                Ident::with_quote(if dialect == Dialect::Spark { '`' } else { '"' }, name)
            );
            let first = text.lines().count() + 1;
            text += &format!("{view}\n");
            placed.push(ViewLines { name: name.to_owned(), lines: first..text.lines().count() + 1 });
        }
        let first_word = tokens(sql, dialect).into_iter().find(|token| !matches!(token.token, Token::Whitespace(_)));
        text += &match first_word.map(|token| token.token) {
            Some(Token::Word(word)) if word.keyword == Keyword::WITH => {
                format!(") (\n{}\n)", without_semicolons(sql, dialect))
            }
            _ => format!(")\n{sql}"),
        };
        Ok(Self { sql: text, views: placed, ..self.clone() })
    }

    /// The line of `sql` at which the query's own text begins.
    pub(crate) fn first_own_line(&self) -> usize {
        self.views.last().map_or(1, |view| view.lines.end + 1)
    }
}

/// Adds the views that `sql` reads to `read`, each after those that it reads. `path` has the views that led to `sql`.
fn add_views_of<'a>(
    (sql, dialect): (&str, Dialect),
    views: &'a BTreeMap<String, String>,
    path: &mut Vec<&'a str>,
    read: &mut Vec<&'a str>,
) -> Result<()> {
    let names = if views.is_empty() { BTreeSet::new() } else { tables_of(sql, dialect).unwrap_or_default() };
    let in_any_case =
        |name: &String| views.iter().find(|(own, _)| dialect == Dialect::Spark && own.eq_ignore_ascii_case(name));
    for (name, view) in names.iter().filter_map(|name| views.get_key_value(name).or_else(|| in_any_case(name))) {
        if let Some(place) = path.iter().position(|earlier| earlier == name) {
            return Err(Error::bad_job(format!("a view reads itself: {}, {name}", path[place..].join(", ")))
                .remedy("have one of them read a source instead"));
        }
        if !read.contains(&name.as_str()) {
            path.push(name);
            add_views_of((view, dialect), views, path, read)?;
            read.extend(path.pop());
        }
    }
    Ok(())
}

/// The names that `sql` reads and does not define. Absent if it has a mistake, which planning then explains.
fn tables_of(sql: &str, dialect: Dialect) -> Option<BTreeSet<String>> {
    let mut query = parse(sql, dialect).ok()??;
    let mut names = Names::default();
    query.walk(&mut names).ok()?;
    Some(&names.read - &names.defined)
}

#[derive(Default)]
struct Names {
    read: BTreeSet<String>,
    defined: BTreeSet<String>,
}

impl SyntaxVisitor for Names {
    fn enter_query(&mut self, query: &Query) -> SqlResult<()> {
        let tables = query.with.iter().flat_map(|with| &with.cte_tables);
        self.defined.extend(tables.map(|table| table.alias.name.value.clone()));
        Ok(())
    }

    fn enter_table(&mut self, table: &TableFactor) -> SqlResult<()> {
        let TableFactor::Table { name, args, .. } = table else { return Ok(()) };
        let name = match args.as_ref().map(|call| call.args.first()) {
            None => name.0.last().and_then(|part| part.as_ident()),
            // As in `tumble(view, ...)`.
            Some(Some(FunctionArg::Unnamed(FunctionArgExpr::Expr(Expr::Identifier(name))))) => Some(name),
            Some(_) => None,
        };
        self.read.extend(name.map(|name| name.value.clone()));
        Ok(())
    }
}

/// `sql` up to the semicolon that may end it.
fn without_semicolons(sql: &str, dialect: Dialect) -> String {
    let is_filler = |token: &TokenWithSpan| matches!(token.token, Token::Whitespace(_) | Token::SemiColon);
    let ending = tokens(sql, dialect).into_iter().rev().take_while(is_filler);
    let Some(end) = ending.filter(|token| token.token == Token::SemiColon).last().map(|token| token.span.start) else {
        return sql.to_owned();
    };
    let mut lines = sql.split_inclusive('\n');
    let before: String = lines.by_ref().take(end.line as usize - 1).collect();
    before + &String::from_iter(lines.next().unwrap_or_default().chars().take(end.column as usize - 1))
}
