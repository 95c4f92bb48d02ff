use std::collections::BTreeMap;
use std::path::Path;

use arrow::array::RecordBatch;
use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use rand::RngExt;
use rand_chacha::ChaCha8Rng;
use serde_json::Value;
use tranche_common::job::JobSpec;
use tranche_common::{Offset, Partition, Result, Timestamp};
use tranche_connectors::encode::RowEncoder;
use tranche_connectors::{Decoded, Decoder, SourceFormat, parse_job};
use tranche_kafka::Chunk;

pub const FIXTURES: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/formats/fixtures");
/// 2024-03-01T12:00:00Z, which is also the time of every batch here.
pub const NOON_MS: i64 = 1_709_294_400_000;

pub fn fixture() -> Value {
    serde_json::from_str(include_str!("fixtures/records.json")).unwrap()
}

pub fn records(group: &str) -> Vec<Vec<u8>> {
    let (fixture, more) = (fixture(), serde_json::from_str::<Value>(include_str!("fixtures/evolution.json")).unwrap());
    let encoded = fixture["records"][group].as_array().or(more[group].as_array()).unwrap();
    encoded.iter().map(|record| STANDARD.decode(record.as_str().unwrap()).unwrap()).collect()
}

/// `source` is the text of a job file from the middle of `[source.t]` on.
pub async fn resolve_pinned(source: &str, pinned: &mut BTreeMap<String, String>) -> Result<SourceFormat> {
    resolve_for(source, pinned, false).await
}

pub async fn resolve_for(
    source: &str,
    pinned: &mut BTreeMap<String, String>,
    is_resumed: bool,
) -> Result<SourceFormat> {
    let top = "name = 'j'\ncheckpoint = 'c'\nsql = 'SELECT * FROM t'\n[kafka]\n'bootstrap.servers' = 'unused:9092'";
    let topics = if source.contains("topics =") || source.contains("pattern =") { "" } else { "topics = ['t']" };
    let text = format!("{top}\n[sink]\ntype = 'discard'\n[source.t]\n{topics}\n{source}");
    let job = parse_job(&JobSpec::from_text(text, Path::new(FIXTURES))).unwrap();
    Ok(SourceFormat::resolve(&job.sources["t"], job.registry.as_ref(), pinned, is_resumed).await?)
}

pub async fn resolve(source: &str) -> Result<SourceFormat> {
    resolve_pinned(source, &mut BTreeMap::new()).await
}

pub async fn refusal(source: &str) -> String {
    let error = resolve(source).await.err().expect("the source is refused");
    assert_eq!(error.kind, tranche_common::ErrorKind::BadJob, "{error}");
    assert!(error.remedy.is_some(), "{error}");
    error.to_string()
}

pub fn every_column(format: &SourceFormat) -> Decoder {
    format.decoder(&Vec::from_iter(0..format.schema().fields().len()))
}

pub fn partition() -> Partition {
    Partition { source: "t".into(), topic: "topic".into(), index: 3 }
}

pub fn chunk<V: AsRef<[u8]>>(values: impl IntoIterator<Item = V>) -> Chunk {
    let mut chunk = Chunk::default();
    for (offset, value) in (0..).zip(values) {
        chunk.push(Offset(offset), NOON_MS, None, Some(value.as_ref()), [].into_iter());
    }
    chunk
}

pub async fn try_decode(decoder: &mut Decoder, chunk: &Chunk) -> Result<Decoded> {
    let decoded = decoder.decode(&partition(), chunk, Timestamp::from_millis(NOON_MS)).await?;
    for column in decoded.batch.columns() {
        column.to_data().validate_full().unwrap();
    }
    assert_eq!(decoded.batch.schema(), decoder.schema());
    assert_eq!(decoded.batch.num_rows(), decoded.records.len());
    Ok(decoded)
}

/// For each record that was not skipped: its rows as JSON, or `bad: ` and the reason.
pub async fn outcomes(decoder: &mut Decoder, chunk: &Chunk) -> Vec<String> {
    let decoded = try_decode(decoder, chunk).await.unwrap();
    let rows = decoded.records.iter().copied().zip(json_lines(&decoded.batch));
    let bad = decoded.bad.iter().map(|bad| (bad.record, format!("bad: {}", bad.reason)));
    let mut outcomes = Vec::from_iter(rows.chain(bad));
    outcomes.sort_by_key(|(record, _)| *record);
    outcomes.into_iter().map(|(_, outcome)| outcome).collect()
}

pub async fn read<V: AsRef<[u8]>>(source: &str, values: impl IntoIterator<Item = V>) -> Vec<String> {
    outcomes(&mut every_column(&resolve(source).await.unwrap()), &chunk(values)).await
}

pub fn json_source(schema: &str) -> String {
    format!("format = 'json'\nschema = '''{schema}'''\n")
}

pub fn encoded(encoder: &RowEncoder, batch: &RecordBatch) -> Vec<Option<Vec<u8>>> {
    let rows = encoder.bind(batch).unwrap();
    let write = |row| {
        let mut out = b"before".to_vec();
        let is_present = rows.write(row, &mut out);
        let written = out.strip_prefix(b"before").unwrap().to_vec();
        assert!(is_present || written.is_empty());
        is_present.then_some(written)
    };
    (0..batch.num_rows()).map(write).collect()
}

pub fn json_lines(batch: &RecordBatch) -> Vec<String> {
    let lines = encoded(&RowEncoder::json(&batch.schema()).unwrap(), batch);
    lines.into_iter().map(|line| String::from_utf8(line.unwrap()).unwrap()).collect()
}

/// A row must be equal. Of a bad record's reason, `expected` gives only a part.
#[track_caller]
pub fn assert_outcomes(found: &[String], expected: &[&str]) {
    assert_eq!(found.len(), expected.len(), "{found:#?}");
    for (found, expected) in found.iter().zip(expected) {
        match expected.strip_prefix("bad: ") {
            Some(part) => assert!(found.starts_with("bad: ") && found.contains(part), "{found}\nlacks {part}"),
            None => assert_eq!(found, expected),
        }
    }
}

/// Changes, adds, drops or repeats some bytes, or cuts the record short.
pub fn mutate(record: &mut Vec<u8>, alphabet: &[u8], dice: &mut ChaCha8Rng) {
    let at = dice.random_range(0..=record.len());
    let end = record.len().min(at + dice.random_range(1..4));
    let byte = if dice.random_bool(0.8) { alphabet[dice.random_range(0..alphabet.len())] } else { dice.random() };
    match dice.random_range(0..9) {
        0..3 if at < record.len() => record[at] = byte,
        0..5 => record.insert(at, byte),
        5..7 => drop(record.drain(at..end)),
        7 => drop(record.splice(at..at, record[at..end].to_vec())),
        _ => record.truncate(at),
    }
}

/// Decodes damaged copies of `good`: each must come out the same in a crowd as it does alone.
pub async fn assert_damage_stays_in_its_record(source: &str, good: &[Vec<u8>]) {
    let format = resolve(source).await.unwrap();
    let mut dice = <ChaCha8Rng as rand::SeedableRng>::seed_from_u64(7);
    let mut records: Vec<_> = good.iter().cycle().take(3000).cloned().collect();
    for record in &mut records {
        for _ in 0..dice.random_range(0..3) {
            mutate(record, &[0, 1, 2, 3, 0x0B, 0x0C, 0x7F, 0x80, 0xFF, b',', b'"', b'\n'], &mut dice);
        }
    }
    for mut decoder in [every_column(&format), format.decoder(&[0])] {
        let together = outcomes(&mut decoder, &chunk(&records)).await;
        let bad = together.iter().filter(|outcome| outcome.starts_with("bad: ")).count();
        assert!((300..2700).contains(&bad), "{bad} bad records");
        for (record, outcome) in records.iter().zip(together) {
            assert_eq!(outcomes(&mut decoder, &chunk([record])).await, [outcome]);
        }
    }
}
