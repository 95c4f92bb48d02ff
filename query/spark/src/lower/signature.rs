//! A function's signature, as the catalog writes it and users read it: `text STRING, times INT? -> STRING`.
//!
//! `?` marks a parameter that may be left out, and `...` one that repeats. Beside Spark's types there are `ANY`, `INTERVAL`,
//! and letters, each of which stands for the widest of its arguments: `N` for numbers, `I` for integers, `S` for STRING or
//! BINARY, and any other for any type.

use std::collections::BTreeMap;

use arrow::datatypes::DataType;

use super::types::{self, STRING, array_of, entry_of, is_implicit, is_interval, item_of, map_of, wider};

/// The types that a call's arguments are cast to, and that of its result, unless the signature leaves it to the function.
pub(crate) struct Fit {
    pub parameters: Vec<DataType>,
    pub result: Option<DataType>,
}

type Letters = BTreeMap<String, DataType>;

/// Absent if the arguments do not fit. Unless it `may_cast`, only a null and a number are converted.
pub(crate) fn fit(signature: &str, arguments: &[DataType], may_cast: bool) -> Option<Fit> {
    let (parameters, result) = signature.rsplit_once("-> ")?;
    let parameters = parameters.trim().split(", ").filter_map(|parameter| Some(parameter.split_once(' ')?.1));
    let parameters = Vec::from_iter(parameters);
    let required = parameters.iter().filter(|parameter| !parameter.ends_with(['?', '.'])).count();
    let repeated = parameters.last().filter(|last| last.ends_with("..."));
    if arguments.len() < required || (arguments.len() > parameters.len() && repeated.is_none()) {
        return None;
    }
    let patterns = parameters.iter().chain(repeated.into_iter().cycle()).map(|of| of.trim_end_matches(['?', '.']));
    let pairs = Vec::from_iter(arguments.iter().zip(patterns));
    let mut letters = Letters::new();
    pairs.iter().try_for_each(|(given, pattern)| bind(pattern, given, may_cast, &mut letters))?;
    let parameters =
        pairs.iter().map(|(given, pattern)| resolve(pattern, &letters).unwrap_or_else(|| (*given).clone()));
    Some(Fit { parameters: parameters.collect(), result: resolve(result, &letters) })
}

fn inner<'a>(pattern: &'a str, kind: &str) -> Option<&'a str> {
    pattern.strip_prefix(kind)?.strip_prefix('<')?.strip_suffix('>')
}

fn bind(pattern: &str, given: &DataType, may_cast: bool, letters: &mut Letters) -> Option<()> {
    let is_text = *given == STRING && may_cast;
    let own = match pattern {
        _ if given.is_null() => return Some(()),
        "ANY" => return Some(()),
        "INTERVAL" => return is_interval(given).then_some(()),
        _ if let Some(item) = inner(pattern, "ARRAY") => return bind(item, item_of(given)?, may_cast, letters),
        _ if let Some(entry) = inner(pattern, "MAP") => {
            let ((key, value), (given_key, given_value)) = entry.split_once(',').zip(entry_of(given))?;
            return bind(key, given_key, may_cast, letters).and(bind(value, given_value, may_cast, letters));
        }
        "N" if is_text => DataType::Float64,
        "I" if is_text => DataType::Int64,
        "N" => given.is_numeric().then(|| given.clone())?,
        "I" => given.is_integer().then(|| given.clone())?,
        "S" if matches!(given, DataType::Utf8View | DataType::Binary) => given.clone(),
        "S" => (may_cast && is_implicit(given, &STRING)).then_some(STRING)?,
        _ if pattern.len() == 1 => given.clone(),
        _ => {
            let wanted = resolve(pattern, letters)?;
            let is_near =
                *given == wanted || (given.is_numeric() && wider(given, &wanted).is_some_and(|wide| wide == wanted));
            return (is_near || (may_cast && is_implicit(given, &wanted))).then_some(());
        }
    };
    let bound = letters.entry(pattern.to_owned()).or_insert(DataType::Null);
    *bound = wider(bound, &own)?;
    Some(())
}

/// Absent if an argument keeps its own type.
fn resolve(pattern: &str, letters: &Letters) -> Option<DataType> {
    Some(match pattern {
        _ if let Some(item) = inner(pattern, "ARRAY") => array_of(resolve(item, letters)?),
        _ if let Some((key, value)) = inner(pattern, "MAP").and_then(|entry| entry.split_once(',')) => {
            map_of(resolve(key, letters)?, resolve(value, letters)?)
        }
        _ if let Some(bound) = letters.get(pattern) => bound.clone(),
        "N" => DataType::Float64,
        "I" => DataType::Int32,
        "S" => STRING,
        _ if pattern.len() == 1 => DataType::Null,
        "DURATION" => types::DURATION,
        "MONTHS" => types::MONTHS,
        _ if pattern.starts_with("DECIMAL(") => crate::syntax::parse_type(pattern).ok()?,
        _ => types::named(&pattern.to_lowercase())?,
    })
}
