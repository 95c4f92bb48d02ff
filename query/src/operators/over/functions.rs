//! Computes the functions for a slice of the rows that are due.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, BooleanArray, RecordBatch};
use arrow::compute::kernels::zip::zip;
use arrow::datatypes::Schema;
use datafusion::common::ScalarValue;

use super::frame::{Frame, Standing};
use super::partition::{Partition, Row};
use super::sliding::{Operands, Sliding, arrays};
use super::spec::{Argument, FrameAggregate, Function, Method, OverSpec};
use crate::batch::{assemble, int64s};
use crate::error::{SqlResult, cause, may_be_a_row};
use crate::operators::shared::accumulators::{single_accumulator, with_key};
use crate::operators::shared::row_buffer::{NO_ROW, RowBuffer};

/// Up to this many rows, reading a frame again costs less than keeping an accumulator for its key.
const SMALL_FRAME: i64 = 32;

/// Consecutive rows of one key. They are in its history already.
pub(super) struct Run {
    pub key: u32,
    pub partition: Partition,
    /// Places in the slice.
    pub places: Range<usize>,
}

pub(super) struct Slice<'a> {
    pub spec: &'a OverSpec,
    pub rows: &'a [Row],
    pub columns: &'a RowBuffer,
    /// The number of each row of the slice.
    pub numbers: &'a [u32],
    pub standings: &'a [Standing],
    pub runs: &'a mut [Run],
    /// By place, the first reason.
    pub failures: BTreeMap<usize, String>,
}

/// Where a run's rows lie among an aggregate's operands.
struct Gathered {
    /// The position of the first row that enters a frame, and its place.
    entering: (i64, usize),
    /// The same for the first that leaves one.
    leaving: (i64, usize),
}

impl Slice<'_> {
    /// The results of the function at this place in the spec.
    pub fn evaluate(&mut self, function: usize) -> SqlResult<ArrayRef> {
        let standings = self.standings.iter();
        match self.spec.functions[function] {
            Function::RowNumber => Ok(int64s(standings.map(|row| row.position + 1))),
            Function::Rank => Ok(int64s(standings.map(|row| row.peers.start + 1))),
            Function::DenseRank => Ok(int64s(standings.map(|row| row.peer_groups))),
            Function::Count(frame) => Ok(int64s(self.frames(frame).into_iter().map(|frame| frame.end - frame.start))),
            Function::Lag { column, rows, default } => {
                let values =
                    self.values_at(column, |place| Some(self.standings[place].position - rows).filter(|&at| at >= 0))?;
                let Some(default) = default else { return Ok(values) };
                let has_one = BooleanArray::from(Vec::from_iter(standings.map(|row| row.position >= rows)));
                Ok(zip(&has_one, &values, &self.columns.select(self.numbers).column(default)?)?)
            }
            Function::Value { column, frame, place: wanted } => {
                let frames = self.frames(frame);
                let position = |frame: &Range<i64>| wanted.map_or(frame.end - 1, |at| frame.start.saturating_add(at));
                self.values_at(column, |place| Some(position(&frames[place])).filter(|at| frames[place].contains(at)))
            }
            Function::Aggregate(ref call) => self
                .aggregate(call, function)
                .map_err(|error| with_key(&self.spec.output, &call.aggregation, error, &[], 0)),
        }
    }

    fn each_row(&self) -> impl Iterator<Item = (&Partition, usize)> {
        self.runs.iter().flat_map(|run| run.places.clone().map(|place| (&run.partition, place)))
    }

    fn frames(&self, frame: Frame) -> Vec<Range<i64>> {
        let positions = |(partition, place): (&Partition, usize)| {
            frame.positions(&self.standings[place], |time| partition.first_from(time, self.rows))
        };
        self.each_row().map(positions).collect()
    }

    /// For each row, the value in the row of its key at `position_for` its place, or null.
    fn values_at(&self, column: usize, position_for: impl Fn(usize) -> Option<i64>) -> SqlResult<ArrayRef> {
        let number =
            |(partition, place): (&Partition, usize)| position_for(place).map_or(NO_ROW, |at| partition.at(at));
        self.columns.select(&Vec::from_iter(self.each_row().map(number))).column(column)
    }

    fn aggregate(&mut self, call: &FrameAggregate, function: usize) -> SqlResult<ArrayRef> {
        let frames = self.frames(call.frame);
        let (gathered, operands) = self.gather(call, function, &frames)?;
        let mut results = Vec::with_capacity(frames.len());
        for (Run { partition, places, .. }, gathered) in self.runs.iter_mut().zip(gathered) {
            let frames = &frames[places.clone()];
            match (call.method, partition.sliding.get_mut(function).and_then(Option::as_mut)) {
                (Method::Running(first), _) => {
                    let totals = first..first + call.aggregation.state.len();
                    run_on(call, &mut partition.totals, totals, frames, (&operands, &gathered), &mut results)?;
                }
                (_, Some(sliding)) => {
                    for frame in frames {
                        sliding.add(&operands, places_of(sliding.frame.end..frame.end, gathered.entering))?;
                        sliding.remove(
                            call,
                            &operands,
                            places_of(sliding.frame.start..frame.start, gathered.leaving),
                        )?;
                        results.push(sliding.evaluate(call));
                    }
                }
                (_, None) => {
                    for frame in frames {
                        let mut total = single_accumulator(&call.aggregation.function)?;
                        operands.add_to(total.as_mut(), places_of(frame.clone(), gathered.entering))?;
                        results.push(total.evaluate());
                    }
                }
            }
        }
        let null = ScalarValue::try_from(call.aggregation.function.field().data_type())?;
        let value = |(place, result): (usize, SqlResult<ScalarValue>)| match result {
            Err(error) if may_be_a_row(&error) => {
                self.failures
                    .entry(place)
                    .or_insert_with(|| format!("{} failed: {}", call.aggregation.label, cause(&error)));
                Ok(null.clone())
            }
            other => other,
        };
        ScalarValue::iter_to_array(results.into_iter().enumerate().map(value).collect::<SqlResult<Vec<_>>>()?)
    }

    /// Copies the operands of the rows that enter or leave some frame, and starts to slide where frames are large.
    fn gather(
        &mut self,
        call: &FrameAggregate,
        function: usize,
        frames: &[Range<i64>],
    ) -> SqlResult<(Vec<Gathered>, Operands)> {
        let (mut numbers, mut gathered) = (Vec::new(), Vec::new());
        for Run { partition, places, .. } in self.runs.iter_mut() {
            let (first, last) = (&frames[places.start], &frames[places.end - 1]);
            let can_slide = matches!(call.method, Method::Retracting | Method::Merging);
            if can_slide && frames[places.clone()].iter().any(|frame| frame.end - frame.start > SMALL_FRAME) {
                if partition.sliding.is_empty() {
                    partition.sliding = self.spec.functions.iter().map(|_| None).collect();
                }
                if partition.sliding[function].is_none() {
                    partition.sliding[function] = Some(Box::new(Sliding::new(call, first.start)?));
                }
            }
            let (entering, leaving) = match partition.sliding.get(function).and_then(Option::as_ref) {
                Some(sliding) => (sliding.frame.end..last.end, sliding.frame.start..last.start),
                None if call.frame.start.is_none() => (self.standings[places.start].position..last.end, 0..0),
                None => (first.start..last.end, 0..0),
            };
            let mut add = |positions: Range<i64>| {
                let first = (positions.start, numbers.len());
                numbers.extend(partition.all_at(positions));
                first
            };
            gathered.push(Gathered { entering: add(entering), leaving: add(leaving) });
        }
        let (rows, no_columns) =
            (self.columns.select(&numbers), assemble(&Arc::new(Schema::empty()), [], numbers.len())?);
        let arguments =
            call.arguments.iter().map(|argument| operand(argument, &no_columns, |column| rows.column(column)));
        let passes =
            call.filter.map(|column| rows.column(column)).transpose()?.map(|passes| passes.as_boolean().clone());
        Ok((gathered, Operands { arguments: arguments.collect::<SqlResult<_>>()?, passes }))
    }
}

fn operand(
    argument: &Argument,
    rows: &RecordBatch,
    column: impl Fn(usize) -> SqlResult<ArrayRef>,
) -> SqlResult<ArrayRef> {
    match argument {
        Argument::Column(place) => column(*place),
        Argument::Constant(value) => value.evaluate(rows)?.into_array(rows.num_rows()),
    }
}

/// Where `positions` lie among the operands, given where one of them does.
fn places_of(positions: Range<i64>, (position, place): (i64, usize)) -> Range<usize> {
    place + (positions.start - position) as usize..place + (positions.end - position) as usize
}

/// Takes a running aggregate over the rows of one run. `own` is its part of `totals`.
fn run_on(
    call: &FrameAggregate,
    totals: &mut Box<[ScalarValue]>,
    own: Range<usize>,
    frames: &[Range<i64>],
    (operands, gathered): (&Operands, &Gathered),
    results: &mut Vec<SqlResult<ScalarValue>>,
) -> SqlResult<()> {
    let (mut total, mut end) = (single_accumulator(&call.aggregation.function)?, gathered.entering.0);
    totals.get(own.clone()).into_iter().try_for_each(|partial| total.merge_batch(&arrays(partial)?))?;
    for frame in frames {
        operands.add_to(total.as_mut(), places_of(end..frame.end, gathered.entering))?;
        end = frame.end;
        results.push(total.evaluate());
    }
    let mut all = std::mem::take(totals).into_vec();
    all.splice(own.start..own.end.min(all.len()), total.state()?.into_iter().map(ScalarValue::compacted));
    *totals = all.into();
    Ok(())
}
