//! State: what it means, when it is forgotten, and what it costs.

mod blame;
mod stored;
mod sums;

use std::collections::BTreeMap;
use std::time::Duration;

use rand::{RngExt, SeedableRng};
use rand_chacha::ChaCha8Rng;
use tranche_common::job::Mode;
use tranche_common::{MemoryBudget, ShardSet, StageId};
use tranche_query::{Block, Query, QueryInput};

use crate::cluster::Cluster;
use crate::data::{Event, SECOND, event, input, sorted};

#[tokio::test]
async fn state_is_matched_by_meaning() {
    let mut first = Cluster::of(Mode::Update, "SELECT k, v % 2, min(id), max(id) FROM t GROUP BY k, v % 2").await;
    first.send(&[event(1, "a", 1, 0), event(9, "a", 3, 0), event(4, "b", 2, 0)]).await;
    let rewritten = "WITH renamed AS (SELECT id AS number, v % 2 AS parity, k FROM t AS x WHERE id > 0 AND k <> 'c') \
                     SELECT max(number) AS high, MIN(number) AS low, max(number) - min(number), k \
                     FROM renamed GROUP BY parity, k ORDER BY k";
    let mut second = Cluster::of(Mode::Complete, rewritten).await;
    second.resume_from(first);
    assert_eq!(second.send(&[event(5, "a", 1, 0), event(-3, "a", 1, 0)]).await.lines, ["9|1|8|a", "4|4|0|b"]);
}

#[tokio::test]
async fn aggregates_that_trace_back_alike_are_matched_by_their_columns_names() {
    let from = "FROM (SELECT v AS gain, 0 AS loss FROM t UNION ALL SELECT 0 AS gain, v AS loss FROM u)";
    let mut first = Cluster::of(Mode::Update, &format!("SELECT sum(gain), sum(loss) {from}")).await;
    assert_eq!(first.send(&[event(1, "a", 5, 0), Event { source: 1, ..event(2, "a", 2, 0) }]).await.lines, ["5|2"]);
    let mut swapped = Cluster::of(Mode::Update, &format!("SELECT sum(loss), sum(gain) {from}")).await;
    swapped.resume_from(first);
    assert_eq!(swapped.send(&[event(3, "a", 1, 0)]).await.lines, ["2|6"]);
}

#[tokio::test]
async fn ordered_values_resume_when_an_alias_moves_what_they_are_ordered_by() {
    let sql = "SELECT any_value(#), array_agg(k ORDER BY id, v) FROM (SELECT *, v AS w FROM t)";
    let mut first = Cluster::of(Mode::Update, &sql.replace('#', "w")).await;
    first.send(&[event(3, "c", 1, 0), event(1, "a", 1, 0)]).await;
    let mut second = Cluster::of(Mode::Update, &sql.replace('#', "v")).await;
    assert_ne!(first.query.state_schemas(StageId(1)), second.query.state_schemas(StageId(1)));
    second.resume_from(first);
    assert_eq!(second.send(&[event(2, "b", 1, 0)]).await.lines, ["1|[a, b, c]"]);
}

#[tokio::test]
async fn the_groups_that_a_batch_writes_count_against_the_budget() {
    let sql = "SELECT repeat(CAST(id AS TEXT), 1000), count(*) FROM t GROUP BY 1";
    for (mode, fits) in [(Mode::Update, true), (Mode::Complete, false)] {
        // The keys take 8 MB, and `complete` mode needs as much again to write them.
        let mut cluster = Cluster::with_memory(input(mode, sql), 1, 15_000_000).await;
        for from in (1000..3000).step_by(100) {
            cluster.send(&ids(from..from + 100)).await;
        }
        assert_eq!(cluster.misses == 0, fits, "{mode:?}");
    }
}

#[tokio::test]
async fn a_change_of_keys_windows_or_aggregates_shows_as_a_difference() {
    let shape = async |sql: &str| Query::plan(input(Mode::Append, sql)).await.unwrap().shape().clone();
    let stored = "SELECT sum(v) FROM tumble(t, ts, INTERVAL '60 seconds') GROUP BY window_start, k";
    for (from, to, difference) in [
        ("'60 seconds'", "'1 minute'", None),
        ("window_start", "window_end, window_start", None),
        ("GROUP BY", "WHERE k = 'a' GROUP BY", None),
        ("60", "30", Some("window: the checkpoint has [tumble(ts, 1m)] and the query has [tumble(ts, 30s)]")),
        (", k", ", id % 7", Some("keys: the checkpoint has [k Utf8View] and the query has [id % 7 Int64]")),
        ("sum(v)", "sum(id)", Some("values: the checkpoint has [sum(v) Int64] and the query has [sum(id) Int64]")),
        ("sum(v)", "sum(DISTINCT v)", Some("sum(DISTINCT v)")),
        ("sum(v)", "sum(v) FILTER (WHERE k = 'a')", Some("k = 'a'")),
        ("(t,", "((SELECT ts, k, v + 1 AS v FROM t),", Some("sum(v + 1)")),
    ] {
        let found = shape(&stored.replace(from, to)).await.state_differences(&shape(stored).await);
        assert_eq!(found.len(), difference.iter().len(), "{to}: {found:?}");
        assert!(difference.is_none_or(|difference| found[0].contains(difference)), "{found:?}");
    }
}

#[tokio::test]
async fn a_state_file_of_another_query_is_refused() {
    let plan = async |sql| Query::plan(input(Mode::Update, sql)).await.unwrap();
    let (ours, theirs) = (plan("SELECT min(v) FROM t").await, plan("SELECT max(v) FROM t").await);
    let batches = vec![arrow::array::RecordBatch::new_empty(theirs.state_schemas(StageId(1))[0].clone())];
    let (all, block) = (ShardSet::all(16), Block { batches, summary: Default::default(), filter: Vec::new() });
    let log = Vec::from_iter(crate::files::file_of(&all, vec![(all.clone(), block)]));
    let mut state = ours.new_state(StageId(1), &MemoryBudget::new(u64::MAX)).unwrap().unwrap();
    state.assign(&all, &all).unwrap();
    let error = state.warm_up(&log, Default::default()).await.unwrap_err().to_string();
    assert!(error.contains("max(v)") && error.contains("--reset-state"), "{error}");
}

#[tokio::test]
async fn a_key_is_forgotten_exactly_when_its_time_to_live_ends() {
    const TTL: i64 = 5;
    let queries = [
        (Mode::Update, "SELECT k, count(*), array_length(array_agg(v)) FROM t GROUP BY k"),
        (Mode::Complete, "SELECT k, count(*), array_length(array_agg(v)) FROM t GROUP BY k"),
        (Mode::Append, "SELECT DISTINCT k FROM t"),
    ];
    for (seed, (mode, sql)) in (0..).zip(queries) {
        let mut dice = ChaCha8Rng::seed_from_u64(seed);
        let state_ttl = Some(Duration::from_secs(TTL as u64));
        let mut cluster = Cluster::start(QueryInput { state_ttl, ..input(mode, sql) }, 2).await;
        // Each key's count, and when it was last seen.
        let (mut model, mut now): (BTreeMap<String, (i64, i64)>, i64) = (BTreeMap::new(), 0);
        for _ in 0..150 {
            now += dice.random_range(0..3);
            model.retain(|_, &mut (_, seen)| now - seen < TTL);
            let keys: Vec<String> =
                (0..dice.random_range(0..8)).map(|_| dice.random_range(0..25).to_string()).collect();
            let mut new_keys = Vec::new();
            for key in &keys {
                let entry = model.entry(key.clone()).or_default();
                *entry = (entry.0 + 1, now);
                new_keys.extend((entry.0 == 1).then(|| key.clone()));
            }
            let groups = model.iter().filter(|(key, _)| mode == Mode::Complete || keys.contains(key));
            let groups = groups.map(|(key, (count, _))| format!("{key}|{count}|{count}")).collect();
            let events: Vec<Event> = keys.iter().map(|key| event(0, key, 0, 0)).collect();
            let found = cluster.batch(&events, now * SECOND, None).await.unwrap().lines;
            assert_eq!(
                sorted(found),
                sorted(if mode == Mode::Append { new_keys } else { groups }),
                "{mode:?} at {now}"
            );
            match dice.random_range(0..12) {
                0 => cluster.restart(dice.random_range(1..4)),
                1 => cluster.resize(dice.random_range(1..4)),
                2 | 3 => cluster.compact(dice.random_range(0..4)),
                _ => {}
            }
        }
        cluster.batch(&[], (now + TTL) * SECOND, None).await.unwrap();
        cluster.compact(0);
        assert_eq!((cluster.keys(), cluster.logged_rows()), (0, 0));
    }
}

fn ids(range: std::ops::Range<i64>) -> Vec<Event> {
    range.map(|id| Event { id, ..Event::default() }).collect()
}

#[tokio::test]
async fn a_count_takes_under_100_bytes_a_key_and_a_batch_logs_only_what_it_touches() {
    let mut cluster =
        Cluster::start(input(Mode::Update, "SELECT id, count(*) FROM t GROUP BY id HAVING count(*) > 1"), 1).await;
    cluster.chunk_rows = 4096;
    // Steps this small catch the tables just after they have doubled.
    for keys in (4000..=140_000).step_by(4000) {
        cluster.send(&ids(keys - 4000..keys)).await;
        assert_eq!(cluster.keys(), keys as u64);
        assert!((24 * keys..100 * keys).contains(&(cluster.memory.used() as i64)), "{keys}: {}", cluster.memory.used());
    }
    let outcome = cluster.send(&[ids(0..10), ids(0..10)].concat()).await;
    assert_eq!((outcome.lines.len(), outcome.logged_rows), (10, 10));
    assert_eq!(cluster.send(&[]).await.logged_rows, 0);
    let memory = cluster.memory.clone();
    drop(cluster);
    assert_eq!(memory.used(), 0);
}

#[tokio::test]
async fn the_first_and_last_rows_are_those_of_the_batchs_tasks_in_order() {
    let events: Vec<Event> = (0..200).map(|id| Event { partition: id as u32 / 40, ..event(id, "a", 0, 0) }).collect();
    for lanes in 1..=4 {
        let sql = "SELECT first_value(id), last_value(id), array_agg(id) = array_agg(id ORDER BY id) FROM t";
        assert_eq!(Cluster::start(input(Mode::Update, sql), lanes).await.send(&events).await.lines, ["0|199|true"]);
        let sql = "SELECT DISTINCT ON (id % 70) id FROM t";
        let found = Cluster::start(input(Mode::Append, sql), lanes).await.send(&events).await.lines;
        assert_eq!(sorted(found), sorted((0..70).map(|id| id.to_string()).collect()));
    }
}

#[tokio::test]
async fn both_zeros_are_one_key_in_every_lane() {
    let mut cluster =
        Cluster::start(input(Mode::Update, "SELECT count(*) FROM t GROUP BY CAST(v AS DOUBLE) * 0"), 4).await;
    cluster.send(&[event(1, "a", -1, 0)]).await;
    assert_eq!(cluster.send(&[event(2, "a", 1, 0)]).await.lines, ["2"]);
}

#[tokio::test]
async fn a_group_is_charged_for_its_own_values_and_not_its_neighbours() {
    let events: Vec<Event> = (0..2000).map(|id| event(id, &format!("{id:050}"), 0, 0)).collect();
    let mut too_large = Vec::new();
    for call in ["array_agg(k)", "array_agg(k ORDER BY v)", "last_value(k)", "max(struct(v, k))", "approx_distinct(k)"]
    {
        let sql = format!("SELECT {call} FROM tumble(t, ts, INTERVAL '1 day') GROUP BY window_end, id");
        let mut cluster = Cluster::start(input(Mode::Append, &sql), 1).await;
        cluster.chunk_rows = 2000;
        cluster.send(&events).await;
        let bytes_per_key = cluster.memory.used() / 2000;
        too_large.extend((bytes_per_key > 3000).then_some((call, bytes_per_key)));
    }
    assert_eq!(too_large, []);
}
