//! A lane's rows for one output, and what becomes of those that its sink refuses.

use std::collections::BTreeSet;

use arrow::array::{AsArray, BooleanArray, RecordBatch, UInt32Array};
use arrow::compute::{filter, filter_record_batch};
use tranche_common::job::OnBadRecord;
use tranche_common::{Error, LaneReport, OutputId, OutputReport, Result};
use tranche_connectors::encode::RowEncoder;
use tranche_connectors::sink::{Origin, RejectedRow};

use super::dead_letters::RowHash;
use super::rejects::RejectHandler;
use super::transaction::Transaction;
use crate::source_chunk::SourceChunk;

/// A chunk, and for each row of some output, the row of the chunk that it came from.
pub type Trace<'t> = Option<(&'t SourceChunk<'t>, UInt32Array)>;

pub struct ResultWriter<'a> {
    sink: Transaction<'a>,
    /// The output's section in the job file.
    name: OutputId,
    /// Present if the job has other outputs, which may take what this one refuses.
    refuser: Option<OutputId>,
    rows: u64,
}

impl<'a> ResultWriter<'a> {
    pub fn new(sink: Transaction<'a>, name: OutputId, is_one_of_several: bool) -> Self {
        Self { refuser: is_one_of_several.then(|| sink.output()), sink, name, rows: 0 }
    }

    pub fn output(&self) -> OutputId {
        self.sink.output()
    }

    pub fn has_taken_over(&self) -> bool {
        self.sink.has_taken_over()
    }

    /// Returns the marker's report if an earlier attempt has committed. The writer is then of no further use.
    pub async fn open(&mut self) -> Result<Option<LaneReport>> {
        let done = self.sink.open().await.map_err(|error| self.name.blame(error))?;
        if done.is_some() {
            self.sink.keep_warm();
        }
        Ok(done)
    }

    /// A transaction that may prove needless is left to the first row or dead letter.
    pub async fn begin(&mut self) -> Result<()> {
        if self.sink.is_needless_if_empty() { Ok(()) } else { self.ensure_begun().await }
    }

    async fn ensure_begun(&mut self) -> Result<()> {
        if self.sink.has_begun() {
            return Ok(());
        }
        self.sink.begin().await.map_err(|error| self.name.blame(error))
    }

    pub async fn confirm(&mut self) -> Result<()> {
        self.ensure_begun().await?;
        self.sink.confirm().await.map_err(|error| self.name.blame(error))
    }

    /// `report` is for the marker, and has all but this output's rows.
    pub async fn commit(&mut self, report: LaneReport) -> Result<(OutputId, OutputReport)> {
        let written = OutputReport::of_rows(self.rows);
        // After a crash, only a marker names the lane's delta.
        let has_delta = report.state.as_ref().is_some_and(|change| change.delta.is_some());
        if self.sink.is_needless_if_empty() && !self.sink.has_begun() && !has_delta {
            self.sink.keep_warm();
            return Ok((self.output(), written));
        }
        self.ensure_begun().await?;
        let staged = self.sink.commit(report.with_output(OutputId::Sink, written.clone())).await;
        Ok((self.output(), OutputReport { staged: staged.map_err(|error| self.name.blame(error))?, ..written }))
    }

    pub async fn abort(&mut self) {
        self.sink.abort().await;
    }

    pub async fn write(
        &mut self,
        mut rows: RecordBatch,
        origin: Origin<'_>,
        mut trace: Trace<'_>,
        rejects: &mut RejectHandler<'_>,
    ) -> Result<()> {
        let mut passes =
            rejects.dead_letters().has_earlier_rows().then(|| self.not_refused_earlier(&rows, &trace, rejects));
        loop {
            if let Some(passes) = &passes {
                if let Some((_, input_rows)) = &mut trace {
                    *input_rows = filter(input_rows, passes).map_err(Error::bug)?.as_primitive().clone();
                }
                rows = filter_record_batch(&rows, passes).map_err(Error::bug)?;
            }
            if rows.num_rows() == 0 {
                return Ok(());
            }
            self.ensure_begun().await?;
            let refused = self.sink.write(&rows, origin).await.map_err(|error| self.name.blame(error))?;
            if refused.is_empty() {
                self.rows += rows.num_rows() as u64;
                return Ok(());
            }
            passes = Some(self.reject(&rows, &trace, refused, rejects)?);
        }
    }

    /// A row that the sink refused in an earlier attempt is left out, although the sink might take it now.
    fn not_refused_earlier(
        &self,
        rows: &RecordBatch,
        trace: &Trace<'_>,
        rejects: &mut RejectHandler<'_>,
    ) -> BooleanArray {
        let Some((input, input_rows)) = trace else {
            let json_of = json_encoder(rows);
            let hash = |row| json_of(row).map(|json| RowHash::of(&json, self.refuser));
            let mut has_letter = |row| hash(row).is_some_and(|hash| rejects.dead_letters().claim_row(hash));
            let passes: BooleanArray = (0..rows.num_rows()).map(|row| Some(!has_letter(row))).collect();
            rejects.count_left_out(passes.false_count());
            return passes;
        };
        let mut left_out = BTreeSet::new();
        let passes = input_rows.values().iter().map(|&row| {
            let refusal = self.refuser.map(|output| RowHash::of_record(input, input.records[row as usize], output));
            let refusal = refusal.filter(|&refusal| rejects.dead_letters().has_refusal(refusal));
            left_out.extend(refusal);
            Some(refusal.is_none())
        });
        let passes = passes.collect();
        rejects.count_left_out(left_out.len());
        passes
    }

    /// Returns which of `rows` may still be written.
    fn reject(
        &self,
        rows: &RecordBatch,
        trace: &Trace<'_>,
        refused: Vec<RejectedRow>,
        rejects: &mut RejectHandler<'_>,
    ) -> Result<BooleanArray> {
        let mut passes = vec![true; rows.num_rows()];
        refused.iter().for_each(|refused| passes[refused.row] = false);
        let refused = refused
            .into_iter()
            .map(|RejectedRow { row, reason }| (row, self.name.blame(Error::bad_record(reason)).message));
        let Some((input, input_rows)) = trace else {
            // With no record to keep, a dead letter keeps the row as JSON.
            let json_of = json_encoder(rows);
            for (row, reason) in refused {
                rejects.bad_row(json_of(row).as_deref(), reason, self.refuser)?;
            }
            return Ok(passes.into());
        };
        let record_of = |row: usize| input.records[input_rows.value(row) as usize];
        let mut records = BTreeSet::new();
        for (record, reason) in refused.map(|(row, reason)| (record_of(row), reason)) {
            match (records.insert(record), self.refuser) {
                (true, Some(output)) => rejects.refused_record(output, input, record, reason)?,
                (true, None) => rejects.bad_record(input, record, reason)?,
                (false, _) => {}
            }
        }
        // A record that has a letter gives this output nothing, not even those of its rows that the sink would take.
        if input.source.on_bad_record == OnBadRecord::DeadLetter {
            passes = (0..rows.num_rows()).map(|row| !records.contains(&record_of(row))).collect();
        }
        Ok(passes.into())
    }
}

fn json_encoder(rows: &RecordBatch) -> impl Fn(usize) -> Option<Vec<u8>> {
    let encoded = RowEncoder::json(rows.schema_ref()).and_then(|encoder| encoder.bind(rows)).ok();
    move |row| {
        let mut json = Vec::new();
        encoded.as_ref()?.write(row, &mut json).then_some(json)
    }
}
