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

pub fn race_stragglers(
    lanes: &mut Lanes,
    dispatcher: &mut Dispatcher,
    checkpoint: &Checkpoint,
    cluster: &mut Cluster,
    out: &mut Outbox,
) {
    for stage in lanes.topology().stages() {
        if !lanes.topology().reads_kafka(stage) || !can_discard_loser(stage, &checkpoint.definition) {
            continue;
        }
        for index in stragglers(lanes, stage, out) {
            let slow = &lanes[index].live()[0];
            let are_receivers_placed =
                lanes.iter().all(|lane| lanes.topology().reads_kafka(lane.key().stage) || !lane.is_unsent());
            if let Some(spare) =
                spare_executor(slow.executor, stage, cluster, out.now()).filter(|_| are_receivers_placed)
            {
                let name = lanes.name(slow.id.key());
                out.fault(format!("{name} is slow on executor {}, so a second attempt races it", slow.executor_id));
                dispatcher.send(index, spare, lanes, checkpoint, cluster, out);
            }
        }
    }
}

/// The lanes whose one live attempt is far behind, once half of the stage has finished.
fn stragglers(lanes: &Lanes, stage: StageId, out: &mut Outbox) -> Vec<LaneIndex> {
    let count = lanes.of_stage(stage).len();
    let finished = lanes.of_stage(stage).iter().filter(|lane| lane.winner().is_some()).count();
    // The deadline saves adding up sizes in the many batches that end sooner.
    if finished == count || 2 * finished < count || !out.is_due(lanes.planned_at() + LEAST_WAIT) {
        return Vec::new();
    }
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
