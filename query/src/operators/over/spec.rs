//! A planned OVER, and the columns of its parcels and logs. A *column* here is a place among the keys and then the
//! values of a kept row.

use std::sync::Arc;

use arrow::compute::SortOptions;
use arrow::datatypes::Field;
use datafusion::physical_expr::PhysicalExpr;

use super::frame::Frame;
use crate::operators::interface::{KeyedLayout, Leading, OutputLayout, Port};
use crate::operators::shared::accumulators::Aggregation;

pub(super) const TIME: Leading = Leading::Time("time");
/// See [`ties`](crate::operators::shared::ties).
pub(super) const RANK: Leading = Leading::Number("rank");
/// In a parcel: the row's time is null.
pub(super) const HAS_NO_TIME: Leading = Leading::Flag("has_no_time");
/// The fields of a [`Summary`](super::partition::Summary).
pub(super) const SUMMARY: [Leading; 4] =
    [Leading::Time("last_time"), Leading::Time("keep_from"), Leading::Number("rows"), Leading::Number("peer_groups")];

/// Places in [`OverSpec::logs`].
pub(super) const ROWS: usize = 0;
pub(super) const SUMMARIES: usize = 1;

#[derive(Debug)]
pub(super) struct OverSpec {
    /// Named by their meanings, and in that order. So are `values` and `functions`.
    pub keys: Vec<Field>,
    pub values: Vec<Field>,
    pub functions: Vec<Function>,
    /// For each value, its place in the input.
    pub value_sources: Vec<usize>,
    /// What ORDER BY has after the time.
    pub tie_breakers: Vec<(usize, SortOptions)>,
    /// The columns that pass on to the output.
    pub carried: Vec<usize>,
    /// A key keeps this many of its last rows, and all that are within `kept_span` of the last.
    pub kept_rows: i64,
    pub kept_span: Option<i64>,
    /// A key starts from nothing after a longer pause in event time. Absent if it never does.
    pub reach: Option<i64>,
    pub port: Port,
    pub logs: [KeyedLayout; 2],
    /// From the carried columns, then the functions' results.
    pub output: OutputLayout,
}

#[derive(Debug)]
pub(super) enum Function {
    RowNumber,
    Rank,
    DenseRank,
    Lag {
        column: usize,
        rows: i64,
        default: Option<usize>,
    },
    /// The value in the frame's row `place`, from 0, or in its last.
    Value {
        column: usize,
        frame: Frame,
        place: Option<i64>,
    },
    /// `count(*)`.
    Count(Frame),
    Aggregate(Box<FrameAggregate>),
}

#[derive(Debug)]
pub(super) struct FrameAggregate {
    pub aggregation: Aggregation,
    pub arguments: Vec<Argument>,
    pub filter: Option<usize>,
    pub frame: Frame,
    pub method: Method,
}

#[derive(Debug)]
pub(super) enum Argument {
    Column(usize),
    Constant(Arc<dyn PhysicalExpr>),
}

/// How an aggregate follows its frame.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Method {
    /// The frame has no start, so the partial result is state. It begins at this place among a key's totals.
    Running(usize),
    /// Rows can be taken out again, exactly.
    Retracting,
    /// Partial results are small and merge in any order.
    Merging,
    /// Each row reads its whole frame.
    Recomputing,
}

impl OverSpec {
    /// Those whose partial results are state, in the order in which a key's totals have them.
    pub fn running(functions: &[Function]) -> impl Iterator<Item = &Aggregation> {
        functions.iter().filter_map(|function| match function {
            Function::Aggregate(call) if matches!(call.method, Method::Running(_)) => Some(&call.aggregation),
            _ => None,
        })
    }
}
