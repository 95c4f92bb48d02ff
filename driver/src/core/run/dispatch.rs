//! Decides which lanes need an attempt, and where.

use std::time::Duration;

use tranche_common::{Attempt, Destination, LaneAttempt, LaneInput, LaneOrder, StageId, StateManifest};

use super::{Lane, Live, Run};
use crate::core::outbox::Outbox;
use crate::core::roster::{Roster, Seat};
use crate::core::{Checkpoint, Command, Standing};

impl Run {
    /// Later stages go first, because an order names the attempts that its rows are for.
    pub fn dispatch(&mut self, checkpoint: &Checkpoint, roster: &mut Roster, out: &mut Outbox) {
        let mut newest_receiver = 0;
        let mut are_receivers_placed = true;
        for stage in (0..self.stages.len()).rev() {
            let mut is_placed = true;
            for place in 0..self.stages[stage].len() {
                // An attempt that is older than one of its receivers would not feed it.
                while let Some(stale) = self.stages[stage][place].live.pop_if(|live| live.serial < newest_receiver) {
                    self.cancel(stale, out);
                }
                let lane = &self.stages[stage][place];
                if !lane.live.is_empty() || (lane.report.is_some() && lane.fed_through >= newest_receiver) {
                    continue;
                }
                let may_go = are_receivers_placed && out.is_due(lane.not_before);
                match may_go.then(|| self.choose_executor(lane, roster, out.now.steady)).flatten() {
                    Some(seat) => self.send(stage, place, seat, checkpoint, roster, out),
                    None => is_placed = false,
                }
            }
            are_receivers_placed &= is_placed;
            let live = self.stages[stage].iter().flat_map(|lane| &lane.live);
            newest_receiver = live.map(|live| live.serial).max().unwrap_or(0);
        }
    }

    /// A lane that cannot reach its receivers gains nothing by moving alone, so everything unfinished moves with it to
    /// one executor. While Kafka is away too, that is the likelier cause, and state stays where it is.
    pub fn gather_if_cut_off(&mut self, is_kafka_up: impl FnOnce() -> bool, roster: &Roster, out: &mut Outbox) {
        let Some((stage, place)) = self.cut_off.take().filter(|_| is_kafka_up()) else { return };
        self.gathering = self.choose_executor(&self.stages[stage][place], roster, out.now.steady);
        if let Some(seat) = self.gathering {
            self.cancel_where(|live| live.seat != seat, out);
        }
    }

    /// The executor whose slot the lane stands for, unless it has failed the lane. Otherwise the least busy of those
    /// that have failed it least.
    fn choose_executor(&self, lane: &Lane, roster: &Roster, now: Duration) -> Option<Seat> {
        let failures_on = |seat: Seat| lane.failed_on.iter().filter(|&&(failed, _)| failed == seat).count();
        let is_active = |&seat: &Seat| roster.member(seat).standing(now) == Standing::Active;
        let owner = roster.owner(lane.id).filter(|&seat| failures_on(seat) == 0);
        self.gathering.filter(is_active).or(owner.filter(is_active)).or_else(|| {
            roster.usable(now).into_iter().min_by_key(|&seat| {
                let member = roster.member(seat);
                (Some(seat) != self.gathering, failures_on(seat), 1024 * member.outstanding.len() / member.lanes.len())
            })
        })
    }

    pub(super) fn send(
        &mut self,
        stage: usize,
        place: usize,
        seat: Seat,
        checkpoint: &Checkpoint,
        roster: &mut Roster,
        out: &mut Outbox,
    ) {
        let lane = &mut self.stages[stage][place];
        lane.attempts += 1;
        out.totals.lane_retries += u64::from(lane.attempts > 1);
        let id = LaneAttempt {
            epoch: self.epoch,
            batch: self.plan.batch,
            stage: StageId(stage as u32),
            lane: lane.id,
            attempt: Attempt(lane.attempts),
        };
        let lease = roster.take_lease(id.stage, id.lane, seat);
        let member = roster.member_mut(seat);
        member.outstanding.push(id);
        let executor = member.info.id.clone();
        self.orders_sent += 1;
        let (serial, sent_at) = (self.orders_sent, out.now.steady);
        lane.live.push(Live { id, seat, executor: executor.clone(), lease, serial, sent_at, has_started: false });

        let input = &self.plan.stages[stage][place].input;
        let state = match (input, checkpoint.state.get(stage)) {
            (LaneInput::Shards(shards), Some(state)) => state.manifest.for_shards(shards),
            _ => StateManifest::default(),
        };
        let upstream = stage.checked_sub(1).map(|before| self.stages[before].iter().map(|lane| lane.id).collect());
        let order = LaneOrder {
            id,
            digest: self.digest,
            lease,
            clock: self.plan.clock,
            tables: self.plan.tables.clone(),
            input: input.clone(),
            upstream: upstream.unwrap_or_default(),
            destinations: self.destinations(stage, place, roster),
            state,
            is_rerun: self.is_resumed || id.attempt > Attempt(1),
            lettered: checkpoint.lettered_for(id.stage, input),
            dead_lettered: checkpoint.dead_lettered_tasks(input),
            has_committed_letters: self.lettered.contains(&(id.stage, id.lane)),
        };
        out.send(Command::Order(executor, Box::new(order)));
    }

    fn destinations(&self, stage: usize, place: usize, roster: &Roster) -> Vec<Destination> {
        let Some(receivers) = self.stages.get(stage + 1) else { return Vec::new() };
        let fed_through = self.stages[stage][place].fed_through;
        let destination = |(lane, plan): (&Lane, &tranche_common::LanePlan)| {
            let live = lane.live.last().filter(|live| live.serial > fed_through)?;
            let LaneInput::Shards(shards) = &plan.input else { return None };
            let address = roster.member(live.seat).info.shuffle_address.clone();
            Some(Destination { lane: lane.id, attempt: live.id.attempt, shards: shards.clone(), address })
        };
        receivers.iter().zip(&self.plan.stages[stage + 1]).filter_map(destination).collect()
    }
}
