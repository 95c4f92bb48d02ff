//! `tranche seek`.

use std::path::PathBuf;

use tranche_common::job::{JobSpec, Position};
use tranche_common::{Offset, Result};
use tranche_driver::{Move, SeekOptions, SeekTarget};

use crate::flags::SecurityFlags;
use crate::planner::RuntimePlanner;
use crate::process::network::Network;
use crate::process::output;

#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  tranche seek job.toml --to available --yes
  tranche seek job.toml --to 2026-01-02T03:04:05Z --source orders
  tranche seek job.toml --to '{ orders = { 0 = 42, 1 = \"latest\" } }' --reset-state --yes")]
pub struct Args {
    /// The job file
    #[arg(value_name = "JOB.toml")]
    job: PathBuf,
    /// A position written like `start`, or `available` to step over expired data only
    #[arg(long, value_name = "POSITION")]
    to: String,
    /// Move only this source
    #[arg(long, value_name = "NAME")]
    source: Option<String>,
    /// Clear the job's state and watermark, as moving a stateful job requires
    #[arg(long)]
    reset_state: bool,
    /// Make the change. Without this, only show it
    #[arg(long)]
    yes: bool,
    #[command(flatten)]
    security: SecurityFlags,
}

pub async fn execute(args: Args, planner: RuntimePlanner) -> Result<()> {
    let to = match args.to.trim().trim_matches('"') {
        "available" => SeekTarget::Available,
        _ => SeekTarget::Position(Position::parse(&args.to)?),
    };
    let security = Network::new(&args.security)?.security;
    let options = SeekOptions { to, source: args.source, reset_state: args.reset_state, apply: args.yes, security };
    let seek = tranche_driver::seek(JobSpec::load(&args.job)?, &planner, options).await?;
    output::print(output::table(["SOURCE", "TOPIC", "PARTITION", "FROM", "TO", "EFFECT"], seek.moves.iter().map(row)))?;
    if seek.resets_time {
        output::print("Batch time is ahead of the clock, and a move sets it back.")?;
    }
    output::print(match (seek.is_applied, seek.resets_state) {
        (true, true) => "Moved. The state and the watermark are cleared.",
        (true, false) => "Moved.",
        (false, true) => "Nothing has changed. Add --yes to move, and to clear the state and the watermark.",
        (false, false) => "Nothing has changed. Add --yes to move.",
    })
}

fn row(Move { partition, from, to }: &Move) -> [String; 6] {
    let effect = match (*from, *to) {
        (Some(from), Some(to)) if to > from => format!("skips {}", from.distance_to(to)),
        (Some(from), Some(to)) if to < from => format!("goes back {}", to.distance_to(from)),
        (Some(_), Some(_)) | (None, None) => "stays".to_owned(),
        (None, Some(_)) => "is new".to_owned(),
        (Some(_), None) => "is gone".to_owned(),
    };
    let shown = |offset: &Option<Offset>| offset.map_or_else(|| "-".to_owned(), |offset| offset.to_string());
    [
        partition.source.to_string(),
        partition.topic.to_string(),
        partition.index.to_string(),
        shown(from),
        shown(to),
        effect,
    ]
}
