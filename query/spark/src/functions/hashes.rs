//! Digests, and the hash by which Spark partitions rows.

use arrow::datatypes::DataType;
use datafusion::functions::crypto;
use datafusion_spark::function::hash;

use super::{Function, custom, lenient, library};
use crate::lower::kernel::Body;
use crate::lower::types::{DAYS, type_name};
use crate::lower::value::Value;

pub(super) const FUNCTIONS: &[Function] = &[
    library("crc32", "bytes BINARY -> BIGINT", "The checksum", hash::crc32),
    library("md5", "bytes BINARY -> STRING", "The MD5 digest, in hex", crypto::md5),
    library("sha1 sha", "bytes BINARY -> STRING", "The SHA-1 digest, in hex", hash::sha1),
    library(
        "sha2",
        "bytes BINARY, bits INT -> STRING",
        "A SHA-2 digest of 224, 256, 384 or 512 bits, in hex",
        hash::sha2,
    ),
    custom("xxhash64", "value ANY, more ANY... -> BIGINT", "xxHash with the seed 42", |call| {
        // The library hashes these otherwise than Spark.
        let is_long = |digits: &str| digits.split(',').next().and_then(|of| of.parse().ok()) > Some(18);
        let differs = |name: String| {
            name.contains("interval") || name.contains("time(") || name.split("decimal(").skip(1).any(is_long)
        };
        match call.args.iter().any(|value| differs(type_name(&value.of))) {
            true => Err(call.misused()),
            false => call.kernel(DataType::Int64, Body::Library(hash::xxhash64)),
        }
    }),
    lenient("hash", "value ANY, more ANY... -> INT", "Murmur3 with the seed 42", |row| {
        Ok((row.all().zip(row.types).fold(42, |seed, (value, of)| hashed(value, of, seed)) as i32).into())
    }),
];

fn hashed(value: &Value, of: &DataType, seed: u32) -> u32 {
    match (value, of) {
        (Value::Null, _) => seed,
        (&Value::Bool(flag), _) => murmur3(&i32::from(flag).to_le_bytes(), seed),
        (&Value::Float(number), _) => match (if number.is_nan() { f64::NAN } else { number + 0.0 }, of) {
            (number, DataType::Float32) => murmur3(&(number as f32).to_le_bytes(), seed),
            (number, _) => murmur3(&number.to_le_bytes(), seed),
        },
        (Value::Decimal(digits), DataType::Decimal128(19.., _)) => {
            // Java's bytes of a BigInteger: the fewest that have its sign.
            let sign_bits = digits.leading_zeros().max(digits.leading_ones());
            murmur3(&digits.to_be_bytes()[(sign_bits as usize - 1) / 8..], seed)
        }
        (Value::Int(micros), DataType::Time64(_)) => murmur3(&(micros * 1000).to_le_bytes(), seed),
        (&Value::Int(number), _) if *of != DAYS && of.primitive_width() < Some(8) => {
            murmur3(&(number as i32).to_le_bytes(), seed)
        }
        (Value::Int(_) | Value::Decimal(_), _) => murmur3(&(value.unscaled() as i64).to_le_bytes(), seed),
        (Value::List(members), DataType::Struct(types)) => {
            members.iter().zip(types).fold(seed, |seed, (member, of)| hashed(member, of.data_type(), seed))
        }
        (Value::List(items), DataType::List(item) | DataType::Map(item, _)) => {
            items.iter().fold(seed, |seed, value| hashed(value, item.data_type(), seed))
        }
        _ => murmur3(value.bytes(), seed),
    }
}

/// Unlike the standard one, Spark's takes each byte of the tail as a block, with its sign.
fn murmur3(bytes: &[u8], seed: u32) -> u32 {
    let (blocks, tail) = bytes.as_chunks::<4>();
    let blocks =
        blocks.iter().map(|block| u32::from_le_bytes(*block)).chain(tail.iter().map(|&byte| byte as i8 as u32));
    let mixed = blocks.fold(seed, |hash, block| {
        let block = block.wrapping_mul(0xcc9e_2d51).rotate_left(15).wrapping_mul(0x1b87_3593);
        (hash ^ block).rotate_left(13).wrapping_mul(5).wrapping_add(0xe654_6b64)
    });
    let hash = mixed ^ bytes.len() as u32;
    let hash = (hash ^ (hash >> 16)).wrapping_mul(0x85eb_ca6b);
    let hash = (hash ^ (hash >> 13)).wrapping_mul(0xc2b2_ae35);
    hash ^ (hash >> 16)
}
