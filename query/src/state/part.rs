//! The keys of a range that is too large however narrow it is, with only some of their values.

use std::ops::RangeInclusive;
use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::compute::concat_batches;

use crate::error::SqlResult;
use crate::operators::interface::{Operator, ValueSets};

#[derive(Clone)]
pub(super) struct Part {
    pub sets: Arc<dyn ValueSets>,
    /// Of the values.
    pub hashes: RangeInclusive<u64>,
}

impl Part {
    /// The first part stands for all that the keys have besides their values.
    pub fn is_first(&self) -> bool {
        *self.hashes.start() == 0
    }

    pub fn keep(&self, rows: &RecordBatch) -> SqlResult<RecordBatch> {
        self.sets.keep(rows, &self.hashes)
    }

    /// What a store gave to be logged, without what the first part has logged.
    pub fn to_log(&self, operator: &dyn Operator, stored: Vec<RecordBatch>) -> SqlResult<Vec<RecordBatch>> {
        if self.is_first() {
            return Ok(stored);
        }
        stored.iter().map(|stored| self.sets.sequel(&operator.logs()[operator.log_of(stored)], stored)).collect()
    }
}

/// The output of a range's parts so far.
#[derive(Default)]
pub(super) struct Tally(Option<RecordBatch>);

impl Tally {
    /// Gives the range's output once its last part is in.
    pub fn add(&mut self, operator: &dyn Operator, part: &Part, output: &[RecordBatch]) -> SqlResult<Vec<RecordBatch>> {
        let own = concat_batches(output.first().map_or(operator.output().schema(), RecordBatch::schema_ref), output)?;
        self.0 = Some(match &self.0 {
            Some(earlier) => part.sets.add(earlier, &own)?,
            None => own,
        });
        Ok(Vec::from_iter(self.0.take_if(|_| *part.hashes.end() == u64::MAX)))
    }
}
