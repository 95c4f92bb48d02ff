//! Signed groups as DataFusion's accumulators.

use std::fmt;

use arrow::array::{Array, ArrayRef, AsArray, BooleanArray};
use arrow::datatypes::Int64Type;
use datafusion::common::{ScalarValue, internal_err};
use datafusion::logical_expr::{Accumulator, EmitTo, GroupSelection, GroupsAccumulator};

use super::SignedGroups;
use crate::error::SqlResult;

pub(super) struct Adapter {
    groups: Box<dyn SignedGroups>,
    has_weights: bool,
    len: usize,
}

impl Adapter {
    pub fn new(groups: Box<dyn SignedGroups>, has_weights: bool) -> Self {
        Self { groups, has_weights, len: 0 }
    }

    pub fn for_one_group(mut self) -> Self {
        self.resize(1);
        self
    }

    pub fn states(&self) -> SqlResult<Vec<ArrayRef>> {
        self.groups.states()
    }

    fn resize(&mut self, len: usize) {
        self.len = len;
        self.groups.resize(len);
    }

    /// `sign` is the weight of rows that have none.
    fn add(
        &mut self,
        values: &[ArrayRef],
        sign: i64,
        groups: &[usize],
        filter: Option<&BooleanArray>,
    ) -> SqlResult<()> {
        let (operands, weights) = values.split_at(values.len() - usize::from(self.has_weights));
        let mut weights = weights
            .first()
            .map_or_else(|| vec![sign; groups.len()], |of| of.as_primitive::<Int64Type>().values().to_vec());
        for (weight, passes) in weights.iter_mut().zip(filter.into_iter().flatten()) {
            *weight *= i64::from(passes == Some(true));
        }
        self.groups.add(operands, &weights, groups)
    }
}

impl GroupsAccumulator for Adapter {
    fn update_batch(
        &mut self,
        values: &[ArrayRef],
        groups: &[usize],
        filter: Option<&BooleanArray>,
        len: usize,
    ) -> SqlResult<()> {
        self.resize(len);
        self.add(values, 1, groups, filter)
    }

    fn merge_batch(&mut self, states: &[ArrayRef], groups: &[usize], len: usize) -> SqlResult<()> {
        self.resize(len);
        self.groups.merge(states, groups)
    }

    fn evaluate(&mut self, emit_to: EmitTo) -> SqlResult<ArrayRef> {
        check_is_all(emit_to)?;
        self.evaluate_preserving(GroupSelection::all(self.len))
    }

    fn evaluate_preserving(&mut self, groups: GroupSelection<'_>) -> SqlResult<ArrayRef> {
        self.groups.results(&Vec::from_iter(groups.iter()))
    }

    fn supports_evaluate_preserving(&self) -> bool {
        true
    }

    fn state(&mut self, emit_to: EmitTo) -> SqlResult<Vec<ArrayRef>> {
        check_is_all(emit_to)?;
        self.groups.states()
    }

    fn convert_to_state(&self, _: &[ArrayRef], _: Option<&BooleanArray>) -> SqlResult<Vec<ArrayRef>> {
        internal_err!("DataFusion was left to run a signed aggregate")
    }

    fn size(&self) -> usize {
        self.groups.bytes()
    }
}

fn check_is_all(emit_to: EmitTo) -> SqlResult<()> {
    if emit_to == EmitTo::All { Ok(()) } else { internal_err!("a signed aggregate gives all of its groups at once") }
}

impl Accumulator for Adapter {
    fn update_batch(&mut self, values: &[ArrayRef]) -> SqlResult<()> {
        self.add(values, 1, &vec![0; values[0].len()], None)
    }

    fn retract_batch(&mut self, values: &[ArrayRef]) -> SqlResult<()> {
        self.add(values, -1, &vec![0; values[0].len()], None)
    }

    fn supports_retract_batch(&self) -> bool {
        true
    }

    fn merge_batch(&mut self, states: &[ArrayRef]) -> SqlResult<()> {
        self.groups.merge(states, &vec![0; states[0].len()])
    }

    fn state(&mut self) -> SqlResult<Vec<ScalarValue>> {
        self.groups.states()?.iter().map(|part| ScalarValue::try_from_array(part, 0)).collect()
    }

    fn evaluate(&mut self) -> SqlResult<ScalarValue> {
        ScalarValue::try_from_array(&self.groups.results(&[0])?, 0)
    }

    fn size(&self) -> usize {
        self.groups.bytes()
    }
}

impl fmt::Debug for Adapter {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.debug_struct("Adapter").field("len", &self.len).finish_non_exhaustive()
    }
}
