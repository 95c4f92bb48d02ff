//! One batch of an OVER: the rows that the watermark has passed come out, a slice at a time.

use std::collections::BTreeMap;
use std::sync::Arc;

use arrow::array::{BooleanArray, RecordBatch};
use arrow::compute::{filter_record_batch, not};

use super::frame::Standing;
use super::functions::{Run, Slice};
use super::partition::Partition;
use super::spec::{HAS_NO_TIME, OverSpec};
use super::state::{Ordered, OverState};
use crate::batch::BATCH_ROWS;
use crate::error::SqlResult;
use crate::operators::interface::{OperatorClock, Parcels, Store, StoreContext};

const NO_TIME: &str = "OVER cannot put a row whose time is null in order; after an outer join, ORDER BY the time of the side that is always there";

pub(super) struct OverStore {
    state: OverState,
    /// Absent between batches.
    batch: Option<Batch>,
}

struct Batch {
    /// The number of its first row.
    first: u32,
    due: Vec<Ordered>,
    /// How many of `due` have come out.
    given: usize,
}

impl OverStore {
    pub fn new(spec: &Arc<OverSpec>) -> SqlResult<Self> {
        Ok(Self { state: OverState::new(spec)?, batch: None })
    }

    /// Adds the rows to their keys' histories. A key whose rows pause for longer than it is remembered has two runs.
    fn begin_runs(&mut self, rows: &[Ordered]) -> (Vec<Run>, Vec<Standing>) {
        let (mut runs, mut standings): (Vec<Run>, _) = (Vec::new(), Vec::with_capacity(rows.len()));
        for peers in rows.chunk_by(|_, next| next.is_peer) {
            let (Ordered { key, time, .. }, first) = (peers[0], standings.len());
            if !runs.last().is_some_and(|run| run.key == key && run.partition.summary.reaches(time, &self.state.spec)) {
                let partition = Some(self.state.take(key)).filter(|own| own.summary.reaches(time, &self.state.spec));
                runs.push(Run { key, partition: partition.unwrap_or_default(), places: first..first });
            }
            let Some(Run { partition: Partition { summary, history, .. }, places, .. }) = runs.last_mut() else {
                continue;
            };
            let (positions, peer_groups) = (summary.rows..summary.rows + peers.len() as i64, summary.peer_groups + 1);
            standings.extend(positions.clone().map(|position| Standing {
                position,
                time,
                peers: positions.clone(),
                peer_groups,
            }));
            history.extend(peers.iter().map(|row| row.number));
            (summary.last_time, summary.rows, summary.peer_groups) = (time, positions.end, peer_groups);
            places.end = standings.len();
        }
        (runs, standings)
    }

    fn give(&mut self, rows: &[Ordered], context: &mut StoreContext) -> SqlResult<RecordBatch> {
        let (mut runs, standings) = self.begin_runs(rows);
        let (spec, numbers) = (self.state.spec.clone(), Vec::from_iter(rows.iter().map(|row| row.number)));
        let selected = self.state.columns.select(&numbers);
        let mut computed = spec.carried.iter().map(|&column| selected.column(column)).collect::<SqlResult<Vec<_>>>()?;
        let mut slice = Slice {
            spec: &spec,
            rows: &self.state.rows,
            columns: &self.state.columns,
            numbers: &numbers,
            standings: &standings,
            runs: &mut runs,
            failures: BTreeMap::new(),
        };
        for function in 0..spec.functions.len() {
            computed.push(slice.evaluate(function)?);
        }
        let (mut output, failures) = (spec.output.assemble(&computed, rows.len())?, slice.failures);
        for Run { key, mut partition, .. } in runs {
            partition.trim(&spec, &self.state.rows);
            self.state.put(key, partition);
        }
        if !failures.is_empty() {
            for (&row, reason) in &failures {
                context.reject(spec.output.name_row(reason, &output, row)?);
            }
            let passes: BooleanArray = (0..rows.len()).map(|row| Some(!failures.contains_key(&row))).collect();
            output = filter_record_batch(&output, &passes)?;
        }
        Ok(output)
    }

    fn end_batch(&mut self, Batch { first, due, .. }: Batch, context: &mut StoreContext) -> SqlResult<()> {
        let horizon = Some(context.clock.watermark);
        let keys = due.chunk_by(|one, next| one.key == next.key).map(|of_key| of_key[0].key as usize);
        for logged in [self.state.summaries_to_log(keys, horizon)?, self.state.rows_to_log(first, horizon)?].concat() {
            context.log(&logged)?;
        }
        context.reserve(self.state.bytes())?;
        self.state.sweep(horizon)
    }
}

impl Store for OverStore {
    /// A log holds many rows that have since come out, which need not fit in memory together.
    fn replay(&mut self, logged: &RecordBatch, closed: i64) -> SqlResult<()> {
        self.state.replay(&self.state.without_forgotten(logged, closed)?)?;
        self.state.sweep(None)
    }

    fn advance(&mut self, parcels: Parcels, context: &mut StoreContext) -> SqlResult<Vec<RecordBatch>> {
        let (spec, first) = (self.state.spec.clone(), self.state.rows.len() as u32);
        for parcel in parcels {
            let (_, parcel) = parcel?;
            let has_no_time = spec.port.parcel.flags(&parcel, HAS_NO_TIME);
            (0..has_no_time.true_count()).for_each(|_| context.reject(NO_TIME.to_owned()));
            context.reserve(self.state.bytes() + self.state.growth_bytes(parcel.num_rows()))?;
            self.state.add_rows(&spec.port.parcel, &filter_record_batch(&parcel, &not(has_no_time)?)?)?;
        }
        self.state.settle(context.clock.closed)?;
        self.batch = Some(Batch { first, due: self.state.take_due(context.clock.watermark)?, given: 0 });
        self.resume(context)
    }

    fn has_more(&self) -> bool {
        self.batch.is_some()
    }

    fn resume(&mut self, context: &mut StoreContext) -> SqlResult<Vec<RecordBatch>> {
        let Some(mut batch) = self.batch.take() else { return Ok(Vec::new()) };
        let rest = &batch.due[batch.given..];
        if rest.is_empty() {
            return self.end_batch(batch, context).map(|()| Vec::new());
        }
        let length = (BATCH_ROWS..rest.len()).find(|&at| !rest[at].ties_with(&rest[at - 1])).unwrap_or(rest.len());
        let output = self.give(&rest[..length], context)?;
        batch.given += length;
        self.batch = Some(batch);
        Ok(vec![output])
    }

    fn export(mut self: Box<Self>, forget: Option<OperatorClock>) -> SqlResult<Vec<RecordBatch>> {
        self.state.export(forget.map(|clock| clock.closed))
    }

    fn bytes(&mut self) -> usize {
        self.state.bytes() + self.batch.as_ref().map_or(0, |batch| size_of_val(&batch.due[..]))
    }

    fn growth_bytes(&self, rows: usize) -> usize {
        self.state.growth_bytes(rows)
    }

    fn keys(&self) -> usize {
        self.state.keys()
    }

    fn next_end(&self) -> Option<i64> {
        self.state.next_due()
    }
}
