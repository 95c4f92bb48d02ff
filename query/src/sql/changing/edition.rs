//! A query's text without what may be edited freely.

use datafusion::sql::sqlparser::tokenizer::{Location, Token};
use tranche_common::job::Dialect;

use crate::sql::parse;

/// `sql` without the spaces and comments between its words. Checkpoints hold a hash of this.
pub(crate) fn bare_text(sql: &str, dialect: Dialect) -> String {
    let tokens = parse::tokens(sql, dialect);
    let mut blanks = tokens.iter().filter(|token| matches!(token.token, Token::Whitespace(_))).peekable();
    let (mut text, mut place) = (String::new(), Location::new(1, 1));
    for letter in sql.chars() {
        while blanks.next_if(|blank| blank.span.end <= place).is_some() {}
        text.extend(blanks.peek().is_none_or(|blank| place < blank.span.start).then_some(letter));
        place =
            if letter == '\n' { Location::new(place.line + 1, 1) } else { Location::new(place.line, place.column + 1) };
    }
    text
}
