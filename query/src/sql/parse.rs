//! From text to a syntax tree, in either dialect.

use datafusion::sql::sqlparser::dialect::{self, DuckDbDialect, GenericDialect};
use datafusion::sql::sqlparser::keywords::Keyword;
use datafusion::sql::sqlparser::parser::ParserError;
use datafusion::sql::sqlparser::tokenizer::{Token, TokenWithSpan, Tokenizer};
use tranche_common::job::Dialect;
use tranche_spark::SparkSyntax;
use tranche_syntax::SyntaxTree;

use super::{forms, limits, system_time};
use crate::error::SqlResult;

/// With its spaces and comments. None if `sql` does not tokenize, which the parser reports.
pub(super) fn tokens(sql: &str, dialect: Dialect) -> Vec<TokenWithSpan> {
    let syntax: &dyn dialect::Dialect = if dialect == Dialect::Spark { &SparkSyntax } else { &GenericDialect };
    Tokenizer::new(syntax, sql).tokenize_with_location().unwrap_or_default()
}

/// Absent unless `sql` is one query.
pub(super) fn parse(sql: &str, dialect: Dialect) -> SqlResult<Option<SyntaxTree>> {
    limits::check_text(sql, dialect)?;
    let written = match dialect {
        Dialect::Spark => tranche_spark::tokens(sql)?,
        Dialect::DataFusion => {
            Tokenizer::new(&GenericDialect, sql).tokenize_with_location().map_err(ParserError::from)?
        }
    };
    let bare = Vec::from_iter(written.iter().filter(|token| !matches!(token.token, Token::Whitespace(_))).cloned());
    let mut tokens = bare.clone();
    system_time::move_into_on(&mut tokens);
    forms::flatten_table_calls(&mut tokens)?;
    let has_lambda = tokens.iter().any(|token| token.token == Token::Arrow);
    let mut query = match dialect {
        Dialect::Spark => SyntaxTree::of_tokens(tokens, &SparkSyntax)?,
        Dialect::DataFusion => {
            quote_exists(&mut tokens);
            // The generic grammar has no lambdas.
            let syntax: &dyn dialect::Dialect = if has_lambda { &DuckDbDialect } else { &GenericDialect };
            SyntaxTree::of_tokens(if tokens == bare { written } else { tokens.clone() }, syntax).or_else(|mistake| {
                // DIV may be a name, so it is an operator only where nothing else parses.
                tokens
                    .iter_mut()
                    .filter(|token| keyword(token) == Keyword::DIV)
                    .for_each(|div| div.token = Token::DuckIntDiv);
                SyntaxTree::of_tokens(tokens, syntax).map_err(|_| mistake)
            })?
        }
    };
    query.iter_mut().try_for_each(limits::check_size)?;
    Ok(query)
}

/// Makes `exists(array, item -> ...)` a call.
fn quote_exists(tokens: &mut [TokenWithSpan]) {
    for place in 0..tokens.len().saturating_sub(2) {
        let is_of_name = matches!(tokens[place + 2].token, Token::Word(_)) && tokens[place + 1].token == Token::LParen;
        let is_of_query = matches!(
            keyword(&tokens[place + 2]),
            Keyword::SELECT | Keyword::WITH | Keyword::VALUES | Keyword::FROM | Keyword::TABLE
        );
        if keyword(&tokens[place]) == Keyword::EXISTS && is_of_name && !is_of_query {
            tokens[place].token = Token::make_word("exists", Some('"'));
        }
    }
}

pub(super) fn keyword(token: &TokenWithSpan) -> Keyword {
    if let Token::Word(word) = &token.token { word.keyword } else { Keyword::NoKeyword }
}
