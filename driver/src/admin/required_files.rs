//! The files that a checkpoint names, and that a run could not do without.

use tranche_common::{Committer, Result, StateEdit, StateFile};

use crate::PreparedJob;
use crate::core::{Checkpoint, vanished_error};

/// Paths are relative to the checkpoint.
#[derive(Clone, Debug, Default)]
pub struct RequiredFiles {
    pub state_files: Vec<StateFile>,
    /// The versions that the unfinished batch reads. Later batches get new ones.
    pub table_versions: Vec<String>,
}

impl RequiredFiles {
    pub(super) fn of(checkpoint: &Checkpoint, edit: Option<&StateEdit>) -> Self {
        let is_kept = |stage: usize| edit.is_none_or(|edit| edit.kept.iter().any(|kept| kept.from.index() == stage));
        let kept = checkpoint.state.iter().enumerate().filter(|&(stage, _)| is_kept(stage));
        let state_files = kept.flat_map(|(_, state)| &state.manifest.files).cloned().collect();
        let unfinished = checkpoint.pending.iter().filter(|pending| !pending.is_settling);
        let table_versions = unfinished.flat_map(|pending| pending.plan.tables.values()).cloned().collect();
        Self { state_files, table_versions }
    }
}

/// Fails if files that are still to be published have vanished.
pub(super) async fn check_staged(checkpoint: &Checkpoint, prepared: &PreparedJob) -> Result<()> {
    for (output, committer) in prepared.committers() {
        let (record, name) = (checkpoint.output(output), prepared.job.name_of(output));
        let Committer::Staged(sink) = committer else { continue };
        let unpublished =
            [(record.batch_to_publish(checkpoint.batch), &record.to_publish), (checkpoint.batch, &record.waiting)];
        for (batch, files) in unpublished.into_iter().filter(|(_, files)| !files.is_empty()) {
            let vanished = sink.vanished(checkpoint.job_id, batch, files).await?;
            if !vanished.is_empty() {
                return Err(vanished_error(name, batch, &vanished));
            }
        }
    }
    Ok(())
}
