//! One batch of a changing join. Rows leave first, and then rows arrive, each meeting the other side as it stands by
//! then. So every pair is one that the result had before the batch, or has after it. Last come the rows that stand
//! alone. Each step gives a slice at a time.

use std::collections::VecDeque;
use std::ops::Bound;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, BooleanArray, RecordBatch, new_null_array};
use arrow::buffer::NullBuffer;
use arrow::compute::{filter_record_batch, not};
use datafusion::common::exec_datafusion_err;
use hashbrown::HashMap;

use super::{ChangingSpec, PAIRS};
use crate::batch::{BATCH_ROWS, assemble, int64s};
use crate::error::SqlResult;
use crate::operators::interface::{OperatorClock, Parcels, Store, StoreContext};
use crate::operators::join::spec::{LEFT, RIGHT};
use crate::operators::shared::sets::{Change, KeyedSets, Row, netted};

pub(super) struct ChangingStore {
    spec: Arc<ChangingSpec>,
    sets: KeyedSets,
    steps: VecDeque<Step>,
    /// By side, for each row that may come out alone: by how much this batch has changed its copies, and its pairs.
    touched: [HashMap<(u32, Row), [i64; 2]>; 2],
    /// By side, whether each key that this batch changes had rows. It is filled only if ON has nothing but keys.
    had_rows: [HashMap<u32, bool>; 2],
}

enum Step {
    /// These changes of `side` look for their matches, the last first. That one has met those up to `after`.
    Probe {
        side: usize,
        changes: Vec<Change>,
        after: Option<Row>,
    },
    FindAlone {
        side: usize,
    },
    /// Each with whether it has a match.
    GiveAlone {
        side: usize,
        rows: Vec<(Change, bool)>,
    },
    End,
}

struct Pair {
    key: u32,
    rows: [Row; 2],
    weight: i64,
}

impl ChangingStore {
    pub fn new(spec: &Arc<ChangingSpec>) -> SqlResult<Self> {
        let (steps, touched, had_rows) = Default::default();
        Ok(Self { spec: spec.clone(), sets: KeyedSets::new(&spec.sets)?, steps, touched, had_rows })
    }

    fn comes_out_alone(&self, side: usize) -> bool {
        self.spec.gives_alone[side] != [false; 2]
    }

    /// A row with a null in a key matches nothing, so it is not kept. Gives the others.
    fn without_null_keys(
        &self,
        side: usize,
        parcel: RecordBatch,
        output: &mut Vec<RecordBatch>,
    ) -> SqlResult<RecordBatch> {
        let layout = &self.spec.ports[side].parcel;
        let compared =
            layout.keys(&parcel).iter().zip(&self.spec.nulls_match).filter(|(_, nulls_match)| !**nulls_match);
        let nulls = compared.fold(None, |all, (key, _)| NullBuffer::union(all.as_ref(), key.logical_nulls().as_ref()));
        let Some(can_match) = nulls.map(|nulls| BooleanArray::from(nulls.into_inner())) else { return Ok(parcel) };
        if self.spec.gives_alone[side][0] {
            let rows = filter_record_batch(&parcel, &not(&can_match)?)?;
            let has_match = BooleanArray::from(vec![false; rows.num_rows()]);
            output.push(self.alone(side, layout.rows(&rows).values.to_vec(), has_match, rows.column(0).clone())?);
        }
        Ok(filter_record_batch(&parcel, &can_match)?)
    }

    fn alone(
        &self,
        side: usize,
        values: Vec<ArrayRef>,
        has_match: BooleanArray,
        weights: ArrayRef,
    ) -> SqlResult<RecordBatch> {
        let others = self.spec.ports[1 - side].parcel.key_and_value_names().skip(self.spec.sets.keys.len());
        let mut columns = [values, others.map(|(_, field)| new_null_array(field.data_type(), weights.len())).collect()];
        columns.rotate_left(side);
        self.spec.output.assemble_weighted(&[columns.concat(), vec![Arc::new(has_match)]].concat(), weights)
    }

    /// The next slice of pairs. Changes that have met all their matches are applied, and leave `changes`.
    fn next_pairs(&mut self, side: usize, changes: &mut Vec<Change>, after: &mut Option<Row>) -> SqlResult<Vec<Pair>> {
        let (mut pairs, needs_pairs) = (Vec::new(), self.spec.gives_pairs || self.spec.rest.is_some());
        for _ in 0..BATCH_ROWS {
            let Some(change) = changes.last() else { break };
            let from = after.take();
            let others = self
                .sets
                .get(1 - side, change.key)
                .range(from.as_ref().map_or(Bound::Unbounded, Bound::Excluded), Bound::Unbounded);
            for (other, copies) in others.take_while(|_| needs_pairs) {
                let weight = change
                    .copies
                    .checked_mul(copies)
                    .ok_or_else(|| exec_datafusion_err!("a join has more than 2^63 copies of a row"))?;
                let mut rows = [change.row.clone(), other.clone()];
                rows.swap(0, side);
                pairs.push(Pair { key: change.key, rows, weight });
                if pairs.len() == BATCH_ROWS {
                    *after = Some(other.clone());
                    return Ok(pairs);
                }
            }
            self.sets.apply(side, change);
            changes.pop();
        }
        Ok(pairs)
    }

    /// Counts the pairs that match, and gives them if they come out.
    fn matching(&mut self, pairs: &[Pair], context: &mut StoreContext) -> SqlResult<Option<RecordBatch>> {
        let (spec, values) =
            (self.spec.clone(), |side: usize| self.sets.values(side, pairs.iter().map(|pair| &pair.rows[side])));
        let values = [values(LEFT)?, values(RIGHT)?];
        let columns = [values.concat(), vec![Arc::new(BooleanArray::from(vec![true; pairs.len()]))]].concat();
        let mut rows = spec.output.assemble_weighted(&columns, int64s(pairs.iter().map(|pair| pair.weight)))?;
        if let Some(rest) = &spec.rest {
            let read = assemble(
                &rest.schema,
                rest.columns.iter().map(|&(side, value)| values[side][value].clone()),
                pairs.len(),
            )?;
            let passes = rest.test(&read, |place, reason| {
                // A pair that leaves was rejected when it came.
                if pairs[place].weight > 0 {
                    context.reject(spec.output.name_row(reason, &rows, place)?);
                }
                Ok(())
            })?;
            for side in [LEFT, RIGHT].into_iter().filter(|&side| spec.gives_alone[side] != [false; 2]) {
                for (pair, _) in pairs.iter().zip(&passes).filter(|(_, passes)| **passes) {
                    self.touched[side].entry((pair.key, pair.rows[side].clone())).or_default()[1] += pair.weight;
                }
            }
            rows = filter_record_batch(&rows, &passes.into())?;
        }
        Ok(spec.gives_pairs.then_some(rows))
    }

    /// How the rows of `side` that stand alone have changed, now that both sides are as the batch leaves them.
    fn find_alone(&mut self, side: usize, context: &mut StoreContext) -> SqlResult<Vec<(Change, bool)>> {
        let (mut touched, had_rows) =
            (std::mem::take(&mut self.touched[side]), std::mem::take(&mut self.had_rows[1 - side]));
        let has_rows = |key: u32| !self.sets.get(1 - side, key).is_empty();
        for (&key, _) in had_rows.iter().filter(|&(&key, &had)| had != has_rows(key)) {
            self.sets.get(side, key).iter().for_each(|(row, _)| _ = touched.entry((key, row.clone())).or_default());
        }
        let (mut rows, mut paired) = (Vec::new(), Vec::new());
        for ((key, row), [more_copies, more_pairs]) in touched {
            let [had_match, has_match] = match self.spec.rest {
                Some(_) => [0, more_pairs].map(|more| self.sets.get(PAIRS + side, key).copies_of(&row) + more > 0),
                None => [had_rows.get(&key).copied().unwrap_or_else(|| has_rows(key)), has_rows(key)],
            };
            let copies = self.sets.get(side, key).copies_of(&row);
            let changes = match had_match == has_match {
                true => [(more_copies, has_match), (0, has_match)],
                false => [(more_copies - copies, had_match), (copies, has_match)],
            };
            let given = changes
                .into_iter()
                .filter(|&(copies, matched)| copies != 0 && self.spec.gives_alone[side][usize::from(matched)]);
            rows.extend(given.map(|(copies, matched)| (Change { key, row: row.clone(), copies }, matched)));
            paired.extend((more_pairs != 0).then_some(Change { key, row, copies: more_pairs }));
        }
        for changes in paired.chunks(BATCH_ROWS) {
            changes.iter().for_each(|change| self.sets.apply(PAIRS + side, change));
            context.log(&self.sets.changes_to_log(PAIRS + side, changes)?)?;
        }
        Ok(rows)
    }

    /// Puts what is left of `step` back.
    fn take(&mut self, step: Step, context: &mut StoreContext) -> SqlResult<Option<RecordBatch>> {
        match step {
            Step::Probe { side, mut changes, mut after } if !changes.is_empty() => {
                let pairs = self.next_pairs(side, &mut changes, &mut after)?;
                self.steps.push_front(Step::Probe { side, changes, after });
                return if pairs.is_empty() { Ok(None) } else { self.matching(&pairs, context) };
            }
            Step::FindAlone { side } => {
                let rows = self.find_alone(side, context)?;
                self.steps.push_front(Step::GiveAlone { side, rows });
            }
            Step::GiveAlone { side, mut rows } if !rows.is_empty() => {
                let slice = rows.split_off(rows.len().saturating_sub(BATCH_ROWS));
                self.steps.push_front(Step::GiveAlone { side, rows });
                let values = self.sets.values(side, slice.iter().map(|(change, _)| &change.row))?;
                let has_match = slice.iter().map(|&(_, has_match)| Some(has_match)).collect();
                return self
                    .alone(side, values, has_match, int64s(slice.iter().map(|(change, _)| change.copies)))
                    .map(Some);
            }
            Step::End => _ = self.sets.sweep()?,
            Step::Probe { .. } | Step::GiveAlone { .. } => {}
        }
        Ok(None)
    }
}

impl Store for ChangingStore {
    fn replay(&mut self, logged: &RecordBatch, _: i64) -> SqlResult<()> {
        self.sets.replay(logged).map(drop)
    }

    fn advance(&mut self, parcels: Parcels, context: &mut StoreContext) -> SqlResult<Vec<RecordBatch>> {
        let (mut output, mut changes, mut bytes) = (Vec::new(), [Vec::new(), Vec::new()], 0);
        for parcel in parcels {
            let (side, parcel) = parcel.map(|(port, parcel)| (port as usize, parcel))?;
            context.reserve(self.bytes() + bytes + self.growth_bytes(parcel.num_rows()))?;
            let parcel = self.without_null_keys(side, parcel, &mut output)?;
            let incoming = self.sets.read(side, &parcel)?;
            changes[side].extend(
                (0..parcel.num_rows()).map(|place| incoming.change(place)).inspect(|of| bytes += of.row.size()),
            );
            context.log(&parcel)?;
        }
        context.reserve(self.bytes() + bytes)?;
        let changes = changes.map(netted);
        for (side, changes) in changes.iter().enumerate() {
            if self.comes_out_alone(side) {
                self.touched[side] =
                    changes.iter().map(|change| ((change.key, change.row.clone()), [change.copies, 0])).collect();
            }
            if self.comes_out_alone(1 - side) && self.spec.rest.is_none() {
                self.had_rows[side] =
                    changes.iter().map(|change| (change.key, !self.sets.get(side, change.key).is_empty())).collect();
            }
        }
        let [left, right] = changes.map(|changes| changes.into_iter().partition(|change| change.copies < 0));
        let probes = [(LEFT, left.0), (RIGHT, right.0), (RIGHT, right.1), (LEFT, left.1)];
        self.steps = probes.into_iter().map(|(side, changes)| Step::Probe { side, changes, after: None }).collect();
        let alone = [LEFT, RIGHT].map(|side| self.comes_out_alone(side).then_some(Step::FindAlone { side }));
        self.steps.extend(alone.into_iter().flatten().chain([Step::End]));
        Ok(output)
    }

    fn has_more(&self) -> bool {
        !self.steps.is_empty()
    }

    fn resume(&mut self, context: &mut StoreContext) -> SqlResult<Vec<RecordBatch>> {
        let Some(step) = self.steps.pop_front() else { return Ok(Vec::new()) };
        Ok(Vec::from_iter(self.take(step, context)?))
    }

    fn export(self: Box<Self>, _: Option<OperatorClock>) -> SqlResult<Vec<RecordBatch>> {
        self.sets.export()
    }

    fn bytes(&mut self) -> usize {
        self.sets.bytes()
    }

    fn growth_bytes(&self, rows: usize) -> usize {
        self.sets.growth_bytes(rows)
    }

    fn keys(&self) -> usize {
        self.sets.len()
    }
}
