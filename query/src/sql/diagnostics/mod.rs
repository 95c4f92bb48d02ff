//! A planning error as the user sees it: the cause, the line of SQL with a caret, and a remedy.

mod case_errors;
mod library_text;
mod place;

use datafusion::common::SchemaError;
use datafusion::common::utils::datafusion_strsim::levenshtein;
use datafusion::error::DataFusionError;
use datafusion::sql::sqlparser::parser::ParserError;
use tranche_common::Error;
use tranche_common::job::Dialect;

use self::place::{Place, excerpt, find_keyword, find_word};
use super::other_dialects;
use crate::QueryInput;
use crate::error::{Refusal, carried, cause};

const MAX_CAUSE_CHARS: usize = 1500;
const SEE_THE_DIALECT: &str = "correct sql; docs/sql.md describes the dialect";

pub(crate) fn bad_sql(input: &QueryInput, error: &DataFusionError) -> Error {
    let error = error.iter().next().unwrap_or(error);
    // A word is looked for in the query's own text before its views'.
    let skipped = input.first_own_line() - 1;
    let own = "\n".repeat(skipped) + &String::from_iter(input.sql.split_inclusive('\n').skip(skipped));
    let (mut cause, remedy, place) = explain(input, &own, error);
    let place = place.or_else(|| explain(input, &input.sql, error).2);
    let remedy = match input.dialect {
        Dialect::Spark => remedy
            .replace("\"double quotes\"", "`backticks`")
            .replace("; names keep their case", "")
            .replace("sql.md", "spark-dialect.md"),
        Dialect::DataFusion => remedy,
    };
    if let Some((cut, _)) = cause.char_indices().nth(MAX_CAUSE_CHARS) {
        cause.replace_range(cut.., "...");
    }
    let excerpt = place.and_then(|place| excerpt(&input.sql, place, &line_label(input, place.0))).unwrap_or_default();
    Error::bad_job(format!("{cause}{excerpt}")).remedy(remedy)
}

/// Whether planning failed because DataFusion gave two expressions one name.
pub(super) fn is_name_clash(error: &DataFusionError) -> bool {
    match error.find_root() {
        DataFusionError::SchemaError(mistake, _) => matches!(
            **mistake,
            SchemaError::DuplicateQualifiedField { .. }
                | SchemaError::DuplicateUnqualifiedField { .. }
                | SchemaError::AmbiguousReference { .. }
        ),
        DataFusionError::Plan(reason) => library_text::says_names_clash(reason),
        _ => false,
    }
}

/// A line of the text that is planned, as the job file has it.
fn line_label(input: &QueryInput, line: usize) -> String {
    match input.views.iter().find(|view| view.lines.contains(&line)) {
        Some(view) => format!("view {} line {}", view.name, line + 1 - view.lines.start),
        None => format!("sql line {}", (line + 1).saturating_sub(input.first_own_line())),
    }
}

fn explain(input: &QueryInput, sql: &str, error: &DataFusionError) -> (String, String, Option<Place>) {
    if let Some(Refusal { reason, remedy, near }) = carried(error) {
        return (reason.clone(), remedy.clone(), find_word(sql, near));
    }
    let is_unknown_form = matches!(error.find_root(), DataFusionError::SQL(..) | DataFusionError::NotImplemented(_));
    for &(keyword, reason, remedy) in other_dialects::KEYWORDS.iter().filter(|_| is_unknown_form) {
        if let Some(place) = find_keyword(sql, keyword) {
            return (reason.to_owned(), remedy.to_owned(), Some(place));
        }
    }
    let span = error.diagnostic().and_then(|diagnostic| diagnostic.span);
    let place = span.map(|span| (span.start.line as usize, span.start.column as usize));
    match error.find_root() {
        DataFusionError::SQL(mistake, _) => syntax_error(sql, &case_errors::innermost(sql, mistake)),
        DataFusionError::SchemaError(mistake, _) => {
            let (cause, remedy, name) = schema_error(mistake);
            (cause, remedy, place.or_else(|| find_word(sql, name)))
        }
        _ => {
            let cause = cause(error);
            let quoted = &library_text::first_quoted(&cause).to_owned();
            if let Some(name) = library_text::unknown_table(&cause) {
                let sources = input.sources.iter().map(|source| source.name.as_str());
                let known: Vec<_> = sources.chain(input.tables.iter().map(|(name, _)| name.as_str())).collect();
                let remedy = format!("use one of: {}; names keep their case", known.join(", "));
                return (format!("there is no table named {name}"), remedy, place.or_else(|| find_word(sql, name)));
            }
            if let Some((name, nearest)) = library_text::unknown_function(&cause) {
                let remedy = remedy_for_unknown_function(name, nearest);
                return (format!("there is no function named {name}"), remedy, place.or_else(|| find_word(sql, name)));
            }
            if library_text::says_still_correlated(&cause) {
                return explain(input, sql, &super::correlations::not_a_join());
            }
            if let Some(place) = library_text::dumped_tree(&cause) {
                let cause = "this form of SQL is not supported".to_owned();
                return (cause, SEE_THE_DIALECT.to_owned(), place.or_else(|| find_word(sql, "select")));
            }
            let cause = in_short(cause, matches!(error.find_root(), DataFusionError::NotImplemented(_)));
            let help = error.diagnostic().and_then(|diagnostic| diagnostic.helps.first());
            let remedy = library_text::remedy_for(&cause)
                .unwrap_or(help.map_or(SEE_THE_DIALECT, |help| &help.message))
                .to_owned();
            let place = place.or_else(|| find_word(sql, quoted)).or_else(|| find_word(sql, "select"));
            (cause, remedy, place)
        }
    }
}

/// DataFusion always names the nearest function, however far that is.
fn remedy_for_unknown_function(name: &str, nearest: Option<&str>) -> String {
    let is_a_slip = |nearest: &&str| levenshtein(&name.to_lowercase(), nearest) <= (name.len() / 4).min(2);
    other_dialects::remedy_for_function(name)
        .or_else(|| nearest.filter(is_a_slip).map(|nearest| format!("did you mean {nearest}?")))
        .unwrap_or_else(|| SEE_THE_DIALECT.to_owned())
}

/// DataFusion lists every signature that a call missed, and may name what it lacks with no more than a keyword.
fn in_short(cause: String, is_unsupported: bool) -> String {
    match library_text::mistyped_call(&cause) {
        Some((name, types)) => format!("{name} does not take arguments of the types ({types})"),
        _ if is_unsupported && !library_text::says_unsupported(&cause) => format!("this is not supported: {cause}"),
        _ => cause,
    }
}

fn syntax_error(sql: &str, mistake: &ParserError) -> (String, String, Option<Place>) {
    let (ParserError::ParserError(message) | ParserError::TokenizerError(message)) = mistake else {
        return ("sql is nested too deeply".to_owned(), "name its parts with WITH".to_owned(), None);
    };
    let lines = || sql.trim_end().lines();
    let end = (lines().count(), lines().last().map_or(0, |line| line.chars().count()) + 1);
    let (mut message, place) = library_text::located(message).unwrap_or((message, end));
    if library_text::says_unknown_operator(message) {
        message = "an operator is not known";
    }
    let remedy = "correct the syntax there; a name that is a keyword or has odd characters needs \"double quotes\"";
    (
        format!("sql does not parse: {message}"),
        library_text::remedy_for(message).unwrap_or(remedy).to_owned(),
        Some(place),
    )
}

fn schema_error(mistake: &SchemaError) -> (String, String, &str) {
    match mistake {
        SchemaError::FieldNotFound { field, valid_fields } => {
            let mut known: Vec<&str> = valid_fields.iter().map(|column| column.name.as_str()).collect();
            known.retain(|name| !name.starts_with("__"));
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
            let remedy = "rename one with AS";
            (format!("two columns are named {name}"), remedy.to_owned(), name.split('(').next().unwrap_or(name))
        }
    }
}
