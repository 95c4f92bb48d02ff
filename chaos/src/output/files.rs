//! Reads Parquet files: those that a folder shows, or those that a table names.

use std::error::Error as StdError;
use std::fs::{self, File};
use std::path::{Path, PathBuf};

use arrow::array::AsArray;
use arrow::datatypes::Int64Type;
use parquet::arrow::arrow_reader::ParquetRecordBatchReader;
use parquet::file::reader::ChunkReader;
use serde_json::Value;
use tranche_common::{Error, Result};

use crate::workload::OutputRow;

type Reading<T> = Result<T, Box<dyn StdError>>;

/// Published files sort by batch.
pub(super) fn read_folder(folder: &Path) -> Result<Vec<OutputRow>> {
    read_all(&visible_files(folder).map_err(|error| unreadable(folder, &*error))?)
}

pub(super) fn read_delta(folder: &Path) -> Result<Vec<OutputRow>> {
    read_all(&added_files(folder).map_err(|error| unreadable(folder, &*error))?)
}

/// A table keeps no order, but the names of its files sort by batch.
pub(super) async fn read_iceberg(catalog: &str, table: &str) -> Result<Vec<OutputRow>> {
    let (mut files, mut rows) = (tranche_connectors::sink::iceberg_data_files(catalog, table).await?, Vec::new());
    files.sort();
    for (path, content) in files {
        read_parquet(content, &mut rows).map_err(|error| unreadable(Path::new(&path), &*error))?;
    }
    Ok(rows)
}

fn unreadable(path: &Path, error: &dyn StdError) -> Error {
    Error::fatal(format!("cannot read {}: {error}", path.display()))
}

/// Query engines pass over names that start with `_` or `.`.
fn visible_files(folder: &Path) -> Reading<Vec<PathBuf>> {
    let mut files = Vec::new();
    for entry in fs::read_dir(folder)? {
        let entry = entry?;
        if !entry.file_name().to_string_lossy().starts_with(['_', '.']) {
            files.push(entry.path());
        }
    }
    files.sort();
    Ok(files)
}

/// Replays the log. The table is young, so it still has every commit.
fn added_files(table: &Path) -> Reading<Vec<PathBuf>> {
    let mut files = Vec::new();
    let commits = (0..).map(|version: u64| table.join(format!("_delta_log/{version:020}.json")));
    for commit in commits.take_while(|commit| commit.exists()) {
        for line in fs::read_to_string(commit)?.lines() {
            let action: Value = serde_json::from_str(line)?;
            files.extend(action["add"]["path"].as_str().map(|path| table.join(path)));
            if let Some(removed) = action["remove"]["path"].as_str() {
                files.retain(|file| *file != table.join(removed));
            }
        }
    }
    Ok(files)
}

fn read_all(files: &[PathBuf]) -> Result<Vec<OutputRow>> {
    let mut rows = Vec::new();
    for file in files {
        File::open(file)
            .map_err(Into::into)
            .and_then(|opened| read_parquet(opened, &mut rows))
            .map_err(|error| unreadable(file, &*error))?;
    }
    Ok(rows)
}

fn read_parquet(file: impl ChunkReader + 'static, rows: &mut Vec<OutputRow>) -> Reading<()> {
    for batch in ParquetRecordBatchReader::try_new(file, 8192)? {
        let batch = batch?;
        for index in 0..batch.num_rows() {
            let column = |name: &str| Some(batch.column_by_name(name)?.as_primitive_opt::<Int64Type>()?.value(index));
            rows.push(OutputRow::from_columns(column).ok_or("it has no column `id`")?);
        }
    }
    Ok(())
}
