//! A row is blamed only for what is wrong with that row. A mistake in the query is found when it is planned.

use std::sync::Arc;

use arrow::datatypes::DataType;
use datafusion::error::DataFusionError;
use datafusion::logical_expr::{ColumnarValue, Volatility, create_udf};
use tranche_common::ErrorKind;
use tranche_common::job::Mode;

use crate::cluster::Cluster;
use crate::data::{event, input};
use crate::refusals::assert_refused;

#[tokio::test]
async fn a_call_that_would_fail_on_every_row_is_refused_wherever_it_stands() {
    for (call, words) in [
        ("regexp_replace(k, '[a', 'x')", "unclosed character class"),
        ("regexp_replace(k, 'a', 'x', 'q')", "unrecognized flag"),
        ("regexp_match(k, '(?<=a)' || 'b')", "look-behind"),
        ("k SIMILAR TO '(a'", "unclosed group"),
        ("date_trunc('fortnight', ts)", "fortnight"),
        ("date_part('fortnight', now())", "fortnight"),
        ("date_bin(INTERVAL '0 seconds', ts)", "greater than zero"),
        ("ts AT TIME ZONE 'Mars/Olympus'", "Mars/Olympus"),
        ("from_unixtime(v, 'Mars')", "Mars"),
        ("to_timestamp(k, v)", "unsupported data type"),
        ("digest(k, 'crc')", "crc"),
        ("decode(k, 'base99')", "base99"),
        ("split_part(k, ',', 0)", "must not be zero"),
        ("to_char(ts, '%H:%i')", "to_char"),
        ("to_timestamp(k, '%Q')", "does not know"),
        ("to_date(id, '%Y%m%d')", "not text"),
        ("to_timestamp_seconds(v, '%Y%m%d')", "not text"),
        ("to_timestamp(k, '%Y-%m-%d %H')", "part of a time"),
        ("to_unixtime(k, '%F %I:%M')", "part of a time"),
        ("to_timestamp(k, '%Y-%m-%dT%H:%M:%S,%f')", "counts nanoseconds"),
        ("to_char(ts AT TIME ZONE 'Europe/Berlin', '%FT%T%:z')", "same zone again"),
        ("to_date(k, '%Y-%m')", "all the fields"),
        ("v + CAST('x' AS INT)", "'x'"),
        ("v / (1 - 1)", "zero"),
        ("v + 1 % 0", "zero"),
        ("9223372036854775807 + 1", "overflow"),
        ("CAST(ts AS BOOLEAN)", "Unsupported CAST"),
    ] {
        for place in [
            "SELECT CALL FROM t",
            "SELECT id FROM t WHERE CASE WHEN v > 0 THEN CAST(CALL AS TEXT) END > k",
            "SELECT count(CALL) FROM t GROUP BY id",
            "SELECT first_value(CALL) OVER (ORDER BY id) FROM t",
        ] {
            assert_refused(Mode::PerBatch, &[(&place.replace("CALL", call), words)]).await;
        }
    }
    let named = "WITH settings AS (SELECT '[a' AS pattern) SELECT regexp_like(k, pattern) FROM t, settings";
    assert_refused(Mode::Append, &[(named, "unclosed character class")]).await;
}

#[tokio::test]
async fn a_call_that_only_some_values_fit_is_left_to_the_rows() {
    for (call, fit, unfit) in [
        ("CAST(k AS DATE)", "2024-03-01", "x"),
        ("to_timestamp(k, '%d/%m/%Y', '%Y-%m')", "01/03/2024", "2024"),
        ("to_time(k, '%I:%M %p')", "09:30 PM", "21:30"),
        ("decode(k, 'hex')", "ff", "f"),
        ("regexp_like('a', k)", "a", "[a"),
        ("array_distance(CAST(string_to_array(k, ',') AS DOUBLE[]), [1, 2, 3, 4])", "1,1,1,1", "1"),
        ("to_date(k, '%Y-%m-%d %H')", "2024-03-01 12", "x"),
        ("to_timestamp(k, '%F %T%.f')", "2024-03-01 12:00:00.123", "x"),
        ("to_date(k)", "2024-03-01", "x"),
        ("CASE WHEN k = 'a' THEN 1 ELSE 1 / 0 END", "a", "b"),
    ] {
        let mut cluster = Cluster::of(Mode::Append, &format!("SELECT {call} FROM t")).await;
        let outcome = cluster.send(&[event(1, fit, 0, 0), event(2, unfit, 0, 0)]).await;
        assert!(outcome.lines.len() == 1 && matches!(outcome.rejected[..], [(Some(2), _)]), "{call}: {outcome:?}");
    }
}

#[tokio::test]
async fn date_patterns_of_java_and_postgresql_are_answered_with_ours() {
    for (call, ours) in [
        ("to_char(ts, 'yyyy-MM-dd HH:mm:ss.SSS')", "%Y-%m-%d %H:%M:%S.%3f"),
        ("to_char(ts, 'YYYY-MM-DD HH24:MI')", "%Y-%m-%d %H:%M"),
        ("to_char(DATE '2024-03-01', 'Dy, dd Mon yyyy')", "%a, %d %b %Y"),
        ("to_char(ts, CASE WHEN v > 0 THEN '%Y' ELSE 'yyyy-mm' END)", "%Y-%m"),
        ("to_char(ts, '%Y-MM-dd')", "%Y-%m-%d"),
        ("to_char(ts, '%Y-%m-%d %H:mm')", "%Y-%m-%d %H:%M"),
        ("to_char(ts, '%Y-%m-%d hh:mm')", "%Y-%m-%d %I:%M"),
        ("to_char(ts, '%Y-%m-%dTHH:mm')", "%Y-%m-%dT%H:%M"),
        ("to_char(ts, '%Y-%m-%d %H:MM:%S')", "%Y-%m-%d %H:%M:%S"),
        ("to_char(ts, '%Y%m%dTHHmmssZ')", "%Y%m%dT%H%M%S%z"),
        ("to_timestamp(k, 'DD/MM/YYYY')", "%d/%m/%Y"),
        ("to_timestamp_millis(k, 'yyyy-MM-dd''T''HH:mmXXX')", "%Y-%m-%dT%H:%M%:z"),
        ("to_date(k, 'yyyymmdd')", "%Y%m%d"),
        ("to_time(k, 'h:mm a')", "%-I:%M %p"),
        ("to_unixtime(k, 'dd.MM.yy')", "%d.%m.%y"),
    ] {
        assert_refused(Mode::Append, &[(&format!("SELECT {call} FROM t"), &format!("write '{ours}';"))]).await;
    }
    let mut labelled = Cluster::of(Mode::Append, "SELECT to_char(ts, 'yyyy=%Y/mm=%m/dd=%d') FROM t").await;
    assert_eq!(labelled.send(&[event(1, "", 0, 0)]).await.lines, ["yyyy=1970/mm=01/dd=01"]);
}

#[tokio::test]
async fn a_failure_that_is_not_of_the_row_stops_the_job() {
    type Failure = fn(String) -> DataFusionError;
    let cases: [(Failure, usize, ErrorKind); 3] = [
        (DataFusionError::Internal, 1, ErrorKind::Bug),
        (DataFusionError::NotImplemented, 1, ErrorKind::BadJob),
        (DataFusionError::Execution, 0, ErrorKind::BadJob),
    ];
    for (failure, fewest_rows, kind) in cases {
        let fail = move |arguments: &[ColumnarValue]| match arguments[0].to_array(1)?.len() >= fewest_rows {
            true => Err(failure("broken".to_owned())),
            false => Ok(arguments[0].clone()),
        };
        let fail = create_udf("fail", vec![DataType::Int64], DataType::Int64, Volatility::Immutable, Arc::new(fail));
        let mut input = input(Mode::Append, "SELECT fail(v) FROM t");
        input.functions.scalar.push(Arc::new(fail));
        let events = [event(1, "", 0, 0), event(2, "", 0, 0)];
        let error = Cluster::start(input, 1).await.batch(&events, 0, None).await.unwrap_err();
        assert!(error.kind == kind && error.message.contains("broken"), "{error:?}");
    }
}
