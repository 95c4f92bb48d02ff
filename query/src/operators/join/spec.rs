//! A planned join, and the columns of its parcels and logs.

use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::datatypes::{Field, SchemaRef};
use datafusion::physical_expr::PhysicalExpr;

use crate::batch::holds;
use crate::error::{SqlResult, cause, may_be_a_row};
use crate::operators::interface::{KeyedLayout, Leading, OperatorClock, OutputLayout, Port};

/// Sides are numbered as their ports are.
pub(super) const LEFT: usize = 0;
pub(super) const RIGHT: usize = 1;

/// The time by which the other side's rows expire.
pub(super) const TIME: Leading = Leading::Time("time");
/// The latest time of the other side that the row can match, or the batch time of its arrival if there is none.
pub(super) const EXPIRY: Leading = Leading::Time("expiry");
/// In a parcel: see [`ties`](crate::operators::shared::ties).
pub(super) const RANK: Leading = Leading::Number("rank");
/// In a parcel: the row has a null where it would need a value to match.
pub(super) const CANNOT_MATCH: Leading = Leading::Flag("cannot_match");
pub(super) const PARCEL: [Leading; 4] = [RANK, TIME, EXPIRY, CANNOT_MATCH];

/// In a log of rows. It comes after the row's id, which orders the rows of one key and time.
pub(super) const HAS_MATCHED: Leading = Leading::Flag("has_matched");
/// By side. These logs have the rows as they arrived.
pub(super) static ROWS: [[Leading; 4]; 2] = [
    [Leading::Number("left_row"), TIME, EXPIRY, HAS_MATCHED],
    [Leading::Number("right_row"), TIME, EXPIRY, HAS_MATCHED],
];
/// By side. These logs name the rows that found their first match in a later batch.
pub(super) static MATCHES: [[Leading; 3]; 2] =
    [[Leading::Number("left_match"), TIME, EXPIRY], [Leading::Number("right_match"), TIME, EXPIRY]];

#[derive(Debug)]
pub(super) struct JoinSpec {
    /// Named by their meanings, and in that order.
    pub keys: Vec<Field>,
    /// For each key, whether it is compared by IS NOT DISTINCT FROM.
    pub nulls_match: Vec<bool>,
    pub sides: [SideSpec; 2],
    /// An input has the time, the keys, the side's values, and then the column that its expiry is made from. That of a
    /// change source is weighted.
    pub ports: [Port; 2],
    /// The rows of each side, then the matches of each.
    pub logs: [KeyedLayout; 4],
    /// False if only one side's rows come out, each at most once.
    pub gives_pairs: bool,
    /// What ON has besides keys and bounds, unless the join is an inner one, which leaves that to a filter.
    pub rest: Option<PairFilter>,
    /// From the values of the left side, those of the right, and whether the row has a match.
    pub output: OutputLayout,
}

#[derive(Debug)]
pub(super) struct SideSpec {
    /// The columns that are kept, named by their meanings and in that order.
    pub values: Vec<Field>,
    /// The rows are the versions of a change source, and one with an odd id ends the version before it.
    pub has_deletes: bool,
    pub retention: Retention,
    /// Added to the input's last column, to give the expiry.
    pub expiry_offset: i64,
    /// The input's time has no meaning, and rows take their expiry for it.
    pub has_no_time: bool,
    /// A row is late if its time trails the watermark by more. Absent if the other side keeps all that it could match.
    pub late_delay: Option<i64>,
    /// A row comes out alone once it is certain to have no match.
    pub gives_unmatched: bool,
    /// A row comes out alone at its first match.
    pub gives_matched: bool,
}

#[derive(Clone, Copy, Debug)]
pub(super) enum Retention {
    /// Until the watermark, less `delay`, passes the row's expiry.
    Bounded { delay: i64, expires_in_order: bool },
    /// For this long in batch time, or for good.
    Unbounded { ttl: Option<i64> },
    /// Until the watermark, less `delay`, passes a later row of the key.
    Versions { delay: i64 },
}

/// A condition on some values of both sides.
#[derive(Debug)]
pub(super) struct PairFilter {
    pub predicate: Arc<dyn PhysicalExpr>,
    pub schema: SchemaRef,
    /// For each column of `schema`, its side and its place among that side's values.
    pub columns: Vec<(usize, usize)>,
}

impl PairFilter {
    /// For each of `pairs`, whether the predicate holds. One on which it fails does not match, and is shown to `reject`
    /// with the reason.
    pub fn test(
        &self,
        pairs: &RecordBatch,
        mut reject: impl FnMut(usize, &str) -> SqlResult<()>,
    ) -> SqlResult<Vec<bool>> {
        let (mut passes, mut ranges) = (Vec::with_capacity(pairs.num_rows()), vec![(0, pairs.num_rows())]);
        while let Some((from, length)) = ranges.pop().filter(|&(_, length)| length > 0) {
            match holds(&self.predicate, &pairs.slice(from, length)) {
                Ok(holds) => passes.extend(holds.iter().map(|holds| holds == Some(true))),
                Err(error) if !may_be_a_row(&error) => return Err(error),
                Err(error) if length == 1 => {
                    reject(from, &cause(&error))?;
                    passes.push(false);
                }
                Err(_) => ranges.extend([(from + length / 2, length - length / 2), (from, length / 2)]),
            }
        }
        Ok(passes)
    }
}

impl JoinSpec {
    pub fn sides_by_name(&self) -> [(&str, &KeyedLayout); 2] {
        [("left", &self.logs[LEFT]), ("right", &self.logs[RIGHT])]
    }

    pub fn is_as_of(&self) -> bool {
        matches!(self.sides[RIGHT].retention, Retention::Versions { .. })
    }
}

impl SideSpec {
    pub fn tracks_matches(&self) -> bool {
        self.gives_unmatched || self.gives_matched
    }

    /// Whether, of two rows, the later never expires first.
    pub fn expires_in_order(&self) -> bool {
        self.has_no_time || matches!(self.retention, Retention::Bounded { expires_in_order: true, .. })
    }
}

impl Retention {
    /// The expiry before which rows had ended when the batch began, and that before which they have once it is done.
    pub fn horizons(self, clock: OperatorClock) -> (i64, i64) {
        match self {
            Self::Bounded { delay, .. } | Self::Versions { delay } => {
                let OperatorClock { closed, watermark, .. } = clock.delayed(delay);
                (closed, watermark)
            }
            Self::Unbounded { ttl } => {
                let horizon = ttl.map_or(i64::MIN, |ttl| clock.now.saturating_sub(ttl - 1));
                (horizon, horizon)
            }
        }
    }
}
