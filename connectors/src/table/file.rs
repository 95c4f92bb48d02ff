//! A table's bytes, from a disk or a bucket.

use std::fmt::Display;
use std::io::{self, SeekFrom};
use std::path::Path;
use std::time::Duration;

use bytes::Bytes;
use object_store::ObjectStoreExt;
use tokio::fs::File;
use tokio::io::{AsyncReadExt, AsyncSeekExt};
use tranche_common::store::Location;
use tranche_common::{Error, Result};

use super::batches::too_large;
use crate::limits::table_bytes;

/// How long a file must stay unchanged to count as whole. CSV and JSON lines have no end that would show it.
const SETTLE_TIME: Duration = Duration::from_millis(250);
const SETTLE_TRIES: usize = 8;

pub(super) async fn fetch(location: &Location) -> Result<Bytes> {
    let unreadable = |why: &dyn Display| {
        Error::bad_job(format!("cannot read {location}: {why}")).remedy("set path to one CSV, JSON or Parquet file")
    };
    let check_size = |size: u64| if size > table_bytes() as u64 { Err(too_large().context(location)) } else { Ok(()) };
    if let Location::Local(path) = location {
        let metadata = tokio::fs::metadata(path).await.map_err(|error| unreadable(&error))?;
        if !metadata.is_file() {
            return Err(unreadable(&"it is not a file"));
        }
        check_size(metadata.len())?;
        let bytes = read_settled(path).await.map_err(|error| unreadable(&error))?.ok_or_else(|| {
            Error::outage(format!("{location} is still being written"))
                .remedy("write each version under another name, and then rename it")
        })?;
        return check_size(bytes.len() as u64).map(|()| bytes.into());
    }
    let object = match location.open()?.get(&object_store::path::Path::default()).await {
        Err(object_store::Error::NotFound { .. }) => return Err(unreadable(&"there is no such object")),
        object => object?,
    };
    check_size(object.meta.size)?;
    Ok(object.bytes().await?)
}

/// `None` if the file keeps changing. It is opened once, so a new version that is renamed into place is no change.
async fn read_settled(path: &Path) -> io::Result<Option<Vec<u8>>> {
    let mut file = File::open(path).await?;
    for _ in 0..SETTLE_TRIES {
        let before = file.metadata().await?;
        tokio::time::sleep(SETTLE_TIME.saturating_sub(before.modified()?.elapsed().unwrap_or_default())).await;
        let mut bytes = Vec::with_capacity(table_bytes().min(before.len() as usize) + 1);
        file.seek(SeekFrom::Start(0)).await?;
        (&mut file).take(table_bytes() as u64 + 1).read_to_end(&mut bytes).await?;
        let after = file.metadata().await?;
        if (before.len(), before.modified()?) == (after.len(), after.modified()?) {
            return Ok(Some(bytes));
        }
    }
    Ok(None)
}
