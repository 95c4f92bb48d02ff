//! The sending end of a shuffle.

use std::sync::Arc;
use std::time::Duration;

use arrow::array::RecordBatch;
use bytes::Bytes;
use dashmap::DashMap;
use tokio::runtime::Handle;
use tokio::sync::mpsc;
use tokio_stream::wrappers::ReceiverStream;
use tokio_util::task::AbortOnDropHandle;
use tranche_columnar::ipc;
use tranche_common::{Destination, Error, JobId, LaneAttempt, Result, SkippedLanes};
use tranche_proto::parcel::Part;
use tranche_proto::shuffle_client::ShuffleClient;
use tranche_proto::transport::{Connection, MAX_MESSAGE_BYTES, Security};
use tranche_proto::{Parcel, ParcelEnd, ParcelHeader, ParcelRows};

use super::delivery::Delivery;
use super::inbox::{Inbox, Inboxes};
use super::service::from_status;
use crate::monitor::Monitor;

/// A batch of more than twice this size is cut into parcels of about this size.
const PARCEL_BYTES: usize = 1 << 20;
/// Parcels that may wait for one destination before the lane does.
const QUEUED_PARCELS: usize = 4;

/// How an executor reaches the inboxes of the cluster, its own among them.
pub struct Peers {
    own_address: String,
    inboxes: Arc<Inboxes>,
    security: Security,
    /// Connections live where the heartbeats do, so that a lane that computes holds up no other lane's rows.
    network: Handle,
    connections: DashMap<String, Connection>,
    monitor: Monitor,
}

impl Peers {
    pub fn new(
        own_address: String,
        inboxes: Arc<Inboxes>,
        security: Security,
        network: Handle,
        monitor: Monitor,
    ) -> Self {
        Self { own_address, inboxes, security, network, connections: DashMap::new(), monitor }
    }

    pub fn hang_up(&self) {
        self.connections.clear();
    }

    async fn push(&self, address: &str, parcels: mpsc::Receiver<Parcel>) -> Result<()> {
        let known = self.connections.get(address).map(|connection| connection.clone());
        let connection = match known {
            Some(connection) => connection,
            None => {
                let connection = self.security.dial(address).await.map_err(Error::outage)?;
                self.connections.insert(address.to_owned(), connection.clone());
                connection
            }
        };
        let reply = ShuffleClient::new(connection).push(ReceiverStream::new(parcels)).await;
        reply.map(drop).map_err(|status| from_status(&status))
    }
}

/// All that one attempt sends. A destination that fails is given up while the others are served to the end, and
/// [`Self::finish`] then reports the failure. If the outbox is dropped first, no destination keeps anything.
pub struct ShuffleOutbox {
    peers: Arc<Peers>,
    job_id: JobId,
    from: LaneAttempt,
    /// The longest that a destination may take no rows.
    timeout: Duration,
    /// In the order of the lane's destinations. Empty where one has failed or wants no more.
    routes: Vec<Option<Route>>,
    failure: Option<Error>,
    bytes_sent: u64,
    skipped: SkippedLanes,
}

enum Route {
    Local(Arc<Inbox>, Delivery),
    /// On another executor, which hears nothing until there are rows for it.
    Unopened(String, LaneAttempt),
    Remote(Push),
}

struct Push {
    address: String,
    parcels: mpsc::Sender<Parcel>,
    call: AbortOnDropHandle<Result<()>>,
}

impl ShuffleOutbox {
    pub fn open(
        peers: &Arc<Peers>,
        job_id: JobId,
        from: LaneAttempt,
        destinations: &[Destination],
        timeout: Duration,
    ) -> Self {
        let mut failure = None;
        let route = |destination: &Destination| {
            let Destination { stage, lane, attempt, ref address, .. } = *destination;
            let to = LaneAttempt { stage, lane, attempt, ..from };
            if *address != peers.own_address {
                return Some(Route::Unopened(address.clone(), to));
            }
            let inbox = peers.inboxes.find(job_id, to).map_err(|error| failure = Some(error)).ok()?;
            Some(Route::Local(inbox, peers.inboxes.new_delivery()))
        };
        let routes = destinations.iter().map(route).collect();
        Self {
            peers: peers.clone(),
            job_id,
            from,
            timeout,
            routes,
            failure,
            bytes_sent: 0,
            skipped: SkippedLanes::default(),
        }
    }

    pub async fn send(&mut self, destination: usize, channel: u32, sequence: u32, batch: RecordBatch) -> Result<()> {
        if let Some(Route::Unopened(address, to)) = &self.routes[destination] {
            let push = Push::start(&self.peers, address, header(self.job_id, self.from, *to));
            self.routes[destination] = Some(Route::Remote(push));
        }
        let push = match &mut self.routes[destination] {
            Some(Route::Remote(push)) => push,
            Some(Route::Local(inbox, delivery)) if !inbox.is_closed() => {
                return delivery.add_batch(channel, sequence, batch).await;
            }
            _ => return Ok(()),
        };
        let mut pieces = Vec::new();
        encode_in_pieces(batch, &mut pieces)?;
        for data in pieces {
            self.bytes_sent += data.len() as u64;
            if let Some(ended) = push.send(Part::Rows(ParcelRows { channel, sequence, data }), self.timeout).await {
                if let Err(error) = ended {
                    self.failure.get_or_insert(give_up(&self.peers, &push.address, error));
                }
                self.routes[destination] = None;
                break;
            }
        }
        Ok(())
    }

    /// Completes every delivery, and returns the bytes that went to other executors once all of them hold their rows.
    pub async fn finish(&mut self) -> Result<u64> {
        let unopened = self.routes.iter().enumerate().filter(|(_, route)| matches!(route, Some(Route::Unopened(..))));
        unopened.for_each(|(place, _)| self.skipped.insert(place));
        let (peers, from, timeout) = (&*self.peers, self.from, self.timeout);
        let ends = self.routes.drain(..).flatten().map(|route| async move {
            match route {
                Route::Local(inbox, delivery) => {
                    inbox.deliver(from.key(), delivery);
                    Ok(())
                }
                Route::Unopened(..) => Ok(()),
                Route::Remote(push) => {
                    let address = push.address.clone();
                    push.end(timeout).await.map_err(|error| give_up(peers, &address, error))
                }
            }
        });
        let ends = futures::future::join_all(ends).await;
        let failure = self.failure.take().or_else(|| ends.into_iter().find_map(Result::err));
        failure.map_or(Ok(self.bytes_sent), Err)
    }

    /// The destinations that [`Self::finish`] has left waiting for the driver's word.
    pub fn into_skipped(self) -> SkippedLanes {
        self.skipped
    }
}

impl Push {
    fn start(peers: &Arc<Peers>, address: &str, header: ParcelHeader) -> Self {
        peers.monitor.update(|status| status.shuffle_streams_total += 1);
        let (parcels, queue) = mpsc::channel(QUEUED_PARCELS);
        parcels.try_send(Parcel { part: Some(Part::Header(header)) }).expect("a new queue has room");
        let (caller, callee) = (peers.clone(), address.to_owned());
        let call = peers.network.spawn(async move { caller.push(&callee, queue).await });
        Self { address: address.to_owned(), parcels, call: AbortOnDropHandle::new(call) }
    }

    /// Returns how the push ended, if the destination can take no more.
    async fn send(&mut self, part: Part, timeout: Duration) -> Option<Result<()>> {
        match tokio::time::timeout(timeout, self.parcels.send(Parcel { part: Some(part) })).await {
            Ok(Ok(())) => None,
            Ok(Err(_closed)) => Some(reply(&mut self.call, timeout).await),
            Err(_elapsed) => Some(Err(timed_out(timeout))),
        }
    }

    async fn end(mut self, timeout: Duration) -> Result<()> {
        if let Some(ended) = self.send(Part::End(ParcelEnd {}), timeout).await {
            return ended;
        }
        drop(self.parcels);
        reply(&mut self.call, timeout).await
    }
}

async fn reply(call: &mut AbortOnDropHandle<Result<()>>, timeout: Duration) -> Result<()> {
    tokio::time::timeout(timeout, call).await.map_err(|_| timed_out(timeout))?.map_err(Error::outage)?
}

fn timed_out(timeout: Duration) -> Error {
    Error::outage(format!("no answer for {timeout:?}"))
        .remedy("check that executors can reach each other at their --advertise addresses")
}

/// The connection may be half dead, so the next push dials anew.
fn give_up(peers: &Peers, address: &str, error: Error) -> Error {
    peers.connections.remove(address);
    error.context(format_args!("cannot shuffle to the executor at {address}"))
}

fn header(job_id: JobId, from: LaneAttempt, to: LaneAttempt) -> ParcelHeader {
    ParcelHeader {
        job_id: job_id.to_string(),
        epoch: to.epoch.0,
        batch: to.batch.0,
        stage: to.stage.0,
        lane: to.lane.0,
        attempt: to.attempt.0,
        from_stage: from.stage.0,
        from_lane: from.lane.0,
        from_attempt: from.attempt.0,
    }
}

fn encode_in_pieces(batch: RecordBatch, pieces: &mut Vec<Bytes>) -> Result<()> {
    let rows = batch.num_rows();
    let bytes = ipc::encode(&batch.schema(), std::slice::from_ref(&batch))?;
    if bytes.len() > 2 * PARCEL_BYTES && rows > 1 {
        let step = rows.div_ceil(bytes.len().div_ceil(PARCEL_BYTES));
        drop(bytes);
        let mut slices = (0..rows).step_by(step).map(|start| batch.slice(start, step.min(rows - start)));
        return slices.try_for_each(|slice| encode_in_pieces(slice, pieces));
    }
    // The rest of a parcel is a few numbers.
    let limit = MAX_MESSAGE_BYTES - 64;
    if bytes.len() > limit {
        return Err(Error::fatal(format!("a row of {} bytes is past a shuffle's limit of {limit}", bytes.len()))
            .remedy("select fewer or shorter columns before the GROUP BY, join or OVER, or filter such rows out"));
    }
    pieces.push(bytes);
    Ok(())
}
