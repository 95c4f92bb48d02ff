//! `tranche preview`.

use std::path::PathBuf;

use arrow::array::RecordBatch;
use tranche_common::job::JobSpec;
use tranche_common::{Error, OutputId, Result};
use tranche_kafka::Cluster;
use tranche_runtime::JobRuntime;

use super::recent;
use crate::planner::RuntimePlanner;
use crate::process::output;

/// Enough that a filter or a group has something to show.
const MIN_OFFSETS_READ: u64 = 10_000;

#[derive(clap::Args)]
#[command(after_help = "Example:\n  tranche preview job.toml --rows 5")]
pub struct Args {
    /// The job file
    #[arg(value_name = "JOB.toml")]
    job: PathBuf,
    /// The most rows to print, of each output
    #[arg(long, value_name = "N", default_value_t = 20, value_parser = clap::value_parser!(u64).range(1..=1_000_000))]
    rows: u64,
    /// Show only this [output.NAME]
    #[arg(long, value_name = "NAME")]
    output: Option<String>,
}

pub async fn execute(args: Args, planner: RuntimePlanner) -> Result<()> {
    let runtime = JobRuntime::build(JobSpec::load(&args.job)?, None, &planner.extensions).await?;
    let names = || runtime.job().queries.values().map(|query| query.name.label());
    if let Some(name) = args.output.as_deref().filter(|name| names().all(|known| known != *name)) {
        let known = Vec::from_iter(names()).join(", ");
        return Err(
            Error::bad_job(format!("the job has no output {name}")).remedy(format!("give --output one of: {known}"))
        );
    }
    let mut tasks = Vec::new();
    for source in runtime.job().sources.values() {
        let cluster = Cluster::new(&source.kafka, runtime.job().schedule.reader)?;
        tasks.extend(
            recent::ranges(&cluster, &source.name, &source.subscription, args.rows.max(MIN_OFFSETS_READ)).await?,
        );
    }
    for (sequence, task) in (0..).zip(&mut tasks) {
        task.sequence = sequence;
    }
    let preview = tranche_executor::preview(&runtime, &tasks).await?;

    let is_wanted = |name: OutputId| args.output.as_deref().is_none_or(|wanted| wanted == name.label());
    for (id, query) in runtime.job().queries.iter().filter(|(_, query)| is_wanted(query.name)) {
        if query.name != OutputId::Sink {
            output::print(format!("Output {}", query.name.label()))?;
        }
        let rows = preview.rows.get(id).map_or(&[][..], Vec::as_slice);
        let mut shown = vec![RecordBatch::new_empty(runtime.query().output_schema(*id).clone())];
        let mut rows_left = args.rows as usize;
        for batch in rows {
            let taken = batch.num_rows().min(rows_left);
            shown.push(batch.slice(0, taken));
            rows_left -= taken;
        }
        output::print_rows(&shown)?;
        let total: usize = rows.iter().map(RecordBatch::num_rows).sum();
        eprintln!(
            "{} of {total} rows, from the newest {} records. Nothing was written.",
            args.rows as usize - rows_left,
            preview.input_rows
        );
    }
    preview.warnings.iter().for_each(|warning| tracing::warn!("{warning}"));
    for bad in &preview.bad_records {
        let place = bad.origin.as_ref().map(|(partition, offset)| format!("{partition} offset {offset}"));
        tracing::warn!(record = place, reason = bad.reason, of = preview.bad_rows, "a bad record was left out");
    }
    Ok(())
}
