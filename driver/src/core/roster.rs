//! The executors, the lanes that their slots stand for, and the leases on those lanes' writers.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use tranche_common::{ExecutorId, LaneAttempt, LaneId, Lease, StageId};

use super::outbox::Outbox;
use super::{Checkpoint, ExecutorInfo, Standing};

pub const MOST_SLOTS: u32 = 4096;
/// How long after the first executor a new driver waits for the others that held state.
const REUNION: Duration = Duration::from_millis(500);
/// One bad batch may be an outage that hit everybody.
const STRIKES_TO_SET_ASIDE: u32 = 2;
/// A failure that took this long held up the whole batch, so it is not risked twice in a row.
const STALL: Duration = Duration::from_secs(3);
/// The first time is at least this long, and this many times the stall. It doubles with each further strike.
const FIRST_SET_ASIDE: (Duration, u32) = (Duration::from_secs(10), 4);
const LONGEST_SET_ASIDE: Duration = Duration::from_secs(15 * 60);

/// An executor's place in the roster. A newcomer takes the lowest free one, and so inherits a lost one's partitions.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Seat(pub usize);

#[derive(Debug)]
pub(super) struct Member {
    pub info: ExecutorInfo,
    /// One for each slot, ascending.
    pub lanes: Vec<LaneId>,
    pub last_heard: Duration,
    pub memory_used: u64,
    /// Orders that it has not answered, cancelled ones included.
    pub outstanding: Vec<LaneAttempt>,
    pub is_leaving: bool,
    /// Batches in a row in which another executor had to finish its work.
    strikes: u32,
    aside_until: Duration,
}

#[derive(Debug, Default)]
pub(super) struct Roster {
    seats: Vec<Option<Member>>,
    by_id: BTreeMap<ExecutorId, Seat>,
    /// By lane. The lowest free numbers are reused, which keeps the set of transactional ids small.
    owners: Vec<Option<Seat>>,
    /// Lanes whose last attempt succeeded, so that its writers are still open.
    leases: BTreeMap<(StageId, LaneId), (Seat, Lease)>,
    last_lease: Lease,
    /// The lanes whose state each executor held under the last driver, until the first batch is sent out.
    earlier_lanes: BTreeMap<ExecutorId, BTreeSet<LaneId>>,
    first_joined_at: Option<Duration>,
    /// Nobody is due to be dismissed before this.
    pub next_review: Duration,
}

impl Member {
    pub fn standing(&self, now: Duration) -> Standing {
        match (self.is_leaving, now < self.aside_until) {
            (true, _) => Standing::Leaving,
            (false, true) => Standing::SetAside,
            (false, false) => Standing::Active,
        }
    }
}

impl Roster {
    pub fn new(checkpoint: &Checkpoint) -> Self {
        let mut roster = Self::default();
        for holder in checkpoint.state.iter().flat_map(|state| &state.holders) {
            roster.earlier_lanes.entry(holder.executor.clone()).or_default().insert(holder.lane);
            roster.owners.resize(roster.owners.len().max(holder.lane.0 as usize + 1), None);
        }
        roster
    }

    /// Whether as many executors have joined as held the state, or have had time to. Without this wait, the first to
    /// find a new driver would be given every shard, which may be more than its memory holds.
    pub fn is_reunited(&mut self, out: &mut Outbox) -> bool {
        if self.by_id.len() >= self.earlier_lanes.len()
            || self.first_joined_at.is_some_and(|at| out.is_due(at + REUNION))
        {
            self.earlier_lanes.clear();
        }
        self.earlier_lanes.is_empty()
    }

    pub fn admit(&mut self, mut info: ExecutorInfo, now: Duration) {
        info.slots = info.slots.clamp(1, MOST_SLOTS);
        self.first_joined_at.get_or_insert(now);
        self.next_review = now;
        let seat = Seat(lowest_free(&mut self.seats));
        let mut earlier = self.earlier_lanes.get(&info.id).into_iter().flatten().map(|lane| lane.0 as usize);
        let claim_lane = |_| {
            let lane =
                earlier.find(|&lane| self.owners[lane].is_none()).unwrap_or_else(|| lowest_free(&mut self.owners));
            self.owners[lane] = Some(seat);
            LaneId(lane as u32)
        };
        let mut lanes: Vec<LaneId> = (0..info.slots).map(claim_lane).collect();
        lanes.sort_unstable();
        self.by_id.insert(info.id.clone(), seat);
        self.seats[seat.0] = Some(Member {
            info,
            lanes,
            last_heard: now,
            memory_used: 0,
            outstanding: Vec::new(),
            is_leaving: false,
            strikes: 0,
            aside_until: Duration::ZERO,
        });
    }

    pub fn remove(&mut self, seat: Seat) -> Member {
        let member = self.seats[seat.0].take().expect("a seat is forgotten when it is vacated");
        self.by_id.remove(&member.info.id);
        member.lanes.iter().for_each(|lane| self.owners[lane.0 as usize] = None);
        self.leases.retain(|_, (holder, _)| *holder != seat);
        member
    }

    pub fn seat_of(&self, id: &ExecutorId) -> Option<Seat> {
        self.by_id.get(id).copied()
    }

    pub fn get(&self, seat: Seat) -> Option<&Member> {
        self.seats.get(seat.0)?.as_ref()
    }

    pub fn member(&self, seat: Seat) -> &Member {
        self.get(seat).expect("a seat is forgotten when it is vacated")
    }

    pub fn member_mut(&mut self, seat: Seat) -> &mut Member {
        self.seats[seat.0].as_mut().expect("a seat is forgotten when it is vacated")
    }

    /// In order of id, so that placement does not depend on who dialled first.
    pub fn members(&self) -> impl Iterator<Item = (Seat, &Member)> {
        self.by_id.values().map(|&seat| (seat, self.member(seat)))
    }

    pub fn seat_count(&self) -> usize {
        self.seats.len()
    }

    pub fn is_empty(&self) -> bool {
        self.by_id.is_empty()
    }

    /// How many are not leaving.
    pub fn staying(&self) -> usize {
        self.seats.iter().flatten().filter(|member| !member.is_leaving).count()
    }

    /// Those that may be given lanes. Executors that were set aside are better than none.
    pub fn usable(&self, now: Duration) -> Vec<Seat> {
        let with = |standing| -> Vec<Seat> {
            self.members().filter(|(_, member)| member.standing(now) == standing).map(|(seat, _)| seat).collect()
        };
        Some(with(Standing::Active)).filter(|active| !active.is_empty()).unwrap_or_else(|| with(Standing::SetAside))
    }

    pub fn owner(&self, lane: LaneId) -> Option<Seat> {
        *self.owners.get(lane.0 as usize)?
    }

    /// The lease for an attempt. The lane holds none until [`Self::keep_lease`], so any other attempt gets a new one.
    pub fn take_lease(&mut self, stage: StageId, lane: LaneId, seat: Seat) -> Lease {
        match self.leases.remove(&(stage, lane)) {
            Some((holder, lease)) if holder == seat => lease,
            _ => {
                self.last_lease = self.last_lease.next();
                self.last_lease
            }
        }
    }

    pub fn keep_lease(&mut self, stage: StageId, lane: LaneId, seat: Seat, lease: Lease) {
        self.leases.insert((stage, lane), (seat, lease));
    }

    pub fn revoke_leases(&mut self) {
        self.leases.clear();
    }

    /// `stall` is how long the batch waited for a failure that was this executor's alone.
    pub fn strike(&mut self, seat: Seat, stall: Duration, out: &mut Outbox) {
        let member = self.member_mut(seat);
        member.strikes = (member.strikes + 1).max(if stall >= STALL { STRIKES_TO_SET_ASIDE } else { 0 });
        if let Some(repeats) = member.strikes.checked_sub(STRIKES_TO_SET_ASIDE) {
            let first = FIRST_SET_ASIDE.0.max(stall * FIRST_SET_ASIDE.1);
            let pause = (first * (1 << repeats.min(8))).min(LONGEST_SET_ASIDE);
            member.aside_until = out.after(pause);
            out.fault(format!(
                "executor {} is set aside for {}s: others had to finish its lanes",
                member.info.id,
                pause.as_secs()
            ));
        }
    }

    pub fn clear_strikes(&mut self, seat: Seat) {
        self.member_mut(seat).strikes = 0;
    }

    /// The driver itself was held up, so what executors said meanwhile may still be on its way.
    pub fn excuse_silence_before(&mut self, instant: Duration) {
        self.seats.iter_mut().flatten().for_each(|member| member.last_heard = member.last_heard.max(instant));
    }
}

fn lowest_free<T>(places: &mut Vec<Option<T>>) -> usize {
    places.iter().position(Option::is_none).unwrap_or_else(|| {
        places.push(None);
        places.len() - 1
    })
}
