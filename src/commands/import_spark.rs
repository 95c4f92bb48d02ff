//! `tranche import-spark`.

use std::path::PathBuf;

use tranche_common::job::{JobSpec, PerPartition};
use tranche_common::{Error, Offset, Result};
use tranche_connectors::parse_job;

use crate::flags::OverrideFlags;
use crate::planner::RuntimePlanner;
use crate::process::output;
use crate::spark;

#[derive(clap::Args)]
#[command(after_help = "Example:\n  tranche import-spark job.toml /data/spark-checkpoints/revenue")]
pub struct Args {
    /// The job file. The job must not have started yet
    #[arg(value_name = "JOB.toml")]
    job: PathBuf,
    /// Spark's checkpointLocation, on a local or mounted disk. Stop the Spark query first
    #[arg(value_name = "DIR")]
    checkpoint: PathBuf,
    #[command(flatten)]
    overrides: OverrideFlags,
}

pub async fn execute(args: Args, planner: RuntimePlanner) -> Result<()> {
    let spec = JobSpec::load(&args.job)?;
    let job = parse_job(&spec)?;
    let found = spark::read(&args.checkpoint)?;
    if found.has_state && !args.overrides.reset_state {
        return Err(Error::bad_job(
            "the Spark query has state, and its open windows and running totals cannot be imported",
        )
        .remedy("pass --reset-state to take its offsets alone, or start the job early enough to rebuild the state"));
    }
    let is_read = |topic: &str| job.sources.values().any(|source| source.subscription.includes_topic(topic));
    let (positions, unread): (PerPartition<Offset>, _) =
        found.positions.into_iter().partition(|(topic, _)| is_read(topic));
    let unread: Vec<String> = unread.into_keys().collect();
    if positions.is_empty() {
        return Err(Error::bad_job(format!("the job reads none of the topics that Spark read: {}", unread.join(", ")))
            .remedy("check the checkpoint's folder and the job's sources"));
    }
    let offsets = tranche_driver::start_at(spec, &planner, positions, args.overrides.new).await?;
    output::print(super::offsets::table(&offsets))?;
    if !unread.is_empty() {
        tracing::warn!(topics = unread.join(", "), "spark read topics that this job does not");
    }
    if let Some(batch) = found.unfinished_batch {
        output::print(format!(
            "Spark began batch {batch} and did not finish it, so it may have written some of the rows from these offsets on already."
        ))?;
    }
    output::print(format!("Job {} will start at these offsets.", job.name))
}
