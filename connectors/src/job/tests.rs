use std::collections::BTreeMap;
use std::path::Path;
use std::sync::Arc;

use arrow::datatypes::{DataType, Field, Schema};
use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};
use tranche_common::{ErrorKind, OutputId};

use super::*;
use crate::SourceFormat;
use crate::sink::SinkContext;

const JOB: &str = r#"name = "revenue"
checkpoint = "checkpoints/revenue"
sql = "SELECT '${NOT_EXPANDED}' FROM orders"
#top

[kafka]
"bootstrap.servers" = "${UNSET_KAFKA:-localhost:9092}"
#kafka

[source.orders]
topics = ["orders"]
format = "json"
schema = "id BIGINT"
#source

[sink]
type = "kafka"
topic = "revenue"
#sink
"#;

fn parse(text: &str) -> Result<Job> {
    parse_job(&JobSpec::from_text(text, Path::new("/jobs")))
}

pub(crate) fn with(place: &str, lines: &str) -> Result<Job> {
    parse(&JOB.replace(&format!("#{place}\n"), &format!("{lines}\n")))
}

pub(crate) fn with_sink(lines: &str) -> Result<Job> {
    parse(&JOB.replace("type = \"kafka\"\ntopic = \"revenue\"", lines))
}

fn with_encoding(lines: &str) -> Result<Job> {
    parse(&JOB.replace("format = \"json\"\nschema = \"id BIGINT\"", lines))
}

pub(crate) fn refusal(place: &str, lines: &str) -> String {
    let error = with(place, lines).expect_err(lines);
    assert_eq!(error.kind, ErrorKind::BadJob);
    assert!(error.remedy.is_some(), "{error}");
    error.to_string()
}

#[test]
fn a_misplaced_key_is_sent_to_its_section() {
    assert!(refusal("sink", "mode = \"update\"").contains("belongs at the top of the file"));
    assert!(refusal("sink", "delimiter = ';'").contains("belongs in [source.NAME]"));
    assert!(refusal("top", "format = 'json'").contains("belongs in [source.NAME], or in a [sink]"));
    assert!(refusal("top", "guarantee = 'at-least-once'").contains("belongs in a [sink] of type \"kafka\""));
}

#[test]
fn no_secret_of_a_sink_is_shown() {
    assert!(!refusal("sink", "url = \"postgres://me:s3cr3t@host/db\"").contains("s3cr3t"));
    for sink in [
        "type = 'postgres'\ntable = 't'\nurl = 'postgres://me:s3cr3t@host/db'",
        "type = 'kafka'\nkafka.'sasl.password' = 's3cr3t'",
        "type = 'custom'\nname = 'n'\noptions.token = 's3cr3t'",
    ] {
        let job = with_sink(sink).unwrap();
        assert!(!format!("{job:?}").contains("s3cr3t"), "{sink}");
        assert_eq!(job.outputs, with_sink(sink).unwrap().outputs);
        assert_ne!(job.outputs, with_sink(&sink.replace("s3cr3t", "rotated")).unwrap().outputs);
    }
}

#[test]
fn a_tilde_starts_no_path_of_a_sink() {
    for lines in ["[dead_letter]\ntype = 'files'\npath = '~/lake'", "[dead_letter]\ntype = 'delta'\npath = '~ann/lake'"]
    {
        assert!(refusal("sink", lines).contains("a path cannot start with `~`"), "{lines}");
    }
}

#[test]
fn two_outputs_cannot_share_a_place() {
    let postgres = "type = 'postgres'\nurl = 'postgres://host/db'\ntable = 'here'";
    let kafka = "type = 'kafka'\nmarker_topic = 'here'";
    for (sink, dead_letter, key) in [
        (kafka, kafka, "marker_topic"),
        (postgres, postgres, "table"),
        ("type = 'files'\npath = 'here'", "type = 'delta'\npath = 'here'", "path"),
    ] {
        let error = with_sink(&format!("{sink}\n[dead_letter]\n{dead_letter}")).unwrap_err();
        assert!(error.message.contains(&format!("have the same `{key}`")), "{error}");
        with_sink(&format!("{sink}\n[dead_letter]\n{}", dead_letter.replace("here", "there"))).unwrap();
    }
}

/// Checkpoints hold these texts.
#[tokio::test]
async fn destinations_keep_their_form() {
    for (lines, expected) in [
        ("type = 'console'", "console"),
        ("type = 'discard'", "discard"),
        ("type = 'kafka'\ntopic = 'out'", "kafka revenue _tranche-revenue out"),
        ("type = 'postgres'\nurl = 'postgres://host/db'\ntable = 's.t'", "postgres revenue s.t"),
        ("type = 'files'\npath = 'lake/out/'", "files lake/out"),
        ("type = 'delta'\npath = 's3://bucket/out/'", "delta s3://bucket/out"),
    ] {
        let (job, output) = (with_sink(lines).unwrap(), OutputId::Sink);
        let schema = Arc::new(Schema::new(vec![Field::new("id", DataType::Int64, true)]));
        let context =
            SinkContext { job: &job, config: &job.outputs[&output], output, schema, custom_sinks: &BTreeMap::new() };
        assert_eq!(sink::build(context).unwrap().destination(), expected);
    }
}

#[test]
fn a_format_takes_only_its_own_keys() {
    assert_eq!(BuiltIn.encoding_keys(), ["format", "schema", "schema_file", "message", "delimiter"]);
    assert_eq!(with("top", "").unwrap().sources["orders"].value.format, "json");
    assert_eq!(with_encoding("").unwrap().sources["orders"].value.format, "text");
    with_encoding("key.format = 'long'").unwrap();
    for (lines, expected) in [
        ("format = 'long'", "must be one of text, bytes, json, csv, avro, protobuf\n"),
        ("key = { format = 'int', schema = 'n INT' }", "this key is one number"),
        ("schema = 'n INT'", "text and bytes have one column"),
        ("format = 'json'", "`schema` is missing"),
        ("format = 'csv'\nschema_file = 'a.avsc'", "is only for Avro and Protobuf"),
        ("format = 'csv'\ndelimiter = ';;'", "must be one ASCII character"),
        ("format = 'avro'", "`schema_file` is missing"),
        ("format = 'avro'\ndelimiter = ';'", "is only for CSV"),
        ("format = 'avro'\nmessage = 'M'", "is only for Protobuf"),
    ] {
        let error = with_encoding(lines).unwrap_err();
        assert!(error.message.contains(expected), "{lines}: {error}");
    }
}

#[tokio::test]
async fn a_source_that_does_not_resolve_names_the_key_at_fault() {
    for (lines, key) in [
        ("format = 'json'\nschema = 'id NUMBR'", "schema"),
        ("format = 'avro'\nschema_file = 'absent.avsc'", "schema_file"),
        ("key = { format = 'json', schema = 'id NUMBR' }", "key"),
        ("event_time = 'absent'", "event_time"),
    ] {
        let job = with_encoding(lines).unwrap();
        let resolved = SourceFormat::resolve(&job.sources["orders"], None, &mut BTreeMap::new(), false).await;
        assert_eq!(resolved.err().unwrap().key, key);
    }
}

proptest! {
    #![proptest_config(Config { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() })]

    #[test]
    fn a_damaged_file_is_a_bad_job_and_never_a_panic(at in 0..JOB.len(), cut in 0..8usize, junk in "[\\[\\]{}\"'=.$#\né0a]{0,4}") {
        let text = format!("{}{junk}{}", &JOB[..at], &JOB[(at + cut).min(JOB.len())..]);
        if let Err(error) = parse(&text) {
            prop_assert_eq!(error.kind, ErrorKind::BadJob);
        }
    }
}
