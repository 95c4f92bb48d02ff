//! Whether the driver of the newest epoch still lives. This decides only when to take over: the journal makes it safe.

use std::time::Duration;

use tokio::time::{Instant, sleep, timeout_at};
use tonic::Code;
use tranche_common::{Error, Result};
use tranche_proto::driver_client::DriverClient;
use tranche_proto::transport::{Connection, HEARTBEAT_INTERVAL, Security, TransportError};
use tranche_proto::{ProbeReply, ProbeRequest};

use crate::journal::Reign;

const RETRY_PAUSE: Duration = Duration::from_millis(20);
/// Waking this late means that it was this process that stood still, so the silence proves nothing.
const OVERSLEPT: Duration = Duration::from_millis(500);

pub(crate) struct Incumbent<'a> {
    reign: &'a Reign,
    security: &'a Security,
    silence: Duration,
    client: Option<DriverClient<Connection>>,
}

impl From<&Reign> for ProbeReply {
    fn from(reign: &Reign) -> Self {
        Self { job_id: reign.job_id.to_string(), epoch: reign.epoch.0, nonce: reign.nonce.to_string() }
    }
}

impl<'a> Incumbent<'a> {
    pub fn new(reign: &'a Reign, security: &'a Security, silence: Duration) -> Self {
        Self { reign, security, silence, client: None }
    }

    /// `false` if its address refuses, answers as someone else, or stays silent. A driver that restarts on the same
    /// address reaches itself here, and answers as someone else.
    pub async fn is_alive(&mut self) -> Result<bool> {
        let Some(address) = &self.reign.address else { return Ok(false) };
        loop {
            let deadline = Instant::now() + self.silence;
            match timeout_at(deadline, self.probe_until_answered(address)).await {
                Ok(answer) => return answer,
                Err(_) if deadline.elapsed() < OVERSLEPT => return Ok(false),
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
                        return Ok(reply.into_inner() == ProbeReply::from(self.reign));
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
            sleep(RETRY_PAUSE).await;
        }
    }
}
