//! Times that are parsed, compared and moved between zones.

use tranche_common::job::Mode;

use crate::cluster::{Cluster, Outcome};
use crate::data::{Event, batch_answer, event};
use crate::refusals::assert_refused;

/// 02:00 UTC on 1 March 2024, which is still February in New York.
const MILLIS: i64 = 1_709_258_400_000;

async fn of_text(expr: &str, k: &str) -> Outcome {
    Cluster::of(Mode::Append, &format!("SELECT {expr} FROM t")).await.send(&[event(1, k, MILLIS, 0)]).await
}

#[tokio::test]
async fn an_instant_with_no_zone_is_not_taken_for_a_local_time() {
    for time in [
        "to_timestamp_millis(v)",
        "from_unixtime(v / 1000)",
        "date_trunc('hour', to_timestamp(v / 1000))",
        "to_timestamp(k)",
        "to_timestamp(k, '%FT%T%#z')",
    ] {
        let sql = format!("SELECT x AT TIME ZONE 'America/New_York' FROM (SELECT {time} AS x FROM t)");
        assert_refused(Mode::Append, &[(&sql, "CAST(... AS TIMESTAMP)")]).await;
        let date = format!("CAST(CAST({time} AS TIMESTAMP) AT TIME ZONE 'America/New_York' AS DATE)");
        assert_eq!(of_text(&date, "2024-03-01T02:00:00Z").await.lines, ["2024-02-29"], "{time}");
    }
    for local in ["to_timestamp(k, '%F %T')", "to_local_time(to_timestamp(k))"] {
        let is_same = format!("to_unixtime({local} AT TIME ZONE 'America/New_York') * 1000 = v");
        assert_eq!(of_text(&is_same, "2024-02-29 21:00:00").await.lines, ["true"], "{local}");
    }
}

#[tokio::test]
async fn fractions_and_far_dates_are_read_as_written() {
    for (expr, text, expected) in [
        ("to_char(to_timestamp(k, '%F %T.%f'), '%9f')", "2024-03-01 12:00:00.123", "123000000"),
        ("to_char(to_timestamp(k, '%F %T.%f'), '%9f')", "2024-03-01 12:00:00.123456789", "123456789"),
        ("to_char(to_timestamp(concat('2024-03-01 12:00:00.', id), k), '%3f')", "%F %T.%f", "100"),
        ("to_date(k, '%d/%m/%Y')", "01/01/0001", "0001-01-01"),
        ("to_date(k, '%d/%m/%y', '%d/%m/%Y')", "01/02/24", "2024-02-01"),
        ("ts < '9999-12-31'", "", "true"),
        ("ts BETWEEN '0001-01-01' AND '9999-12-31 23:59:59.999999'", "", "true"),
        (
            "to_char(date_trunc('day', CAST(k AS TIMESTAMP)), '%F %T%z')",
            "9999-12-31 23:59:59",
            "9999-12-31 00:00:00+0000",
        ),
        ("date_trunc('day', CAST(k AS TIMESTAMP)) = '1969-12-31'", "1969-12-31 12:00:00", "true"),
        ("date_trunc('day', ts) = DATE '1970-01-01'", "", "true"),
        ("ts < DATE '9999-12-31'", "", "true"),
        ("CAST(k AS DATE) > ts", "9999-12-31", "true"),
        ("CAST(k AS TIMESTAMP) > CAST(ts AS DATE)", "9999-12-31", "true"),
        ("to_char(ts AT TIME ZONE 'Asia/Tokyo' AT TIME ZONE 'Asia/Tokyo', '%H%:z')", "", "09+09:00"),
    ] {
        let outcome = of_text(expr, text).await;
        assert_eq!(outcome.lines, [expected], "{expr}: {outcome:?}");
    }
}

#[tokio::test]
async fn a_short_year_fails_its_row() {
    for function in ["to_date", "to_timestamp_seconds", "to_timestamp_millis", "to_timestamp_micros", "to_unixtime"] {
        let words = if function == "to_date" { "%y" } else { "1677" };
        let outcome = of_text(&format!("{function}(k, '%d/%m/%Y %R')"), "01/02/24 09:30").await;
        assert!(matches!(&outcome.rejected[..], [(_, reason)] if reason.contains(words)), "{function}: {outcome:?}");
    }
}

#[tokio::test]
async fn times_within_one_second_are_formatted_as_the_batch_engine_does() {
    let sql =
        "SELECT id, to_char(ts, '%H:%M:%S'), to_char(ts, '%S%.3f'), to_char(CASE WHEN v > 0 THEN ts END, '%s') FROM t";
    let events = Vec::from_iter((0..40).map(|id| Event { ts: (id - 20) * 300_000, ..event(id, "", id % 3, 0) }));
    let found = Cluster::of(Mode::Append, sql).await.send(&events).await.lines;
    assert_eq!(found, batch_answer(sql, &events).await);
}
