//! When joins and `OVER` write their rows, what they keep, and what is late for them.

use tranche_common::job::Mode;

use crate::cluster::Cluster;
use crate::data::{Event, SECOND, batch_answer, event, input_with, sorted};

const LEFT_JOIN: &str =
    "SELECT t.id, u.id AS other FROM t LEFT JOIN u ON t.k = u.k AND u.ts BETWEEN t.ts AND t.ts + INTERVAL '3 seconds'";
const NOTHING: [&str; 0] = [];

fn of_u(id: i64, k: &str, second: i64) -> Event {
    Event { source: 1, ..event(id, k, id, second) }
}

#[tokio::test]
async fn a_partner_in_a_later_batch_gives_the_match_and_no_nulls() {
    let mut cluster = Cluster::of(Mode::Append, LEFT_JOIN).await;
    assert_eq!(cluster.send_until(&[event(1, "a", 0, 10)], 13).await.lines, NOTHING);
    assert_eq!(cluster.send_until(&[of_u(2, "a", 13)], 13).await.lines, ["1|2"]);
    assert_eq!(cluster.drain().await.lines, NOTHING);
}

#[tokio::test]
async fn a_restart_remembers_a_match_whose_partner_has_expired() {
    let mut cluster = Cluster::of(Mode::Append, LEFT_JOIN).await;
    assert_eq!(cluster.send_until(&[event(1, "a", 0, 10), of_u(2, "a", 10)], 12).await.lines, ["1|2"]);
    cluster.compact(0);
    cluster.restart(3);
    assert_eq!(cluster.send_until(&[event(3, "a", 0, 12)], 30).await.lines, ["3|NULL"]);
    assert_eq!(cluster.keys(), 0);
}

#[tokio::test]
async fn an_unmatched_row_asks_for_the_batch_that_writes_it() {
    let mut cluster = Cluster::of(Mode::Append, LEFT_JOIN).await;
    cluster.send_until(&[event(1, "a", 0, 10)], 10).await;
    let due = cluster.next_due().unwrap();
    assert_eq!(due.0, 13 * SECOND + 1);
    assert_eq!(cluster.batch(&[], 9 * SECOND, Some(due)).await.unwrap().lines, ["1|NULL"]);
}

#[tokio::test]
async fn a_late_row_counts_once_and_changes_nothing() {
    let self_join = LEFT_JOIN.replace("JOIN u", "JOIN t u");
    let over = "SELECT id, last_value(id) OVER (PARTITION BY k ORDER BY ts) FROM t";
    for sql in [&self_join, over] {
        let mut cluster = Cluster::of(Mode::Append, sql).await;
        cluster.send_until(&[], 10).await;
        let outcome = cluster.send_until(&[event(1, "a", 0, 9), event(2, "a", 0, 10)], 20).await;
        assert_eq!((outcome.late_rows, outcome.late_ids, outcome.lines), (1, vec![1], vec!["2|2".to_owned()]), "{sql}");
    }
}

#[tokio::test]
async fn the_last_of_the_versions_of_one_time_wins_after_a_restart_too() {
    let sql = "SELECT t.id, u.id AS other FROM t JOIN u FOR SYSTEM_TIME AS OF t.ts ON t.k = u.k";
    let mut cluster = Cluster::of(Mode::Append, sql).await;
    cluster.send_until(&[of_u(1, "a", 1), of_u(3, "a", 5), of_u(2, "a", 5), of_u(4, "a", 90)], 50).await;
    cluster.compact(0);
    cluster.restart(1);
    assert_eq!(cluster.send_until(&[event(7, "a", 0, 60), event(8, "b", 0, 60)], 70).await.lines, ["7|2"]);
}

#[tokio::test]
async fn state_ttl_ends_the_rows_of_a_join_with_no_bound() {
    let mut cluster =
        Cluster::start(input_with("SELECT t.id, u.id AS other FROM t JOIN u ON t.k = u.k", 0, Some(10)), 2).await;
    cluster.batch(&[event(1, "a", 0, 0)], SECOND, None).await.unwrap();
    assert_eq!(cluster.batch(&[of_u(2, "a", 0)], 5 * SECOND, None).await.unwrap().lines, ["1|2"]);
    cluster.restart(1);
    assert_eq!(cluster.batch(&[of_u(3, "a", 0)], 12 * SECOND, None).await.unwrap().lines, NOTHING);
}

#[tokio::test]
async fn a_window_waits_for_rows_that_were_held_by_the_later_of_two_times() {
    let sql = "WITH j AS (SELECT t.k, t.ts AS early, u.ts AS late FROM t JOIN u \
                          ON t.k = u.k AND u.ts BETWEEN t.ts AND t.ts + INTERVAL '60 seconds'), \
                    n AS (SELECT *, row_number() OVER (PARTITION BY k ORDER BY greatest(early, late)) AS place FROM j) \
               SELECT max(place) FROM tumble(n, early, INTERVAL '1 second') GROUP BY window_start";
    let mut cluster = Cluster::of(Mode::Append, sql).await;
    let mut found = cluster.send(&[event(1, "a", 0, 0), of_u(2, "a", 50)]).await.lines;
    for second in (0..400).step_by(10) {
        found.extend(cluster.send_until(&[], second).await.lines);
    }
    assert_eq!(found, ["1"]);
}

#[tokio::test]
async fn a_restart_leaves_out_the_keys_whose_frames_are_empty() {
    let sql = "SELECT count(*) OVER (PARTITION BY id ORDER BY ts RANGE INTERVAL '2 seconds' PRECEDING) FROM t";
    let mut cluster = Cluster::of(Mode::Append, sql).await;
    for id in 0..100 {
        cluster.send_until(&[event(id, "a", 0, id)], id).await;
    }
    cluster.restart(1);
    assert!(cluster.keys() < 10, "{}", cluster.keys());
}

#[tokio::test]
async fn the_pairs_of_a_hot_key_come_out_in_slices() {
    let mut cluster = Cluster::of(Mode::Append, LEFT_JOIN).await;
    let events: Vec<Event> = (0..700).flat_map(|id| [event(id, "a", 0, 1), of_u(id, "a", 2)]).collect();
    let outcome = cluster.send(&events).await;
    assert_eq!(outcome.lines.len(), 700 * 700);
    assert!(outcome.largest_slice < 100_000, "{}", outcome.largest_slice);
}

#[tokio::test]
async fn other_ways_to_write_a_join_equal_the_batch_engine() {
    let within = "u.ts BETWEEN t.ts - INTERVAL '2 seconds' AND t.ts + INTERVAL '3 seconds'";
    let events: Vec<Event> = (0..60)
        .map(|id| Event {
            source: id as usize % 2,
            k: (id % 7 > 0).then(|| (id % 3).to_string()),
            ..event(id, "", id % 3, id / 2)
        })
        .collect();
    for sql in [
        format!("SELECT t.id, u.id AS other FROM t FULL JOIN u ON t.k IS NOT DISTINCT FROM u.k AND {within}"),
        format!("SELECT t.id, u.id AS other FROM t FULL JOIN u ON {within}"),
        format!("SELECT t.id, u.id AS other FROM t JOIN u ON t.k = u.v AND {within}"),
        format!(
            "SELECT t.id, u.id AS other FROM t JOIN u ON CAST(t.v AS DECIMAL(5, 2)) = CAST(u.v AS INT) AND {within}"
        ),
        format!("SELECT k, t.id, u.id AS other FROM t JOIN u USING (k) WHERE {within}"),
        format!("SELECT t.id FROM t LEFT JOIN u ON t.k = u.k AND {within} WHERE u.id IS NULL"),
        format!("SELECT id FROM t WHERE k IN (SELECT k FROM u WHERE {within})"),
        format!("SELECT t.id, name FROM t JOIN names ON t.v = n JOIN u ON t.k = u.k AND {within}"),
        "SELECT t.k, t.id, u.id AS other FROM t FULL JOIN u USING (k, ts)".to_owned(),
        "SELECT t.id, u.id AS other FROM t LEFT JOIN u ON t.k = u.k AND u.ts - t.ts <= INTERVAL '3 seconds'".to_owned(),
    ] {
        let (mut cluster, mut found) = (Cluster::of(Mode::Append, &sql).await, Vec::new());
        for batch in events.chunks(7) {
            found.extend(cluster.send_until(batch, batch[0].ts / SECOND).await.lines);
        }
        found.extend(cluster.drain().await.lines);
        assert_eq!(sorted(found), sorted(batch_answer(&sql, &events).await), "{sql}");
    }
}

#[tokio::test]
async fn a_merged_column_hides_no_time_bound_and_no_key() {
    let described =
        async |sql: &str| tranche_query::Query::plan(crate::data::input(Mode::Append, sql)).await.unwrap().describe();
    let bounded = "SELECT t.id FROM t JOIN u USING (k) WHERE u.ts BETWEEN t.ts AND t.ts + INTERVAL '5 seconds' AND";
    assert_eq!(described(&format!("{bounded} k = 'a'")).await, described(&format!("{bounded} t.k = 'a'")).await);

    let sql = "SELECT * FROM (SELECT k, ts FROM u) b ASOF JOIN (SELECT k, ts AS since FROM t) a \
               MATCH_CONDITION (ts >= since) USING (k)";
    let mut cluster = Cluster::of(Mode::Append, sql).await;
    let mut lines = cluster.send(&[Event { source: 1, ..event(1, "alone", 0, 0) }]).await.lines;
    lines.extend(cluster.drain().await.lines);
    assert!(matches!(&lines[..], [line] if line.contains("alone")), "{lines:?}");
}

#[tokio::test]
async fn forms_of_other_engines_are_refused_with_ours() {
    for (sql, remedy) in [
        ("SELECT t.id FROM t ASOF JOIN u ON t.k = u.k AND t.ts >= u.ts", "MATCH_CONDITION (a.ts"),
        ("SELECT t.id FROM t ASOF LEFT JOIN u ON t.k = u.k AND t.ts >= u.ts", "MATCH_CONDITION (a.ts"),
        ("SELECT t.id FROM t ASOF JOIN u MATCH_CONDITION (t.ts >= u.ts) ON t.k = u.k AND u.v > 2", "subquery"),
        ("SELECT ts + INTERVAL '1:30' MINUTE TO SECOND FROM t", "1 minute 30 seconds"),
        ("SELECT ts + CAST(v AS INT) * INTERVAL '5 seconds' FROM t", "to_timestamp_micros"),
        ("SELECT lag(v, 1, 0.5) OVER (PARTITION BY k ORDER BY ts) FROM t", "CAST(x AS DOUBLE)"),
    ] {
        let error = tranche_query::Query::plan(crate::data::input(Mode::Append, sql)).await.unwrap_err();
        assert!(error.remedy.as_ref().is_some_and(|given| given.contains(remedy)), "{sql}: {error}");
    }
}

#[tokio::test]
async fn windows_follow_a_zone_or_an_offset() {
    let second = |time: &str| time.parse::<chrono::DateTime<chrono::Utc>>().unwrap().timestamp();
    // The arguments, a row's time, and the bounds of its window.
    for (arguments, times) in [
        ("'1 day', 'Europe/Berlin'", "2024-03-31T12:00 2024-03-30T23:00 2024-03-31T22:00"),
        ("'1 day', 'Europe/Berlin'", "2024-10-27T22:30 2024-10-26T22:00 2024-10-27T23:00"),
        ("'1 hour', 'Asia/Kolkata'", "2024-01-01T00:10 2023-12-31T23:30 2024-01-01T00:30"),
        ("'1 week', 'UTC'", "2024-03-03T23:59 2024-02-26T00:00 2024-03-04T00:00"),
        ("'1 month', 'America/New_York'", "2024-04-01T03:59 2024-03-01T05:00 2024-04-01T04:00"),
        ("'1 day', INTERVAL '6 hours'", "2024-03-01T05:59 2024-02-29T06:00 2024-03-01T06:00"),
    ] {
        let [time, start, end] = [0, 1, 2].map(|at| second(&format!("{}:00Z", times.split(' ').nth(at).unwrap())));
        let sql = format!("SELECT window_start, window_end FROM tumble(t, ts, INTERVAL {arguments}) GROUP BY 1, 2");
        let mut cluster = Cluster::of(Mode::Append, &sql).await;
        assert_eq!(cluster.send_until(&[event(1, "a", 0, time)], end - 1).await.lines, NOTHING, "{sql}");
        assert_eq!(cluster.send_until(&[], end).await.lines, [format!("@{start}|@{end}")], "{sql}");
    }
}
