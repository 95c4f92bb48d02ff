//! `tranche init`.

use std::path::Path;

use tranche_common::job::{Changes, Envelope, EpochUnit, JobSpec, KafkaSettings, ReaderChoice, Subscription};
use tranche_common::{Error, Result};
use tranche_connectors::infer::{Inferred, infer, infer_changes};
use tranche_connectors::parse_job;
use tranche_kafka::{Chunk, Cluster};

use super::recent;
use crate::process::output;

const SAMPLE_RECORDS: u64 = 1000;

#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  tranche init --bootstrap localhost:9092 --topic orders > job.toml
  tranche init --bootstrap broker:9093 --topic orders -X security.protocol=ssl > job.toml")]
pub struct Args {
    /// A broker's HOST:PORT, or several with commas
    #[arg(long, value_name = "ADDR")]
    bootstrap: String,
    /// The topic whose newest records give the format and the schema
    #[arg(long, value_name = "TOPIC")]
    topic: String,
    /// A property for [kafka]. A password is printed as a variable, not as its value
    #[arg(long, short = 'X', value_name = "NAME=VALUE", value_parser = property)]
    kafka_property: Vec<(String, String)>,
}

fn property(text: &str) -> Result<(String, String), &'static str> {
    text.split_once('=').map(|(name, value)| (name.to_owned(), value.to_owned())).ok_or("write it as NAME=VALUE")
}

pub async fn execute(args: Args) -> Result<()> {
    let mut settings = KafkaSettings::for_bootstrap(&args.bootstrap);
    settings.0.extend(args.kafka_property);
    check_properties(&settings)?;
    let [keys, values] = sample(&settings, &args.topic).await?;
    let [keys, values] = [&keys, &values].map(|parts| Vec::from_iter(parts.iter().map(Vec::as_slice)));
    if values.is_empty() {
        tracing::warn!(
            topic = args.topic,
            "the topic has no records to learn a schema from, so the job reads it as text"
        );
    }
    let inferred = infer(&values);
    let misfits = values.iter().filter(|value| !inferred.fits(value)).count();
    if misfits > 0 {
        tracing::warn!(misfits, sampled = values.len(), "some records are of another format, so the job skips them");
    }
    let (row, changes) = as_changes(&keys, &values).map_or((inferred, None), |(row, changes)| (row, Some(changes)));
    output::print(job_file(&args.topic, &settings, (&row, changes.as_ref()), misfits > 0).trim_end())
}

fn as_changes(keys: &[&[u8]], values: &[&[u8]]) -> Option<(Inferred, Changes)> {
    let found = infer_changes(keys, values)?;
    let is_debezium = found.changes.envelope == Envelope::Debezium;
    if is_debezium && found.changes.primary_key.is_empty() {
        tracing::warn!(
            "these are Debezium's changes, but they have no keys, so the job reads them as plain records; to read the \
             table, set envelope = \"debezium\" and its primary_key, and list the row's columns in schema"
        );
        return None;
    }
    if is_debezium && !found.has_schemas {
        tracing::warn!(
            "Debezium writes no schemas to this topic, so a decimal looks like TEXT and a date like BIGINT; correct \
             them in schema, and give each decimal's base64_scale"
        );
    }
    Some((found.row, found.changes))
}

/// Refuses what a job file would, such as `group.id`.
fn check_properties(settings: &KafkaSettings) -> Result<()> {
    let mut shown = settings.clone();
    shown.0.retain(|property, _| !is_secret(property));
    parse_job(&JobSpec::from_text(job_file("topic", &shown, (&Inferred::default(), None), false), Path::new("/")))
        .map(drop)
}

fn is_secret(property: &str) -> bool {
    ["password", "secret", "key.pem", "oauthbearer.config"].iter().any(|word| property.contains(word))
}

/// Keys and values.
async fn sample(settings: &KafkaSettings, topic: &str) -> Result<[Vec<Vec<u8>>; 2]> {
    if topic.is_empty() {
        return Err(Error::bad_job("--topic is empty").remedy("name a topic"));
    }
    let cluster = Cluster::new(settings, ReaderChoice::Auto)?;
    let tasks = recent::ranges(&cluster, topic, &Subscription::Topics(vec![topic.to_owned()]), SAMPLE_RECORDS).await?;
    let (mut reader, mut chunk) = (cluster.reader(), Chunk::default());
    let (mut keys, mut values) = (Vec::new(), Vec::new());
    reader.start(&tasks);
    while reader.next(&mut chunk).await? {
        keys.extend(chunk.records.iter().filter_map(|record| chunk.bytes(record.key)).map(<[u8]>::to_vec));
        values.extend(chunk.records.iter().filter_map(|record| chunk.bytes(record.value)).map(<[u8]>::to_vec));
    }
    Ok([keys, values])
}

/// A TOML string in which no variable expands.
fn quoted(text: &str) -> String {
    toml::Value::from(text.replace("${", "$${")).to_string()
}

/// One unit if the columns agree, and else a table. `None` for the default.
fn epoch_unit(inferred: &Inferred) -> Option<String> {
    let units = &inferred.epoch_units;
    let first = *units.values().next()?;
    if units.values().all(|&unit| unit == first) {
        return (first != EpochUnit::default()).then(|| quoted(first.name()));
    }
    Some(toml::Value::Table(units.iter().map(|(path, unit)| (path.clone(), unit.name().into())).collect()).to_string())
}

fn job_file(
    topic: &str,
    settings: &KafkaSettings,
    (inferred, changes): (&Inferred, Option<&Changes>),
    has_misfits: bool,
) -> String {
    let table: String = topic.chars().map(|letter| if letter.is_ascii_alphanumeric() { letter } else { '_' }).collect();
    // The topic's own name may be a consumer group that others use.
    let name = format!("read-{}", topic.chars().take(150).collect::<String>());
    let mut lines = vec![
        format!("name = {}", quoted(&name)),
        "interval = \"1s\"".to_owned(),
        format!("checkpoint = {}", quoted(&format!("checkpoints/{name}"))),
        format!("sql = 'SELECT * FROM \"{table}\"'"),
    ];
    lines.extend(changes.map(|_| "mode = \"changelog\"".to_owned()));
    lines.push("\n[kafka]".to_owned());
    lines.extend(settings.0.iter().map(|(property, value)| {
        let variable = format!("\"${{KAFKA_{}}}\"", property.to_uppercase().replace('.', "_"));
        format!("{} = {}", quoted(property), if is_secret(property) { variable } else { quoted(value) })
    }));
    let format = inferred.format;
    lines
        .push(format!("\n[source.{table}]\ntopics = [{}]\nstart = \"earliest\"\nformat = \"{format}\"", quoted(topic)));
    lines.extend(changes.map(|changes| match changes.envelope {
        Envelope::Debezium => {
            let key = Vec::from_iter(changes.primary_key.iter().map(|name| quoted(name))).join(", ");
            format!("envelope = \"debezium\"\nprimary_key = [{key}]")
        }
        Envelope::Upsert => "envelope = \"upsert\"".to_owned(),
        Envelope::Diff => "envelope = \"diff\"".to_owned(),
    }));
    lines.extend(inferred.schema.iter().map(|columns| format!("schema = {}", quoted(columns))));
    lines.extend(epoch_unit(inferred).map(|unit| format!("epoch_unit = {unit}")));
    if has_misfits {
        lines.push(format!("on_bad_record = \"skip\"    # some of the topic's records are not {format}"));
    }
    if inferred.needs_registry {
        lines.push("\n[registry]\nurl = \"${SCHEMA_REGISTRY_URL}\"".to_owned());
    }
    lines.push("\n[sink]\ntype = \"console\"".to_owned());
    lines.join("\n")
}
