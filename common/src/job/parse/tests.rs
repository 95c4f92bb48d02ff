use std::path::Path;

use super::*;
use crate::job::{Backpressure, JobSpec, Metadata, PartitionPosition, Position, UncheckedConnectors};
use crate::store::Location;
use crate::{ErrorKind, Offset, Timestamp};

const JOB: &str = r#"name = "revenue"
checkpoint = "checkpoints/revenue"
sql = "SELECT '${NOT_EXPANDED}' FROM orders"
#top

[kafka]
"bootstrap.servers" = "${KAFKA:-localhost:9092}"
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

fn parse_in(folder: &Path, text: &str) -> Result<Job> {
    let variables = |name: &str| match name {
        "SECRET" => Some("s3cr3t ${X} \"".to_owned()),
        "TEN" => Some("10".to_owned()),
        "EMPTY" => Some(String::new()),
        _ => None,
    };
    job(
        Document { variables: &variables, ..JobSpec::from_text(text, folder).document() },
        &Default::default(),
        &UncheckedConnectors,
    )
}

fn with(place: &str, lines: &str) -> Result<Job> {
    parse_in(Path::new("/jobs"), &JOB.replace(&format!("#{place}\n"), &format!("{lines}\n")))
}

fn refusal(place: &str, lines: &str) -> String {
    let error = with(place, lines).expect_err(lines);
    assert_eq!(error.kind, ErrorKind::BadJob);
    assert!(error.remedy.is_some(), "{error}");
    error.to_string()
}

#[test]
fn defaults_fill_a_short_file() {
    let job = with("top", "").unwrap();
    assert_eq!(
        (job.interval, job.mode_of(OutputId::Sink), job.order),
        (Duration::from_secs(1), Mode::Append, Order::Partition)
    );
    assert_eq!((job.group.as_str(), job.shards, job.rate.backpressure), ("revenue", 128, Backpressure::Adaptive));
    assert_eq!(job.checkpoint, Location::Local("/jobs/checkpoints/revenue".into()));
    assert_eq!(job.sql, "SELECT '${NOT_EXPANDED}' FROM orders");
    let source = &job.sources["orders"];
    assert_eq!(source.kafka.bootstrap(), "localhost:9092");
    assert_eq!(source.kafka.get("isolation.level"), Some("read_committed"));
    assert_eq!(Vec::from_iter(job.outputs.into_keys()), [OutputId::Sink]);
}

#[test]
fn an_unknown_key_shows_its_line_and_the_nearest_key() {
    let expected = "unknown key `intervall` at the top level\n --> job.toml:4\n  |\n4 | intervall = \"1s\"\n  | ^^^^^^^^^\n\
                    remedy: did you mean `interval`?";
    assert_eq!(refusal("top", "intervall = \"1s\""), expected);
    assert!(refusal("source", "shards = 4").contains("belongs at the top of the file"));
}

#[test]
fn mistakes_name_their_cause() {
    for (place, lines, expected) in [
        ("top", "interval = 5", "duration with its unit"),
        ("top", "mode = \"updat\"", "did you mean \"update\""),
        ("top", "shards = 0", "from 1 to"),
        ("top", "group = \"${NOBODY}\"", "variable NOBODY, which is not set"),
        ("top", "group = \"${TEN\"", "never closed"),
        ("top", "group = \u{201c}g\u{201d}", "curly quotes"),
        ("kafka", "\"group.id\" = \"g\"", "set `group`"),
        ("kafka", "auto.offset.reset = \"earliest\"", "set `start`"),
        ("source", "pattern = \"o.*\"", "exactly one of"),
        ("source", "start = \"yesterday\"", "not a position"),
        ("source", "start = { other = { 0 = 1 } }", "does not read the topic `other`"),
        ("source", "start = { orders = { 0 = -2 } }", "not an offset"),
        ("source", "max_rates = { orders = { 0 = 0 } }", "from 1 to"),
        ("source", "lateness = \"1s\"", "without `event_time`"),
        ("source", "on_bad_record = \"dead-letter\"", "[dead_letter]"),
        ("source", "hosts = { orders = { 0 = \"a\" } }", "\"fixed\""),
        ("sink", "[rate]\nmax_batch_records = 0", "from 1 to"),
        ("sink", "[rate.pid]\nintegral = 1", "backpressure = \"pid\""),
        ("sink", "[table.orders]\npath = \"a.csv\"", "both a source and a table"),
    ] {
        let message = refusal(place, lines);
        assert!(message.contains(expected) && message.contains("job.toml:"), "{lines}: {message}");
    }
}

#[test]
fn variables_expand_once_and_may_supply_numbers() {
    let lines =
        "a = \"${SECRET}\"\nb = \"$${TEN} $5\"\nc = \"${EMPTY:-${TEN}x}\"\nlinger.ms = 5\nssl.ca.location = \"ca.pem\"";
    let kafka = with("kafka", lines).unwrap().kafka;
    let values = ["a", "b", "c", "linger.ms", "ssl.ca.location"].map(|property| kafka.get(property).unwrap());
    assert_eq!(values, ["s3cr3t ${X} \"", "${TEN} $5", "10x", "5", "/jobs/ca.pem"]);
    assert_eq!(with("top", "shards = \"${TEN}\"").unwrap().shards, 10);
}

#[test]
fn a_secret_file_is_read_without_its_line_end() {
    let folder = tempfile::tempdir().unwrap();
    std::fs::write(folder.path().join("password"), "\u{feff}hunter2\r\n").unwrap();
    let job = parse_in(folder.path(), &JOB.replace("#kafka", "\"sasl.password\" = \"${file:password}\"")).unwrap();
    assert_eq!(job.kafka.get("sasl.password"), Some("hunter2"));
    assert!(!format!("{job:?}").contains("hunter2"));
}

#[test]
fn errors_show_no_secret() {
    for (place, lines) in [
        ("top", "mode = \"${SECRET}\""),
        ("kafka", "\"sasl.password\" = \"s3cr3t"),
        ("kafka", "\"sasl.password\" \"s3cr3t==\""),
        ("kafka", "basic.auth.user.info=me:s3cr3t"),
        ("sink", "[registry]\nurl = \"http://host\"\npasword = \"s3cr3t\""),
    ] {
        assert!(!refusal(place, lines).contains("s3cr3t"), "{lines}");
    }
}

#[test]
fn columns_named_like_secrets_are_shown() {
    let spec = JobSpec::from_text(JOB.replace("id BIGINT", "url TXT"), Path::new("/jobs"));
    assert!(spec.locate(&["source", "orders", "schema"], Error::bad_job("no such type")).message.contains("url TXT"));
}

#[test]
fn positions_read_alike_in_the_file_and_on_the_command_line() {
    let offsets = BTreeMap::from([(0, PartitionPosition::Offset(Offset(42))), (1, PartitionPosition::Latest)]);
    for (text, expected) in [
        ("\"group\"", Position::Group),
        ("1970-01-01T02:00:01+02:00", Position::Time(Timestamp(1_000_000))),
        ("{ orders = { 0 = 42, 1 = \"latest\" } }", Position::Table(BTreeMap::from([("orders".into(), offsets)]))),
    ] {
        assert_eq!(with("source", &format!("start = {text}")).unwrap().sources["orders"].start, expected);
        assert_eq!(Position::parse(text).unwrap(), expected);
    }
    assert!(Position::parse("soon").is_err());
}

#[test]
fn a_decoded_key_brings_its_column() {
    let job = with("source", "key = { format = \"text\" }\nmetadata = [\"headers\", \"topic\"]").unwrap();
    assert_eq!(job.sources["orders"].metadata, [Metadata::Topic, Metadata::Key, Metadata::Headers]);
}

#[test]
fn a_later_error_is_shown_at_its_key() {
    let spec = JobSpec::from_text(JOB, Path::new("/jobs"));
    let error = spec.locate(&["source", "orders", "schema"], Error::bad_job("no such type"));
    assert!(error.message.contains("13 | schema = \"id BIGINT\""), "{error}");
}

#[test]
fn a_file_reads_alike_however_it_was_saved() {
    let utf16 = |text: &str| text.encode_utf16().flat_map(u16::to_le_bytes).collect::<Vec<u8>>();
    let marked = format!("\u{feff}{}", JOB.replace('\n', "\r\n"));
    for bytes in [marked.clone().into_bytes(), utf16(&marked), JOB.replace('\n', "\r").into_bytes()] {
        assert_eq!(crate::text::decode(&bytes).unwrap(), JOB);
    }
    assert!(crate::text::decode(b"a\n# caf\xe9").unwrap_err().message.contains("line 2 is not valid UTF-8"));
    assert!(crate::text::decode(&utf16(JOB)).unwrap_err().message.contains("UTF-16"));
}

#[test]
fn a_tilde_starts_no_path_unless_its_folder_exists() {
    for (place, lines) in [
        ("sink", "[table.shops]\npath = '${UNSET:-~/shops.csv}'"),
        ("kafka", "'ssl.ca.location' = '~/ca.pem'"),
        ("kafka", "'sasl.password' = '${file:~/password}'"),
    ] {
        assert!(refusal(place, lines).contains("a path cannot start with `~`"), "{lines}");
    }
    let folder = tempfile::tempdir().unwrap();
    let checkpoint =
        |path| parse_in(folder.path(), &JOB.replace("checkpoints/revenue", path)).map(|job| job.checkpoint);
    let literal = Location::Local(folder.path().join("~/revenue"));
    assert!(checkpoint("~/revenue").is_err());
    assert_eq!(checkpoint("./~/revenue").unwrap(), literal);
    std::fs::create_dir(folder.path().join("~")).unwrap();
    assert_eq!(checkpoint("~/revenue").unwrap(), literal);
}

#[test]
fn a_table_says_how_its_file_is_written() {
    let table = |keys: &str| format!("[table.shops]\npath = 'shops.csv'\n{keys}");
    let job = with("sink", &table("encoding = 'latin1'\nnull = ['-', -999]\ndecimal = ','\ndate_format = '%d.%m.%y'"));
    let keys: Vec<_> = job.unwrap().tables["shops"].notation.keys().map(|(_, value)| value).collect();
    assert_eq!(keys, ["windows-1252", "-\n-999", ",", "%d.%m.%y"]);
    for (keys, expected) in [
        ("encoding = 'ansi'", "windows-1252"),
        ("decimal = ';'", "must be \".\" or \",\""),
        ("date_format = 'dd/MM/yyyy'", "%d/%m/%Y"),
        ("date_format = '%d/%M/%Y'", "a month"),
        ("date_format = '%Q'", "strftime"),
    ] {
        assert!(refusal("sink", &table(keys)).contains(expected), "{keys}");
    }
    assert!(refusal("sink", "[table.t]\nurl = 'u'\nquery = 'q'\nnull = 'NA'").contains("only for a CSV file"));
}
