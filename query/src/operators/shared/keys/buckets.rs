//! Finds the numbers of keys by their hashes. It holds no keys.
//!
//! A library's table does not say where a bucket lies, so it cannot be fetched into the CPU's cache ahead of its row.

use super::prefetch::prefetch;

const SLOTS: usize = 8;

/// Filled from the first slot. The low bits of a slot hold a key's number plus 1, and the rest are a *tag* from its
/// hash. An empty slot is 0.
#[derive(Clone, Copy, Default)]
#[repr(align(32))]
struct Bucket([u32; SLOTS]);

/// A key whose bucket is full goes to the next.
pub(super) struct Buckets {
    /// A power of two of them.
    buckets: Vec<Bucket>,
    /// The bits of a slot that hold a number.
    number_bits: u32,
}

impl Buckets {
    /// With room for the numbers below `numbers`.
    pub fn new(numbers: usize) -> Self {
        let slots = (numbers * 8).div_ceil(7).next_power_of_two().max(SLOTS);
        let number_bits = u32::try_from(slots - 1).expect("a lane holds fewer than 2^32 keys");
        Self { buckets: vec![Bucket::default(); slots / SLOTS], number_bits }
    }

    /// Seven eighths of the slots, so that every search comes to an empty one.
    pub fn room(&self) -> usize {
        self.buckets.len() * SLOTS / 8 * 7
    }

    pub fn bytes(&self) -> usize {
        self.buckets.len() * size_of::<Bucket>()
    }

    #[inline]
    pub fn prefetch(&self, hash: u64) {
        prefetch(self.buckets.as_ptr().wrapping_add(self.place(hash as usize)));
    }

    /// Nearly always the number that was inserted with `hash`, but it may be any. It takes no branch to mispredict.
    #[inline]
    pub fn guess(&self, hash: u64) -> usize {
        let (Bucket(slots), tag) = (&self.buckets[self.place(hash as usize)], self.tag(hash));
        self.number(slots.iter().fold(0, |all, &slot| all | if slot & !self.number_bits == tag { slot } else { 0 }))
    }

    #[inline]
    pub fn find(&self, hash: u64, is_wanted: impl Fn(usize) -> bool) -> Option<usize> {
        let (mut place, tag) = (self.place(hash as usize), self.tag(hash));
        loop {
            let Bucket(slots) = &self.buckets[place];
            for &slot in slots {
                if slot & !self.number_bits == tag && slot != 0 && is_wanted(self.number(slot)) {
                    return Some(self.number(slot));
                }
            }
            if slots[SLOTS - 1] == 0 {
                return None;
            }
            place = self.place(place + 1);
        }
    }

    /// `number` is below [`Self::room`].
    #[inline]
    pub fn insert(&mut self, hash: u64, number: usize) {
        let (mut place, slot) = (self.place(hash as usize), self.tag(hash) | (number as u32 + 1));
        while self.buckets[place].0[SLOTS - 1] != 0 {
            place = self.place(place + 1);
        }
        let Bucket(slots) = &mut self.buckets[place];
        slots[slots.iter().map(|&slot| u32::from(slot != 0)).sum::<u32>() as usize] = slot;
    }

    #[inline]
    fn place(&self, any: usize) -> usize {
        any & (self.buckets.len() - 1)
    }

    #[inline]
    fn tag(&self, hash: u64) -> u32 {
        (hash >> 32) as u32 & !self.number_bits
    }

    #[inline]
    fn number(&self, slot: u32) -> usize {
        ((slot & self.number_bits) as usize).wrapping_sub(1)
    }
}
