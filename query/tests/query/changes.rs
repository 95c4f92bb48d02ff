//! Tables that change, the records that tell of it, and what a sink makes of a changelog.

use std::collections::BTreeMap;
use std::sync::Arc;

use arrow::datatypes::{DataType, Field, Schema};
use rand::RngExt;
use rand::seq::IndexedRandom;
use rand_chacha::ChaCha8Rng as Dice;
use tranche_common::change;
use tranche_common::job::{Changes, Envelope, Mode};
use tranche_query::QueryInput;

use crate::data::{Change, Event, SECOND, input};

/// A job in `changelog` mode whose sources `t` and `u` have these envelopes.
pub fn changing(sql: &str, envelopes: [Option<Envelope>; 2], sink_key: &[&str]) -> QueryInput {
    let mut input = input(Mode::Changelog, sql);
    input.sink_key = sink_key.iter().map(|&name| name.to_owned()).collect();
    for (source, envelope) in input.sources.iter_mut().zip(envelopes) {
        source.event_time = None;
        let Some(envelope) = envelope else { continue };
        let (flag, number) = (|name| (name, DataType::Boolean), |name| (name, DataType::Int64));
        let time = (change::TIME, source.schema.field(3).data_type().clone());
        let shared = [flag(change::IS_DELETE), number(change::OFFSET), time];
        let hidden = match envelope {
            Envelope::Diff => vec![number(change::DIFF)],
            Envelope::Upsert => [&shared[..], &[(change::KAFKA_KEY, DataType::Binary)]].concat(),
            Envelope::Debezium => {
                [shared, [flag(change::IS_CREATE), number(change::POSITION), number(change::TRANSACTION)]].concat()
            }
        };
        let hidden = hidden.into_iter().map(|(name, data_type)| Arc::new(Field::new(name, data_type, true)));
        source.schema = Arc::new(Schema::new(Vec::from_iter(source.schema.fields().iter().cloned().chain(hidden))));
        source.changes = Some(Changes { envelope, primary_key: vec!["id".to_owned()] });
    }
    input
}

pub fn deleted(row: &Event) -> Event {
    Event { change: Change { is_delete: true, ..row.change }, ..row.clone() }
}

/// The tables `t` and `u`. One with no envelope only grows.
pub struct Database {
    envelopes: [Option<Envelope>; 2],
    rows: BTreeMap<(usize, i64), Event>,
    ids: i64,
    records: Vec<Event>,
}

impl Database {
    pub fn new(envelopes: [Option<Envelope>; 2], ids: i64) -> Self {
        Self { envelopes, rows: BTreeMap::new(), ids, records: Vec::new() }
    }

    pub fn rows(&self) -> Vec<Event> {
        self.rows.values().cloned().collect()
    }

    /// Makes `count` changes, and gives their records.
    pub fn change(&mut self, count: usize, dice: &mut Dice) -> Vec<Event> {
        let (first, deletes) = (self.records.len(), *[1, 3, 3, 10].choose(dice).unwrap());
        for _ in 0..count {
            let source = usize::from(dice.random_ratio(1, 3));
            let envelope = self.envelopes[source];
            let id = if envelope.is_some() { dice.random_range(0..self.ids) } else { self.records.len() as i64 };
            let new = (envelope.is_none() || !dice.random_ratio(deletes, 10)).then(|| random_row(source, id, dice));
            let old = match &new {
                Some(new) => self.rows.insert((source, id), new.clone()),
                None => self.rows.remove(&(source, id)),
            };
            match (envelope, new) {
                (Some(Envelope::Diff) | None, new) => self.records.extend(old.iter().map(deleted).chain(new)),
                (_, Some(new)) => self.records.push(new),
                (_, None) => self.records.push(deleted(&Event { k: None, v: None, ..random_row(source, id, dice) })),
            }
        }
        // Debezium starts again from its last stored position.
        let again = &self.records[self.records.len().saturating_sub(dice.random_range(0..40))..];
        let repeats = |of: &&Event| self.envelopes[of.source] == Some(Envelope::Debezium) && count.is_multiple_of(4);
        self.records.extend(Vec::from_iter(again.iter().filter(repeats).cloned()));
        self.records[first..].to_vec()
    }
}

fn random_row(source: usize, id: i64, dice: &mut Dice) -> Event {
    let keys = [None, Some(""), Some("a"), Some("a"), Some("b"), Some("longer than twelve bytes")];
    Event {
        id,
        k: keys.choose(dice).unwrap().map(str::to_owned),
        v: dice.random_ratio(9, 10).then(|| dice.random_range(-4..6)),
        ts: dice.random_range(0..20) * SECOND,
        source,
        partition: id as u32 % 3,
        ..Event::default()
    }
}

/// What a sink holds. It fails on output that is not netted.
#[derive(Default)]
pub struct Sink {
    /// The places of the key's columns.
    key: Vec<usize>,
    /// By key, or else by the whole row: the row, and how often it is there.
    rows: BTreeMap<String, (String, i64)>,
}

impl Sink {
    pub fn with_key(key: &[usize]) -> Self {
        Self { key: key.to_vec(), ..Self::default() }
    }

    pub fn take(&mut self, batch: &[String]) -> Result<(), String> {
        let mut signs = BTreeMap::new();
        for line in batch {
            let (row, last) = line.rsplit_once('|').unwrap();
            let values: Vec<&str> = row.split('|').collect();
            let (key, is_right) = if self.key.is_empty() {
                let (_, count) = self.rows.entry(row.to_owned()).or_insert((row.to_owned(), 0));
                *count += last.parse::<i64>().unwrap();
                (row.to_owned(), *count >= 0 && ["1", "-1"].contains(&last))
            } else {
                let key = self.key.iter().map(|&place| values[place]).collect::<Vec<_>>().join("|");
                let old = match last {
                    "true" => self.rows.remove(&key),
                    _ => self.rows.insert(key.clone(), (row.to_owned(), 1)),
                };
                let is_news = if last == "true" { old.is_some() } else { old.is_none_or(|(old, _)| old != row) };
                (key.clone(), is_news && !signs.contains_key(&key))
            };
            if !is_right || signs.insert(key, last).is_some_and(|other| other != last) {
                return Err(format!("{line} should not be in {batch:?}"));
            }
        }
        Ok(())
    }

    /// Sorted.
    pub fn rows(&self) -> Vec<String> {
        let repeated = self.rows.values().flat_map(|(row, count)| std::iter::repeat_n(row.clone(), *count as usize));
        crate::data::sorted(repeated.collect())
    }
}
