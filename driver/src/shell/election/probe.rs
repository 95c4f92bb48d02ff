//! Whether the driver of the newest epoch still lives.

use std::time::Duration;

use tokio::time::{Instant, sleep, timeout_at};
use tonic::Code;
use tranche_common::{Backoff, Error, Result};
use tranche_proto::driver_client::DriverClient;
use tranche_proto::transport::{Connection, HEARTBEAT_INTERVAL, Security, TransportError};
use tranche_proto::{ProbeReply, ProbeRequest};

use crate::shell::journal::EpochOwner;

/// Does not grow, since a failover waits for the next probe.
const BACKOFF: Backoff = Backoff::new(Duration::from_millis(20), Duration::from_millis(20));
/// Waking this late means that this process itself was paused, so the silence proves nothing.
const LOCAL_PAUSE: Duration = Duration::from_millis(500);

pub(crate) struct DriverProbe<'a> {
    owner: &'a EpochOwner,
    security: &'a Security,
    silence_timeout: Duration,
    client: Option<DriverClient<Connection>>,
}

impl<'a> DriverProbe<'a> {
    pub fn new(owner: &'a EpochOwner, security: &'a Security, silence_timeout: Duration) -> Self {
        Self { owner, security, silence_timeout, client: None }
    }

    /// `false` if the owner's address refuses, answers as someone else, or stays silent. A driver that restarts on the same
    /// address reaches itself here, and answers as someone else.
    pub async fn is_alive(&mut self) -> Result<bool> {
        let Some(address) = &self.owner.address else { return Ok(false) };
        loop {
            let deadline = Instant::now() + self.silence_timeout;
            match timeout_at(deadline, self.probe_until_answered(address)).await {
                Ok(answer) => return answer,
                Err(_) if deadline.elapsed() < LOCAL_PAUSE => return Ok(false),
                Err(_) => {}
            }
        }
    }

    pub async fn wait_until_gone(&mut self) -> Result<()> {
        while self.is_alive().await? {
            sleep(HEARTBEAT_INTERVAL).await;
        }
        Ok(())
    }

    async fn probe_until_answered(&mut self, address: &str) -> Result<bool> {
        loop {
            let connection = match self.client.take() {
                Some(client) => Ok(client),
                None => self.security.dial(address).await.map(DriverClient::new),
            };
            match connection {
                Ok(mut client) => match client.probe(ProbeRequest {}).await {
                    Ok(reply) => {
                        self.client = Some(client);
                        return Ok(reply.into_inner() == ProbeReply::from(self.owner));
                    }
                    Err(status) if status.code() == Code::Unimplemented => return Ok(false),
                    Err(status) if matches!(status.code(), Code::Unauthenticated | Code::FailedPrecondition) => {
                        let why = status.message();
                        return Err(Error::fatal(format!(
                            "cannot ask {address} whether it still runs this job: {why}"
                        ))
                        .remedy("match that driver's settings, stop it, or replace it with --take-over"));
                    }
                    Err(_) => {}
                },
                Err(TransportError::Unreachable { is_refused: false, .. }) => {}
                Err(TransportError::Unreachable { .. } | TransportError::BadAddress { .. }) => return Ok(false),
                Err(error) => return Err(Error::bad_job(error)),
            }
            sleep(BACKOFF.wait(1)).await;
        }
    }
}
