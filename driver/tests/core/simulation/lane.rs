//! A simulated executor. It follows the rules for lanes one step at a time, so a fault can fall between any two.

use std::collections::BTreeMap;
use std::time::Duration;

use tranche_common::{
    Epoch, Error, LaneAttempt, LaneId, LaneOrder, LaneOutcome, LaneReport, Lease, Marker, Phases, Result, SinkKind,
    Verdict, WriterId,
};
use tranche_driver::core::{ExecutorEvent, ExecutorInfo, SinkRole};

use super::scenario::Row;
use super::world::{Happening, Input, Life, Process, Sabotage, World};
use crate::support::JOB;

#[derive(Clone, Debug)]
pub struct Parcel {
    to: LaneAttempt,
    from: LaneId,
    rows: Vec<Row>,
}

/// A writer that an executor has opened.
#[derive(Clone)]
struct Handle {
    grant: (Epoch, Lease),
    generation: u64,
    marker: Option<Marker>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Step {
    AwaitUpstream,
    Open(SinkRole),
    /// Reads what the dead letters of an earlier attempt are for.
    Recall,
    Compute,
    /// Checks that the output is still this attempt's.
    Confirm,
    Commit(SinkRole),
    Push,
    Report,
}

pub struct Attempt {
    pub order: Box<LaneOrder>,
    connection: usize,
    step: Step,
    is_cancelled: bool,
    handles: BTreeMap<SinkRole, Handle>,
    pub rows: Vec<Row>,
    pub dead_letters: Vec<Row>,
    pub report: LaneReport,
    /// What the marker of its dead letters holds.
    pub letters: LaneReport,
}

pub struct Executor {
    pub name: usize,
    pub info: ExecutorInfo,
    pub life: Life,
    pub connection: Option<usize>,
    pub last_heard: Duration,
    pub highest_epoch: Epoch,
    /// Once it has asked to leave: when it goes without the driver's word.
    pub leaves_at: Option<Duration>,
    attempts: BTreeMap<LaneAttempt, Box<Attempt>>,
    pub parcels: BTreeMap<(LaneAttempt, LaneId), Vec<Row>>,
    warm: BTreeMap<(SinkRole, WriterId), Handle>,
}

impl Executor {
    pub fn new(name: usize, info: ExecutorInfo) -> Self {
        let (attempts, parcels, warm, life) = Default::default();
        let (connection, last_heard, highest_epoch, leaves_at) = Default::default();
        Self { name, info, life, connection, last_heard, highest_epoch, leaves_at, attempts, parcels, warm }
    }
}

impl World {
    pub fn deliver_to_executor(&mut self, index: usize, input: Input) {
        let executor = &mut self.executors[index];
        match input {
            Input::Dial => self.dial(index),
            Input::Step(id) => self.step(index, id),
            Input::Order(connection, _) | Input::Cancel(connection, _) | Input::Compact(connection, _)
                if executor.connection != Some(connection) => {}
            Input::Order(connection, order) => {
                let id = order.id;
                let (handles, rows, dead_letters, report, letters) = Default::default();
                let (step, is_cancelled) = (Step::AwaitUpstream, false);
                let attempt =
                    Attempt { order, connection, step, is_cancelled, handles, rows, dead_letters, report, letters };
                assert!(executor.attempts.insert(id, Box::new(attempt)).is_none(), "{id:?} was sent twice");
                self.wake(index, id);
            }
            Input::Cancel(_, id) => self.cancel(index, id),
            Input::Compact(connection, compaction) => self.compact(connection, *compaction),
            Input::Push(Parcel { to, from, rows }) => {
                executor.parcels.entry((to, from)).or_insert(rows);
                self.wake(index, to);
            }
            other => unreachable!("{other:?} is for a driver"),
        }
    }

    /// Leaves the driver. Lanes that are under way may not notice, and then run on as zombies.
    pub fn hang_up(&mut self, index: usize) {
        self.executors[index].leaves_at = None;
        if let Some(connection) = self.executors[index].connection.take() {
            self.tell_driver(connection, ExecutorEvent::Closed);
        }
        if self.dice.one_in(2) {
            let ids: Vec<_> = self.executors[index].attempts.keys().copied().collect();
            ids.into_iter().for_each(|id| self.cancel(index, id));
        }
    }

    fn cancel(&mut self, index: usize, id: LaneAttempt) {
        if let Some(attempt) = self.executors[index].attempts.get_mut(&id) {
            attempt.is_cancelled = true;
            self.wake(index, id);
        }
    }

    /// Starts an attempt that is waiting, if it now can.
    fn wake(&mut self, index: usize, id: LaneAttempt) {
        let Executor { attempts, parcels, .. } = &mut self.executors[index];
        let Some(attempt) = attempts.get_mut(&id).filter(|attempt| attempt.step == Step::AwaitUpstream) else { return };
        if attempt.is_cancelled || attempt.order.upstream.iter().all(|&lane| parcels.contains_key(&(id, lane))) {
            attempt.step = Step::Open(SinkRole::Output);
            let connection = attempt.connection;
            self.tell_driver(connection, ExecutorEvent::Started(id));
            self.soon(Happening::In(Process::Executor(index), Input::Step(id)));
        }
    }

    fn step(&mut self, index: usize, id: LaneAttempt) {
        let mut attempt = self.executors[index].attempts.remove(&id).expect("one step is queued at a time");
        let result = match self.take_step(index, &mut attempt) {
            Ok(Some(step)) => {
                attempt.step = step;
                self.executors[index].attempts.insert(id, attempt);
                let time =
                    self.now + if self.spend_fault(60) { self.dice.millis(100..=3_000) } else { self.dice.delay() };
                return self.schedule(time, Happening::In(Process::Executor(index), Input::Step(id)));
            }
            Ok(None) => Ok(attempt.report),
            Err(error) => Err(error),
        };
        if result.is_ok() {
            for (role, handle) in attempt.handles {
                let writer = self.writer(role, id);
                self.executors[index].warm.insert((role, writer), handle);
            }
        }
        let outcome = Box::new(LaneOutcome {
            id,
            result,
            phases: Phases::default(),
            bad_records: Vec::new(),
            warnings: Vec::new(),
        });
        if self.dice.one_in(30) {
            self.count("message duplicated");
            self.tell_driver(attempt.connection, ExecutorEvent::Outcome(outcome.clone()));
        }
        self.tell_driver(attempt.connection, ExecutorEvent::Outcome(outcome));
    }

    /// Returns the next step, if there is one. A commit that is under way cannot be called back.
    fn take_step(&mut self, index: usize, attempt: &mut Attempt) -> Result<Option<Step>> {
        if attempt.is_cancelled && !matches!(attempt.step, Step::Commit(_)) {
            return Err(Error::fenced("cancelled"));
        }
        if self.spend_fault(100) {
            return Err(if self.dice.one_in(2) { Error::outage("timed out") } else { Error::retry("it broke") });
        }
        let is_last = attempt.order.id.stage.0 + 1 == self.scenario.stages();
        let step = attempt.step;
        Ok(Some(match step {
            Step::Open(SinkRole::Output) if is_last && self.kind(SinkRole::Output) == Some(SinkKind::Transactional) => {
                match self.open(index, attempt, SinkRole::Output)? {
                    Some(report) => {
                        attempt.report = report;
                        Step::Report
                    }
                    None => Step::Recall,
                }
            }
            Step::AwaitUpstream | Step::Open(SinkRole::Output) | Step::Recall => {
                if attempt.order.is_rerun && self.kind(SinkRole::DeadLetter) == Some(SinkKind::Transactional) {
                    attempt.letters = self.open(index, attempt, SinkRole::DeadLetter)?.unwrap_or_default();
                }
                if attempt.letters.is_sealed {
                    return Err(Error::fenced("the batch was settled"));
                }
                Step::Compute
            }
            Step::Compute => {
                self.compute(index, attempt)?;
                match (attempt.dead_letters.is_empty(), is_last) {
                    (false, _) => Step::Open(SinkRole::DeadLetter),
                    (true, true) => Step::Commit(SinkRole::Output),
                    (true, false) => Step::Push,
                }
            }
            Step::Open(role) => {
                let is_open = self.kind(role) == Some(SinkKind::Staged) || attempt.handles.contains_key(&role);
                if !is_open && self.open(index, attempt, role)?.is_some() {
                    return Err(Error::fenced("a later attempt has committed the letters"));
                }
                Step::Confirm
            }
            Step::Confirm => {
                if attempt.handles.contains_key(&SinkRole::Output) {
                    self.confirm(attempt, SinkRole::Output)?;
                }
                Step::Commit(SinkRole::DeadLetter)
            }
            Step::Commit(SinkRole::Output) => {
                self.commit(attempt, SinkRole::Output)?;
                Step::Report
            }
            Step::Commit(role) => {
                self.commit(attempt, role)?;
                if is_last { Step::Commit(SinkRole::Output) } else { Step::Push }
            }
            Step::Push => return self.push(attempt).map(|()| None),
            Step::Report => return Ok(None),
        }))
    }

    fn kind(&self, role: SinkRole) -> Option<SinkKind> {
        self.scenario.setup.definition.sink(role).map(|sink| sink.kind)
    }

    fn writer(&self, role: SinkRole, id: LaneAttempt) -> WriterId {
        match role {
            SinkRole::Output => WriterId::for_output(id.lane),
            SinkRole::DeadLetter => WriterId::for_dead_letters(id.stage, id.lane, self.scenario.stages()),
        }
    }

    /// Returns the stored report if the lane has already committed to this sink.
    fn open(&mut self, index: usize, attempt: &mut Attempt, role: SinkRole) -> Result<Option<LaneReport>> {
        let order = &attempt.order;
        let (writer, grant) = (self.writer(role, order.id), (order.id.epoch, order.lease));
        let sink = self.sinks.get_mut(&role).expect("both exist");
        assert!(writer.0 < sink.prepared, "writer {writer} was used before it was prepared");
        let warm = self.executors[index].warm.remove(&(role, writer)).filter(|handle| handle.grant == grant);
        let handle = warm.unwrap_or_else(|| {
            let (generation, marker) = sink.open(writer);
            Handle { grant, generation, marker }
        });
        let marker = attempt.handles.entry(role).or_insert(handle).marker.as_ref();
        match Marker::verdict(marker, JOB, order.id.batch, order.digest) {
            _ if self.sabotage == Some(Sabotage::NoMarkerCheck) => Ok(None),
            Verdict::Write => Ok(None),
            Verdict::Done(report) => {
                self.count("retry found its lane done");
                Ok(Some(report.clone()))
            }
            Verdict::Void => Err(Error::fenced("the lane was given up")),
            Verdict::Ahead(batch) => Err(Error::fatal(format!("the sink is already at batch {batch}"))),
        }
    }

    fn confirm(&mut self, attempt: &Attempt, role: SinkRole) -> Result<()> {
        let is_held = self.sinks[&role].is_held(self.writer(role, attempt.order.id), attempt.handles[&role].generation);
        if is_held || self.sabotage == Some(Sabotage::NoFencing) {
            return Ok(());
        }
        self.count("attempt was fenced");
        Err(Error::fenced("a newer attempt holds the writer"))
    }

    fn commit(&mut self, attempt: &mut Attempt, role: SinkRole) -> Result<()> {
        let (id, digest) = (attempt.order.id, attempt.order.digest);
        let writer = self.writer(role, id);
        if attempt.handles.contains_key(&role) {
            self.confirm(attempt, role)?;
        }
        let sink = self.sinks.get_mut(&role).expect("both exist");
        let (rows, report, staged) = match role {
            SinkRole::Output => (&attempt.rows, attempt.report.clone(), &mut attempt.report.staged),
            SinkRole::DeadLetter => {
                (&attempt.dead_letters, attempt.letters.clone(), &mut attempt.report.staged_dead_letters)
            }
        };
        let Some(handle) = attempt.handles.get_mut(&role) else {
            *staged = sink.stage(id, rows);
            return Ok(());
        };
        let marker = Marker { job_id: JOB, batch: id.batch, digest, report: Some(report) };
        sink.commit(writer, handle.marker.insert(marker).clone(), rows);
        Ok(())
    }

    fn push(&mut self, attempt: &Attempt) -> Result<()> {
        let id = attempt.order.id;
        for destination in &attempt.order.destinations {
            let is_there =
                |executor: &Executor| !executor.life.is_dead && executor.info.shuffle_address == destination.address;
            let receiver = self.executors.iter().position(is_there).ok_or_else(|| Error::outage("cannot push"))?;
            let to = LaneAttempt { stage: id.stage.next(), lane: destination.lane, attempt: destination.attempt, ..id };
            let rows = attempt.rows.iter().copied().filter(|row| destination.shards.contains(row.shard())).collect();
            self.soon(Happening::In(Process::Executor(receiver), Input::Push(Parcel { to, from: id.lane, rows })));
        }
        Ok(())
    }
}
