//! The commands of the core that take time: each does its I/O and gives the event that answers it.

use std::collections::BTreeMap;
use std::sync::Arc;

use futures::future::join_all;
use futures::{FutureExt, StreamExt, TryStreamExt};
use object_store::path::Path;
use object_store::{ObjectStore, ObjectStoreExt};
use tokio::sync::Mutex;
use tokio_util::task::AbortOnDropHandle;
use tracing::debug;
use tranche_common::{Committer, Error, Offset, OutputId, Partition, Result};
use xxhash_rust::xxh3::xxh3_128;

use crate::PreparedJob;
use crate::core::{Checkpoint, Event, SinkReply, SinkRequest};
use crate::shell::hosts::HostResolver;
use crate::shell::journal::{JournalWriter, Leadership};
use crate::shell::kafka::{self, GroupMirror, KafkaSource, OffsetPoller};
use crate::shell::startup::Startup;
use crate::stored::{ProgressLine, StartedSource, Stored};

pub(crate) struct Services {
    sources: Vec<KafkaSource>,
    leadership: Leadership,
    prepared: PreparedJob,
    writer: Mutex<JournalWriter>,
    started_sources: Arc<BTreeMap<String, StartedSource>>,
    poller: Mutex<OffsetPoller>,
    store: Arc<dyn ObjectStore>,
    /// For each joined table, the hash and path of the last version stored.
    tables: parking_lot::Mutex<BTreeMap<String, (u128, String)>>,
}

impl Services {
    pub fn new(
        startup: &Startup<'_>,
        prepared: PreparedJob,
        writer: JournalWriter,
        stored: &Stored,
        hosts: HostResolver,
    ) -> Self {
        let sources = startup.sources().to_vec();
        Self {
            poller: Mutex::new(OffsetPoller::new(
                &sources,
                stored,
                &prepared.job.schedule,
                hosts,
                startup.outages().clone(),
            )),
            sources,
            leadership: writer.leadership().clone(),
            prepared,
            writer: Mutex::new(writer),
            started_sources: stored.sources.clone(),
            store: startup.journal().store().clone(),
            tables: Default::default(),
        }
    }

    pub fn mirror(&self) -> GroupMirror {
        GroupMirror::start(self.sources.clone(), self.prepared.job.group.clone(), self.leadership.clone())
    }

    pub(super) fn leadership(&self) -> &Leadership {
        &self.leadership
    }

    pub fn into_writer(self) -> JournalWriter {
        self.writer.into_inner()
    }

    pub(super) async fn poll_offsets(&self, positions: Option<Arc<Checkpoint>>) -> Event {
        Event::OffsetsPolled(self.poller.lock().await.poll(positions).await)
    }

    pub(super) async fn wait_for_data(&self, positions: Vec<(Partition, Offset)>) -> Event {
        Event::DataArrived(kafka::wait_for_data(&self.sources, positions).await)
    }

    pub(super) async fn append(&self, checkpoint: Arc<Checkpoint>, last_progress: Option<ProgressLine>) -> Event {
        let stored = Stored { checkpoint, sources: self.started_sources.clone(), last_progress };
        Event::Appended(self.writer.lock().await.append(&stored).await)
    }

    pub(super) async fn ask_sink(&self, output: OutputId, request: SinkRequest) -> Event {
        let reply = match self.prepared.outputs.get(&output) {
            Some(prepared) => self.call(output, &prepared.committer, request).await,
            None => Err(Error::bug(format!("the job has no {output}"))),
        };
        Event::SinkAnswered(output, reply.map_err(|error| self.prepared.job.name_of(output).blame(error)))
    }

    async fn call(&self, output: OutputId, committer: &Committer, request: SinkRequest) -> Result<SinkReply> {
        // A replaced driver that fenced would shut its successor's lanes out.
        self.leadership.confirm_unless_recent().await?;
        let job_id = self.leadership.owner().job_id;
        let mut reply = SinkReply::default();
        match (committer, request) {
            (Committer::Transactional(sink), SinkRequest::Open { writers, fence }) => {
                sink.prepare(job_id, writers).await?;
                if !fence.is_empty() {
                    self.leadership.confirm_unless_recent().await?;
                    reply.markers = sink.fence(job_id, &fence).await?;
                }
            }
            (Committer::Transactional(sink), SinkRequest::Void { writers, marker }) => {
                let mut voids = Vec::new();
                for &writer in &writers {
                    voids.push(sink.void(writer, &marker));
                }
                for (writer, standing) in writers.into_iter().zip(join_all(voids).await) {
                    reply.markers.insert(writer, standing?);
                }
            }
            (Committer::Staged(sink), SinkRequest::Open { fence, .. }) if fence.is_empty() => {
                sink.prepare(job_id).await?;
                reply.published_batch = sink.published_batch(job_id).await?;
            }
            (Committer::Staged(sink), SinkRequest::Publish { batch, files }) => {
                reply.vanished = sink.publish(job_id, batch, &files).await?;
            }
            (Committer::Staged(sink), SinkRequest::Sweep(sweep)) => sink.sweep(job_id, &sweep).await?,
            (Committer::Staged(sink), SinkRequest::Delete(paths)) => sink.delete(&paths).await?,
            (Committer::AtLeastOnce(_) | Committer::Discard, SinkRequest::Open { fence, .. }) if fence.is_empty() => {}
            (_, request) => {
                return Err(Error::bug(format!(
                    "the {output} is {:?}, and cannot serve {request:?}",
                    committer.kind()
                )));
            }
        }
        Ok(reply)
    }

    pub(super) async fn load_table(&self, name: String, path: String) -> Event {
        let result = self.store_table(&name, path).await;
        Event::TableLoaded { name, result }
    }

    async fn store_table(&self, name: &str, path: String) -> Result<String> {
        // On a task of its own, since the event loop's task runs the batches, and a large table takes seconds to encode.
        let (tables, wanted) = (self.prepared.tables.clone(), name.to_owned());
        let loading =
            tokio::spawn(async move { tables.snapshot(&wanted).await.map(|bytes| (xxh3_128(&bytes), bytes)) });
        let (hash, bytes) = AbortOnDropHandle::new(loading).await.map_err(Error::bug)??;
        let unchanged = self.tables.lock().get(name).filter(|(last, _)| *last == hash).map(|(_, path)| path.clone());
        if let Some(path) = unchanged {
            return Ok(path);
        }
        self.leadership.confirm_unless_recent().await?;
        self.store.put(&Path::from(path.as_str()), bytes.into()).await?;
        self.tables.lock().insert(name.to_owned(), (hash, path.clone()));
        Ok(path)
    }

    pub(super) async fn list_files(&self) -> Event {
        let list = |folder: &str| self.store.list(Some(&Path::from(folder))).map_ok(|file| file.location.to_string());
        let paths = list("state").chain(list("tables")).try_collect::<Vec<String>>().boxed();
        Event::FilesListed(paths.await.map_err(Error::from))
    }

    pub(super) async fn delete_files(&self, paths: Vec<String>) {
        if self.leadership.confirm_unless_recent().await.is_err() {
            return;
        }
        let paths: Vec<_> = paths.into_iter().map(|path| Ok(Path::from(path))).collect();
        let mut deleting = self.store.delete_stream(futures::stream::iter(paths).boxed());
        while let Some(deleted) = deleting.next().await {
            if let Err(error) = deleted {
                debug!(%error, "a file is left for a later sweep");
            }
        }
    }
}
