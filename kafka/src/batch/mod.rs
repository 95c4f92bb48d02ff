//! Kafka's record batches, as a fetch returns them. Damaged bytes give an error, never a panic or a large allocation.

mod codec;
mod error;
mod header;
mod lz4_frame;
mod records;
mod segment;
#[cfg(test)]
mod tests;

pub(crate) use self::codec::Decompressor;
pub(crate) use self::error::CORRUPT_LOG;
pub(crate) use self::header::{AFTER_CHECKSUM, AFTER_LENGTH, HEADER_BYTES};
pub(crate) use self::segment::{AbortedTransaction, Extent, Segment};
