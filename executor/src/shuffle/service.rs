//! The receiving end of a push.

use std::error::Error as _;
use std::sync::Arc;
use std::time::Duration;

use tokio::net::TcpListener;
use tokio_util::sync::CancellationToken;
use tonic::{Code, Request, Response, Status, Streaming};
use tranche_common::{Attempt, BatchId, Epoch, Error, JobId, LaneAttempt, LaneId, LaneKey, Result, StageId};
use tranche_proto::parcel::Part;
use tranche_proto::shuffle_server::{Shuffle, ShuffleServer};
use tranche_proto::transport::{self, MAX_MESSAGE_BYTES, Security};
use tranche_proto::{Parcel, PushReply};

use super::delivery::Delivery;
use super::inbox::Inboxes;

/// How long rows that nobody wants are still read, so that their sender ends cleanly.
const DRAIN_TIME: Duration = Duration::from_secs(10);

/// Answers pushes until `stop`, and then until those under way have ended.
pub async fn serve(
    listener: TcpListener,
    security: Security,
    inboxes: Arc<Inboxes>,
    stop: CancellationToken,
) -> Result<()> {
    let service = ShuffleServer::new(Receiver { inboxes }).max_decoding_message_size(MAX_MESSAGE_BYTES);
    let router = security.server().add_service(service);
    let served = router.serve_with_incoming_shutdown(transport::incoming(listener), stop.cancelled_owned()).await;
    served.map_err(|error| Error::fatal(error).context("the shuffle's server stopped"))
}

struct Receiver {
    inboxes: Arc<Inboxes>,
}

#[tonic::async_trait]
impl Shuffle for Receiver {
    async fn push(&self, request: Request<Streaming<Parcel>>) -> Result<Response<PushReply>, Status> {
        let mut parcels = request.into_inner();
        let Some(Part::Header(header)) = parcels.message().await?.and_then(|parcel| parcel.part) else {
            return Err(Status::invalid_argument("a push must begin with its header"));
        };
        let job_id = header.job_id.parse().map(JobId).map_err(|_| Status::invalid_argument("not a job id"))?;
        let to = LaneAttempt {
            epoch: Epoch(header.epoch),
            batch: BatchId(header.batch),
            stage: StageId(header.stage),
            lane: LaneId(header.lane),
            attempt: Attempt(header.attempt),
        };
        let from = LaneKey { stage: StageId(header.from_stage), lane: LaneId(header.from_lane) };
        let inbox = self.inboxes.find(job_id, to).map_err(to_status)?;
        tokio::select! {
            biased;
            () = inbox.closed() => {}
            delivery = read_rows(&mut parcels, self.inboxes.new_delivery()) => {
                inbox.deliver(from, delivery?);
            }
        }
        let drain = async { while let Ok(Some(_)) = parcels.message().await {} };
        tokio::time::timeout(DRAIN_TIME, drain).await.ok();
        Ok(Response::new(PushReply {}))
    }
}

async fn read_rows(parcels: &mut Streaming<Parcel>, mut delivery: Delivery) -> Result<Delivery, Status> {
    loop {
        match parcels.message().await?.and_then(|parcel| parcel.part) {
            Some(Part::Rows(rows)) => {
                delivery.add_encoded(rows.channel, rows.sequence, rows.data).await.map_err(to_status)?;
            }
            Some(Part::End(_)) => return Ok(delivery),
            Some(Part::Header(_)) | None => return Err(Status::aborted("the push broke off before its end")),
        }
    }
}

/// The error travels whole in the details, so that its kind and remedy reach the driver.
fn to_status(error: Error) -> Status {
    let details = serde_json::to_vec(&error).unwrap_or_default();
    Status::with_details(Code::FailedPrecondition, error.message, details.into())
}

pub(super) fn from_status(status: &Status) -> Error {
    serde_json::from_slice(status.details()).unwrap_or_else(|_| match status.code() {
        Code::Unauthenticated | Code::FailedPrecondition => Error::retry(status.message()),
        _ => Error::outage(status.source().map_or_else(|| status.message().to_owned(), transport::root_cause)),
    })
}
