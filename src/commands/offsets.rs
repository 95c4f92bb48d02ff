//! `tranche offsets`.

use std::path::PathBuf;

use tranche_common::Result;
use tranche_common::job::JobSpec;
use tranche_connectors::parse_job;
use tranche_driver::Offsets;

use crate::process::output;

#[derive(clap::Args)]
#[command(after_help = "Example:\n  tranche offsets job.toml --json")]
pub struct Args {
    /// The job file
    #[arg(value_name = "JOB.toml")]
    job: PathBuf,
    /// Print JSON: source, then topic, then partition
    #[arg(long)]
    json: bool,
}

pub async fn execute(args: Args) -> Result<()> {
    let offsets = tranche_driver::offsets(&parse_job(&JobSpec::load(&args.job)?)?).await?;
    if args.json { output::print_json(&offsets) } else { output::print(table(&offsets)) }
}

pub fn table(offsets: &Offsets) -> String {
    let mut rows = Vec::new();
    for (source, topics) in offsets {
        for (topic, partitions) in topics {
            let row = |(index, next): (&i32, _)| [source.clone(), topic.clone(), index.to_string(), format!("{next}")];
            rows.extend(partitions.iter().map(row));
        }
    }
    output::table(["SOURCE", "TOPIC", "PARTITION", "NEXT OFFSET"], rows)
}
