//! Staged files that were gone before they could be published. Their batch is committed, so no lane can write them
//! again: the job stops, and only a `seek` goes on without them.

use std::collections::BTreeSet;

use tranche_common::{BatchId, Error, OutputId, StagedFile};

use crate::core::checkpoint::{Checkpoint, Loss, LossCause};
use crate::core::outbox::Outbox;

const FILES_NAMED: usize = 10;
/// So that one loss does not push all others out of the checkpoint.
const PARTITIONS_RECORDED: usize = 10;

pub fn vanished_error(output: OutputId, batch: BatchId, files: &[StagedFile]) -> Error {
    Error::fatal(describe(output, batch, files)).remedy(
        "put the files back under either name, and start the job again; or go on without them, with the loss on \
         record: `tranche seek JOB.toml --to available --yes`. With a position before that batch for --to, its rows \
         are written again, and so are those that were not lost",
    )
}

fn describe(output: OutputId, batch: BatchId, files: &[StagedFile]) -> String {
    let name = |StagedFile { staged_path, final_path, .. }: &StagedFile| match staged_path == final_path {
        true => final_path.clone(),
        false => format!("{staged_path} (to become {final_path})"),
    };
    let mut names: Vec<String> = files.iter().take(FILES_NAMED).map(name).collect();
    names.extend((files.len() > FILES_NAMED).then(|| format!("and {} more files", files.len() - FILES_NAMED)));
    format!(
        "{} rows of batch {batch} are missing from the {}: their files were deleted or moved before the batch was \
         wholly published: {}",
        rows_in(files),
        output,
        names.join(", ")
    )
}

fn rows_in(files: &[StagedFile]) -> u64 {
    files.iter().map(|file| file.rows).sum()
}

/// Takes `files` out of what is to be published, and records the loss.
pub fn record_loss(
    checkpoint: &mut Checkpoint,
    output: OutputId,
    batch: BatchId,
    files: &[StagedFile],
    out: &mut Outbox,
) {
    out.fault(format!("recording a loss: {}", describe(checkpoint.definition.name_of(output), batch, files)));
    let paths: BTreeSet<&str> = files.iter().map(|file| file.staged_path.as_str()).collect();
    checkpoint.output_mut(output).to_publish.retain(|file| !paths.contains(file.staged_path.as_str()));
    // Nothing says which offsets a file held, only that they lie before the positions.
    let (time, cause) = (out.wall(), LossCause::Abandoned);
    let positions = checkpoint.positions.iter().take(PARTITIONS_RECORDED);
    let places: Vec<_> = positions.map(|position| (position.partition.clone(), position.next)).collect();
    for (partition, next) in places {
        checkpoint.record_loss(Loss { time, partition, cause, from: next, until: next });
    }
    checkpoint.lost_records += rows_in(files);
}
