//! Finds the groups on which an aggregate fails, so that they can be named, and the others written.

use std::collections::BTreeMap;

use arrow::array::{ArrayRef, UInt32Array, new_null_array};
use arrow::compute::take;
use datafusion::error::DataFusionError;
use datafusion::logical_expr::GroupsAccumulator;

use super::aggregation::Aggregation;
use crate::error::{SqlResult, cause, may_be_a_row};
use crate::operators::interface::OutputLayout;

/// The aggregates' results for some groups.
#[derive(Default)]
pub(crate) struct AggregateResults {
    /// Null where the aggregate failed.
    pub columns: Vec<ArrayRef>,
    /// By row, the first reason.
    pub failures: BTreeMap<usize, String>,
}

impl AggregateResults {
    /// Adds one aggregate's column. `evaluate` gives the results of some of the `rows`, or of all if given none.
    pub fn push(
        &mut self,
        aggregation: &Aggregation,
        rows: usize,
        mut evaluate: impl FnMut(Option<&[usize]>) -> SqlResult<ArrayRef>,
    ) -> SqlResult<()> {
        if let Ok(column) = evaluate(None) {
            self.columns.push(column);
            return Ok(());
        }
        let (all, mut passing): (Vec<usize>, Vec<usize>) = ((0..rows).collect(), Vec::new());
        let mut pieces = vec![&all[..]];
        while let Some(piece) = pieces.pop() {
            match (evaluate(Some(piece)), piece) {
                (Ok(_), _) => passing.extend(piece),
                (Err(error), _) if !may_be_a_row(&error) => return Err(error),
                (Err(error), &[row]) => _ = self.failures.entry(row).or_insert_with(|| reason(aggregation, &error)),
                (Err(_), _) => pieces.extend([&piece[piece.len() / 2..], &piece[..piece.len() / 2]]),
            }
        }
        let places: UInt32Array = all.iter().map(|row| Some(passing.binary_search(row).ok()? as u32)).collect();
        self.columns.push(match passing.is_empty() {
            true => new_null_array(aggregation.function.field().data_type(), rows),
            false => take(&evaluate(Some(&passing))?, &places, None)?,
        });
        Ok(())
    }
}

/// Names the group for which an accumulator could not take some rows. `add` gives a fresh one the rows of one group.
/// The accumulator that failed may have taken part of the others, so the batch cannot go on.
pub(super) fn with_failing_group(
    output: &OutputLayout,
    aggregation: &Aggregation,
    error: DataFusionError,
    (keys, groups): (&[ArrayRef], &[usize]),
    add: impl Fn(&mut dyn GroupsAccumulator, &UInt32Array) -> SqlResult<()>,
) -> DataFusionError {
    let mut rows: Vec<u32> = (0..groups.len() as u32).collect();
    rows.sort_by_key(|&row| groups[row as usize]);
    let failure = rows.chunk_by(|&one, &next| groups[one as usize] == groups[next as usize]).find_map(|rows| {
        let error = add(aggregation.groups_accumulator().ok()?.as_mut(), &rows.to_vec().into()).err()?;
        Some((error, rows[0] as usize))
    });
    match failure {
        Some((error, row)) => with_key(output, aggregation, error, keys, row),
        None => with_key(output, aggregation, error, &[], 0),
    }
}

/// `error`, with the aggregate and the key in `row` of `keys`.
pub(crate) fn with_key(
    output: &OutputLayout,
    aggregation: &Aggregation,
    error: DataFusionError,
    keys: &[ArrayRef],
    row: usize,
) -> DataFusionError {
    if !may_be_a_row(&error) {
        return error;
    }
    output.name_key(&reason(aggregation, &error), keys, row).map_or(error, DataFusionError::Execution)
}

fn reason(aggregation: &Aggregation, error: &DataFusionError) -> String {
    format!("{} failed: {}", aggregation.label, cause(error))
}
