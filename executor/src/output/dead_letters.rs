//! A lane's dead letters, each committed once however often the lane runs.
//!
//! Their marker lists the records and rows that they are for. A rerun reads the marker first, leaves those out, and
//! commits only further letters, under a marker that lists them all. Staged letters have no marker, so those of the
//! lane's results name their files and hold the list.

use std::collections::HashMap;

use arrow::array::RecordBatch;
use arrow::util::display::array_value_to_string;
use tranche_common::{
    Error, LaneOrder, LaneReport, Listing, Offset, OffsetSet, OutputId, OutputReport, Partition, RejectedOffsets,
    Rejections, Result, SinkKind,
};
use tranche_connectors::dead_letter::DeadLetters;
use tranche_connectors::sink::{Origin, RejectedRow};
use tranche_kafka::Chunk;
use xxhash_rust::xxh3::{xxh3_64, xxh3_64_with_seed};

use super::transaction::Transaction;
use crate::source_chunk::SourceChunk;

const BYTES_TO_WRITE: usize = 1 << 20;
/// A marker must fit in a Kafka record of the default size.
const MAX_LIST_BYTES: usize = 512 << 10;
const RUNS_NAMED: usize = 100;

/// What a marker lists a row by. Markers hold these, so they must not change.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct RowHash(u64);

impl RowHash {
    /// Of a row's JSON, or else of why it failed. `refused_by` is present if the job has other outputs.
    pub fn of(text: &[u8], refused_by: Option<OutputId>) -> Self {
        Self(xxh3_64_with_seed(text, refused_by.map_or(0, |output| xxh3_64(String::from(output).as_bytes()))))
    }

    /// Of all the rows that a record gives one of several outputs. `record` is an index into the chunk.
    pub fn of_record(input: &SourceChunk<'_>, record: u32, refused_by: OutputId) -> Self {
        let (Partition { source, topic, index }, offset) =
            (&input.task.partition, input.chunk.records[record as usize].offset);
        Self::of(format!("{source} {topic} {index} {offset}").as_bytes(), Some(refused_by))
    }
}

/// The default has no output, and drops its letters.
#[derive(Default)]
pub struct DeadLetterWriter<'a> {
    output: Option<OutputId>,
    /// Absent if the job gives the output no sink, or a settled batch has committed this lane's letters with no list.
    sink: Option<Transaction<'a>>,
    /// The sequences of the tasks whose letters a settled batch has committed with no list.
    unlisted_tasks: &'a [u32],
    /// The records that earlier attempts and settled batches have rejected. Their rows are in `earlier_rows`.
    earlier: Rejections,
    /// The rows rejected earlier that this attempt has yet to meet, each with its number of repeats.
    earlier_rows: HashMap<u64, usize>,
    /// From the marker that an earlier attempt at this batch left. Once this one has committed, it has the new listing.
    found: OutputReport,
    /// What this batch's marker is to list.
    listed: Rejections,
    unwritten: DeadLetters,
    /// The letters that this attempt has made.
    count: u64,
}

impl<'a> DeadLetterWriter<'a> {
    pub fn new(output: OutputId, sink: Option<Transaction<'a>>, order: &'a LaneOrder) -> Self {
        let mut writer = Self { output: Some(output), sink, ..Self::default() };
        if let Some(ahead) = order.committed_ahead.get(&output) {
            writer.sink.take_if(|_| ahead.is_whole_lane);
            writer.unlisted_tasks = &ahead.tasks;
            writer.note_earlier(&ahead.rejections);
        }
        writer
    }

    /// An attempt that another may have gone before reads the marker first. Any other opens the sink only for a letter.
    /// `in_results` is what the markers of its results say of the letters.
    pub async fn read_marker(&mut self, in_results: OutputReport) -> Result<()> {
        let Some(sink) = &mut self.sink else { return Ok(()) };
        let stored = sink.open().await.map_err(in_dead_letter_sink)?.unwrap_or_default();
        self.found = if sink.kind() == SinkKind::Staged { in_results } else { stored.output(sink.output()).clone() };
        match self.found.listing.clone() {
            Some(Listing::Sealed(_)) => return Err(Error::fenced("a driver has settled the batch")),
            Some(Listing::Open(rejections)) => {
                self.note_earlier(&rejections);
                self.listed = rejections;
            }
            Some(Listing::Digest(_)) | None => {}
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

    /// Whether the row has a letter already. Each letter answers once.
    pub fn claim_row(&mut self, row: RowHash) -> bool {
        self.earlier_rows.get_mut(&row.0).filter(|left| **left > 0).map(|left| *left -= 1).is_some()
    }

    /// Whether an earlier attempt has made a letter of this refusal.
    pub fn has_refusal(&self, refusal: RowHash) -> bool {
        self.earlier_rows.contains_key(&refusal.0)
    }

    /// A record that one output has refused, and the others may take. `record` is an index into the chunk.
    pub fn add_refusal(&mut self, refusal: RowHash, input: &SourceChunk<'_>, record: u32, reason: &str) {
        if !self.unlisted_tasks.contains(&input.task.sequence) {
            self.listed.rows.push(refusal.0);
            self.unwritten.push(&input.task.partition, input.chunk, record, reason);
        }
    }

    /// `record` is an index into the chunk.
    pub fn add_bad(&mut self, input: &SourceChunk<'_>, record: u32, reason: &str) {
        let (partition, offset) = (&input.task.partition, input.chunk.records[record as usize].offset);
        if !self.has_record(partition, offset) && !self.unlisted_tasks.contains(&input.task.sequence) {
            self.listed.of_partition(partition).bad.insert(offset);
            self.unwritten.push(partition, input.chunk, record, reason);
        }
    }

    /// `chunk` holds the one record. `input` is absent after a shuffle.
    pub fn add_late(&mut self, partition: &Partition, chunk: &Chunk, input: Option<&SourceChunk<'_>>) {
        let offset = chunk.records[0].offset;
        // Several events of one record may be late.
        let is_listed_in =
            |list: &Rejections| list.records.get(partition).is_some_and(|offsets| offsets.late.contains(offset));
        let has_letter = is_listed_in(&self.earlier) || is_listed_in(&self.listed);
        if !has_letter && input.is_none_or(|input| !self.unlisted_tasks.contains(&input.task.sequence)) {
            self.listed.of_partition(partition).late.insert(offset);
            self.unwritten.push(partition, chunk, 0, "late: the watermark had passed its event time");
        }
    }

    /// A row after a shuffle, with its JSON if it has any.
    pub fn add_row(&mut self, row: RowHash, source: &str, json: Option<&[u8]>, reason: &str) {
        self.listed.rows.push(row.0);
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

    /// Makes the written letters durable, and counts them in `report`. Returns a warning if an earlier attempt's
    /// letters are in doubt.
    pub async fn commit(&mut self, report: &mut LaneReport) -> Result<Option<String>> {
        let Some(output) = self.output else { return Ok(None) };
        let rows = self.found.rows + self.count;
        let earlier_files = self.found.staged.clone();
        report.set_output(output, OutputReport { staged: earlier_files.clone(), ..OutputReport::of_rows(rows) });
        let Some(sink) = &mut self.sink else { return Ok(None) };
        let is_unlisted = self.found.rows > 0 && self.found.rejections().is_none();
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
        let found_digest = if let Some(Listing::Digest(found)) = self.found.listing { Some(found) } else { None };
        if is_unlisted && found_digest.map_or(self.found.rows == self.count, |found| found == digest) {
            report.set_output(output, OutputReport { staged: earlier_files, ..OutputReport::of_rows(self.count) });
            sink.abort().await;
            return Ok(found_digest.is_none().then(|| same_count_warning(&self.listed)));
        }
        let listing = if list.len() <= MAX_LIST_BYTES {
            Listing::Open(std::mem::take(&mut self.listed))
        } else {
            Listing::Digest(digest)
        };
        let in_marker = OutputReport { listing: Some(listing.clone()), ..OutputReport::of_rows(rows) };
        let marker = LaneReport::default().with_output(output, in_marker);
        let staged = [earlier_files, sink.commit(marker).await.map_err(in_dead_letter_sink)?].concat();
        self.found.listing = Some(listing);
        report.set_output(output, OutputReport { staged, ..OutputReport::of_rows(rows) });
        Ok(warning)
    }

    /// What the committed letters are for, if they are staged.
    pub fn staged_listing(&self) -> Option<Listing> {
        self.sink.as_ref().filter(|sink| sink.kind() == SinkKind::Staged).and(self.found.listing.clone())
    }

    pub async fn abort(&mut self) {
        if let Some(sink) = &mut self.sink {
            sink.abort().await;
        }
    }

    fn note_earlier(&mut self, rejections: &Rejections) {
        self.earlier.extend(rejections);
        self.earlier.rows.drain(..).for_each(|row| *self.earlier_rows.entry(row).or_default() += 1);
    }
}

/// 0.1.0 stored only how many letters a lane had, so the records are named for the user to compare.
fn same_count_warning(listed: &Rejections) -> String {
    let of_partition = |(partition, offsets): (&Partition, &RejectedOffsets)| {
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
