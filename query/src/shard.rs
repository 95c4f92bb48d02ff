//! Which shard a key belongs to. Checkpoints depend on this, so it never changes.
//!
//! A key's hash starts at 0, and each of its values in turn replaces it with XXH3-64 of the value's bytes, seeded with
//! the hash so far. Numbers and times are their little-endian bytes, a boolean is one byte, and text is its UTF-8
//! whichever way Arrow holds it. A struct is its fields; a list or map is its length as 8 bytes, then its items. A null
//! is no bytes, under the complement of the seed. The shard is `hash * shards / 2^64`.

use arrow::array::{Array, ArrayRef, AsArray, RecordBatch};
use arrow::compute::take;
use arrow::datatypes::DataType;
use datafusion::common::not_impl_err;
use tranche_common::{ShardSet, StageId};
use xxhash_rust::xxh3::xxh3_64_with_seed;

use crate::Parcel;
use crate::batch::{BATCH_ROWS, copy_all, copy_out};
use crate::error::SqlResult;

pub(crate) fn shard_of_bytes(key: &[u8], shards: u32) -> u32 {
    shard_of_hash(xxh3_64_with_seed(key, 0), shards)
}

pub(crate) fn shards_of(keys: &[ArrayRef], rows: usize, shards: u32) -> SqlResult<Vec<u32>> {
    Ok(hashes_of(keys, rows)?.into_iter().map(|hash| shard_of_hash(hash, shards)).collect())
}

pub(crate) fn hashes_of(columns: &[ArrayRef], rows: usize) -> SqlResult<Vec<u64>> {
    let mut hashes = vec![0; rows];
    for column in columns {
        mix(column, &mut hashes)?;
    }
    Ok(hashes)
}

pub(crate) fn shard_of_hash(hash: u64, shards: u32) -> u32 {
    ((u128::from(hash) * u128::from(shards)) >> 64) as u32
}

fn mixed(hash: u64, value: Option<&[u8]>) -> u64 {
    value.map_or_else(|| xxh3_64_with_seed(&[], !hash), |bytes| xxh3_64_with_seed(bytes, hash))
}

fn mix_bytes<T: AsRef<[u8]>>(values: impl IntoIterator<Item = Option<T>>, hashes: &mut [u64]) {
    for (hash, value) in hashes.iter_mut().zip(values) {
        *hash = mixed(*hash, value.as_ref().map(AsRef::as_ref));
    }
}

/// With the length known, XXH3 comes down to a few instructions.
fn mix_fixed<const WIDTH: usize>(bytes: &[u8], hashes: &mut [u64]) {
    for (hash, value) in hashes.iter_mut().zip(bytes.as_chunks::<WIDTH>().0) {
        *hash = xxh3_64_with_seed(value, *hash);
    }
}

fn mix(array: &dyn Array, hashes: &mut [u64]) -> SqlResult<()> {
    const { assert!(cfg!(target_endian = "little"), "the shard hash reads Arrow's buffers as little-endian") };
    match array.data_type() {
        DataType::Null => mix_bytes(std::iter::repeat(None::<&[u8]>), hashes),
        DataType::Boolean => mix_bytes(array.as_boolean().iter().map(|flag| Some([u8::from(flag?)])), hashes),
        DataType::Utf8 => mix_bytes(array.as_string::<i32>(), hashes),
        DataType::LargeUtf8 => mix_bytes(array.as_string::<i64>(), hashes),
        DataType::Utf8View => mix_bytes(array.as_string_view(), hashes),
        DataType::Binary => mix_bytes(array.as_binary::<i32>(), hashes),
        DataType::LargeBinary => mix_bytes(array.as_binary::<i64>(), hashes),
        DataType::BinaryView => mix_bytes(array.as_binary_view(), hashes),
        DataType::FixedSizeBinary(_) => mix_bytes(array.as_fixed_size_binary(), hashes),
        DataType::Dictionary(..) => {
            let dictionary = array.as_any_dictionary();
            mix(&take(dictionary.values(), dictionary.keys(), None)?, hashes)?;
        }
        DataType::Struct(_) => {
            let before = hashes.to_vec();
            for field in array.as_struct().columns() {
                mix(field, hashes)?;
            }
            for row in (0..array.len()).filter(|&row| array.is_null(row)) {
                hashes[row] = mixed(before[row], None);
            }
        }
        DataType::List(_) => mix_lists(array.as_list::<i32>().iter(), hashes)?,
        DataType::LargeList(_) => mix_lists(array.as_list::<i64>().iter(), hashes)?,
        DataType::FixedSizeList(..) => mix_lists(array.as_fixed_size_list().iter(), hashes)?,
        DataType::Map(..) => mix_lists(array.as_map().iter(), hashes)?,
        other => {
            let Some(width) = other.primitive_width() else {
                return not_impl_err!("a value of type {other} cannot be a key");
            };
            let data = array.to_data();
            let bytes = &data.buffers()[0][data.offset() * width..][..array.len() * width];
            match width {
                8 if data.null_count() == 0 => mix_fixed::<8>(bytes, hashes),
                4 if data.null_count() == 0 => mix_fixed::<4>(bytes, hashes),
                _ => {
                    let values = bytes.chunks_exact(width).enumerate();
                    mix_bytes(values.map(|(row, bytes)| data.is_valid(row).then_some(bytes)), hashes);
                }
            }
        }
    }
    Ok(())
}

fn mix_lists(lists: impl Iterator<Item = Option<impl Array>>, hashes: &mut [u64]) -> SqlResult<()> {
    for (hash, list) in hashes.iter_mut().zip(lists) {
        let Some(list) = list else {
            *hash = mixed(*hash, None);
            continue;
        };
        *hash = mixed(*hash, Some(&(list.len() as u64).to_le_bytes()));
        for item in 0..list.len() {
            mix(&list.slice(item, 1), std::slice::from_mut(hash))?;
        }
    }
    Ok(())
}

/// Deals rows out to the lanes that own their shards.
#[derive(Default)]
pub(crate) struct Router {
    owners: Vec<Option<usize>>,
    destinations: usize,
    /// Set if one lane owns every shard, so that nothing need be hashed.
    sole_owner: Option<usize>,
}

impl Router {
    /// Deals to those `destinations` that are lanes of `stage`.
    pub fn new(shards: u32, stage: StageId, destinations: &[(StageId, ShardSet)]) -> Self {
        let mut owners = vec![None; shards as usize];
        for (destination, (_, owned)) in destinations.iter().enumerate().filter(|(_, (of, _))| *of == stage) {
            for shard in owned.iter().filter(|shard| shard.0 < shards) {
                owners[shard.0 as usize] = Some(destination);
            }
        }
        let sole_owner = owners[0].filter(|_| owners.iter().all(|owner| *owner == owners[0]));
        Self { owners, destinations: destinations.len(), sole_owner }
    }

    /// `shards` gives each row's shard, out of the number that it is passed.
    pub fn route(
        &self,
        batch: &RecordBatch,
        (channel, sequence): (u32, u32),
        shards: impl FnOnce(u32) -> SqlResult<Vec<u32>>,
        parcels: &mut Vec<Parcel>,
    ) -> SqlResult<()> {
        let mut send = |destination, batches: Vec<RecordBatch>| {
            parcels.extend(batches.into_iter().map(|batch| Parcel { destination, channel, sequence, batch }));
        };
        if let Some(destination) = self.sole_owner {
            send(destination, copy_all(batch, BATCH_ROWS)?);
            return Ok(());
        }
        let mut rows = vec![Vec::new(); self.destinations];
        for (row, shard) in shards(self.owners.len() as u32)?.into_iter().enumerate() {
            if let Some(owner) = self.owners[shard as usize] {
                rows[owner].push(row as u32);
            }
        }
        for (destination, rows) in rows.iter().enumerate() {
            send(destination, copy_out(batch, rows, BATCH_ROWS)?);
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests;
