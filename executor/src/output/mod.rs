//! Where all that a lane's query emits goes: results to a sink or a shuffle, and rejects to the dead letters.
//!
//! - A transaction of [results] is opened before the lane reads anything, and always commits a marker.
//! - A transaction of [rejects] is opened only by a rerun or by the first dead letter, and commits before the results.
//!
//! [results]: tranche_common::Content::Results
//! [rejects]: tranche_common::Content::Rejects

mod dead_letters;
mod diagnostics;
mod rejects;
mod transaction;
mod writer_cache;

use std::collections::BTreeSet;

use arrow::array::{AsArray, BooleanArray, RecordBatch, UInt32Array};
use arrow::compute::{filter, filter_record_batch};
use tranche_common::job::{Job, OnBadRecord};
use tranche_common::{Error, LaneReport, OutputReport, Result};
use tranche_connectors::encode::RowEncoder;
use tranche_connectors::sink::{Origin, RejectedRow};
use tranche_query::{Emitted, Parcel, Rejected};

pub use dead_letters::DeadLetterWriter;
pub use diagnostics::Diagnostics;
use rejects::RejectHandler;
pub use transaction::Transaction;
pub use writer_cache::WriterCache;

use crate::shuffle::ShuffleOutbox;
use crate::source_chunk::SourceChunk;
use crate::stopwatch::{Phase, Stopwatch};

/// Where the rows that pass go.
pub enum Target<'a> {
    Sink(Transaction<'a>),
    Shuffle(ShuffleOutbox),
    /// The rows of a preview.
    Memory(Collected),
}

#[derive(Default)]
pub struct Collected {
    pub results: Vec<RecordBatch>,
    pub parcels: Vec<Parcel>,
}

/// Outlives an attempt's work, so that a failed or cancelled attempt can be aborted and its phases reported.
pub struct LaneOutput<'a> {
    target: Target<'a>,
    rejects: RejectHandler<'a>,
    result_rows: u64,
    warnings: BTreeSet<String>,
    stopwatch: Stopwatch,
}

impl<'a> LaneOutput<'a> {
    pub fn new(job: &'a Job, target: Target<'a>, dead_letters: DeadLetterWriter<'a>) -> Self {
        let rejects = RejectHandler::new(job, dead_letters);
        Self { target, rejects, result_rows: 0, warnings: BTreeSet::new(), stopwatch: Stopwatch::start() }
    }

    pub fn rejects(&mut self) -> &mut RejectHandler<'a> {
        &mut self.rejects
    }

    pub fn add_warnings(&mut self, warnings: impl IntoIterator<Item = String>) {
        self.warnings.extend(warnings);
    }

    pub fn lap(&mut self, phase: Phase) {
        self.stopwatch.lap(phase);
    }

    pub async fn yield_if_due(&mut self) {
        self.stopwatch.yield_if_due().await;
    }

    /// What a [`Target::Memory`] has been given since the last call.
    pub fn take_collected(&mut self) -> Collected {
        match &mut self.target {
            Target::Memory(collected) => std::mem::take(collected),
            Target::Sink(_) | Target::Shuffle(_) => Collected::default(),
        }
    }

    pub fn into_diagnostics(self) -> Diagnostics {
        let (phases, warnings) = (self.stopwatch.phases(), self.warnings.into_iter().collect());
        Diagnostics { phases, bad_records: self.rejects.into_samples(), warnings }
    }

    /// Returns the stored report if an earlier attempt has committed the lane.
    pub async fn open(&mut self, is_rerun: bool) -> Result<Option<LaneReport>> {
        if let Target::Sink(sink) = &mut self.target
            && let Some(report) = sink.open().await?
        {
            sink.keep_warm();
            return Ok(Some(report));
        }
        if is_rerun || matches!(&self.target, Target::Sink(sink) if sink.has_taken_over()) {
            self.rejects.dead_letters().read_marker().await?;
        }
        Ok(None)
    }

    pub async fn begin(&mut self) -> Result<()> {
        match &mut self.target {
            Target::Sink(sink) => sink.begin().await,
            _ => Ok(()),
        }
    }

    /// Takes a slice of what a chunk gave.
    pub async fn take_read(&mut self, emitted: Emitted, input: &SourceChunk<'_>) -> Result<()> {
        self.take(emitted, Origin::Partition(&input.task.partition), Some(input)).await
    }

    /// Takes rows that cannot be traced to one chunk.
    pub async fn take_merged(&mut self, emitted: Emitted, origin: Origin<'_>) -> Result<()> {
        self.take(emitted, origin, None).await
    }

    async fn take(&mut self, emitted: Emitted, origin: Origin<'_>, input: Option<&SourceChunk<'_>>) -> Result<()> {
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
                Target::Memory(collected) => collected.parcels.push(parcel),
                Target::Sink(_) => return Err(Error::bug("the last stage has rows to shuffle")),
            }
        }
        if let Some(input) = input.filter(|_| !emitted.has_more) {
            self.rejects.end_chunk(input);
        }
        self.rejects.late(emitted.late_rows, emitted.late_origins, input)?;
        self.rejects.dead_letters().write_if_many().await?;
        self.lap(Phase::Write);
        Ok(())
    }

    /// `trace` has, for each of `rows`, the row of the input that it came from.
    async fn write_passing_rows(
        &mut self,
        mut rows: RecordBatch,
        origin: Origin<'_>,
        mut trace: Option<(&SourceChunk<'_>, UInt32Array)>,
    ) -> Result<()> {
        if trace.is_none() && self.rejects.dead_letters().has_earlier_rows() {
            rows = self.without_rejected_rows(rows)?;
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
                // A record that has a letter gives no output, not even those of its rows that the sink would take.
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

    /// Leaves out the rows that the sink refused in an earlier attempt, although the sink might take them now.
    fn without_rejected_rows(&mut self, rows: RecordBatch) -> Result<RecordBatch> {
        let json_of = json_encoder(&rows);
        let mut has_letter = |row| json_of(row).is_some_and(|json| self.rejects.dead_letters().claim_row(&json));
        let passes: BooleanArray = (0..rows.num_rows()).map(|row| Some(!has_letter(row))).collect();
        self.rejects.count_left_out(passes.false_count());
        filter_record_batch(&rows, &passes).map_err(Error::bug)
    }

    async fn write(&mut self, rows: &RecordBatch, origin: Origin<'_>) -> Result<Vec<RejectedRow>> {
        let refused = match &mut self.target {
            _ if rows.num_rows() == 0 => Vec::new(),
            Target::Sink(sink) => sink.write(rows, origin).await?,
            Target::Memory(collected) => {
                collected.results.push(rows.clone());
                Vec::new()
            }
            Target::Shuffle(_) => return Err(Error::bug("a stage before the last has output")),
        };
        if refused.is_empty() {
            self.result_rows += rows.num_rows() as u64;
        }
        Ok(refused)
    }

    /// With no record to keep, a dead letter keeps the row as JSON.
    fn reject_rows(&mut self, rows: &RecordBatch, refused: Vec<RejectedRow>) -> Result<()> {
        let json_of = json_encoder(rows);
        refused
            .into_iter()
            .try_for_each(|refused| self.rejects.bad_row(json_of(refused.row).as_deref(), refused.reason))
    }

    /// Commits the dead letters, and only then lets the results be seen. `report` has what the lane read and its change
    /// of state, and gets the rest here. Returns the bytes shuffled to other executors.
    pub async fn commit(&mut self, report: &mut LaneReport) -> Result<u64> {
        (report.bad_rows, report.late_rows) = (self.rejects.bad_count(), self.rejects.late_count());
        let dead_letters = self.rejects.dead_letters();
        dead_letters.write().await?;
        // An attempt that has lost the sink to a later attempt must not reject what the later one lets through.
        if let Target::Sink(sink) = &mut self.target
            && dead_letters.has_written()
        {
            sink.confirm().await?;
        }
        self.warnings.extend(dead_letters.commit(report).await?);
        let mut shuffled_bytes = 0;
        match &mut self.target {
            Target::Sink(sink) => {
                let written = OutputReport::of_rows(self.result_rows);
                let staged = sink.commit(report.clone().with_output(sink.output(), written.clone())).await?;
                report.set_output(sink.output(), OutputReport { staged, ..written });
            }
            Target::Shuffle(outbox) => shuffled_bytes = outbox.finish().await?,
            Target::Memory(_) => {}
        }
        self.lap(Phase::Commit);
        Ok(shuffled_bytes)
    }

    pub async fn abort(&mut self) {
        let abort_results = async {
            if let Target::Sink(sink) = &mut self.target {
                sink.abort().await;
            }
        };
        tokio::join!(abort_results, self.rejects.dead_letters().abort());
    }
}

fn json_encoder(rows: &RecordBatch) -> impl Fn(usize) -> Option<Vec<u8>> {
    let encoded = RowEncoder::json(rows.schema_ref()).and_then(|encoder| encoder.bind(rows)).ok();
    move |row| {
        let mut json = Vec::new();
        encoded.as_ref()?.write(row, &mut json).then_some(json)
    }
}
