//! The half of an aggregate that comes before its shuffle: rows in, one partial result for each group out.

use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, RecordBatch};
use arrow::datatypes::{DataType, Field, Int64Type};

use crate::batch::{assemble, int64s};
use crate::error::SqlResult;
use crate::plan::operator::Operator;
use crate::plan::operator::stored::to_stored;
use crate::state::groups::Accumulators;
use crate::state::keys::KeyIndex;
use crate::window::{Window, floor};

pub(super) struct PreAggregate {
    operator: Arc<Operator>,
    keys: KeyIndex,
    accumulators: Accumulators,
    /// For sessions, each group's first and last time.
    spans: Vec<(i64, i64)>,
}

impl PreAggregate {
    pub fn new(operator: &Arc<Operator>) -> SqlResult<Self> {
        let keys = match operator.window() {
            None => KeyIndex::new(&operator.keys)?,
            Some(Window::Fixed(_)) => KeyIndex::by_pane(&operator.keys)?,
            Some(Window::Session { .. }) => {
                let leading =
                    [Field::new("time", DataType::Int64, false), Field::new("suspect", DataType::Binary, true)];
                KeyIndex::new(&[&leading[..], &operator.keys].concat())?
            }
        };
        Ok(Self { operator: operator.clone(), keys, accumulators: Accumulators::new(operator)?, spans: Vec::new() })
    }

    /// `input` starts with each row's pane, or for sessions with its time. `suspects` names each row of a session that
    /// may be late, and keeps it apart from the others.
    pub fn add(&mut self, input: &RecordBatch, suspects: Option<ArrayRef>) -> SqlResult<()> {
        let leading = usize::from(self.operator.timing.is_some());
        let mut keys = input.columns()[..leading + self.operator.keys.len()].to_vec();
        let mut session_times = None;
        if let (Some(Window::Session { gap }), Some(suspects)) = (self.operator.window(), suspects) {
            let times = input.column(0).as_primitive::<Int64Type>().values();
            // Rows that are less than a gap apart are in one session, whatever else arrives.
            keys.splice(..1, [int64s(times.iter().map(|&time| floor(time, gap))), suspects]);
            session_times = Some(times);
        }
        let (groups, count) = self.keys.intern(&keys, input.num_rows())?;
        if let Some(times) = session_times {
            self.spans.resize(count, (i64::MAX, i64::MIN));
            for (&group, &time) in groups.iter().zip(times) {
                let (first, last) = self.spans[group];
                self.spans[group] = (first.min(time), last.max(time));
            }
        }
        self.accumulators.update(input, groups, count)
    }

    pub fn bytes(&self) -> usize {
        self.keys.bytes() + self.accumulators.measure() + size_of_val(&self.spans[..])
    }

    /// Rows for the shuffle.
    pub fn finish(self) -> SqlResult<RecordBatch> {
        let rows = self.keys.len();
        let mut columns = self.keys.into_keys()?;
        if let Some(Window::Session { gap }) = self.operator.window() {
            let starts = int64s(self.spans.iter().map(|&(first, _)| first));
            columns.splice(..1, [starts, int64s(self.spans.iter().map(|&(_, last)| last.saturating_add(gap)))]);
        }
        columns.extend(self.accumulators.into_states()?);
        to_stored(&assemble(&self.operator.working_parcel_schema(), columns, rows)?)
    }
}
