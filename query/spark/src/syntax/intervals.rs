//! Spark's interval literals. Each becomes a count of months, of whole days or of microseconds, which are its three types.

use datafusion::sql::sqlparser::ast::Expr;
use datafusion::sql::sqlparser::keywords::Keyword;
use datafusion::sql::sqlparser::parser::{Parser, ParserError};
use datafusion::sql::sqlparser::tokenizer::Token;
use tranche_syntax::nodes::interval;

use super::Parsed;
use crate::functions::decimals::parse_decimal;
use crate::lower::types::{DAY, HOUR, MINUTE, SECOND};

/// Each with its length in months, or else in microseconds.
const UNITS: [(&str, i64, i64); 9] = [
    ("year", 12, 0),
    ("month", 1, 0),
    ("week", 0, 7 * DAY),
    ("day", 0, DAY),
    ("hour", 0, HOUR),
    ("minute", 0, MINUTE),
    ("second", 0, SECOND),
    ("millisecond", 0, 1000),
    ("microsecond", 0, 1),
];

/// An amount as it was written, and the place of its unit.
type Part = (String, usize);

/// All that follows `INTERVAL`.
pub(super) fn parse(parser: &mut Parser) -> Parsed<Expr> {
    let start = parser.peek_token();
    let mut parts: Vec<Part> = Vec::new();
    loop {
        let sign = &parser.peek_token_ref().token;
        let (is_negative, is_signed) = (*sign == Token::Minus, matches!(sign, Token::Minus | Token::Plus));
        let [amount, unit] = [0, 1].map(|place| &parser.peek_nth_token_ref(place + usize::from(is_signed)).token);
        let (Token::Number(amount, _) | Token::SingleQuotedString(amount)) = amount.clone() else { break };
        let unit = if let Token::Word(word) = unit { unit_named(&word.value) } else { None };
        if unit.is_none() && !parts.is_empty() {
            break;
        }
        super::skip(parser, usize::from(is_signed) + 1 + usize::from(unit.is_some()));
        let more = match unit {
            None => in_words(&amount),
            Some(first) if parser.parse_keyword(Keyword::TO) => {
                unit_named(&parser.next_token().to_string()).and_then(|last| in_fields(&amount, first, last))
            }
            Some(unit) => Some(vec![(amount.trim().to_owned(), unit)]),
        };
        let Some(more) = more else { return mistake(parser, &start) };
        parts
            .extend(more.into_iter().map(|(amount, unit)| (if is_negative { negated(&amount) } else { amount }, unit)));
        if unit.is_none() {
            break;
        }
    }
    total(&parts).map(interval).map_or_else(|| mistake(parser, &start), Ok)
}

fn mistake(parser: &Parser, start: &datafusion::sql::sqlparser::tokenizer::TokenWithSpan) -> Result<Expr, ParserError> {
    parser.expected_ref("an interval of years and months, or else of weeks to microseconds", start)
}

fn unit_named(name: &str) -> Option<usize> {
    let name = name.to_lowercase();
    UNITS.iter().position(|(unit, ..)| name.strip_suffix('s').unwrap_or(&name) == *unit)
}

fn negated(amount: &str) -> String {
    amount.strip_prefix('-').map_or_else(|| format!("-{}", amount.trim_start_matches('+')), str::to_owned)
}

/// Like `1 hour 30 minutes`.
fn in_words(written: &str) -> Option<Vec<Part>> {
    let words = Vec::from_iter(written.split_whitespace().skip_while(|word| word.eq_ignore_ascii_case("interval")));
    words.chunks(2).map(|pair| Some((pair[0].to_owned(), unit_named(pair.get(1)?)?))).collect()
}

/// Like `-1 12:30`, from days to minutes. The sign is that of all fields.
fn in_fields(written: &str, first: usize, last: usize) -> Option<Vec<Part>> {
    let (written, sign) = (written.trim(), if written.trim().starts_with('-') { "-" } else { "" });
    let amounts = Vec::from_iter(written.trim_start_matches(['-', '+']).split(['-', ' ', ':']));
    let parts = amounts.iter().zip(first..=last).map(|(amount, unit)| (format!("{sign}{amount}"), unit));
    (first < last && amounts.len() == last - first + 1).then(|| parts.collect())
}

fn total(parts: &[Part]) -> Option<String> {
    let (mut months, mut micros) = (0_i128, 0_i128);
    for (amount, unit) in parts {
        let (name, in_months, in_micros) = UNITS[*unit];
        if name == "second" {
            micros += i128::from(i64::try_from(parse_decimal(amount, 6)?).ok()?);
        } else {
            let amount = i128::from(amount.parse::<i64>().ok()?);
            (months, micros) = (months + amount * i128::from(in_months), micros + amount * i128::from(in_micros));
        }
    }
    let all = |test: fn(i64, i64) -> bool| parts.iter().all(|&(_, unit)| test(UNITS[unit].1, UNITS[unit].2));
    match (i32::try_from(months).ok()?, i64::try_from(micros).ok()?) {
        _ if parts.is_empty() => None,
        (months, _) if all(|months, _| months > 0) => Some(format!("{months} months")),
        (_, micros) if all(|_, micros| micros >= DAY) => Some(format!("{} days", micros / DAY)),
        (_, micros) => all(|_, micros| micros > 0).then(|| format!("{micros} microseconds")),
    }
}
