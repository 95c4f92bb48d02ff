//! The rows that a function sees. A *position* is a row's number among all that its key has had, from 0.

use std::ops::Range;

use datafusion::common::ScalarValue;
use datafusion::logical_expr::{WindowFrame, WindowFrameBound, WindowFrameUnits};

use crate::error::{SqlResult, refusal};
use crate::sql::constants::micros_of;

#[derive(Clone, Copy, Debug)]
pub(super) struct Frame {
    /// Distances are microseconds, and not rows.
    pub is_range: bool,
    /// How far before the current row the frame starts. Absent if it starts with the key's first row.
    pub start: Option<i64>,
    /// How far before the current row it ends.
    pub end: i64,
}

/// Where a row stands among those of its key.
pub(super) struct Standing {
    pub position: i64,
    pub time: i64,
    /// The positions of the rows that ORDER BY does not tell from it.
    pub peers: Range<i64>,
    /// How many sets of peers the key has had, its own included.
    pub peer_groups: i64,
}

impl Frame {
    pub fn of(written: &WindowFrame) -> SqlResult<Self> {
        if written.units == WindowFrameUnits::Groups {
            return Err(refusal("groups", "a frame of GROUPS cannot run on a stream", "use ROWS or RANGE"));
        }
        let is_range = written.units == WindowFrameUnits::Range;
        let (start, end) = (distance(&written.start_bound, is_range)?, distance(&written.end_bound, is_range)?);
        match (start, end) {
            (None, Some(end @ 0)) | (Some(_), Some(end)) => Ok(Self { is_range, start, end }),
            _ => Err(refusal(
                "preceding",
                "on a stream, a frame that starts with UNBOUNDED PRECEDING must end at the CURRENT ROW",
                "end it there, and take lag() of the result in an outer query",
            )),
        }
    }

    /// `first_from` gives the position of the key's first row at or after a time.
    pub fn positions(self, row: &Standing, first_from: impl Fn(i64) -> i64) -> Range<i64> {
        let end = match (self.is_range, self.end) {
            (true, 0) => row.peers.end,
            (true, span) => first_from(row.time.saturating_sub(span - 1)),
            (false, rows) => (row.position + 1).saturating_sub(rows).max(0),
        };
        let start = match (self.is_range, self.start) {
            (_, None) => 0,
            (true, Some(0)) => row.peers.start,
            (true, Some(span)) => first_from(row.time.saturating_sub(span)),
            (false, Some(rows)) => row.position.saturating_sub(rows).max(0),
        };
        start.min(end)..end
    }
}

/// Absent for UNBOUNDED PRECEDING.
fn distance(bound: &WindowFrameBound, is_range: bool) -> SqlResult<Option<i64>> {
    let distance = match bound {
        WindowFrameBound::CurrentRow => Some(0),
        WindowFrameBound::Preceding(distance) if distance.is_null() => return Ok(None),
        WindowFrameBound::Preceding(span) if is_range => micros_of(span),
        &WindowFrameBound::Preceding(ScalarValue::UInt64(Some(rows))) => i64::try_from(rows).ok(),
        WindowFrameBound::Preceding(_) => None,
        WindowFrameBound::Following(_) => {
            let reason = "a frame cannot reach past the current row of a stream, since those rows may never come";
            let remedy = "end it at the CURRENT ROW; to look ahead by a time, join the stream to itself with a bound";
            return Err(refusal("following", reason, remedy));
        }
    };
    let reason = "a frame needs a number of rows, or an INTERVAL of whole microseconds without months";
    let remedy = "write it as in RANGE INTERVAL '30 days' PRECEDING";
    distance.filter(|&distance| distance >= 0).map(Some).ok_or_else(|| refusal("preceding", reason, remedy))
}
