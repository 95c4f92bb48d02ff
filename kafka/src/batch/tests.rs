//! The parser against batches that `kafka-protocol` encodes, whole and damaged.

#[path = "../../tests/kafka/heap.rs"]
mod heap;

use std::io::Write;
use std::ops::Range;

use bytes::Bytes;
use kafka_protocol::records::{self, Compression, RecordBatchEncoder, RecordEncodeOptions, TimestampType};
use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::{Index, select};
use proptest::test_runner::RngSeed;
use tranche_common::{ErrorKind, Offset, Result};

use super::header::HEADER_BYTES;
use super::{AbortedTransaction, Decompressor, Segment};
use crate::Chunk;

const LIMIT: usize = 1 << 20;
const EVERYTHING: Range<i64> = 0..i64::MAX;

#[derive(Clone, Debug, Default, PartialEq)]
struct Row {
    offset: i64,
    timestamp: i64,
    key: Option<Vec<u8>>,
    value: Option<Vec<u8>>,
    headers: Vec<(Vec<u8>, Option<Vec<u8>>)>,
}

#[derive(Clone, Copy, Debug)]
enum Codec {
    Plain,
    Gzip,
    Snappy,
    JavaSnappy,
    Lz4,
    Zstd,
}

const CODECS: [Codec; 6] = [Codec::Plain, Codec::Gzip, Codec::Snappy, Codec::JavaSnappy, Codec::Lz4, Codec::Zstd];

fn encode(rows: &[Row], adjust: impl Fn(&mut records::Record)) -> Vec<u8> {
    let record = |row: &Row| {
        let header = |(key, value): &(Vec<u8>, Option<Vec<u8>>)| {
            (String::from_utf8(key.clone()).unwrap().into(), value.clone().map(Bytes::from))
        };
        let mut record = records::Record {
            transactional: false,
            control: false,
            delete_horizon: false,
            partition_leader_epoch: 7,
            producer_id: 1,
            producer_epoch: 0,
            timestamp_type: TimestampType::Creation,
            offset: row.offset,
            sequence: row.offset as i32,
            timestamp: row.timestamp,
            key: row.key.clone().map(Bytes::from),
            value: row.value.clone().map(Bytes::from),
            headers: row.headers.iter().map(header).collect(),
        };
        adjust(&mut record);
        record
    };
    let (records, mut batch): (Vec<_>, _) = (rows.iter().map(record).collect(), Vec::new());
    let options = RecordEncodeOptions { version: 2, compression: Compression::None };
    RecordBatchEncoder::encode(&mut batch, &records, &options).unwrap();
    batch
}

fn compress(batch: &[u8], codec: Codec) -> Vec<u8> {
    let (header, body) = batch.split_at(HEADER_BYTES);
    let snappy = |block| snap::raw::Encoder::new().compress_vec(block).unwrap();
    let (bits, packed) = match codec {
        Codec::Plain => (0, body.to_vec()),
        Codec::Gzip => {
            let mut encoder = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
            encoder.write_all(body).unwrap();
            (1, encoder.finish().unwrap())
        }
        Codec::Snappy => (2, snappy(body)),
        Codec::JavaSnappy => {
            let blocks = body.chunks(100).map(snappy);
            let blocks = blocks.flat_map(|block| (block.len() as u32).to_be_bytes().into_iter().chain(block));
            (2, b"\x82SNAPPY\0\0\0\0\x01\0\0\0\x01".iter().copied().chain(blocks).collect())
        }
        Codec::Lz4 => {
            let mut encoder = lz4::EncoderBuilder::new().build(Vec::new()).unwrap();
            encoder.write_all(body).unwrap();
            (3, encoder.finish().0)
        }
        Codec::Zstd => (4, zstd::bulk::compress(body, 1).unwrap()),
    };
    let mut batch = [header, &packed].concat();
    batch[22] |= bits;
    seal(batch)
}

/// Makes the length and the checksum fit whatever the batch now holds.
fn seal(mut batch: Vec<u8>) -> Vec<u8> {
    let (length, checksum) = (batch.len() as u32 - 12, crc_fast::crc32_iscsi(&batch[21..]));
    batch[8..12].copy_from_slice(&length.to_be_bytes());
    batch[17..21].copy_from_slice(&checksum.to_be_bytes());
    batch
}

/// The rows, and the fetch position after them.
fn parse(bytes: &[u8], wanted: Range<i64>, aborted: &[(i64, i64)]) -> Result<(Vec<Row>, i64)> {
    parse_within(LIMIT, bytes, wanted, aborted)
}

fn parse_within(limit: usize, bytes: &[u8], wanted: Range<i64>, aborted: &[(i64, i64)]) -> Result<(Vec<Row>, i64)> {
    let aborted =
        aborted.iter().map(|&(producer_id, first)| AbortedTransaction { producer_id, first_offset: Offset(first) });
    let segment = Segment::new(bytes.to_vec().into(), Offset(wanted.start)..Offset(wanted.end), aborted.collect())?;
    let Some(mut segment) = segment else { return Ok((Vec::new(), wanted.start)) };
    let (mut rows, mut chunk, mut decompressor) = (Vec::new(), Chunk::default(), Decompressor::new(limit));
    loop {
        chunk.reset(0);
        let is_done = segment.fill(&mut chunk, &mut decompressor)?;
        assert!(chunk.records.len() <= Chunk::FULL_RECORDS);
        rows.extend(chunk.records.iter().map(|record| Row {
            offset: record.offset.0,
            timestamp: record.timestamp_ms,
            key: chunk.bytes(record.key).map(<[u8]>::to_vec),
            value: chunk.bytes(record.value).map(<[u8]>::to_vec),
            headers: chunk.headers(record).map(|(key, value)| (key.to_vec(), value.map(<[u8]>::to_vec))).collect(),
        }));
        if is_done {
            return Ok((rows, segment.extent().next_offset.0));
        }
    }
}

fn numbered(offsets: impl IntoIterator<Item = i64>) -> Vec<Row> {
    offsets.into_iter().map(|offset| Row { offset, value: Some(offset.to_string().into()), ..Row::default() }).collect()
}

/// Rows with gaps between their offsets, as compaction leaves them.
fn rows() -> impl Strategy<Value = Vec<Row>> {
    let bytes = |most| proptest::option::of(vec(any::<u8>(), 0..most));
    vec((1..4i64, 0..1i64 << 30, bytes(8), bytes(200), vec(bytes(4), 0..3)), 1..20).prop_map(|drafts| {
        let mut offset = 0;
        let row = |(step, timestamp, key, value, headers): (i64, _, _, _, Vec<_>)| {
            offset += step;
            Row { offset, timestamp, key, value, headers: (b'a'..).map(|name| vec![name]).zip(headers).collect() }
        };
        drafts.into_iter().map(row).collect()
    })
}

/// Whatever the bytes, the parser ends, keeps offsets in order, and allocates no more than its limit allows.
fn survives(bytes: &[u8]) -> Result<Vec<Row>> {
    heap::take();
    let rows = parse(bytes, EVERYTHING, &[(1, 0)]).map(|(rows, _)| rows);
    let usage = heap::take();
    assert!(usage.peak_bytes < 4 * LIMIT, "{usage:?}");
    assert!(rows.iter().all(|rows| rows.is_sorted_by(|a, b| a.offset < b.offset)));
    rows
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 1500,
        rng_seed: RngSeed::Fixed(20),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn any_range_of_any_cut_fetch_gives_its_whole_batches(
        rows in rows(),
        per_batch in 1..8usize,
        codec in select(&CODECS[..]),
        (from, size) in (0..40i64, 1..60i64),
        cut in any::<Index>(),
    ) {
        let batches: Vec<_> = rows.chunks(per_batch).map(|rows| compress(&encode(rows, |_| ()), codec)).collect();
        let log = batches.concat();
        let kept = cut.index(2 * log.len()).min(log.len());
        let whole = (1..=batches.len()).take_while(|count| batches[..*count].concat().len() <= kept).count();
        let wanted = from..from + size;
        let expected: Vec<_> = rows.iter().take(whole * per_batch).filter(|row| wanted.contains(&row.offset)).cloned().collect();

        let (found, position) = parse(&log[..kept], wanted.clone(), &[]).unwrap();
        prop_assert_eq!(&found, &expected);
        let stepped_over = rows.iter().filter(|row| wanted.contains(&row.offset) && row.offset < position);
        prop_assert_eq!(stepped_over.count(), found.len());
    }

    #[test]
    fn a_changed_byte_fails_the_checksum(rows in rows(), codec in select(&CODECS[..]), at in any::<Index>(), flip in 1..=255u8) {
        let mut batch = compress(&encode(&rows, |_| ()), codec);
        let at = 17 + at.index(batch.len() - 17);
        batch[at] ^= flip;
        prop_assert!(survives(&batch).is_err());
    }

    #[test]
    fn damage_under_a_valid_checksum_is_survived(
        rows in rows(),
        codec in select(&CODECS[..]),
        is_before_compression: bool,
        damage in vec((any::<Index>(), prop_oneof![any::<u8>(), Just(0xff), Just(0x7f), Just(0)], 1..6usize), 1..4),
        dropped in 0..3usize,
    ) {
        let harm = |mut batch: Vec<u8>| {
            for (at, byte, run) in &damage {
                let at = at.index(batch.len());
                batch[at..].iter_mut().take(*run).for_each(|slot| *slot = *byte);
            }
            batch.truncate(batch.len() - dropped);
            seal(batch)
        };
        let plain = encode(&rows, |_| ());
        let _ = survives(&if is_before_compression { compress(&harm(plain), codec) } else { harm(compress(&plain, codec)) });
    }

    #[test]
    fn noise_is_survived(noise in vec(any::<u8>(), 0..200), attributes: u8) {
        let _ = survives(&noise);
        let mut batch = [&encode(&numbered([0, 100]), |_| ())[..HEADER_BYTES], &noise].concat();
        batch[22] = attributes;
        let _ = survives(&seal(batch));
    }
}

#[test]
fn a_batch_that_decompresses_past_the_limit_is_refused() {
    let bomb = encode(&[Row { value: Some(vec![0; 8 * LIMIT]), ..Row::default() }], |_| ());
    for codec in [Codec::Gzip, Codec::Snappy, Codec::Lz4, Codec::Zstd] {
        let error = survives(&compress(&bomb, codec)).unwrap_err();
        assert_eq!(error.kind, ErrorKind::Fatal, "{codec:?}");
        assert!(error.to_string().contains("receive.message.max.bytes"));
    }
    let error = parse(&compress(&bomb, Codec::JavaSnappy), EVERYTHING, &[]).unwrap_err();
    assert_eq!(error.kind, ErrorKind::Fatal);
}

#[test]
fn a_large_batch_fills_several_chunks() {
    let rows = numbered(0..20_000);
    for codec in CODECS {
        let batch = compress(&encode(&rows, |_| ()), codec);
        assert_eq!(parse(&batch, 5..19_000, &[]).unwrap(), (rows[5..19_000].to_vec(), 20_000));
    }
}

#[test]
fn a_small_batch_that_expands_to_many_chunks_follows_the_records_before_it() {
    let rows = Vec::from_iter((0..700).map(|offset| Row {
        offset,
        value: Some(vec![offset as u8; 10_000]),
        ..Row::default()
    }));
    let log = [&rows[..10], &rows[10..]].map(|rows| compress(&encode(rows, |_| ()), Codec::Zstd)).concat();
    assert!(parse_within(8 * Chunk::FULL_BYTES, &log, 3..699, &[]).unwrap() == (rows[3..699].to_vec(), 700));
}

#[test]
fn batches_of_any_size_straddle_the_ends_of_chunks() {
    // Half of each value is noise, so that the largest batches are too large to be decompressed in place.
    let noise = |place: i64| (place.pow(2).wrapping_mul(0x1E37_79B9_7F4A_7C15) >> 56) as u8;
    let value = |offset: i64| (100 * offset..).take(100).map(noise).chain([0; 100]).collect();
    let rows = Vec::from_iter((0..12_000).map(|offset| Row { offset, value: Some(value(offset)), ..Row::default() }));
    for (codec, per_batch) in [(Codec::Lz4, 700), (Codec::Lz4, 4500), (Codec::Zstd, 1900), (Codec::Snappy, 1100)] {
        let log: Vec<u8> = rows.chunks(per_batch).flat_map(|rows| compress(&encode(rows, |_| ()), codec)).collect();
        assert!(parse(&log, 333..11_990, &[]).unwrap() == (rows[333..11_990].to_vec(), 12_000), "{codec:?}");
    }
}

#[test]
fn a_batch_keeps_its_end_when_compaction_removes_records() {
    let mut batch = encode(&numbered([10, 11]), |_| ());
    batch[23..27].copy_from_slice(&9u32.to_be_bytes());
    assert_eq!(parse(&seal(batch.clone()), 12..15, &[]).unwrap(), (vec![], 20));
    batch.truncate(HEADER_BYTES);
    batch[57..61].fill(0);
    assert_eq!(parse(&seal(batch), 0..30, &[]).unwrap(), (vec![], 20));
}

#[test]
fn an_abort_hides_only_its_own_transaction() {
    let data = |producer, offset| {
        encode(&numbered([offset]), |record| (record.transactional, record.producer_id) = (true, producer))
    };
    let marker = |producer, offset, kind| {
        let row = Row { offset, key: Some(vec![0, 0, 0, kind]), value: Some(vec![0; 6]), ..Row::default() };
        encode(&[row], |record| (record.transactional, record.control, record.producer_id) = (true, true, producer))
    };
    let (abort, commit) = (0, 1);
    let log = [
        data(1, 0),
        marker(1, 1, commit),
        data(1, 2),
        data(2, 3),
        data(1, 4),
        marker(1, 5, abort),
        data(1, 6),
        marker(2, 7, commit),
        marker(1, 8, commit),
        data(2, 9),
        marker(2, 10, abort),
    ];
    assert_eq!(parse(&log.concat(), EVERYTHING, &[(2, 9), (1, 2)]).unwrap(), (numbered([0, 3, 6]), 11));
    assert_eq!(parse(&log[4..].concat(), 4..9, &[(1, 2), (2, 9)]).unwrap(), (numbered([6]), 9));
}

#[test]
fn decoding_allocates_nothing_per_record() {
    let log: Vec<u8> = numbered(0..50_000).chunks(100).flat_map(|rows| encode(rows, |_| ())).collect();
    let mut segment = Segment::new(log.into(), Offset(0)..Offset(50_000), Vec::new()).unwrap().unwrap();
    let (mut chunk, mut decompressor) = (Chunk::default(), Decompressor::new(LIMIT));
    heap::take();
    while !segment.fill(&mut chunk, &mut decompressor).unwrap() {
        chunk.reset(0);
    }
    let usage = heap::take();
    assert!(usage.allocations < 40 && usage.total_bytes < 4 * LIMIT, "{usage:?}");
}
