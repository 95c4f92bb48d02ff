//! Decides which lanes need an attempt, and where.

use std::collections::BTreeSet;
use std::time::Duration;

use tranche_common::{Attempt, Epoch, LaneAttempt, LaneOrder, StageId};

use super::lane::{Lane, LiveAttempt};
use super::lanes::{LaneIndex, Lanes};
use super::order_parts::OrderParts;
use crate::core::checkpoint::Checkpoint;
use crate::core::cluster::{Cluster, ExecutorIndex, Standing};
use crate::core::event::Command;
use crate::core::outbox::Outbox;

#[derive(Debug)]
pub struct Dispatcher {
    epoch: Epoch,
    is_resumed: bool,
    /// Since when orders have waited for a release.
    held_since: Option<Duration>,
    orders_sent: u64,
    /// Where every unfinished lane runs, once shuffles between executors keep failing.
    gathering: Option<ExecutorIndex>,
    /// Every lane that needs an attempt has one. A success cannot change that, so reports cost no walk over the lanes.
    is_all_placed: bool,
    parts: OrderParts,
}

impl Dispatcher {
    pub fn new(epoch: Epoch, is_resumed: bool) -> Self {
        Self {
            epoch,
            is_resumed,
            held_since: None,
            orders_sent: 0,
            gathering: None,
            is_all_placed: false,
            parts: OrderParts::default(),
        }
    }

    pub fn is_resumed(&self) -> bool {
        self.is_resumed
    }

    pub fn hold(&mut self, now: Duration) {
        self.held_since = Some(now);
    }

    /// The plan is durable. Tells each executor that has an early order.
    pub fn release(&mut self, lanes: &Lanes, out: &mut Outbox) {
        if self.held_since.take().is_some() {
            let executors = BTreeSet::from_iter(lanes.iter().flat_map(Lane::live).map(|live| &live.executor_id));
            executors.into_iter().for_each(|id| out.send(Command::Release(id.clone(), lanes.plan().batch)));
        }
    }

    pub fn held_since(&self) -> Option<Duration> {
        self.held_since
    }

    pub fn has_sent(&self) -> bool {
        self.orders_sent > 0
    }

    /// An attempt may have ended without success.
    pub fn on_setback(&mut self) {
        self.is_all_placed = false;
    }

    pub fn is_all_placed(&self) -> bool {
        self.is_all_placed
    }

    /// Receivers go before the lanes that feed them, because an order names the attempts that its rows are for.
    pub fn dispatch(&mut self, lanes: &mut Lanes, checkpoint: &Checkpoint, cluster: &mut Cluster, out: &mut Outbox) {
        self.parts = OrderParts::default();
        // Stages that have a lane which needs an attempt and has none, and the stages that feed those.
        let mut unplaced: Vec<StageId> = Vec::new();
        for stage in lanes.topology().stages().rev() {
            let are_receivers_placed = !lanes.topology().consumers(stage).any(|other| unplaced.contains(&other));
            let receivers = lanes.topology().consumers(stage).flat_map(|other| lanes.of_stage(other));
            let newest_receiver = receivers.flat_map(Lane::live).map(|live| live.serial).max().unwrap_or(0);
            let mut is_placed = are_receivers_placed;
            for index in lanes.indices(stage) {
                // An attempt that is older than one of its receivers would not feed it.
                while let Some(stale) = lanes[index].take_stale(newest_receiver) {
                    lanes.cancel(stale, out);
                }
                let lane = &lanes[index];
                if !lane.live().is_empty() || (lane.report().is_some() && lane.fed_through() >= newest_receiver) {
                    continue;
                }
                let may_go = are_receivers_placed && out.is_due(lane.not_before());
                match may_go.then(|| self.choose_executor(lane, cluster, out.now())).flatten() {
                    Some(executor) => self.send(index, executor, lanes, checkpoint, cluster, out),
                    None => is_placed = false,
                }
            }
            unplaced.extend((!is_placed).then_some(stage));
        }
        self.is_all_placed = unplaced.is_empty();
    }

    /// A lane that cannot reach its receivers gains nothing by moving alone, so everything unfinished moves with it to
    /// one executor.
    pub fn gather(&mut self, cut_off: LaneIndex, lanes: &mut Lanes, cluster: &Cluster, out: &mut Outbox) {
        self.on_setback();
        self.gathering = self.choose_executor(&lanes[cut_off], cluster, out.now());
        if let Some(executor) = self.gathering {
            lanes.cancel_where(|live| live.executor != executor, out);
        }
    }

    pub fn stop_gathering_on(&mut self, executor: ExecutorIndex) {
        self.gathering.take_if(|gathering| *gathering == executor);
    }

    pub fn send(
        &mut self,
        index: LaneIndex,
        executor: ExecutorIndex,
        lanes: &mut Lanes,
        checkpoint: &Checkpoint,
        cluster: &mut Cluster,
        out: &mut Outbox,
    ) {
        let (lane, plan, input) = (&lanes[index], lanes.plan(), lanes.input(index));
        let attempt = Attempt(lane.attempts() + 1);
        let key = lane.key();
        let id = LaneAttempt { epoch: self.epoch, batch: plan.batch, stage: key.stage, lane: key.lane, attempt };
        let lease = cluster.leases_mut().take(id, executor);
        let destinations = self.parts.destinations(lane, lanes, cluster);
        let order = LaneOrder {
            id,
            digest: lanes.digest(),
            lease,
            clock: plan.clock,
            tables: plan.tables.clone(),
            input: input.clone(),
            upstream: lanes.upstream_count(id.stage),
            destinations: destinations.clone(),
            state: self.parts.state(index, lanes, checkpoint),
            is_rerun: self.is_resumed || attempt > Attempt(1),
            is_early: self.held_since.is_some(),
            committed_ahead: checkpoint.committed_ahead(key, input),
        };
        let executor_id = cluster.executor(executor).info().id.clone();
        out.send(Command::Order(executor_id.clone(), Box::new(order)));
        out.totals.lane_retries += u64::from(attempt > Attempt(1));
        cluster.executor_mut(executor).on_order_sent(id);
        self.orders_sent += 1;
        let (serial, sent_at) = (self.orders_sent, out.now());
        let live = LiveAttempt { id, executor, executor_id, lease, serial, sent_at, has_started: false, destinations };
        lanes[index].on_sent(live);
    }

    /// The executor whose slot the lane stands for, unless it has failed the lane. Otherwise the least busy of those
    /// that have failed the lane least.
    fn choose_executor(&self, lane: &Lane, cluster: &Cluster, now: Duration) -> Option<ExecutorIndex> {
        let failures_on = |executor| lane.failed_on().iter().filter(|&&(failed, _)| failed == executor).count();
        let is_active = |&executor: &ExecutorIndex| cluster.executor(executor).standing(now) == Standing::Active;
        let owner = cluster.owner(lane.key().lane).filter(|&executor| failures_on(executor) == 0);
        self.gathering.filter(is_active).or(owner.filter(is_active)).or_else(|| {
            cluster.usable(now).into_iter().min_by_key(|&executor| {
                let state = cluster.executor(executor);
                let load = 1024 * state.outstanding().len() / state.lanes().len();
                (Some(executor) != self.gathering, failures_on(executor), load)
            })
        })
    }
}
