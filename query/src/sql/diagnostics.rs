//! A planning error as the user sees it: the cause, the line of SQL with a caret, and a remedy.

use datafusion::common::SchemaError;
use datafusion::error::DataFusionError;
use datafusion::sql::sqlparser::dialect::GenericDialect;
use datafusion::sql::sqlparser::parser::ParserError;
use datafusion::sql::sqlparser::tokenizer::{Token, Tokenizer};
use tranche_common::Error;

use super::foreign;
use crate::QueryInput;
use crate::error::{Refusal, carried, cause};

/// Characters of a long line that are shown on each side of the caret.
const CONTEXT_CHARS: usize = 80;
const MAX_CAUSE_CHARS: usize = 1500;

/// A line and a column, both from 1.
type Place = (usize, usize);

pub(crate) fn bad_sql(input: &QueryInput, error: &DataFusionError) -> Error {
    let error = error.iter().next().unwrap_or(error);
    let (mut cause, remedy, place) = explain(input, error);
    if let Some((cut, _)) = cause.char_indices().nth(MAX_CAUSE_CHARS) {
        cause.replace_range(cut.., "...");
    }
    let excerpt = place.and_then(|place| excerpt(&input.sql, place)).unwrap_or_default();
    Error::bad_job(format!("{cause}{excerpt}")).remedy(remedy)
}

fn explain(input: &QueryInput, error: &DataFusionError) -> (String, String, Option<Place>) {
    let sql = input.sql.as_str();
    if let Some(Refusal { reason, remedy, near }) = carried(error) {
        return (reason.clone(), remedy.clone(), find_word(sql, near));
    }
    let is_unknown_form = matches!(error.find_root(), DataFusionError::SQL(..) | DataFusionError::NotImplemented(_));
    for &(keyword, reason, remedy) in foreign::KEYWORDS.iter().filter(|_| is_unknown_form) {
        if let Some(place) = find_word(sql, keyword) {
            return (reason.to_owned(), remedy.to_owned(), Some(place));
        }
    }
    let span = error.diagnostic().and_then(|diagnostic| diagnostic.span);
    let place = span.map(|span| (span.start.line as usize, span.start.column as usize));
    match error.find_root() {
        DataFusionError::SQL(mistake, _) => syntax_error(sql, mistake),
        DataFusionError::SchemaError(mistake, _) => {
            let (cause, remedy, name) = schema_error(mistake);
            (cause, remedy, place.or_else(|| find_word(sql, name)))
        }
        _ => {
            let cause = cause(error);
            let quoted = cause.split('\'').nth(1).unwrap_or_default();
            if cause.starts_with("table '") {
                let name = quoted.trim_start_matches("datafusion.public.");
                let sources = input.sources.iter().map(|source| source.name.as_str());
                let known: Vec<_> = sources.chain(input.tables.iter().map(|(name, _)| name.as_str())).collect();
                let remedy = format!("use one of: {}; names keep their case", known.join(", "));
                return (format!("there is no table named {name}"), remedy, place.or_else(|| find_word(sql, name)));
            }
            if cause.starts_with("Invalid function")
                && let Some(remedy) = foreign::remedy_for_function(quoted)
            {
                return (format!("there is no function named {quoted}"), remedy.to_owned(), find_word(sql, quoted));
            }
            let help = error.diagnostic().and_then(|diagnostic| diagnostic.helps.first());
            let remedy = help.map_or("correct sql; docs/sql.md describes the dialect", |help| &help.message).to_owned();
            let place = place.or_else(|| find_word(sql, quoted)).or_else(|| find_word(sql, "select"));
            (cause, remedy, place)
        }
    }
}

fn syntax_error(sql: &str, mistake: &ParserError) -> (String, String, Option<Place>) {
    let (ParserError::ParserError(message) | ParserError::TokenizerError(message)) = mistake else {
        return ("sql is nested too deeply".to_owned(), "name its parts with WITH".to_owned(), None);
    };
    let located = message.rsplit_once(" at Line: ").and_then(|(message, place)| {
        let (line, column) = place.split_once(", Column: ")?;
        Some((message, (line.parse().ok()?, column.parse().ok()?)))
    });
    let lines = || sql.trim_end().lines();
    let end = (lines().count(), lines().last().map_or(0, |line| line.chars().count()) + 1);
    let (message, place) = located.unwrap_or((message, end));
    let remedy = "correct the syntax there; a name that is a keyword or has odd characters needs \"double quotes\"";
    (format!("sql does not parse: {message}"), remedy.to_owned(), Some(place))
}

fn schema_error(mistake: &SchemaError) -> (String, String, &str) {
    match mistake {
        SchemaError::FieldNotFound { field, valid_fields } => {
            let mut known: Vec<&str> = valid_fields.iter().map(|column| column.name.as_str()).collect();
            known.sort_unstable();
            known.dedup();
            let remedy = match known.iter().find(|name| **name != field.name && name.eq_ignore_ascii_case(&field.name))
            {
                Some(name) => format!("names keep their case: write {name}"),
                None => format!("use one of: {}; or add it to the source's schema or metadata", known.join(", ")),
            };
            (format!("there is no column named {}", field.flat_name()), remedy, &field.name)
        }
        SchemaError::AmbiguousReference { field } => {
            let cause = format!("more than one table has a column named {}", field.name);
            (cause, format!("say which one, as in TABLE.{}", field.name), &field.name)
        }
        SchemaError::DuplicateQualifiedField { name, .. } | SchemaError::DuplicateUnqualifiedField { name } => {
            let remedy = match name.contains('(') {
                true => {
                    "calls that differ only by a CAST get the same name: cast in a subquery, under a name of its own"
                }
                false => "rename one with AS",
            };
            (format!("two columns are named {name}"), remedy.to_owned(), name.split('(').next().unwrap_or(name))
        }
    }
}

/// The first use of a keyword or name outside strings and comments.
fn find_word(sql: &str, word: &str) -> Option<Place> {
    if word.is_empty() {
        return None;
    }
    let tokens = Tokenizer::new(&GenericDialect, sql).tokenize_with_location().ok()?;
    let is_word = |token: &Token| matches!(token, Token::Word(found) if found.value.eq_ignore_ascii_case(word));
    let start = tokens.iter().find(|token| is_word(&token.token))?.span.start;
    Some((start.line as usize, start.column as usize))
}

fn excerpt(sql: &str, (line, column): Place) -> Option<String> {
    let text = sql.lines().nth(line.checked_sub(1)?)?;
    let before = column.saturating_sub(1);
    let skipped = before.saturating_sub(CONTEXT_CHARS);
    let shown = text.chars().skip(skipped).take(2 * CONTEXT_CHARS);
    let shown: String = shown.map(|letter| if letter.is_control() { ' ' } else { letter }).collect();
    let label = format!("  sql line {line}");
    Some(format!("\n{label} | {shown}\n{} | {}^", " ".repeat(label.len()), " ".repeat(before - skipped)))
}
