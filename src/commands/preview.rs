//! `tranche preview`.

use std::path::PathBuf;

use arrow::array::RecordBatch;
use tranche_common::Result;
use tranche_common::job::JobSpec;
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
    /// The most rows to print
    #[arg(long, value_name = "N", default_value_t = 20, value_parser = clap::value_parser!(u64).range(1..=1_000_000))]
    rows: u64,
}

pub async fn execute(args: Args, planner: RuntimePlanner) -> Result<()> {
    let runtime = JobRuntime::build(JobSpec::load(&args.job)?, None, &planner.extensions).await?;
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

    let mut shown = vec![RecordBatch::new_empty(runtime.query().output_schema().clone())];
    let mut rows_left = args.rows as usize;
    for batch in &preview.rows {
        let taken = batch.num_rows().min(rows_left);
        shown.push(batch.slice(0, taken));
        rows_left -= taken;
    }
    output::print_rows(&shown)?;

    let total: usize = preview.rows.iter().map(RecordBatch::num_rows).sum();
    eprintln!(
        "{} of {total} rows, from the newest {} records. Nothing was written.",
        args.rows as usize - rows_left,
        preview.input_rows
    );
    preview.warnings.iter().for_each(|warning| tracing::warn!("{warning}"));
    for bad in &preview.bad_records {
        let place = bad.origin.as_ref().map(|(partition, offset)| format!("{partition} offset {offset}"));
        tracing::warn!(record = place, reason = bad.reason, of = preview.bad_rows, "a bad record was left out");
    }
    Ok(())
}
