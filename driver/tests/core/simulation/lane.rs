//! A simulated executor. It follows the rules for lanes one step at a time, so a fault can fall between any two.

use std::collections::BTreeMap;
use std::time::Duration;

use tranche_common::{
    Content, Epoch, Error, LaneAttempt, LaneKey, LaneOrder, LaneOutcome, LaneReport, Lease, Listing, Marker, OutputId,
    OutputReport, Phases, Result, SinkKind, SkippedLanes, StageId, StagedFile, Verdict, WriterId,
};
use tranche_driver::core::{ExecutorEvent, ExecutorInfo};

use super::scenario::{EXECUTOR_TIMEOUT, Row};
use super::world::{Delivery, Process, ProcessState, Sabotage, SimEvent, World};
use crate::support::JOB;

#[derive(Clone, Debug)]
pub struct ShuffledRows {
    to: LaneAttempt,
    from: LaneAttempt,
    /// The executor that runs `from`.
    sender: usize,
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
enum LaneStep {
    AwaitUpstream,
    /// Opens the writer of each output of results in turn.
    Open(usize),
    /// Reads what the dead letters of an earlier attempt are for.
    Recall,
    Compute,
    OpenLetters,
    /// Checks that the outputs are still this attempt's.
    Confirm,
    CommitLetters,
    /// Commits one output, or pushes the shuffle. They go in any order.
    Finish,
    Report,
}

pub struct Attempt {
    pub order: Box<LaneOrder>,
    connection: usize,
    step: LaneStep,
    is_cancelled: bool,
    /// It has no step queued, and goes on when it is released or cancelled.
    is_held: bool,
    /// It had no warm writer for its results.
    has_taken_over: bool,
    handles: BTreeMap<OutputId, Handle>,
    /// The outputs that it has yet to commit.
    pub unwritten: Vec<OutputId>,
    /// Those that an earlier attempt has committed, with their markers' reports.
    done: Vec<(OutputId, LaneReport)>,
    must_push: bool,
    /// Its pushes that have not arrived, and until when it waits for them.
    unanswered: usize,
    answers_due: Duration,
    /// How many deliveries it waits for.
    senders: usize,
    skipped: SkippedLanes,
    pub rows: Vec<Row>,
    /// What each of several outputs goes without.
    pub refused: BTreeMap<OutputId, Vec<Row>>,
    pub dead_letters: Vec<Row>,
    pub report: LaneReport,
    /// What the marker of its dead letters holds.
    pub rejects: OutputReport,
}

pub struct Executor {
    pub name: usize,
    pub info: ExecutorInfo,
    pub state: ProcessState,
    pub connection: Option<usize>,
    pub last_heard: Duration,
    pub highest_epoch: Epoch,
    /// Once it has asked to leave: when it goes without the driver's word.
    pub leaves_at: Option<Duration>,
    attempts: BTreeMap<LaneAttempt, Box<Attempt>>,
    pub shuffled: BTreeMap<LaneAttempt, BTreeMap<LaneKey, Vec<Row>>>,
    warm: BTreeMap<(OutputId, WriterId), Handle>,
}

impl Executor {
    pub fn new(name: usize, info: ExecutorInfo) -> Self {
        let (attempts, shuffled, warm, state) = Default::default();
        let (connection, last_heard, highest_epoch, leaves_at) = Default::default();
        Self { name, info, state, connection, last_heard, highest_epoch, leaves_at, attempts, shuffled, warm }
    }
}

impl World {
    pub fn deliver_to_executor(&mut self, index: usize, input: Delivery) {
        let executor = &mut self.executors[index];
        match input {
            Delivery::Dial => self.dial(index),
            Delivery::Step(id) => self.step(index, id),
            Delivery::Order(connection, _)
            | Delivery::Release(connection, _)
            | Delivery::Cancel(connection, _)
            | Delivery::EndShuffle(connection, _)
            | Delivery::Compact(connection, _)
            | Delivery::Merge(connection, _)
                if executor.connection != Some(connection) => {}
            Delivery::Order(connection, order) => {
                let id = order.id;
                let (handles, done, rows, refused, dead_letters, report, rejects) = Default::default();
                let topology = self.scenario.topology();
                let is_ahead = |output: &OutputId| order.committed_ahead.get(output).is_some_and(|of| of.is_whole_lane);
                let unwritten = topology.outputs_of(id.stage, Content::Results).filter(|of| !is_ahead(of)).collect();
                let (step, is_cancelled) = (LaneStep::AwaitUpstream, false);
                let attempt = Attempt {
                    senders: order.upstream,
                    skipped: SkippedLanes::default(),
                    order,
                    connection,
                    step,
                    is_cancelled,
                    is_held: false,
                    has_taken_over: false,
                    handles,
                    unwritten,
                    done,
                    must_push: topology.consumers(id.stage).next().is_some(),
                    unanswered: 0,
                    answers_due: Duration::ZERO,
                    rows,
                    refused,
                    dead_letters,
                    report,
                    rejects,
                };
                assert!(executor.attempts.insert(id, Box::new(attempt)).is_none(), "{id:?} was sent twice");
                self.wake(index, id);
            }
            Delivery::Release(connection, batch) => {
                let attempts = executor.attempts.values_mut();
                let mut released = Vec::new();
                for attempt in attempts.filter(|of| of.connection == connection && of.order.id.batch <= batch) {
                    attempt.order.is_early = false;
                    released.push(attempt.order.id);
                }
                released.into_iter().for_each(|id| self.wake(index, id));
            }
            Delivery::Cancel(_, id) => self.cancel(index, id),
            Delivery::EndShuffle(_, end) => {
                executor.attempts.entry(end.receiver).and_modify(|attempt| attempt.senders = end.senders);
                self.count("a lane was told that its shuffle had ended");
                self.wake(index, end.receiver);
            }
            Delivery::Compact(connection, compaction) => self.compact(connection, *compaction),
            Delivery::Merge(connection, merge) => self.merge(connection, *merge),
            Delivery::Push(ShuffledRows { to, from, sender, rows }) => {
                executor.shuffled.entry(to).or_default().entry(from.key()).or_insert(rows);
                self.executors[sender].attempts.entry(from).and_modify(|attempt| attempt.unanswered -= 1);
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
        if self.rng.one_in(2) {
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
        let Executor { attempts, shuffled, .. } = &mut self.executors[index];
        if attempts.get_mut(&id).is_some_and(|attempt| std::mem::take(&mut attempt.is_held)) {
            return self.soon(SimEvent::In(Process::Executor(index), Delivery::Step(id)));
        }
        let Some(attempt) = attempts.get_mut(&id).filter(|attempt| attempt.step == LaneStep::AwaitUpstream) else {
            return;
        };
        if attempt.is_cancelled || shuffled.get(&id).map_or(0, BTreeMap::len) >= attempt.senders {
            attempt.step = LaneStep::Open(0);
            let connection = attempt.connection;
            self.tell_driver(connection, ExecutorEvent::Started(id));
            self.soon(SimEvent::In(Process::Executor(index), Delivery::Step(id)));
        }
    }

    fn step(&mut self, index: usize, id: LaneAttempt) {
        let mut attempt = self.executors[index].attempts.remove(&id).expect("one step is queued at a time");
        let commits = attempt.step == LaneStep::CommitLetters
            || (attempt.step == LaneStep::Finish && !attempt.unwritten.is_empty());
        let is_held = commits && attempt.order.is_early && self.sabotage != Some(Sabotage::NoHold);
        if is_held && !attempt.is_cancelled {
            self.count("a lane waited for its release");
            attempt.is_held = true;
            self.executors[index].attempts.insert(id, attempt);
            return;
        }
        // As in `ShuffleOutbox::finish`, a lane succeeds only once its receivers hold its rows.
        let awaits_answers = attempt.step == LaneStep::Report && attempt.unanswered > 0;
        let next = match awaits_answers {
            true if self.now < attempt.answers_due => {
                self.executors[index].attempts.insert(id, attempt);
                let time = self.now + Duration::from_millis(5);
                return self.schedule(time, SimEvent::In(Process::Executor(index), Delivery::Step(id)));
            }
            true => Err(Error::outage("a push has no answer")),
            false => self.take_step(index, &mut attempt),
        };
        let result = match next {
            Ok(Some(step)) => {
                attempt.step = step;
                self.executors[index].attempts.insert(id, attempt);
                let time =
                    self.now + if self.spend_fault(60) { self.rng.millis(100..=3_000) } else { self.rng.delay() };
                return self.schedule(time, SimEvent::In(Process::Executor(index), Delivery::Step(id)));
            }
            Ok(None) => Ok(attempt.report),
            Err(error) => Err(error),
        };
        if result.is_ok() {
            for (output, handle) in attempt.handles {
                let writer = self.writer(output, id);
                self.executors[index].warm.insert((output, writer), handle);
            }
        }
        let outcome = Box::new(LaneOutcome {
            id,
            result,
            phases: Phases::default(),
            bad_records: Vec::new(),
            warnings: Vec::new(),
            skipped: attempt.skipped,
        });
        if self.rng.one_in(30) {
            self.count("message duplicated");
            self.tell_driver(attempt.connection, ExecutorEvent::Outcome(outcome.clone()));
        }
        self.tell_driver(attempt.connection, ExecutorEvent::Outcome(outcome));
    }

    /// Returns the next step, if there is one. A commit that is under way cannot be called back.
    fn take_step(&mut self, index: usize, attempt: &mut Attempt) -> Result<Option<LaneStep>> {
        if attempt.is_cancelled && attempt.order.is_early {
            self.count("an early lane was cancelled");
            return Err(Error::fenced("cancelled"));
        }
        if attempt.is_cancelled && !matches!(attempt.step, LaneStep::CommitLetters | LaneStep::Finish) {
            return Err(Error::fenced("cancelled"));
        }
        if self.spend_fault(100) {
            return Err(match self.rng.roll(0..=2) {
                0 => Error::outage("timed out"),
                1 => Error::retry("it broke"),
                _ => {
                    self.count("a lane outlasted its transaction");
                    Error::new(tranche_common::ErrorKind::TooSlow, "it took too long")
                }
            });
        }
        let (step, letters) = (attempt.step, OutputId::DeadLetter);
        Ok(Some(match step {
            LaneStep::Open(place) if place < attempt.unwritten.len() => {
                let output = attempt.unwritten[place];
                let has_markers = self.kind(output) == Some(SinkKind::Transactional);
                match if has_markers { self.open(index, attempt, output)? } else { None } {
                    Some(report) => attempt.done.push((attempt.unwritten.remove(place), report)),
                    None => return Ok(Some(LaneStep::Open(place + 1))),
                }
                LaneStep::Open(place)
            }
            LaneStep::AwaitUpstream | LaneStep::Open(_) | LaneStep::Recall => {
                let markers_finish = self.scenario.setup.definition.markers_finish(attempt.order.id.stage);
                if let Some(report) =
                    LaneReport::of_markers(&attempt.done).filter(|_| markers_finish && attempt.unwritten.is_empty())
                {
                    attempt.report = report;
                    return Ok(Some(LaneStep::Report));
                } else if step != LaneStep::Recall {
                    return Ok(Some(LaneStep::Recall));
                }
                let may_follow_another = attempt.order.is_rerun || attempt.has_taken_over;
                if may_follow_another && self.kind(letters) == Some(SinkKind::Transactional) {
                    attempt.rejects = self.open(index, attempt, letters)?.unwrap_or_default().output(letters).clone();
                } else if self.kind(letters) == Some(SinkKind::Staged) {
                    attempt.rejects = LaneReport::letters_in(&attempt.done);
                    if !attempt.rejects.staged.is_empty() {
                        self.count("staged letters came from a marker");
                    }
                }
                if matches!(attempt.rejects.listing, Some(Listing::Sealed(_))) {
                    return Err(Error::fenced("the batch was settled"));
                }
                LaneStep::Compute
            }
            LaneStep::Compute => {
                self.compute(index, attempt)?;
                if attempt.dead_letters.is_empty() { LaneStep::Finish } else { LaneStep::OpenLetters }
            }
            LaneStep::OpenLetters => {
                let is_open = self.kind(letters) == Some(SinkKind::Staged) || attempt.handles.contains_key(&letters);
                if !is_open && self.open(index, attempt, letters)?.is_some() {
                    return Err(Error::fenced("a later attempt has committed the letters"));
                }
                LaneStep::Confirm
            }
            LaneStep::Confirm => {
                let mut held = attempt.unwritten.iter().filter(|output| attempt.handles.contains_key(output));
                held.try_for_each(|&output| self.confirm(attempt, output))?;
                LaneStep::CommitLetters
            }
            LaneStep::CommitLetters => {
                let marker = LaneReport::default().with_output(letters, attempt.rejects.clone());
                let staged = self.commit(attempt, letters, &attempt.dead_letters.clone(), marker)?;
                attempt.report.outputs.entry(letters).or_default().staged.extend(staged);
                LaneStep::Finish
            }
            LaneStep::Finish => match attempt.unwritten.len() + usize::from(attempt.must_push) {
                0 => {
                    attempt.done.drain(..).for_each(|_| self.count("retry skipped an output that was done"));
                    LaneStep::Report
                }
                left => {
                    match self.rng.index(left) {
                        place if place < attempt.unwritten.len() => self.commit_results(attempt, place)?,
                        _ => attempt.must_push = self.push(index, attempt).map(|()| false)?,
                    }
                    LaneStep::Finish
                }
            },
            LaneStep::Report => return Ok(None),
        }))
    }

    fn commit_results(&mut self, attempt: &mut Attempt, place: usize) -> Result<()> {
        let output = attempt.unwritten.remove(place);
        let refused = attempt.refused.remove(&output).unwrap_or_default();
        let rows = Vec::from_iter(attempt.rows.iter().copied().filter(|row| !refused.contains(row)));
        let may_skip =
            attempt.order.id.stage > StageId(0) && !attempt.order.is_rerun && attempt.dead_letters.is_empty();
        let has_delta = attempt.report.state.as_ref().is_some_and(|change| change.delta.is_some());
        if may_skip && rows.is_empty() && !has_delta && attempt.handles.contains_key(&output) {
            self.count("an empty lane committed no marker");
            return Ok(());
        }
        let mut marker = attempt.report.clone();
        marker.outputs.retain(|&output, _| output == OutputId::DeadLetter);
        if let Some(letters) = marker.outputs.get_mut(&OutputId::DeadLetter).filter(|of| !of.staged.is_empty()) {
            letters.listing = attempt.rejects.listing.clone();
        }
        let written = OutputReport::of_rows(rows.len() as u64);
        let staged = self.commit(attempt, output, &rows, marker.with_output(OutputId::Sink, written.clone()))?;
        attempt.report.set_output(output, OutputReport { staged, ..written });
        Ok(())
    }

    fn kind(&self, output: OutputId) -> Option<SinkKind> {
        self.scenario.setup.definition.sink(output).map(|sink| sink.kind)
    }

    fn writer(&self, output: OutputId, id: LaneAttempt) -> WriterId {
        self.scenario.topology().output(output).writer(id.key()).expect("the lane writes to this output")
    }

    /// Returns the stored report if the lane has already committed to this sink.
    fn open(&mut self, index: usize, attempt: &mut Attempt, output: OutputId) -> Result<Option<LaneReport>> {
        let order = &attempt.order;
        let (writer, grant) = (self.writer(output, order.id), (order.id.epoch, order.lease));
        let sink = self.sinks.get_mut(&output).expect("each output has one");
        assert!(writer.0 < sink.prepared, "writer {writer} was used before it was prepared");
        let warm = self.executors[index].warm.remove(&(output, writer)).filter(|handle| handle.grant == grant);
        attempt.has_taken_over |= output != OutputId::DeadLetter && warm.is_none();
        let handle = warm.unwrap_or_else(|| {
            let (generation, marker) = sink.open(writer);
            Handle { grant, generation, marker }
        });
        let marker = attempt.handles.entry(output).or_insert(handle).marker.as_ref();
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

    fn confirm(&mut self, attempt: &Attempt, output: OutputId) -> Result<()> {
        let is_held =
            self.sinks[&output].is_held(self.writer(output, attempt.order.id), attempt.handles[&output].generation);
        if is_held || self.sabotage == Some(Sabotage::NoFencing) {
            return Ok(());
        }
        self.count("attempt was fenced");
        Err(Error::fenced("a newer attempt holds the writer"))
    }

    /// Only a staged sink returns files.
    fn commit(
        &mut self,
        attempt: &mut Attempt,
        output: OutputId,
        rows: &[Row],
        report: LaneReport,
    ) -> Result<Vec<StagedFile>> {
        let (id, digest) = (attempt.order.id, attempt.order.digest);
        let writer = self.writer(output, id);
        if attempt.handles.contains_key(&output) {
            self.confirm(attempt, output)?;
        }
        let is_at_least_once = self.kind(output) == Some(SinkKind::AtLeastOnce);
        let sink = self.sinks.get_mut(&output).expect("each output has one");
        if is_at_least_once {
            sink.visible.extend(rows);
            return Ok(Vec::new());
        }
        let Some(handle) = attempt.handles.get_mut(&output) else { return Ok(sink.stage(id, 0, rows)) };
        let marker = Marker { job_id: JOB, batch: id.batch, digest, report: Some(report) };
        sink.commit(writer, handle.marker.insert(marker).clone(), rows);
        Ok(Vec::new())
    }

    fn push(&mut self, sender: usize, attempt: &mut Attempt) -> Result<()> {
        let id = attempt.order.id;
        for (place, destination) in attempt.order.destinations.iter().enumerate() {
            let is_for_it = |&row: &Row| {
                destination.shards.contains(row.shard()) && self.scenario.next_stage(id.stage, row) == destination.stage
            };
            let rows: Vec<Row> = attempt.rows.iter().copied().filter(is_for_it).collect();
            // A real lane skips only those on other executors. Either is right anywhere.
            if rows.is_empty() && !self.rng.one_in(4) {
                attempt.skipped.insert(place);
                continue;
            }
            let is_there =
                |executor: &Executor| !executor.state.is_dead && executor.info.shuffle_address == destination.address;
            let receiver = self.executors.iter().position(is_there).ok_or_else(|| Error::outage("cannot push"))?;
            let to =
                LaneAttempt { stage: destination.stage, lane: destination.lane, attempt: destination.attempt, ..id };
            self.soon(SimEvent::In(
                Process::Executor(receiver),
                Delivery::Push(ShuffledRows { to, from: id, sender, rows }),
            ));
            (attempt.unanswered, attempt.answers_due) = (attempt.unanswered + 1, self.now + EXECUTOR_TIMEOUT);
        }
        Ok(())
    }
}
