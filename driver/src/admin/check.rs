//! `tranche check`: whether a run would start.

use std::time::Duration;

use futures::future::BoxFuture;
use tranche_common::job::JobSpec;
use tranche_common::{Result, StateEdit};

use super::open::command_outages;
use super::required_files::{RequiredFiles, check_staged};
use crate::shell::startup::Startup;
use crate::stored::Stored;
use crate::{Planner, PreparedJob};

#[derive(Clone, Copy, Debug, Default)]
pub struct CheckOptions {
    /// Reach no broker, sink or checkpoint.
    pub offline: bool,
    pub new: bool,
    pub reset_state: bool,
    pub keep_state: bool,
}

pub struct Checked {
    pub prepared: PreparedJob,
    /// What a run would do, in sentences.
    pub notes: Vec<String>,
    /// What a run would read from the checkpoint, which only an executor can verify.
    pub required_files: RequiredFiles,
}

/// Makes the checks that a run would make before its first write, and writes nothing.
pub fn check(spec: JobSpec, planner: &dyn Planner, options: CheckOptions) -> BoxFuture<'_, Result<Checked>> {
    Box::pin(async move {
        let startup = Startup::new(spec, planner, command_outages())?;
        if options.offline {
            return Ok(Checked {
                prepared: startup.plan_first().await?,
                notes: Vec::new(),
                required_files: RequiredFiles::default(),
            });
        }
        let Some(tail) = startup.journal().read::<Stored>().await? else {
            let prepared = startup.plan_first().await?;
            let partitions = startup.first_entry(&prepared, options.new, None).await?.checkpoint.positions.len();
            let note = format!("There is no checkpoint yet, so a run would start the job. Partitions: {partitions}.");
            return Ok(Checked { prepared, notes: vec![note], required_files: RequiredFiles::default() });
        };
        let checkpoint = &tail.state.checkpoint;
        let prepared = startup.plan_resumed(checkpoint).await?;
        checkpoint.edit_to(&prepared.definition()).check(options.reset_state || options.keep_state)?;
        startup.verify_sinks(&prepared).await?;
        startup.check_changelog_sinks(checkpoint, &prepared, options.reset_state || options.keep_state).await?;
        startup.with_current_sources(&tail.state).await?;
        let staged = check_staged(checkpoint, &prepared).await;
        if let Err(error) = startup.check_not_rolled_back(checkpoint).await.and(staged) {
            // A running driver may have gone on since the journal was read.
            tokio::time::sleep(Duration::from_millis(100)).await;
            if startup.journal().read::<Stored>().await?.is_none_or(|now| now.state == tail.state) {
                return Err(error);
            }
        }

        let mut notes = vec![format!("The job fits its checkpoint, and would go on after batch {}.", checkpoint.batch)];
        if checkpoint.is_drained {
            notes.push("It has been drained, and so is finished.".to_owned());
        }
        let wanted = prepared.definition();
        let job_edit = checkpoint.edit_to(&wanted);
        let (edit, starts_empty) = (job_edit.state(), job_edit.starts_empty(options.reset_state));
        if starts_empty {
            notes.push("Its state would start empty.".to_owned());
        } else {
            notes.extend(edit.iter().flat_map(StateEdit::describe));
        }
        notes.extend(job_edit.warnings(options.reset_state));
        for source in startup.sources() {
            let (_, losses) = startup.lookup(source).available(&checkpoint.positions).await?;
            notes.extend(losses.iter().map(|loss| {
                let (partition, cause) = (&loss.partition, format!("{:?}", loss.cause).to_lowercase());
                format!("Input is lost in {partition} ({cause}): see `on_data_loss` and `tranche seek`.")
            }));
        }
        let required_files =
            if starts_empty { RequiredFiles::default() } else { RequiredFiles::of(checkpoint, edit.as_ref()) };
        Ok(Checked { required_files, prepared, notes })
    })
}
