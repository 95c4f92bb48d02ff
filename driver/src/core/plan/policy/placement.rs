//! Chooses an executor for each task: near its leader, where it ran before, and never so that the cluster idles.
//!
//! A task's cost on an executor is that executor's load per slot, plus a penalty for being further from the leader
//! than it could be. Starting from the last placement, a task moves only if that lowers its cost, so every move
//! improves the whole, the search ends, and placing the answer again moves nothing.

use std::cmp::Reverse;

use super::least_loaded::LeastLoaded;

/// By how far from its best tier a task runs, in fair loads. So a near executor carries about a fifth more.
const PENALTIES: [f64; 3] = [0.0, 0.2, 0.25];
/// In fair loads. A smaller gain is not worth a cold connection.
const LEAST_GAIN: f64 = 1.0 / 32.0;
/// Bounds the time. An unfinished search still gives a valid answer, and the next batch carries it on.
const MOST_ROUNDS: usize = 64;

#[derive(Clone, Copy, Debug, Default)]
pub struct Item {
    /// Above zero.
    pub weight: u64,
    pub preference: Preference,
    pub previous: Option<usize>,
}

/// Indices of groups of executors.
#[derive(Clone, Copy, Debug, Default)]
pub struct Preference {
    pub host: Option<usize>,
    pub rack: Option<usize>,
    /// The work never leaves `host`, whatever the load.
    pub is_pinned: bool,
}

/// Gives each item an index into `slots`, which has each executor's number of slots. Neither it nor a group is empty.
pub fn place(items: &[Item], groups: &[Vec<usize>], slots: &[u32]) -> Vec<usize> {
    let mut loads = ExecutorLoads::new(items, groups, slots);
    // In the order in which every round walks them.
    let placed = |index: usize| Placed { index, item: items[index], executor: 0, rank: 0 };
    let mut all: Vec<Placed> = heaviest_first(items).into_iter().map(placed).collect();
    let mut newcomers = Vec::new();
    for placed in &mut all {
        match placed.item.previous.and_then(|executor| Some((executor, loads.rank(&placed.item, executor)?))) {
            Some(found) => {
                (placed.executor, placed.rank) = found;
                loads.totals[placed.executor] += placed.item.weight;
            }
            None => newcomers.push(placed),
        }
    }
    loads.build_trees(groups);
    for placed in newcomers {
        let executor = loads.candidates(&placed.item).next().expect("every item has a tier");
        loads.put(placed, executor);
    }

    for _ in 0..MOST_ROUNDS {
        // Going home comes first, so that a new executor fills with its own tasks rather than with anyone's.
        let has_gone_home = loads.move_each(&mut all, ExecutorLoads::nearer_place);
        if !loads.move_each(&mut all, ExecutorLoads::lighter_place) && !has_gone_home {
            break;
        }
    }
    let mut places = vec![0; items.len()];
    all.iter().for_each(|placed| places[placed.index] = placed.executor);
    places
}

pub fn heaviest_first(items: &[Item]) -> Vec<usize> {
    let mut order: Vec<_> = items.iter().enumerate().map(|(index, item)| (Reverse(item.weight), index)).collect();
    order.sort_unstable();
    order.into_iter().map(|(_, index)| index).collect()
}

struct Placed {
    index: usize,
    item: Item,
    executor: usize,
    /// As [`ExecutorLoads::rank`] gives it.
    rank: usize,
}

struct ExecutorLoads<'a> {
    slots: &'a [u32],
    totals: Vec<u64>,
    /// `totals` per slot.
    loads: Vec<f64>,
    fair_load: f64,
    /// For each executor, its groups and its place in each.
    memberships: Vec<Vec<(usize, usize)>>,
    trees: Vec<LeastLoaded>,
    /// The index of a last group, which holds all executors.
    everyone: usize,
}

impl<'a> ExecutorLoads<'a> {
    fn new(items: &[Item], groups: &[Vec<usize>], slots: &'a [u32]) -> Self {
        let everyone = groups.len();
        let mut memberships: Vec<_> = (0..slots.len()).map(|executor| vec![(everyone, executor)]).collect();
        for (group, members) in groups.iter().enumerate() {
            members.iter().enumerate().for_each(|(place, &executor)| memberships[executor].push((group, place)));
        }
        let total_weight: f64 = items.iter().map(|item| item.weight as f64).sum();
        let fair_load = total_weight / slots.iter().copied().map(f64::from).sum::<f64>();
        Self {
            slots,
            totals: vec![0; slots.len()],
            loads: Vec::new(),
            fair_load,
            memberships,
            trees: Vec::new(),
            everyone,
        }
    }

    fn build_trees(&mut self, groups: &[Vec<usize>]) {
        self.loads =
            self.totals.iter().zip(self.slots).map(|(&total, &slots)| total as f64 / f64::from(slots)).collect();
        let everyone: Vec<usize> = (0..self.slots.len()).collect();
        self.trees = groups.iter().chain([&everyone]).map(|members| LeastLoaded::new(members, &self.loads)).collect();
    }

    fn put(&mut self, placed: &mut Placed, executor: usize) {
        self.set_total(executor, self.totals[executor] + placed.item.weight);
        placed.executor = executor;
        placed.rank = self.rank(&placed.item, executor).expect("a candidate is of one of the item's tiers");
    }

    /// Returns whether any has moved.
    fn move_each(&mut self, all: &mut [Placed], better_place: impl Fn(&Self, &Placed) -> Option<usize>) -> bool {
        let mut has_moved = false;
        for placed in all {
            if let Some(to) = better_place(self, placed) {
                self.set_total(placed.executor, self.totals[placed.executor] - placed.item.weight);
                self.put(placed, to);
                has_moved = true;
            }
        }
        has_moved
    }

    fn set_total(&mut self, executor: usize, total: u64) {
        self.totals[executor] = total;
        self.loads[executor] = total as f64 / f64::from(self.slots[executor]);
        for &(group, place) in &self.memberships[executor] {
            self.trees[group].update(place, &self.loads);
        }
    }

    /// The groups in which an item may run, nearest first.
    fn tiers(&self, item: &Item) -> impl Iterator<Item = usize> + use<> {
        let Preference { host, rack, is_pinned } = item.preference;
        let count = if is_pinned && host.is_some() { 1 } else { PENALTIES.len() };
        [host, rack, Some(self.everyone)].into_iter().flatten().take(count)
    }

    fn candidates(&self, item: &Item) -> impl Iterator<Item = usize> {
        self.tiers(item).map(|group| self.trees[group].get())
    }

    /// The first of the item's tiers that holds the executor.
    fn rank(&self, item: &Item, executor: usize) -> Option<usize> {
        self.tiers(item).position(|tier| self.memberships[executor].iter().any(|&(group, _)| group == tier))
    }

    /// How much the item's cost falls if it moves to an executor of this rank.
    fn gain(&self, placed: &Placed, to: usize, rank: usize) -> f64 {
        let half = |executor: usize| placed.item.weight as f64 / 2.0 / f64::from(self.slots[executor]);
        let (from, penalty) = (placed.executor, |rank: usize| PENALTIES[rank] * self.fair_load);
        (self.loads[from] - half(from) + penalty(placed.rank)) - (self.loads[to] + half(to) + penalty(rank))
    }

    /// The first candidate of the nearest `tiers` whose gain is enough. Its tier stands for its rank: if it is of a
    /// nearer tier too, that tier's candidate had no more load, and was not good enough.
    fn first_gaining(&self, placed: &Placed, tiers: usize, is_enough: impl Fn(f64) -> bool) -> Option<usize> {
        let mut candidates = self.candidates(&placed.item).take(tiers).enumerate();
        candidates.find(|&(rank, to)| to != placed.executor && is_enough(self.gain(placed, to, rank))).map(|(_, to)| to)
    }

    fn nearer_place(&self, placed: &Placed) -> Option<usize> {
        self.first_gaining(placed, placed.rank, |gain| gain >= 0.0)
    }

    /// Only an executor above the fair load sheds, so a newcomer takes its share and starts no chain of moves.
    fn lighter_place(&self, placed: &Placed) -> Option<usize> {
        let load = self.loads[placed.executor];
        if load <= self.fair_load {
            return None;
        }
        // While the task has a slot to itself, going further from its leader cannot make it faster.
        let tiers = if load > placed.item.weight as f64 { PENALTIES.len() } else { 1 + placed.rank };
        self.first_gaining(placed, tiers, |gain| gain > LEAST_GAIN * self.fair_load)
    }
}
