use std::collections::BTreeMap;

use serde_json::json;
use tranche_common::{ErrorKind, Offset};
use tranche_kafka::Chunk;

use crate::protobuf::proto;
use crate::registry_stub::Registry;
use crate::support::*;

#[tokio::test]
async fn credentials_are_sent_and_never_shown() {
    let registry = Registry::start().await;
    // "ann:s3cret/!" in base64.
    registry.contents().authorization = Some("Basic YW5uOnMzY3JldC8h");
    let source = registry.source("events", "format = 'avro'");
    let in_url = |password: &str| source.replace("http://", &format!("http://ann:{password}@"));
    let in_keys = |password: &str| format!("{source}username = 'ann'\npassword = '{password}'");
    for right in [in_url("s3cret%2F!"), in_keys("s3cret/!")] {
        let mut pinned = BTreeMap::new();
        resolve_pinned(&right, &mut pinned).await.unwrap();
        assert!(!pinned["events-value"].contains("s3cret"));
    }
    for wrong in [in_url("s3cret"), in_keys("s3cret")] {
        let error = resolve(&wrong).await.err().unwrap();
        assert_eq!(error.kind, ErrorKind::Outage);
        assert!(error.to_string().contains("401") && !error.to_string().contains("s3cret"), "{error}");
    }
}

#[tokio::test]
async fn a_registry_that_hangs_up_is_an_outage() {
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let url = format!("http://{}", listener.local_addr().unwrap());
    let hang_up = tokio::spawn(async move { listener.accept().await.map(drop) });
    let error = resolve(&format!("format = 'avro'\n[registry]\nurl = '{url}'")).await.err().unwrap();
    hang_up.await.unwrap().unwrap();
    assert!(error.kind == ErrorKind::Outage && error.message.contains(&url), "{error}");
}

#[tokio::test]
async fn a_missing_subject_or_another_format_is_a_mistake_in_the_job() {
    let registry = Registry::start().await;
    assert!(refusal(&registry.source("nope", "format = 'avro'")).await.contains("no subject nope-value"));
    assert!(refusal(&registry.source("orders", "format = 'avro'")).await.contains("format = \"protobuf\""));
}

#[tokio::test]
async fn a_pattern_pins_the_first_subject_that_it_matches() {
    let registry = Registry::start().await;
    let source = registry.source("x", "format = 'avro'").replace("topics = ['x']", "pattern = 'e.*'");
    let mut pinned = BTreeMap::new();
    let schema = resolve_pinned(&source, &mut pinned).await.unwrap().schema();
    registry.add("earlier-value", json!({"schema": "\"int\""}));
    assert_eq!(resolve_pinned(&source, &mut pinned).await.unwrap().schema(), schema);
    assert_eq!(Vec::from_iter(pinned.keys()), ["events-value"]);
}

#[tokio::test]
async fn each_id_is_fetched_once_for_all_decoders() {
    let registry = Registry::start().await;
    let format = resolve(&registry.source("events", "format = 'avro'")).await.unwrap();
    let chunk = chunk(records("avro_versions").iter().cycle().take(300));
    for _ in 0..3 {
        assert_eq!(try_decode(&mut every_column(&format), &chunk).await.unwrap().records.len(), 300);
    }
    assert_eq!(registry.contents().requests, 3, "the subject and two ids");
}

#[tokio::test]
async fn a_schema_that_tranche_cannot_read_stops_the_job_and_skips_nothing() {
    let registry = Registry::start().await;
    let frame = registry.add("other", json!({"schema": r#"{"type": "from the future"}"#}));
    let format = resolve(&registry.source("events", "format = 'avro'")).await.unwrap();
    assert_eq!(try_decode(&mut every_column(&format), &chunk([frame])).await.unwrap_err().kind, ErrorKind::Fatal);
}

#[tokio::test]
async fn an_id_is_found_in_its_subjects_context_or_under_another_subject() {
    let registry = Registry::start().await;
    let in_context = registry.add("t-value", json!({"schema": r#""int""#, "query": "subject=topic-value"}));
    let elsewhere = registry.add("other", json!({"schema": r#""int""#, "query": ""}));
    let values = [[in_context, vec![2]].concat(), [elsewhere, vec![4]].concat()];
    assert_outcomes(
        &read(&registry.source("t", "format = 'avro'"), values).await,
        &[r#"{"value":1}"#, r#"{"value":2}"#],
    );
}

fn with_id_headers(name: &str, records: &[(&[u8], &[u8])]) -> Chunk {
    let mut chunk = Chunk::default();
    for (offset, (header, bytes)) in (0..).zip(records) {
        let headers = [(&b"trace"[..], None), (name.as_bytes(), Some(*header))];
        chunk.push(Offset(offset), NOON_MS, Some(bytes), Some(bytes), headers.into_iter());
    }
    chunk
}

#[tokio::test]
async fn a_header_names_an_avro_schema_by_its_id_or_its_guid() {
    let registry = Registry::start().await;
    let guid = "07070707-0707-0707-0707-070707070707";
    let id = registry.add("t-key", json!({"schema": r#"{"type": "fixed", "name": "F", "size": 6}"#, "guid": guid}));
    let (known, unknown) = ([&[1][..], &[7; 16]].concat(), [&[1][..], &[8; 16]].concat());
    // The key starts as a frame does.
    let key: &[u8] = &[0, 0, 0, 0, 1, 2];
    let chunk = with_id_headers("__key_schema_id", &[(&id, key), (&known, key), (&unknown, key), (b"7", key)]);
    let format = resolve(&registry.source("t", "format = 'bytes'\nkey = { format = 'avro' }")).await.unwrap();
    let row = r#"{"_key":"AAAAAAEC"}"#;
    let expected = [row, row, "bad: no schema with id 08080808-", "bad: its header __key_schema_id"];
    assert_outcomes(&outcomes(&mut format.decoder(&[1]), &chunk).await, &expected);
}

#[tokio::test]
async fn a_headers_index_list_picks_the_protobuf_message() {
    let registry = Registry::start().await;
    let text = "syntax = 'proto3'; message A { int32 x = 1; int32 y = 2; } message B { int32 y = 1; int32 x = 2; }";
    let id = registry.add("t-value", proto(text));
    let (first, second, body) = ([&id[..], &[0]].concat(), [&id[..], &[2, 2]].concat(), [8, 1, 16, 2]);
    let chunk = with_id_headers("__value_schema_id", &[(&first, &body), (&second, &body)]);
    let format = resolve(&registry.source("t", "format = 'protobuf'")).await.unwrap();
    assert_outcomes(&outcomes(&mut every_column(&format), &chunk).await, &[r#"{"x":1,"y":2}"#, r#"{"x":2,"y":1}"#]);

    let file = resolve("format = 'protobuf'\nschema_file = 'shop.proto'\nmessage = 'Order'").await.unwrap();
    let chunk = with_id_headers("__value_schema_id", &[(&first, &[8, 1]), (&second, &[16, 1])]);
    assert_outcomes(&outcomes(&mut file.decoder(&[0]), &chunk).await, &[r#"{"id":1}"#, "bad: names shop.Refund"]);
}
