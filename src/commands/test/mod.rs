//! `tranche test`.

mod batches;
mod expected;
mod inputs;

use std::collections::BTreeMap;
use std::path::PathBuf;

use arrow::array::RecordBatch;
use arrow::datatypes::SchemaRef;
use chrono::DateTime;
use tranche_common::job::JobSpec;
use tranche_common::{Offset, OutputId, Partition, Result, Timestamp};
use tranche_connectors::parse_job;
use tranche_executor::{Outcome, Rehearsal};
use tranche_runtime::JobRuntime;

use self::expected::Expected;
use self::inputs::Inputs;
use super::results::Shown;
use crate::planner::RuntimePlanner;
use crate::process::output;

/// A file of records or of expected rows is held in memory, several times over.
const MAX_FILE_BYTES: u64 = 256 << 20;

#[derive(clap::Args)]
#[command(after_help = "Examples:\n  tranche test job.toml --input orders=orders.jsonl > expected.jsonl\n  \
                        tranche test job.toml --input orders=orders.jsonl --expect expected.jsonl")]
pub struct Args {
    /// The job file
    #[arg(value_name = "JOB.toml")]
    job: PathBuf,
    /// The records of [source.NAME], one a line, or the rows of [table.NAME]. Give it once for each
    #[arg(long, value_name = "NAME=FILE", value_parser = named_file)]
    input: Vec<(String, PathBuf)>,
    /// Show only this [output.NAME]
    #[arg(long, value_name = "NAME")]
    output: Option<String>,
    /// Cut the input into batches of this many records, merged by event time [default: one batch]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..))]
    batch_rows: Option<u32>,
    /// Print how the rows differ from these JSON lines, in any order, and exit 1 if they do
    #[arg(long, value_name = "FILE")]
    expect: Option<PathBuf>,
    /// The time of every batch, like 2026-01-05T09:00:00Z [default: the present]
    #[arg(long, value_name = "TIME", value_parser = time)]
    now: Option<Timestamp>,
}

pub async fn execute(args: Args, planner: RuntimePlanner) -> Result<()> {
    let expected = args.expect.as_deref().map(Expected::read).transpose()?;
    let (runtime, rows) = rehearse(&args, planner).await?;
    let (shown, mut lines) = (Shown::new(&runtime, args.output.as_deref())?, Vec::new());
    for &id in &shown.outputs {
        lines.extend(shown.json_lines(id, rows.get(&id).map_or(&[], Vec::as_slice))?);
    }
    match expected {
        Some(expected) => expected.compare(&lines),
        None => lines.iter().try_for_each(output::print),
    }
}

/// The name, the columns and the rows of each output that would be printed.
pub async fn outputs(args: Args, planner: RuntimePlanner) -> Result<Vec<(String, SchemaRef, Vec<RecordBatch>)>> {
    let (runtime, mut rows) = rehearse(&args, planner).await?;
    let output = |id| {
        let (name, columns) = (runtime.job().name_of(id), runtime.query().output_schema(id));
        (name.label().to_owned(), columns.clone(), rows.remove(&id).unwrap_or_default())
    };
    Ok(Shown::new(&runtime, args.output.as_deref())?.outputs.into_iter().map(output).collect())
}

async fn rehearse(args: &Args, planner: RuntimePlanner) -> Result<(JobRuntime, BTreeMap<OutputId, Vec<RecordBatch>>)> {
    let spec = JobSpec { has_stand_ins: true, ..JobSpec::load(&args.job)? };
    let mut job = parse_job(&spec)?;
    let inputs = Inputs::read(&args.input, &mut job).await?;
    let runtime = JobRuntime::of_edited_job(spec, job, &planner.extensions).await?;
    Shown::new(&runtime, args.output.as_deref())?;

    let name_record = |partition: &Partition, offset: Offset| inputs.name_record(partition, offset);
    let mut rehearsal = Rehearsal::new(&runtime, &name_record).await?;
    let now = args.now.unwrap_or_else(Timestamp::now);
    let ran = batches::run(&mut rehearsal, &runtime, &inputs, args.batch_rows, now).await;
    report(&rehearsal.outcome, &inputs);
    let rows = std::mem::take(&mut rehearsal.outcome.rows);
    drop(rehearsal);
    ran.map(|()| (runtime, rows))
}

fn report(outcome: &Outcome, inputs: &Inputs) {
    let say = |text: &str| eprintln!("{}", output::printable(text));
    inputs.warnings().chain(outcome.warnings.iter().cloned()).for_each(|warning| say(&format!("warning: {warning}")));
    outcome.bad.iter().for_each(|sentence| say(sentence));
    for (partition, offset) in &outcome.late_records {
        let place = inputs.name_record(partition, *offset);
        say(&format!("late record at {place}: the watermark had passed its event time"));
    }
    if !outcome.bad.is_empty() || outcome.late_rows > 0 {
        say(&format!("Left out: {} bad, {} late.", outcome.bad.len(), outcome.late_rows));
    }
}

fn named_file(text: &str) -> Result<(String, PathBuf), &'static str> {
    let parts = text.split_once('=').filter(|(name, file)| !name.is_empty() && !file.is_empty());
    let (name, file) = parts.ok_or("put the name of a source or table in front, like orders=orders.jsonl")?;
    Ok((name.to_owned(), file.into()))
}

fn time(text: &str) -> Result<Timestamp, &'static str> {
    let time = DateTime::parse_from_rfc3339(text).map_err(|_| "write it like 2026-01-05T09:00:00Z")?;
    Ok(Timestamp(time.timestamp_micros()))
}
