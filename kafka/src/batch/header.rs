//! The 61 bytes that lead a record batch.

use tranche_common::{Error, Offset, Result};

use super::error::damaged;
use crate::metadata::present;

pub(crate) const HEADER_BYTES: usize = 61;
/// The length counts what follows it, and the checksum covers what follows it.
pub(crate) const AFTER_LENGTH: usize = 12;
pub(crate) const AFTER_CHECKSUM: usize = 21;
const MAGIC_AT: usize = 16;

#[derive(Clone, Copy, Debug)]
pub(super) struct BatchHeader {
    /// The size of the whole batch.
    pub bytes: usize,
    pub base_offset: Offset,
    /// Where the next batch may start. Compaction leaves this offset as it was, even if it removes the last records.
    pub next_offset: Offset,
    pub leader_epoch: Option<i32>,
    pub base_timestamp: i64,
    pub max_timestamp: i64,
    pub producer_id: i64,
    pub count: u32,
    checksum: u32,
    attributes: u16,
}

impl BatchHeader {
    /// Gives `None` unless `bytes` start with a whole batch: a broker cuts the last one at the fetch's size.
    pub fn read(bytes: &[u8]) -> Result<Option<Self>> {
        if bytes.len() <= MAGIC_AT {
            return Ok(None);
        }
        let base_offset = Offset(i64::from_be_bytes(field(bytes, 0)));
        match bytes[MAGIC_AT] {
            2 => {}
            0 | 1 => {
                return Err(Error::fatal(format!(
                    "the records at offset {base_offset} are in a format from before Kafka 0.11"
                ))
                .remedy("set reader = \"rdkafka\" in [schedule]"));
            }
            other => return Err(damaged(base_offset, format_args!("its format is {other}"))),
        }
        let length = usize::try_from(i32::from_be_bytes(field(bytes, 8))).unwrap_or(0) + AFTER_LENGTH;
        if length < HEADER_BYTES {
            return Err(damaged(base_offset, "it is shorter than its header"));
        }
        if length > bytes.len() {
            return Ok(None);
        }
        let last_delta = present(i32::from_be_bytes(field(bytes, 23)));
        let next_offset = last_delta.and_then(|delta| present(base_offset.0)?.checked_add(i64::from(delta) + 1));
        Ok(Some(Self {
            bytes: length,
            base_offset,
            next_offset: Offset(next_offset.ok_or_else(|| damaged(base_offset, "its offsets are out of range"))?),
            leader_epoch: present(i32::from_be_bytes(field(bytes, 12))),
            checksum: u32::from_be_bytes(field(bytes, 17)),
            attributes: u16::from_be_bytes(field(bytes, 21)),
            base_timestamp: i64::from_be_bytes(field(bytes, 27)),
            max_timestamp: i64::from_be_bytes(field(bytes, 35)),
            producer_id: i64::from_be_bytes(field(bytes, 43)),
            count: u32::from_be_bytes(field(bytes, 57)),
        }))
    }

    /// `bytes` start with the batch that this header was read from.
    pub fn verify(&self, bytes: &[u8]) -> Result<()> {
        if crc_fast::crc32_iscsi(&bytes[AFTER_CHECKSUM..self.bytes]) == self.checksum {
            Ok(())
        } else {
            Err(damaged(self.base_offset, "its checksum does not match"))
        }
    }

    pub fn codec(&self) -> u8 {
        (self.attributes & 0x07) as u8
    }

    pub fn is_log_append_time(&self) -> bool {
        self.attributes & 0x08 != 0
    }

    pub fn is_transactional(&self) -> bool {
        self.attributes & 0x10 != 0
    }

    pub fn is_control(&self) -> bool {
        self.attributes & 0x20 != 0
    }
}

fn field<const N: usize>(bytes: &[u8], at: usize) -> [u8; N] {
    *bytes[at..].first_chunk().expect("the length was checked")
}
