//! The text by which state is matched to a query, and by which its keys and aggregates are ordered, and so sharded.
//!
//! Checkpoints hold this text, so its form never changes, and no library writes any of it.

mod expression;
mod literal;
mod text;
mod types;

pub(crate) use self::expression::{as_written, meaning_of};
pub(crate) use self::text::{Meaning, checked_length};
pub(crate) use self::types::type_name;
