//! Bad and late records: what `on_bad_record` and `on_late` make of them, and their count.

use arrow::array::BooleanArray;
use arrow::compute::filter_record_batch;
use tranche_common::job::{Job, OnBadRecord};
use tranche_common::{BadRecordSample, Error, Partition, Result};
use tranche_connectors::{BadRecord, Decoded};
use tranche_kafka::Chunk;

use super::letters::Letters;
use super::origin::{self, Input};

const SAMPLES: usize = 5;
const REMEDY: &str =
    "set on_bad_record = \"skip\" or \"dead-letter\" in the job's [source], or change its schema or SQL";
const LETTERED_EARLIER: &str = "an earlier attempt made it a dead letter";

pub struct Rejects<'a> {
    job: &'a Job,
    /// The bad records of the chunk at hand, each with its reason. One record may be here several times.
    suspects: Vec<(u32, String)>,
    pub letters: Letters<'a>,
    pub bad_count: u64,
    pub late_count: u64,
    pub samples: Vec<BadRecordSample>,
}

impl<'a> Rejects<'a> {
    pub fn new(job: &'a Job, letters: Letters<'a>) -> Self {
        Self { job, suspects: Vec::new(), letters, bad_count: 0, late_count: 0, samples: Vec::new() }
    }

    /// Makes a bad record of each that has a dead letter already, whatever this attempt would make of it.
    pub fn leave_out_lettered(&self, decoded: &mut Decoded, partition: &Partition, chunk: &Chunk) -> Result<()> {
        let Some(lettered) = self.letters.earlier_records(partition) else { return Ok(()) };
        let is_lettered = |record: u32| lettered.contains(chunk.records[record as usize].offset);
        let passes: BooleanArray = decoded.records.iter().map(|&record| Some(!is_lettered(record))).collect();
        decoded.batch = filter_record_batch(&decoded.batch, &passes).map_err(Error::bug)?;
        let left_out = decoded.records.extract_if(.., |record| is_lettered(*record));
        decoded.bad.extend(left_out.map(|record| BadRecord { record, reason: LETTERED_EARLIER.to_owned() }));
        Ok(())
    }

    /// `record` is an index into the chunk. [`Self::end_chunk`] must follow.
    pub fn bad_record(&mut self, input: &Input<'_>, record: u32, reason: String) -> Result<()> {
        let (partition, offset) = (&input.task.partition, input.chunk.records[record as usize].offset);
        if input.source.on_bad_record == OnBadRecord::Fail && !self.letters.has_record(partition, offset) {
            return Err(
                Error::bad_record(format!("bad record at {partition} offset {offset}: {reason}")).remedy(REMEDY)
            );
        }
        self.suspects.push((record, reason));
        Ok(())
    }

    /// Counts each bad record of the chunk once, and makes its letter, in offset order.
    pub fn end_chunk(&mut self, input: &Input<'_>) {
        self.suspects.sort_by_key(|&(record, _)| record);
        self.suspects.dedup_by_key(|&mut (record, _)| record);
        self.bad_count += self.suspects.len() as u64;
        for (record, reason) in self.suspects.drain(..) {
            if input.source.on_bad_record == OnBadRecord::DeadLetter {
                self.letters.add_bad(input, record, &reason);
            }
            if self.samples.len() < SAMPLES {
                let origin = (input.task.partition.clone(), input.chunk.records[record as usize].offset);
                self.samples.push(BadRecordSample { origin: Some(origin), reason });
            }
        }
    }

    /// A row after a shuffle comes from no one record, or even one source, so the strictest source decides.
    pub fn bad_row(&mut self, json: Option<&[u8]>, reason: String) -> Result<()> {
        let source_with = |policy| self.job.sources.values().find(|source| source.on_bad_record == policy);
        if !self.letters.claim_row(json.unwrap_or(reason.as_bytes())) {
            if source_with(OnBadRecord::Fail).is_some() {
                return Err(Error::bad_record(format!("bad row after a shuffle: {reason}")).remedy(REMEDY));
            }
            if let Some(source) = source_with(OnBadRecord::DeadLetter) {
                self.letters.add_row(&source.name, json, &reason);
            }
        }
        self.bad_count += 1;
        if self.samples.len() < SAMPLES {
            self.samples.push(BadRecordSample { origin: None, reason });
        }
        Ok(())
    }

    pub fn late(&mut self, count: u64, origins: Vec<Vec<u8>>, input: Option<&Input<'_>>) -> Result<()> {
        self.late_count += count;
        for packed in origins {
            let (partition, chunk) = origin::unpack(packed).ok_or_else(|| Error::bug("a late row's origin is cut"))?;
            self.letters.add_late(&partition, &chunk, input);
        }
        Ok(())
    }
}
