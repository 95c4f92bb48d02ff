//! A keyed operator: an aggregate or a DISTINCT, with a shuffle in its middle.
//!
//! Keys and aggregates are held in the order of their meanings, so that reordering a query changes neither a key's
//! shard nor the columns of its state. Each kind of batch has some leading columns of times and flags, then the keys,
//! then the rest.

mod aggregation;
pub(crate) mod labels;
pub(crate) mod stored;

use std::sync::Arc;
use std::time::Duration;

use arrow::array::{ArrayRef, RecordBatch};
use arrow::datatypes::{DataType, Field, Schema, SchemaRef};
use tranche_common::{BatchClock, StateSignature};

pub(crate) use self::aggregation::Aggregation;
use self::labels::{Label, with_group};
use self::stored::without_carries;
use super::lineage::TimeBase;
use crate::batch::{assemble, conform};
use crate::error::SqlResult;
use crate::window::{Progress, Window};

/// A row of a session that may be late crosses the shuffle under a name. This first byte says that the rest of the name
/// is an origin for dead letters, and not just a number.
pub(crate) const SUSPECT_HAS_ORIGIN: u8 = 1;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Emit {
    /// Each key's first row.
    FirstRows,
    /// Each window when it closes.
    ClosedWindows,
    /// The groups that this batch added to.
    Updates,
    /// Every group, in every batch.
    AllGroups,
    /// The groups of this batch, which are then forgotten.
    BatchGroups,
}

/// What the leading column of the operator's input is.
#[derive(Clone, Debug)]
pub(crate) struct Timing {
    /// Absent for DISTINCT, which forgets a key when the watermark passes the time and its reach.
    pub window: Option<Window>,
    /// The column holds a row's time. Otherwise it holds a bound of the row's one window.
    pub is_deferred: bool,
    /// Added to the column, to give the window's start, or the time for DISTINCT.
    pub shift: i64,
    pub delay: i64,
    /// For DISTINCT, how far apart in time two rows may be for one to repeat the other. Absent if a key has one time.
    pub reach: Option<i64>,
    pub base: Option<TimeBase>,
    pub description: String,
}

#[derive(Debug)]
pub(crate) struct Operator {
    pub emit: Emit,
    pub timing: Option<Timing>,
    /// Named by their meanings.
    pub keys: Vec<Field>,
    pub aggregations: Vec<Aggregation>,
    /// In microseconds. Of batch time, unless it has become the reach of `timing`.
    pub ttl: Option<i64>,
    /// The time in microseconds if there is one, the keys, then the aggregates' arguments or DISTINCT's output.
    pub input: SchemaRef,
    /// The columns that the query reads, then any keys that DISTINCT ON does not select, for `labels`.
    pub output: SchemaRef,
    /// For each output column, its place among the window's two bounds, the keys and the aggregates; or for DISTINCT,
    /// in the input.
    pub output_columns: Vec<usize>,
    /// The bounds that the query groups by, then each key.
    pub labels: Vec<Label>,
}

impl Operator {
    /// Lets DISTINCT ON reach at least as far as rows may be out of order.
    pub fn with_lateness(mut self, lateness: Option<Duration>) -> Self {
        if let Some(Timing { reach: Some(reach), .. }) = &mut self.timing {
            *reach = i64::try_from(lateness.unwrap_or_default().as_micros()).unwrap_or(i64::MAX).max(*reach);
            if *reach == 0 {
                tracing::warn!(
                    "DISTINCT ON drops only repeats that have the same event time: set state_ttl to how far apart they \
                     may be"
                );
            }
        }
        self
    }

    pub fn window(&self) -> Option<Window> {
        self.timing.as_ref()?.window
    }

    pub fn keeps_state(&self) -> bool {
        self.emit != Emit::BatchGroups
    }

    pub fn progress(&self, clock: BatchClock) -> Progress {
        match &self.timing {
            _ if !self.keeps_state() => Progress::batch_alone(clock),
            Some(timing) => Progress::new(clock, timing.delay),
            None => Progress::new(clock, 0),
        }
    }

    /// The keys, and the columns after them, of a batch with `leading` columns before them.
    pub fn split<'a>(&self, batch: &'a RecordBatch, leading: usize) -> (&'a [ArrayRef], &'a [ArrayRef]) {
        batch.columns()[leading..].split_at(self.keys.len())
    }

    pub fn state_fields(&self) -> impl Iterator<Item = Field> + '_ {
        self.aggregations.iter().flat_map(|aggregation| aggregation.state.iter().cloned())
    }

    /// Partial results in the types that the accumulators take.
    pub fn working_states(&self, states: &[ArrayRef]) -> SqlResult<Vec<ArrayRef>> {
        let types = self.aggregations.iter().flat_map(|aggregation| &aggregation.working_types);
        states.iter().zip(types).map(|(state, wanted)| conform(state.clone(), wanted)).collect()
    }

    /// The leading columns of what crosses the shuffle, for an aggregate.
    pub fn parcel_leading(&self) -> Vec<Field> {
        match self.window() {
            None => Vec::new(),
            Some(Window::Fixed(_)) => vec![time("pane")],
            Some(Window::Session { .. }) => {
                vec![time("window_start"), time("window_end"), Field::new("suspect", DataType::Binary, true)]
            }
        }
    }

    /// Of a parcel in which no sum has a carry: see [`stored`].
    pub fn parcel_schema(&self) -> SchemaRef {
        if self.emit == Emit::FirstRows { self.input.clone() } else { without_carries(&self.working_parcel_schema()) }
    }

    pub fn working_parcel_schema(&self) -> SchemaRef {
        if self.emit == Emit::FirstRows { self.input.clone() } else { self.schema_after(self.parcel_leading()) }
    }

    /// The leading columns of what is logged. Checkpoints hold these names.
    pub fn log_leading(&self) -> Vec<Field> {
        match self.window() {
            None => {
                let always = [time("seen"), Field::new("starts_over", DataType::Boolean, false)];
                always.into_iter().chain(self.timing.as_ref().map(|_| time("event_time"))).collect()
            }
            Some(Window::Fixed(_)) => vec![time("window_start")],
            Some(Window::Session { .. }) => vec![time("window_start"), time("window_end")],
        }
    }

    /// Of a logged batch in which no sum has a carry.
    pub fn log_schema(&self) -> SchemaRef {
        without_carries(&self.working_log_schema())
    }

    pub fn working_log_schema(&self) -> SchemaRef {
        self.schema_after(self.log_leading())
    }

    fn schema_after(&self, mut fields: Vec<Field>) -> SchemaRef {
        fields.extend(self.keys.iter().map(|key| key.clone().with_name(format!("key {}", key.name()))));
        fields.extend(self.state_fields());
        Arc::new(Schema::new(fields))
    }

    /// The output rows, from the columns that [`Self::output_columns`] counts in.
    pub fn result(&self, columns: &[ArrayRef], rows: usize) -> SqlResult<RecordBatch> {
        assemble(&self.output, self.output_columns.iter().map(|&column| columns[column].clone()), rows)
    }

    /// `reason`, with the window and key of a row of the output.
    pub fn blame(&self, reason: &str, output: &RecordBatch, row: usize) -> SqlResult<String> {
        with_group(reason, self.labels.iter().map(|label| (label, output.column(label.column))), row)
    }

    pub fn signature(&self) -> StateSignature {
        StateSignature {
            operator: if self.emit == Emit::FirstRows { "distinct on" } else { "aggregate" }.to_owned(),
            window: self.timing.as_ref().map(|timing| timing.description.clone()),
            keys: self.keys.iter().map(|key| key.name().clone()).collect(),
            values: self.aggregations.iter().map(|aggregation| aggregation.meaning.clone()).collect(),
        }
    }

    pub fn describe(&self) -> String {
        let StateSignature { operator, window, keys, values } = self.signature();
        let listed = |before: &str, items: &[String]| match items {
            [] => String::new(),
            _ => format!("{before}[{}]", items.join(", ")),
        };
        let (values, keys) = (listed(" ", &values), listed(" by ", &keys));
        let window = window.map(|window| format!(", {window}")).unwrap_or_default();
        format!("{operator}{values}{keys}{window}")
    }
}

fn time(name: &str) -> Field {
    Field::new(name, DataType::Int64, false)
}
