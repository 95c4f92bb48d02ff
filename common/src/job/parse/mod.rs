//! From a job file's text to a [`Job`]. A key is either used or refused, and every refusal shows its line.

pub(super) mod kafka;
pub(super) mod keys;
pub(super) mod outputs;
mod position;
mod source;
mod table;
mod tuning;

use std::collections::BTreeMap;
use std::time::Duration;

use outputs::Outputs;
use source::SourceScope;

use super::connectors::{Connectors, SinkScope};
use super::output_pins::OutputPins;
use super::reader::{Document, Field, Section};
use super::secret::{KafkaSettings, Secret};
use super::settings::{Dialect, Job, Locality, Mode, Order, Registry};
use super::source::Source;
use crate::{Error, OutputId, Result};

/// Leaves room in Kafka's 249 for what a marker topic's name adds.
const MAX_NAME_LENGTH: usize = 200;
const MAX_SHARDS: u32 = 32_768;

const DIALECTS: &[(&str, Dialect)] = &[("datafusion", Dialect::DataFusion), ("spark", Dialect::Spark)];
const ORDERS: &[(&str, Order)] = &[("partition", Order::Partition), ("key", Order::Key), ("none", Order::None)];

pub(super) fn job(document: Document<'_>, pins: &BTreeMap<String, String>, connectors: &dyn Connectors) -> Result<Job> {
    Document { key_groups: &keys::key_groups(connectors), ..document }.read(|top| {
        let top = top.allow(keys::TOP)?;
        let name = name(&top.require("name", "a name for the job, like name = \"revenue\"")?)?;
        let interval = top.optional("interval", Field::duration)?.unwrap_or(Duration::from_secs(1));
        let order = top.choice("order", ORDERS)?;
        let kafka = kafka::settings(&top, &KafkaSettings::default())?;
        let registry = top.optional("registry", registry)?;
        let schedule = top.optional("schedule", tuning::schedule)?.unwrap_or_default();
        let sources = sources(
            &top,
            &SourceScope {
                connectors,
                kafka: &kafka,
                has_registry: registry.is_some(),
                has_dead_letter: top.get("dead_letter").is_some(),
                has_fixed_locality: schedule.locality == Locality::Fixed,
            },
        )?;
        let has_registry = registry.is_some();
        let (output, mode) = (OutputId::Sink, Mode::Append);
        let scope = SinkScope { job_name: &name, output, other_keys: &[], kafka: &kafka, mode, order, has_registry };
        let Outputs { queries, sinks: outputs } = Outputs::read(&top, scope, &OutputPins(pins), connectors)?;
        let tables = top.optional("table", |field| table::tables(field, &sources))?.unwrap_or_default();
        let is_taken = |name: &str| sources.contains_key(name) || tables.contains_key(name);
        let views = top.optional("view", |field| outputs::views(field, is_taken))?.unwrap_or_default();
        Ok(Job {
            interval,
            checkpoint: top.require("checkpoint", &format!("checkpoint = \"checkpoints/{name}\""))?.location()?,
            order,
            dialect: top.choice("dialect", DIALECTS)?,
            python: top.optional("python", |field| field.local_path(&field.text()?))?,
            sql: outputs::all_sql(&views, &queries),
            views,
            queries,
            group: top.optional("group", Field::text)?.unwrap_or_else(|| name.clone()),
            state_ttl: top.optional("state_ttl", Field::positive_duration)?,
            shards: top.optional("shards", |shards| shards.count(1..=MAX_SHARDS))?.unwrap_or(128),
            tables,
            rate: top.optional("rate", |field| tuning::rate(field, interval))?.unwrap_or_default(),
            folder: document.folder.to_owned(),
            name,
            kafka,
            sources,
            outputs,
            registry,
            schedule,
        })
    })
}

pub(super) fn check_kafka_properties(document: Document<'_>, check: fn(&str, &str) -> Result<()>) -> Result<()> {
    document.read(|top| {
        let sources = top.optional("source", Field::section)?.into_iter().flat_map(|sources| sources.fields());
        let named = top.optional("output", Field::section)?.into_iter().flat_map(|outputs| outputs.fields());
        let outputs = ["sink", "dead_letter"].into_iter().filter_map(|key| top.get(key)).chain(named);
        let mut owners = vec![top.clone()];
        for owner in sources.chain(outputs).filter(Field::is_table) {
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
pub(super) fn locate(document: Document<'_>, path: &[&str], error: Error) -> Error {
    let located = document.read(|top| {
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

fn name(field: &Field<'_>) -> Result<String> {
    let name = field.text()?;
    if kafka::is_name(&name, MAX_NAME_LENGTH) {
        return Ok(name);
    }
    Err(field
        .error("becomes part of a topic's name, and cannot")
        .remedy(format!("use up to {MAX_NAME_LENGTH} ASCII letters, digits, `.`, `_` and `-`")))
}

fn sources(top: &Section<'_>, scope: &SourceScope<'_>) -> Result<BTreeMap<String, Source>> {
    let example = "a [source.NAME] section with topics = [\"TOPIC\"]";
    let field = top.require("source", example)?;
    let source = |field: Field<'_>| Ok((field.key.to_owned(), source::source(&field, scope)?));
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
        tape: None,
    })
}

#[cfg(test)]
mod tests;
