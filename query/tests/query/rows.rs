//! Queries with no state: order, rejected rows, tables, and the columns that are read.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use arrow::array::RecordBatch;
use arrow::datatypes::DataType;
use datafusion::logical_expr::{ColumnarValue, Volatility, create_udf};
use tranche_common::job::{Mode, Order};
use tranche_common::{BatchClock, ErrorKind, MemoryBudget, Partitioning, ShardSet, Timestamp};
use tranche_query::{Query, QueryInput, Records};

use crate::cluster::Cluster;
use crate::data::{Event, batch_answer, event, events_batch, input, names, numbered, sorted};

fn first_numbers(lines: &[String]) -> Vec<i64> {
    lines.iter().map(|line| line.split('|').next().unwrap().parse().unwrap()).collect()
}

#[tokio::test]
async fn a_partition_keeps_its_order_through_joins_unions_and_unnest() {
    for sql in [
        "SELECT id, name FROM t LEFT JOIN names ON v = n",
        "SELECT id, name FROM names RIGHT JOIN t ON v < n",
        "SELECT id FROM t WHERE v > 0 UNION ALL SELECT id FROM t WHERE v < 2",
        "SELECT id, unnest([v, 1]), unnest(struct(k, v)) FROM t",
        "SELECT id, unnest(unnest([[v, 1], [2]])) FROM t",
        "SELECT id, v NOT IN (SELECT n FROM names) OR id = 3 AS absent FROM t",
    ] {
        let events = numbered((0..100).map(|id| id % 4));
        let found = Cluster::of(Mode::Append, sql).await.send(&events).await.lines;
        assert!(first_numbers(&found).is_sorted(), "{sql}");
        assert_eq!(sorted(found), sorted(batch_answer(sql, &events).await), "{sql}");
    }
}

#[tokio::test]
async fn order_by_key_spreads_a_partition_and_keeps_each_key_in_order() {
    let mut cluster =
        Cluster::start(QueryInput { order: Order::Key, ..input(Mode::Append, "SELECT id FROM t") }, 3).await;
    let shape = cluster.query.shape();
    assert_eq!(
        (shape.stages[1].partitioning, shape.keeps_order, shape.is_stateful()),
        (Partitioning::Keyed, false, false)
    );
    // Consecutive pieces of one range, as the driver would cut it.
    let events: Vec<Event> =
        numbered(0..300).into_iter().map(|event| Event { partition: event.id as u32 / 50, ..event }).collect();
    let found = first_numbers(&cluster.send(&events).await.lines);
    assert!(!found.is_sorted(), "all keys went to one lane");
    for key in 0..5 {
        assert!(found.iter().copied().filter(|id| id % 5 == key).eq((key..300).step_by(5)));
    }
}

#[tokio::test]
async fn a_row_that_an_expression_rejects_is_named_and_its_neighbours_survive() {
    let events = numbered([5, 0, 2, 1, 0]);
    let outcome = Cluster::of(Mode::Append, "SELECT 10 / v FROM t").await.send(&events).await;
    assert_eq!(outcome.lines, ["2", "5", "10"]);
    assert_eq!(outcome.rejected.iter().map(|(id, _)| *id).collect::<Vec<_>>(), [Some(1), Some(4)]);
    assert!(outcome.rejected[0].1.contains("zero"), "{outcome:?}");

    let outcome = Cluster::of(Mode::Complete, "SELECT count(*), sum(10 / v) FROM t").await.send(&events).await;
    assert_eq!((outcome.lines, outcome.rejected.len()), (vec!["3|17".to_owned()], 2));

    let both_branches = "SELECT id FROM t UNION ALL SELECT 10 / v FROM t";
    assert_eq!(Cluster::of(Mode::Append, both_branches).await.send(&events[..2]).await.lines, ["0", "2"]);

    let after_the_shuffle = "SELECT k, 10 / sum(v) FROM t GROUP BY k";
    let outcome = Cluster::of(Mode::Update, after_the_shuffle).await.send(&events[..3]).await;
    assert_eq!(sorted(outcome.lines), ["k0|2", "k2|5"]);
    assert!(matches!(outcome.rejected[..], [(None, _)]));
}

struct NoRecords;

impl Records for NoRecords {
    fn key(&self, _: u32) -> Option<&[u8]> {
        None
    }

    fn origin(&self, _: u32) -> Vec<u8> {
        Vec::new()
    }
}

#[tokio::test]
async fn output_rows_can_be_traced_to_their_records() {
    let query = Query::plan(input(Mode::Append, "SELECT unnest([id, 6 / v]) FROM t WHERE v < 3")).await.unwrap();
    let mut runner = query.source_runner(&MemoryBudget::new(u64::MAX)).await.unwrap();
    runner.set_tracks_rows(true);
    runner.begin(BatchClock::default(), &Default::default(), &[]).await.unwrap();
    let batch =
        events_batch(&numbered([1, 7, 0, 2]).iter().collect::<Vec<_>>()).project(query.columns_read(0)).unwrap();
    let emitted = runner.push(0, 0, &batch, &NoRecords).unwrap();
    assert_eq!(emitted.output[0].origins.as_ref().unwrap().values(), &[0, 0, 3, 3]);
}

#[tokio::test]
async fn pre_aggregation_sends_its_groups_on_before_they_fill_memory() {
    let sql = "SELECT count(*), sum(n) FROM (SELECT count(*) AS n FROM t GROUP BY repeat(CAST(v AS TEXT), 1000))";
    let mut cluster = Cluster::start(input(Mode::PerBatch, sql), 1).await;
    let events = numbered((0..12_000).map(|id| 1000 + id % 6000));
    let mut runner = cluster.query.source_runner(&cluster.memory).await.unwrap();
    runner
        .begin(BatchClock::default(), &Default::default(), &[(tranche_common::StageId(1), ShardSet::all(16))])
        .await
        .unwrap();
    let batch = events_batch(&events.iter().collect::<Vec<_>>()).project(cluster.query.columns_read(0)).unwrap();
    let mut parcels_of = |rows: arrow::array::RecordBatch| {
        let (mut parcels, mut has_more) = (0, true);
        while has_more {
            let emitted = runner.push(0, 0, &rows, &NoRecords).unwrap();
            (parcels, has_more) = (parcels + emitted.parcels.len(), emitted.has_more);
        }
        parcels
    };
    assert_eq!(parcels_of(batch.slice(0, 100)), 0);
    assert!(parcels_of(batch.slice(100, 5900)) > 0);

    cluster.chunk_rows = 2000;
    assert_eq!(cluster.send(&events).await.lines, ["6000|12000"]);
}

#[tokio::test]
async fn each_batch_joins_the_version_of_the_table_that_it_is_given() {
    let mut cluster = Cluster::of(Mode::Append, "SELECT name FROM t JOIN names ON v = n").await;
    assert_eq!(cluster.send(&numbered([1])).await.lines, ["one"]);
    let without_one: RecordBatch = names().slice(1, 1);
    cluster.tables.insert("names".to_owned(), Arc::new(vec![without_one]));
    assert_eq!(cluster.send(&numbered([1, 2])).await.lines, ["two"]);
    cluster.tables.insert("names".to_owned(), Arc::default());
    assert_eq!(cluster.send(&numbered([1, 2])).await.lines, [""; 0]);
}

#[tokio::test]
async fn a_join_is_indexed_again_only_when_a_table_that_it_reads_changes() {
    let runs = Arc::new(AtomicUsize::new(0));
    let counter = runs.clone();
    let counted = move |arguments: &[ColumnarValue]| {
        counter.fetch_add(1, Ordering::Relaxed);
        Ok(arguments[0].clone())
    };
    let counted = create_udf("counted", vec![DataType::Int64], DataType::Int64, Volatility::Stable, Arc::new(counted));
    let sql = "SELECT others.name FROM t JOIN names ON v = counted(names.n) JOIN others ON id = others.n";
    let mut input = input(Mode::Append, sql);
    input.tables.push(("others".to_owned(), names().schema()));
    input.functions.scalar.push(Arc::new(counted));
    let mut cluster = Cluster::start(input, 1).await;
    let mut after_loading = async |table: &str, rows: RecordBatch| {
        cluster.tables.insert(table.to_owned(), Arc::new(vec![rows]));
        (cluster.send(&[event(2, "a", 1, 0)]).await.lines.len(), runs.swap(0, Ordering::Relaxed))
    };
    assert_eq!(after_loading("others", names()).await, (2, 1));
    assert_eq!(after_loading("others", names().slice(0, 2)).await, (1, 0));
    assert_eq!(after_loading("names", names().slice(1, 2)).await, (0, 1));
}

#[tokio::test]
async fn only_the_columns_that_are_used_are_read() {
    for (mode, sql, of_t, of_u) in [
        (Mode::Append, "SELECT v FROM t WHERE id > 0", &[0, 2][..], &[][..]),
        (Mode::Update, "SELECT count(*) FROM t", &[], &[]),
        (Mode::Append, "SELECT DISTINCT ON (k) v FROM u", &[], &[1, 2, 3]),
        (Mode::Append, "SELECT count(*) FROM tumble(t, ts, INTERVAL '1 hour') GROUP BY window_end, k", &[1, 3], &[]),
        (Mode::PerBatch, "SELECT t.id FROM t JOIN u ON t.v = u.id", &[0, 2], &[0]),
    ] {
        let query = Query::plan(input(mode, sql)).await.unwrap();
        assert_eq!((query.columns_read(0), query.columns_read(1)), (of_t, of_u), "{sql}");
    }
}

#[tokio::test]
async fn a_batch_alone_may_use_recursion_and_volatile_functions_at_the_end() {
    let sql =
        "WITH RECURSIVE down AS (SELECT v FROM t UNION ALL SELECT v - 1 FROM down WHERE v > 1) SELECT v FROM down";
    let mut cluster = Cluster::of(Mode::PerBatch, sql).await;
    assert_eq!(sorted(cluster.send(&numbered([3])).await.lines), ["1", "2", "3"]);
    assert_eq!(sorted(cluster.send(&numbered([2])).await.lines), ["1", "2"]);

    let mut cluster = Cluster::of(Mode::PerBatch, "SELECT count(*), length(uuid()) FROM t").await;
    assert_eq!(cluster.send(&numbered([7, 8])).await.lines, ["2|36"]);
    assert_eq!(cluster.send(&[]).await.lines, ["0|36"]);
}

#[tokio::test]
async fn a_sort_or_join_that_outgrows_the_budget_stops_the_job() {
    for (mode, sql) in [
        (Mode::PerBatch, "SELECT repeat('x', 1000 + id % 1) AS text FROM t ORDER BY text, v"),
        (
            Mode::PerBatch,
            "SELECT a.v AS ours, b.v AS theirs FROM t AS a JOIN t AS b ON md5(a.id::TEXT) = md5(b.id::TEXT)",
        ),
        (Mode::Append, "SELECT * FROM t, range(2000)"),
    ] {
        let mut cluster = Cluster::with_memory(input(mode, sql), 1, 200_000).await;
        cluster.chunk_rows = 1000;
        let error = cluster.batch(&numbered(0..5000), 0, None::<Timestamp>).await.unwrap_err();
        assert_eq!(error.kind, ErrorKind::Fatal, "{error}");
        assert!(error.to_string().contains("--memory"), "{error}");
    }
}

#[tokio::test]
async fn the_fingerprint_tells_plans_apart() {
    let fingerprint = async |input| Query::plan(input).await.unwrap().shape().fingerprint;
    let base = input(Mode::Update, "SELECT k, count(*) FROM t GROUP BY k");
    assert_eq!(fingerprint(base.clone()).await, fingerprint(base.clone()).await);
    let mut other_columns = base.clone();
    other_columns.sources[0].schema = Arc::new(base.sources[0].schema.project(&[1, 3]).unwrap());
    for changed in
        [QueryInput { mode: Mode::Complete, ..base.clone() }, QueryInput { shards: 8, ..base.clone() }, other_columns]
    {
        assert_ne!(fingerprint(changed).await, fingerprint(base.clone()).await);
    }
}
