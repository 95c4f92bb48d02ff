//! `[source.NAME]`.

use std::collections::BTreeMap;
use std::time::Duration;

use regex::Regex;

use super::position::{per_partition, position};
use super::{kafka, keys, tuning};
use crate::Result;
use crate::job::connectors::{Connectors, EncodingScope};
use crate::job::reader::{Field, Section};
use crate::job::secret::KafkaSettings;
use crate::job::source::{
    Changes, Envelope, EpochUnit, EventTime, Metadata, OnBadRecord, OnDataLoss, OnLate, Position, Source, Subscription,
    Tombstones,
};

const METADATA: &[(&str, Metadata)] = &[
    ("topic", Metadata::Topic),
    ("partition", Metadata::Partition),
    ("offset", Metadata::Offset),
    ("timestamp", Metadata::Timestamp),
    ("timestamp_type", Metadata::TimestampType),
    ("key", Metadata::Key),
    ("headers", Metadata::Headers),
    ("change_time", Metadata::ChangeTime),
];
const ENVELOPES: &[(&str, Option<Envelope>)] = &[
    ("none", None),
    ("debezium", Some(Envelope::Debezium)),
    ("upsert", Some(Envelope::Upsert)),
    ("diff", Some(Envelope::Diff)),
];
const EPOCH_UNITS: &[(&str, EpochUnit)] =
    &[("ms", EpochUnit::Millis), ("s", EpochUnit::Seconds), ("us", EpochUnit::Micros), ("ns", EpochUnit::Nanos)];

/// What the rest of the file offers a source.
pub(super) struct SourceScope<'a> {
    pub connectors: &'a dyn Connectors,
    pub kafka: &'a KafkaSettings,
    pub has_registry: bool,
    pub has_dead_letter: bool,
    pub has_fixed_locality: bool,
}

pub(super) fn source(field: &Field<'_>, scope: &SourceScope<'_>) -> Result<Source> {
    if !field.is_table() {
        return Err(field
            .key_error("a source needs a name")
            .remedy("head it [source.NAME], with the name that SQL uses"));
    }
    let SourceScope { connectors, has_registry, .. } = *scope;
    let section = field.section()?.allow(&keys::of_source(connectors))?;
    let subscription = subscription(&section)?;
    let key = section.optional("key", |key| {
        connectors
            .encoding(&key.section()?.allow(&connectors.encoding_keys())?, EncodingScope { is_key: true, has_registry })
    })?;
    let (epoch_unit, column_units) = match section.get("epoch_unit").filter(Field::is_table) {
        Some(units) => (EpochUnit::default(), per_column(&units, &|unit| unit.choice(EPOCH_UNITS))?),
        None => (section.choice("epoch_unit", EPOCH_UNITS)?, BTreeMap::new()),
    };
    let mut metadata = section.optional("metadata", |all| all.list(|one| one.choice(METADATA)))?.unwrap_or_default();
    metadata.extend(key.as_ref().map(|_| Metadata::Key));
    metadata.sort();
    metadata.dedup();
    let mut kafka = kafka::read_client_settings(&section, scope.kafka)?;
    kafka.0.entry("isolation.level".to_owned()).or_insert_with(|| "read_committed".to_owned());
    if !scope.has_fixed_locality {
        section.refuse(&["hosts"], "has no effect here", "set locality = \"fixed\" in [schedule]")?;
    }
    let source = Source {
        name: field.key.to_owned(),
        start: section.optional("start", |start| position(start, &subscription))?.unwrap_or(Position::Earliest),
        end: section.optional("end", |end| position(end, &subscription))?,
        value: connectors.encoding(&section, EncodingScope { is_key: false, has_registry })?,
        key,
        changes: changes(&section, &metadata)?,
        metadata,
        epoch_unit,
        column_units,
        base64_scales: section
            .optional("base64_scale", |scales| per_column(scales, &|scale| Ok(scale.count(0..=76)? as i32)))?
            .unwrap_or_default(),
        event_time: event_time(&section)?,
        on_bad_record: section.choice(
            "on_bad_record",
            &[("fail", OnBadRecord::Fail), ("skip", OnBadRecord::Skip), ("dead-letter", OnBadRecord::DeadLetter)],
        )?,
        on_late: section.choice("on_late", &[("drop", OnLate::Drop), ("dead-letter", OnLate::DeadLetter)])?,
        on_data_loss: section.choice("on_data_loss", &[("fail", OnDataLoss::Fail), ("skip", OnDataLoss::Skip)])?,
        tombstones: section.choice("tombstones", &[("skip", Tombstones::Skip), ("keep", Tombstones::Keep)])?,
        max_rates: section
            .optional("max_rates", |rates| per_partition(rates, &subscription, tuning::records))?
            .unwrap_or_default(),
        hosts: section.optional("hosts", |hosts| per_partition(hosts, &subscription, Field::text))?.unwrap_or_default(),
        subscription,
        kafka,
    };
    for (key, is_dead_letter) in [
        ("on_bad_record", source.on_bad_record == OnBadRecord::DeadLetter),
        ("on_late", source.on_late == OnLate::DeadLetter),
    ] {
        if is_dead_letter && !scope.has_dead_letter {
            section.refuse(
                &[key],
                "needs somewhere to put dead letters",
                "add a [dead_letter] section, written like [sink]",
            )?;
        }
    }
    Ok(source)
}

fn changes(section: &Section<'_>, metadata: &[Metadata]) -> Result<Option<Changes>> {
    let envelope = section.choice("envelope", ENVELOPES)?;
    if envelope != Some(Envelope::Debezium) && metadata.contains(&Metadata::ChangeTime) {
        section.refuse(&["metadata"], "has \"change_time\", which only Debezium gives", "use \"timestamp\"")?;
    }
    let Some(envelope) = envelope else {
        let remedy = "set envelope = \"debezium\" or \"upsert\", or remove it";
        return section.refuse(&["primary_key"], "has no effect without `envelope`", remedy).map(|()| None);
    };
    section.refuse(&["tombstones"], "has no effect: `envelope` says what a tombstone means", "remove it")?;
    match envelope {
        Envelope::Debezium => {
            section.require("primary_key", "the table's key, like primary_key = [\"id\"]")?;
            section.refuse(&["key"], "has no effect: Debezium's key has the columns of `primary_key`", "remove it")?;
        }
        Envelope::Diff => {
            let why = "would differ between a row and the record that takes it back";
            section.refuse(&["metadata"], why, "remove it")?;
        }
        Envelope::Upsert => {}
    }
    let primary_key = section.optional("primary_key", |key| key.set(Field::text))?.unwrap_or_default();
    Ok(Some(Changes { envelope, primary_key }))
}

fn subscription(section: &Section<'_>) -> Result<Subscription> {
    match (section.get("topics"), section.get("pattern"), section.get("assign")) {
        (Some(topics), None, None) => Ok(Subscription::Topics(topics.set(kafka::read_topic)?)),
        (None, Some(pattern), None) => {
            let text = pattern.text()?;
            let whole = Regex::new(&text).and_then(|_| Regex::new(&format!("^(?:{text})$"))).map_err(|error| {
                let cause = error.to_string();
                pattern
                    .error(format!("is not a regular expression: {}", cause.lines().last().unwrap_or_default()))
                    .remedy("write one that matches whole names, like 'orders\\..*'")
            })?;
            Ok(Subscription::Pattern(whole))
        }
        (None, None, Some(assign)) => {
            let topic = |topic: Field<'_>| {
                let partitions = topic.set(|partition| Ok(partition.count(0..=i32::MAX as u32)? as i32))?;
                Ok((kafka::checked_topic(topic.key.to_owned(), &topic)?, partitions))
            };
            let topics: BTreeMap<_, _> = assign.section()?.fields().map(topic).collect::<Result<_>>()?;
            if topics.is_empty() {
                return Err(assign.error("names no topic").remedy("write it like { orders = [0, 1] }"));
            }
            Ok(Subscription::Assign(topics))
        }
        _ => Err(section
            .error("a source needs exactly one of `topics`, `pattern` and `assign`")
            .remedy("write one, like topics = [\"orders\"]")),
    }
}

/// `{ column = value }`. A member of a STRUCT is `a.b`, in quotes or not.
fn per_column<'a, T>(field: &Field<'a>, read: &impl Fn(&Field<'a>) -> Result<T>) -> Result<BTreeMap<String, T>> {
    if !field.is_table() {
        return Err(field.error("must name its columns").remedy("write it like { price = 2 }"));
    }
    let mut columns = BTreeMap::new();
    for column in field.section()?.fields() {
        if column.is_table() {
            let members = per_column(&column, read)?.into_iter();
            columns.extend(members.map(|(member, value)| (format!("{}.{member}", column.key), value)));
        } else {
            columns.insert(column.key.to_owned(), read(&column)?);
        }
    }
    Ok(columns)
}

fn event_time(section: &Section<'_>) -> Result<Option<EventTime>> {
    let Some(column) = section.optional("event_time", Field::text)? else {
        let keys = ["lateness", "idle_after", "max_future", "follow_clock", "max_drift", "on_late"];
        section.refuse(&keys, "has no effect without `event_time`", "add event_time = \"COLUMN\", or remove it")?;
        return Ok(None);
    };
    Ok(Some(EventTime {
        column,
        lateness: section.optional("lateness", Field::duration)?.unwrap_or_default(),
        idle_after: section.optional("idle_after", Field::duration)?.unwrap_or(Duration::from_secs(60)),
        max_future: section.optional("max_future", Field::duration)?.unwrap_or(Duration::from_secs(3600)),
        follow_clock: section.optional("follow_clock", Field::duration)?,
        max_drift: section.optional("max_drift", Field::duration)?,
    }))
}
