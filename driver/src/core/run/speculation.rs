//! Races a straggler with a second attempt elsewhere.

use std::time::Duration;

use tranche_common::{LanePlan, SinkKind};

use super::Run;
use crate::core::outbox::Outbox;
use crate::core::roster::Roster;
use crate::core::{Checkpoint, Definition};

/// Below this, a second attempt would spend its lead on opening connections.
const LEAST_WAIT: Duration = Duration::from_secs(1);
/// How many times its expected duration a lane may take.
const PATIENCE: f64 = 2.0;

impl Run {
    /// Only lanes that read Kafka are raced. A second attempt of a shard lane would have to load the state, and have
    /// every lane before it run again.
    pub fn speculate(&mut self, checkpoint: &Checkpoint, roster: &mut Roster, out: &mut Outbox) {
        let readers = &self.stages[0];
        let finished = readers.iter().filter(|lane| lane.took.is_some()).count();
        if finished == readers.len() || 2 * finished < readers.len() || !can_discard_loser(&checkpoint.definition) {
            return;
        }
        // Saves adding up sizes in the many batches that end sooner.
        if !out.is_due(self.planned_at + LEAST_WAIT) {
            return;
        }
        let sizes: Vec<u64> = self.plan.stages[0].iter().map(size).collect();
        let slowest = readers.iter().zip(&sizes).filter_map(|(lane, &size)| Some((lane.took?, size))).max();
        let Some((slowest_time, slowest_size)) = slowest else { return };

        for (place, &size) in sizes.iter().enumerate() {
            let lane = &self.stages[0][place];
            let ([live], None, 0) = (lane.live.as_slice(), &lane.report, lane.setbacks) else { continue };
            let expected = slowest_time.as_secs_f64() * (size as f64 / slowest_size as f64).max(1.0);
            let Ok(allowed) = Duration::try_from_secs_f64(PATIENCE * expected) else { continue };
            if !out.is_due(live.sent_at.saturating_add(allowed.max(LEAST_WAIT))) {
                continue;
            }
            let spare = roster.usable(out.now.steady).into_iter().find(|&seat| {
                let member = roster.member(seat);
                // Later stages hold no slot while they wait for this lane.
                let reading = member.outstanding.iter().filter(|attempt| attempt.stage.0 == 0).count();
                seat != live.seat && reading < member.lanes.len()
            });
            let are_receivers_placed =
                self.stages[1..].iter().flatten().all(|lane| lane.report.is_some() || !lane.live.is_empty());
            if let Some(seat) = spare.filter(|_| are_receivers_placed) {
                let name = self.name_of(live.id.stage, live.id.lane);
                out.fault(format!("{name} is slow on executor {}, so a second attempt races it", live.executor));
                self.send(0, place, seat, checkpoint, roster, out);
            }
        }
    }
}

fn can_discard_loser(definition: &Definition) -> bool {
    let output = (definition.shape.stages.len() == 1).then_some(definition.sink);
    output.iter().chain(&definition.dead_letter).map(|sink| sink.kind).all(SinkKind::allows_speculation)
}

fn size(lane: &LanePlan) -> u64 {
    lane.input.tasks().iter().map(|task| task.from.distance_to(task.until)).sum::<u64>().max(1)
}
