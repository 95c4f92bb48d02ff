//! A source's records in a text file, one a line: what `tranche test` reads and `tranche preview --save` writes.

mod line;
mod readable;
mod save;

use std::collections::{BTreeMap, BTreeSet};

use tranche_common::job::{Metadata, RegistryAnswers, Source, Subscription};
use tranche_common::{Error, Offset, Partition, Result, Timestamp};
use tranche_kafka::Chunk;

use self::line::{Line, Written};
pub use self::save::save;

pub struct Sample {
    /// In the order of the file.
    pub records: Vec<SampleRecord>,
    /// What the registry said when the records were saved.
    pub answers: Option<RegistryAnswers>,
    pub warnings: BTreeSet<String>,
}

pub struct SampleRecord {
    /// From 1.
    pub line: usize,
    pub partition: Partition,
    pub offset: Offset,
    /// Absent unless the line gives one. Kafka writes -1 for a record that has none.
    pub timestamp_ms: Option<i64>,
    is_log_append_time: bool,
    key: Option<Written>,
    value: Option<Written>,
    headers: Vec<(String, Option<Vec<u8>>)>,
}

impl Sample {
    /// Blank lines are passed over.
    pub fn parse(text: &str, source: &Source) -> Result<Self> {
        let mut sample = Self { records: Vec::new(), answers: None, warnings: BTreeSet::new() };
        let first = Partition { source: source.name.as_str().into(), topic: first_topic(source).into(), index: 0 };
        let mut next_offsets = BTreeMap::new();
        for (number, text) in (1..).zip(text.lines()).filter(|(_, text)| !text.trim().is_empty()) {
            let added = sample.add(Line::new(text, number), source, &first, &mut next_offsets);
            added.map_err(|error| error.context(format_args!("line {number}")))?;
        }
        Ok(sample)
    }

    fn add(
        &mut self,
        line: Line<'_>,
        source: &Source,
        first: &Partition,
        next_offsets: &mut BTreeMap<Partition, Offset>,
    ) -> Result<()> {
        if let Some(answers) = line.answers()? {
            self.answers.get_or_insert_default().extend(answers);
            return Ok(());
        }
        let read = [(Metadata::Key, "_key"), (Metadata::Headers, "_headers"), (Metadata::Timestamp, "_timestamp")];
        for (_, name) in read.iter().filter(|(part, name)| source.metadata.contains(part) && line.has_loose(name)) {
            self.warnings.insert(format!("`{name}` is not the record's unless the line has its value under `_value`"));
        }
        let partition = line.partition(first)?;
        let next = next_offsets.entry(partition.clone()).or_insert(Offset(0));
        let offset = line.offset()?.unwrap_or(*next);
        if offset < *next {
            return Err(Error::bad_job(format!("`_offset` is {offset}, and must be at least {next} in {partition}"))
                .remedy("keep each partition's lines in the order of their offsets, or leave `_offset` out"));
        }
        *next = Offset(offset.0.saturating_add(1));
        self.records.push(line.record(partition, offset)?);
        Ok(())
    }
}

impl SampleRecord {
    /// `now` is the timestamp of a record whose line gives none.
    pub fn push_to(&self, chunk: &mut Chunk, now: Timestamp) {
        let [key, value] = [&self.key, &self.value].map(|part| part.as_ref().map(|part| &part.bytes[..]));
        let headers = self.headers.iter().map(|(name, value)| (name.as_bytes(), value.as_deref()));
        let record = chunk.push(self.offset, self.timestamp_ms.unwrap_or(now.millis()), key, value, headers);
        record.is_log_append_time = self.is_log_append_time;
    }
}

/// A pattern names no topic, so the source's name stands in.
fn first_topic(source: &Source) -> &str {
    let listed = match &source.subscription {
        Subscription::Topics(topics) => topics.first(),
        Subscription::Assign(topics) => topics.keys().next(),
        Subscription::Pattern(_) => None,
    };
    listed.unwrap_or(&source.name)
}
