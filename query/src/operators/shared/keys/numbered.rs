//! A hash table of keys of one fixed size.

use std::hash::BuildHasher;
use std::hint::black_box;

use arrow::buffer::NullBuffer;
use hashbrown::{DefaultHashBuilder, HashTable};

const CACHE_LINE: usize = 64;

#[derive(Default)]
pub(super) struct NumberedKeys<K> {
    /// Places in `keys`. The null key is not in here.
    buckets: HashTable<u32>,
    pub keys: Vec<K>,
    null: Option<usize>,
    pub hasher: DefaultHashBuilder,
}

impl<K: Copy + Default + Eq + std::hash::Hash> NumberedKeys<K> {
    #[inline]
    pub fn find(&self, hash: u64, is_wanted: impl Fn(K) -> bool) -> Option<usize> {
        self.buckets.find(hash, |&place| is_wanted(self.keys[place as usize])).map(|&place| place as usize)
    }

    /// The number of a key that may have this hash, found without reading any key.
    #[inline]
    pub fn guess(&self, hash: u64) -> Option<usize> {
        self.buckets.find(hash, |_| true).map(|&place| place as usize)
    }

    /// `hash_of` hashes any key that is held.
    #[inline(never)]
    pub fn add(&mut self, key: K, hash: u64, hash_of: impl Fn(&DefaultHashBuilder, K) -> u64) -> usize {
        let Self { buckets, keys, hasher, .. } = self;
        let place = u32::try_from(keys.len()).expect("a lane holds fewer than 2^32 keys");
        buckets.insert_unique(hash, place, |&other| hash_of(hasher, keys[other as usize]));
        keys.push(key);
        place as usize
    }

    /// As [`warm`].
    pub fn warm(&self, lookups: usize) {
        if is_worth_warming(self.keys.len(), lookups) {
            black_box(self.buckets.iter().fold(0, |all, place| all ^ place));
            warm(&self.keys, lookups);
        }
    }

    pub fn null_number(&mut self) -> usize {
        *self.null.get_or_insert_with(|| {
            self.keys.push(K::default());
            self.keys.len() - 1
        })
    }

    #[inline]
    pub fn number_of(&mut self, key: Option<K>) -> usize {
        let Some(key) = key else { return self.null_number() };
        let hash = self.hasher.hash_one(key);
        self.find(hash, |held| held == key).unwrap_or_else(|| self.add(key, hash, |hasher, key| hasher.hash_one(key)))
    }

    pub fn key(&self, number: usize) -> Option<K> {
        (self.null != Some(number)).then(|| self.keys[number])
    }

    pub fn nulls(&self) -> Option<NullBuffer> {
        self.null.map(|null| (0..self.keys.len()).map(|number| number != null).collect())
    }

    pub fn bytes(&self) -> usize {
        self.buckets.allocation_size() + self.keys.capacity() * size_of::<K>()
    }
}

/// Brings a table that `lookups` are about to touch all over back into the CPU's cache, from which decoding and the
/// other outputs push it between chunks. Reading in order costs a fraction of missing at random.
pub(super) fn warm<T: Copy>(table: &[T], lookups: usize) {
    if is_worth_warming(table.len(), lookups) {
        table.iter().step_by(CACHE_LINE / size_of::<T>()).for_each(|&entry| _ = black_box(entry));
    }
}

fn is_worth_warming(entries: usize, lookups: usize) -> bool {
    entries <= 4 * lookups
}
