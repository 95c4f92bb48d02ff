//! `tranche preview`.

use std::path::{Path, PathBuf};

use arrow::array::RecordBatch;
use tranche_common::job::{JobSpec, RegistryTape};
use tranche_common::{BatchClock, Error, Offset, OutputId, Partition, Result, Timestamp};
use tranche_connectors::{parse_job, sample};
use tranche_executor::{Rehearsal, TaskInput};
use tranche_runtime::JobRuntime;

use super::recent;
use super::results::Shown;
use crate::planner::RuntimePlanner;
use crate::process::output;

const BAD_RECORDS_SHOWN: usize = 5;
/// Enough that a filter or a group has something to show.
const MIN_OFFSETS_READ: u64 = 10_000;

#[derive(clap::Args)]
#[command(after_help = "Examples:\n  tranche preview job.toml --rows 5\n  tranche preview job.toml --save sample")]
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
    /// Print the rows as JSON lines
    #[arg(long)]
    json: bool,
    /// Save the records that were read as SOURCE.jsonl in this folder, for `tranche test`
    #[arg(long, value_name = "DIR")]
    save: Option<PathBuf>,
}

pub async fn execute(args: Args, planner: RuntimePlanner) -> Result<()> {
    let spec = JobSpec::load(&args.job)?;
    let mut job = parse_job(&spec)?;
    if let Some(registry) = job.registry.as_mut().filter(|_| args.save.is_some()) {
        registry.tape = Some(RegistryTape::default());
    }
    let runtime = JobRuntime::of_edited_job(spec, job, &planner.extensions).await?;
    let shown = Shown::new(&runtime, args.output.as_deref())?;
    let input = newest_records(&runtime, args.rows.max(MIN_OFFSETS_READ)).await?;

    let name_record = |partition: &Partition, offset: Offset| format!("{partition} offset {offset}");
    let mut rehearsal = Rehearsal::new(&runtime, &name_record).await?;
    let clock = BatchClock { time: Timestamp::now(), watermark: Some(Timestamp::MAX), closed: None };
    let ran = rehearsal.run_batch(clock, &input).await;
    // Records that fail the job are the ones most worth saving.
    args.save.iter().try_for_each(|folder| save(&runtime, &input, folder))?;
    ran?;

    let (outcome, records) = (rehearsal.outcome, count(input.iter()));
    for &id in &shown.outputs {
        let rows = outcome.rows.get(&id).map_or(&[][..], Vec::as_slice);
        let mut first = vec![RecordBatch::new_empty(runtime.query().output_schema(id).clone())];
        let mut rows_left = args.rows as usize;
        for batch in rows {
            let taken = batch.num_rows().min(rows_left);
            first.push(batch.slice(0, taken));
            rows_left -= taken;
        }
        let name = runtime.job().name_of(id);
        if args.json {
            shown.json_lines(id, &first)?.iter().try_for_each(output::print)?;
        } else {
            if name != OutputId::Sink {
                output::print(format!("Output {}", name.label()))?;
            }
            output::print_rows(&first)?;
        }
        let (taken, total) = (args.rows as usize - rows_left, rows.iter().map(RecordBatch::num_rows).sum::<usize>());
        let written = if args.save.is_some() { "Nothing was written to a sink" } else { "Nothing was written" };
        eprintln!("{taken} of {total} rows, from the newest {records} records. {written}.");
    }
    outcome.warnings.iter().for_each(|warning| tracing::warn!("{warning}"));
    for reason in outcome.bad.iter().take(BAD_RECORDS_SHOWN) {
        tracing::warn!(reason, of = outcome.bad.len(), "a bad record was left out");
    }
    Ok(())
}

async fn newest_records(runtime: &JobRuntime, offsets: u64) -> Result<Vec<TaskInput>> {
    let mut tasks = Vec::new();
    for source in runtime.sources() {
        let (cluster, source) = (&runtime.clusters()[source.cluster], &source.settings);
        tasks.extend(recent::ranges(cluster, &source.name, &source.subscription, offsets).await?);
    }
    for (sequence, task) in (0..).zip(&mut tasks) {
        task.sequence = sequence;
    }
    TaskInput::fetch(runtime, tasks).await
}

fn count<'a>(input: impl Iterator<Item = &'a TaskInput>) -> usize {
    input.flat_map(|input| &input.chunks).map(|chunk| chunk.records.len()).sum()
}

/// Replaces no file, since it may be a test's input that was written by hand.
fn save(runtime: &JobRuntime, input: &[TaskInput], folder: &Path) -> Result<()> {
    let job = runtime.job();
    let path_of = |name: &str| folder.join(format!("{}.jsonl", name.replace('%', "%25").replace('/', "%2F")));
    if let Some(taken) = job.sources.keys().map(|name| path_of(name)).find(|path| path.exists()) {
        return Err(
            Error::bad_job(format!("{} exists", taken.display())).remedy("delete it, or give --save another folder")
        );
    }
    let answers = job.registry.as_ref().and_then(|registry| Some(registry.tape.as_ref()?.answers().clone()));
    for (name, source) in &job.sources {
        let own = || input.iter().filter(|input| *input.task.partition.source == **name);
        let partitions = own().map(|input| (&input.task.partition, &input.chunks[..]));
        let (path, text) = (path_of(name), sample::save(source, partitions, answers.as_ref()));
        std::fs::create_dir_all(folder).and_then(|()| std::fs::write(&path, text)).map_err(|error| {
            Error::fatal(format!("cannot write {}: {error}", path.display())).remedy("give --save another folder")
        })?;
        eprintln!("Saved {} records in {}.", count(own()), path.display());
    }
    Ok(())
}
