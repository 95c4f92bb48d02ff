//! One batch of a join of all pairs: the new right rows meet the old left ones, the new left rows meet all right ones,
//! and then the rows that the watermark has ended come out alone if they must. Each step gives a slice at a time.

use std::sync::Arc;

use arrow::array::RecordBatch;

use super::output::Pairs;
use super::side::Row;
use super::spec::{JoinSpec, LEFT, RIGHT, Retention};
use super::state::{Arrivals, JoinState};
use crate::batch::BATCH_ROWS;
use crate::error::SqlResult;
use crate::operators::interface::{OperatorClock, Parcels, Store, StoreContext};

pub(super) struct PairStore {
    state: JoinState,
    /// Absent between batches.
    step: Option<Step>,
    arrivals: Arrivals,
    /// By side, the rows of earlier batches that found their first match in this one.
    matched: [Vec<Row>; 2],
}

enum Step {
    /// The new rows of `side` look for their matches. `row` has had the first `passed` of its candidates.
    Probe { side: usize, row: u32, passed: usize },
    /// These rows of `side` are still to come out alone, the last first.
    GiveUnmatched { side: usize, rows: Vec<u32> },
}

impl PairStore {
    pub fn new(spec: &Arc<JoinSpec>) -> SqlResult<Self> {
        Ok(Self {
            state: JoinState::new(spec)?,
            step: None,
            arrivals: Arrivals::default(),
            matched: Default::default(),
        })
    }

    fn begin_probe(&self, side: usize) -> Step {
        Step::Probe { side, row: self.arrivals.firsts[side], passed: 0 }
    }

    /// The rows of the other side that have the key of `row` and may be within the bounds, and the least expiry of one
    /// that is.
    #[inline]
    fn candidates(&self, side: usize, row: &Row) -> (&[u32], i64) {
        let (specs, others) = (&self.state.spec.sides, &self.state.sides[1 - side]);
        let is_bounded = |side: usize| matches!(specs[side].retention, Retention::Bounded { .. });
        let mut list = if is_bounded(side) { others.of_key_until(row.key, row.expiry) } else { others.of_key(row.key) };
        let least_expiry = if is_bounded(1 - side) { row.time } else { i64::MIN };
        if specs[1 - side].expires_in_order() {
            list = &list[list.partition_point(|&other| others.row(other).expiry < least_expiry)..];
        }
        (list, least_expiry)
    }

    /// The next slice of pairs that are within the bounds. Moves `row` and `passed` on.
    fn next_pairs(&self, side: usize, row: &mut u32, passed: &mut usize) -> Pairs {
        let (spec, own, others) = (&self.state.spec, &self.state.sides[side], &self.state.sides[1 - side]);
        let one_is_enough = !spec.gives_pairs && spec.rest.is_none() && spec.sides[side].tracks_matches();
        let (mut pairs, until) = (Pairs::default(), own.len().min(row.saturating_add(BATCH_ROWS as u32)));
        while *row < until {
            let (candidates, least_expiry) =
                if own.row(*row).has_ended { (&[][..], 0) } else { self.candidates(side, own.row(*row)) };
            for &other in candidates.iter().skip(*passed) {
                if pairs.len() == BATCH_ROWS {
                    return pairs;
                }
                *passed += 1;
                if !others.row(other).has_ended && others.row(other).expiry >= least_expiry {
                    pairs.push(side, *row, other);
                    if one_is_enough {
                        break;
                    }
                }
            }
            (*row, *passed) = (*row + 1, 0);
        }
        pairs
    }

    /// Notes that `pairs` have matched, and leaves those that come out.
    fn note_matches(&mut self, pairs: &mut Pairs) {
        let spec = self.state.spec.clone();
        for side in [LEFT, RIGHT].into_iter().filter(|&side| spec.sides[side].tracks_matches()) {
            let mut comes_out = Vec::with_capacity(pairs.len());
            for &number in &pairs.0[side] {
                let is_first = self.state.note_match(side, number);
                if is_first && number < self.arrivals.firsts[side] {
                    self.matched[side].push(*self.state.sides[side].row(number));
                }
                comes_out.push(is_first && spec.sides[side].gives_matched);
            }
            if !spec.gives_pairs {
                pairs.retain(&comes_out);
            }
        }
    }

    /// Ends the rows of `side` that have expired, and gives those that have never matched.
    fn expire(&mut self, side: usize, horizon: i64) -> Vec<u32> {
        let rows = &mut self.state.sides[side];
        let mut due = rows.take_due(horizon);
        due.iter().for_each(|&number| rows.end(number));
        due.retain(|&number| !rows.row(number).has_matched);
        due
    }

    fn horizons(&self, side: usize, clock: OperatorClock) -> (i64, i64) {
        self.state.spec.sides[side].retention.horizons(clock)
    }

    fn begin_giving(&mut self, side: usize, clock: OperatorClock) -> SqlResult<Step> {
        let mut expired = self.expire(side, self.horizons(side, clock).1);
        let mut rows = std::mem::take(&mut self.arrivals.cannot_match[side]);
        if self.state.spec.sides[side].gives_unmatched {
            self.state.sort_by_expiry(side, &mut expired)?;
            rows.extend(expired);
            rows.reverse();
        }
        Ok(Step::GiveUnmatched { side, rows })
    }

    fn end_batch(&mut self, context: &mut StoreContext) -> SqlResult<()> {
        for side in [LEFT, RIGHT] {
            let (_, horizon) = self.horizons(side, context.clock);
            let mut matched = std::mem::take(&mut self.matched[side]);
            matched.retain(|row| row.expiry >= horizon);
            self.state.log(side, self.arrivals.firsts[side], &matched, context)?;
        }
        self.state.sweep()
    }

    /// Takes `step`, and sets the next.
    fn take(&mut self, step: Step, context: &mut StoreContext) -> SqlResult<Vec<RecordBatch>> {
        let (mut pairs, spec) = (Pairs::default(), self.state.spec.clone());
        self.step = match step {
            Step::Probe { side, mut row, mut passed } if row < self.state.sides[side].len() => {
                pairs = self.next_pairs(side, &mut row, &mut passed);
                if let Some(rest) = &spec.rest {
                    pairs.retain(&pairs.test(rest, &self.state, context)?);
                }
                self.note_matches(&mut pairs);
                Some(Step::Probe { side, row, passed })
            }
            Step::Probe { side, .. } => {
                self.state.index(side);
                context.reserve(self.state.bytes())?;
                Some(if side == RIGHT { self.begin_probe(LEFT) } else { self.begin_giving(LEFT, context.clock)? })
            }
            Step::GiveUnmatched { side, mut rows } if !rows.is_empty() => {
                let slice = Vec::from_iter(rows.drain(rows.len().saturating_sub(BATCH_ROWS)..).rev());
                pairs = Pairs::alone(side, &slice);
                Some(Step::GiveUnmatched { side, rows })
            }
            Step::GiveUnmatched { side: LEFT, .. } => Some(self.begin_giving(RIGHT, context.clock)?),
            Step::GiveUnmatched { .. } => self.end_batch(context).map(|()| None)?,
        };
        pairs.output(&self.state)
    }
}

impl Store for PairStore {
    fn replay(&mut self, logged: &RecordBatch, closed: i64) -> SqlResult<()> {
        self.state.replay(logged, closed)
    }

    fn advance(&mut self, parcels: Parcels, context: &mut StoreContext) -> SqlResult<Vec<RecordBatch>> {
        self.state.settle();
        for side in [LEFT, RIGHT] {
            // A replay brings back rows that earlier batches ended, and a `state_ttl` runs out between batches.
            self.expire(side, self.horizons(side, context.clock).0);
        }
        self.arrivals = self.state.take_in(parcels, context)?;
        self.step = Some(self.begin_probe(RIGHT));
        self.resume(context)
    }

    fn has_more(&self) -> bool {
        self.step.is_some()
    }

    fn resume(&mut self, context: &mut StoreContext) -> SqlResult<Vec<RecordBatch>> {
        self.step.take().map_or(Ok(Vec::new()), |step| self.take(step, context))
    }

    fn export(mut self: Box<Self>, forget: Option<OperatorClock>) -> SqlResult<Vec<RecordBatch>> {
        for (side, clock) in [LEFT, RIGHT].into_iter().filter_map(|side| Some((side, forget?))) {
            let (horizon, _) = self.horizons(side, clock);
            let rows = &mut self.state.sides[side];
            for number in rows.live_from(0) {
                if rows.row(number).expiry < horizon {
                    rows.end(number);
                }
            }
        }
        self.state.export(forget.is_some())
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
        let waiting = [LEFT, RIGHT].into_iter().filter(|&side| self.state.spec.sides[side].gives_unmatched);
        waiting.filter_map(|side| self.state.next_due(side)).min()
    }
}
