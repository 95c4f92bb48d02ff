//! After the shuffle: how each key's first rows differ from what they were.

use std::cmp::Ordering;
use std::sync::Arc;

use arrow::array::RecordBatch;

use super::TopSpec;
use super::top::{Place, Ranking};
use crate::batch::{BATCH_ROWS, int64s};
use crate::error::SqlResult;
use crate::operators::interface::{OperatorClock, Parcels, Store, StoreContext};
use crate::operators::shared::sets::{Change, KeyedSets};

pub(super) struct TopStore {
    spec: Arc<TopSpec>,
    sets: KeyedSets,
    /// The keys of this batch that are still to come out, the last first, each with where its places begin in `before`.
    touched: Vec<(u32, usize)>,
    /// Their first rows, as the batch found them.
    before: Vec<Place>,
    /// By key, whether it is in `touched`.
    is_touched: Vec<bool>,
}

impl TopStore {
    pub fn new(spec: &Arc<TopSpec>) -> SqlResult<Self> {
        let (touched, before, is_touched) = Default::default();
        Ok(Self { spec: spec.clone(), sets: KeyedSets::new(&spec.sets)?, touched, before, is_touched })
    }

    fn take_in(&mut self, parcel: &RecordBatch) -> SqlResult<()> {
        let (incoming, TopSpec { cut, only_appends, .. }) = (self.sets.read(0, parcel)?, &*self.spec);
        self.is_touched.resize(self.sets.len(), false);
        for (place, &key) in incoming.keys.iter().enumerate() {
            let set = self.sets.get(0, key);
            if *only_appends && cut.leaves_out(set, incoming.rows.bytes(place)) {
                continue;
            }
            if !std::mem::replace(&mut self.is_touched[key as usize], true) {
                self.touched.push((key, self.before.len()));
                cut.add_top(set, &mut self.before);
            }
            self.sets.add(0, &incoming, place);
            if *only_appends && cut.by == Ranking::RowNumber {
                self.sets.edit(0, key, |set| cut.trim(set));
            }
        }
        Ok(())
    }

    /// Adds to `changes` what has become of the next key's first rows, and to `entered` the rows that are new among them.
    fn compare_next(&mut self, changes: &mut Vec<(u32, Place)>, entered: &mut Vec<Change>, after: &mut Vec<Place>) {
        let (Some((key, first)), cut) = (self.touched.pop(), self.spec.cut) else { return };
        self.is_touched[key as usize] = false;
        cut.add_top(self.sets.get(0, key), after);
        let earlier = changes.len();
        let (mut old, mut new) = (self.before.drain(first..).peekable(), after.drain(..).peekable());
        loop {
            let order = match (old.peek(), new.peek()) {
                (Some(old), Some(new)) => (&old.row, old.ranks).cmp(&(&new.row, new.ranks)),
                (old, _) => {
                    if old.is_some() {
                        Ordering::Less
                    } else {
                        Ordering::Greater
                    }
                }
            };
            let (old, new) = (old.next_if(|_| order.is_le()), new.next_if(|_| order.is_ge()));
            let copies = new.as_ref().map_or(0, |new| new.copies) - old.as_ref().map_or(0, |old| old.copies);
            let Some(place) = new.or(old) else { break };
            changes.extend((copies != 0).then_some((key, Place { copies, ..place })));
        }
        drop(old);
        if self.spec.only_appends {
            for alike in changes[earlier..].chunk_by(|one, next| one.1.row == next.1.row) {
                let copies = alike.iter().map(|(_, place)| place.copies).sum();
                entered.extend((copies > 0).then(|| Change { key, row: alike[0].1.row.clone(), copies }));
            }
            self.sets.edit(0, key, |set| cut.trim(set));
        }
    }

    fn output_of(&mut self, changes: &[(u32, Place)]) -> SqlResult<RecordBatch> {
        let places = || changes.iter().map(|(_, place)| place);
        let mut columns = self.sets.key_columns(changes.iter().map(|&(key, _)| key))?;
        columns.extend(self.sets.values(0, places().map(|place| &place.row))?);
        columns.extend(Ranking::ALL.map(|ranking| int64s(places().map(|place| place.ranks[ranking as usize]))));
        self.spec.output.assemble_weighted(&columns, int64s(places().map(|place| place.copies)))
    }
}

impl Store for TopStore {
    /// Nothing is logged of a row that falls out of the first for good.
    fn replay(&mut self, logged: &RecordBatch, _: i64) -> SqlResult<()> {
        let mut keys = self.sets.replay(logged)?;
        if self.spec.only_appends {
            keys.dedup();
            keys.into_iter().for_each(|key| self.sets.edit(0, key, |set| self.spec.cut.trim(set)));
        }
        Ok(())
    }

    fn advance(&mut self, parcels: Parcels, context: &mut StoreContext) -> SqlResult<Vec<RecordBatch>> {
        for parcel in parcels {
            let (_, parcel) = parcel?;
            context.reserve(self.bytes() + self.growth_bytes(parcel.num_rows()))?;
            self.take_in(&parcel)?;
            if !self.spec.only_appends {
                context.log(&parcel)?;
            }
        }
        context.reserve(self.bytes())?;
        self.resume(context)
    }

    fn has_more(&self) -> bool {
        !self.touched.is_empty()
    }

    fn resume(&mut self, context: &mut StoreContext) -> SqlResult<Vec<RecordBatch>> {
        let (mut changes, mut entered, mut after) = (Vec::new(), Vec::new(), Vec::new());
        while changes.len() < BATCH_ROWS && self.has_more() {
            self.compare_next(&mut changes, &mut entered, &mut after);
        }
        for entered in entered.chunks(BATCH_ROWS) {
            context.log(&self.sets.changes_to_log(0, entered)?)?;
        }
        let output = changes.chunks(2 * BATCH_ROWS).map(|changes| self.output_of(changes)).collect();
        if !self.has_more() {
            (self.touched, self.before) = Default::default();
            self.sets.sweep()?;
        }
        output
    }

    fn export(self: Box<Self>, _: Option<OperatorClock>) -> SqlResult<Vec<RecordBatch>> {
        self.sets.export()
    }

    fn bytes(&mut self) -> usize {
        self.sets.bytes()
            + self.before.capacity() * size_of::<Place>()
            + size_of_val(&self.touched[..])
            + self.is_touched.capacity()
    }

    fn growth_bytes(&self, rows: usize) -> usize {
        self.sets.growth_bytes(rows)
    }

    fn keys(&self) -> usize {
        self.sets.len()
    }
}
