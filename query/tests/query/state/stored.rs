//! What checkpoints hold of a query. The files beside this one are what a release made of each: add to them, and never
//! change a line. A failure after a library's upgrade means that jobs would not resume, and must be mended in `src`.

use std::sync::Arc;

use arrow::datatypes::{DataType, Field, Schema};
use tranche_common::job::Mode;
use tranche_common::{StageId, StateSignature};
use tranche_query::{Query, QueryInput};
use xxhash_rust::xxh3::xxh3_64;

use crate::cluster::Cluster;
use crate::data::{event, input, lines, sorted};

#[expect(dead_code)]
#[path = "../../../src/meaning/types.rs"]
mod types;

/// `t` with columns of more types.
fn with_every_type(sql: &str) -> QueryInput {
    let text = |name| Field::new(name, DataType::Utf8View, true);
    let tagged = Field::new("it's \"x\"", DataType::Float32, false).with_metadata([("id", "1")]);
    let more = [
        Field::new("n", DataType::Int32, true),
        Field::new("x", DataType::Float64, true),
        Field::new("d", DataType::Decimal128(12, 2), true),
        Field::new("b", DataType::Boolean, true),
        Field::new("raw", DataType::Binary, true),
        Field::new("day", DataType::Date32, true),
        Field::new_list("ns", Field::new_list_field(DataType::Int64, true), true),
        Field::new_list("ks", text("element").with_nullable(false), true),
        Field::new_struct("s", vec![text("name"), tagged], true),
        Field::new_map("m", "entries", text("key").with_nullable(false), text("value"), false, true),
    ];
    let mut input = input(Mode::Update, sql);
    let fields = input.sources[0].schema.fields().iter().cloned().chain(more.map(Arc::new));
    input.sources[0].schema = Arc::new(Schema::new(fields.collect::<Vec<_>>()));
    input
}

async fn stored_key(key: &str) -> tranche_common::Result<String> {
    let query = Query::plan(with_every_type(&format!("SELECT count(*) FROM t GROUP BY {key}"))).await?;
    Ok(query.shape().stages[1].state.as_ref().unwrap().keys.join(", "))
}

#[tokio::test]
async fn every_operator_literal_and_function_keeps_its_text() {
    let mut changed = Vec::new();
    for line in include_str!("keys.txt").lines() {
        let (key, stored) = line.split_once("  =>  ").unwrap();
        let found = stored_key(key).await.unwrap_or_else(|error| error.to_string());
        changed.extend((found != stored).then(|| format!("{line}\n  is now  {found}")));
    }
    assert!(changed.is_empty(), "{}", changed.join("\n"));
}

/// The signatures, then the columns and rows that one batch logs. `heading` is a mode and the SQL.
async fn stored_state(heading: &str) -> Vec<String> {
    let (mode, sql) = heading.split_once(": ").unwrap();
    let mode = if mode == "append" { Mode::Append } else { Mode::Update };
    let mut cluster = Cluster::start(input(mode, sql), 1).await;
    cluster.chunk_rows = 100;
    cluster.send(&[event(1, "a", 4, 1), event(2, "a", -9, 3), event(7, "a", 30, 2)]).await;
    let mut stored = Vec::new();
    for (id, stage) in (0..).map(StageId).zip(&cluster.query.shape().stages) {
        let Some(StateSignature { operator, window, keys, values }) = &stage.state else { continue };
        stored.push(format!("{operator} {}", window.as_deref().unwrap_or("with no window")));
        stored.extend(keys.iter().map(|key| format!("by {key}")));
        stored.extend(values.iter().map(|value| format!("of {value}")));
        for column in cluster.query.state_schemas(id).iter().flat_map(|schema| schema.fields()) {
            let name = values.iter().enumerate().find_map(|(place, value)| {
                Some(format!("#{place} part {}", column.name().strip_prefix(value)?.strip_prefix(" part ")?))
            });
            let name = name.as_ref().unwrap_or(column.name());
            stored.push(format!("column {name}: {}", types::type_name(column.data_type())));
        }
        // The sketch of `approx_distinct` takes 16 KiB, and merges only with one that was hashed alike.
        let short = |row: String| if row.len() < 500 { row } else { format!("xxh3 {:x}", xxh3_64(row.as_bytes())) };
        stored.extend(sorted(lines(&cluster.log(id))).into_iter().map(|row| format!("row {}", short(row))));
    }
    stored
}

#[tokio::test]
async fn every_aggregate_and_window_keeps_its_text_its_columns_and_their_values() {
    let mut changed = Vec::new();
    for block in include_str!("queries.txt").split("\n\n") {
        let (heading, stored) = block.trim_end().split_once('\n').unwrap();
        let found = stored_state(heading).await.join("\n");
        changed.extend((found != stored).then(|| format!("{block}\n  is now\n{found}")));
    }
    assert!(changed.is_empty(), "{}", changed.join("\n\n"));
}

#[test]
fn every_built_in_aggregate_is_pinned() {
    let functions = datafusion::functions_aggregate::all_default_aggregate_functions();
    let is_pinned = |name: &str| include_str!("queries.txt").contains(&format!("\nof {name}("));
    // `grouping` belongs to ROLLUP, which keeps no state.
    let missing: Vec<_> = functions.iter().map(|function| function.name()).filter(|name| !is_pinned(name)).collect();
    assert_eq!(missing, ["grouping"]);
}

#[tokio::test]
async fn a_meaning_that_doubles_with_each_step_is_refused_only_where_it_must_be_stored() {
    let chain = |steps: usize, select: &str| {
        let step = |n| format!(", c{} AS (SELECT CASE WHEN v > {n} THEN v - 1 ELSE v END AS v, k FROM c{n})", n + 1);
        let all: String = (0..steps).map(step).collect();
        format!("WITH c0 AS (SELECT v, k FROM t){all} {}", select.replace('#', &format!("c{steps}")))
    };
    let rows = [event(1, "a", 100, 0)];
    assert_eq!(Cluster::of(Mode::Append, &chain(12, "SELECT v FROM #")).await.send(&rows).await.lines, ["88"]);
    let sum = "SELECT sum(v) FROM # GROUP BY k";
    assert_eq!(Cluster::of(Mode::Update, &chain(8, sum)).await.send(&rows).await.lines, ["92"]);
    let error = Query::plan(input(Mode::Update, &chain(12, sum))).await.unwrap_err().to_string();
    assert!(error.contains("limit of 1 MiB") && error.contains("WITH"), "{error}");
}
