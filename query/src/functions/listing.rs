//! The functions that a query in a dialect can call, for `tranche functions`.

use std::collections::BTreeMap;

use datafusion::execution::SessionStateBuilder;
use datafusion::logical_expr::Documentation;
use tranche_common::job::Dialect;
use tranche_spark::listings;

use crate::sql::vocabulary::ALIKE;

#[derive(Debug)]
pub struct ListedFunction {
    pub family: &'static str,
    pub name: String,
    pub signature: String,
    /// Empty for DataFusion's, which its own manual describes.
    pub summary: &'static str,
}

const JSON_PATH: &str = "(json STRING, key_or_index ANY...)";
const HEADER: &str = "(_headers, name STRING)";

/// Each with its parameters, its result and its summary.
const ADDED: [(&str, &str, &str, &str); 11] = [
    ("header", HEADER, "STRING", "The last value of a Kafka header"),
    ("header_bytes", HEADER, "BINARY", "The same, whether or not it is UTF-8"),
    ("json_as_text", JSON_PATH, "STRING", "A string's contents, or any other value's JSON"),
    ("json_contains", JSON_PATH, "BOOLEAN", "Whether the path leads to a value"),
    ("json_get_array", JSON_PATH, "ARRAY<STRING>", "The JSON of each item"),
    ("json_get_bool", JSON_PATH, "BOOLEAN", "The value, if it has that type"),
    ("json_get_float", JSON_PATH, "DOUBLE", "The value, if it has that type"),
    ("json_get_int", JSON_PATH, "BIGINT", "The value, if it has that type"),
    ("json_get_json", JSON_PATH, "STRING", "The value's JSON"),
    ("json_get_str", JSON_PATH, "STRING", "The value, if it has that type"),
    ("json_length", JSON_PATH, "BIGINT", "How many items or members the value has"),
];

/// Those of one family are together.
pub fn list_functions(dialect: Dialect) -> Vec<ListedFunction> {
    let mut session = of_datafusion();
    let mut sparks = Vec::from_iter(listings());
    match dialect {
        Dialect::Spark => session.retain(|name, _| ALIKE.contains(&&**name) && sparks.iter().all(|of| of.name != name)),
        Dialect::DataFusion => sparks.retain(|of| of.is_call && !session.contains_key(of.name)),
    }
    let sparks = sparks.into_iter().map(|of| ListedFunction {
        family: of.family,
        name: of.name.to_owned(),
        signature: of.signature,
        summary: of.summary,
    });
    let added = ADDED.map(|(name, parameters, result, summary)| ListedFunction {
        family: "Tranche's own",
        name: name.to_owned(),
        signature: format!("{name}{parameters} -> {result}"),
        summary,
    });
    let session = session.into_iter().map(|(name, signature)| ListedFunction {
        family: "DataFusion's",
        name,
        signature,
        summary: "",
    });
    sparks.chain(added).chain(session).collect()
}

/// The signature of each name, aliases too.
fn of_datafusion() -> BTreeMap<String, String> {
    let session = SessionStateBuilder::new().with_default_features().build();
    let signature = |name: &String, about: Option<&Documentation>| {
        let parameters = about.and_then(|about| about.syntax_example.lines().next()?.split_once('('));
        (name.clone(), format!("{name}({}", parameters.map_or("...)", |(_, rest)| rest.trim())))
    };
    let scalars = session.scalar_functions().iter().map(|(name, of)| signature(name, of.documentation()));
    let aggregates = session.aggregate_functions().iter().map(|(name, of)| signature(name, of.documentation()));
    let windows = session.window_functions().iter().map(|(name, of)| signature(name, of.documentation()));
    let with_lambdas = session.higher_order_functions().iter().map(|(name, of)| signature(name, of.documentation()));
    scalars.chain(windows).chain(aggregates).chain(with_lambdas).collect()
}
