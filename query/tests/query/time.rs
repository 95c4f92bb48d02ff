//! Batch time, watermarks and late rows.

use tranche_common::Timestamp;
use tranche_common::job::Mode;

use crate::cluster::Cluster;
use crate::data::{SECOND, event, input, input_with, sorted};

const NOTHING: [&str; 0] = [];

fn counts(windows: &str) -> String {
    format!("SELECT window_start, window_end, count(*) FROM {windows} GROUP BY window_start, window_end")
}

#[tokio::test]
async fn time_functions_read_each_batchs_clock() {
    let columns = "now(), current_timestamp, current_date, current_time, CAST(now() - INTERVAL '1 day' AS DATE)";
    for (mode, sql) in [
        (Mode::Append, format!("SELECT {columns} FROM t WHERE ts < now()")),
        (Mode::Append, format!("SELECT x.* FROM t, (SELECT {columns}) AS x")),
        (Mode::Update, format!("SELECT {columns} FROM t GROUP BY now() HAVING count(*) > 0")),
        (Mode::PerBatch, format!("SELECT {columns} FROM (SELECT * FROM t LIMIT 1)")),
    ] {
        let mut cluster = Cluster::of(mode, &sql).await;
        for (second, expected) in [
            (90_061, "@90061|@90061|1970-01-02|01:01:01|1970-01-01"),
            (172_800, "@172800|@172800|1970-01-03|00:00:00|1970-01-02"),
        ] {
            let outcome = cluster.batch(&[event(1, "a", 1, 0)], second * SECOND, None).await.unwrap();
            assert_eq!(outcome.lines, [expected], "{sql}");
        }
    }
}

#[tokio::test]
async fn a_row_is_late_only_if_an_earlier_batch_closed_its_window() {
    let sql = counts("tumble((SELECT unnest([1, 2]) AS copy, ts FROM t WHERE v > 0), ts, INTERVAL '10 seconds')");
    let mut cluster = Cluster::of(Mode::Append, &sql).await;
    assert!(cluster.query.shape().waits_for_watermark);
    assert_eq!(cluster.send_until(&[event(1, "a", 1, 3)], 9).await.lines, NOTHING);
    assert_eq!(cluster.next_due(), Some(Timestamp(10 * SECOND)));

    let closing = cluster.send_until(&[event(2, "a", 1, 0)], 10).await;
    assert_eq!((closing.lines, closing.late_rows), (vec!["@0|@10|4".to_owned()], 0));

    let filtered_out = event(4, "a", 0, 1);
    let after = cluster.send(&[event(3, "a", 1, 9), filtered_out, event(5, "a", 1, 10)]).await;
    assert_eq!((after.lines.len(), after.late_rows, after.late_ids), (0, 1, vec![3]));
    assert_eq!(cluster.drain().await.lines, ["@10|@20|2"]);
    assert_eq!(cluster.keys(), 0);
}

#[tokio::test]
async fn a_row_of_a_hop_counts_in_the_windows_that_are_still_open() {
    let mut cluster =
        Cluster::of(Mode::Append, &counts("hop(t, ts, INTERVAL '5 seconds', INTERVAL '10 seconds')")).await;
    cluster.send_until(&[], 10).await;
    let outcome = cluster.send(&[event(1, "a", 1, 4), event(2, "a", 1, 5)]).await;
    assert_eq!((outcome.late_rows, outcome.late_ids), (1, vec![1]));
    assert_eq!(cluster.drain().await.lines, ["@5|@15|1"]);
}

#[tokio::test]
async fn a_row_behind_the_watermark_joins_an_open_session_but_never_reopens_one() {
    let sql = "SELECT k, window_start, window_end, count(*) FROM session(t, ts, INTERVAL '10 seconds') \
               GROUP BY k, window_start, window_end";
    for (keeps_late_rows, restarts) in [(true, false), (true, true), (false, true)] {
        let mut input = input(Mode::Append, sql);
        input.sources[0].keeps_late_rows = keeps_late_rows;
        let mut cluster = Cluster::start(input, 2).await;
        let mut first: Vec<_> = (0..8).map(|step| event(step, "long", 1, step * 9)).collect();
        first.push(event(8, "short", 1, 45));
        assert_eq!(cluster.send_until(&first, 60).await.lines, ["short|@45|@55|1"]);
        if restarts {
            cluster.compact(0);
            cluster.restart(3);
        }
        let inside_the_open_one = event(10, "long", 1, 1);
        let inside_the_emitted_one = event(11, "short", 1, 54);
        let just_after_it = event(12, "short", 1, 55);
        let alone_and_closed = event(13, "new", 1, 50);
        let outcome =
            cluster.send(&[inside_the_open_one, inside_the_emitted_one, just_after_it, alone_and_closed]).await;
        let mut late_ids = outcome.late_ids;
        late_ids.sort_unstable();
        assert_eq!((outcome.late_rows, late_ids), (2, if keeps_late_rows { vec![11, 13] } else { vec![] }));
        if restarts {
            cluster.restart(1);
        }
        assert_eq!(sorted(cluster.drain().await.lines), ["long|@0|@73|9", "short|@55|@65|1"]);
        assert_eq!(cluster.states().map(|state| state.memory_bytes()).sum::<u64>(), 0);
    }
}

#[tokio::test]
async fn distinct_on_keeps_a_key_until_every_repeat_of_it_would_be_late() {
    for restarts in [false, true] {
        let mut cluster = Cluster::start(input_with("SELECT DISTINCT ON (k) k, id FROM t", 1, None), 2).await;
        let rows = [event(1, "a", 0, 10), event(2, "a", 0, 9), event(3, "b", 0, 30)];
        assert_eq!(sorted(cluster.send_until(&rows, 10).await.lines), ["a|1", "b|3"]);
        assert_eq!(cluster.send_until(&[event(4, "a", 0, 10)], 11).await.lines, NOTHING);
        if restarts {
            cluster.restart(3);
        }
        let rows = [event(5, "a", 0, 10), event(6, "a", 0, 11), event(7, "a", 0, 30), event(8, "b", 0, 30)];
        let outcome = cluster.send(&rows).await;
        assert_eq!((outcome.lines, outcome.late_ids), (vec!["a|7".to_owned()], vec![5]));
        cluster.compact(usize::from(restarts));
        cluster.restart(2);
        assert_eq!(cluster.send_until(&[event(9, "a", 0, 31)], 100).await.lines, NOTHING);
        cluster.compact(0);
        assert_eq!((cluster.keys(), cluster.logged_rows()), (0, 0));
    }
}

#[tokio::test]
async fn a_repeat_within_lateness_or_state_ttl_is_dropped_in_one_batch_or_many() {
    let first_rows = "SELECT DISTINCT ON (id) id FROM t";
    let counted = counts("tumble((SELECT DISTINCT ON (id) * FROM t), ts, INTERVAL '1 minute')");
    for (sql, lateness, state_ttl, rows, expected) in [
        (first_rows, 10, None, [(1, 0), (2, 11), (3, 11), (1, 8)], &["1", "2", "3"][..]),
        (first_rows, 10, None, [(1, 0), (1, 10), (1, 20), (1, 31)], &["1", "1"]),
        (&counted, 0, Some(3600), [(1, 0), (2, 1), (3, 2), (1, 3)], &["@0|@60|3"]),
    ] {
        for batch_rows in 1..=4 {
            let mut cluster = Cluster::start(input_with(sql, lateness, state_ttl), 2).await;
            let (events, mut found) = (rows.map(|(id, second)| event(id, "a", 0, second)), Vec::new());
            // Batches are a day apart, and that has no bearing either.
            for (day, batch) in (0..).zip(events.chunks(batch_rows)) {
                let watermark = batch.iter().map(|event| Timestamp(event.ts - lateness as i64 * SECOND)).max();
                let watermark = watermark.max(cluster.clock.watermark);
                found.extend(cluster.batch(batch, day * 86_400 * SECOND, watermark).await.unwrap().lines);
                cluster.restart(2);
            }
            found.extend(cluster.drain().await.lines);
            assert_eq!(sorted(found), expected, "{sql} in batches of {batch_rows}");
        }
    }
}

#[tokio::test]
async fn state_ttl_does_not_end_a_key_that_holds_its_own_time() {
    for sql in ["SELECT DISTINCT k, ts FROM t", "SELECT DISTINCT window_end, k FROM tumble(t, ts, INTERVAL '1 day')"] {
        let mut cluster = Cluster::start(input_with(sql, 0, Some(1)), 2).await;
        for (second, written) in [(0, 1), (60, 0)] {
            assert_eq!(
                cluster.batch(&[event(1, "a", 0, 0)], second * SECOND, None).await.unwrap().lines.len(),
                written
            );
        }
    }
}

#[tokio::test]
async fn duplicates_can_be_dropped_before_a_window() {
    let sql = counts("tumble((SELECT DISTINCT ON (id) * FROM t), ts, INTERVAL '10 seconds')");
    let mut cluster = Cluster::of(Mode::Append, &sql).await;
    cluster.send(&[event(1, "a", 1, 1), event(1, "a", 1, 1)]).await;
    cluster.restart(3);
    assert_eq!(cluster.send_until(&[event(1, "a", 1, 1), event(2, "a", 1, 2)], 10).await.lines, ["@0|@10|2"]);
}

#[tokio::test]
async fn a_coarse_window_that_fine_ones_divide_closes_with_the_last_of_them() {
    let sql = "WITH fine AS (SELECT window_start, count(*) AS n FROM tumble(t, ts, INTERVAL '10 seconds') GROUP BY 1) \
               SELECT window_start, sum(n) FROM tumble(fine, window_start, INTERVAL '1 minute') GROUP BY 1";
    let mut cluster = Cluster::of(Mode::Append, sql).await;
    assert_eq!(cluster.send_until(&[event(1, "a", 1, 1), event(2, "a", 1, 59)], 59).await.lines, NOTHING);
    assert_eq!(cluster.send_until(&[], 60).await.lines, ["@0|2"]);
}

#[tokio::test]
async fn windows_on_now_need_no_event_time() {
    let mut input = input(Mode::Append, &counts("tumble(t, now(), INTERVAL '10 seconds')"));
    input.sources[0].event_time = None;
    let mut cluster = Cluster::start(input, 2).await;
    assert!(cluster.query.shape().on_batch_time && cluster.query.shape().waits_for_watermark);
    let mut found = Vec::new();
    for second in [1, 9, 10, 25] {
        let now = second * SECOND;
        found.extend(cluster.batch(&[event(1, "a", 1, 0)], now, Some(Timestamp(now))).await.unwrap().lines);
    }
    assert_eq!(found, ["@0|@10|2", "@10|@20|1"]);
}

#[tokio::test]
async fn an_aggregate_above_a_second_window_counts_each_row_once_in_update_mode() {
    let sql = "WITH fine AS (SELECT window_start, k, count(*) AS n FROM tumble(t, ts, INTERVAL '10 seconds') GROUP BY 1, 2), \
               coarse AS (SELECT window_end, k, sum(n) AS n FROM tumble(fine, window_start, INTERVAL '1 minute') GROUP BY 1, 2) \
               SELECT window_end, sum(n) FROM coarse GROUP BY window_end";
    let mut cluster = Cluster::of(Mode::Update, sql).await;
    let mut found = cluster.send_until(&[event(1, "a", 1, 1)], 10).await.lines;
    found.extend(cluster.send_until(&[event(2, "a", 1, 11)], 20).await.lines);
    found.extend(cluster.drain().await.lines);
    assert_eq!(found.last().unwrap(), "@60|2");
}

#[tokio::test]
async fn distinct_over_windows_on_now_follows_the_batch_time() {
    let sql = "SELECT DISTINCT ON (window_start, k) id FROM tumble(t, now(), INTERVAL '10 seconds')";
    let mut cluster = Cluster::of(Mode::Append, sql).await;
    assert!(cluster.query.shape().on_batch_time);
    let mut found = Vec::new();
    for second in [1, 5, 9, 10, 25] {
        let now = second * SECOND;
        found.extend(cluster.batch(&[event(second, "a", 1, 0)], now, Some(Timestamp(now))).await.unwrap().lines);
    }
    assert_eq!(found, ["1", "10", "25"]);
}

#[tokio::test]
async fn a_restart_does_not_load_the_keys_that_distinct_has_forgotten() {
    let mut cluster = Cluster::of(Mode::Append, "SELECT DISTINCT ON (id) id FROM t").await;
    for second in 0..10 {
        cluster.send_until(&[event(second, "a", 0, second)], second).await;
    }
    cluster.restart(2);
    assert_eq!(cluster.keys(), 1);
    assert_eq!(cluster.send(&[event(9, "a", 0, 9)]).await.lines, NOTHING);
}
