//! Runs a query over some ranges in this process, with no driver, checkpoint or sink.

use arrow::array::RecordBatch;
use tranche_common::{BadRecordSample, BatchClock, Error, MemoryBudget, Result, ShardSet, StageId, Task, Timestamp};
use tranche_connectors::sink::Origin;
use tranche_query::Tables;

use crate::lane::{Letters, Outlet, Scanner, Target};
use crate::{Pipeline, tables};

pub struct Preview {
    pub rows: Vec<RecordBatch>,
    pub input_rows: u64,
    pub bad_rows: u64,
    /// The first few, if `on_bad_record` lets them pass. Under `fail` the first one is an error.
    pub bad_records: Vec<BadRecordSample>,
    pub warnings: Vec<String>,
}

impl Pipeline {
    /// Runs `tasks` as one batch that starts with no state and closes every window. It writes nothing, and holds all
    /// of the result in memory.
    pub async fn preview(&self, tasks: &[Task]) -> Result<Preview> {
        let (query, memory) = (self.query(), MemoryBudget::new(u64::MAX));
        let clock = BatchClock { time: Timestamp::now(), watermark: Some(Timestamp::MAX), closed: None };
        let mut tables = Tables::new();
        for name in self.job().tables.keys() {
            let rows = tables::read_snapshot(self.snapshot_table(name).await?);
            tables.insert(name.clone(), rows.ok_or_else(|| Error::bug(format!("table {name} does not read back")))?);
        }
        let one_lane = [ShardSet::all(self.job().shards)];
        let destinations = |stage: u32| if stage + 1 < self.stage_count() { &one_lane[..] } else { &[] };

        let mut outlet =
            Outlet::new(self.job(), Target::Memory { output: Vec::new(), parcels: Vec::new() }, Letters::default());
        Scanner::new(self, &memory).await?.scan(self, tasks, clock, &tables, destinations(0), &mut outlet).await?;
        for stage in (1..self.stage_count()).map(StageId) {
            let Target::Memory { parcels, .. } = &mut outlet.target else { unreachable!("the target never changes") };
            let mut parcels = std::mem::take(parcels);
            parcels.sort_by_key(|parcel| parcel.sequence);
            let parcels: Vec<_> = parcels.into_iter().map(|parcel| Ok((parcel.channel, parcel.batch))).collect();
            let (mut runner, mut state) = (query.shard_runner(stage, &memory).await?, query.new_state(stage, &memory)?);
            runner.begin(clock, &tables, destinations(stage.0)).await?;
            outlet.take_merged(runner.run(parcels.into_iter(), state.as_mut()).await?, Origin::Mixed).await?;
        }
        outlet.commit().await?;

        let Target::Memory { output: rows, .. } = outlet.target else { unreachable!("the target never changes") };
        let input_rows = outlet.report.tasks.iter().map(|task| task.rows).sum();
        Ok(Preview {
            rows,
            input_rows,
            bad_rows: outlet.report.bad_rows,
            bad_records: outlet.rejects.samples,
            warnings: outlet.warnings.into_iter().collect(),
        })
    }
}
