//! The command line: what may be typed, and which command it runs.

use std::ffi::OsString;

use clap::builder::BoolishValueParser;
use clap::{Arg, ArgAction, CommandFactory, FromArgMatches, Parser, Subcommand};
use tranche_common::Result;

use crate::commands::{
    check, demo, driver, executor, functions, import_spark, init, offsets, preview, run, seek, state, status, test,
};
use crate::planner::RuntimePlanner;
use crate::process::logging::LogFormat;
use crate::process::output;

const EXAMPLES: &str = "\
Examples:
  tranche demo
  tranche init --bootstrap localhost:9092 --topic orders > job.toml
  tranche test job.toml --input orders=orders.jsonl
  tranche run job.toml

Exit status: 2 bad job file or flags, 3 lost input or a bad record, 4 replaced by another driver, 1 anything else.";

/// A distributed micro-batch engine for Kafka, with exactly-once output
#[derive(Parser)]
#[command(name = "tranche", version, after_help = EXAMPLES, max_term_width = 120)]
pub struct Cli {
    /// How logs are written to standard error. TRANCHE_LOG sets the level, like `debug`
    #[arg(long, global = true, value_enum, default_value_t, value_name = "FORMAT", help_heading = "Logs")]
    pub log_format: LogFormat,
    #[command(subcommand)]
    pub command: Command,
}

#[derive(Subcommand)]
pub enum Command {
    /// Count words on an embedded broker, with a driver and two executors
    #[command(after_help = "Example:\n  tranche demo")]
    Demo,
    /// Run a job, with its driver and executors in this process
    Run(run::Args),
    /// Run the driver of a cluster
    Driver(driver::Args),
    /// Run an executor of a cluster
    Executor(executor::Args),
    /// Validate a job against its brokers, sink and checkpoint, and write nothing
    Check(check::Args),
    /// Run a job on files of records, with no broker, and print or check the result
    Test(test::Args),
    /// Run a job's query on recent records, print the result, and write nothing
    Preview(preview::Args),
    /// List the functions that SQL can call
    Functions(functions::Args),
    /// Print a working job file for a topic
    Init(init::Args),
    /// Show a running job's batches, lag and executors, and what it waits for
    Status(status::Args),
    /// Print a job's committed positions
    Offsets(offsets::Args),
    /// List or query a job's committed state
    State(state::Args),
    /// Move a stopped job to other positions
    Seek(seek::Args),
    /// Start a new job where a Spark Structured Streaming checkpoint ended
    ImportSpark(import_spark::Args),
    /// Throw faults at a local cluster of its own, then audit the output
    #[command(after_help = "Example:\n  tranche chaos --bootstrap localhost:9092 --job window --duration 1m")]
    Chaos(tranche_chaos::ChaosArgs),
    /// Print shell completions
    #[command(after_help = "Example:\n  tranche completions bash > ~/.local/share/bash-completion/completions/tranche")]
    Completions {
        #[arg(value_enum)]
        shell: clap_complete::Shell,
    },
}

impl Cli {
    pub fn parse_words(words: Vec<OsString>) -> Result<Self, clap::Error> {
        Self::from_arg_matches(&grammar().try_get_matches_from(words)?)
    }
}

impl Command {
    /// Commands that answer and end log only what goes wrong.
    pub fn runs_a_job(&self) -> bool {
        matches!(self, Self::Run(_) | Self::Driver(_) | Self::Executor(_))
    }

    pub async fn execute(self, planner: RuntimePlanner) -> Result<()> {
        match self {
            Self::Demo => demo::execute(planner).await,
            Self::Run(args) => run::execute(args, planner).await,
            Self::Driver(args) => driver::execute(args, planner).await,
            Self::Executor(args) => executor::execute(args, planner).await,
            Self::Check(args) => check::execute(args, planner).await,
            Self::Test(args) => test::execute(args, planner).await,
            Self::Preview(args) => preview::execute(args, planner).await,
            Self::Functions(args) => functions::execute(args),
            Self::Init(args) => init::execute(args).await,
            Self::Status(args) => status::execute(args).await,
            Self::Offsets(args) => offsets::execute(args).await,
            Self::State(args) => state::execute(args, planner).await,
            Self::Seek(args) => seek::execute(args, planner).await,
            Self::ImportSpark(args) => import_spark::execute(args, planner).await,
            Self::Chaos(args) => tranche_chaos::run(args).await,
            Self::Completions { shell } => {
                let mut script = Vec::new();
                clap_complete::generate(shell, &mut grammar(), "tranche", &mut script);
                output::print(String::from_utf8_lossy(&script).trim_end())
            }
        }
    }
}

/// The commands, with a `TRANCHE_*` variable behind every flag.
pub fn grammar() -> clap::Command {
    Cli::command().mut_args(with_variable).mut_subcommands(|command| command.mut_args(with_variable))
}

fn with_variable(flag: Arg) -> Arg {
    let Some(name) = flag.get_long() else {
        return flag;
    };
    let variable: &'static str = format!("TRANCHE_{}", name.to_uppercase().replace('-', "_")).leak();
    // Compose and Kubernetes pass a variable that has no value as an empty one.
    if std::env::var_os(variable).is_some_and(|value| value.is_empty()) {
        return flag;
    }
    let flag = flag.env(variable).hide_env_values(true);
    if matches!(flag.get_action(), ArgAction::SetTrue) { flag.value_parser(BoolishValueParser::new()) } else { flag }
}

#[cfg(test)]
mod tests;
