//! `tranche state`.

use std::collections::BTreeMap;
use std::path::PathBuf;

use arrow::array::RecordBatch;
use bytesize::ByteSize;
use futures::TryStreamExt;
use serde_json::json;
use tranche_common::job::JobSpec;
use tranche_common::{ErrorKind, Result, StageId};
use tranche_connectors::encode::RowEncoder;
use tranche_connectors::schema::type_to_sql;
use tranche_driver::CommittedState;
use tranche_executor::{StateSource, open_state_files};
use tranche_runtime::JobRuntime;

use crate::planner::RuntimePlanner;
use crate::process::memory;
use crate::process::output::{self, printable};

/// A table is laid out whole.
const MOST_ROWS_IN_A_TABLE: usize = 1000;
/// A running job deletes the files that it has merged, so a reading may have to start again from a later batch.
const TRIES: usize = 5;

#[derive(clap::Args)]
#[command(after_help = "Examples:
  tranche state job.toml
  tranche state job.toml --sql \"SELECT * FROM aggregate_1 WHERE word = 'kafka'\"")]
pub struct Args {
    /// The job file
    #[arg(value_name = "JOB.toml")]
    job: PathBuf,
    /// Run this query, in which each operator is a table
    #[arg(long, value_name = "QUERY")]
    sql: Option<String>,
    /// Print a line of JSON for each operator, or for each row of the query
    #[arg(long)]
    json: bool,
}

pub async fn execute(args: Args, planner: RuntimePlanner) -> Result<()> {
    let (spec, mut tries) = (JobSpec::load(&args.job)?, 0);
    loop {
        let state = tranche_driver::committed_state(spec.clone(), &planner).await?;
        let (spec, shards) = (state.prepared.spec.clone(), state.prepared.job.shards);
        let runtime = JobRuntime::build(spec, Some(shards), &planner.extensions).await?;
        let Some(sql) = &args.sql else { return list(&runtime, &state, args.json) };
        let mut has_printed = false;
        tries += 1;
        match query(&runtime, &state, sql, args.json, &mut has_printed).await {
            Err(error) if error.kind == ErrorKind::Retry && !has_printed && tries < TRIES => {}
            Err(error) if error.kind == ErrorKind::Retry => {
                return Err(error.remedy("if the job is running, it has merged that file: try again, or stop the job"));
            }
            result => return result,
        }
    }
}

fn list(runtime: &JobRuntime, state: &CommittedState, as_json: bool) -> Result<()> {
    let tables = runtime.query().state_tables();
    for table in &tables {
        let files = state.files.get(table.stage.index()).map_or(&[][..], Vec::as_slice);
        let bytes: u64 = files.iter().map(|file| file.bytes).sum();
        let columns = table.schema.fields().iter().map(|field| (field.name(), type_to_sql(field.data_type())));
        if as_json {
            let columns = Vec::from_iter(columns.map(|(name, kind)| json!({ "name": name, "type": kind })));
            let (name, operator, batch, files) = (&table.name, &table.operator, state.batch, files.len());
            output::print_json(&json!({
                "name": name, "operator": operator, "columns": columns, "batch": batch, "files": files, "bytes": bytes,
            }))?;
        } else {
            let columns = Vec::from_iter(columns.map(|(name, kind)| format!("{name} {kind}"))).join(", ");
            let (operator, size) = (printable(&table.operator), ByteSize(bytes));
            output::print(format!(
                "{}: {operator}\n  {}\n  {size} in {} files",
                table.name,
                printable(&columns),
                files.len()
            ))?;
        }
    }
    match (as_json, tables.is_empty()) {
        (true, _) => Ok(()),
        (false, true) => output::print("The job keeps no state."),
        (false, false) => output::print(format!("As of batch {}.", state.batch)),
    }
}

async fn query(
    runtime: &JobRuntime,
    state: &CommittedState,
    sql: &str,
    as_json: bool,
    has_printed: &mut bool,
) -> Result<()> {
    let (memory, mut logs) = (memory::budget(None, 1), BTreeMap::new());
    let source = StateSource::new(&runtime.job().checkpoint, &memory)?;
    for (stage, files) in (0..).map(StageId).zip(&state.files) {
        logs.insert(stage, open_state_files(&source, files).await?);
    }
    let (schema, mut rows) = runtime.query().query_state(sql, logs, state.clock, &memory).await?;
    if as_json {
        let encoder = RowEncoder::json(&schema)?;
        while let Some(batch) = rows.try_next().await? {
            let (encoded, mut lines) = (encoder.bind(&batch)?, Vec::new());
            for row in 0..batch.num_rows() {
                encoded.write(row, &mut lines);
                lines.push(b'\n');
            }
            if lines.pop().is_some() {
                *has_printed = true;
                output::print(String::from_utf8_lossy(&lines))?;
            }
        }
        return Ok(());
    }
    let (mut shown, mut room) = (vec![RecordBatch::new_empty(schema)], MOST_ROWS_IN_A_TABLE);
    while let Some(batch) = rows.try_next().await? {
        shown.push(batch.slice(0, batch.num_rows().min(room)));
        if batch.num_rows() > room {
            eprintln!("Only the first {MOST_ROWS_IN_A_TABLE} rows are shown. --json prints them all.");
            break;
        }
        room -= batch.num_rows();
    }
    output::print_rows(&shown)
}
