//! A lane's dead letters, each committed once however often the lane runs.
//!
//! Their marker lists what they are for. A rerun reads it first, leaves those records and rows out, and commits only
//! further letters, under a marker that lists them all.

use std::collections::HashMap;

use arrow::array::RecordBatch;
use arrow::util::display::array_value_to_string;
use tranche_common::{Error, LaneOrder, LaneReport, Lettered, LetteredOffsets, Offset, OffsetSet, Partition, Result};
use tranche_connectors::dead_letter::DeadLetters;
use tranche_connectors::sink::{Origin, RejectedRow};
use tranche_kafka::Chunk;
use xxhash_rust::xxh3::xxh3_64;

use super::origin::Input;
use super::transaction::Transaction;

const BYTES_TO_WRITE: usize = 1 << 20;
/// A marker must fit in a Kafka record of the default size.
const MAX_LIST_BYTES: usize = 512 << 10;
const RUNS_NAMED: usize = 100;

#[derive(Default)]
pub struct Letters<'a> {
    /// Absent if the job has no such sink, or a settled batch has committed this lane's letters without listing them.
    sink: Option<Transaction<'a>>,
    /// Likewise for some tasks, by their sequences.
    unlisted_tasks: &'a [u32],
    /// Committed by earlier attempts and settled batches. Its rows are moved to the next field.
    earlier: Lettered,
    /// Those that this attempt has yet to meet, each with its number of repeats.
    earlier_rows: HashMap<u64, usize>,
    /// The marker that an earlier attempt at this batch left.
    found: LaneReport,
    /// What this batch's marker is to list.
    listed: Lettered,
    unwritten: DeadLetters,
    count: u64,
}

impl<'a> Letters<'a> {
    pub fn new(sink: Option<Transaction<'a>>, order: &'a LaneOrder) -> Self {
        let sink = sink.filter(|_| !order.has_committed_letters);
        let mut letters = Self { sink, unlisted_tasks: &order.dead_lettered, ..Self::default() };
        letters.note_earlier(&order.lettered);
        letters
    }

    /// For a rerun, before its first record. A first attempt opens the sink only once it has a letter.
    pub async fn recall(&mut self) -> Result<()> {
        let Some(sink) = &mut self.sink else { return Ok(()) };
        self.found = sink.open().await.map_err(in_dead_letter_sink)?.unwrap_or_default();
        if self.found.is_sealed {
            return Err(Error::fenced("a driver has settled the batch"));
        }
        if let Some(lettered) = self.found.lettered.clone() {
            self.note_earlier(&lettered);
            self.listed = lettered;
        }
        Ok(())
    }

    /// The bad records of `partition` that have a letter already.
    pub fn earlier_records(&self, partition: &Partition) -> Option<&OffsetSet> {
        self.earlier.records.get(partition).map(|offsets| &offsets.bad)
    }

    pub fn has_record(&self, partition: &Partition, offset: Offset) -> bool {
        self.earlier_records(partition).is_some_and(|offsets| offsets.contains(offset))
    }

    pub fn has_earlier_rows(&self) -> bool {
        !self.earlier_rows.is_empty()
    }

    /// Whether a row of this JSON, or that failed for this reason, has a letter already. Each letter answers once.
    pub fn claim_row(&mut self, name: &[u8]) -> bool {
        self.earlier_rows.get_mut(&xxh3_64(name)).filter(|left| **left > 0).map(|left| *left -= 1).is_some()
    }

    /// `record` is an index into the chunk.
    pub fn add_bad(&mut self, input: &Input<'_>, record: u32, reason: &str) {
        let (partition, offset) = (&input.task.partition, input.chunk.records[record as usize].offset);
        if !self.has_record(partition, offset) && !self.unlisted_tasks.contains(&input.task.sequence) {
            self.listed.of_partition(partition).bad.insert(offset);
            self.unwritten.push(partition, input.chunk, record, reason);
        }
    }

    /// `chunk` holds the one record. `input` is absent after a shuffle.
    pub fn add_late(&mut self, partition: &Partition, chunk: &Chunk, input: Option<&Input<'_>>) {
        let offset = chunk.records[0].offset;
        // Several events of one record may be late.
        let lists_it = |list: &Lettered| list.records.get(partition).is_some_and(|it| it.late.contains(offset));
        let has_letter = lists_it(&self.earlier) || lists_it(&self.listed);
        if !has_letter && input.is_none_or(|input| !self.unlisted_tasks.contains(&input.task.sequence)) {
            self.listed.of_partition(partition).late.insert(offset);
            self.unwritten.push(partition, chunk, 0, "late: the watermark had passed its event time");
        }
    }

    /// A row after a shuffle, with its JSON if it has any.
    pub fn add_row(&mut self, source: &str, json: Option<&[u8]>, reason: &str) {
        self.listed.rows.push(xxh3_64(json.unwrap_or(reason.as_bytes())));
        self.unwritten.push_origin(source, None, json, reason);
    }

    pub async fn write_if_many(&mut self) -> Result<()> {
        if self.unwritten.bytes() >= BYTES_TO_WRITE { self.write().await } else { Ok(()) }
    }

    pub async fn write(&mut self) -> Result<()> {
        if self.unwritten.is_empty() {
            return Ok(());
        }
        let letters = self.unwritten.finish();
        self.count += letters.num_rows() as u64;
        let Some(sink) = &mut self.sink else { return Ok(()) };
        if !sink.is_open() && sink.open().await.map_err(in_dead_letter_sink)?.is_some() {
            return Err(Error::fenced("a later attempt has committed the lane's dead letters"));
        }
        if !sink.has_begun() {
            sink.begin().await.map_err(in_dead_letter_sink)?;
        }
        let refused = sink.write(&letters, Origin::Mixed).await.map_err(in_dead_letter_sink)?;
        refused.first().map_or(Ok(()), |refused| Err(refused_letter(&letters, refused)))
    }

    pub fn has_written(&self) -> bool {
        self.sink.as_ref().is_some_and(Transaction::has_begun)
    }

    /// Makes what was written durable, and counts it in `report`. Returns a warning if an earlier attempt's are in doubt.
    pub async fn commit(&mut self, report: &mut LaneReport) -> Result<Option<String>> {
        report.dead_letter_rows = self.found.dead_letter_rows + self.count;
        let Some(sink) = &mut self.sink else { return Ok(None) };
        let is_unlisted = self.found.dead_letter_rows > 0 && self.found.lettered.is_none();
        let warning = is_unlisted.then(|| {
            "a retry rejected other records than an attempt whose dead letters were not listed, so some letters may \
             be repeated, or be for records that are in the output"
                .to_owned()
        });
        if !sink.has_begun() {
            sink.keep_warm();
            return Ok(warning);
        }
        self.listed.rows.sort_unstable();
        let list = serde_json::to_vec(&self.listed).map_err(Error::bug)?;
        let digest = xxh3_64(&list);
        if is_unlisted
            && self.found.lettered_digest.map_or(self.found.dead_letter_rows == self.count, |it| it == digest)
        {
            report.dead_letter_rows = self.count;
            sink.abort().await;
            return Ok(self.found.lettered_digest.is_none().then(|| taken_as_written(&self.listed)));
        }
        let mut marker = LaneReport { dead_letter_rows: report.dead_letter_rows, ..LaneReport::default() };
        if list.len() <= MAX_LIST_BYTES {
            marker.lettered = Some(std::mem::take(&mut self.listed));
        } else {
            marker.lettered_digest = Some(digest);
        }
        report.staged_dead_letters = sink.commit(marker).await.map_err(in_dead_letter_sink)?;
        Ok(warning)
    }

    pub async fn abort(&mut self) {
        if let Some(sink) = &mut self.sink {
            sink.abort().await;
        }
    }

    fn note_earlier(&mut self, lettered: &Lettered) {
        self.earlier.extend(lettered);
        self.earlier.rows.drain(..).for_each(|row| *self.earlier_rows.entry(row).or_default() += 1);
    }
}

/// 0.1.0 stored only how many letters a lane had, so the records are named for the user to compare.
fn taken_as_written(listed: &Lettered) -> String {
    let of_partition = |(partition, offsets): (&Partition, &LetteredOffsets)| {
        let runs = offsets.bad.runs().chain(offsets.late.runs()).take(RUNS_NAMED);
        format!("{partition} at {}", Vec::from_iter(runs.map(|(from, until)| format!("[{from}, {until})"))).join(" "))
    };
    let rows = (!listed.rows.is_empty()).then(|| format!("{} rows after a shuffle", listed.rows.len()));
    format!(
        "0.1.0 committed as many dead letters for the unfinished batch as this release makes, so they are taken to be \
         for the same records; check that [dead_letter] has them: {}",
        Vec::from_iter(listed.records.iter().map(of_partition).chain(rows)).join("; ")
    )
}

fn in_dead_letter_sink(error: Error) -> Error {
    error.context("[dead_letter]")
}

/// Dropping the letter would lose the record in silence.
fn refused_letter(letters: &RecordBatch, RejectedRow { row, reason }: &RejectedRow) -> Error {
    let [topic, partition, offset] = ["topic", "partition", "offset"].map(|name| {
        letters.column_by_name(name).and_then(|column| array_value_to_string(column, *row).ok()).unwrap_or_default()
    });
    Error::bad_record(format!("[dead_letter] rejects topic {topic} partition {partition} offset {offset}: {reason}"))
        .remedy("raise that sink's limits, choose another [dead_letter], or set on_bad_record = \"skip\"")
}
