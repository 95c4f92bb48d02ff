//! What a change does to its key.
//!
//! With a deferred primary key, `UPDATE t SET id = id + 1` moves a row onto a key that another has yet to leave. That
//! key sees a create and then a delete, and the delete is of the older row. PostgreSQL's positions tell this from a
//! repeat: no repeat is later in the log than the row that it meets.

use crate::operators::shared::row_buffer::NO_ROW;

/// In place of a position, a transaction or a time.
pub(super) const NONE: i64 = i64::MIN;

#[derive(Clone, Copy)]
pub(super) struct Entry {
    /// The number of the last row, even if it has been deleted.
    pub row: u32,
    pub is_deleted: bool,
    pub position: i64,
    /// The transaction in which the row took the place of another, whose delete is still to come.
    pub displaced_in: i64,
    /// The position of that delete, so that its repeats and its tombstone spare the row too.
    pub spared_at: i64,
    /// An update of the key has had a placeholder. The entry then outlives its row, to tell a repeat of that update.
    pub had_placeholder: bool,
}

#[derive(Clone, Copy)]
pub(super) struct Event {
    pub is_delete: bool,
    pub is_create: bool,
    pub position: i64,
    pub transaction: i64,
}

impl Entry {
    pub const ABSENT: Self = Self {
        row: NO_ROW,
        is_deleted: true,
        position: NONE,
        displaced_in: NONE,
        spared_at: NONE,
        had_placeholder: false,
    };

    pub fn lasts(&self) -> bool {
        !self.is_deleted || self.had_placeholder
    }

    pub fn live_row(&self) -> Option<u32> {
        (!self.is_deleted).then_some(self.row)
    }

    /// `row` is the number of the event's own. Gives false if the key's row stays as it is.
    #[inline]
    pub fn apply(&mut self, event: Event, row: u32) -> bool {
        let Event { position, transaction, .. } = event;
        let meets_known_row = !self.is_deleted && self.position != NONE;
        if !event.is_delete {
            let displaces = event.is_create && meets_known_row && position > self.position;
            *self = match event.is_create && meets_known_row && position == self.position {
                true => Self { row, ..*self },
                false => {
                    let displaced_in = if displaces { transaction } else { NONE };
                    Self { row, is_deleted: false, position, displaced_in, spared_at: NONE, ..*self }
                }
            };
            return true;
        }
        if transaction != NONE && self.displaced_in == transaction {
            (self.displaced_in, self.spared_at) = (NONE, position);
        }
        if self.is_deleted || (self.spared_at != NONE && [NONE, self.spared_at].contains(&position)) {
            return false;
        }
        *self = Self { row, had_placeholder: self.had_placeholder, ..Self::ABSENT };
        true
    }
}
