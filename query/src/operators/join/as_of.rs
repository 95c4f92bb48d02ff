//! One batch of an as-of join. A left row waits until the watermark has passed it, so that no version for it is still
//! to come, and then meets the last version of its key at its time.

use std::sync::Arc;

use arrow::array::RecordBatch;

use super::output::Pairs;
use super::spec::{JoinSpec, LEFT, RIGHT};
use super::state::JoinState;
use crate::batch::BATCH_ROWS;
use crate::error::SqlResult;
use crate::operators::interface::{OperatorClock, Parcels, Store, StoreContext};
use crate::operators::shared::row_buffer::NO_ROW;

pub(super) struct AsOfStore {
    state: JoinState,
    /// The left rows that are still to come out, the last first. Absent between batches.
    due: Option<Vec<u32>>,
    /// By side, the first row of this batch.
    firsts: [u32; 2],
}

impl AsOfStore {
    pub fn new(spec: &Arc<JoinSpec>) -> SqlResult<Self> {
        Ok(Self { state: JoinState::new(spec)?, due: None, firsts: [0; 2] })
    }

    fn horizons(&self, side: usize, clock: OperatorClock) -> (i64, i64) {
        self.state.spec.sides[side].retention.horizons(clock)
    }

    /// Ends each version that a later one hides from every left row at or after `horizon`.
    fn end_hidden_versions(&mut self, horizon: i64) {
        self.state.index(RIGHT);
        let versions = &mut self.state.sides[RIGHT];
        for number in versions.take_due(horizon) {
            let Some((&last, hidden)) = versions.of_key_until(versions.row(number).key, horizon - 1).split_last()
            else {
                continue;
            };
            let hidden = hidden.iter().rev().copied().take_while(|&version| !versions.row(version).has_ended);
            for version in Vec::from_iter(hidden.chain((number != last).then_some(number))) {
                versions.end(version);
            }
        }
    }

    fn join(&mut self, rows: &[u32], context: &mut StoreContext) -> SqlResult<Pairs> {
        let ([left, right], has_deletes) = (&self.state.sides, self.state.spec.sides[RIGHT].has_deletes);
        let version_of = |&number: &u32| {
            let row = Some(left.row(number)).filter(|row| !row.has_ended);
            let version = row.and_then(|row| right.of_key_until(row.key, row.expiry).last().copied());
            version.filter(|&version| !(has_deletes && right.row(version).id % 2 == 1)).unwrap_or(NO_ROW)
        };
        let mut pairs = Pairs([rows.to_vec(), rows.iter().map(version_of).collect()]);
        let has_version = |pairs: &Pairs| Vec::from_iter(pairs.0[RIGHT].iter().map(|&version| version != NO_ROW));
        if let Some(rest) = &self.state.spec.rest {
            let mut found = Pairs(pairs.0.clone());
            found.retain(&has_version(&pairs));
            let versions = pairs.0[RIGHT].iter_mut().filter(|version| **version != NO_ROW);
            for (version, _) in versions.zip(found.test(rest, &self.state, context)?).filter(|(_, passes)| !passes) {
                *version = NO_ROW;
            }
        }
        if !self.state.spec.sides[LEFT].gives_unmatched {
            pairs.retain(&has_version(&pairs));
        }
        rows.iter().for_each(|&number| self.state.sides[LEFT].end(number));
        Ok(pairs)
    }
}

impl Store for AsOfStore {
    /// A log holds many versions that have since been hidden, which need not fit in memory together.
    fn replay(&mut self, logged: &RecordBatch, closed: i64) -> SqlResult<()> {
        self.state.replay(logged, closed)?;
        self.end_hidden_versions(self.horizons(RIGHT, OperatorClock { closed, ..OperatorClock::default() }).0);
        self.state.sweep()
    }

    fn advance(&mut self, parcels: Parcels, context: &mut StoreContext) -> SqlResult<Vec<RecordBatch>> {
        let (_, horizon) = self.horizons(LEFT, context.clock);
        let mut arrivals = self.state.take_in(parcels, context)?;
        self.state.settle();
        context.reserve(self.state.bytes())?;
        let (mut due, mut passed) =
            (std::mem::take(&mut arrivals.cannot_match[LEFT]), self.state.sides[LEFT].take_due(horizon));
        self.state.sort_by_expiry(LEFT, &mut passed)?;
        due.extend(passed);
        due.reverse();
        (self.due, self.firsts) = (Some(due), arrivals.firsts);
        self.resume(context)
    }

    fn has_more(&self) -> bool {
        self.due.is_some()
    }

    fn resume(&mut self, context: &mut StoreContext) -> SqlResult<Vec<RecordBatch>> {
        if let Some(due) = self.due.as_mut().filter(|due| !due.is_empty()) {
            let slice = Vec::from_iter(due.drain(due.len().saturating_sub(BATCH_ROWS)..).rev());
            return self.join(&slice, context)?.output(&self.state);
        }
        self.due = None;
        self.end_hidden_versions(self.horizons(RIGHT, context.clock).1);
        for side in [LEFT, RIGHT] {
            self.state.log(side, self.firsts[side], &[], context)?;
        }
        self.state.sweep().map(|()| Vec::new())
    }

    fn export(mut self: Box<Self>, _: Option<OperatorClock>) -> SqlResult<Vec<RecordBatch>> {
        self.state.export(true)
    }

    fn bytes(&mut self) -> usize {
        self.state.bytes()
    }

    fn growth_bytes(&self, rows: usize) -> usize {
        self.state.growth_bytes(rows)
    }

    fn keys(&self) -> usize {
        self.state.live()
    }

    fn next_end(&self) -> Option<i64> {
        self.state.next_due(LEFT)
    }
}
