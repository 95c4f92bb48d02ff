//! Kafka's record batches, as a fetch returns them. Damaged bytes give an error, never a panic or a large allocation.

mod codec;
mod header;
mod records;
mod segment;
#[cfg(test)]
mod tests;

use tranche_common::{Error, Offset};

pub(crate) use self::codec::Decompressor;
pub(crate) use self::header::{AFTER_CHECKSUM, AFTER_LENGTH, HEADER_BYTES};
pub(crate) use self::segment::{AbortedTransaction, Extent, Segment};

/// A fetch may be damaged on its way, so another attempt is worth making.
fn damaged(base_offset: Offset, why: impl std::fmt::Display) -> Error {
    Error::retry(format!("the record batch at offset {base_offset} is damaged: {why}")).remedy(
        "if this repeats, the broker's log is corrupt: restore the replica, or step over it with `tranche seek`",
    )
}
