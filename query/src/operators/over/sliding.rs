//! An aggregate over a frame that moves, at a cost for each row that does not grow with the frame.

use std::ops::Range;

use arrow::array::{ArrayRef, BooleanArray};
use arrow::compute::filter;
use datafusion::common::ScalarValue;
use datafusion::logical_expr::Accumulator;

use super::spec::{FrameAggregate, Method};
use crate::error::SqlResult;
use crate::operators::shared::accumulators::single_accumulator;

/// The operands of an aggregate for some rows.
pub(super) struct Operands {
    pub arguments: Vec<ArrayRef>,
    /// The aggregate's FILTER.
    pub passes: Option<BooleanArray>,
}

pub(super) struct Sliding {
    /// The positions of the rows that it holds.
    pub frame: Range<i64>,
    /// Of all of the rows, or with `stacks` of those that are not in `older`.
    total: Box<dyn Accumulator>,
    stacks: Option<Stacks>,
}

/// Lets rows leave an aggregate that cannot subtract, or would lose digits if it did. Each row moves once from `newer`
/// to `older`.
#[derive(Default)]
struct Stacks {
    /// The arguments of each row, unless FILTER left it out.
    newer: Vec<Option<Vec<ScalarValue>>>,
    /// For each row, the partial result of it and those after it in here. The oldest row's is last.
    older: Vec<Vec<ScalarValue>>,
}

impl Operands {
    pub fn of(&self, rows: Range<usize>) -> SqlResult<Vec<ArrayRef>> {
        let sliced = self.arguments.iter().map(|argument| argument.slice(rows.start, rows.len()));
        let Some(passes) = self.passes.as_ref().map(|passes| passes.slice(rows.start, rows.len())) else {
            return Ok(sliced.collect());
        };
        Ok(sliced.map(|argument| filter(&argument, &passes)).collect::<Result<_, _>>()?)
    }

    pub fn add_to(&self, total: &mut dyn Accumulator, rows: Range<usize>) -> SqlResult<()> {
        let arguments = self.of(rows)?;
        if arguments[0].is_empty() { Ok(()) } else { total.update_batch(&arguments) }
    }
}

impl Sliding {
    /// Empty, with its first row to come at `position`.
    pub fn new(call: &FrameAggregate, position: i64) -> SqlResult<Self> {
        let (function, stacks) = (&call.aggregation.function, (call.method == Method::Merging).then(Stacks::default));
        let total =
            if stacks.is_some() { single_accumulator(function)? } else { function.create_sliding_accumulator()? };
        Ok(Self { frame: position..position, total, stacks })
    }

    pub fn add(&mut self, operands: &Operands, rows: Range<usize>) -> SqlResult<()> {
        operands.add_to(self.total.as_mut(), rows.clone())?;
        self.frame.end += rows.len() as i64;
        let Some(stacks) = &mut self.stacks else { return Ok(()) };
        for row in rows {
            let passes = operands.passes.as_ref().is_none_or(|passes| passes.slice(row, 1).true_count() == 1);
            let arguments = operands.arguments.iter().map(|argument| ScalarValue::try_from_array(argument, row));
            stacks.newer.push(passes.then(|| arguments.collect()).transpose()?);
        }
        Ok(())
    }

    /// `rows` are the oldest that it holds.
    pub fn remove(&mut self, call: &FrameAggregate, operands: &Operands, rows: Range<usize>) -> SqlResult<()> {
        self.frame.start += rows.len() as i64;
        let Some(stacks) = &mut self.stacks else {
            let arguments = operands.of(rows)?;
            return if arguments[0].is_empty() { Ok(()) } else { self.total.retract_batch(&arguments) };
        };
        for _ in rows {
            if stacks.older.is_empty() {
                self.total = single_accumulator(&call.aggregation.function)?;
                let mut rest = single_accumulator(&call.aggregation.function)?;
                for arguments in stacks.newer.drain(..).rev() {
                    arguments.iter().try_for_each(|arguments| rest.update_batch(&arrays(arguments)?))?;
                    stacks.older.push(rest.state()?);
                }
            }
            stacks.older.pop();
        }
        Ok(())
    }

    pub fn evaluate(&mut self, call: &FrameAggregate) -> SqlResult<ScalarValue> {
        let Some(older) = self.stacks.as_ref().and_then(|stacks| stacks.older.last()) else {
            return self.total.evaluate();
        };
        let mut all = single_accumulator(&call.aggregation.function)?;
        all.merge_batch(&arrays(older)?)?;
        all.merge_batch(&arrays(&self.total.state()?)?)?;
        all.evaluate()
    }

    pub fn bytes(&self) -> usize {
        let stacked = self.stacks.as_ref().map_or(0, |stacks| stacks.newer.len() + stacks.older.len());
        size_of::<Self>() + self.total.size() + stacked * 4 * size_of::<ScalarValue>()
    }
}

pub(super) fn arrays(values: &[ScalarValue]) -> SqlResult<Vec<ArrayRef>> {
    values.iter().map(ScalarValue::to_array).collect()
}
