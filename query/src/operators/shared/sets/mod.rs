//! Rows that arrive and leave, in an ordered multiset for each key. Joins, top-N, OVER, `min`, `max` and DISTINCT
//! aggregates are built on these.
//!
//! The log has each change as it came, with its number of copies. Those add up in any order.

mod codec;
mod keyed;
mod multiset;
mod plan;
mod writer;

pub(crate) use self::codec::{Mark, RowCodec};
pub(crate) use self::keyed::{Change, KeyedSets, SetsSpec, netted, repeated_places};
pub(crate) use self::multiset::{Multiset, Row};
pub(crate) use self::plan::{SortedRows, bucket_key};
pub(crate) use self::writer::{Buckets, ChangeWriter};
