//! A world in which Kafka, the journal and the sinks answer at once, and lanes end when the story says so.

use std::collections::{BTreeMap, VecDeque};
use std::fmt::{Display, Write};
use std::sync::Arc;
use std::time::Duration;

use tranche_common::{
    Compaction, CompactionOutcome, Error, ExecutorId, LaneInput, LaneOrder, LaneOutcome, LaneReport, Listing, Marker,
    Offset, OutputId, OutputReport, Partition, Phases, Rejections, SinkKind, SkippedLanes, StagedFile, StateChange,
    StateFile, TaskReport, Timestamp, Verdict, WriterId,
};
use tranche_driver::core::{
    Checkpoint, Command, Core, Event, ExecutorEvent, ExecutorInfo, LogOffsets, PartitionView, ProgressRecord, Setup,
    SinkReply, SinkRequest, Status,
};

use super::transcript::{describe, name};
use crate::support::{JOB, START, at, executor, first_start, partition, view};

const HEARTBEAT: Duration = Duration::from_millis(100);

#[derive(Default)]
pub struct Script {
    pub transcript: String,
    pub kafka: Vec<PartitionView>,
    pub markers: BTreeMap<(OutputId, WriterId), Marker>,
    pub journal: Option<Checkpoint>,
    pub progress: Vec<Arc<ProgressRecord>>,
    /// What a listing of the checkpoint finds.
    pub files: Vec<String>,
    /// While set, journal writes fail with it. Likewise the next two.
    pub journal_error: Option<Error>,
    pub sink_error: Option<Error>,
    pub kafka_error: Option<Error>,
    /// Staged files that publishing does not find.
    pub vanished: Vec<StagedFile>,
    /// Journal writes end when the story says so.
    pub holds_journal: bool,
    /// Loads of tables end when the story says so.
    pub holds_tables: bool,
    /// What shard lanes report.
    pub next_due: Option<Timestamp>,
    /// What markers of dead letters list.
    pub rejections: Option<Rejections>,
    /// Commands are left out of the transcript.
    pub is_muted: bool,
    /// For the next outcome.
    skipped: SkippedLanes,
    now: Duration,
    setup: Option<Setup>,
    core: Option<Core>,
    beating: Vec<ExecutorId>,
    orders: Vec<(ExecutorId, LaneOrder)>,
    compactions: Vec<(ExecutorId, Compaction)>,
    awaited: Vec<(Partition, Offset)>,
    writing: Option<Arc<Checkpoint>>,
}

impl Script {
    /// Starts a new job on partitions that hold this many records.
    pub fn start(ends: &[i64], change: impl FnOnce(&mut Setup)) -> Self {
        let mut setup = first_start(ends.len() as i32);
        change(&mut setup);
        setup.checkpoint.definition = Arc::new(setup.definition.clone());
        let kafka = (0..).zip(ends).map(|(index, &end)| view(partition(index), 0, end)).collect();
        let mut script = Self { kafka, journal: Some(setup.checkpoint.clone()), ..Self::default() };
        script.say(format!("a job starts on partitions that end at {ends:?}"));
        script.launch(setup);
        script
    }

    /// Kills the driver, and starts another from the journal. It has no executors yet.
    pub fn restart(&mut self, what: &str, change: impl FnOnce(&mut Setup)) {
        let mut setup = self.setup.take().unwrap();
        (setup.epoch, setup.checkpoint) = (setup.epoch.next(), self.journal.clone().unwrap());
        setup.min_executors = 1;
        change(&mut setup);
        self.say(format!("a new driver starts{}{what}", if what.is_empty() { "" } else { " " }));
        (self.beating, self.orders) = Default::default();
        self.launch(setup);
    }

    fn launch(&mut self, setup: Setup) {
        self.setup = Some(setup.clone());
        self.core = Core::new(setup, at(self.now)).inspect_err(|error| self.note(format!("refused: {error}"))).ok();
        self.pump();
    }

    pub fn say(&mut self, what: impl Display) {
        if !self.is_muted {
            writeln!(self.transcript, "> {what}").unwrap();
        }
    }

    fn note(&mut self, line: String) {
        if !self.is_muted {
            writeln!(self.transcript, "  {:6.2}s {}", self.now.as_secs_f64(), line.replace('\n', "; ")).unwrap();
        }
    }

    pub fn status(&self) -> Status {
        self.core.as_ref().unwrap().status(at(self.now))
    }

    pub fn show_status(&mut self) {
        let status = self.status();
        self.say(format!("status is {:?}: {}", status.health, status.summary));
    }

    pub fn tell(&mut self, what: impl Display, event: Event) {
        self.say(what);
        self.core.as_mut().unwrap().handle(event, at(self.now));
        self.pump();
    }

    pub fn join(&mut self, id: &str) {
        self.join_as(executor(id, 1));
    }

    pub fn join_as(&mut self, info: ExecutorInfo) {
        self.beating.push(info.id.clone());
        self.tell(format!("{} joins", info.id), Event::Joined(info));
    }

    pub fn from(&mut self, id: &str, what: &str, event: ExecutorEvent) {
        self.tell(format!("{id} {what}"), Event::Executor(ExecutorId(id.into()), event));
    }

    pub fn kill(&mut self, id: &str) {
        self.from(id, "dies", ExecutorEvent::Closed);
    }

    pub fn silence(&mut self, id: &str) {
        self.say(format!("{id} falls silent"));
        self.beating.retain(|beating| *beating.0 != *id);
    }

    pub fn log(&mut self, index: usize) -> &mut LogOffsets {
        self.kafka[index].offsets.as_mut().unwrap()
    }

    pub fn produce(&mut self, index: usize, records: u64) {
        self.say(format!("p{index} gets {records} records"));
        let log = self.log(index);
        (log.end, log.high_watermark) = (log.end.plus(records), log.high_watermark.plus(records));
        self.pump();
    }

    pub fn wait(&mut self, millis: u64) {
        self.say(format!("{millis} ms pass"));
        let end = self.now + Duration::from_millis(millis);
        while self.now < end {
            let core = self.core.as_mut().unwrap();
            self.now = core.poll_deadline().unwrap_or(end).min(end).min(self.now + HEARTBEAT);
            for id in &self.beating {
                core.handle(Event::Executor(id.clone(), ExecutorEvent::Heartbeat { memory_used: 0 }), at(self.now));
            }
            if core.poll_deadline().is_some_and(|deadline| deadline <= self.now) {
                core.handle_timeout(at(self.now));
            }
            self.pump();
        }
    }

    /// The oldest unanswered order whose `stage.lane#attempt` begins like this.
    fn order(&self, lane: &str) -> usize {
        let place = self.orders.iter().position(|(_, order)| name(order.id).starts_with(lane));
        place.unwrap_or_else(|| panic!("no order for {lane} after:\n{}", self.transcript))
    }

    pub fn begin(&mut self, lane: &str) {
        let (executor, order) = self.orders[self.order(lane)].clone();
        self.from(&executor.0, &format!("begins {}", name(order.id)), ExecutorEvent::Started(order.id));
    }

    /// The lane commits to a sink, but its report is not on its way yet.
    pub fn commit(&mut self, lane: &str, output: OutputId) {
        let order = self.orders[self.order(lane)].1.clone();
        self.say(format!("{} commits to the {}", name(order.id), output));
        self.mark(&order, output);
    }

    /// Returns the report that stands, which may be an earlier attempt's.
    fn mark(&mut self, order: &LaneOrder, output: OutputId) -> LaneReport {
        assert!(!order.is_early, "{} was never released, after:\n{}", name(order.id), self.transcript);
        let definition = &self.journal.as_ref().unwrap().definition;
        let Some(writer) = definition.shape.topology.output(output).writer(order.id.key()) else {
            return self.report(order);
        };
        let (batch, digest) = (order.id.batch, order.digest);
        let is_staged = definition.outputs[&OutputId::Sink].kind == SinkKind::Staged;
        match Marker::verdict(self.markers.get(&(output, writer)), JOB, batch, digest) {
            Verdict::Done(report) if !is_staged => report.clone(),
            _ => {
                let listing = self.rejections.clone().filter(|_| output == OutputId::DeadLetter).map(Listing::Open);
                let report = self
                    .report(order)
                    .with_output(OutputId::DeadLetter, OutputReport { listing, ..OutputReport::default() });
                self.markers
                    .insert((output, writer), Marker { job_id: JOB, batch, digest, report: Some(report.clone()) });
                report
            }
        }
    }

    pub fn finish(&mut self, lane: &str) {
        let (executor, order) = self.orders.remove(self.order(lane));
        let report = self.mark(&order, OutputId::Sink);
        self.answer(&executor, &order, "finishes", Ok(report));
    }

    /// The lane has no rows for the destinations at these places.
    pub fn finish_skipping(&mut self, lane: &str, places: &[usize]) {
        let (executor, order) = self.orders.remove(self.order(lane));
        places.iter().for_each(|&place| self.skipped.insert(place));
        let skipped = Vec::from_iter(places.iter().map(|&place| order.destinations[place].lane.0));
        self.answer(&executor, &order, &format!("has no rows for lanes {skipped:?} from"), Ok(self.report(&order)));
    }

    /// The lane has no rows, and commits no marker.
    pub fn finish_empty(&mut self, lane: &str) {
        let (executor, order) = self.orders.remove(self.order(lane));
        self.answer(&executor, &order, "writes nothing in", Ok(self.report(&order)));
    }

    /// Finishes every lane of the newest batch, by its newest attempt.
    pub fn finish_batch(&mut self) {
        let batch = self.orders.last().expect("no lane is running").1.id.batch;
        let of_batch = self.orders.iter().map(|(_, order)| order.id).filter(|id| id.batch == batch);
        let newest: BTreeMap<_, _> = of_batch.map(|id| ((id.stage, id.lane), id)).collect();
        self.orders.retain(|(_, order)| newest.get(&(order.id.stage, order.id.lane)) == Some(&order.id));
        newest.values().for_each(|&id| self.finish(&name(id)));
    }

    pub fn has_orders(&self) -> bool {
        !self.orders.is_empty()
    }

    pub fn fail(&mut self, lane: &str, error: Error) {
        let (executor, order) = self.orders.remove(self.order(lane));
        self.answer(&executor, &order, &format!("fails ({:?})", error.kind), Err(error));
    }

    fn answer(&mut self, executor: &ExecutorId, order: &LaneOrder, how: &str, result: Result<LaneReport, Error>) {
        let outcome = LaneOutcome {
            id: order.id,
            result,
            phases: Phases::default(),
            bad_records: Vec::new(),
            warnings: Vec::new(),
            skipped: std::mem::take(&mut self.skipped),
        };
        self.from(&executor.0, &format!("{how} {}", name(order.id)), ExecutorEvent::Outcome(Box::new(outcome)));
    }

    pub fn finish_write(&mut self) {
        self.journal = self.writing.take().as_deref().cloned();
        self.tell("the journal's write ends", Event::Appended(Ok(())));
    }

    pub fn finish_compaction(&mut self) {
        let (executor, Compaction { output_path, .. }) = self.compactions.remove(0);
        let outcome = CompactionOutcome { output_path, result: Ok(100) };
        self.from(&executor.0, "has merged its files", ExecutorEvent::Compacted(outcome));
    }

    /// The record at offset `n` has the event time `n` seconds.
    fn report(&self, order: &LaneOrder) -> LaneReport {
        let task = |task: &tranche_common::Task| TaskReport {
            rows: task.from.distance_to(task.until),
            max_event_time: Some(START.plus(Duration::from_secs(task.until.0 as u64 - 1))),
            leader_epoch: Some(0),
            last_record_time: Some(START),
            recent_event_time: None,
        };
        let definition = &self.journal.as_ref().unwrap().definition;
        let path = format!("e{}-b{}-{}", order.id.epoch, order.id.batch, name(order.id));
        let mut report = LaneReport { tasks: order.input.tasks().iter().map(task).collect(), ..LaneReport::default() };
        if let (LaneInput::Shards(shards), true) = (&order.input, definition.shape.is_stateful()) {
            let delta = Some(StateFile::new(path.clone(), shards.clone(), 10));
            report.state = Some(StateChange {
                delta,
                memory_bytes: 100,
                keys: 1,
                next_due: self.next_due,
                ..StateChange::default()
            });
        }
        if definition.outputs[&OutputId::Sink].kind == SinkKind::Staged {
            let details = serde_json::Value::Null;
            let staged = vec![StagedFile {
                final_path: path.clone(),
                staged_path: path,
                rows: 1,
                bytes: 1,
                details,
                group: None,
            }];
            report.set_output(OutputId::Sink, OutputReport { staged, ..OutputReport::default() });
        }
        report
    }

    fn pump(&mut self) {
        let mut answers = VecDeque::new();
        loop {
            while let Some(command) = self.core.as_mut().and_then(Core::poll_command) {
                describe(&command).into_iter().for_each(|line| self.note(line));
                answers.extend(self.obey(command));
            }
            let can_read = |(partition, offset): &(Partition, Offset)| {
                self.kafka
                    .get(partition.index as usize)
                    .is_some_and(|view| view.offsets.as_ref().is_ok_and(|log| log.end > *offset))
            };
            if self.awaited.iter().any(can_read) {
                let awaited = std::mem::take(&mut self.awaited);
                answers.push_back(Event::DataArrived(self.ends_of(awaited)));
            }
            let Some((answer, core)) = answers.pop_front().zip(self.core.as_mut()) else { return };
            core.handle(answer, at(self.now));
        }
    }

    /// What a wake-up shows. With several leaders it shows nothing, so that a poll finds which have moved.
    fn ends_of(&self, awaited: Vec<(Partition, Offset)>) -> Vec<(Partition, Offset)> {
        let has_one_leader = self.kafka.iter().all(|view| view.leader == self.kafka[0].leader);
        let end = |(partition, _): (Partition, Offset)| {
            let end = self.kafka.get(partition.index as usize)?.offsets.as_ref().ok()?.end;
            has_one_leader.then_some((partition, end))
        };
        awaited.into_iter().filter_map(end).collect()
    }

    fn obey(&mut self, command: Command) -> Option<Event> {
        let unless = |error: &Option<Error>| error.clone().map_or(Ok(()), Err);
        match command {
            Command::PollOffsets { .. } => {
                let views = unless(&self.kafka_error).map(|()| self.kafka.clone());
                return Some(Event::OffsetsPolled(BTreeMap::from([("t".into(), views)])));
            }
            Command::Append(entry) if self.holds_journal => self.writing = Some(entry),
            Command::Append(entry) => {
                let result = unless(&self.journal_error).map(|()| self.journal = Some(Checkpoint::clone(&entry)));
                return Some(Event::Appended(result));
            }
            Command::Sink(output, request) => {
                return Some(Event::SinkAnswered(
                    output,
                    unless(&self.sink_error).map(|()| self.serve(output, request)),
                ));
            }
            Command::LoadTable { name, path } if !self.holds_tables => {
                return Some(Event::TableLoaded { name, result: Ok(path) });
            }
            Command::ListFiles => return Some(Event::FilesListed(Ok(self.files.clone()))),
            Command::WaitForData(offsets) => self.awaited = offsets,
            Command::Order(executor, order) => self.orders.push((executor, *order)),
            Command::Release(executor, batch) => {
                assert_eq!(self.journal.as_ref().unwrap().pending.as_ref().unwrap().plan.batch, batch);
                let held =
                    self.orders.iter_mut().filter(|(holder, order)| *holder == executor && order.id.batch == batch);
                held.for_each(|(_, order)| order.is_early = false);
            }
            Command::Compact(executor, compaction) => self.compactions.push((executor, *compaction)),
            Command::Committed(record) => self.progress.push(record),
            _ => {}
        }
        None
    }

    fn serve(&mut self, output: OutputId, request: SinkRequest) -> SinkReply {
        let writers = match request {
            SinkRequest::Open { fence, .. } => fence,
            SinkRequest::Void { writers, marker } => {
                for &writer in &writers {
                    self.markers.insert((output, writer), marker.voiding(self.markers.get(&(output, writer))));
                }
                writers
            }
            SinkRequest::Publish { mut files, .. } => {
                files.retain(|file| self.vanished.contains(file));
                return SinkReply { vanished: files, ..SinkReply::default() };
            }
            SinkRequest::Sweep(_) | SinkRequest::Delete(_) => Vec::new(),
        };
        let marker_of = |writer| Some((writer, self.markers.get(&(output, writer))?.clone()));
        SinkReply { markers: writers.into_iter().filter_map(marker_of).collect(), ..SinkReply::default() }
    }
}
