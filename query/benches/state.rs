//! What a running `count(*)` by a BIGINT costs as its state grows, without Kafka or a store.
//!
//!     cargo bench -p tranche-query --bench state [-- KEYS...]

use std::sync::Arc;
use std::time::Instant;

use arrow::array::{Int64Array, RecordBatch};
use arrow::datatypes::{DataType, Field, Schema};
use rand::{RngExt, SeedableRng};
use rand_chacha::ChaCha8Rng;
use tranche_common::job::{Mode, Order};
use tranche_common::{BatchClock, MemoryBudget, Result, ShardSet, StageId};
use tranche_query::{Functions, Query, QueryInput, Records, SourceTable, Tables};

const SHARDS: u32 = 128;
const KEYS_TOUCHED: usize = 10_000;
const TIMED_BATCHES: usize = 101;

struct NoRecords;

impl Records for NoRecords {
    fn key(&self, _: u32) -> Option<&[u8]> {
        None
    }

    fn origin(&self, _: u32) -> Vec<u8> {
        Vec::new()
    }
}

async fn measure(keys: i64) -> Result<()> {
    let schema = Arc::new(Schema::new(vec![Field::new("id", DataType::Int64, false)]));
    let source = SourceTable {
        name: "t".into(),
        schema: schema.clone(),
        event_time: None,
        lateness: Default::default(),
        keeps_late_rows: false,
    };
    let query = Query::plan(QueryInput {
        sql: "SELECT id, count(*) FROM t GROUP BY id".into(),
        mode: Mode::Update,
        order: Order::Partition,
        shards: SHARDS,
        state_ttl: None,
        sources: vec![source],
        tables: Vec::new(),
        functions: Functions::default(),
        may_have_float_keys: false,
    });
    let (query, memory, all) = (query.await?, MemoryBudget::new(u64::MAX), [(StageId(1), ShardSet::all(SHARDS))]);
    let (mut reader, mut counter) =
        (query.source_runner(&memory).await?, query.shard_runner(StageId(1), &memory).await?);
    let mut state = query.new_state(StageId(1), &memory)?;
    let mut run_batch = async |ids: Int64Array| -> Result<()> {
        let batch = RecordBatch::try_new(schema.clone(), vec![Arc::new(ids)]).expect("one BIGINT column");
        reader.begin(BatchClock::default(), &Tables::new(), &all).await?;
        let parcels = [reader.push(0, 0, &batch, &NoRecords)?.parcels, reader.finish()?.parcels].concat();
        counter.begin(BatchClock::default(), &Tables::new(), &[]).await?;
        counter.run(parcels.into_iter().map(|parcel| Ok((parcel.channel, parcel.batch))), state.as_mut()).await?;
        Ok(())
    };

    for from in (0..keys).step_by(KEYS_TOUCHED) {
        run_batch(Int64Array::from_iter_values(from..keys.min(from + KEYS_TOUCHED as i64))).await?;
    }
    let (mut dice, mut times) = (ChaCha8Rng::seed_from_u64(1), Vec::new());
    for _ in 0..TIMED_BATCHES {
        let ids = Int64Array::from_iter_values((0..KEYS_TOUCHED).map(|_| dice.random_range(0..keys)));
        let started = Instant::now();
        run_batch(ids).await?;
        times.push(started.elapsed());
    }
    times.sort();

    let bytes_per_key = memory.used() / keys as u64;
    let snapshot = state.expect("the count has state").into_snapshot(BatchClock::default(), true)?;
    let (started, mut restored) = (Instant::now(), query.new_state(StageId(1), &memory)?.expect("the count has state"));
    snapshot.iter().try_for_each(|logged| restored.replay(logged, &all[0].1, None))?;
    assert_eq!(restored.keys(), keys as u64);
    println!("| {keys} | {:.2?} | {bytes_per_key} | {:.2?} |", times[TIMED_BATCHES / 2], started.elapsed());
    Ok(())
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<()> {
    let asked: Vec<i64> =
        std::env::args().filter_map(|argument| argument.parse().ok()).filter(|&keys| keys > 0).collect();
    println!("| keys | median batch of {KEYS_TOUCHED} rows | bytes a key | restore |\n|---|---|---|---|");
    for keys in if asked.is_empty() { vec![1_000_000, 10_000_000] } else { asked } {
        measure(keys).await?;
    }
    Ok(())
}
