//! Where all that a query emits goes, and the count of it.

use arrow::array::{AsArray, BooleanArray, RecordBatch, UInt32Array};
use arrow::compute::{filter, filter_record_batch};
use tranche_common::job::Job;
use tranche_common::{Error, LaneReport, Result};
use tranche_connectors::encode::RowEncoder;
use tranche_connectors::sink::{Origin, RejectedRow};
use tranche_query::{Emitted, Parcel, Rejected};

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
    pub watch: Stopwatch,
}

impl<'a> Outlet<'a> {
    pub fn new(job: &'a Job, target: Target<'a>, dead_letters: Option<Transaction<'a>>, lettered: &'a [u32]) -> Self {
        let rejects = Rejects::new(job, dead_letters, lettered);
        Self { target, rejects, report: LaneReport::default(), watch: Stopwatch::start() }
    }

    /// Returns the stored report if an earlier attempt has committed the lane.
    pub async fn open(&mut self) -> Result<Option<LaneReport>> {
        match &mut self.target {
            Target::Sink(sink) => sink.open().await,
            _ => Ok(None),
        }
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
        self.rejects.write_if_many().await?;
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
        loop {
            let refused = self.write(&rows, origin).await?;
            if refused.is_empty() {
                return Ok(());
            }
            let mut passes = vec![true; rows.num_rows()];
            refused.iter().for_each(|refused| passes[refused.row] = false);
            let passes = BooleanArray::from(passes);
            if let Some((input, input_rows)) = &mut trace {
                for RejectedRow { row, reason } in refused {
                    self.rejects.bad_record(input, input.records[input_rows.value(row) as usize], reason)?;
                }
                *input_rows = filter(input_rows, &passes).map_err(Error::bug)?.as_primitive().clone();
            } else {
                self.reject_rows(&rows, refused)?;
            }
            rows = filter_record_batch(&rows, &passes).map_err(Error::bug)?;
        }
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
        let mut as_json = RowEncoder::json(rows.schema_ref()).and_then(|encoder| encoder.bind(rows)).ok();
        for RejectedRow { row, reason } in refused {
            let mut json = Vec::new();
            let is_encoded = as_json.as_mut().is_some_and(|rows| rows.write(row, &mut json));
            self.rejects.bad_row(is_encoded.then_some(&json), reason)?;
        }
        Ok(())
    }

    /// Commits the dead letters, and only then lets the output be seen. Returns the bytes shuffled to other executors.
    pub async fn commit(&mut self) -> Result<u64> {
        self.rejects.commit(&mut self.report).await?;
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
        tokio::join!(abort_output, self.rejects.abort());
    }
}
