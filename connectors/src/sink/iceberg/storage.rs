//! A table's files, which its metadata names by whole URLs. Credentials come from the environment, as for any store.

use std::collections::HashMap;
use std::sync::Arc;

use bytes::Bytes;
use object_store::ObjectStoreExt;
use object_store::path::Path;
use parking_lot::Mutex;
use tranche_common::store::Location;
use tranche_common::{Error, Result};
use url::Url;

use super::metadata::unsupported;
use crate::sink::staged::folder::{Folder, parse_path};

/// The folders that have been opened, by their URLs.
#[derive(Default)]
pub(super) struct Storage(Mutex<HashMap<String, Arc<Folder>>>);

impl Storage {
    pub fn folder(&self, url: &str) -> Result<Arc<Folder>> {
        let mut folders = self.0.lock();
        if let Some(folder) = folders.get(url) {
            return Ok(folder.clone());
        }
        Ok(folders.entry(url.to_owned()).or_insert(Arc::new(Folder::new(location(url)?))).clone())
    }

    /// Absent if the file is gone, as when its snapshot has expired.
    pub async fn read(&self, url: &str) -> Result<Option<Bytes>> {
        let (folder, name) = self.file(url)?;
        let store = folder.store()?;
        folder.found(async { store.get(&name).await?.bytes().await }.await)
    }

    pub async fn write(&self, url: &str, content: Bytes) -> Result<()> {
        let (folder, name) = self.file(url)?;
        folder.store()?.put(&name, content.into()).await.map(drop).map_err(|error| folder.error(error))
    }

    fn file(&self, url: &str) -> Result<(Arc<Folder>, Path)> {
        let (folder, name) = url.rsplit_once('/').ok_or_else(|| unsupported(format!("the file {url}")))?;
        Ok((self.folder(folder)?, parse_path(name)?))
    }
}

/// What follows the bucket is a key as it stands, and has no escapes.
fn location(url: &str) -> Result<Location> {
    let (scheme, rest) = url.split_once(':').filter(|_| !url.starts_with('/')).unwrap_or(("file", url));
    let scheme = match scheme {
        "file" => return Ok(Location::Local(format!("/{}", rest.trim_start_matches('/')).into())),
        "s3" | "s3a" | "s3n" => "s3",
        "gs" | "abfs" | "abfss" => scheme,
        _ => return Err(unsupported(format!("the store {scheme}://"))),
    };
    let mut parts = rest.trim_start_matches('/').split('/');
    let mut remote = Url::parse(&format!("{scheme}://{}/", parts.next().unwrap_or_default())).map_err(Error::fatal)?;
    remote.path_segments_mut().expect("it has a host").pop_if_empty().extend(parts);
    Ok(Location::Remote(remote))
}
