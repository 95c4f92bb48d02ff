//! Tells lanes after a shuffle when to stop waiting.
//!
//! A lane sends nothing to another that it has no rows for, and says so in its outcome. Once all of a receiver's senders
//! have succeeded, the driver tells it how many did send. That is one message a receiver, in place of an empty stream
//! for each pair of lanes. A receiver that every sender had rows for needs no word, and does not wait for one.
//!
//! The count is enough only because a sender succeeds after its receivers hold its rows: a superseded attempt can have
//! left an empty delivery, which counts too.

use std::collections::BTreeMap;
use std::sync::Arc;

use tranche_common::{Destination, Epoch, LaneAttempt, ShuffleEnd, SkippedLanes};

use super::lane::{Lane, LiveAttempt};
use super::lanes::Lanes;
use crate::core::event::Command;
use crate::core::outbox::Outbox;

#[derive(Debug)]
pub struct Shuffles {
    epoch: Epoch,
    /// Lists of destinations, which many attempts share, with how many successful attempts have skipped each place.
    tallies: Vec<(Arc<[Destination]>, Vec<u32>)>,
    /// The same by receiver, until it is told.
    skips: BTreeMap<LaneAttempt, usize>,
}

impl Shuffles {
    pub fn new(epoch: Epoch) -> Self {
        Self { epoch, tallies: Vec::new(), skips: BTreeMap::new() }
    }

    /// `attempt` has succeeded. No other success of its lane has any of the same receivers, so none is counted twice.
    pub fn note_skipped(&mut self, attempt: &LiveAttempt, skipped: &SkippedLanes) {
        if skipped.is_empty() {
            return;
        }
        let known = self.tallies.iter().rposition(|(list, _)| Arc::ptr_eq(list, &attempt.destinations));
        let place = known.unwrap_or_else(|| {
            self.tallies.push((attempt.destinations.clone(), vec![0; attempt.destinations.len()]));
            self.tallies.len() - 1
        });
        skipped.tally(&mut self.tallies[place].1);
    }

    /// Tells each skipped receiver that no sender is still to feed it.
    pub fn end_finished(&mut self, lanes: &Lanes, out: &mut Outbox) {
        for (list, counts) in self.tallies.drain(..) {
            for (to, count) in list.iter().zip(counts).filter(|&(_, count)| count > 0) {
                let Destination { stage, lane, attempt, .. } = *to;
                let receiver = LaneAttempt { epoch: self.epoch, batch: lanes.plan().batch, stage, lane, attempt };
                *self.skips.entry(receiver).or_default() += count as usize;
            }
        }
        if self.skips.is_empty() {
            return;
        }
        for stage in lanes.topology().stages() {
            let fed_through = lanes.upstream(stage).map(Lane::fed_through).min().unwrap_or(0);
            let upstream = lanes.upstream_count(stage);
            for live in lanes.of_stage(stage).iter().flat_map(Lane::live).filter(|live| live.serial < fed_through) {
                if let Some(skips) = self.skips.remove(&live.id) {
                    let end = ShuffleEnd { receiver: live.id, senders: upstream - skips };
                    out.send(Command::EndShuffle(live.executor_id.clone(), end));
                }
            }
        }
    }
}
