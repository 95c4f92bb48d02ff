use kafka_protocol::records::RecordBatchDecoder;
use proptest::collection::vec;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::*;

fn seal(codec: Codec, rows: &[(Option<Vec<u8>>, i64)]) -> (Bytes, usize) {
    let (mut records, mut batch, mut bound) = (Records::default(), OpenBatch::default(), HEADER_BYTES);
    for (value, timestamp_ms) in rows {
        let value = value.as_ref().map(|value| records.push_bytes(value));
        let record = Record { timestamp_ms: *timestamp_ms, value, ..Record::default() };
        batch.push(&records, &record);
        bound += record.size();
    }
    (BatchEncoder::new(ProducerIdentity { id: 7, epoch: 2 }, true, codec, None).seal(batch, 40).unwrap(), bound)
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

    #[test]
    fn another_decoder_reads_the_same_records(
        rows in vec((proptest::option::of(vec(any::<u8>(), 0..200)), 0..i64::MAX), 1..80),
    ) {
        let (mut bytes, bound) = seal(Codec::None, &rows);
        prop_assert!(bytes.len() <= bound);
        let decoded = RecordBatchDecoder::decode(&mut bytes).unwrap().records;
        let last = decoded.last().unwrap();
        prop_assert_eq!((last.producer_id, last.producer_epoch, last.transactional), (7, 2, true));
        prop_assert_eq!(last.sequence, 39 + rows.len() as i32);
        let decoded: Vec<_> = decoded.into_iter().map(|one| (one.value.map(Vec::from), one.timestamp)).collect();
        prop_assert_eq!(decoded, rows);
    }
}

#[test]
fn a_batch_is_compressed_only_if_that_shrinks_it() {
    let noise: Vec<u8> = std::iter::repeat_with(rand::random).take(5000).collect();
    for codec in [Codec::Gzip, Codec::Snappy, Codec::Lz4, Codec::Zstd] {
        let (shrunk, _) = seal(codec, &[(Some(vec![b'a'; 5000]), 0)]);
        assert!(shrunk.len() < 500 && shrunk[AFTER_CHECKSUM + 1] & 7 == codec as u8, "{codec:?}");
        let (kept, bound) = seal(codec, &[(Some(noise.clone()), 0)]);
        assert!(kept.len() <= bound && kept[AFTER_CHECKSUM + 1] & 7 == 0, "{codec:?}");
    }
}
