//! A hash table of keys of one fixed size.

use std::hash::{BuildHasher, Hash};

use arrow::array::{Array, Int64Array};
use arrow::buffer::NullBuffer;
use foldhash::quality::RandomState;

use super::buckets::Buckets;
use super::prefetch::prefetch;

/// Rows that are guessed together. What is fetched for them fits in the CPU's first cache.
pub(super) const GUESSED_ROWS: usize = 128;

pub(super) struct NumberedKeys<K> {
    /// Places in `keys`. The null key is not in here.
    buckets: Buckets,
    pub keys: Vec<K>,
    null: Option<usize>,
    pub hasher: RandomState,
}

impl<K> Default for NumberedKeys<K> {
    fn default() -> Self {
        Self { buckets: Buckets::new(0), keys: Vec::new(), null: None, hasher: RandomState::default() }
    }
}

impl<K: Copy + Default + Eq + Hash> NumberedKeys<K> {
    #[inline]
    pub fn find(&self, hash: u64, is_wanted: impl Fn(K) -> bool) -> Option<usize> {
        self.buckets.find(hash, |number| is_wanted(self.keys[number]))
    }

    /// Adds to `guesses` a number for each of at most [`GUESSED_ROWS`] hashes. It may be another key's or nobody's, but
    /// is not the null key's.
    ///
    /// A look-up reads a bucket and then a key, and other work pushes both out of the cache. So all the buckets are
    /// sent for before any is read, and then all the keys.
    #[inline]
    pub fn guess(&self, hashes: impl Iterator<Item = u64>, guesses: &mut Vec<usize>) {
        let (mut held, mut rows) = ([0; GUESSED_ROWS], 0);
        for (held, hash) in held.iter_mut().zip(hashes) {
            self.buckets.prefetch(hash);
            (*held, rows) = (hash, rows + 1);
        }
        let first = guesses.len();
        guesses.resize(first + rows, 0);
        self.guess_each(&held[..rows], &mut guesses[first..]);
    }

    #[inline(never)]
    fn guess_each(&self, hashes: &[u64], guesses: &mut [usize]) {
        for (&hash, guess) in hashes.iter().zip(&mut *guesses) {
            *guess = self.buckets.guess(hash);
            prefetch(self.keys.as_ptr().wrapping_add(*guess));
        }
        // A number that is not given yet may go to the null key, before the row of this guess is reached.
        let (null, given) = (self.null.unwrap_or(usize::MAX), self.keys.len());
        for guess in guesses {
            *guess = if (*guess == null) | (*guess >= given) { usize::MAX } else { *guess };
        }
    }

    /// `hash_of` hashes any key that is held.
    #[inline(never)]
    pub fn add(&mut self, key: K, hash: u64, hash_of: impl Fn(&RandomState, K) -> u64) -> usize {
        let number = self.keys.len();
        if number >= self.buckets.room() {
            self.grow(hash_of);
        }
        self.buckets.insert(hash, number);
        self.keys.push(key);
        number
    }

    /// Keys go back in the order of their numbers, so the commonest, which tend to come first, get their own buckets.
    fn grow(&mut self, hash_of: impl Fn(&RandomState, K) -> u64) {
        self.buckets = Buckets::new(self.keys.len() + 1);
        let mut hashes = Vec::with_capacity(GUESSED_ROWS);
        for (first, keys) in (0..).step_by(GUESSED_ROWS).zip(self.keys.chunks(GUESSED_ROWS)) {
            hashes.extend(keys.iter().map(|&key| hash_of(&self.hasher, key)));
            hashes.iter().for_each(|&hash| self.buckets.prefetch(hash));
            for (number, hash) in (first..).zip(hashes.drain(..)).filter(|&(number, _)| Some(number) != self.null) {
                self.buckets.insert(hash, number);
            }
        }
    }

    pub fn null_number(&mut self) -> usize {
        *self.null.get_or_insert_with(|| {
            self.keys.push(K::default());
            self.keys.len() - 1
        })
    }

    #[inline]
    pub fn number_of(&mut self, key: K) -> usize {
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
        self.buckets.bytes() + self.keys.capacity() * size_of::<K>()
    }
}

impl NumberedKeys<i64> {
    /// Adds each row's number to `groups`.
    pub fn intern(&mut self, column: &Int64Array, groups: &mut Vec<usize>) {
        for (first, keys) in (0..).step_by(GUESSED_ROWS).zip(column.values().chunks(GUESSED_ROWS)) {
            let guessed = groups.len();
            self.guess(keys.iter().map(|key| self.hasher.hash_one(key)), groups);
            for (row, (&key, group)) in keys.iter().zip(&mut groups[guessed..]).enumerate() {
                if column.is_null(first + row) {
                    *group = self.null_number();
                } else if self.keys.get(*group) != Some(&key) {
                    *group = self.number_of(key);
                }
            }
        }
    }
}
