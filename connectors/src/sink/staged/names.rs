//! What staged files are called, before and after they are published. Final names sort by batch.

use tranche_common::{BatchId, Epoch, FileMerge, JobId, LaneAttempt, Sweep};

use super::folder::OWN_FOLDER;
use super::format::FileFormat;

const BATCH_DIGITS: usize = 12;

/// Where an attempt writes its file of this `number`.
pub(super) fn staged_path(format: FileFormat, job_id: JobId, id: LaneAttempt, number: u32) -> String {
    let LaneAttempt { epoch, batch, stage, lane, attempt } = id;
    match format.is_iceberg() {
        true => format!("{}-{epoch}-{stage}-{lane}-{attempt}-{number}.parquet", in_place_prefix(job_id, batch)),
        false => format!("{}/{epoch}-{batch}-{stage}-{lane}-{attempt}-{number}.staged", staging_folder(job_id)),
    }
}

/// `folder` is that of the file's partition.
pub(super) fn final_path(format: FileFormat, folder: &str, job_id: JobId, id: LaneAttempt, number: u32) -> String {
    if format.is_iceberg() {
        return staged_path(format, job_id, id, number);
    }
    let (batch, stage, lane, job_id) = (id.batch.0, id.stage.0, id.lane.0, job_id.0.simple());
    format!("{folder}part-{batch:0BATCH_DIGITS$}-{stage}-{lane:04}-{number:04}-{job_id}.{}", format.extension)
}

/// The staged and the final path of a merged file, which takes the place of its first input.
pub(super) fn merged_paths(format: FileFormat, job_id: JobId, order: &FileMerge) -> (String, String) {
    let first = &order.inputs[0];
    match batch_in_place(first.name()).filter(|_| format.is_iceberg()) {
        Some(batch) => {
            let path = format!("{}-merged-{}.parquet", in_place_prefix(job_id, batch), order.name);
            (path.clone(), path)
        }
        None => (format!("{}/{}.staged", staging_folder(job_id), order.name), first.final_path.clone()),
    }
}

pub(super) fn staging_folder(job_id: JobId) -> String {
    format!("{OWN_FOLDER}/{job_id}")
}

/// The folder of a job's files that are written under their final names.
pub(crate) fn in_place_folder(job_id: JobId) -> String {
    format!("tranche-{job_id}")
}

/// What the paths of a batch's files in that folder begin with.
pub(crate) fn in_place_prefix(job_id: JobId, batch: BatchId) -> String {
    format!("{}/{:0BATCH_DIGITS$}", in_place_folder(job_id), batch.0)
}

/// The first batch that has rows in the file of this name, if it is in that folder.
pub(crate) fn batch_in_place(name: &str) -> Option<BatchId> {
    name.split('-').next().filter(|digits| digits.len() == BATCH_DIGITS)?.parse().ok().map(BatchId)
}

/// The epoch and batch of a file in that folder, if a lane wrote it.
pub(crate) fn attempt_in_place(path: &str) -> Option<(Epoch, BatchId)> {
    let name = Sweep::name_of(path);
    Some((Epoch(name.split('-').nth(1)?.parse().ok()?), batch_in_place(name)?))
}
