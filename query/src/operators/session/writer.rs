//! Before the shuffle: rows that are sure to share a session make one partial result, with the span that they cover.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, BinaryArray, Int64Array, RecordBatch};

use super::spec::{SUSPECT, SUSPECT_HAS_ORIGIN, SessionSpec};
use crate::batch::int64s;
use crate::error::SqlResult;
use crate::operators::interface::{INPUT_TIME, OperatorClock, Shuffle, ShuffleWriter};
use crate::operators::shared::groups::{Groups, PartialResults, PreAggregator};
use crate::operators::shared::keys::KeyIndex;
use crate::rows::{Chunk, TrackedRows};
use crate::window::floor;

pub(super) struct SessionWriter {
    spec: Arc<SessionSpec>,
    closed: i64,
    /// How many have been written. It keeps the names of suspects apart.
    chunks: u32,
    partials: PreAggregator<PartialSessions>,
}

impl SessionWriter {
    pub fn new(spec: &Arc<SessionSpec>, clock: OperatorClock) -> Self {
        Self { spec: spec.clone(), closed: clock.closed, chunks: 0, partials: PreAggregator::new(&spec.group_by) }
    }

    /// Whether a row behind the watermark is late depends on its key's sessions, so the store decides.
    fn suspects(&self, rows: &TrackedRows, times: &Int64Array, chunk: Chunk) -> ArrayRef {
        let name = |row| match chunk.records.filter(|_| chunk.keeps_late_rows) {
            Some(records) => [&[SUSPECT_HAS_ORIGIN][..], &records.origin(rows.origin(row))].concat(),
            None => [0, chunk.sequence, self.chunks, rows.origin(row)].map(u32::to_le_bytes).concat(),
        };
        let names = times.values().iter().enumerate().map(|(row, &time)| (time < self.closed).then(|| name(row)));
        Arc::new(names.collect::<BinaryArray>())
    }
}

impl ShuffleWriter for SessionWriter {
    fn write(&mut self, rows: TrackedRows, chunk: Chunk, shuffle: &mut Shuffle) -> SqlResult<()> {
        self.chunks += 1;
        let suspects = self.suspects(&rows, self.spec.port.input.times(&rows.batch, INPUT_TIME), chunk);
        let add = |table: &mut PartialSessions, from, length| {
            table.add(&rows.batch.slice(from, length), suspects.slice(from, length))
        };
        self.partials.add(rows.len(), chunk.sequence, shuffle, || PartialSessions::new(&self.spec), add)
    }

    fn flush(&mut self, shuffle: &mut Shuffle) -> SqlResult<()> {
        self.partials.flush(shuffle)
    }
}

struct PartialSessions {
    spec: Arc<SessionSpec>,
    /// By time rounded down to a gap, then suspect, then key. A suspect stays apart, so that it can be left out.
    groups: Groups,
    /// Each group's first and last time.
    spans: Vec<(i64, i64)>,
}

impl PartialSessions {
    fn new(spec: &Arc<SessionSpec>) -> SqlResult<Self> {
        let keys = KeyIndex::new(&[&[INPUT_TIME.field(), SUSPECT.field()][..], &spec.group_by.keys].concat())?;
        Ok(Self { spec: spec.clone(), groups: Groups::with_index(keys, &spec.group_by)?, spans: Vec::new() })
    }

    fn add(&mut self, input: &RecordBatch, suspects: ArrayRef) -> SqlResult<()> {
        let (layout, gap) = (&self.spec.port.input, self.spec.gap);
        let times = layout.times(input, INPUT_TIME).values();
        // Rows that are less than a gap apart are in one session, whatever else arrives.
        let keys = [&[int64s(times.iter().map(|&time| floor(time, gap))), suspects], layout.keys(input)].concat();
        let (groups, count) = self.groups.update(&keys, input)?;
        self.spans.resize(count, (i64::MAX, i64::MIN));
        for (&group, &time) in groups.iter().zip(times) {
            let (first, last) = self.spans[group];
            self.spans[group] = (first.min(time), last.max(time));
        }
        Ok(())
    }
}

impl PartialResults for PartialSessions {
    fn len(&self) -> usize {
        self.groups.len()
    }

    fn measure(&self) -> usize {
        self.groups.measure() + size_of_val(&self.spans[..])
    }

    /// The span's start and end take the place of the rounded time.
    fn into_partials(self) -> SqlResult<Vec<ArrayRef>> {
        let starts = int64s(self.spans.iter().map(|&(first, _)| first));
        let ends = int64s(self.spans.iter().map(|&(_, last)| last.saturating_add(self.spec.gap)));
        Ok([starts, ends].into_iter().chain(self.groups.into_partials()?.into_iter().skip(1)).collect())
    }
}
