//! From a job file's text to a [`Job`]. A key is either used or refused, and every refusal shows its line.

mod batch_settings;
mod document;
mod excerpt;
mod kafka;
mod keys;
mod sink;
mod source;
mod table;
mod tuning;
mod variables;

use std::collections::BTreeMap;
use std::time::Duration;

pub use batch_settings::BatchSettings;
use document::{Document, Field, Section};
pub use keys::KEYS;
use toml::de::DeTable;
use variables::Variables;

use super::{
    Job, JobSpec, KafkaSettings, Locality, Mode, Order, Position, Registry, Secret, Sink, Source, Subscription,
};
use crate::store::Location;
use crate::{Error, Result};

/// Far above any real rate or batch, and low enough that sums and products of such numbers cannot overflow.
const MAX_RECORDS: u64 = 1_000_000_000_000;
/// Leaves room in Kafka's 249 for what a marker topic's name adds.
const MAX_NAME_LENGTH: usize = 200;
const MAX_SHARDS: u32 = 32_768;

const MODES: &[(&str, Mode)] =
    &[("append", Mode::Append), ("update", Mode::Update), ("complete", Mode::Complete), ("per-batch", Mode::PerBatch)];
const ORDERS: &[(&str, Order)] = &[("partition", Order::Partition), ("key", Order::Key), ("none", Order::None)];

fn read<T>(spec: &JobSpec, variables: &Variables<'_>, read: impl FnOnce(Section<'_>) -> Result<T>) -> Result<T> {
    let document = Document { spec, variables };
    let table = DeTable::parse(&spec.text).map_err(|error| {
        let remedy = if spec.text.contains(['\u{201c}', '\u{201d}', '\u{2018}', '\u{2019}', '\u{a0}']) {
            "the file has curly quotes or no-break spaces; replace them with plain ones"
        } else {
            "mend the line; text goes in \"quotes\", and text with backslashes in 'single quotes'"
        };
        document.error(error.span(), format!("not valid TOML: {}", error.message())).remedy(remedy)
    })?;
    read(document.top(table.get_ref()))
}

pub(super) fn job(spec: &JobSpec, variables: &Variables<'_>) -> Result<Job> {
    read(spec, variables, |top| {
        let top = top.allow(keys::TOP)?;
        let name = name(&top.require("name", "a name for the job, like name = \"revenue\"")?)?;
        let interval = top.optional("interval", Field::duration)?.unwrap_or(Duration::from_secs(1));
        let (mode, order) = (top.choice("mode", MODES)?, top.choice("order", ORDERS)?);
        let kafka = kafka::settings(&top, &KafkaSettings::default())?;
        let registry = top.optional("registry", registry)?;
        let schedule = top.optional("schedule", tuning::schedule)?.unwrap_or_default();
        let sources = sources(
            &top,
            &source::Surroundings {
                kafka: &kafka,
                has_registry: registry.is_some(),
                has_dead_letter: top.get("dead_letter").is_some(),
                has_fixed_locality: schedule.locality == Locality::Fixed,
            },
        )?;
        let around_sink = |marker_suffix: &str, mode| sink::Surroundings {
            kafka: &kafka,
            default_marker_topic: format!("_tranche-{name}{marker_suffix}"),
            mode,
            order,
            has_registry: registry.is_some(),
        };
        let sink = sink::sink(
            &top.require("sink", "a [sink] section, with type = \"console\" for one")?,
            &around_sink("", mode),
        )?;
        let dead_letter = top.optional("dead_letter", |field| {
            let dead_letter = sink::sink(field, &around_sink("-dead-letter", Mode::Append))?;
            check_apart(&sink, &dead_letter, field).map(|()| dead_letter)
        })?;
        let sql = top.require("sql", "the query, like sql = \"SELECT * FROM orders\"")?.literal()?;
        Ok(Job {
            interval,
            checkpoint: location(&top.require("checkpoint", &format!("checkpoint = \"checkpoints/{name}\""))?)?,
            mode,
            order,
            sql: sql.to_owned(),
            group: top.optional("group", Field::text)?.unwrap_or_else(|| name.clone()),
            state_ttl: top.optional("state_ttl", Field::positive_duration)?,
            shards: top.optional("shards", |shards| shards.count(1..=MAX_SHARDS))?.unwrap_or(128),
            tables: top.optional("table", |field| table::tables(field, &sources))?.unwrap_or_default(),
            rate: top.optional("rate", |field| tuning::rate(field, interval))?.unwrap_or_default(),
            folder: spec.folder.clone(),
            name,
            kafka,
            sources,
            sink,
            dead_letter,
            registry,
            schedule,
        })
    })
}

pub(super) fn check_kafka_properties(
    spec: &JobSpec,
    variables: &Variables<'_>,
    check: fn(&str, &str) -> Result<()>,
) -> Result<()> {
    read(spec, variables, |top| {
        let sources = top.optional("source", Field::section)?.into_iter().flat_map(|sources| sources.fields());
        let mut owners = vec![top.clone()];
        for owner in sources.chain(top.get("sink")).chain(top.get("dead_letter")).filter(Field::is_table) {
            owners.push(owner.section()?);
        }
        for owner in owners {
            for kafka::Property { name, value, field } in kafka::properties(&owner)? {
                check(&name, &value).map_err(|error| field.locate_without_value(error))?;
            }
        }
        Ok(())
    })
}

/// `error`, shown at the deepest part of `path` that the file has.
pub(super) fn locate(spec: &JobSpec, path: &[&str], error: Error) -> Error {
    let located = read(spec, &|_| None, |top| {
        let (mut section, mut deepest) = (Some(top), None);
        for field in path.iter().map_while(|key| {
            let field = section.take()?.get(key)?;
            section = field.section().ok();
            Some(field)
        }) {
            deepest = Some(field);
        }
        Ok(deepest.map(|field| field.key_error(&error.message).message))
    });
    Error { message: located.ok().flatten().unwrap_or_else(|| error.message.clone()), ..error }
}

impl Position {
    /// Reads a position from the command line: as `start` is written, with or without its quotes.
    pub fn parse(text: &str) -> Result<Self> {
        if let Some(position) = Self::from_word(text.trim()) {
            return Ok(position);
        }
        let spec = JobSpec { file_name: "--to".to_owned(), ..JobSpec::from_text(format!("to = {text}"), ".".as_ref()) };
        let any_topic = Subscription::Pattern(regex::Regex::new("").map_err(Error::bug)?);
        read(&spec, &|_| None, |top| source::position(&top.allow(&["to"])?.require("to", "one")?, &any_topic))
            .map_err(|_| Error::bad_job(format!("`{text}` is not a position")).remedy(Self::FORMS))
    }
}

fn name(field: &Field<'_>) -> Result<String> {
    let name = field.text()?;
    if kafka::is_name(&name, MAX_NAME_LENGTH) {
        return Ok(name);
    }
    Err(field
        .error("becomes part of a topic's name, and cannot")
        .remedy(format!("use up to {MAX_NAME_LENGTH} ASCII letters, digits, `.`, `_` and `-`")))
}

fn location(field: &Field<'_>) -> Result<Location> {
    Location::parse(&field.text()?, &field.document.spec.folder)
        .map_err(|cause| Error { remedy: cause.remedy, ..field.error(format!("is not a location: {}", cause.message)) })
}

fn sources(top: &Section<'_>, around: &source::Surroundings<'_>) -> Result<BTreeMap<String, Source>> {
    let example = "a [source.NAME] section with topics = [\"TOPIC\"]";
    let field = top.require("source", example)?;
    let source = |field: Field<'_>| Ok((field.key.to_owned(), source::source(&field, around)?));
    let sources: BTreeMap<_, _> = field.section()?.fields().map(source).collect::<Result<_>>()?;
    if sources.is_empty() {
        return Err(field.key_error("the job has no source").remedy(format!("add {example}")));
    }
    Ok(sources)
}

fn registry(field: &Field<'_>) -> Result<Registry> {
    let section = field.section()?.allow(keys::REGISTRY)?;
    let url_field = section.require("url", "url = \"http://HOST:8081\"")?;
    let url = url_field.text()?;
    if !url::Url::parse(&url).is_ok_and(|url| matches!(url.scheme(), "http" | "https")) {
        return Err(url_field.error("is not an HTTP URL").remedy("write it like \"https://HOST:8081\""));
    }
    if section.get("password").is_some() {
        section.require("username", "the `username` that goes with the password")?;
    }
    Ok(Registry {
        url: Secret::new(url),
        username: section.optional("username", Field::text)?,
        password: section.optional("password", Field::scalar)?.map(Secret::new),
    })
}

/// Two sinks in one place would take each other's markers, files or columns for their own.
fn check_apart(sink: &Sink, dead_letter: &Sink, field: &Field<'_>) -> Result<()> {
    let shared = match (sink, dead_letter) {
        (Sink::Kafka(one), Sink::Kafka(other)) if one.marker_topic == other.marker_topic => "marker_topic",
        (Sink::Postgres { url, table, .. }, Sink::Postgres { url: other_url, table: other_table, .. })
            if url == other_url && table == other_table =>
        {
            "table"
        }
        (
            Sink::Files { path, .. } | Sink::Delta { path, .. },
            Sink::Files { path: other, .. } | Sink::Delta { path: other, .. },
        ) if path == other => "path",
        _ => return Ok(()),
    };
    Err(field.key_error(format!("[sink] and [dead_letter] have the same `{shared}`")).remedy("give each its own"))
}

#[cfg(test)]
mod tests;
