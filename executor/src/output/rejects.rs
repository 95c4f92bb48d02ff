//! Bad and late records: what `on_bad_record` and `on_late` make of them, and their count.

use arrow::array::BooleanArray;
use arrow::compute::filter_record_batch;
use tranche_common::job::{Job, OnBadRecord};
use tranche_common::{BadRecordSample, Error, OutputId, Partition, Result};
use tranche_connectors::{BadRecord, Decoded};
use tranche_kafka::Chunk;

use super::dead_letters::{DeadLetterWriter, RowHash};
use crate::remedies::BAD_RECORD;
use crate::source_chunk::{self, SourceChunk};

const SAMPLES: usize = 5;
const REJECTED_EARLIER: &str = "an earlier attempt made it a dead letter";

pub struct RejectHandler<'a> {
    job: &'a Job,
    /// The bad records of the chunk at hand, each with its reason. One record may be here several times.
    bad_in_chunk: Vec<(u32, String)>,
    dead_letters: DeadLetterWriter<'a>,
    bad_count: u64,
    late_count: u64,
    samples: Vec<BadRecordSample>,
}

impl<'a> RejectHandler<'a> {
    pub fn new(job: &'a Job, dead_letters: DeadLetterWriter<'a>) -> Self {
        Self { job, bad_in_chunk: Vec::new(), dead_letters, bad_count: 0, late_count: 0, samples: Vec::new() }
    }

    pub fn dead_letters(&mut self) -> &mut DeadLetterWriter<'a> {
        &mut self.dead_letters
    }

    pub fn bad_count(&self) -> u64 {
        self.bad_count
    }

    pub fn late_count(&self) -> u64 {
        self.late_count
    }

    /// The first few bad records.
    pub fn into_samples(self) -> Vec<BadRecordSample> {
        self.samples
    }

    /// Counts as bad the rows that were left out because they have a dead letter already.
    pub fn count_left_out(&mut self, rows: usize) {
        self.bad_count += rows as u64;
    }

    /// Marks as bad each record that has a dead letter already, even if this attempt could decode it.
    pub fn leave_out_rejected(&self, decoded: &mut Decoded, partition: &Partition, chunk: &Chunk) -> Result<()> {
        let Some(rejected) = self.dead_letters.earlier_records(partition) else { return Ok(()) };
        let has_letter = |record: u32| rejected.contains(chunk.records[record as usize].offset);
        let passes: BooleanArray = decoded.records.iter().map(|&record| Some(!has_letter(record))).collect();
        decoded.batch = filter_record_batch(&decoded.batch, &passes).map_err(Error::bug)?;
        let left_out = decoded.records.extract_if(.., |record| has_letter(*record));
        decoded.bad.extend(left_out.map(|record| BadRecord { record, reason: REJECTED_EARLIER.to_owned() }));
        Ok(())
    }

    /// `record` is an index into the chunk. [`Self::end_chunk`] must follow.
    pub fn bad_record(&mut self, input: &SourceChunk<'_>, record: u32, reason: String) -> Result<()> {
        if !self.dead_letters.has_record(&input.task.partition, input.chunk.records[record as usize].offset) {
            fail_if_asked(input, record, &reason)?;
        }
        self.bad_in_chunk.push((record, reason));
        Ok(())
    }

    /// Counts each bad record of the chunk once, and makes its letter, in offset order.
    pub fn end_chunk(&mut self, input: &SourceChunk<'_>) {
        self.bad_in_chunk.sort_by_key(|&(record, _)| record);
        self.bad_in_chunk.dedup_by_key(|&mut (record, _)| record);
        self.bad_count += self.bad_in_chunk.len() as u64;
        for (record, reason) in std::mem::take(&mut self.bad_in_chunk) {
            if input.source.on_bad_record == OnBadRecord::DeadLetter {
                self.dead_letters.add_bad(input, record, &reason);
            }
            self.sample(Some((input, record)), reason);
        }
    }

    /// A record that only `output`, one of several, goes without. `record` is an index into the chunk.
    pub fn refused_record(
        &mut self,
        output: OutputId,
        input: &SourceChunk<'_>,
        record: u32,
        reason: String,
    ) -> Result<()> {
        fail_if_asked(input, record, &reason)?;
        if input.source.on_bad_record == OnBadRecord::DeadLetter {
            self.dead_letters.add_refusal(RowHash::of_record(input, record, output), input, record, &reason);
        }
        self.bad_count += 1;
        self.sample(Some((input, record)), reason);
        Ok(())
    }

    /// A row after a shuffle comes from no one record, or even one source, so the strictest source decides.
    /// `refused_by` is as in [`RowHash::of`].
    pub fn bad_row(&mut self, json: Option<&[u8]>, reason: String, refused_by: Option<OutputId>) -> Result<()> {
        let (job, row) = (self.job, RowHash::of(json.unwrap_or(reason.as_bytes()), refused_by));
        let source_with = |policy| job.sources.values().find(|source| source.on_bad_record == policy);
        if !self.dead_letters.claim_row(row) {
            if source_with(OnBadRecord::Fail).is_some() {
                return Err(Error::bad_record(format!("bad row after a shuffle: {reason}")).remedy(BAD_RECORD));
            }
            if let Some(source) = source_with(OnBadRecord::DeadLetter) {
                self.dead_letters.add_row(row, &source.name, json, &reason);
            }
        }
        self.bad_count += 1;
        self.sample(None, reason);
        Ok(())
    }

    pub fn late(&mut self, count: u64, origins: Vec<Vec<u8>>, input: Option<&SourceChunk<'_>>) -> Result<()> {
        self.late_count += count;
        for packed in origins {
            let (partition, chunk) =
                source_chunk::unpack(packed).ok_or_else(|| Error::bug("a late row's origin is cut"))?;
            self.dead_letters.add_late(&partition, &chunk, input);
        }
        Ok(())
    }

    fn sample(&mut self, record: Option<(&SourceChunk<'_>, u32)>, reason: String) {
        if self.samples.len() < SAMPLES {
            let origin =
                record.map(|(input, at)| (input.task.partition.clone(), input.chunk.records[at as usize].offset));
            self.samples.push(BadRecordSample { origin, reason });
        }
    }
}

fn fail_if_asked(input: &SourceChunk<'_>, record: u32, reason: &str) -> Result<()> {
    if input.source.on_bad_record != OnBadRecord::Fail {
        return Ok(());
    }
    let (partition, offset) = (&input.task.partition, input.chunk.records[record as usize].offset);
    Err(Error::bad_record(format!("bad record at {partition} offset {offset}: {reason}")).remedy(BAD_RECORD))
}
