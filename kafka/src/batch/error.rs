//! The error for a damaged record batch.

use tranche_common::{Error, Offset};

pub(crate) const CORRUPT_LOG: &str =
    "if this repeats, the broker's log is corrupt: restore the replica, or step over it with `tranche seek`";

/// A fetch may be damaged on its way, so another attempt is worth making.
pub(super) fn damaged(base_offset: Offset, why: impl std::fmt::Display) -> Error {
    Error::retry(format!("the record batch at offset {base_offset} is damaged: {why}")).remedy(CORRUPT_LOG)
}
