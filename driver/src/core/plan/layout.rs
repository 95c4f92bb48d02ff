//! Turns quotas into the lanes of a plan: splits ranges, places tasks, and divides shards.

use std::time::Duration;

use tranche_common::job::{Locality, Order};
use tranche_common::{LaneId, LaneInput, LanePlan, Partitioning, StageId, Task};

use super::locality::ExecutorGroups;
use super::policy::placement::{self, Item};
use super::policy::shards::{self, Division};
use super::policy::split::{self, MOST_PIECES};
use super::throttle::Quotas;
use crate::core::checkpoint::{Checkpoint, StageState};
use crate::core::cluster::{Cluster, ExecutorIndex, ExecutorState};
use crate::core::input::{InputTracker, PartitionState};
use crate::core::settings::Settings;

/// A batch this small, in a job whose batches are this quick, is all fixed cost.
const LIGHT_BATCH: (u64, Duration) = (2_000, Duration::from_millis(500));
/// A hot range is split of its own accord only into pieces worth a fetch each.
const LEAST_HOT_PIECE: u64 = 20_000;

#[derive(Debug)]
pub struct LaneLayout {
    /// By stage.
    divisions: Vec<Division>,
    last_batch_took: Option<Duration>,
}

pub struct Placed {
    /// The lanes of each stage, sorted.
    pub stages: Vec<Vec<LanePlan>>,
    /// Where each partition went, by the index of its position.
    pub executors: Vec<(usize, ExecutorIndex)>,
}

impl LaneLayout {
    /// Starts from the shards as the last driver divided them.
    pub fn new(checkpoint: &Checkpoint) -> Self {
        let shards_of = |lane: &LanePlan| match &lane.input {
            LaneInput::Shards(shards) => Some((lane.lane, shards.clone())),
            LaneInput::Tasks(_) => None,
        };
        let held =
            |state: &StageState| state.holders.iter().map(|holder| (holder.lane, holder.shards.clone())).collect();
        let divisions = match &checkpoint.pending {
            Some(pending) => {
                pending.plan.stages.iter().map(|lanes| lanes.iter().filter_map(shards_of).collect()).collect()
            }
            None => checkpoint.state.iter().map(held).collect(),
        };
        Self { divisions, last_batch_took: None }
    }

    pub fn observe(&mut self, batch_took: Duration) {
        self.last_batch_took = Some(batch_took);
    }

    pub fn lay_out(
        &mut self,
        quotas: &Quotas,
        settings: &Settings,
        checkpoint: &Checkpoint,
        input: &InputTracker,
        cluster: &Cluster,
        now: Duration,
    ) -> Placed {
        let usable = cluster.usable(now);
        let lanes: Vec<LaneId> = usable.iter().flat_map(|&index| cluster.executor(index).lanes()).copied().collect();
        let is_light = quotas.total <= LIGHT_BATCH.0 && self.last_batch_took.is_some_and(|took| took <= LIGHT_BATCH.1);
        let tasks = cut_tasks(quotas, lanes.len() as u64, settings, checkpoint);
        let partitions: Vec<PartitionState> = input.partitions(checkpoint).collect();
        let (readers, executors) =
            place_tasks(tasks, is_light, quotas, &partitions, settings.schedule.locality, &usable, cluster);

        let shape = &checkpoint.definition.shape;
        self.divisions.resize(shape.stages.len(), Division::new());
        let mut readers = Some(readers);
        let lanes_of = |stage: StageId| {
            if shape.topology.reads_kafka(stage) {
                return readers.take().expect("only one stage reads Kafka");
            }
            let most_lanes = if shape.stage(stage).partitioning == Partitioning::Single { 1 } else { lanes.len() };
            let division = &mut self.divisions[stage.index()];
            *division = shards::divide(checkpoint.shards, &lanes, most_lanes, division);
            division.iter().cloned().map(|(lane, shards)| LanePlan { lane, input: LaneInput::Shards(shards) }).collect()
        };
        let stages = shape.topology.stages().map(lanes_of).collect();
        Placed { stages, executors }
    }
}

/// In order of sequence, each with the index of its position.
fn cut_tasks(quotas: &Quotas, slots: u64, settings: &Settings, checkpoint: &Checkpoint) -> Vec<(usize, Task)> {
    let schedule = &settings.schedule;
    let may_spread = settings.order != Order::Partition && settings.may_split(&checkpoint.definition.shape);
    let hot = may_spread.then(|| quotas.total.div_ceil(slots).max(LEAST_HOT_PIECE));
    let largest = schedule.max_task_records.or(hot.filter(|_| schedule.min_tasks.is_none())).unwrap_or(u64::MAX);
    let sizes: Vec<u64> = quotas.ranges().map(|(_, size)| size).collect();
    let counts = split::piece_counts(&sizes, schedule.min_tasks.map_or(0, u64::from).min(MOST_PIECES), largest);

    let mut tasks = Vec::with_capacity(sizes.len());
    for ((index, size), count) in quotas.ranges().zip(counts) {
        let position = &checkpoint.positions[index];
        for (from, until) in split::pieces((position.next, position.next.plus(size)), count) {
            let task = Task {
                partition: position.partition.clone(),
                topic_id: position.topic_id,
                from,
                until,
                leader_epoch: position.leader_epoch.filter(|_| from == position.next),
                sequence: tasks.len() as u32,
            };
            tasks.push((index, task));
        }
    }
    tasks
}

/// A light batch balances the number of partitions, read or not, so that a trickle moves nothing, and uses one slot of
/// each executor, so that it costs few transactions and files. Any other balances offsets over all slots.
fn place_tasks(
    tasks: Vec<(usize, Task)>,
    is_light: bool,
    quotas: &Quotas,
    partitions: &[PartitionState],
    locality: Locality,
    usable: &[ExecutorIndex],
    cluster: &Cluster,
) -> (Vec<LanePlan>, Vec<(usize, ExecutorIndex)>) {
    let executors: Vec<&ExecutorState> = usable.iter().map(|&index| cluster.executor(index)).collect();
    let mut place_of = vec![None; cluster.index_bound()];
    usable.iter().enumerate().for_each(|(place, index)| place_of[index.0] = Some(place));

    // Each item's position, whether it is that partition's first piece, and its weight.
    let mut wanted: Vec<(usize, bool, u64)> = Vec::with_capacity(tasks.len());
    for (index, task) in &tasks {
        let is_first = wanted.last().is_none_or(|(last, ..)| last != index);
        wanted.push((*index, is_first, if is_light { 1 } else { task.from.distance_to(task.until) }));
    }
    if is_light {
        let is_resting = |&index: &usize| quotas.offsets[index] == 0 && partitions[index].is_active();
        wanted.extend((0..partitions.len()).filter(is_resting).map(|index| (index, true, 1)));
    }
    let mut groups = ExecutorGroups::new(&executors);
    let item = |&(index, is_first, weight): &(usize, bool, u64)| {
        let previous = partitions[index].scheduling().executor.filter(|_| is_first).and_then(|last| place_of[last.0]);
        Item { weight, preference: groups.preference(partitions[index], locality), previous }
    };
    let items: Vec<Item> = wanted.iter().map(item).collect();
    let slots: Vec<u32> = executors.iter().map(|executor| executor.info().slots).collect();
    let places = placement::place(&items, groups.groups(), &slots);
    let firsts = wanted.iter().zip(&places).filter(|((_, is_first, _), _)| *is_first);
    let placed = firsts.map(|(&(index, ..), &place)| (index, usable[place])).collect();

    let mut lane_of = Vec::from_iter(places[..tasks.len()].iter().map(|&place| executors[place].lanes()[0]));
    if !is_light && slots.iter().any(|&slots| slots > 1) {
        let mut slot_loads: Vec<Vec<u64>> = slots.iter().map(|&slots| vec![0; slots as usize]).collect();
        for task in placement::heaviest_first(&items) {
            let loads = &mut slot_loads[places[task]];
            let slot = (0..loads.len()).min_by_key(|&slot| loads[slot]).unwrap_or(0);
            loads[slot] += items[task].weight;
            lane_of[task] = executors[places[task]].lanes()[slot];
        }
    }
    let mut counts = vec![0; lane_of.iter().max().map_or(0, |lane| lane.0 as usize + 1)];
    lane_of.iter().for_each(|lane| counts[lane.0 as usize] += 1);
    let mut by_lane: Vec<Vec<Task>> = counts.into_iter().map(Vec::with_capacity).collect();
    tasks.into_iter().zip(lane_of).for_each(|((_, task), lane)| by_lane[lane.0 as usize].push(task));
    let lanes = (0..).map(LaneId).zip(by_lane).filter(|(_, tasks)| !tasks.is_empty());
    (lanes.map(|(lane, tasks)| LanePlan { lane, input: LaneInput::Tasks(tasks) }).collect(), placed)
}
