//! Reads parts of staged Parquet files back.

use std::ops::Range;

use bytes::{Buf, Bytes};
use futures::{StreamExt, TryStreamExt, stream};
use object_store::ObjectStoreExt;
use parquet::arrow::parquet_to_arrow_schema;
use parquet::errors::ParquetError;
use parquet::file::metadata::{ParquetMetaData, ParquetMetaDataReader};
use parquet::file::reader::{ChunkReader, Length};
use tranche_common::{Error, Result, StagedFile};

use super::folder::{Folder, parse_path};
use super::format::FileFormat;

const FILES_AT_ONCE: usize = 16;
const USUAL_FOOTER_BYTES: u64 = 64 << 10;

/// A range of a file, read by its offsets in the whole.
#[derive(Clone)]
pub(super) struct Excerpt {
    start: u64,
    bytes: Bytes,
}

impl Excerpt {
    pub async fn read(folder: &Folder, path: &str, range: Range<u64>) -> Result<Self> {
        let bytes = folder.store()?.get_range(&parse_path(path)?, range.clone()).await;
        Ok(Self { start: range.start, bytes: bytes.map_err(|error| folder.error(error))? })
    }

    pub fn start(&self) -> u64 {
        self.start
    }

    fn from(&self, start: u64, length: Option<usize>) -> Result<Bytes, ParquetError> {
        let rest = start.checked_sub(self.start).and_then(|skipped| self.bytes.get(skipped as usize..));
        let wanted = rest.and_then(|rest| rest.get(..length.unwrap_or(rest.len())));
        wanted.map(|wanted| self.bytes.slice_ref(wanted)).ok_or_else(|| ParquetError::EOF(format!("no offset {start}")))
    }
}

impl Length for Excerpt {
    fn len(&self) -> u64 {
        self.start + self.bytes.len() as u64
    }
}

impl ChunkReader for Excerpt {
    type T = bytes::buf::Reader<Bytes>;

    fn get_read(&self, start: u64) -> Result<Self::T, ParquetError> {
        self.from(start, None).map(Buf::reader)
    }

    fn get_bytes(&self, start: u64, length: usize) -> Result<Bytes, ParquetError> {
        self.from(start, Some(length))
    }
}

/// The footer of a file of `size` bytes, and at least the file's last `tail_bytes`.
pub(super) async fn read(
    folder: &Folder,
    path: &str,
    size: u64,
    mut tail_bytes: u64,
) -> Result<(ParquetMetaData, Excerpt)> {
    loop {
        let tail = Excerpt::read(folder, path, size.saturating_sub(tail_bytes)..size).await?;
        let mut reader = ParquetMetaDataReader::new();
        match reader.try_parse_sized(&tail.bytes, size) {
            Err(ParquetError::NeedMoreData(needed)) if needed as u64 > tail_bytes => tail_bytes = needed as u64,
            parsed => return Ok((parsed.and_then(|()| reader.finish()).map_err(|error| damaged(path, &error))?, tail)),
        }
    }
}

/// `files`, which are under their final names, with the statistics that were left out while they waited.
pub(crate) async fn with_stats(folder: &Folder, format: FileFormat, files: &[StagedFile]) -> Result<Vec<StagedFile>> {
    let complete = |mut file: StagedFile| async move {
        if let Some(stats) = format.stats.filter(|_| file.details["stats"].is_null()) {
            let (footer, _) = read(folder, &file.final_path, file.bytes, USUAL_FOOTER_BYTES).await?;
            let schema = parquet_to_arrow_schema(footer.file_metadata().schema_descr(), None);
            file.details["stats"] = stats(&schema.map_err(|error| damaged(&file.final_path, &error))?, &footer)?;
        }
        Ok(file)
    };
    stream::iter(files.to_vec()).map(complete).buffered(FILES_AT_ONCE).try_collect().await
}

pub(super) fn damaged(path: &str, error: &dyn std::fmt::Display) -> Error {
    Error::fatal(format!("the staged file {path} is damaged: {error}"))
        .remedy("restore it; or delete it, and record the loss with `tranche seek JOB.toml --to available --yes`")
}
