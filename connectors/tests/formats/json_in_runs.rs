//! Records that share a layout are read in runs. Each must come out as it does alone, with the same reason if it is bad.

use rand::seq::IndexedRandom;
use rand::{RngExt, SeedableRng};
use rand_chacha::ChaCha8Rng;
use tranche_common::{Offset, TaskReport};
use tranche_kafka::Chunk;

use crate::support::*;

type KeyAndValue = (Option<String>, Option<String>);

/// One record in ten is unusual in some way.
fn record(id: i64, dice: &mut ChaCha8Rng) -> KeyAndValue {
    let event = |id: &str, ts: &str| format!(r#"{{"id":{id},"ts":{ts},"note":"a \"quoted\" note of {}"}}"#, id.len());
    let (id, ts) = (id.to_string(), (NOON_MS - dice.random_range(0..100_000)).to_string());
    let (key, value) = (Some(format!(r#"{{"id":{id}}}"#)), Some(event(&id, &ts)));
    let unusual = [
        (key.clone(), None),
        (None, value.clone()),
        (Some("{}".to_owned()), value.clone()),
        (key.clone(), Some(event("3000000000", &ts))),
        (key.clone(), Some(event(&id, "null"))),
        (key.clone(), Some(event(&id, &(2 * NOON_MS).to_string()))),
        (key.clone(), Some(format!("[{0},{0}]", event(&id, &ts)))),
        (key.clone(), Some(format!("\0\0\0\0\x07{}", event(&id, &ts)))),
        (key.clone(), Some(event(&id, &ts) + "}")),
        (key.clone(), Some(String::new())),
    ];
    if dice.random_bool(0.1) { unusual.choose(dice).unwrap().clone() } else { (key, value) }
}

fn keyed(first: i64, records: &[KeyAndValue]) -> Chunk {
    let mut chunk = Chunk::default();
    for (offset, (key, value)) in (first..).zip(records) {
        let [key, value] = [key, value].map(|text| text.as_deref().map(str::as_bytes));
        chunk.push(Offset(offset), NOON_MS, key, value, [].into_iter());
    }
    chunk
}

#[tokio::test]
async fn keys_tombstones_and_event_times_are_judged_as_they_are_alone() {
    let mut dice = ChaCha8Rng::seed_from_u64(1);
    let records = Vec::from_iter((0..1500).map(|id| record(id, &mut dice)));
    let key = "key = { format = 'json', schema = 'id INT NOT NULL' }";
    for settings in [
        String::new(),
        "event_time = 'ts'".to_owned(),
        format!("tombstones = 'keep'\nevent_time = 'ts'\n{key}"),
        format!("envelope = 'upsert'\n{key}"),
    ] {
        let format = resolve(&(json_source("id INT, ts TIMESTAMP, note TEXT") + &settings)).await.unwrap();
        let mut decoder = every_column(&format);
        let (mut expected, mut times) = (Vec::new(), Vec::new());
        for alone in (0..).zip(records.chunks(1)).map(|(offset, record)| keyed(offset, record)) {
            expected.extend(outcomes(&mut decoder, &alone).await);
            times.push(try_decode(&mut decoder, &alone).await.unwrap().max_event_time);
        }
        let decoded = try_decode(&mut decoder, &keyed(0, &records)).await.unwrap();
        assert_eq!(decoded.max_event_time, times.iter().flatten().max().copied());
        let recent = times.iter().rev().take(TaskReport::RECENT_RECORDS);
        assert_eq!(decoded.recent_event_time, recent.flatten().min().copied());
        assert_eq!(outcomes(&mut decoder, &keyed(0, &records)).await, expected, "{settings}");
    }
}
