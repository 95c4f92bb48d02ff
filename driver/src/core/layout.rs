//! Turns quotas into the lanes of a plan: splits ranges, places tasks, and divides shards.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use tranche_common::job::{Locality, Order};
use tranche_common::{LaneId, LaneInput, LanePlan, Partitioning, Task};

use super::inputs::{Sight, Watch};
use super::policy::placement::{self, Item, Preference};
use super::policy::shards::{self, Division};
use super::policy::split;
use super::roster::{Member, Seat};
use super::throttle::Quotas;
use super::{Checkpoint, Core, Nearness, Site, StageState};

/// A batch this small, in a job whose batches are this quick, is all fixed cost.
const LIGHT_BATCH: (u64, Duration) = (2_000, Duration::from_millis(500));
/// A hot range is split of its own accord only into pieces worth a fetch each.
const LEAST_HOT_PIECE: u64 = 20_000;
/// Bounds a plan's size, however small `max_task_records` is beside the backlog.
pub(super) const MOST_PIECES: u64 = 100_000;

#[derive(Debug)]
pub(super) struct Layout {
    /// By stage.
    divisions: Vec<Division>,
    pub last_batch_took: Option<Duration>,
}

impl Layout {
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
}

impl Core {
    /// The lanes of each stage, sorted. `seats` is not empty.
    pub(super) fn lay_out(&mut self, quotas: &Quotas, seats: &[Seat]) -> Vec<Vec<LanePlan>> {
        let lanes: Vec<LaneId> = seats.iter().flat_map(|&seat| &self.roster.member(seat).lanes).copied().collect();
        let tasks = self.cut_tasks(quotas, lanes.len() as u64);
        let mut stages = vec![self.place_tasks(tasks, quotas, seats)];

        let shapes = &self.working.definition.shape.stages;
        self.layout.divisions.resize(shapes.len(), Division::new());
        for (shape, division) in shapes.iter().zip(&mut self.layout.divisions).skip(1) {
            let most_lanes = if shape.partitioning == Partitioning::Single { 1 } else { lanes.len() };
            *division = shards::divide(self.working.shards, &lanes, most_lanes, division);
            let plan =
                |(lane, shards): &(LaneId, _)| LanePlan { lane: *lane, input: LaneInput::Shards(Clone::clone(shards)) };
            stages.push(division.iter().map(plan).collect());
        }
        stages
    }

    /// In order of sequence, each with the index of its position.
    fn cut_tasks(&self, quotas: &Quotas, slots: u64) -> Vec<(usize, Task)> {
        let ranges = || quotas.offsets.iter().copied().enumerate().filter(|&(_, size)| size > 0);
        let schedule = &self.settings.schedule;
        let may_spread =
            self.settings.order != Order::Partition && self.settings.may_split(&self.working.definition.shape);
        let hot = may_spread.then(|| quotas.total.div_ceil(slots).max(LEAST_HOT_PIECE));
        let largest = schedule.max_task_records.or(hot.filter(|_| schedule.min_tasks.is_none())).unwrap_or(u64::MAX);
        let sizes: Vec<u64> = ranges().map(|(_, size)| size).collect();
        let counts = split::piece_counts(&sizes, schedule.min_tasks.map_or(0, u64::from).min(MOST_PIECES), largest);

        let mut tasks = Vec::with_capacity(sizes.len());
        for ((index, size), count) in ranges().zip(counts) {
            let position = &self.working.positions[index];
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

    /// A light batch balances the number of partitions, read or not, so that a trickle moves nothing, and uses one
    /// slot of each executor, so that it costs few transactions and files. Any other balances offsets over all slots.
    fn place_tasks(&mut self, tasks: Vec<(usize, Task)>, quotas: &Quotas, seats: &[Seat]) -> Vec<LanePlan> {
        let is_light =
            quotas.total <= LIGHT_BATCH.0 && self.layout.last_batch_took.is_some_and(|took| took <= LIGHT_BATCH.1);
        let members: Vec<&Member> = seats.iter().map(|&seat| self.roster.member(seat)).collect();
        let mut executor_at = vec![None; self.roster.seat_count()];
        seats.iter().enumerate().for_each(|(executor, seat)| executor_at[seat.0] = Some(executor));

        // Each item's position, whether it is that partition's first piece, and its weight.
        let mut wanted: Vec<(usize, bool, u64)> = Vec::with_capacity(tasks.len());
        for (index, task) in &tasks {
            let is_first = wanted.last().is_none_or(|(last, ..)| last != index);
            wanted.push((*index, is_first, if is_light { 1 } else { task.from.distance_to(task.until) }));
        }
        let watches = &mut self.inputs.watches;
        if is_light {
            let is_resting = |&index: &usize| quotas.offsets[index] == 0 && watches[index].sight != Sight::Ignored;
            wanted.extend((0..watches.len()).filter(is_resting).map(|index| (index, true, 1)));
        }
        let mut topology = Topology::new(&members);
        let item = |&(index, is_first, weight): &(usize, bool, u64)| {
            let watch = &watches[index];
            let previous = watch.home.filter(|_| is_first).and_then(|seat| executor_at[seat.0]);
            Item { weight, preference: topology.preference(watch, self.settings.schedule.locality), previous }
        };
        let items: Vec<Item> = wanted.iter().map(item).collect();
        let slots: Vec<u32> = members.iter().map(|member| member.info.slots).collect();
        let places = placement::place(&items, &topology.groups, &slots);
        for (&(index, is_first, _), &executor) in wanted.iter().zip(&places) {
            if is_first {
                watches[index].home = Some(seats[executor]);
            }
        }

        let slots_used = |member: &&Member| vec![0; if is_light { 1 } else { member.lanes.len() }];
        let mut slot_loads: Vec<Vec<u64>> = members.iter().map(slots_used).collect();
        let mut lane_of = vec![LaneId(0); tasks.len()];
        for task in placement::heaviest_first(&items[..tasks.len()]) {
            let loads = &mut slot_loads[places[task]];
            let slot = (0..loads.len()).min_by_key(|&slot| loads[slot]).unwrap_or(0);
            loads[slot] += items[task].weight;
            lane_of[task] = members[places[task]].lanes[slot];
        }
        let mut by_lane = vec![Vec::new(); lane_of.iter().max().map_or(0, |lane| lane.0 as usize + 1)];
        tasks.into_iter().zip(lane_of).for_each(|((_, task), lane)| by_lane[lane.0 as usize].push(task));
        let lanes = (0..).map(LaneId).zip(by_lane).filter(|(_, tasks)| !tasks.is_empty());
        lanes.map(|(lane, tasks)| LanePlan { lane, input: LaneInput::Tasks(tasks) }).collect()
    }
}

impl Watch {
    /// How near an executor at `site` is to where this partition is best read.
    pub fn nearness(&self, site: &Site, locality: Locality) -> Nearness {
        let fixed = self.fixed_host.as_ref().filter(|_| locality == Locality::Fixed);
        match fixed.or(self.leader.as_ref()) {
            Some(wanted) if wanted.host_names.iter().any(|name| site.host_names.contains(name)) => Nearness::Host,
            Some(wanted) if wanted.rack.is_some() && wanted.rack == site.rack => Nearness::Rack,
            _ => Nearness::Any,
        }
    }
}

/// The executors, grouped by the hosts and racks that some partition asks for.
struct Topology<'a> {
    by_host_name: BTreeMap<&'a str, Vec<usize>>,
    by_rack: BTreeMap<&'a str, Vec<usize>>,
    groups: Vec<Vec<usize>>,
    group_numbers: BTreeMap<Vec<usize>, usize>,
    /// By address, which only saves work: equal sites get equal answers.
    known: BTreeMap<*const Site, Preference>,
}

impl<'a> Topology<'a> {
    fn new(members: &[&'a Member]) -> Self {
        let (mut by_host_name, mut by_rack) = (BTreeMap::<_, Vec<_>>::new(), BTreeMap::<_, Vec<_>>::new());
        for (executor, member) in members.iter().enumerate() {
            let site = &member.info.site;
            site.host_names.iter().for_each(|name| by_host_name.entry(name.as_str()).or_default().push(executor));
            site.rack.iter().for_each(|rack| by_rack.entry(rack.as_str()).or_default().push(executor));
        }
        Self { by_host_name, by_rack, groups: Vec::new(), group_numbers: BTreeMap::new(), known: BTreeMap::new() }
    }

    fn preference(&mut self, watch: &Watch, locality: Locality) -> Preference {
        let site = match locality {
            Locality::Brokers => watch.leader.as_ref(),
            Locality::Fixed => watch.fixed_host.as_ref(),
            Locality::Consistent => None,
        };
        let Some(site) = site else { return Preference::default() };
        if let Some(&known) = self.known.get(&Arc::as_ptr(site)) {
            return known;
        }
        let on_host = site.host_names.iter().filter_map(|name| self.by_host_name.get(name.as_str()));
        let on_host = on_host.flatten().copied().collect();
        let in_rack = site.rack.as_deref().and_then(|rack| self.by_rack.get(rack)).cloned().unwrap_or_default();
        let preference =
            Preference { host: self.group(on_host), rack: self.group(in_rack), is_pinned: locality == Locality::Fixed };
        self.known.insert(Arc::as_ptr(site), preference);
        preference
    }

    fn group(&mut self, mut executors: Vec<usize>) -> Option<usize> {
        executors.sort_unstable();
        executors.dedup();
        executors.first()?;
        Some(*self.group_numbers.entry(executors).or_insert_with_key(|executors| {
            self.groups.push(executors.clone());
            self.groups.len() - 1
        }))
    }
}
