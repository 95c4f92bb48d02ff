//! A Bloom filter of the key hashes in one block. State files hold these, so it never changes.
//!
//! It is a row of little-endian 64-bit words. A hash sets four bits of one word. The hashes of a block share their high
//! bits, so the low 24 choose the bits, and the next 16 the word.

/// About 2% of the keys that a block lacks get through.
const KEYS_IN_A_WORD: usize = 6;
const WORD_BYTES: usize = 8;

pub(super) fn filter_of(hashes: &[u64]) -> Vec<u8> {
    let mut words = vec![0u64; hashes.len().div_ceil(KEYS_IN_A_WORD)];
    for &hash in hashes {
        let (word, bits) = place(hash, words.len());
        words[word] |= bits;
    }
    words.into_iter().flat_map(u64::to_le_bytes).collect()
}

pub(super) fn may_hold(filter: &[u8], hash: u64) -> bool {
    let (words, _) = filter.as_chunks::<WORD_BYTES>();
    let (word, bits) = place(hash, words.len());
    words.get(word).is_none_or(|&word| u64::from_le_bytes(word) & bits == bits)
}

fn place(hash: u64, words: usize) -> (usize, u64) {
    let bits = [0, 6, 12, 18].into_iter().fold(0, |bits, shift| bits | 1 << (hash >> shift & 63));
    ((usize::from((hash >> 24) as u16) * words) >> 16, bits)
}

#[cfg(test)]
mod tests;
