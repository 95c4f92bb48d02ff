//! Spark's grammar, where it is not that of sqlparser's generic dialect.

mod intervals;
mod tokens;
mod types;

use std::any::TypeId;

use datafusion::sql::sqlparser::ast::{self, BinaryOperator, CastKind, Expr, Ident, Value};
use datafusion::sql::sqlparser::dialect::{Dialect, GenericDialect};
use datafusion::sql::sqlparser::keywords::Keyword;
use datafusion::sql::sqlparser::parser::{Parser, ParserError};
use datafusion::sql::sqlparser::tokenizer::Token;
use tranche_syntax::nodes::{call, last_name, text};

pub use self::tokens::tokens;
pub(crate) use self::types::{parse_schema, parse_type};
use crate::functions;
use crate::lower::types::type_name;

type Parsed<T> = Result<T, ParserError>;

/// On sqlparser's scale, where `+` has 30, `&` 23 and a comparison 20.
const CONCATENATION: u8 = 30;
const SHIFT: u8 = 25;
const TYPED_LITERALS: [&str; 5] = ["date", "time", "timestamp", "timestamp_ltz", "timestamp_ntz"];

#[derive(Debug)]
pub struct SparkSyntax;

macro_rules! supports {
    ($($feature:ident),* $(,)?) => {
        $(fn $feature(&self) -> bool { true })*
    };
}

impl Dialect for SparkSyntax {
    /// Raw strings and much else are tied to that type.
    fn dialect(&self) -> TypeId {
        TypeId::of::<GenericDialect>()
    }

    fn is_delimited_identifier_start(&self, letter: char) -> bool {
        letter == '`'
    }

    fn is_identifier_start(&self, letter: char) -> bool {
        letter.is_alphabetic() || letter == '_'
    }

    fn is_identifier_part(&self, letter: char) -> bool {
        letter.is_alphanumeric() || letter == '_'
    }

    supports!(
        supports_cte_without_as,
        supports_filter_during_aggregation,
        supports_group_by_expr,
        supports_group_by_with_modifier,
        supports_lambda_functions,
        supports_left_associative_joins_without_parens,
        supports_nested_comments,
        supports_parens_around_table_factor,
        supports_select_item_multi_column_alias,
        supports_select_wildcard_except,
        supports_string_literal_backslash_escape,
        supports_values_as_table_factor,
        supports_window_clause_named_window_reference,
        supports_window_function_null_treatment_arg,
    );

    fn parse_prefix(&self, parser: &mut Parser) -> Option<Parsed<Expr>> {
        let [first, second, third] = [0, 1, 2].map(|place| parser.peek_nth_token_ref(place).token.clone());
        let name = match (&first, &second) {
            (Token::Minus, Token::Number(digits, _)) => {
                skip(parser, 2);
                return Some(Ok(Expr::value(Value::Number(format!("-{digits}"), false))));
            }
            (Token::Word(word), _) if word.quote_style.is_none() => word.value.to_lowercase(),
            _ => return None,
        };
        let starts_a_query =
            matches!(&third, Token::Word(word) if matches!(word.keyword, Keyword::SELECT | Keyword::WITH));
        let rest: fn(&mut Parser, &str) -> Parsed<Expr> = match (&*name, &second) {
            ("interval", Token::SingleQuotedString(_) | Token::Number(..) | Token::Minus | Token::Plus) => {
                skip(parser, 1);
                return Some(intervals::parse(parser));
            }
            (_, Token::SingleQuotedString(value)) if TYPED_LITERALS.contains(&&*name) => {
                skip(parser, 2);
                return Some(Ok(cast(CastKind::Cast, text(value), name)));
            }
            ("exists", Token::LParen) if starts_a_query || third == Token::LParen => return None,
            ("cast" | "try_cast", Token::LParen) => cast_call,
            ("struct", Token::LParen) => struct_call,
            ("extract", Token::LParen) => extract,
            ("trim", Token::LParen) => trim,
            ("position" | "overlay" | "substring" | "substr", Token::LParen) => with_keywords,
            // Many are keywords, which sqlparser would read in the way of some other database.
            (_, Token::LParen) if functions::is_callable(&name) => {
                return Some(parser.parse_identifier().and_then(|name| parser.parse_function(name.into())));
            }
            _ => return None,
        };
        skip(parser, 2);
        Some(rest(parser, &name).and_then(|expr| parser.expect_token(&Token::RParen).map(|_| expr)))
    }

    fn get_next_precedence(&self, parser: &Parser) -> Option<Parsed<u8>> {
        match [0, 1].map(|place| &parser.peek_nth_token_ref(place).token) {
            [Token::StringConcat, _] => Some(Ok(CONCATENATION)),
            [Token::ShiftLeft, _] | [Token::Gt, Token::Gt] => Some(Ok(SHIFT)),
            _ => None,
        }
    }

    fn parse_infix(&self, parser: &mut Parser, left: &Expr, precedence: u8) -> Option<Parsed<Expr>> {
        let (operator, length) = match [0, 1, 2].map(|place| &parser.peek_nth_token_ref(place).token) {
            [Token::Gt, Token::Gt, Token::Gt] => (">>>", 3),
            [Token::Gt, Token::Gt, _] => (">>", 2),
            [Token::ShiftLeft, ..] => ("<<", 1),
            [Token::Word(word), ..] if word.keyword == Keyword::DIV => ("div", 1),
            [Token::DoubleColon, ..] => {
                skip(parser, 1);
                return Some(types::parse(parser).map(|to| cast(CastKind::Cast, left.clone(), type_name(&to))));
            }
            _ => return None,
        };
        skip(parser, length);
        let (left, op) = (Box::new(left.clone()), BinaryOperator::Custom(operator.to_owned()));
        Some(parser.parse_subexpr(precedence).map(|right| Expr::BinaryOp { left, op, right: Box::new(right) }))
    }
}

fn skip(parser: &mut Parser, tokens: usize) {
    (0..tokens).for_each(|_| parser.advance_token());
}

/// The type is kept as its name.
fn cast(kind: CastKind, value: Expr, to: String) -> Expr {
    let data_type = ast::DataType::Custom(Ident::new(to).into(), Vec::new());
    Expr::Cast { kind, expr: Box::new(value), data_type, format: None }
}

fn cast_call(parser: &mut Parser, name: &str) -> Parsed<Expr> {
    let value = parser.parse_expr()?;
    parser.expect_keyword_is(Keyword::AS)?;
    Ok(cast(if name == "cast" { CastKind::Cast } else { CastKind::TryCast }, value, type_name(&types::parse(parser)?)))
}

fn struct_call(parser: &mut Parser, _: &str) -> Parsed<Expr> {
    let member = |parser: &mut Parser| {
        let value = parser.parse_wildcard_expr()?;
        let has_alias = parser.parse_keyword(Keyword::AS) || matches!(parser.peek_token_ref().token, Token::Word(_));
        Ok((has_alias.then(|| parser.parse_identifier()).transpose()?, value))
    };
    Ok(named_struct(parser.parse_comma_separated(member)?))
}

/// A member with no alias has its column's name, or one by its place.
pub(crate) fn named_struct(members: Vec<(Option<Ident>, Expr)>) -> Expr {
    let with_name = |(place, (alias, value)): (usize, (Option<Ident>, Expr))| {
        let name = alias.as_ref().or(last_name(&value)).map(|name| name.value.clone());
        [text(name.unwrap_or_else(|| format!("col{}", place + 1))), value]
    };
    call("named_struct", members.into_iter().enumerate().flat_map(with_name).collect())
}

fn extract(parser: &mut Parser, _: &str) -> Parsed<Expr> {
    let field = parser.parse_identifier()?;
    if !parser.consume_token(&Token::Comma) {
        parser.expect_keyword_is(Keyword::FROM)?;
    }
    Ok(call("date_part", vec![text(field.value), parser.parse_expr()?]))
}

fn trim(parser: &mut Parser, _: &str) -> Parsed<Expr> {
    let function = match parser.parse_one_of_keywords(&[Keyword::BOTH, Keyword::LEADING, Keyword::TRAILING]) {
        Some(Keyword::LEADING) => "ltrim",
        Some(Keyword::TRAILING) => "rtrim",
        _ => "trim",
    };
    let mut arguments = Vec::from_iter((!parser.peek_keyword(Keyword::FROM)).then(|| parser.parse_expr()).transpose()?);
    if parser.parse_keyword(Keyword::FROM) || parser.consume_token(&Token::Comma) {
        arguments.push(parser.parse_expr()?);
    }
    Ok(call(function, arguments))
}

/// A call in which keywords may stand for the commas.
fn with_keywords(parser: &mut Parser, name: &str) -> Parsed<Expr> {
    // Above the precedence of IN.
    let mut arguments = vec![parser.parse_subexpr(20)?];
    let keywords = [Keyword::IN, Keyword::PLACING, Keyword::FROM, Keyword::FOR];
    while parser.consume_token(&Token::Comma) || parser.parse_one_of_keywords(&keywords).is_some() {
        arguments.push(parser.parse_expr()?);
    }
    Ok(call(name, arguments))
}
