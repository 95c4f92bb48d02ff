//! Functions of JSON text.

mod tree;
mod typed;

use self::tree::Json;
use super::{Function, custom, strict};
use crate::lower::kernel::{Body, Fault, Outcome, Row};
use crate::lower::types::{STRING, array_of, struct_of};
use crate::lower::value::Value;

pub(super) const FUNCTIONS: &[Function] = &[
    strict(
        "get_json_object",
        "json STRING, path STRING -> STRING",
        "What is at a path like `$.items[0].name`, or null",
        at_path,
    ),
    strict(
        "json_value",
        "json STRING, path STRING -> STRING",
        "Flink's: the string, number or boolean at a path, or null",
        |row| {
            let (root, path) =
                (Json::parse(row.text(0), false), row.text(1).trim_start_matches("lax ").trim_start_matches("strict "));
            let found = root.as_ref().zip(steps(path)).and_then(|(root, steps)| follow(root, &steps));
            Ok(found
                .filter(|found| !matches!(found, Json::Null | Json::Array(_) | Json::Object(_)))
                .map(Json::bare)
                .into())
        },
    ),
    strict(
        "json_array_length",
        "json STRING -> INT",
        "How many items the outermost array has",
        |row| match Json::parse(row.text(0), false) {
            Some(Json::Array(items)) => Ok(items.len().into()),
            _ => Ok(Value::Null),
        },
    ),
    strict("json_object_keys", "json STRING -> ARRAY<STRING>", "The keys of the outermost object", |row| {
        match Json::parse(row.text(0), false) {
            Some(Json::Object(entries)) => Ok(Value::list(entries.into_iter().map(|(key, _)| key))),
            _ => Ok(Value::Null),
        }
    }),
    custom(
        "from_json",
        "json STRING, schema STRING, options MAP<STRING,STRING>? -> ANY",
        "Reads it by a schema like `a INT, b STRING`. What does not fit is null",
        typed::from_json,
    ),
    custom(
        "to_json",
        "value ANY, options MAP<STRING,STRING>? -> STRING",
        "Writes a struct, an array or a map",
        typed::to_json,
    ),
    custom("__json_tuple", "json STRING, key STRING, more STRING... -> ANY", "", |call| {
        let columns = struct_of((0..call.args.len() - 1).map(|place| (format!("c{place}"), STRING)));
        let body = Body::Lenient(|row| {
            let entries =
                if let Some(Json::Object(entries)) = Json::parse(row.text(0), false) { entries } else { Vec::new() };
            let value = |key: &Value| {
                entries
                    .iter()
                    .rfind(|(own, value)| own == key.text() && !matches!(value, Json::Null))
                    .map(|(_, value)| value.bare())
            };
            Ok(Value::list([Value::list(row.all().skip(1).map(value))]))
        });
        call.kernel(array_of(columns), body)
    }),
];

enum Step<'a> {
    Key(&'a str),
    Place(usize),
    Each,
}

fn at_path(row: Row) -> Outcome {
    let Some(steps) = steps(row.text(1)) else { return Ok(Value::Null) };
    let mut parts = steps.split(|step| matches!(step, Step::Each));
    let (before, after) = (parts.next().unwrap_or_default(), parts.next());
    if parts.next().is_some() {
        return Err(Fault::Setting(format!(
            "the path '{}' has more than one [*], which is not supported",
            row.text(1)
        )));
    }
    let root = Json::parse(row.text(0), false);
    Ok(match (root.as_ref().and_then(|root| follow(root, before)), after) {
        (Some(found), None) => found.bare().into(),
        (Some(Json::Array(items)), Some(after)) => {
            let found = Vec::from_iter(items.iter().filter_map(|item| follow(item, after)).map(Json::to_string));
            // One alone has no brackets, unless a place came just before.
            let is_bare = found.len() == 1 && !matches!(before.last(), Some(Step::Place(_)));
            (!found.is_empty()).then(|| if is_bare { found.concat() } else { format!("[{}]", found.join(",")) }).into()
        }
        _ => Value::Null,
    })
}

fn steps(path: &str) -> Option<Vec<Step<'_>>> {
    let (mut steps, mut rest) = (Vec::new(), path.strip_prefix('$')?);
    while !rest.is_empty() {
        let (step, after) = if let Some(after) = rest.strip_prefix('.') {
            let (key, after) = after.split_at(after.find(['.', '[']).unwrap_or(after.len()));
            (Step::Key(Some(key.trim_start()).filter(|key| !["", "*"].contains(key))?), after)
        } else if let Some(after) = rest.strip_prefix("['") {
            after.split_once("']").map(|(key, after)| (Step::Key(key), after))?
        } else {
            let (place, after) = rest.strip_prefix('[')?.split_once(']')?;
            (if place == "*" { Step::Each } else { Step::Place(place.parse().ok()?) }, after)
        };
        steps.push(step);
        rest = after;
    }
    Some(steps)
}

fn follow<'j, 'a>(from: &'j Json<'a>, steps: &[Step]) -> Option<&'j Json<'a>> {
    match (from, steps) {
        (_, []) => Some(from),
        (Json::Array(items), [Step::Place(place), rest @ ..]) => follow(items.get(*place)?, rest),
        (Json::Object(entries), [Step::Key(key), rest @ ..]) => entries
            .iter()
            .filter(|(own, value)| own == key && !matches!(value, Json::Null))
            .find_map(|(_, value)| follow(value, rest)),
        _ => None,
    }
}
