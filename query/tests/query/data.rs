//! The rows that the tests send, and the batch engine that gives the right answers.

use std::sync::Arc;
use std::time::Duration;

use arrow::array::{
    ArrayRef, BinaryArray, BooleanArray, Int64Array, RecordBatch, StringViewArray, TimestampMicrosecondArray,
};
use arrow::datatypes::{FieldRef, Schema};
use arrow::util::display::{ArrayFormatter, FormatOptions};
use datafusion::prelude::{SessionConfig, SessionContext};
use tranche_common::change;
use tranche_common::job::{Mode, Order};
use tranche_query::{Functions, QueryInput, SourceTable};

pub const SECOND: i64 = 1_000_000;

/// A record of source `t` or `u`.
#[derive(Clone, Debug, Default)]
pub struct Event {
    pub id: i64,
    pub k: Option<String>,
    pub v: Option<i64>,
    pub ts: i64,
    pub source: usize,
    pub partition: u32,
    /// The batch time and the last watermark when it was read, which only the batch engine is told.
    pub arrived: i64,
    pub closed: i64,
    /// What only the record of a change source has.
    pub change: Change,
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Change {
    pub is_delete: bool,
    pub is_create: bool,
    pub offset: i64,
    /// The place in PostgreSQL's log, and the transaction.
    pub origin: Option<(i64, i64)>,
}

pub fn event(id: i64, k: &str, v: i64, second: i64) -> Event {
    Event { id, k: Some(k.to_owned()), v: Some(v), ts: second * SECOND, ..Event::default() }
}

pub fn events_batch(events: &[&Event]) -> RecordBatch {
    let times = |time: fn(&Event) -> i64| -> ArrayRef {
        Arc::new(
            TimestampMicrosecondArray::from_iter_values(events.iter().map(|event| time(event))).with_timezone("UTC"),
        )
    };
    let columns: [(&str, ArrayRef, bool); 6] = [
        ("id", Arc::new(Int64Array::from_iter_values(events.iter().map(|event| event.id))), false),
        ("k", Arc::new(events.iter().map(|event| event.k.as_deref()).collect::<StringViewArray>()), true),
        ("v", Arc::new(events.iter().map(|event| event.v).collect::<Int64Array>()), true),
        ("ts", times(|event| event.ts), true),
        ("arrived", times(|event| event.arrived), true),
        ("closed", Arc::new(Int64Array::from_iter_values(events.iter().map(|event| event.closed))), true),
    ];
    RecordBatch::try_from_iter_with_nullable(columns).unwrap()
}

/// The `columns` of a source with this `schema`, as its decoder gives them.
pub fn decoded(events: &[&Event], schema: &Schema, columns: &[usize]) -> RecordBatch {
    let (own, changes) = (events_batch(events), || events.iter().map(|event| event.change));
    let column = |field: &FieldRef| -> ArrayRef {
        match field.name().as_str() {
            change::DIFF => Arc::new(Int64Array::from_iter_values(changes().map(|of| 1 - 2 * i64::from(of.is_delete)))),
            change::IS_DELETE => Arc::new(BooleanArray::from_iter(changes().map(|of| Some(of.is_delete)))),
            change::IS_CREATE => Arc::new(BooleanArray::from_iter(changes().map(|of| Some(of.is_create)))),
            change::OFFSET => Arc::new(Int64Array::from_iter_values(changes().map(|of| of.offset))),
            change::POSITION => Arc::new(Int64Array::from_iter(changes().map(|of| Some(of.origin?.0)))),
            change::TRANSACTION => Arc::new(Int64Array::from_iter(changes().map(|of| Some(of.origin?.1)))),
            change::KAFKA_KEY => Arc::new(BinaryArray::from_iter_values(events.iter().map(|of| of.id.to_string()))),
            change::TIME => own["ts"].clone(),
            name => own[name].clone(),
        }
    };
    let all = RecordBatch::try_new(Arc::new(schema.clone()), schema.fields().iter().map(column).collect());
    all.unwrap().project(columns).unwrap()
}

/// The table `names`. One number has two names, and one name has no number.
pub fn numbered(values: impl IntoIterator<Item = i64>) -> Vec<Event> {
    (0..).zip(values).map(|(id, v)| event(id, &format!("k{}", id % 5), v, 0)).collect()
}

pub fn names() -> RecordBatch {
    let numbers = Int64Array::from(vec![Some(1), Some(2), Some(2), Some(-3), None]);
    let names = StringViewArray::from(vec!["one", "two", "a name of more than twelve bytes", "minus three", "none"]);
    RecordBatch::try_from_iter([("n", Arc::new(numbers) as ArrayRef), ("name", Arc::new(names))]).unwrap()
}

pub fn input(mode: Mode, sql: &str) -> QueryInput {
    let schema = Arc::new(events_batch(&[]).schema().project(&[0, 1, 2, 3]).unwrap());
    let source = |name: &str| SourceTable {
        name: name.to_owned(),
        schema: schema.clone(),
        changes: None,
        event_time: Some("ts".to_owned()),
        lateness: Duration::ZERO,
        keeps_late_rows: true,
    };
    QueryInput {
        sql: sql.to_owned(),
        views: Vec::new(),
        mode,
        order: Order::Partition,
        dialect: Default::default(),
        shards: 16,
        state_ttl: None,
        sources: vec![source("t"), source("u")],
        tables: vec![("names".to_owned(), names().schema())],
        functions: Functions::default(),
        sink_key: Vec::new(),
        may_have_float_keys: false,
    }
}

/// A job in `append` mode with these two settings, in seconds.
pub fn input_with(sql: &str, lateness: u64, state_ttl: Option<u64>) -> QueryInput {
    let mut input = QueryInput { state_ttl: state_ttl.map(Duration::from_secs), ..input(Mode::Append, sql) };
    input.sources[0].lateness = Duration::from_secs(lateness);
    input
}

/// Each row as its values with `|` between them. A time is its seconds since 1970.
pub fn lines(batches: &[RecordBatch]) -> Vec<String> {
    let options = FormatOptions::new().with_null("NULL").with_timestamp_tz_format(Some("@%s%.f"));
    let mut lines = Vec::new();
    for batch in batches {
        let columns: Vec<_> =
            batch.columns().iter().map(|column| ArrayFormatter::try_new(column, &options).unwrap()).collect();
        let line = |row| columns.iter().map(|column| column.value(row).to_string()).collect::<Vec<_>>().join("|");
        lines.extend((0..batch.num_rows()).map(line));
    }
    lines
}

pub fn sorted(mut lines: Vec<String>) -> Vec<String> {
    lines.sort();
    lines
}

/// What DataFusion, with nothing of ours in it, makes of all the rows at once.
pub async fn batch_answer(sql: &str, events: &[Event]) -> Vec<String> {
    let mut config = SessionConfig::new().with_target_partitions(1);
    // DataFusion's two plans of some unions disagree on what can be null, and it would give no answer.
    config.options_mut().execution.skip_physical_aggregate_schema_check = true;
    let context = SessionContext::new_with_config(config);
    for (source, name) in ["t", "u"].into_iter().enumerate() {
        let rows: Vec<&Event> = events.iter().filter(|event| event.source == source).collect();
        context.register_batch(name, events_batch(&rows)).unwrap();
    }
    context.register_batch("names", names()).unwrap();
    let answer = async { context.sql(sql).await?.collect().await };
    lines(&answer.await.unwrap_or_else(|error| panic!("the batch engine failed on {sql}: {error}")))
}
