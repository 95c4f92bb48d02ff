//! Which partition a key belongs to.

/// The hashes of librdkafka's `partitioner`. A record with no key is never hashed.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Partitioner {
    /// As Java's producer and Kafka Streams do it, so that topics stay co-partitioned.
    #[default]
    Murmur2,
    /// librdkafka's own default.
    Crc32,
    /// As Sarama does it.
    Fnv1a,
}

impl Partitioner {
    pub fn partition(self, key: &[u8], partitions: i32) -> i32 {
        let hash = match self {
            Self::Murmur2 => murmur2(key) & 0x7FFF_FFFF,
            Self::Crc32 => crc_fast::crc32_iso_hdlc(key),
            Self::Fnv1a => fnv1a(key).cast_signed().unsigned_abs(),
        };
        (hash % partitions.cast_unsigned()).cast_signed()
    }
}

fn murmur2(key: &[u8]) -> u32 {
    const SEED: u32 = 0x9747_B28C;
    const MIX: u32 = 0x5BD1_E995;
    let (words, tail) = key.as_chunks();
    let mut hash = SEED ^ key.len() as u32;
    for word in words {
        let word = u32::from_le_bytes(*word).wrapping_mul(MIX);
        hash = hash.wrapping_mul(MIX) ^ (word ^ (word >> 24)).wrapping_mul(MIX);
    }
    if !tail.is_empty() {
        let tail = tail.iter().rev().fold(0, |word, &byte| word << 8 | u32::from(byte));
        hash = (hash ^ tail).wrapping_mul(MIX);
    }
    hash = (hash ^ (hash >> 13)).wrapping_mul(MIX);
    hash ^ (hash >> 15)
}

fn fnv1a(key: &[u8]) -> u32 {
    key.iter().fold(0x811C_9DC5, |hash, &byte| (hash ^ u32::from(byte)).wrapping_mul(0x0100_0193))
}
