//! Spark's strings and numbers, as tokens that sqlparser takes.

use datafusion::sql::sqlparser::parser::ParserError;
use datafusion::sql::sqlparser::tokenizer::{Token, TokenWithSpan, Tokenizer};

use super::SparkSyntax;

const NUMBER_SUFFIXES: [&str; 6] = ["Y", "S", "L", "F", "D", "BD"];

/// Without spaces and comments. Every string is in single quotes, and a number's text ends in its suffix.
pub fn tokens(sql: &str) -> Result<Vec<TokenWithSpan>, ParserError> {
    let mut tokens: Vec<TokenWithSpan> = Vec::new();
    for TokenWithSpan { token, span } in
        Tokenizer::new(&SparkSyntax, sql).with_unescape(false).tokenize_with_location()?
    {
        let token = match token {
            Token::Whitespace(_) => continue,
            Token::SingleQuotedString(text) => Token::SingleQuotedString(unescaped(&text, '\'')),
            Token::DoubleQuotedString(text) => Token::SingleQuotedString(unescaped(&text, '"')),
            Token::SingleQuotedRawStringLiteral(text) | Token::DoubleQuotedRawStringLiteral(text) => {
                Token::SingleQuotedString(text)
            }
            Token::Word(word) if word.quote_style.is_some() => {
                Token::make_word(&word.value.replace("``", "`"), Some('`'))
            }
            Token::Number(digits, true) => Token::Number(digits + "L", false),
            Token::ExclamationMark => Token::make_keyword("NOT"),
            // It may close two types.
            Token::ShiftRight => {
                tokens.push(TokenWithSpan::new(Token::Gt, span));
                Token::Gt
            }
            other => other,
        };
        match (tokens.last_mut().map(|last| (&mut last.token, last.span.end == span.start)), token) {
            (Some((Token::SingleQuotedString(first), _)), Token::SingleQuotedString(more)) => *first += &more,
            (Some((Token::Number(digits, _), true)), Token::Word(word))
                if NUMBER_SUFFIXES.contains(&&*word.value.to_uppercase()) =>
            {
                *digits += &word.value.to_uppercase();
            }
            (Some((last, _)), Token::SingleQuotedString(digits)) if last.to_string().eq_ignore_ascii_case("x") => {
                *last = Token::HexStringLiteral(digits);
            }
            (_, token) => tokens.push(TokenWithSpan::new(token, span)),
        }
    }
    Ok(tokens)
}

fn unescaped(written: &str, quote: char) -> String {
    let (mut units, mut rest) = (Vec::new(), written);
    while let Some(first) = rest.chars().next() {
        let after = &rest[first.len_utf8()..];
        let number = |range: std::ops::Range<usize>, radix| {
            let digits = after.get(range).filter(|digits| digits.chars().all(|digit| digit.is_digit(radix)))?;
            u32::from_str_radix(digits, radix).ok()
        };
        let (code, length) = match (first, after.chars().next()) {
            ('\\', Some('u')) if let Some(code) = number(1..5, 16) => (code, 5),
            ('\\', Some('U')) if let Some(code) = number(1..9, 16) => (code, 9),
            ('\\', Some('0' | '1')) if let Some(code) = number(0..3, 8) => (code, 3),
            // LIKE needs these backslashes.
            ('\\', Some('%' | '_')) => ('\\'.into(), 0),
            ('\\', Some(letter)) => (escaped(letter).into(), letter.len_utf8()),
            (_, Some(second)) if first == quote && second == quote => (quote.into(), 1),
            _ => (first.into(), 0),
        };
        match char::from_u32(code) {
            Some(letter) => units.extend_from_slice(letter.encode_utf16(&mut [0; 2])),
            None => units.push(code as u16),
        }
        rest = &after[length..];
    }
    String::from_utf16_lossy(&units)
}

fn escaped(letter: char) -> char {
    match letter {
        '0' => '\0',
        'b' => '\u{8}',
        'n' => '\n',
        'r' => '\r',
        't' => '\t',
        'Z' => '\u{1a}',
        other => other,
    }
}
