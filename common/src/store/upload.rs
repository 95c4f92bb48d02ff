//! Sends a file's bytes to the store as they come. A file that is not finished never gets its name.

use std::sync::Arc;

use bytes::Bytes;
use object_store::path::Path;
use object_store::{ObjectStore, ObjectStoreExt, PutPayloadMut, Result, WriteMultipart};

const PARTS_AT_ONCE: usize = 2;

pub struct Upload {
    store: Arc<dyn ObjectStore>,
    path: Path,
    /// What has come, until it makes a part.
    beginning: PutPayloadMut,
    parts: Option<WriteMultipart>,
    part_bytes: usize,
    bytes: u64,
}

impl Upload {
    /// A smaller file takes one request. S3 wants at least 5 MiB in a part.
    pub const PART_BYTES: usize = 8 << 20;

    pub fn new(store: Arc<dyn ObjectStore>, path: Path) -> Self {
        Self { store, path, beginning: PutPayloadMut::new(), parts: None, part_bytes: Self::PART_BYTES, bytes: 0 }
    }

    /// Three parts may be in memory at once, and a folder takes parts of any size.
    pub fn to_folder(store: Arc<dyn ObjectStore>, path: Path) -> Self {
        let mut upload = Self::new(store, path);
        upload.part_bytes = Self::PART_BYTES / 4;
        upload
    }

    pub fn bytes(&self) -> u64 {
        self.bytes
    }

    pub async fn send(&mut self, bytes: Bytes) -> Result<()> {
        self.bytes += bytes.len() as u64;
        if let Some(parts) = &mut self.parts {
            parts.wait_for_capacity(PARTS_AT_ONCE).await?;
            parts.put(bytes);
            return Ok(());
        }
        self.beginning.push(bytes);
        if self.beginning.content_length() >= self.part_bytes {
            let upload = self.store.put_multipart(&self.path).await?;
            let parts = self.parts.insert(WriteMultipart::new_with_chunk_size(upload, self.part_bytes));
            std::mem::take(&mut self.beginning).freeze().into_iter().for_each(|bytes| parts.put(bytes));
        }
        Ok(())
    }

    /// The file is durable when this returns.
    pub async fn finish(mut self) -> Result<()> {
        match self.parts.take() {
            Some(parts) => parts.finish().await.map(drop),
            None => self.store.put(&self.path, std::mem::take(&mut self.beginning).freeze()).await.map(drop),
        }
    }
}

impl Drop for Upload {
    /// A bucket keeps the parts of an unfinished upload, and charges for them.
    fn drop(&mut self) {
        if let Some(parts) = self.parts.take()
            && let Ok(runtime) = tokio::runtime::Handle::try_current()
        {
            runtime.spawn(parts.abort());
        }
    }
}
