//! Kinds of failure in decoding that users of other engines have reported.

use tranche_common::{ErrorKind, Offset};
use tranche_connectors::dead_letter::DeadLetters;
use tranche_connectors::encode::RowEncoder;

use crate::registry_stub::Registry;
use crate::support::*;

#[tokio::test]
async fn a_null_value_zero_bytes_and_the_text_null_are_three_things() {
    let mut three = chunk(["", "null"]);
    three.push(Offset(2), NOON_MS, None, None, [].into_iter());

    let json = resolve(&(json_source("a BIGINT") + "tombstones = 'keep'")).await.unwrap();
    let expected = ["bad: empty", r#"{"a":null,"_tombstone":false}"#, r#"{"a":null,"_tombstone":true}"#];
    assert_outcomes(&outcomes(&mut every_column(&json), &three).await, &expected);

    for format in ["text", "bytes"] {
        let plain = resolve(&format!("format = '{format}'\ntombstones = 'keep'")).await.unwrap();
        let batch = try_decode(&mut plain.decoder(&[0]), &three).await.unwrap().batch;
        let written = encoded(&RowEncoder::bytes(&batch.schema()).unwrap(), &batch);
        assert_eq!(written, [Some(vec![]), Some(b"null".to_vec()), None]);
    }
}

#[tokio::test]
async fn each_malformed_record_is_one_dead_letter_and_its_neighbours_survive() {
    let bad: [(&[u8], &str); 5] = [
        (br#"{"a":1"#, "expected ',' or '}', found the end"),
        (br#"{"a":007}"#, "leading zero"),
        (b"{\"a\":1,\"s\":\"\xFF\"}", "not valid UTF-8"),
        (br#"{"a":"x"}"#, r#"column a: expected BIGINT, found "x""#),
        (br#"{"a":1}{"a":2}"#, "end after one object"),
    ];
    let chunk =
        chunk(bad.iter().enumerate().flat_map(|(n, (bytes, _))| [bytes.to_vec(), format!(r#"{{"a":{n}}}"#).into()]));
    let format = resolve(&json_source("a BIGINT")).await.unwrap();
    let decoded = try_decode(&mut every_column(&format), &chunk).await.unwrap();
    assert_eq!(json_lines(&decoded.batch), Vec::from_iter((0..5).map(|n| format!(r#"{{"a":{n}}}"#))));
    assert_eq!(decoded.records, [1, 3, 5, 7, 9]);

    let mut letters = DeadLetters::default();
    decoded.bad.iter().for_each(|bad| letters.push(&partition(), &chunk, bad.record, &bad.reason));
    let letters = json_lines(&letters.finish());
    assert_eq!(letters.len(), bad.len());
    for (n, (letter, (bytes, reason))) in letters.iter().zip(bad).enumerate() {
        let letter: serde_json::Value = serde_json::from_str(letter).unwrap();
        assert_eq!(letter["offset"], 2 * n);
        assert_eq!(letter["value"], base64::Engine::encode(&base64::engine::general_purpose::STANDARD, bytes));
        assert!(letter["reason"].as_str().unwrap().contains(reason), "{letter}");
    }
}

#[tokio::test]
async fn one_instant_in_every_spelling_is_one_value() {
    let zones = ["12:00:00#Z", "14:00:00#+02:00", "14:00:00#+0200", "14:00:00#+02", "06:30:00#-05:30", "12:00:00#"];
    for (zone, separator) in zones.iter().flat_map(|zone| [(zone, 'T'), (zone, ' ')]) {
        let spell = |fraction: &str| format!(r#"{{"t":"2024-03-01{separator}{}"}}"#, zone.replace('#', fraction));
        let fractions = (0..=9).map(|digits| spell(&".250000000"[..if digits == 0 { 0 } else { digits + 1 }]));
        let mut expected = [r#"{"t":"2024-03-01T12:00:00.250Z"}"#; 10];
        expected[..2].copy_from_slice(&[r#"{"t":"2024-03-01T12:00:00Z"}"#, r#"{"t":"2024-03-01T12:00:00.200Z"}"#]);
        assert_outcomes(&read(&json_source("t TIMESTAMP"), fractions).await, &expected);
    }
    let wrong = [
        "",
        "yesterday",
        "01/02/2024",
        "2024-02-30",
        "2024-03-01T24:00:00Z",
        "2024-03-01T12:00:00 EST",
        "2024-03-01T12:00:00+2",
    ];
    let found = read(&json_source("t TIMESTAMP"), wrong.map(|time| format!(r#"{{"t":"{time}"}}"#))).await;
    assert_outcomes(&found, &["bad: column t: expected TIMESTAMP, such as"; 7]);
}

#[tokio::test]
async fn numbers_are_exact_or_bad_and_harmless_where_unused() {
    let records = [
        r#"{"n":9007199254740993,"d":0.123456789012345678,"unused":1234567890123456789012345}"#,
        r#"{"n":9223372036854775808}"#,
    ];
    let expected = [r#"{"n":9007199254740993,"d":0.123456789012345678}"#, "bad: 9223372036854775808 is out of range"];
    assert_outcomes(&read(&json_source("n BIGINT, d DECIMAL(38,18)"), records).await, &expected);

    let declared_but_unread = resolve(&json_source("n BIGINT, unused BIGINT")).await.unwrap();
    let found = outcomes(&mut declared_but_unread.decoder(&[0]), &chunk(&records[..1])).await;
    assert_outcomes(&found, &[r#"{"n":9007199254740993}"#]);
}

#[tokio::test]
async fn avro_versions_interleave_into_the_pinned_one() {
    let registry = Registry::start().await;
    let found = read(&registry.source("events", "format = 'avro'"), records("avro_versions")).await;
    let expected = [
        r#"{"tags":["none"],"shop":"a","id":1}"#,
        r#"{"tags":["new"],"shop":"b","id":1099511627776}"#,
        r#"{"tags":["none"],"shop":"c","id":3}"#,
    ];
    assert_outcomes(&found, &expected);
}

#[tokio::test]
async fn a_registry_that_fails_skips_nothing_and_only_a_missing_id_is_bad() {
    let registry = Registry::start().await;
    let format = resolve(&registry.source("events", "format = 'avro'\non_bad_record = 'skip'")).await.unwrap();
    let mut decoder = format.decoder(&[2]);
    let mut values = records("avro_versions");
    values.insert(1, vec![0, 0, 0, 0, 99, 2]);
    let chunk = chunk(values);

    let failures = [
        (503, ""),
        (401, r#"{"error_code":401}"#),
        (500, r#"{"error_code":50001}"#),
        (404, "no route"),
        (200, "<html>"),
    ];
    for failure in failures {
        let before = registry.contents().requests;
        registry.contents().failure = Some(failure);
        let error = try_decode(&mut decoder, &chunk).await.unwrap_err();
        assert_eq!(error.kind, ErrorKind::Outage, "{error}");
        assert!(registry.contents().requests > before && error.message.contains(&registry.url), "{error}");
    }
    registry.contents().failure = None;
    let expected = [r#"{"id":1}"#, "bad: no schema with id 99", r#"{"id":1099511627776}"#, r#"{"id":3}"#];
    assert_outcomes(&outcomes(&mut decoder, &chunk).await, &expected);
}

#[tokio::test]
async fn the_index_list_picks_the_protobuf_message() {
    let registry = Registry::start().await;
    let expected = [r#"{"id":1,"note":"first"}"#, r#"{"id":2,"note":"second"}"#, r#"{"id":3,"note":"nested"}"#];
    for message in ["", "message = 'Refund'", "message = 'shop.Refund.Reason'", "schema = 'note TEXT, id INT'"] {
        let format = resolve(&registry.source("orders", &format!("format = 'protobuf'\n{message}"))).await.unwrap();
        let mut decoder = format.decoder(&["id", "note"].map(|name| format.schema().index_of(name).unwrap()));
        assert_outcomes(&outcomes(&mut decoder, &chunk(records("framed_protobuf"))).await, &expected);
    }
}
