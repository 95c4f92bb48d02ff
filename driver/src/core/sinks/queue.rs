//! The requests to one output's committer, and which of its writers are ready.

use std::collections::VecDeque;
use std::time::Duration;

use tranche_common::{BatchId, Error, OutputId, Result, SinkKind, StagedFile, WriterId};

use crate::core::event::{Command, SinkReply, SinkRequest};
use crate::core::outbox::Outbox;

/// Adding writers later stalls a batch, so a small cluster's are prepared at once.
const LEAST_WRITERS_PREPARED: u32 = 4;

#[derive(Debug)]
pub struct SinkQueue {
    output: OutputId,
    /// What messages call the output.
    name: OutputId,
    kind: SinkKind,
    /// A new job has no marker in the sink, so fencing is left to its lanes.
    may_have_markers: bool,
    requests: VecDeque<SinkRequest>,
    is_front_in_flight: bool,
    /// Nothing is sent until the working checkpoint is durable.
    awaits_journal: bool,
    failures: u32,
    not_before: Duration,
    last_error: Option<Error>,
    prepared: u32,
    /// Writers below this have had their markers checked.
    checked: u32,
    /// The last batch that the sink has been asked to publish.
    published: BatchId,
}

impl SinkQueue {
    pub fn new(output: OutputId, name: OutputId, kind: SinkKind, is_new_job: bool) -> Self {
        Self {
            output,
            name,
            kind,
            published: BatchId(0),
            may_have_markers: kind == SinkKind::Transactional && !is_new_job,
            requests: VecDeque::new(),
            is_front_in_flight: false,
            awaits_journal: false,
            failures: 0,
            not_before: Duration::ZERO,
            last_error: None,
            prepared: 0,
            checked: 0,
        }
    }

    pub fn kind(&self) -> SinkKind {
        self.kind
    }

    /// Makes the writers below `named` ready.
    pub fn open(&mut self, named: u32) {
        let fence: Vec<WriterId> = (self.checked..named).filter(|_| self.may_have_markers).map(WriterId).collect();
        self.checked = self.checked.max(named);
        if named.max(1) > self.prepared || !fence.is_empty() {
            self.prepared = named.max(self.prepared).max(LEAST_WRITERS_PREPARED);
            self.push(SinkRequest::Open { writers: self.prepared, fence });
        }
    }

    pub fn fence_all(&mut self) {
        if self.kind == SinkKind::Transactional && self.checked > 0 {
            self.push(SinkRequest::Open { writers: self.prepared, fence: (0..self.checked).map(WriterId).collect() });
        }
    }

    /// Asks once for each batch.
    pub fn publish(&mut self, batch: BatchId, files: &[StagedFile]) {
        if !files.is_empty() && batch > self.published {
            self.published = batch;
            self.push(SinkRequest::Publish { batch, files: files.to_vec() });
        }
    }

    pub fn push(&mut self, request: SinkRequest) {
        self.requests.push_back(request);
    }

    /// Only while no request is in flight.
    pub fn push_front_once_journaled(&mut self, request: SinkRequest) {
        self.awaits_journal = true;
        self.requests.push_front(request);
    }

    pub fn clear(&mut self) {
        self.requests.clear();
    }

    pub fn send_due(&mut self, is_journaled: bool, out: &mut Outbox) {
        self.awaits_journal &= !is_journaled;
        let may_send = !self.is_front_in_flight && !self.awaits_journal;
        if let Some(request) = self.requests.front().filter(|_| may_send && out.is_due(self.not_before)) {
            self.is_front_in_flight = true;
            out.send(Command::Sink(self.output, request.clone()));
        }
    }

    /// Returns the request that has succeeded, with its reply. Fails, and drops all requests, on a lasting error.
    pub fn on_answer(
        &mut self,
        result: Result<SinkReply>,
        out: &mut Outbox,
    ) -> Result<Option<(SinkRequest, SinkReply)>> {
        if !std::mem::take(&mut self.is_front_in_flight) {
            return Ok(None);
        }
        let Some(request) = self.requests.pop_front() else { return Ok(None) };
        match result {
            Ok(reply) => {
                (self.failures, self.last_error) = (0, None);
                return Ok(Some((request, reply)));
            }
            // Losers are out of readers' sight, so they can wait for the next sweep.
            Err(error) if matches!(request, SinkRequest::Sweep(_) | SinkRequest::Delete(_)) => {
                out.fault(format!("cannot sweep the {}: {}", self.name, self.name.cause(&error)));
            }
            Err(error) if error.kind.is_transient() => {
                out.fault(format!("the {} does not answer: {}", self.name, self.name.cause(&error)));
                self.failures += 1;
                self.not_before = out.retry_at(self.failures);
                self.last_error = Some(error);
                self.requests.push_front(request);
            }
            Err(error) => {
                self.clear();
                return Err(error);
            }
        }
        Ok(None)
    }

    pub fn is_opening(&self) -> bool {
        self.requests.iter().any(|request| matches!(request, SinkRequest::Open { .. }))
    }

    pub fn is_empty(&self) -> bool {
        self.requests.is_empty()
    }

    pub fn outage(&self) -> Option<&Error> {
        self.last_error.as_ref()
    }
}
