//! Where all that a lane's query emits goes: results to sinks and a shuffle, and rejects to the dead letters.
//!
//! - A transaction of [results] is opened before the lane reads anything, and commits a marker. Only a first
//!   attempt after a shuffle that has no rows, delta or dead letters may leave the sink untouched.
//! - Each commits by itself, so a retry skips those that have, and computes their rows only for the others' sake.
//! - A transaction of [rejects] is opened only by a rerun or by the first dead letter, and commits before the results.
//!
//! [results]: tranche_common::Content::Results
//! [rejects]: tranche_common::Content::Rejects

mod dead_letters;
mod diagnostics;
mod rejects;
mod results;
mod transaction;
mod writer_cache;

use std::collections::BTreeSet;

use futures::FutureExt;
use futures::future::{JoinAll, Map, OptionFuture, join_all};
use tranche_common::{Error, LaneReport, OutputId, Result};
use tranche_connectors::sink::Origin;
use tranche_query::{Emitted, Rejected};

pub use dead_letters::DeadLetterWriter;
pub use diagnostics::Diagnostics;
pub use rejects::RejectHandler;
pub use results::ResultWriter;
pub use transaction::Transaction;
pub use writer_cache::WriterCache;

use crate::shuffle::ShuffleOutbox;
use crate::source_chunk::SourceChunk;
use crate::stopwatch::{Phase, Stopwatch};

/// Where the rows that pass go.
pub struct Targets<'a> {
    /// The outputs that have yet to commit.
    pub results: Vec<ResultWriter<'a>>,
    pub shuffle: Option<ShuffleOutbox>,
}

/// Outlives an attempt's work, so that a failed or cancelled attempt can be aborted and its phases reported.
pub struct LaneOutput<'a> {
    targets: Targets<'a>,
    /// The outputs that an earlier attempt has committed, each with the report in its marker.
    done: Vec<(OutputId, LaneReport)>,
    rejects: RejectHandler<'a>,
    warnings: BTreeSet<String>,
    stopwatch: Stopwatch,
}

impl<'a> LaneOutput<'a> {
    pub fn new(targets: Targets<'a>, rejects: RejectHandler<'a>) -> Self {
        Self { targets, done: Vec::new(), rejects, warnings: BTreeSet::new(), stopwatch: Stopwatch::start() }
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

    pub fn into_diagnostics(self) -> Diagnostics {
        let (phases, warnings) = (self.stopwatch.phases(), self.warnings.into_iter().collect());
        let skipped = self.targets.shuffle.map(ShuffleOutbox::into_skipped).unwrap_or_default();
        Diagnostics { phases, bad_records: self.rejects.into_samples(), warnings, skipped }
    }

    /// Returns the stored report if earlier attempts have committed every output, and their `markers_finish` the lane.
    pub async fn open(&mut self, is_rerun: bool, markers_finish: bool) -> Result<Option<LaneReport>> {
        let results = &mut self.targets.results;
        let found = all(results.iter_mut().map(ResultWriter::open)).await?;
        let may_follow_another = is_rerun || results.iter().any(ResultWriter::has_taken_over);
        self.done.extend(results.iter().zip(found).filter_map(|(writer, report)| Some((writer.output(), report?))));
        results.retain(|writer| self.done.iter().all(|(output, _)| *output != writer.output()));
        if markers_finish && results.is_empty() && !self.done.is_empty() {
            return Ok(LaneReport::of_markers(&self.done));
        }
        if may_follow_another || !self.done.is_empty() {
            self.rejects.dead_letters().read_marker(LaneReport::letters_in(&self.done)).await?;
        }
        Ok(None)
    }

    pub async fn begin(&mut self) -> Result<()> {
        all(self.targets.results.iter_mut().map(ResultWriter::begin)).await.map(drop)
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
                None => self.rejects.bad_row(None, reason, None)?,
            }
        }
        for rows in emitted.output {
            if let Some(writer) = self.targets.results.iter_mut().find(|writer| writer.output() == rows.output) {
                writer.write(rows.batch, origin, input.zip(rows.origins), &mut self.rejects).await?;
            }
        }
        for parcel in emitted.parcels {
            let outbox = self.targets.shuffle.as_mut();
            let outbox = outbox.ok_or_else(|| Error::bug("a stage that feeds no other has rows to shuffle"))?;
            outbox.send(parcel.destination, parcel.channel, parcel.sequence, parcel.batch).await?;
        }
        if let Some(input) = input.filter(|_| !emitted.has_more) {
            self.rejects.end_chunk(input);
        }
        self.rejects.late(emitted.late_rows, emitted.late_origins, input)?;
        self.rejects.dead_letters().write_if_many().await?;
        self.lap(Phase::Write);
        Ok(())
    }

    /// Commits the dead letters, and only then lets the results be seen. `report` has what the lane read and its change
    /// of state, and gets the rest here. Returns the bytes shuffled to other executors.
    /// `may_commit_in_part` if a retry could find a marker and still have work to do.
    pub async fn commit(&mut self, report: &mut LaneReport, may_commit_in_part: bool) -> Result<u64> {
        let bad_earlier = self.done.iter().map(|(_, earlier)| earlier.bad_rows).max().unwrap_or(0);
        (report.bad_rows, report.late_rows) = (self.rejects.bad_count().max(bad_earlier), self.rejects.late_count());
        self.rejects.dead_letters().write().await?;
        // An attempt that has lost a sink to a later attempt must not reject what the later one lets through.
        if self.rejects.dead_letters().has_written() {
            all(self.targets.results.iter_mut().map(ResultWriter::confirm)).await?;
        }
        self.warnings.extend(self.rejects.dead_letters().commit(report).await?);
        let mut marker = report.clone();
        if let Some(letters) = marker.outputs.get_mut(&OutputId::DeadLetter).filter(|_| may_commit_in_part) {
            letters.listing = self.rejects.dead_letters().staged_listing();
        }

        // Side by side, so that a quick sink does not wait for a slow one.
        let commits = all(self.targets.results.iter_mut().map(|writer| writer.commit(marker.clone())));
        let shuffle = OptionFuture::from(self.targets.shuffle.as_mut().map(ShuffleOutbox::finish));
        let (written, shuffled_bytes) = tokio::join!(commits, shuffle);
        let earlier = self.done.iter().map(|(output, marker)| (*output, marker.output(OutputId::Sink).clone()));
        written?.into_iter().chain(earlier).for_each(|(output, written)| report.set_output(output, written));
        self.lap(Phase::Commit);
        shuffled_bytes.unwrap_or(Ok(0))
    }

    pub async fn abort(&mut self) {
        let results = join_all(self.targets.results.iter_mut().map(ResultWriter::abort));
        tokio::join!(results, self.rejects.dead_letters().abort());
    }
}

/// Lets every call end, even after one has failed.
fn all<T, F: Future<Output = Result<T>>>(calls: impl Iterator<Item = F>) -> Map<JoinAll<F>, FirstError<T>> {
    join_all(calls).map(Result::from_iter)
}

type FirstError<T> = fn(Vec<Result<T>>) -> Result<Vec<T>>;
