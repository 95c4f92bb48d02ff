//! Runs a query over some ranges in this process, with no driver, checkpoint or sink.

use std::collections::BTreeMap;
use std::sync::Arc;

use arrow::array::RecordBatch;
use futures::future::BoxFuture;
use tranche_columnar::SpillFile;
use tranche_common::{
    BadRecordSample, BatchClock, Error, LaneReport, MemoryBudget, OutputId, Result, ShardSet, StageId, Task, Timestamp,
};
use tranche_connectors::sink::Origin;
use tranche_query::{LogFile, Parcel, ShuffledRows, StateLog, Tables};
use tranche_runtime::{JobRuntime, decode_table_snapshot};

use crate::output::{Collected, DeadLetterWriter, Diagnostics, LaneOutput, RejectHandler, Targets};
use crate::scanner::Scanner;

pub struct Preview {
    pub rows: BTreeMap<OutputId, Vec<RecordBatch>>,
    pub input_rows: u64,
    pub bad_rows: u64,
    /// The first few, if `on_bad_record` lets them pass. Under `fail` the first one is an error.
    pub bad_records: Vec<BadRecordSample>,
    pub warnings: Vec<String>,
}

/// Runs `tasks` as one batch that starts with no state and closes every window. Writes nothing, and holds all of the
/// result in memory.
pub fn preview<'a>(runtime: &'a JobRuntime, tasks: &'a [Task]) -> BoxFuture<'a, Result<Preview>> {
    Box::pin(run_stages(runtime, tasks))
}

/// Each stage has one lane.
async fn run_stages(runtime: &JobRuntime, tasks: &[Task]) -> Result<Preview> {
    let (query, topology, memory) = (runtime.query(), runtime.topology(), MemoryBudget::new(u64::MAX));
    let clock = BatchClock { time: Timestamp::now(), watermark: Some(Timestamp::MAX), closed: None };
    let tables = load_tables(runtime).await?;

    let rejects = RejectHandler::new(runtime.job(), DeadLetterWriter::default());
    let mut output = LaneOutput::new(Targets { memory: Some(Collected::default()), ..Targets::default() }, rejects);
    let (mut rows, mut report) = (BTreeMap::<_, Vec<_>>::new(), LaneReport::default());
    let mut shuffled = BTreeMap::<StageId, Vec<Parcel>>::new();
    let (shards, no_files) = (ShardSet::all(runtime.job().shards), Vec::<LogFile>::new());
    for stage in topology.stages() {
        let destinations = topology.consumers(stage).map(|consumer| (consumer, shards.clone()));
        let destinations: Vec<_> = destinations.collect();
        if topology.reads_kafka(stage) {
            let mut scanner = Scanner::new(runtime, stage, &memory, u64::MAX, None).await?;
            report.tasks.extend(scanner.scan(runtime, tasks, clock, &tables, &destinations, &mut output).await?);
        } else {
            let mut parcels = shuffled.remove(&stage).unwrap_or_default();
            parcels.sort_by_key(|parcel| parcel.sequence);
            let parcels = Vec::from_iter(parcels.into_iter().map(|parcel| (parcel.channel, parcel.batch)));
            let parcels: Arc<dyn ShuffledRows> = Arc::new(parcels);
            let mut runner = query.shard_runner(stage, &memory, SpillFile::default()).await?;
            let mut state = query.new_state(stage, &memory)?;
            if let Some(state) = &mut state {
                state.assign(&shards, &shards)?;
                state.warm_up(&no_files, clock).await?;
            }
            runner.begin(clock, &tables, &destinations).await?;
            let mut run = runner.run(&parcels, state.as_mut().map(|state| (state, &no_files as &dyn StateLog)))?;
            let mut has_more = true;
            while has_more {
                let emitted = run.next_slice().await?;
                has_more = emitted.has_more;
                output.take_merged(emitted, Origin::Mixed).await?;
            }
        }
        let Collected { results, parcels } = output.take_collected();
        results.into_iter().for_each(|some| rows.entry(some.output).or_default().push(some.batch));
        for parcel in parcels {
            shuffled.entry(destinations[parcel.destination].0).or_default().push(parcel);
        }
    }
    output.commit(&mut report, false).await?;

    let Diagnostics { bad_records, warnings, .. } = output.into_diagnostics();
    let input_rows = report.tasks.iter().map(|task| task.rows).sum();
    Ok(Preview { rows, input_rows, bad_rows: report.bad_rows, bad_records, warnings })
}

async fn load_tables(runtime: &JobRuntime) -> Result<Tables> {
    let mut tables = Tables::new();
    for name in runtime.job().tables.keys() {
        let rows = decode_table_snapshot(runtime.snapshot_table(name).await?);
        tables.insert(name.clone(), rows.ok_or_else(|| Error::bug(format!("table {name} does not read back")))?);
    }
    Ok(tables)
}
