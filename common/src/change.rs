//! The columns that say how a row changes.
//!
//! A change source's decoder gives some of them after the row's own, and SQL does not see those.

/// In a changelog: 1 adds the row, and -1 takes it back.
pub const DIFF: &str = "_diff";
/// In the rows for a sink with a key: the row's key leaves.
pub const DELETE: &str = "_delete";

/// The record ends the row of its key.
pub const IS_DELETE: &str = "change is a delete";
/// The database inserted the row, or moved it to this key.
pub const IS_CREATE: &str = "change is a create";
/// The bytes of the Kafka key, where those identify the row.
pub const KAFKA_KEY: &str = "change's key";
pub const OFFSET: &str = "change's offset";
/// When a delete takes effect.
pub const TIME: &str = "change's time";
/// The place in PostgreSQL's log. Null for a tombstone, and for other databases.
pub const POSITION: &str = "change's position";
pub const TRANSACTION: &str = "change's transaction";

/// In the signature of state that takes rows back, before a hash of the query.
pub const EDITION: &str = "for edition";

/// Whether a column of a change source is hidden from SQL.
pub fn is_hidden(name: &str) -> bool {
    [DIFF, IS_DELETE, IS_CREATE, KAFKA_KEY, OFFSET, TIME, POSITION, TRANSACTION].contains(&name)
}
