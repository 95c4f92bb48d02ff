//! Finds the active driver. All addresses are dialled at once, because a paused driver accepts and never answers.

use std::collections::HashMap;
use std::time::Duration;

use futures::FutureExt;
use tokio::time::Instant;
use tonic::{Code, Status};
use tranche_common::job::Schedule;
use tranche_common::{Assignment, Backoff, Epoch, JobId, MemoryBudget, Result};
use tranche_proto::Hello;
use tranche_proto::to_executor::Message;
use tranche_proto::transport::Security;

use super::link::{self, DriverLink, turned_away};

const BACKOFF: Backoff = Backoff::new(Duration::from_millis(5), Duration::from_millis(100));
/// A wait shorter than this is a normal start or takeover, and is not worth a warning.
const QUIET_TIME: Duration = Duration::from_secs(2);

pub struct Dialer {
    addresses: Vec<String>,
    security: Security,
    hello: Hello,
    memory: MemoryBudget,
    /// The highest epoch seen of each job. A driver of a lower one has been replaced, and may not know yet.
    epochs: HashMap<JobId, Epoch>,
}

/// A job, or an active driver's reason for turning this executor away.
type Answer = Result<(DriverLink, Assignment)>;

impl Dialer {
    pub fn new(mut addresses: Vec<String>, security: Security, hello: Hello, memory: MemoryBudget) -> Self {
        addresses.sort();
        addresses.dedup();
        Self { addresses, security, hello, memory, epochs: HashMap::new() }
    }

    /// Fails if the active driver turns this executor away, or if every address has another token or version.
    pub async fn find_driver(&mut self) -> Answer {
        let callers: Vec<_> = self.addresses.iter().map(|address| self.keep_dialling(address).boxed()).collect();
        let (link, assignment) = futures::future::select_ok(callers).await?.0?;
        self.epochs.insert(assignment.job_id, assignment.epoch);
        Ok((link, assignment))
    }

    async fn keep_dialling(&self, address: &str) -> Result<Answer> {
        let (began, mut last_reason) = (Instant::now(), String::new());
        loop {
            let status = match self.call(address).await {
                Ok(answer) => return Ok(answer),
                Err(status) => status,
            };
            if matches!(status.code(), Code::Unauthenticated | Code::FailedPrecondition) {
                tracing::warn!(driver = address, reason = status.message(), "turned away");
                return Err(turned_away(address, status.message()));
            }
            if began.elapsed() > QUIET_TIME && status.message() != last_reason {
                tracing::info!(driver = address, reason = status.message(), "waiting for a driver");
                status.message().clone_into(&mut last_reason);
            }
            tokio::time::sleep(BACKOFF.wait_in_proportion(began.elapsed())).await;
        }
    }

    async fn call(&self, address: &str) -> Result<Answer, Status> {
        let timeout = Schedule::default().executor_timeout;
        let attach = async {
            let connection =
                self.security.dial(address).await.map_err(|error| Status::unavailable(error.to_string()))?;
            DriverLink::attach(address, connection, self.hello.clone(), self.memory.clone(), timeout).await
        };
        let mut link = tokio::time::timeout(timeout, attach).await.map_err(|_| Status::unavailable("no answer"))??;
        let assignment: Assignment = match link.receive().await? {
            Message::Assignment(document) => match link::decode(&document) {
                Ok(assignment) => assignment,
                Err(error) => return Ok(Err(error)),
            },
            Message::Dismissal(dismissal) if dismissal.is_refusal => {
                return Ok(Err(turned_away(address, &dismissal.reason)));
            }
            Message::Dismissal(dismissal) => return Err(Status::unavailable(dismissal.reason)),
            _ => return Err(Status::unavailable("it gave orders before it gave a job")),
        };
        match self.epochs.get(&assignment.job_id) {
            Some(&highest) if highest > assignment.epoch => Err(Status::unavailable(format!(
                "it has epoch {}, and this executor has worked for epoch {highest}; \
                 if the checkpoint was rolled back on purpose, restart the executor",
                assignment.epoch
            ))),
            _ => Ok(Ok((link, assignment))),
        }
    }
}
