//! The executors, and the lanes that their slots stand for.
//!
//! - Each lane number belongs to at most one executor. The lowest free numbers are reused, which keeps the set of
//!   transactional ids small.
//! - An executor that goes is forgotten at once, with its lanes and leases. The caller gets a [`Departure`], and must
//!   pass it to all that hold the executor's index.
//! - An executor that is leaving gets no new lane, and is dismissed once it has answered every order.

mod executor;
mod leases;

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use tranche_common::{ExecutorId, LaneId};

pub use self::executor::{ExecutorIndex, ExecutorState, Standing};
use self::leases::Leases;
use super::event::{Command, ExecutorEvent, ExecutorInfo};
use super::outbox::Outbox;
use super::settings::Setup;

pub const MOST_SLOTS: u32 = 4096;
/// How long after the first executor a new driver waits for the others that held state.
const REJOIN_WITHIN: Duration = Duration::from_millis(500);
/// A driver that wakes this long after its deadline was itself held up.
const OVERSLEPT: Duration = Duration::from_millis(500);

#[derive(Clone, Copy, Debug)]
pub struct Departure {
    pub executor: ExecutorIndex,
    pub cause: DepartureCause,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum DepartureCause {
    Closed,
    Silent,
    Left,
}

#[derive(Debug, Default)]
pub struct Cluster {
    executors: Vec<Option<ExecutorState>>,
    by_id: BTreeMap<ExecutorId, ExecutorIndex>,
    /// By lane.
    owners: Vec<Option<ExecutorIndex>>,
    leases: Leases,
    /// The lanes whose state each executor held under the last driver, until the first batch is sent out.
    earlier_lanes: BTreeMap<ExecutorId, BTreeSet<LaneId>>,
    first_joined_at: Option<Duration>,
    /// `min_executors` until the first batch, and then one.
    needed: usize,
    timeout: Duration,
    /// No executor is due to be dismissed before this.
    next_review: Duration,
}

impl Cluster {
    pub fn new(setup: &Setup) -> Self {
        let (needed, timeout) = (setup.min_executors.max(1), setup.settings.schedule.executor_timeout);
        let mut cluster = Self { needed, timeout, ..Self::default() };
        for holder in setup.checkpoint.state.iter().flat_map(|state| &state.holders) {
            cluster.earlier_lanes.entry(holder.executor.clone()).or_default().insert(holder.lane);
            cluster.owners.resize(cluster.owners.len().max(holder.lane.0 as usize + 1), None);
        }
        cluster
    }

    /// Returns the executor of the same id that the new one replaces.
    pub fn on_joined(&mut self, info: ExecutorInfo, out: &mut Outbox) -> Option<Departure> {
        let replaced = self.index_of(&info.id).map(|executor| self.remove(executor, DepartureCause::Closed, out));
        tracing::info!(executor = %info.id, slots = info.slots, "executor joined");
        self.admit(info, out.now());
        replaced
    }

    pub fn on_event(&mut self, executor: ExecutorIndex, event: &ExecutorEvent, out: &mut Outbox) -> Option<Departure> {
        let state = self.executor_mut(executor);
        state.hear(event, out.now());
        match (event, state.is_leaving()) {
            (ExecutorEvent::Closed, true) => return Some(self.remove(executor, DepartureCause::Left, out)),
            (ExecutorEvent::Closed, false) => return Some(self.remove(executor, DepartureCause::Closed, out)),
            (_, true) => self.next_review = out.now(),
            (_, false) => {}
        }
        None
    }

    /// Dismisses executors that have fallen silent, and those that asked to leave and have finished their lanes.
    pub fn dismiss_overdue(&mut self, out: &mut Outbox) -> Vec<Departure> {
        if !out.is_due(self.next_review) {
            return Vec::new();
        }
        let mut next_review = out.after(self.timeout);
        let mut overdue = Vec::new();
        for (executor, state) in self.executors() {
            let silent_at = state.last_heard().saturating_add(self.timeout);
            if state.is_leaving() && state.outstanding().is_empty() {
                overdue.push((executor, DepartureCause::Left, "it asked to leave".to_owned()));
            } else if silent_at <= out.now() {
                overdue.push((executor, DepartureCause::Silent, format!("it was silent for {:?}", self.timeout)));
            } else {
                next_review = next_review.min(silent_at);
            }
        }
        self.next_review = next_review;
        out.is_due(next_review);
        let dismiss = |(executor, cause, reason)| {
            out.send(Command::Dismiss { executor: self.executor(executor).info().id.clone(), reason });
            self.remove(executor, cause, out)
        };
        overdue.into_iter().map(dismiss).collect()
    }

    /// If the driver itself was held up, what executors said meanwhile may still be on its way.
    pub fn excuse_silence_if_overslept(&mut self, out: &Outbox) {
        if out.deadline().is_some_and(|deadline| out.now() > deadline.saturating_add(OVERSLEPT)) {
            let instant = out.now().saturating_sub(self.timeout / 2);
            self.executors.iter_mut().flatten().for_each(|state| state.excuse_silence_before(instant));
        }
    }

    /// Whether a batch may start. `min_executors` holds back only the first.
    pub fn has_enough_executors(&mut self, out: &mut Outbox) -> bool {
        let has_enough = self.shortfall().is_none() && self.have_holders_rejoined(out);
        if has_enough {
            self.needed = 1;
        }
        has_enough
    }

    /// How many executors are not leaving and how many a batch needs, if the first is too few.
    pub fn shortfall(&self) -> Option<(usize, usize)> {
        let staying = self.executors.iter().flatten().filter(|state| !state.is_leaving()).count();
        (staying < self.needed).then_some((staying, self.needed))
    }

    pub fn is_empty(&self) -> bool {
        self.by_id.is_empty()
    }

    pub fn index_of(&self, id: &ExecutorId) -> Option<ExecutorIndex> {
        self.by_id.get(id).copied()
    }

    /// Every index is below this.
    pub fn index_bound(&self) -> usize {
        self.executors.len()
    }

    pub fn get(&self, executor: ExecutorIndex) -> Option<&ExecutorState> {
        self.executors.get(executor.0)?.as_ref()
    }

    pub fn executor(&self, executor: ExecutorIndex) -> &ExecutorState {
        self.get(executor).expect("an index is forgotten when its executor goes")
    }

    pub fn executor_mut(&mut self, executor: ExecutorIndex) -> &mut ExecutorState {
        self.executors[executor.0].as_mut().expect("an index is forgotten when its executor goes")
    }

    /// In order of id, so that placement does not depend on who dialled first.
    pub fn executors(&self) -> impl Iterator<Item = (ExecutorIndex, &ExecutorState)> {
        self.by_id.values().map(|&executor| (executor, self.executor(executor)))
    }

    /// The executors that may be given lanes. Those that were set aside are better than none.
    pub fn usable(&self, now: Duration) -> Vec<ExecutorIndex> {
        let with = |standing| -> Vec<ExecutorIndex> {
            self.executors().filter(|(_, state)| state.standing(now) == standing).map(|(index, _)| index).collect()
        };
        Some(with(Standing::Active)).filter(|active| !active.is_empty()).unwrap_or_else(|| with(Standing::SetAside))
    }

    pub fn owner(&self, lane: LaneId) -> Option<ExecutorIndex> {
        *self.owners.get(lane.0 as usize)?
    }

    pub fn leases_mut(&mut self) -> &mut Leases {
        &mut self.leases
    }

    /// Whether as many executors have joined as held the state, or have had time to. Without this wait, the first to
    /// find a new driver would be given every shard, which may be more than its memory holds.
    fn have_holders_rejoined(&mut self, out: &mut Outbox) -> bool {
        if self.by_id.len() >= self.earlier_lanes.len()
            || self.first_joined_at.is_some_and(|at| out.is_due(at + REJOIN_WITHIN))
        {
            self.earlier_lanes.clear();
        }
        self.earlier_lanes.is_empty()
    }

    fn admit(&mut self, mut info: ExecutorInfo, now: Duration) {
        info.slots = info.slots.clamp(1, MOST_SLOTS);
        self.first_joined_at.get_or_insert(now);
        self.next_review = now;
        let executor = ExecutorIndex(lowest_free(&mut self.executors));
        let mut earlier = self.earlier_lanes.get(&info.id).into_iter().flatten().map(|lane| lane.0 as usize);
        let claim_lane = |_| {
            let lane =
                earlier.find(|&lane| self.owners[lane].is_none()).unwrap_or_else(|| lowest_free(&mut self.owners));
            self.owners[lane] = Some(executor);
            LaneId(lane as u32)
        };
        let mut lanes: Vec<LaneId> = (0..info.slots).map(claim_lane).collect();
        lanes.sort_unstable();
        self.by_id.insert(info.id.clone(), executor);
        self.executors[executor.0] = Some(ExecutorState::new(info, lanes, now));
    }

    fn remove(&mut self, executor: ExecutorIndex, cause: DepartureCause, out: &mut Outbox) -> Departure {
        let state = self.executors[executor.0].take().expect("an index is forgotten when its executor goes");
        let id = &state.info().id;
        self.by_id.remove(id);
        state.lanes().iter().for_each(|lane| self.owners[lane.0 as usize] = None);
        self.leases.revoke_all_of(executor);
        match cause {
            DepartureCause::Left => tracing::info!(executor = %id, "executor left"),
            DepartureCause::Closed => out.fault(format!("executor {id} is lost: its connection closed")),
            DepartureCause::Silent => out.fault(format!("executor {id} is lost: it fell silent")),
        }
        out.totals.executors_lost += u64::from(cause != DepartureCause::Left);
        Departure { executor, cause }
    }
}

fn lowest_free<T>(places: &mut Vec<Option<T>>) -> usize {
    places.iter().position(Option::is_none).unwrap_or_else(|| {
        places.push(None);
        places.len() - 1
    })
}
