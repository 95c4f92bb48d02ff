//! Spark's names for types, as in a cast or a schema for `from_json`.

use arrow::datatypes::{DataType, Field};
use datafusion::sql::sqlparser::keywords::Keyword;
use datafusion::sql::sqlparser::parser::{Parser, ParserError};
use datafusion::sql::sqlparser::tokenizer::Token;

use super::{Parsed, SparkSyntax, tokens};
use crate::lower::types::{self, MAX_PRECISION, array_of, map_of};

const MAX_DEPTH: usize = 50;

pub(crate) fn parse_type(name: &str) -> Parsed<DataType> {
    whole(name, parse)
}

/// A type, or the members of a struct.
pub(crate) fn parse_schema(schema: &str) -> Parsed<DataType> {
    parse_type(schema).or_else(|_| whole(schema, |parser| members(parser, 0)))
}

fn whole(text: &str, read: fn(&mut Parser) -> Parsed<DataType>) -> Parsed<DataType> {
    let mut parser = Parser::new(&SparkSyntax).with_tokens_with_locations(tokens(text)?);
    let found = read(&mut parser)?;
    parser.expect_token(&Token::EOF).map(|_| found)
}

pub(super) fn parse(parser: &mut Parser) -> Parsed<DataType> {
    nested(parser, 0)
}

fn nested(parser: &mut Parser, depth: usize) -> Parsed<DataType> {
    if depth > MAX_DEPTH {
        return Err(ParserError::RecursionLimitExceeded);
    }
    let word = parser.next_token();
    let name = word.to_string().to_lowercase();
    if ["array", "map", "struct"].contains(&&*name) {
        parser.expect_token(&Token::Lt)?;
        let found = match &*name {
            "array" => array_of(nested(parser, depth + 1)?),
            "struct" => members(parser, depth + 1)?,
            _ => {
                let key = nested(parser, depth + 1)?;
                parser.expect_token(&Token::Comma)?;
                map_of(key, nested(parser, depth + 1)?)
            }
        };
        return parser.expect_token(&Token::Gt).map(|_| found);
    }
    let mut digits = Vec::new();
    if parser.consume_token(&Token::LParen) {
        digits = parser.parse_comma_separated(Parser::parse_literal_uint)?;
        parser.expect_token(&Token::RParen)?;
    }
    match (&*name, &digits[..]) {
        ("decimal" | "dec" | "numeric", [] | [_] | [_, _]) => {
            match (digits.first().copied().unwrap_or(10), digits.get(1).copied().unwrap_or(0)) {
                (precision @ 1.., scale) if precision <= MAX_PRECISION as u64 && scale <= precision => {
                    Ok(DataType::Decimal128(precision as u8, scale as i8))
                }
                _ => parser.expected_ref("a DECIMAL of up to 38 digits", &word),
            }
        }
        ("varchar" | "char", [_]) => Ok(types::STRING),
        ("time", [6]) => Ok(types::TIME),
        (name, []) if let Some(found) = types::named(name) => Ok(found),
        _ => parser.expected_ref("one of Spark's types, other than an interval or a variant", &word),
    }
}

fn members(parser: &mut Parser, depth: usize) -> Parsed<DataType> {
    let member = |parser: &mut Parser| {
        let name = parser.parse_identifier()?.value;
        let _ = parser.consume_token(&Token::Colon);
        let member = Field::new(name, nested(parser, depth)?, true);
        let _ = parser.parse_keywords(&[Keyword::NOT, Keyword::NULL]);
        Ok(member)
    };
    Ok(DataType::Struct(parser.parse_comma_separated(member)?.into()))
}
