//! An operator's work on one batch: first on the resident shards, then in passes over the others.
//!
//! Memory may run out only until a store gives its first output. Until then the store can be thrown away and its rows
//! run again in narrower passes. From then on it is charged, and never refused.

use std::sync::Arc;

use arrow::array::RecordBatch;
use datafusion::common::internal_err;
use tranche_common::{BatchClock, ShardSet, warn_once};

use super::LaneState;
use super::block::{sorted_blocks, unsorted_blocks};
use super::log::StateLog;
use super::part::{Part, Tally};
use super::pass::{RangeInput, rows_in};
use super::ranges::{ALL_HASHES, KeyRange, Ranges};
use super::stage::KeyedStage;
use crate::batch::coalesce;
use crate::emitted::Emitted;
use crate::error::{SqlResult, is_out_of_memory};
use crate::input::ShuffledRows;
use crate::operators::interface::{Allowance, OperatorClock, Parcels, Produced, Store};

/// Passes share the budget with resident state, shuffled rows, a compaction and each other.
const PASSES_IN_THE_BUDGET: u64 = 8;
const MOST_PASS_BYTES: u64 = 256 << 20;

pub(crate) struct Step<'a> {
    stage: KeyedStage,
    input: Arc<dyn ShuffledRows>,
    clock: OperatorClock,
    /// Absent if the operator keeps none.
    state: Option<(&'a mut LaneState, &'a dyn StateLog)>,
    phase: Phase,
    tally: Tally,
}

enum Phase {
    Start,
    /// The resident store has given output, and may have more.
    Resident,
    /// With the pass whose output was given last. Its memory stands for that output.
    Passes(Box<Ranges>, Option<(Box<dyn Store>, Allowance)>),
    Done,
}

impl<'a> Step<'a> {
    /// A state brings its own budget.
    pub fn new(
        stage: &KeyedStage,
        input: Arc<dyn ShuffledRows>,
        clock: BatchClock,
        state: Option<(&'a mut LaneState, &'a dyn StateLog)>,
    ) -> Self {
        let stage = state.as_ref().map_or(stage, |(state, _)| &state.stage).clone();
        Self { clock: stage.operator.clock(clock), stage, input, state, phase: Phase::Start, tally: Tally::default() }
    }

    /// Whether the work is in passes, after each of which the lane should let go of what it gave.
    pub fn is_in_passes(&self) -> bool {
        matches!(self.phase, Phase::Passes(..))
    }

    /// The next slice of the operator's output, which may have no rows. All else goes to `emitted`.
    pub async fn next(&mut self, emitted: &mut Emitted) -> SqlResult<Option<Vec<RecordBatch>>> {
        loop {
            let (phase, produced) = match std::mem::replace(&mut self.phase, Phase::Done) {
                Phase::Start => self.start()?,
                Phase::Resident => self.resume_resident()?,
                Phase::Passes(ranges, Some((mut store, mut allowance))) if store.has_more() => {
                    let produced = resume(&self.stage, store.as_mut(), self.clock, &mut allowance)?;
                    (Phase::Passes(ranges, Some((store, allowance))), Some(produced))
                }
                Phase::Passes(ranges, last) => {
                    drop(last);
                    self.next_pass(ranges).await?
                }
                Phase::Done => return Ok(None),
            };
            self.phase = phase;
            let Some(Produced { output, logged, rejected, late_rows, late_origins }) = produced else { continue };
            let operator = self.stage.operator.as_ref();
            // Each pass would read all of a block that is not sorted.
            let has_passes =
                !logged.is_empty() && self.state.as_ref().is_some_and(|(state, _)| !state.on_disk().is_empty());
            emitted.delta.extend(match has_passes {
                true => sorted_blocks(operator, logged)?,
                false => unsorted_blocks(operator, &logged),
            });
            emitted.rejected.extend(rejected);
            emitted.late_rows += late_rows;
            emitted.late_origins.extend(late_origins);
            return Ok(Some(output));
        }
    }

    fn start(&mut self) -> SqlResult<(Phase, Option<Produced>)> {
        let (stage, all) = (&self.stage, self.stage.parcels(self.input.as_ref()));
        let Some((state, _)) = &mut self.state else {
            let mut allowance = Allowance::new(stage.reserve(), 0..=u64::MAX);
            return match run_without_state(stage, &mut coalesce(all), self.clock, &mut allowance) {
                Err(error) if is_out_of_memory(&error) => {
                    Ok((passes(stage, ShardSet::all(stage.shard_count), ALL_HASHES / 16), None))
                }
                produced => Ok((Phase::Done, Some(produced?))),
            };
        };
        state.last_batch = Default::default();
        if stage.keeps_order && !state.on_disk().is_empty() {
            state.resident.retain(stage, &ShardSet::default())?;
        }
        let resident = KeyRange::of_shards(state.resident.shards().clone(), stage.shard_count);
        if resident.shards.is_empty() {
            return Ok((Phase::Resident, None));
        }
        let (is_all, mut lookups) = (resident.shards == state.shards, 0);
        let own = all.map(|parcel| {
            let (port, parcel) = parcel?;
            let layout = &stage.operator.ports()[port as usize].parcel;
            let rows = if is_all { parcel } else { rows_in(stage, &resident, layout, &parcel)?.0 };
            lookups += rows.num_rows() as u64;
            Ok((port, rows))
        });
        let own = own.filter(|parcel| !matches!(parcel, Ok((_, rows)) if rows.num_rows() == 0));
        let (store, allowance) = state.resident.store_and_allowance();
        let produced = advance(stage, store, &mut coalesce(own), self.clock, allowance);
        match produced {
            Err(error) => state.resident.give_way(stage, error).map(|()| (Phase::Resident, None)),
            Ok(produced) => {
                state.last_batch.lookups = lookups;
                Ok((Phase::Resident, Some(produced)))
            }
        }
    }

    fn resume_resident(&mut self) -> SqlResult<(Phase, Option<Produced>)> {
        let Some((state, _)) = &mut self.state else { return internal_err!("an operator has lost its state") };
        let (store, allowance) = state.resident.store_and_allowance();
        if store.has_more() {
            return Ok((Phase::Resident, Some(resume(&self.stage, store, self.clock, allowance)?)));
        }
        // Shards that leave memory now have had their batch.
        let on_disk = state.on_disk();
        state.resident.settle(&self.stage)?;
        if on_disk.is_empty() {
            return Ok((Phase::Done, None));
        }
        Ok((passes(&self.stage, on_disk, state.pass_width), None))
    }

    async fn next_pass(&mut self, mut ranges: Box<Ranges>) -> SqlResult<(Phase, Option<Produced>)> {
        while let Some((range, mut allowance)) = ranges.current() {
            let (mut input, mut store) = (RangeInput::default(), self.stage.operator.store()?);
            match self.run_pass(&range, &mut input, store.as_mut(), &mut allowance).await {
                Ok(mut produced) => {
                    // A range that had nothing to do says nothing of what the next will take.
                    ranges.advance(if input.rows() == 0 && produced.output.is_empty() { 0 } else { allowance.peak() });
                    if let Some(part) = &range.part {
                        produced = self.finish_part(part, produced, store.as_mut(), &mut allowance)?;
                    }
                    return Ok((Phase::Passes(ranges, Some((store, allowance))), Some(produced)));
                }
                Err(error) => ranges.narrow(error, || input.first_key(&self.stage))?,
            }
        }
        if let Some((state, _)) = &mut self.state {
            state.pass_width = ranges.width();
        }
        Ok((Phase::Done, None))
    }

    /// What a part adds to those before it. Only the last has output.
    fn finish_part(
        &mut self,
        part: &Part,
        mut produced: Produced,
        store: &mut dyn Store,
        allowance: &mut Allowance,
    ) -> SqlResult<Produced> {
        warn_once(
            "one key's count(DISTINCT) has too many values to hold at once, so they are read several times for each of \
             its results; if the job falls behind, raise --memory, or count over SELECT DISTINCT in a subquery"
                .to_owned(),
        );
        while store.has_more() {
            produced.extend(resume(&self.stage, store, self.clock, allowance)?);
        }
        let operator = self.stage.operator.as_ref();
        let output = self.tally.add(operator, part, &produced.output)?;
        let logged = part.to_log(operator, std::mem::take(&mut produced.logged))?;
        Ok(Produced { output, logged, ..if part.is_first() { produced } else { Produced::default() } })
    }

    async fn run_pass(
        &mut self,
        range: &KeyRange,
        input: &mut RangeInput,
        store: &mut dyn Store,
        allowance: &mut Allowance,
    ) -> SqlResult<Produced> {
        let (stage, clock) = (&self.stage, self.clock);
        input.gather(stage, self.input.as_ref(), range, allowance)?;
        let Some((state, log)) = &mut self.state else {
            return run_without_state(stage, &mut input.parcels(), clock, allowance);
        };
        state.last_batch.bytes_read += input.load((stage, range), *log, clock, store, allowance).await?;
        let produced = advance(stage, store, &mut input.parcels(), clock, allowance)?;
        if range.part.as_ref().is_none_or(Part::is_first) {
            state.last_batch.lookups += input.rows();
            state.last_batch.misses += input.rows();
        }
        Ok(produced)
    }
}

fn advance(
    stage: &KeyedStage,
    store: &mut dyn Store,
    parcels: Parcels,
    clock: OperatorClock,
    allowance: &mut Allowance,
) -> SqlResult<Produced> {
    let (before, mut context) = (store.bytes(), stage.context(clock, allowance));
    let output = store.advance(parcels, &mut context)?;
    if store.has_more() {
        // The rows that have come in are still to be logged.
        let bytes = store.bytes();
        context.reserve(bytes + bytes.saturating_sub(before))?;
    }
    Ok(context.finish(output))
}

fn resume(
    stage: &KeyedStage,
    store: &mut dyn Store,
    clock: OperatorClock,
    allowance: &mut Allowance,
) -> SqlResult<Produced> {
    let mut context = stage.context(clock, allowance).never_refusing();
    let output = store.resume(&mut context)?;
    Ok(context.finish(output))
}

fn run_without_state(
    stage: &KeyedStage,
    parcels: Parcels,
    clock: OperatorClock,
    allowance: &mut Allowance,
) -> SqlResult<Produced> {
    let mut context = stage.context(clock, allowance);
    let output = stage.operator.run_without_state(parcels, &mut context)?;
    Ok(context.finish(output))
}

fn passes(stage: &KeyedStage, shards: ShardSet, width: u128) -> Phase {
    let target = (stage.memory.limit() / PASSES_IN_THE_BUDGET).min(MOST_PASS_BYTES);
    let ranges =
        if stage.keeps_order { Ranges::single(stage, shards) } else { Ranges::new(stage, shards, width, target) };
    Phase::Passes(Box::new(ranges), None)
}
