//! Times the JSON decoder beside two libraries, on the records and columns of the benchmark's `etl`:
//! `cargo run --release -p tranche-connectors --example json_speed`.

use std::collections::BTreeMap;
use std::error::Error;
use std::hint::black_box;
use std::path::Path;
use std::time::{Duration, Instant};

use arrow::array::{AsArray, RecordBatch};
use arrow::datatypes::Int64Type;
use arrow::json::ReaderBuilder;
use futures::executor::block_on;
use rand::{RngExt, SeedableRng};
use rand_chacha::ChaCha8Rng;
use serde::Deserialize;
use tranche_common::job::JobSpec;
use tranche_common::{Offset, Partition, Timestamp};
use tranche_connectors::{SourceFormat, parse_job};
use tranche_kafka::Chunk;

type Result<T> = std::result::Result<T, Box<dyn Error>>;

const RECORDS: i64 = 5_000;
const ROUNDS: usize = 201;
const JOB: &str = r#"
name = "speed"
checkpoint = "unused"
sql = "SELECT * FROM events"
kafka = { "bootstrap.servers" = "unused:9092" }
sink = { type = "discard" }

[source.events]
topics = ["events"]
format = "json"
schema = "id BIGINT, user_id BIGINT, shop TEXT, kind TEXT, country TEXT, quantity BIGINT, price BIGINT"
"#;

/// An event borrows its text and fills no columns, so serde does less than the other decoders.
#[derive(Deserialize)]
#[allow(dead_code)]
struct Event<'a> {
    id: i64,
    user_id: i64,
    shop: &'a str,
    kind: &'a str,
    country: &'a str,
    quantity: i64,
    price: i64,
}

/// With the sum of their prices.
fn events() -> (Chunk, i64) {
    let (mut chunk, mut total, mut dice) = (Chunk::default(), 0, ChaCha8Rng::seed_from_u64(1));
    for index in 0..RECORDS {
        let price = dice.random_range(100..20_100);
        let (kind, country) = (dice.random_range(0..4), dice.random_range(0..4));
        let (kind, country) = (["view", "click", "cart", "purchase"][kind], ["US", "DE", "IN", "BR"][country]);
        let event = serde_json::json!({
            "id": 1_000_000 + index,
            "ts": 1_704_067_200_000 + dice.random_range(0..2_000_i64),
            "user_id": dice.random_range(0..1_000_000),
            "shop": format!("shop-{}", dice.random_range(0..10_000)),
            "kind": kind,
            "country": country,
            "quantity": dice.random_range(1..10),
            "price": price,
            "visit": format!("{:016x}", dice.random::<u64>()),
            "url": format!("/catalog/products/{}?ref=home", dice.random_range(0..100_000)),
        });
        chunk.push(Offset(index), 0, None, Some(event.to_string().as_bytes()), [].into_iter());
        total += price;
    }
    (chunk, total)
}

fn total_price(batch: &RecordBatch) -> i64 {
    batch["price"].as_primitive::<Int64Type>().values().iter().sum()
}

fn time(name: &str, total: i64, mut read_all: impl FnMut() -> Result<i64>) -> Result<()> {
    let mut times: Vec<Duration> = Vec::new();
    for _ in 0..ROUNDS {
        let began = Instant::now();
        assert_eq!(read_all()?, total, "{name} read other prices");
        times.push(began.elapsed());
    }
    times.sort_unstable();
    println!("{name:>12}: {:?} a record", times[ROUNDS / 2] / RECORDS as u32);
    Ok(())
}

fn main() -> Result<()> {
    let (chunk, total) = events();
    let values = || chunk.records.iter().filter_map(|record| chunk.bytes(record.value));
    let job = parse_job(&JobSpec::from_text(JOB.to_owned(), Path::new(".")))?;
    let format = block_on(SourceFormat::resolve(&job.sources["events"], None, &mut BTreeMap::new(), false))
        .map_err(|failure| failure.error)?;
    let mut ours = format.decoder(&Vec::from_iter(0..format.schema().fields().len()));
    let partition = Partition { source: "events".into(), topic: "events".into(), index: 0 };
    time("tranche", total, || {
        Ok(total_price(&block_on(ours.decode(&partition, &chunk, Timestamp::from_millis(0)))?.batch))
    })?;

    let mut arrows = ReaderBuilder::new(ours.schema()).with_batch_size(RECORDS as usize).build_decoder()?;
    time("arrow-json", total, || {
        values().try_for_each(|value| arrows.decode(value).map(drop))?;
        Ok(arrows.flush()?.as_ref().map_or(0, total_price))
    })?;
    time("serde_json", total, || {
        values().map(|value| Ok(black_box(serde_json::from_slice::<Event>(value)?).price)).sum()
    })
}
