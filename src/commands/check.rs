//! `tranche check`.

use std::path::PathBuf;

use tranche_common::Result;
use tranche_common::job::JobSpec;
use tranche_driver::CheckOptions;
use tranche_executor::Pipeline;

use crate::cli::flags::FitFlags;
use crate::planner::Planner;
use crate::process::output;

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
    fit: FitFlags,
}

pub async fn execute(args: Args, planner: Planner) -> Result<()> {
    let options = CheckOptions { offline: args.offline, new: args.fit.new, reset_state: args.fit.reset_state };
    let checked = tranche_driver::check(JobSpec::load(&args.job)?, &planner, options).await?;
    let pipeline = Pipeline::build(checked.prepared.spec, None, &planner.extensions).await?;
    let query = pipeline.query();
    output::print(format!("Stages\n{}\n", query.describe().trim_end()))?;
    let columns = query.output_schema().fields().iter().map(|field| [field.name().clone(), sql_type(field)]);
    output::print(format!("{}\n", output::table(["OUTPUT COLUMN", "TYPE"], columns)))?;
    for note in &checked.notes {
        output::print(note)?;
    }
    output::print(format!(
        "Job {} is valid{}.",
        pipeline.job().name,
        if args.offline { " as far as can be seen offline" } else { "" }
    ))
}

fn sql_type(field: &arrow::datatypes::Field) -> String {
    tranche_connectors::schema::type_to_sql(field.data_type())
}
