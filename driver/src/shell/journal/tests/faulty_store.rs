//! A store that fails on cue, and counts what it is asked.

use std::collections::VecDeque;
use std::fmt;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};

use async_trait::async_trait;
use futures::stream::BoxStream;
use object_store::memory::InMemory;
use object_store::path::Path;
use object_store::{
    CopyOptions, Error, GetOptions, GetResult, ListResult, MultipartUpload, ObjectMeta, ObjectStore,
    PutMultipartOptions, PutOptions, PutPayload, PutResult, Result,
};
use parking_lot::Mutex;

#[derive(Clone, Copy, Debug)]
pub enum PutFault {
    DiskFull,
    /// The write lands, and its reply is lost.
    LostReply,
    /// The write lands, and the client's own retry reports that the file exists.
    ClientRetry,
}

#[derive(Debug, Default)]
pub struct FaultyStore {
    inner: Arc<InMemory>,
    /// One for each of the next writes.
    pub put_faults: Mutex<VecDeque<PutFault>>,
    pub ignores_create_if_absent: AtomicBool,
    pub refuses_deletes: AtomicBool,
    /// The next listing leaves out the files after this one, as a folder's may while they come and go.
    pub hides_after: Mutex<Option<Path>>,
    pub puts: AtomicU64,
    pub reads: AtomicU64,
}

fn failure(why: &str) -> Error {
    Error::Generic { store: "faulty", source: why.into() }
}

impl fmt::Display for FaultyStore {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str("faulty")
    }
}

#[async_trait]
impl ObjectStore for FaultyStore {
    async fn put_opts(&self, path: &Path, payload: PutPayload, options: PutOptions) -> Result<PutResult> {
        self.puts.fetch_add(1, Ordering::Relaxed);
        let options =
            if self.ignores_create_if_absent.load(Ordering::Relaxed) { PutOptions::default() } else { options };
        let put = || self.inner.put_opts(path, payload.clone(), options.clone());
        let fault = self.put_faults.lock().pop_front();
        match fault {
            None => put().await,
            Some(PutFault::DiskFull) => Err(failure("no space left on device")),
            Some(PutFault::LostReply) => put().await.and(Err(failure("timed out"))),
            Some(PutFault::ClientRetry) => put().await.and(put().await),
        }
    }

    async fn put_multipart_opts(&self, path: &Path, options: PutMultipartOptions) -> Result<Box<dyn MultipartUpload>> {
        self.inner.put_multipart_opts(path, options).await
    }

    async fn get_opts(&self, path: &Path, options: GetOptions) -> Result<GetResult> {
        self.reads.fetch_add(1, Ordering::Relaxed);
        self.inner.get_opts(path, options).await
    }

    fn delete_stream(&self, paths: BoxStream<'static, Result<Path>>) -> BoxStream<'static, Result<Path>> {
        if self.refuses_deletes.load(Ordering::Relaxed) {
            return Box::pin(futures::stream::iter([Err(failure("deletes are refused"))]));
        }
        self.inner.delete_stream(paths)
    }

    fn list(&self, prefix: Option<&Path>) -> BoxStream<'static, Result<ObjectMeta>> {
        self.inner.list(prefix)
    }

    async fn list_with_delimiter(&self, prefix: Option<&Path>) -> Result<ListResult> {
        self.reads.fetch_add(1, Ordering::Relaxed);
        let mut listing = self.inner.list_with_delimiter(prefix).await?;
        if let Some(last) = self.hides_after.lock().take() {
            listing.objects.retain(|file| file.location <= last);
        }
        Ok(listing)
    }

    async fn copy_opts(&self, from: &Path, to: &Path, options: CopyOptions) -> Result<()> {
        self.inner.copy_opts(from, to, options).await
    }
}
