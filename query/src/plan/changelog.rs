//! What `changelog` mode asks of a query's result and of its state.

use datafusion::logical_expr::LogicalPlan;
use tranche_common::StateSignature;
use tranche_common::change::{DELETE, DIFF, EDITION};
use xxhash_rust::xxh3::xxh3_64;

use crate::error::{SqlResult, refusal};
use crate::input::QueryInput;
use crate::sql::changing::bare_text;
use crate::sql::dependencies::Dependencies;

/// They would send the rows of one key to several places.
const STEERING: [&str; 3] = ["_key", "_to_topic", "_to_partition"];

/// The places of the sink's key among the columns of `result`. None if the sink has no key.
pub(super) fn sink_key(input: &QueryInput, result: &LogicalPlan) -> SqlResult<Vec<usize>> {
    let names = Vec::from_iter(result.schema().fields().iter().map(|field| field.name().as_str()));
    if let Some(name) = [DIFF, DELETE].into_iter().find(|name| names.contains(name)) {
        let reason =
            format!("the query gives a column {name}, and in mode = \"changelog\" Tranche says which rows leave");
        return Err(refusal(name, reason, "rename it with AS, or leave the rows out with WHERE"));
    }
    if input.sink_key.is_empty() {
        return Ok(Vec::new());
    }
    if let Some(name) = STEERING.into_iter().find(|name| names.contains(name) && input.sink_key != [*name]) {
        let reason = format!("the column {name} could send the rows of one `key` of the sink to several places");
        return Err(refusal(name, reason, "leave it out, or rename it with AS"));
    }
    let place = |name: &String| {
        let reason = format!("the sink's `key` names the column `{name}`, which the query does not give");
        let missing = || refusal("", reason, format!("use one of: {}", names.join(", ")));
        names.iter().position(|own| own == name).ok_or_else(missing)
    };
    let (key, known) = (input.sink_key.iter().map(place).collect::<SqlResult<Vec<_>>>()?, Dependencies::of(result));
    if known.is_key(key.iter().copied()) {
        return Ok(key);
    }
    let remedy = match known.some_key() {
        Some(key) => format!("set key = {:?}, which is unique", Vec::from_iter(key.iter().map(|&at| names[at]))),
        None => {
            "no columns of the result are known to be unique: select the primary_key of each source or the keys of \
                 each GROUP BY, or keep one row for each key with row_number(); or remove `key` to get _diff"
                .to_owned()
        }
    };
    Err(refusal(
        "",
        format!("several rows of the result may have the same `key` of the sink, {:?}", input.sink_key),
        remedy,
    ))
}

/// Ties the state of the operators that give weights to each other, and to the query as it is written. After an edit, a
/// row would be taken back in a form in which it was never given.
pub(super) fn tie_together(input: &QueryInput, mut signatures: Vec<&mut StateSignature>) {
    signatures.sort();
    let mut parts = vec![input.in_context(&bare_text(&input.sql, input.dialect)), input.sink_key.join(",")];
    for StateSignature { operator, window, keys, values } in signatures.iter().map(|signature| &**signature) {
        parts.extend([operator].into_iter().chain(window).chain(keys).chain(values).cloned());
    }
    let edition = format!("{EDITION} {:016x} of the sql and the sink's key", xxh3_64(parts.join("\n").as_bytes()));
    for signature in signatures {
        signature.window = Some(signature.window.iter().chain([&edition]).cloned().collect::<Vec<_>>().join(", "));
    }
}
