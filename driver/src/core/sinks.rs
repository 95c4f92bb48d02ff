//! Requests to the sinks' committers, one at a time for each sink, repeated while the sink is away.

use std::collections::{BTreeMap, VecDeque};
use std::time::Duration;

use tranche_common::{BatchId, BatchPlan, Epoch, Error, Marker, Result, SinkKind, StageId, StagedFile, WriterId};

use super::outbox::backoff;
use super::{Checkpoint, Command, Core, Definition, SinkReply, SinkRequest, SinkRole, markers};

/// Adding writers later stalls a batch, so a small cluster's are prepared at once.
const LEAST_WRITERS_PREPARED: u32 = 4;

#[derive(Debug)]
struct Line {
    kind: SinkKind,
    may_have_markers: bool,
    /// The front one may be out.
    queue: VecDeque<SinkRequest>,
    is_out: bool,
    /// Nothing is sent until the working checkpoint is durable.
    awaits_journal: bool,
    failures: u32,
    not_before: Duration,
    last_error: Option<Error>,
    prepared: u32,
    /// Writers below this have had their markers checked.
    checked: u32,
    /// The answer to the last `Void`.
    standing: BTreeMap<WriterId, Marker>,
}

#[derive(Debug)]
pub(super) struct Sinks(BTreeMap<SinkRole, Line>);

impl Sinks {
    pub fn new(definition: &Definition, is_new_job: bool) -> Self {
        let line = |kind| Line {
            kind,
            may_have_markers: kind == SinkKind::Transactional && !is_new_job,
            queue: VecDeque::new(),
            is_out: false,
            awaits_journal: false,
            failures: 0,
            not_before: Duration::ZERO,
            last_error: None,
            prepared: 0,
            checked: 0,
            standing: BTreeMap::new(),
        };
        Self(SinkRole::BOTH.into_iter().filter_map(|role| Some((role, line(definition.sink(role)?.kind)))).collect())
    }

    pub fn request(&mut self, role: SinkRole, request: SinkRequest) {
        if let Some(line) = self.0.get_mut(&role) {
            line.queue.push_back(request);
        }
    }

    pub fn is_kind(&self, role: SinkRole, kind: SinkKind) -> bool {
        self.0.get(&role).is_some_and(|line| line.kind == kind)
    }

    /// Prepares, fences and checks the writers that the checkpoint names and this driver has not yet. A new job has
    /// no marker there, so fencing is left to its lanes.
    pub fn open(&mut self, checkpoint: &Checkpoint) {
        for (&role, line) in &mut self.0 {
            let named = checkpoint.sink(role).writers.len() as u32;
            let fence: Vec<WriterId> = (line.checked..named).filter(|_| line.may_have_markers).map(WriterId).collect();
            line.checked = line.checked.max(named);
            if named.max(1) > line.prepared || !fence.is_empty() {
                line.prepared = named.max(line.prepared).max(LEAST_WRITERS_PREPARED);
                line.queue.push_back(SinkRequest::Open { writers: line.prepared, fence });
            }
        }
    }

    /// Ends every transaction that the job may have open.
    pub fn fence_all(&mut self) {
        for line in self.0.values_mut().filter(|line| line.kind == SinkKind::Transactional && line.checked > 0) {
            let fence = (0..line.checked).map(WriterId).collect();
            line.queue.push_back(SinkRequest::Open { writers: line.prepared, fence });
        }
    }

    pub fn sweep(&mut self, epoch: Epoch, published: BatchId) {
        for line in self.0.values_mut().filter(|line| line.kind == SinkKind::Staged) {
            line.queue.push_back(SinkRequest::Sweep { epoch, published });
        }
    }

    pub fn is_opening(&self) -> bool {
        self.0.values().flat_map(|line| &line.queue).any(|request| matches!(request, SinkRequest::Open { .. }))
    }

    pub fn is_idle(&self) -> bool {
        self.0.values().all(|line| line.queue.is_empty())
    }

    pub fn take_standing(&mut self, role: SinkRole) -> BTreeMap<WriterId, Marker> {
        self.0.get_mut(&role).map(|line| std::mem::take(&mut line.standing)).unwrap_or_default()
    }

    pub fn outage(&self) -> Option<(SinkRole, &Error)> {
        self.0.iter().find_map(|(&role, line)| Some((role, line.last_error.as_ref()?)))
    }
}

/// The writers of a sink that a plan's lanes may use, each with its stage and its lane's place there.
pub(super) fn writers_of(plan: &BatchPlan, role: SinkRole) -> impl Iterator<Item = (WriterId, usize, usize)> {
    let stages = plan.stages.len();
    let first = if role == SinkRole::Output { stages - 1 } else { 0 };
    plan.stages.iter().enumerate().skip(first).flat_map(move |(stage, lanes)| {
        lanes.iter().enumerate().map(move |(place, lane)| match role {
            SinkRole::Output => (WriterId::for_output(lane.lane), stage, place),
            SinkRole::DeadLetter => {
                (WriterId::for_dead_letters(StageId(stage as u32), lane.lane, stages as u32), stage, place)
            }
        })
    })
}

impl Core {
    /// Names the pending plan's writers in the checkpoint, so that a later driver knows what to fence.
    pub(super) fn reserve_writers(&mut self) {
        let Some(plan) = self.working.pending.as_ref().map(|pending| pending.plan.clone()) else { return };
        for &role in self.sinks.0.keys() {
            let count = writers_of(&plan, role).map(|(writer, ..)| writer.0 + 1).max().unwrap_or(0);
            self.working.sink_mut(role).reserve_writers(count);
        }
    }

    pub(super) fn poll_sinks(&mut self) {
        let is_journaled = !self.journal.is_dirty && !self.journal.is_writing();
        for (&role, line) in &mut self.sinks.0 {
            line.awaits_journal &= !is_journaled;
            let may_send = !line.is_out && !line.awaits_journal;
            if let Some(request) = line.queue.front().filter(|_| may_send && self.out.is_due(line.not_before)) {
                line.is_out = true;
                self.out.send(Command::Sink(role, request.clone()));
            }
        }
    }

    pub(super) fn on_sink_answered(&mut self, role: SinkRole, result: Result<SinkReply>) {
        let Some(line) = self.sinks.0.get_mut(&role).filter(|line| line.is_out) else { return };
        line.is_out = false;
        let Some(request) = line.queue.pop_front() else { return };
        let reply = match result {
            Ok(reply) => reply,
            // Losers are out of readers' sight, so they can wait for the next sweep.
            Err(error) if matches!(request, SinkRequest::Sweep { .. }) => {
                return self.out.fault(format!("cannot sweep the {}: {}", role.name(), error.message));
            }
            Err(error) if error.kind.is_transient() => {
                self.out.fault(format!("the {} does not answer: {}", role.name(), error.message));
                line.failures += 1;
                line.not_before = self.out.after(backoff(line.failures));
                line.last_error = Some(error);
                return line.queue.push_front(request);
            }
            Err(error) => {
                line.queue.clear();
                return self.close(Err(error));
            }
        };
        (line.failures, line.last_error) = (0, None);
        match request {
            SinkRequest::Open { fence, .. } => {
                if let Err(error) = markers::check(&self.working, role, &fence, &reply) {
                    self.close(Err(error));
                }
            }
            SinkRequest::Void { .. } => line.standing = reply.markers,
            SinkRequest::Publish { .. } if reply.vanished.is_empty() => self.working.sink_mut(role).to_publish.clear(),
            SinkRequest::Publish { batch, .. } => self.on_files_vanished(role, batch, &reply.vanished),
            SinkRequest::Sweep { .. } => {}
        }
    }

    /// The rest of the batch is published only once the loss is journaled, since a receipt would then hide it.
    fn on_files_vanished(&mut self, role: SinkRole, batch: BatchId, vanished: &[StagedFile]) {
        let given_up = self.give_up_files(role, batch, vanished);
        let Some(line) = self.sinks.0.get_mut(&role) else { return };
        if given_up.is_err() {
            line.queue.clear();
            return self.close(given_up);
        }
        line.awaits_journal = true;
        line.queue.push_front(SinkRequest::Publish { batch, files: self.working.sink(role).to_publish.clone() });
    }
}
