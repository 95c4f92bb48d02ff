//! sqlparser reads a `CASE` that it cannot parse as a column's name, and so blames some word after it. Parsing that
//! `CASE` alone gives the true mistake.

use std::iter;

use datafusion::sql::sqlparser::dialect::GenericDialect;
use datafusion::sql::sqlparser::keywords::Keyword;
use datafusion::sql::sqlparser::parser::{Parser, ParserError};
use datafusion::sql::sqlparser::tokenizer::{Token, TokenWithSpan, Tokenizer};

use super::library_text;
use super::place::{Place, start_of};

/// sqlparser's own limit on nesting.
const MAX_DEPTH: usize = 50;

/// `mistake` itself, unless a `CASE` hides another.
pub(super) fn innermost(sql: &str, mistake: &ParserError) -> ParserError {
    let tokens = Tokenizer::new(&GenericDialect, sql).tokenize_with_location().unwrap_or_default();
    let mistakes = iter::successors(Some(mistake.clone()), |outer| hidden_by(outer, &tokens));
    match mistakes.take(MAX_DEPTH + 1).enumerate().last() {
        Some((depth, mistake)) if depth < MAX_DEPTH => mistake,
        _ => ParserError::RecursionLimitExceeded,
    }
}

fn hidden_by(mistake: &ParserError, tokens: &[TokenWithSpan]) -> Option<ParserError> {
    let blamed = place_of(mistake)?;
    let is_case = |token: &TokenWithSpan| matches!(&token.token, Token::Word(word) if word.keyword == Keyword::CASE);
    let case = tokens.iter().rposition(|token| is_case(token) && start_of(token) < blamed)?;
    let mut parser = Parser::new(&GenericDialect).with_tokens_with_locations(tokens[case..].to_vec());
    parser.advance_token();
    match parser.parse_case_expr() {
        // A blamed `CASE` that parses alone failed only for its depth.
        Ok(_) => (start_of(parser.get_current_token()) >= blamed).then_some(ParserError::RecursionLimitExceeded),
        // An earlier place means that the word really is a name. A mistake at the end of the text has no place.
        Err(inner) => (inner != *mistake && place_of(&inner).is_none_or(|place| place >= blamed)).then_some(inner),
    }
}

fn place_of(mistake: &ParserError) -> Option<Place> {
    let ParserError::ParserError(message) = mistake else { return None };
    library_text::located(message).map(|(_, place)| place)
}
