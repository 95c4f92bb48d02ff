//! The time that an executor spends with one driver.
//!
//! - Every order gets exactly one outcome, as long as the link lasts.
//! - When a session ends, for whatever reason, its lanes are cancelled and abort their transactions.
//! - Nothing here computes or waits for a lane.

mod dialer;
mod dispatcher;
mod link;

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;
use std::time::Duration;

use tokio_util::sync::CancellationToken;
use tokio_util::task::AbortOnDropHandle;
use tranche_common::{Assignment, Destination, Epoch, Error, LaneOrder, Result, StageId};
use tranche_proto::to_executor::Message;
use tranche_proto::{Leaving, Prepared, from_executor};

pub use dialer::Dialer;
use dispatcher::Dispatcher;
use link::{DriverLink, turned_away};

use crate::job_context::JobContext;
use crate::resources::ExecutorResources;

/// How long a leaving executor works on. With the time to abort, the total stays under the 10 s that Docker allows.
const LEAVE_TIME: Duration = Duration::from_secs(6);

pub struct Session<'a> {
    link: DriverLink,
    resources: &'a Arc<ExecutorResources>,
    /// Handed from one session to the next.
    context: &'a mut Option<Arc<JobContext>>,
    epoch: Epoch,
    preparing: Option<AbortOnDropHandle<Result<Arc<JobContext>>>>,
    /// The messages that came while a job was being prepared.
    backlog: VecDeque<Message>,
    dispatcher: Option<Dispatcher>,
    /// For the orders of each stage. The driver sends a list only when it changes.
    destinations: BTreeMap<StageId, Arc<[Destination]>>,
    /// Why this executor cannot run the job.
    refusal: Option<Error>,
}

impl<'a> Session<'a> {
    pub fn new(
        link: DriverLink,
        resources: &'a Arc<ExecutorResources>,
        context: &'a mut Option<Arc<JobContext>>,
    ) -> Self {
        let (epoch, backlog, destinations) = Default::default();
        Self {
            link,
            resources,
            context,
            epoch,
            preparing: None,
            backlog,
            dispatcher: None,
            destinations,
            refusal: None,
        }
    }

    /// Returns when the driver is gone, or has let this executor go. An error means that the driver turned it away.
    pub async fn run(mut self, assignment: Assignment, shutdown: &CancellationToken) -> Result<()> {
        let (driver, sender) = (self.link.address().to_owned(), self.link.sender().clone());
        tracing::debug!(driver, epoch = %assignment.epoch, "attached");
        self.resources.monitor.update(|status| {
            status.driver = Some(driver.clone());
            status.sessions_total += 1;
        });
        self.begin_preparing(assignment);
        let leave = async {
            shutdown.cancelled().await;
            sender.send(from_executor::Message::Leaving(Leaving {}));
            tokio::time::sleep(LEAVE_TIME).await;
        };
        tokio::select! {
            ended = self.handle_messages() => ended?,
            () = leave => tracing::warn!(driver, "leaving without the driver's word"),
        }
        self.refusal.take().map_or(Ok(()), |refusal| Err(refusal.context("this executor cannot run the job")))
    }

    async fn handle_messages(&mut self) -> Result<()> {
        loop {
            let received = match &mut self.preparing {
                Some(preparing) => tokio::select! {
                    prepared = preparing => {
                        self.end_preparing(prepared.unwrap_or_else(|panic| Err(Error::bug(panic))))?;
                        continue;
                    }
                    received = self.link.receive() => received,
                },
                None => self.link.receive().await,
            };
            let driver = self.link.address();
            match received {
                Ok(Message::Dismissal(dismissal)) if dismissal.is_refusal && self.refusal.is_none() => {
                    return Err(turned_away(driver, &dismissal.reason));
                }
                Ok(Message::Dismissal(dismissal)) => {
                    tracing::debug!(driver, reason = dismissal.reason, "dismissed");
                    return Ok(());
                }
                Ok(message) => self.handle(message)?,
                Err(status) => {
                    tracing::info!(driver, reason = status.message(), "lost the driver");
                    return Ok(());
                }
            }
        }
    }

    fn handle(&mut self, message: Message) -> Result<()> {
        if self.preparing.is_some() {
            self.backlog.push_back(message);
            return Ok(());
        }
        self.resources.monitor.update(|status| status.driver_messages_total += 1);
        match (message, &self.dispatcher) {
            (Message::Assignment(document), _) => self.begin_preparing(link::decode(&document)?),
            (Message::Destinations(document), _) => self.destinations.extend([link::decode::<(_, _)>(&document)?]),
            (Message::Order(document), Some(dispatcher)) => {
                let order: LaneOrder = link::decode(&document)?;
                let destinations = self.destinations.get(&order.id.stage).cloned().unwrap_or_default();
                dispatcher.start_lane(LaneOrder { destinations, ..order });
            }
            (Message::ShuffleEnd(document), Some(dispatcher)) => dispatcher.end_shuffle(link::decode(&document)?),
            (Message::Release(document), Some(dispatcher)) => dispatcher.release(link::decode(&document)?),
            (Message::Cancel(document), Some(dispatcher)) => dispatcher.cancel_lane(link::decode(&document)?),
            (Message::Compact(document), Some(dispatcher)) => dispatcher.start_compaction(link::decode(&document)?),
            (Message::MergeFiles(document), Some(dispatcher)) => dispatcher.start_file_merge(link::decode(&document)?),
            // The job was refused, and the driver is about to learn of the refusal.
            _ => {}
        }
        Ok(())
    }

    fn begin_preparing(&mut self, assignment: Assignment) {
        self.dispatcher = None;
        // When only the SQL changes, a quicker executor may already have pushed rows of the next batch.
        if std::mem::replace(&mut self.epoch, assignment.epoch) != assignment.epoch {
            self.resources.inboxes.reset(Some((assignment.job_id, assignment.epoch)));
        }
        let prepare = JobContext::prepare(self.resources.clone(), assignment, self.context.take());
        self.preparing = Some(AbortOnDropHandle::new(self.resources.compute.spawn(prepare)));
    }

    fn end_preparing(&mut self, prepared: Result<Arc<JobContext>>) -> Result<()> {
        self.preparing = None;
        self.refusal = prepared.as_ref().err().cloned();
        *self.context = prepared.ok();
        let (mut fingerprint, mut job_name) = (0, None);
        if let Some(context) = self.context {
            let job = context.runtime.job();
            tracing::debug!(job = job.name, driver = self.link.address(), epoch = %self.epoch, "ready");
            (fingerprint, job_name) = (context.runtime.query().shape().fingerprint, Some(job.name.clone()));
            self.link.set_timeout(job.schedule.executor_timeout);
            self.dispatcher = Some(Dispatcher::new(context.clone(), self.epoch, self.link.sender().clone()));
        }
        self.resources.monitor.update(|status| status.job = job_name);
        let refusal = self.refusal.as_ref().map(link::encode);
        self.link.sender().send(from_executor::Message::Prepared(Prepared { fingerprint, refusal }));
        std::mem::take(&mut self.backlog).into_iter().try_for_each(|message| self.handle(message))
    }
}

impl Drop for Session<'_> {
    fn drop(&mut self) {
        self.dispatcher = None;
        self.resources.inboxes.reset(None);
        self.resources.peers.hang_up();
        self.resources.monitor.update(|status| (status.driver, status.job) = (None, None));
    }
}
