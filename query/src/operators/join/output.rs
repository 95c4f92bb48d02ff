//! Makes rows of the output from the numbers of left and right rows.

use std::sync::Arc;

use arrow::array::{ArrayRef, BooleanArray, RecordBatch};

use super::spec::{LEFT, PairFilter, RIGHT};
use super::state::JoinState;
use crate::batch::assemble;
use crate::error::SqlResult;
use crate::operators::interface::StoreContext;
use crate::operators::shared::row_buffer::NO_ROW;

/// By side, a row's number for each pair. A row that stands alone has [`NO_ROW`] beside it.
#[derive(Default)]
pub(super) struct Pairs(pub [Vec<u32>; 2]);

impl Pairs {
    pub fn alone(side: usize, numbers: &[u32]) -> Self {
        let mut pairs = Self::default();
        (pairs.0[side], pairs.0[1 - side]) = (numbers.to_vec(), vec![NO_ROW; numbers.len()]);
        pairs
    }

    /// `own` is a row of `side`.
    #[inline]
    pub fn push(&mut self, side: usize, own: u32, other: u32) {
        self.0[side].push(own);
        self.0[1 - side].push(other);
    }

    pub fn len(&self) -> usize {
        self.0[LEFT].len()
    }

    pub fn retain(&mut self, is_kept: &[bool]) {
        for numbers in &mut self.0 {
            let mut is_kept = is_kept.iter();
            numbers.retain(|_| is_kept.next() == Some(&true));
        }
    }

    pub fn output(&self, state: &JoinState) -> SqlResult<Vec<RecordBatch>> {
        if self.len() == 0 {
            return Ok(Vec::new());
        }
        Ok(vec![state.spec.output.assemble(&self.columns(state)?, self.len())?])
    }

    fn columns(&self, state: &JoinState) -> SqlResult<Vec<ArrayRef>> {
        let mut columns = Vec::new();
        for side in [LEFT, RIGHT] {
            let rows = state.sides[side].values.select(&self.0[side]);
            for value in 0..state.spec.sides[side].values.len() {
                columns.push(rows.column(value)?);
            }
        }
        if !state.spec.gives_pairs {
            let has_match = self.0[LEFT].iter().zip(&self.0[RIGHT]).map(|pair| Some(pair.0.max(pair.1) != &NO_ROW));
            columns.push(Arc::new(has_match.collect::<BooleanArray>()));
        }
        Ok(columns)
    }

    /// For each pair, whether `filter` holds. A pair on which it fails is rejected, and does not match.
    pub fn test(&self, filter: &PairFilter, state: &JoinState, context: &mut StoreContext) -> SqlResult<Vec<bool>> {
        let rows = [LEFT, RIGHT].map(|side| state.sides[side].values.select(&self.0[side]));
        let columns = filter.columns.iter().map(|&(side, value)| rows[side].column(value));
        let batch = assemble(&filter.schema, columns.collect::<SqlResult<Vec<_>>>()?, self.len())?;
        filter.test(&batch, |place, reason| {
            let pair = Self(self.0.each_ref().map(|numbers| vec![numbers[place]]));
            context.reject(state.spec.output.namer(&pair.columns(state)?)?(reason, 0)?);
            Ok(())
        })
    }
}
