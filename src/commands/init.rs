//! `tranche init`.

use std::path::Path;

use tranche_common::job::{EpochUnit, JobSpec, KafkaSettings, ReaderChoice, Subscription};
use tranche_common::{Error, Result};
use tranche_connectors::infer::{Inferred, infer};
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
    let values = sample(&settings, &args.topic).await?;
    if values.is_empty() {
        tracing::warn!(
            topic = args.topic,
            "the topic has no records to learn a schema from, so the job reads it as text"
        );
    }
    let inferred = infer(&values.iter().map(Vec::as_slice).collect::<Vec<_>>());
    let misfits = values.iter().filter(|value| !inferred.fits(value)).count();
    if misfits > 0 {
        tracing::warn!(misfits, sampled = values.len(), "some records are of another format, so the job skips them");
    }
    output::print(job_file(&args.topic, &settings, &inferred, misfits > 0).trim_end())
}

/// Refuses what a job file would, such as `group.id`.
fn check_properties(settings: &KafkaSettings) -> Result<()> {
    let mut shown = settings.clone();
    shown.0.retain(|property, _| !is_secret(property));
    parse_job(&JobSpec::from_text(job_file("topic", &shown, &Inferred::default(), false), Path::new("/"))).map(drop)
}

fn is_secret(property: &str) -> bool {
    ["password", "secret", "key.pem", "oauthbearer.config"].iter().any(|word| property.contains(word))
}

async fn sample(settings: &KafkaSettings, topic: &str) -> Result<Vec<Vec<u8>>> {
    if topic.is_empty() {
        return Err(Error::bad_job("--topic is empty").remedy("name a topic"));
    }
    let cluster = Cluster::new(settings, ReaderChoice::Auto)?;
    let tasks = recent::ranges(&cluster, topic, &Subscription::Topics(vec![topic.to_owned()]), SAMPLE_RECORDS).await?;
    let (mut reader, mut chunk) = (cluster.reader(), Chunk::default());
    let mut values = Vec::new();
    reader.start(&tasks);
    while reader.next(&mut chunk).await? {
        values.extend(chunk.records.iter().filter_map(|record| chunk.bytes(record.value)).map(<[u8]>::to_vec));
    }
    Ok(values)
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

fn job_file(topic: &str, settings: &KafkaSettings, inferred: &Inferred, has_misfits: bool) -> String {
    let table: String = topic.chars().map(|letter| if letter.is_ascii_alphanumeric() { letter } else { '_' }).collect();
    // The topic's own name may be a consumer group that others use.
    let name = format!("read-{}", topic.chars().take(150).collect::<String>());
    let mut lines = vec![
        format!("name = {}", quoted(&name)),
        "interval = \"1s\"".to_owned(),
        format!("checkpoint = {}", quoted(&format!("checkpoints/{name}"))),
        format!("sql = 'SELECT * FROM \"{table}\"'"),
        "\n[kafka]".to_owned(),
    ];
    lines.extend(settings.0.iter().map(|(property, value)| {
        let variable = format!("\"${{KAFKA_{}}}\"", property.to_uppercase().replace('.', "_"));
        format!("{} = {}", quoted(property), if is_secret(property) { variable } else { quoted(value) })
    }));
    let format = inferred.format;
    lines
        .push(format!("\n[source.{table}]\ntopics = [{}]\nstart = \"earliest\"\nformat = \"{format}\"", quoted(topic)));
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
