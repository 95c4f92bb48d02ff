//! State and output that are larger than memory.

use tranche_common::job::Mode;
use tranche_common::{ErrorKind, StageId, Timestamp};
use tranche_query::QueryInput;

use crate::cluster::Cluster;
use crate::data::{Event, SECOND, input, sorted};

const KEYS: i64 = 20_000;

fn events(ids: impl Iterator<Item = i64>, second: i64) -> Vec<Event> {
    ids.map(|id| Event { id, v: Some(id % 7), ts: second * SECOND, ..Event::default() }).collect()
}

async fn cluster(mode: Mode, sql: &str, limit: u64) -> Cluster {
    let mut cluster = Cluster::with_state_memory(input(mode, sql), 2, limit).await;
    cluster.chunk_rows = 4096;
    cluster
}

#[tokio::test]
async fn every_operator_gives_the_same_rows_with_a_fraction_of_the_memory() {
    for (mode, sql) in [
        (Mode::Update, "SELECT id, count(*), sum(v) FROM t GROUP BY id"),
        (Mode::Complete, "SELECT id, count(*) FROM t GROUP BY id"),
        (Mode::Append, "SELECT DISTINCT ON (id) id, v FROM t"),
        (Mode::Append, "SELECT id, count(*) FROM tumble(t, ts, INTERVAL '4 seconds') GROUP BY window_end, id"),
        (Mode::Update, "SELECT id, count(*) FROM tumble(t, ts, INTERVAL '4 seconds') GROUP BY window_end, id"),
        (
            Mode::Append,
            "SELECT count(*) FROM hop(t, ts, INTERVAL '1 second', INTERVAL '9 seconds') GROUP BY window_end, id",
        ),
        (Mode::Append, "SELECT id, count(*) FROM session(t, ts, INTERVAL '3 seconds') GROUP BY window_end, id"),
        (Mode::Append, "SELECT id, lag(ts) OVER (PARTITION BY id ORDER BY ts) FROM t"),
        (
            Mode::Append,
            "SELECT a.id, b.ts FROM t a LEFT JOIN t b ON a.id = b.id AND b.ts > a.ts AND b.ts < a.ts + INTERVAL '3 seconds'",
        ),
        (Mode::Append, "SELECT a.id, b.ts FROM t a ASOF JOIN t b MATCH_CONDITION (a.ts > b.ts) ON a.id = b.id"),
    ] {
        let (mut roomy, mut tight) = (cluster(mode, sql, u64::MAX).await, cluster(mode, sql, 200_000).await);
        for second in 0..6 {
            let batch =
                events((0..KEYS / 2).filter(|id| (id + second) % 3 > 0).step_by(1 + second as usize % 2), second);
            let (expected, found) = (roomy.send_until(&batch, second).await, tight.send_until(&batch, second).await);
            assert!(sorted(expected.lines) == sorted(found.lines), "{sql}, batch {second}");
            if second == 3 {
                tight.compact(1);
                tight.restart(3);
            }
            assert!(tight.memory.used() <= 200_000, "{sql}");
        }
        assert!(sorted(roomy.drain().await.lines) == sorted(tight.drain().await.lines), "{sql}");
        assert!(roomy.misses == 0 && tight.misses > 1000, "{sql}: {}", tight.misses);
    }
}

#[tokio::test]
async fn a_batch_without_state_goes_in_passes_too() {
    let sql = "SELECT id, count(*) FROM t GROUP BY id HAVING count(*) = 2";
    let mut cluster = Cluster::with_memory(input(Mode::PerBatch, sql), 1, 200_000).await;
    cluster.chunk_rows = 4096;
    let found = cluster.send(&events((0..KEYS).chain(0..3), 0)).await.lines;
    assert_eq!(sorted(found), ["0|2", "1|2", "2|2"]);
}

#[tokio::test]
async fn a_batch_reads_only_the_blocks_that_it_needs() {
    let mut cluster = cluster(Mode::Update, "SELECT id, count(*) FROM t GROUP BY id", u64::MAX).await;
    cluster.send(&events(0..10 * KEYS, 0)).await;
    cluster.merge_target = Some(1 << 30);
    cluster.compact(0);
    cluster.warms_up = false;
    cluster.restart(2);
    assert_eq!(cluster.send(&events(7..8, 0)).await.lines, ["7|2"]);
    assert!((1..70_000).contains(&cluster.bytes_read), "{}", cluster.bytes_read);
    // Only the filters can tell that these are new.
    cluster.bytes_read = 0;
    assert_eq!(cluster.send(&events(-50..0, 0)).await.lines.len(), 50);
    assert!(cluster.bytes_read < 5 * 70_000, "{}", cluster.bytes_read);
}

#[tokio::test]
async fn a_sort_of_wide_rows_gives_a_few_at_a_time() {
    let sql = "SELECT id, repeat('x', 100000 + id % 1) AS text FROM t ORDER BY text, id DESC";
    let mut cluster = Cluster::with_memory(input(Mode::PerBatch, sql), 1, 60_000_000).await;
    cluster.keeps_lines = false;
    assert_eq!(cluster.send(&events(0..1000, 0)).await.rows, 1000);
}

#[tokio::test]
async fn rows_are_ranked_by_their_text_from_disk() {
    let rows = "SELECT id, concat('a group with a long name ', v) AS g, md5(id::TEXT) AS text FROM t";
    let calls = "row_number() OVER w AS place, lag(text) OVER w AS last, max(text) OVER w = text AS is_top";
    let sql = format!("SELECT *, {calls} FROM ({rows}) WINDOW w AS (PARTITION BY g ORDER BY text) QUALIFY place <= 2");
    let batch = events(0..4 * KEYS, 0);
    let mut tight = Cluster::with_memory(input(Mode::PerBatch, &sql), 1, 12_000_000).await;
    tight.chunk_rows = 4096;
    let mut all = cluster(Mode::PerBatch, rows, u64::MAX).await.send(&batch).await.lines;
    let field = |line: &str, place| line.split('|').nth(place).unwrap().to_owned();
    all.sort_by_cached_key(|line| (field(line, 1), field(line, 2)));
    let top = |of: &[String]| [format!("{}|1|NULL|true", of[0]), format!("{}|2|{}|true", of[1], field(&of[0], 2))];
    let expected = all.chunk_by(|one, next| field(one, 1) == field(next, 1)).flat_map(top).collect();
    assert_eq!(sorted(tight.send(&batch).await.lines), sorted(expected));
}

#[tokio::test]
async fn a_join_keeps_only_what_a_distinct_on_reads() {
    let sql = "SELECT DISTINCT ON (a.id) a.id, b.v FROM t a JOIN t b ON a.id = b.id";
    let mut cluster = cluster(Mode::Append, sql, u64::MAX).await;
    assert_eq!(cluster.send(&events(9..10, 0)).await.lines, ["9|2"]);
    let kept = &cluster.query.state_tables()[0].schema;
    assert!(kept.fields().iter().all(|field| !field.data_type().is_string() || field.name() == "side"), "{kept}");
}

#[tokio::test]
async fn windows_on_disk_are_read_only_when_they_close() {
    let sql = "SELECT count(*) FROM tumble(t, ts, INTERVAL '10 seconds') GROUP BY window_end, id";
    let mut cluster = cluster(Mode::Append, sql, 100_000).await;
    for second in [1, 2, 11] {
        cluster.send_until(&events(0..KEYS, second), 5).await;
    }
    assert_eq!((cluster.keys(), cluster.bytes_read), (0, 0));
    assert_eq!(cluster.next_due(), Some(Timestamp(10 * SECOND)));
    assert!(cluster.send_until(&[], 10).await.lines == ["2"; KEYS as usize]);
    assert_eq!(cluster.next_due(), Some(Timestamp(20 * SECOND)));
}

#[tokio::test]
async fn a_key_that_can_never_fit_is_named() {
    let sql = "SELECT v, array_agg(repeat(CAST(id AS TEXT), 300)) FROM t GROUP BY v";
    let mut cluster = cluster(Mode::Update, sql, 1_000_000).await;
    let error = cluster.batch(&events((0..7 * 5000).step_by(7), 0), 0, None).await.unwrap_err();
    assert_eq!(error.kind, ErrorKind::Fatal, "{error}");
    assert!(error.message.contains("the key (0)") && error.message.contains("array_agg("), "{error}");
    assert!(error.remedy.unwrap().contains("--memory"));
}

#[tokio::test]
async fn a_long_hop_logs_each_row_once_and_goes_on_in_either_mode() {
    let sql = "SELECT count(*) FROM hop(t, ts, INTERVAL '1 second', INTERVAL '10 minutes') GROUP BY window_end, id";
    let mut appending = cluster(Mode::Append, sql, u64::MAX).await;
    assert_eq!(appending.send(&events(0..10, 0)).await.logged_rows, 10);
    assert_eq!(appending.send_until(&events(0..1, 2), 3).await.lines.len(), 30);
    assert!(appending.log(StageId(1)).iter().all(|logged| logged.schema_ref().field(0).name() == "pane"));

    let mut updating = cluster(Mode::Update, sql, u64::MAX).await;
    updating.resume_from(appending);
    assert_eq!(sorted(updating.send(&events(0..1, 2)).await.lines), [vec!["2"; 2], vec!["3"; 597]].concat());

    let mut appending = cluster(Mode::Append, sql, u64::MAX).await;
    appending.resume_from(updating);
    assert_eq!(sorted(appending.drain().await.lines), [vec!["1"; 9 * 597], vec!["2"; 2], vec!["3"; 597]].concat());
}

#[tokio::test]
async fn rows_that_grow_come_out_in_slices() {
    for (mode, sql, rows, most) in [
        (Mode::Append, "SELECT unnest(range(0, 4000 + v % 1)) FROM t", 4_000_000, 300_000),
        (Mode::Append, "SELECT id FROM t, range(4000)", 4_000_000, 300_000),
        (Mode::Update, "SELECT repeat('x', 20000 * count(*)) FROM t GROUP BY id", 1000, 250),
    ] {
        let mut cluster = cluster(mode, sql, u64::MAX).await;
        cluster.keeps_lines = false;
        let outcome = cluster.send(&events(0..1000, 0)).await;
        assert!(outcome.rows == rows && outcome.largest_slice <= most, "{sql}: {outcome:?}");
    }
}

#[tokio::test]
async fn state_whose_order_decides_what_a_later_shuffle_carries_gives_the_same_order_from_disk() {
    for inner in [
        "SELECT a.id FROM t a JOIN t b ON a.id = b.id",
        "SELECT a.id FROM t a LEFT JOIN t b ON a.id = b.id AND b.ts > a.ts AND b.ts < a.ts + INTERVAL '3 seconds'",
        "SELECT a.id FROM t a ASOF JOIN t b MATCH_CONDITION (a.ts > b.ts) ON a.id = b.id",
        "SELECT id + 0 * count(*) OVER (PARTITION BY id ORDER BY ts) AS id FROM t",
        "SELECT DISTINCT ON (id) id FROM t",
        "SELECT id + 0 * count(*) AS id FROM tumble(t, ts, INTERVAL '2 seconds') GROUP BY window_end, id",
        "SELECT id + 0 * count(*) AS id FROM session(t, ts, INTERVAL '2 seconds') GROUP BY window_end, id",
    ] {
        let sql = format!("SELECT id, count(*) FROM (SELECT DISTINCT ON (id / 50) id FROM ({inner})) GROUP BY id");
        let mut found = Vec::new();
        for limit in [u64::MAX, 20_000] {
            let (mut cluster, mut lines) = (cluster(Mode::Update, &sql, limit).await, Vec::new());
            for second in 0..8 {
                let ids = (0..1000).map(|n| 700 * second + n * 7919 % 1000);
                lines.extend(cluster.send_until(&events(ids, second), second).await.lines);
                if second == 4 && limit < u64::MAX {
                    cluster.compact(0);
                }
            }
            lines.extend(cluster.drain().await.lines);
            assert_eq!(cluster.misses > 4000, limit < u64::MAX, "{inner}: {}", cluster.misses);
            found.push(sorted(lines));
        }
        assert!(found[0].len() == 118 && found[0] == found[1], "{inner}");
    }
}

#[tokio::test]
async fn a_batch_that_must_keep_its_order_and_cannot_fit_says_why() {
    let first = "SELECT DISTINCT ON (a.v) a.v, a.id FROM t a JOIN t b ON a.id = b.id";
    let sql = format!("SELECT id, count(*) FROM ({first}) GROUP BY id");
    let error = cluster(Mode::Update, &sql, 200_000).await.batch(&events(0..5 * KEYS, 0), 0, None).await.unwrap_err();
    assert!(error.message.contains("join") && error.remedy.unwrap().contains("cannot go in passes"));
}

#[tokio::test]
async fn a_count_distinct_that_is_larger_than_memory_goes_in_parts() {
    let counts = "count(DISTINCT repeat(CAST(id AS TEXT), 1000)), sum(id), count(DISTINCT id % 1700), count(*)";
    for (mode, from) in [
        (Mode::Update, "t"),
        (Mode::Update, "t GROUP BY v = 0"),
        (Mode::Complete, "t GROUP BY v = 0"),
        (Mode::PerBatch, "t GROUP BY v = 0"),
        (Mode::Append, "tumble(t, ts, INTERVAL '3 seconds') GROUP BY window_end, v = 0"),
        (Mode::Update, "hop(t, ts, INTERVAL '2 seconds', INTERVAL '4 seconds') GROUP BY window_end"),
        (Mode::Append, "hop(t, ts, INTERVAL '1 second', INTERVAL '9 seconds') GROUP BY window_end"),
        (Mode::Append, "session(t, ts, INTERVAL '3 seconds') GROUP BY window_end"),
    ] {
        let (sql, mut both) = (format!("SELECT {counts} FROM {from}"), Vec::new());
        for limit in [u64::MAX, 1_000_000] {
            let mut cluster = Cluster::with_state_memory(input(mode, &sql), 2, limit).await;
            (cluster.chunk_rows, cluster.merge_target) = (4096, Some(1 << 20));
            let mut found = Vec::new();
            for second in 0..4 {
                let batch = events(1000 + 600 * second..2500 + 600 * second, second);
                found.push(sorted(cluster.send_until(&batch, second - 1).await.lines));
                if second > 0 {
                    cluster.compact(usize::from(second == 2));
                }
            }
            if mode != Mode::PerBatch {
                found.push(sorted(cluster.query_state("SELECT * FROM aggregate_1").await.unwrap()));
            }
            found.push(sorted(cluster.drain().await.lines));
            both.push(found);
        }
        assert_eq!(both[0], both[1], "{sql}");
        assert!(from != "t" || both[1][3] == ["3300|15897000|1700|6000"], "{both:?}");
    }
}

#[tokio::test]
async fn keys_that_have_ended_are_not_loaded_again() {
    let sessions = "SELECT count(*) FROM session(t, ts, INTERVAL '2 seconds') GROUP BY window_end, id";
    for (mode, sql) in [(Mode::Append, sessions), (Mode::Update, "SELECT count(*) FROM t GROUP BY id")] {
        let state_ttl = (mode == Mode::Update).then_some(std::time::Duration::from_secs(3));
        let mut cluster = Cluster::start(QueryInput { state_ttl, ..input(mode, sql) }, 1).await;
        for second in 0..10 {
            cluster.send_until(&events((1..100).map(|id| 100 * second + id).chain([0]), second), second).await;
        }
        cluster.restart(1);
        assert!((100..=400).contains(&cluster.keys()), "{sql}: {}", cluster.keys());
        let lines = [cluster.send(&events(0..1, 10)).await.lines, cluster.drain().await.lines].concat();
        assert!(lines.contains(&"11".to_owned()), "{sql}");
    }
}

#[tokio::test]
async fn a_sort_that_is_larger_than_memory_goes_to_disk() {
    let rows = "SELECT id, repeat(CAST(id AS TEXT), 20) AS text FROM t";
    let mut expected = Vec::from_iter(0..10 * KEYS);
    expected.sort_by_key(|id| id.to_string().repeat(20));
    for (limit, count) in [("LIMIT 3", 3), ("", expected.len())] {
        let sql = format!("{rows} ORDER BY text, id {limit}");
        let mut cluster = Cluster::with_memory(input(Mode::PerBatch, &sql), 1, 16_000_000).await;
        cluster.chunk_rows = 4096;
        let lines = cluster.send(&events(0..10 * KEYS, 0)).await.lines;
        let ids = Vec::from_iter(lines.iter().map(|line| line.split('|').next().unwrap().parse::<i64>().unwrap()));
        assert!(ids == expected[..count], "{sql}");
    }
}

#[tokio::test]
async fn gathered_groups_go_to_disk_unless_the_order_of_their_rows_counts() {
    let batch = events((0..30 * KEYS).chain(0..1), 0);
    let run = async |call: &str| {
        let sql = format!("SELECT id, {call} FROM t GROUP BY ROLLUP(id) HAVING count(*) > 1 AND id IS NOT NULL");
        let mut cluster = Cluster::with_memory(input(Mode::PerBatch, &sql), 1, 12_000_000).await;
        cluster.chunk_rows = 4096;
        cluster.batch(&batch, 0, None).await
    };
    assert_eq!(run("max(v)").await.unwrap().lines, ["0|0"]);
    assert!(run("last_value(v)").await.unwrap_err().remedy.unwrap().contains("--memory"));
}

#[tokio::test]
async fn the_first_row_of_a_hop_does_not_depend_on_memory() {
    let sql =
        "SELECT first_value(v) FROM hop(t, ts, INTERVAL '10 seconds', INTERVAL '20 seconds') GROUP BY window_end, id";
    let of_partition = |partition: u32, second| {
        events(0..KEYS, second).into_iter().map(move |event| Event { partition, v: Some(partition.into()), ..event })
    };
    let (batch, mut found) = (Vec::from_iter(of_partition(0, 15).chain(of_partition(1, 5))), Vec::new());
    for limit in [u64::MAX, 1_000_000] {
        found.push(sorted(cluster(Mode::Append, sql, limit).await.send_until(&batch, 30).await.lines));
    }
    assert!(found[0].len() == 3 * KEYS as usize && found[0] == found[1]);
}

#[tokio::test]
async fn a_retry_from_a_snapshot_picks_the_rows_that_memory_would() {
    let windows = "SELECT window_end, id, min(v) AS v FROM tumble(t, ts, INTERVAL '1 second') GROUP BY 1, 2";
    let sql = format!("SELECT id, count(*) FROM (SELECT DISTINCT ON (v) id FROM ({windows})) GROUP BY id");
    let mut found = Vec::new();
    for restarts in [false, true] {
        let mut cluster = cluster(Mode::Update, &sql, u64::MAX).await;
        cluster.resize(1);
        cluster.send(&events(0..500, 0)).await;
        if restarts {
            cluster.compact(0);
            cluster.restart(1);
        }
        found.push(sorted(cluster.drain().await.lines));
    }
    assert!(found[0].len() == 7 && found[0] == found[1], "{found:?}");
}

#[tokio::test]
async fn panes_on_disk_are_read_only_when_a_window_closes() {
    let sql = "SELECT count(*) FROM hop(t, ts, INTERVAL '1 minute', INTERVAL '1 hour') GROUP BY window_end, id";
    let mut cluster = cluster(Mode::Append, sql, 100_000).await;
    cluster.send_until(&events(0..KEYS, 1), 1).await;
    cluster.send_until(&[], 59).await;
    assert_eq!((cluster.bytes_read, cluster.next_due()), (0, Some(Timestamp(60 * SECOND))));
    assert_eq!(cluster.send_until(&[], 60).await.lines.len(), KEYS as usize);
    assert_eq!(cluster.next_due(), Some(Timestamp(120 * SECOND)));
}
