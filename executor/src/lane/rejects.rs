//! Bad and late records: `on_bad_record`, `on_late`, and the dead letters that they make.

use arrow::array::RecordBatch;
use arrow::util::display::array_value_to_string;
use tranche_common::job::{Job, OnBadRecord};
use tranche_common::{BadRecordSample, Error, LaneReport, Result};
use tranche_connectors::dead_letter::DeadLetters;
use tranche_connectors::sink::{Origin, RejectedRow};

use super::origin::{self, Input};
use super::transaction::Transaction;

const SAMPLES: usize = 5;
const LETTER_BYTES_TO_WRITE: usize = 1 << 20;
const REMEDY: &str =
    "set on_bad_record = \"skip\" or \"dead-letter\" in the job's [source], or change its schema or SQL";

pub struct Rejects<'a> {
    job: &'a Job,
    /// Opened only by an attempt that has a letter. Absent if the job has no such sink, or an earlier attempt has
    /// committed this lane's letters.
    sink: Option<Transaction<'a>>,
    /// The sequences of the tasks whose letters a settled batch has committed.
    already_lettered: &'a [u32],
    /// The bad records of the chunk at hand, each with its reason. One record may be here several times.
    suspects: Vec<(u32, String)>,
    letters: DeadLetters,
    letter_count: u64,
    bad_count: u64,
    late_count: u64,
    pub samples: Vec<BadRecordSample>,
}

impl<'a> Rejects<'a> {
    pub fn new(job: &'a Job, sink: Option<Transaction<'a>>, already_lettered: &'a [u32]) -> Self {
        let (suspects, letters, samples) = Default::default();
        Self { job, sink, already_lettered, suspects, letters, letter_count: 0, bad_count: 0, late_count: 0, samples }
    }

    /// `record` is an index into the chunk. [`Self::end_chunk`] must follow.
    pub fn bad_record(&mut self, input: &Input<'_>, record: u32, reason: String) -> Result<()> {
        if input.source.on_bad_record == OnBadRecord::Fail {
            let (partition, offset) = (&input.task.partition, input.chunk.records[record as usize].offset);
            return Err(
                Error::bad_record(format!("bad record at {partition} offset {offset}: {reason}")).remedy(REMEDY)
            );
        }
        self.suspects.push((record, reason));
        Ok(())
    }

    /// Counts each bad record of the chunk once, and makes its letter, in offset order.
    pub fn end_chunk(&mut self, input: &Input<'_>) {
        let makes_letters = input.source.on_bad_record == OnBadRecord::DeadLetter && self.makes_letters(Some(input));
        self.suspects.sort_by_key(|&(record, _)| record);
        self.suspects.dedup_by_key(|&mut (record, _)| record);
        self.bad_count += self.suspects.len() as u64;
        for (record, reason) in self.suspects.drain(..) {
            if makes_letters {
                self.letters.push(&input.task.partition, input.chunk, record, &reason);
            }
            if self.samples.len() < SAMPLES {
                let origin = (input.task.partition.clone(), input.chunk.records[record as usize].offset);
                self.samples.push(BadRecordSample { origin: Some(origin), reason });
            }
        }
    }

    /// A row after a shuffle comes from no one record, or even one source, so the strictest source decides.
    pub fn bad_row(&mut self, row: Option<&[u8]>, reason: String) -> Result<()> {
        let source_with = |policy| self.job.sources.values().find(|source| source.on_bad_record == policy);
        if source_with(OnBadRecord::Fail).is_some() {
            return Err(Error::bad_record(format!("bad row after a shuffle: {reason}")).remedy(REMEDY));
        }
        if let Some(source) = source_with(OnBadRecord::DeadLetter) {
            self.letters.push_origin(&source.name, None, row, &reason);
        }
        self.bad_count += 1;
        if self.samples.len() < SAMPLES {
            self.samples.push(BadRecordSample { origin: None, reason });
        }
        Ok(())
    }

    pub fn late(&mut self, count: u64, origins: Vec<Vec<u8>>, input: Option<&Input<'_>>) -> Result<()> {
        self.late_count += count;
        if self.makes_letters(input) {
            for packed in origins {
                let (partition, chunk) =
                    origin::unpack(packed).ok_or_else(|| Error::bug("a late row's origin is cut"))?;
                self.letters.push(&partition, &chunk, 0, "late: the watermark had passed its event time");
            }
        }
        Ok(())
    }

    pub async fn write_if_many(&mut self) -> Result<()> {
        if self.letters.bytes() >= LETTER_BYTES_TO_WRITE { self.write().await } else { Ok(()) }
    }

    /// Makes the letters durable, and adds the counts to `report`.
    pub async fn commit(&mut self, report: &mut LaneReport) -> Result<()> {
        self.write().await?;
        (report.bad_rows, report.late_rows, report.dead_letter_rows) =
            (self.bad_count, self.late_count, self.letter_count);
        if let Some(sink) = self.sink.as_mut().filter(|sink| sink.has_begun()) {
            let letters = LaneReport { dead_letter_rows: self.letter_count, ..LaneReport::default() };
            report.staged_dead_letters = sink.commit(letters).await.map_err(in_dead_letter_sink)?;
        }
        Ok(())
    }

    pub async fn abort(&mut self) {
        if let Some(sink) = &mut self.sink {
            sink.abort().await;
        }
    }

    fn makes_letters(&self, input: Option<&Input<'_>>) -> bool {
        input.is_none_or(|input| !self.already_lettered.contains(&input.task.sequence))
    }

    async fn write(&mut self) -> Result<()> {
        if self.letters.is_empty() {
            return Ok(());
        }
        let letters = self.letters.finish();
        self.letter_count += letters.num_rows() as u64;
        let Some(sink) = &mut self.sink else { return Ok(()) };
        if !sink.has_begun() {
            if sink.open().await.map_err(in_dead_letter_sink)?.is_some() {
                self.sink = None;
                return Ok(());
            }
            sink.begin().await.map_err(in_dead_letter_sink)?;
        }
        let refused = sink.write(&letters, Origin::Mixed).await.map_err(in_dead_letter_sink)?;
        refused.first().map_or(Ok(()), |refused| Err(refused_letter(&letters, refused)))
    }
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
