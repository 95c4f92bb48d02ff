//! Where a Spark Structured Streaming query stopped reading Kafka.
//!
//! `offsets/N` says where batch N ends and is written before it runs; `commits/N` exists once it is complete; and
//! `sources/I/0` says where source I began.

use std::collections::BTreeMap;
use std::path::Path;

use tranche_common::job::PerPartition;
use tranche_common::{Error, Offset, Result};

#[derive(Debug, PartialEq, Eq)]
pub struct SparkCheckpoint {
    pub positions: PerPartition<Offset>,
    /// A batch that was planned after the last commit. Its output may be partly written.
    pub unfinished_batch: Option<u64>,
    pub has_state: bool,
}

pub fn read(folder: &Path) -> Result<SparkCheckpoint> {
    if !folder.join("offsets").is_dir() && !folder.join("sources").is_dir() {
        return Err(Error::bad_job(format!("{} has no `offsets` or `sources` folder", folder.display()))
            .remedy("name the query's checkpointLocation; for a DStream job, use start = \"group\" instead"));
    }
    let committed = highest_number(&folder.join("commits"))?;
    let sources = match committed {
        Some(batch) => offsets_after(folder, batch)?,
        None => names(&folder.join("sources"))?.iter().map(|id| first_offsets(folder, id)).collect::<Result<_>>()?,
    };
    Ok(SparkCheckpoint {
        positions: merge(sources)?,
        unfinished_batch: highest_number(&folder.join("offsets"))?.filter(|&planned| Some(planned) > committed),
        has_state: !names(&folder.join("state"))?.is_empty(),
    })
}

/// Without hidden files, such as Hadoop's checksums. A folder that does not exist is empty.
fn names(folder: &Path) -> Result<Vec<String>> {
    let entries = match std::fs::read_dir(folder).and_then(Iterator::collect::<std::io::Result<Vec<_>>>) {
        Err(error) if error.kind() == std::io::ErrorKind::NotFound => Vec::new(),
        entries => entries.map_err(|error| damaged(folder, error))?,
    };
    let names = entries.iter().filter_map(|entry| entry.file_name().into_string().ok());
    Ok(names.filter(|name| !name.starts_with('.')).collect())
}

fn highest_number(folder: &Path) -> Result<Option<u64>> {
    let names = names(folder)?;
    let numerals = names.iter().filter(|name| name.bytes().all(|byte| byte.is_ascii_digit()));
    Ok(numerals.filter_map(|name| name.parse().ok()).max())
}

fn offsets_after(folder: &Path, batch: u64) -> Result<Vec<PerPartition<Offset>>> {
    let path = folder.join("offsets").join(batch.to_string());
    let text = text_of(&path)?;
    let mut lines = text.lines();
    let has_ids = match lines.next() {
        Some("v1") => false,
        Some("v2") => true,
        version => return Err(unknown_version(&path, version.unwrap_or_default())),
    };
    let source = |(place, line): (usize, &str)| {
        let (id, offsets) = match line.split_once(':') {
            Some((id, offsets)) if has_ids => (id.to_owned(), offsets),
            None if has_ids => return Err(damaged(&path, "a source's line has no id")),
            _ => (place.to_string(), line),
        };
        if offsets.trim() == "-" { first_offsets(folder, &id) } else { parse_offsets(&path, offsets) }
    };
    let after_metadata = lines.skip(1).filter(|line| !line.trim().is_empty());
    let sources: Vec<_> = after_metadata.enumerate().map(source).collect::<Result<_>>()?;
    if sources.is_empty() { Err(damaged(&path, "it lists no source")) } else { Ok(sources) }
}

fn first_offsets(folder: &Path, id: &str) -> Result<PerPartition<Offset>> {
    let path = folder.join("sources").join(id).join("0");
    if id.contains('/') || id == ".." {
        return Err(damaged(&path, "the source's id is not a folder's name"));
    }
    let text = text_of(&path)?;
    match text.split_once('\n') {
        Some(("v1", offsets)) => parse_offsets(&path, offsets),
        Some((version, _)) if version.starts_with('v') => Err(unknown_version(&path, version)),
        _ => parse_offsets(&path, &text),
    }
}

fn text_of(path: &Path) -> Result<String> {
    let bytes = std::fs::read(path).map_err(|error| damaged(path, error))?;
    tranche_common::text::decode(bytes.strip_prefix(&[0]).unwrap_or(&bytes))
        .map_err(|error| damaged(path, error.message))
}

fn parse_offsets(path: &Path, json: &str) -> Result<PerPartition<Offset>> {
    let offsets: PerPartition<Offset> = serde_json::from_str(json)
        .map_err(|error| damaged(path, format!("a source's offsets are not those of Kafka: {error}")))?;
    if offsets.values().flat_map(BTreeMap::values).any(|offset| offset.0 < 0) {
        return Err(damaged(path, "an offset is negative"));
    }
    Ok(offsets)
}

fn merge(sources: Vec<PerPartition<Offset>>) -> Result<PerPartition<Offset>> {
    let mut merged = PerPartition::<Offset>::new();
    for (topic, partitions) in sources.into_iter().flatten() {
        for (partition, offset) in partitions {
            if merged.entry(topic.clone()).or_default().insert(partition, offset).is_some_and(|other| other != offset) {
                return Err(Error::bad_job(format!(
                    "two Spark sources stopped at different offsets of topic {topic} partition {partition}"
                ))
                .remedy("give each source of the job its own `start` table instead"));
            }
        }
    }
    if merged.is_empty() {
        return Err(Error::bad_job("the Spark checkpoint holds no offsets yet").remedy("use the job's `start` instead"));
    }
    Ok(merged)
}

fn damaged(path: &Path, cause: impl std::fmt::Display) -> Error {
    Error::bad_job(format!("cannot read {}: {cause}", path.display()))
        .remedy("copy the whole checkpoint of a stopped Spark query that reads only Kafka")
}

fn unknown_version(path: &Path, version: &str) -> Error {
    let version: String = version.chars().take(20).collect();
    Error::bad_job(format!("{} has the format version {version:?}, which Tranche does not know", path.display()))
        .remedy("write the offsets into the job's `start` table instead")
}

#[cfg(test)]
mod tests;
