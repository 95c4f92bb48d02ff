//! Finds a place in the SQL, and shows it.

use datafusion::sql::sqlparser::dialect::GenericDialect;
use datafusion::sql::sqlparser::tokenizer::{Token, TokenWithSpan, Tokenizer};

/// Characters of a long line that are shown on each side of the caret.
const CONTEXT_CHARS: usize = 80;

/// A line and a column of the SQL, both from 1.
pub(super) type Place = (usize, usize);

pub(super) fn start_of(token: &TokenWithSpan) -> Place {
    (token.span.start.line as usize, token.span.start.column as usize)
}

fn find_token(sql: &str, test: impl Fn(&Token) -> bool) -> Option<Place> {
    let tokens = Tokenizer::new(&GenericDialect, sql).tokenize_with_location().ok()?;
    tokens.iter().find(|token| test(&token.token)).map(start_of)
}

pub(super) fn find_keyword(sql: &str, word: &str) -> Option<Place> {
    find_token(sql, |token| matches!(token, Token::Word(found) if found.value.eq_ignore_ascii_case(word)))
}

/// The first use of a keyword, name or operator outside strings and comments, or else a string that is all of `word`.
pub(super) fn find_word(sql: &str, word: &str) -> Option<Place> {
    let is_written = |token: &Token| match token {
        Token::SingleQuotedString(text) => text == word,
        operator => operator.to_string() == word,
    };
    find_keyword(sql, word).or_else(|| find_token(sql, is_written)).filter(|_| !word.is_empty())
}

pub(super) fn excerpt(sql: &str, (line, column): Place, label: &str) -> Option<String> {
    let text = sql.lines().nth(line.checked_sub(1)?)?;
    let before = column.saturating_sub(1);
    let skipped = before.saturating_sub(CONTEXT_CHARS);
    let shown = text.chars().skip(skipped).take(2 * CONTEXT_CHARS);
    let shown: String = shown.map(|letter| if letter.is_control() { ' ' } else { letter }).collect();
    let label = format!("  {label}");
    Some(format!("\n{label} | {shown}\n{} | {}^", " ".repeat(label.len()), " ".repeat(before - skipped)))
}
