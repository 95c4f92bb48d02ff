//! Where all that a query emits goes, and the count of it.

use std::collections::BTreeSet;

use arrow::array::{AsArray, BooleanArray, RecordBatch, UInt32Array};
use arrow::compute::{filter, filter_record_batch};
use tranche_common::job::{Job, OnBadRecord};
use tranche_common::{Error, LaneReport, Result};
use tranche_connectors::encode::RowEncoder;
use tranche_connectors::sink::{Origin, RejectedRow};
use tranche_query::{Emitted, Parcel, Rejected};

use super::letters::Letters;
use super::origin::Input;
use super::rejects::Rejects;
use super::stopwatch::{Phase, Stopwatch};
use super::transaction::Transaction;
use crate::shuffle::Outbox;

pub enum Target<'a> {
    /// Of the last stage.
    Sink(Transaction<'a>),
    Shuffle(Outbox),
    /// Of a preview.
    Memory {
        output: Vec<RecordBatch>,
        parcels: Vec<Parcel>,
    },
}

/// It outlives an attempt's work, so that a failed or cancelled one can be aborted and its phases reported.
pub struct Outlet<'a> {
    pub target: Target<'a>,
    pub rejects: Rejects<'a>,
    pub report: LaneReport,
    pub warnings: BTreeSet<String>,
    pub watch: Stopwatch,
}

impl<'a> Outlet<'a> {
    pub fn new(job: &'a Job, target: Target<'a>, letters: Letters<'a>) -> Self {
        let (report, warnings) = Default::default();
        Self { target, rejects: Rejects::new(job, letters), report, warnings, watch: Stopwatch::start() }
    }

    /// Returns the stored report if an earlier attempt has committed the lane.
    pub async fn open(&mut self, is_rerun: bool) -> Result<Option<LaneReport>> {
        if let Target::Sink(sink) = &mut self.target
            && let Some(report) = sink.open().await?
        {
            sink.keep_warm();
            return Ok(Some(report));
        }
        if is_rerun {
            self.rejects.letters.recall().await?;
        }
        Ok(None)
    }

    pub async fn begin(&mut self) -> Result<()> {
        match &mut self.target {
            Target::Sink(sink) => sink.begin().await,
            _ => Ok(()),
        }
    }

    /// Takes what a chunk gave.
    pub async fn take_read(&mut self, emitted: Emitted, input: &Input<'_>) -> Result<()> {
        self.take(emitted, Origin::Partition(&input.task.partition), Some(input)).await
    }

    /// Takes rows that cannot be traced to one chunk.
    pub async fn take_merged(&mut self, emitted: Emitted, origin: Origin<'_>) -> Result<()> {
        self.take(emitted, origin, None).await
    }

    async fn take(&mut self, emitted: Emitted, origin: Origin<'_>, input: Option<&Input<'_>>) -> Result<()> {
        for Rejected { row, reason } in emitted.rejected {
            match input.zip(row) {
                Some((input, row)) => self.rejects.bad_record(input, input.records[row as usize], reason)?,
                None => self.rejects.bad_row(None, reason)?,
            }
        }
        for (place, rows) in emitted.output.into_iter().enumerate() {
            let trace = input.zip(emitted.output_rows.get(place).cloned());
            self.write_passing_rows(rows, origin, trace).await?;
        }
        for parcel in emitted.parcels {
            match &mut self.target {
                Target::Shuffle(outbox) => {
                    outbox.send(parcel.destination, parcel.channel, parcel.sequence, parcel.batch).await?
                }
                Target::Memory { parcels, .. } => parcels.push(parcel),
                Target::Sink(_) => return Err(Error::bug("the last stage has rows to shuffle")),
            }
        }
        if let Some(input) = input {
            self.rejects.end_chunk(input);
        }
        self.rejects.late(emitted.late_rows, emitted.late_origins, input)?;
        self.rejects.letters.write_if_many().await?;
        self.watch.lap(Phase::Write);
        Ok(())
    }

    /// `trace` has, for each of `rows`, the row of the input that it came from.
    async fn write_passing_rows(
        &mut self,
        mut rows: RecordBatch,
        origin: Origin<'_>,
        mut trace: Option<(&Input<'_>, UInt32Array)>,
    ) -> Result<()> {
        if trace.is_none() && self.rejects.letters.has_earlier_rows() {
            rows = self.without_lettered_rows(rows)?;
        }
        loop {
            let refused = self.write(&rows, origin).await?;
            if refused.is_empty() {
                return Ok(());
            }
            let mut passes = vec![true; rows.num_rows()];
            refused.iter().for_each(|refused| passes[refused.row] = false);
            if let Some((input, input_rows)) = &trace {
                let record_of = |row: usize| input.records[input_rows.value(row) as usize];
                // A record that has a letter gives no output, not even the rows of it that the sink would take.
                if input.source.on_bad_record == OnBadRecord::DeadLetter {
                    let records: BTreeSet<u32> = refused.iter().map(|refused| record_of(refused.row)).collect();
                    passes = (0..rows.num_rows()).map(|row| !records.contains(&record_of(row))).collect();
                }
                for RejectedRow { row, reason } in refused {
                    self.rejects.bad_record(input, record_of(row), reason)?;
                }
            } else {
                self.reject_rows(&rows, refused)?;
            }
            let passes = BooleanArray::from(passes);
            if let Some((_, input_rows)) = &mut trace {
                *input_rows = filter(input_rows, &passes).map_err(Error::bug)?.as_primitive().clone();
            }
            rows = filter_record_batch(&rows, &passes).map_err(Error::bug)?;
        }
    }

    /// Leaves out the rows that the sink refused in an earlier attempt, although it might take them now.
    fn without_lettered_rows(&mut self, rows: RecordBatch) -> Result<RecordBatch> {
        let json_of = json_of(&rows);
        let mut is_lettered = |row| json_of(row).is_some_and(|json| self.rejects.letters.claim_row(&json));
        let passes: BooleanArray = (0..rows.num_rows()).map(|row| Some(!is_lettered(row))).collect();
        self.rejects.bad_count += passes.false_count() as u64;
        filter_record_batch(&rows, &passes).map_err(Error::bug)
    }

    async fn write(&mut self, rows: &RecordBatch, origin: Origin<'_>) -> Result<Vec<RejectedRow>> {
        let refused = match &mut self.target {
            _ if rows.num_rows() == 0 => Vec::new(),
            Target::Sink(sink) => sink.write(rows, origin).await?,
            Target::Memory { output, .. } => {
                output.push(rows.clone());
                Vec::new()
            }
            Target::Shuffle(_) => return Err(Error::bug("a stage before the last has output")),
        };
        if refused.is_empty() {
            self.report.output_rows += rows.num_rows() as u64;
        }
        Ok(refused)
    }

    /// With no record to keep, a dead letter keeps the row as JSON.
    fn reject_rows(&mut self, rows: &RecordBatch, refused: Vec<RejectedRow>) -> Result<()> {
        let json_of = json_of(rows);
        refused
            .into_iter()
            .try_for_each(|refused| self.rejects.bad_row(json_of(refused.row).as_deref(), refused.reason))
    }

    /// Commits the dead letters, and only then lets the output be seen. Returns the bytes shuffled to other executors.
    pub async fn commit(&mut self) -> Result<u64> {
        let Rejects { letters, bad_count, late_count, .. } = &mut self.rejects;
        (self.report.bad_rows, self.report.late_rows) = (*bad_count, *late_count);
        letters.write().await?;
        // An attempt that has lost the output to a later one must not reject what that one lets through.
        if let Target::Sink(sink) = &mut self.target
            && letters.has_written()
        {
            sink.confirm().await?;
        }
        self.warnings.extend(letters.commit(&mut self.report).await?);
        let mut shuffled_bytes = 0;
        match &mut self.target {
            Target::Sink(sink) => self.report.staged = sink.commit(self.report.clone()).await?,
            Target::Shuffle(outbox) => shuffled_bytes = outbox.finish().await?,
            Target::Memory { .. } => {}
        }
        self.watch.lap(Phase::Commit);
        Ok(shuffled_bytes)
    }

    pub async fn abort(&mut self) {
        let abort_output = async {
            if let Target::Sink(sink) = &mut self.target {
                sink.abort().await;
            }
        };
        tokio::join!(abort_output, self.rejects.letters.abort());
    }
}

fn json_of(rows: &RecordBatch) -> impl Fn(usize) -> Option<Vec<u8>> {
    let encoded = RowEncoder::json(rows.schema_ref()).and_then(|encoder| encoder.bind(rows)).ok();
    move |row| {
        let mut json = Vec::new();
        encoded.as_ref()?.write(row, &mut json).then_some(json)
    }
}
