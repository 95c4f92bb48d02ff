//! Races a straggler with a second attempt elsewhere.
//!
//! Only lanes that read Kafka are raced. A second attempt of a shard lane would have to load the state, and have every
//! lane that feeds it run again.

use std::time::Duration;

use tranche_common::{LaneInput, StageId};

use super::dispatch::Dispatcher;
use super::lanes::{LaneIndex, Lanes};
use crate::core::checkpoint::{Checkpoint, Definition};
use crate::core::cluster::{Cluster, ExecutorIndex};
use crate::core::outbox::Outbox;

/// Below this, a second attempt would spend its lead on opening connections.
const LEAST_WAIT: Duration = Duration::from_secs(1);
/// How many times its expected duration a lane may take.
const SLOWNESS_ALLOWED: f64 = 2.0;
/// A look for stragglers walks over every task, so it is not taken again for each report.
const BETWEEN_LOOKS: Duration = Duration::from_millis(50);

#[derive(Debug, Default)]
pub struct Speculation {
    next_look: Duration,
}

impl Speculation {
    pub fn race_stragglers(
        &mut self,
        lanes: &mut Lanes,
        dispatcher: &mut Dispatcher,
        checkpoint: &Checkpoint,
        cluster: &mut Cluster,
        out: &mut Outbox,
    ) {
        for stage in lanes.topology().stages() {
            let unreported = lanes.unreported(stage);
            let is_half_done = unreported > 0 && 2 * unreported <= lanes.of_stage(stage).len();
            if !is_half_done
                || !lanes.topology().reads_kafka(stage)
                || !can_discard_loser(stage, &checkpoint.definition)
                || !out.is_due(self.next_look.max(lanes.planned_at() + LEAST_WAIT))
            {
                continue;
            }
            self.next_look = out.after(BETWEEN_LOOKS);
            let are_receivers_placed =
                lanes.iter().all(|lane| lanes.topology().reads_kafka(lane.key().stage) || !lane.is_unsent());
            for index in stragglers(lanes, stage, out).into_iter().filter(|_| are_receivers_placed) {
                let slow = &lanes[index].live()[0];
                if let Some(spare) = spare_executor(slow.executor, stage, cluster, out.now()) {
                    let name = lanes.name(slow.id.key());
                    out.fault(format!("{name} is slow on executor {}, so a second attempt races it", slow.executor_id));
                    dispatcher.send(index, spare, lanes, checkpoint, cluster, out);
                }
            }
        }
    }
}

/// The lanes whose one live attempt is far behind those that have finished.
fn stragglers(lanes: &Lanes, stage: StageId, out: &mut Outbox) -> Vec<LaneIndex> {
    let slowest = lanes.with_inputs(stage).filter_map(|(lane, input)| Some((lane.winner()?.took, size(input)))).max();
    let Some((slowest_time, slowest_size)) = slowest else { return Vec::new() };

    let is_behind = |&index: &LaneIndex| {
        let lane = &lanes[index];
        let ([live], None, 0) = (lane.live(), lane.report(), lane.failures()) else { return false };
        let expected = slowest_time.as_secs_f64() * (size(lanes.input(index)) as f64 / slowest_size as f64).max(1.0);
        Duration::try_from_secs_f64(SLOWNESS_ALLOWED * expected)
            .is_ok_and(|allowed| out.is_due(live.sent_at.saturating_add(allowed.max(LEAST_WAIT))))
    };
    lanes.indices(stage).filter(is_behind).collect()
}

fn spare_executor(slow: ExecutorIndex, stage: StageId, cluster: &Cluster, now: Duration) -> Option<ExecutorIndex> {
    cluster.usable(now).into_iter().find(|&executor| {
        let state = cluster.executor(executor);
        // Lanes after a shuffle hold no slot while they wait for the straggler.
        let reading = state.outstanding().iter().filter(|attempt| attempt.stage == stage).count();
        executor != slow && reading < state.lanes().len()
    })
}

fn can_discard_loser(stage: StageId, definition: &Definition) -> bool {
    let written = definition.shape.topology.outputs().filter(|(_, output)| output.stages.contains(&stage));
    written.filter_map(|(id, _)| definition.sink(id)).all(|sink| sink.kind.allows_speculation())
}

fn size(input: &LaneInput) -> u64 {
    input.tasks().iter().map(|task| task.from.distance_to(task.until)).sum::<u64>().max(1)
}
