//! `tranche check`.

use std::path::PathBuf;

use futures::{FutureExt, StreamExt, stream};
use tranche_common::job::{JobSpec, OutputQuery};
use tranche_common::{Error, ErrorKind, MemoryBudget, OutputId, Result};
use tranche_driver::{CheckOptions, Checked, RequiredFiles};
use tranche_executor::{StateSource, verify_state_file, verify_table_version};
use tranche_runtime::JobRuntime;

use crate::flags::OverrideFlags;
use crate::planner::RuntimePlanner;
use crate::process::output;

const FILES_AT_ONCE: usize = 4;

#[derive(clap::Args)]
#[command(after_help = "Examples:\n  tranche check job.toml\n  tranche check job.toml --offline")]
pub struct Args {
    /// The job file
    #[arg(value_name = "JOB.toml")]
    job: PathBuf,
    /// Check only the file and its SQL: reach no broker, sink or checkpoint
    #[arg(long)]
    offline: bool,
    #[command(flatten)]
    overrides: OverrideFlags,
}

pub async fn execute(args: Args, planner: RuntimePlanner) -> Result<()> {
    let OverrideFlags { new, reset_state, keep_state } = args.overrides;
    let options = CheckOptions { offline: args.offline, new, reset_state, keep_state };
    let spec = JobSpec::load(&args.job)?;
    let checked = tranche_driver::check(spec.clone(), &planner, options).await?;
    let unreadable = unreadable_files(&checked).await?;
    if !unreadable.is_empty() {
        // A running job deletes the files that it has stopped needing.
        refuse_if_required(unreadable, &tranche_driver::check(spec, &planner, options).await?.required_files)?;
    }
    let runtime =
        JobRuntime::build(checked.prepared.spec, Some(checked.prepared.job.shards), &planner.extensions).await?;
    if !args.offline {
        // A run loads every joined table at its start.
        for name in runtime.job().tables.keys() {
            runtime.snapshot_table(name).await?;
        }
    }
    let query = runtime.query();
    if query.shape().topology.has_shuffle() {
        output::print(format!("Graph\n{}", query.outline().graph))?;
    }
    output::print(format!("Stages\n{}\n", query.describe().trim_end()))?;
    for (&id, OutputQuery { name, mode, .. }) in &runtime.job().queries {
        if *name != OutputId::Sink {
            output::print(format!(
                "Output {}: {}, {}",
                name.label(),
                runtime.job().outputs[&id].type_name,
                mode.name()
            ))?;
        }
        let columns = query.output_schema(id).fields().iter().map(|field| [field.name().clone(), sql_type(field)]);
        output::print(format!("{}\n", output::table(["OUTPUT COLUMN", "TYPE"], columns)))?;
    }
    for note in &checked.notes {
        output::print(note)?;
    }
    output::print(format!(
        "Job {} is valid{}.",
        runtime.job().name,
        if args.offline { " as far as can be seen offline" } else { "" }
    ))
}

/// Each file's path within the checkpoint, and why the file cannot be read.
async fn unreadable_files(checked: &Checked) -> Result<Vec<(String, Error)>> {
    let RequiredFiles { state_files, table_versions } = &checked.required_files;
    let source = StateSource::new(&checked.prepared.job.checkpoint, &MemoryBudget::new(u64::MAX))?;
    let mut readings = Vec::new();
    for file in state_files {
        readings.push(verify_state_file(&source, file).map(|read| Some((file.path.clone(), read.err()?))).boxed());
    }
    for path in table_versions {
        readings.push(verify_table_version(&source.store, path).map(|read| Some((path.clone(), read.err()?))).boxed());
    }
    let outcomes: Vec<_> = stream::iter(readings).buffered(FILES_AT_ONCE).collect().await;
    Ok(outcomes.into_iter().flatten().collect())
}

fn refuse_if_required(mut unreadable: Vec<(String, Error)>, required: &RequiredFiles) -> Result<()> {
    let is_state = |path: &String| required.state_files.iter().any(|file| file.path == *path);
    unreadable.retain(|(path, _)| is_state(path) || required.table_versions.contains(path));
    let mut unreadable = unreadable.into_iter();
    let Some((_, mut error)) = unreadable.next() else { return Ok(()) };
    let others: Vec<String> = unreadable.map(|(path, _)| path).collect();
    if !others.is_empty() {
        error.message += &format!("; nor can these be read: {}", others.join(", "));
    }
    Err(error.with_kind(ErrorKind::Fatal))
}

fn sql_type(field: &arrow::datatypes::Field) -> String {
    tranche_connectors::schema::type_to_sql(field.data_type())
}
