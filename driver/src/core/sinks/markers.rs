//! Checks that a sink and the journal tell the same story.

use tranche_common::{BatchId, Error, Marker, OutputId, Result, WriterId};

use crate::core::checkpoint::Checkpoint;
use crate::core::event::SinkReply;

/// A marker may be of the pending batch. Any other that is ahead of the journal, or one that is behind it, means that
/// one of the two was rolled back.
pub fn check(checkpoint: &Checkpoint, output: OutputId, fenced: &[WriterId], reply: &SinkReply) -> Result<()> {
    if let Some(published) = reply.published_batch.filter(|&published| published > checkpoint.batch) {
        return Err(sink_is_ahead(checkpoint, output, published));
    }
    let pending = checkpoint.pending.as_ref().filter(|_| !fenced.is_empty());
    let pending = pending.map(|pending| (pending.plan.batch, pending.plan.digest(), pending.is_settling));
    let is_of_pending = |marker: &Marker| {
        pending.is_some_and(|(batch, digest, is_settling)| {
            (marker.batch, marker.digest) == (batch, digest) && (is_settling || marker.report.is_some())
        })
    };
    for writer in fenced {
        let marker = reply.markers.get(writer).filter(|marker| marker.job_id == checkpoint.job_id);
        if let Some(marker) = marker.filter(|marker| marker.batch > checkpoint.batch && !is_of_pending(marker)) {
            return Err(sink_is_ahead(checkpoint, output, marker.batch));
        }
        let expected = checkpoint.output(output).writers.get(writer.0 as usize).copied().unwrap_or_default();
        if marker.map_or(BatchId(0), |marker| marker.batch) < expected {
            let found = marker.map_or("is missing".to_owned(), |marker| format!("is of batch {}", marker.batch));
            return Err(Error::fatal(format!(
                "the journal says that writer {writer} committed batch {expected}, but its marker in the {} {found}: \
                 the markers were deleted, the sink was rolled back, or another job uses this job's name",
                checkpoint.definition.name_of(output)
            ))
            .remedy(START_ANEW));
        }
    }
    Ok(())
}

const START_ANEW: &str = "restore the matching checkpoint or sink; or start a new job from an empty checkpoint with \
                          --new, with `start` set to where the sink's data ends (see `tranche offsets`)";

pub fn sink_is_ahead(checkpoint: &Checkpoint, output: OutputId, batch: BatchId) -> Error {
    Error::fatal(format!(
        "the {} holds batch {batch} of this job, which the checkpoint, at batch {}, knows nothing of: the checkpoint \
         was rolled back, and going on would repeat or drop output",
        checkpoint.definition.name_of(output),
        checkpoint.batch
    ))
    .remedy(START_ANEW)
}
