//! After the shuffle: the results that a batch's changes have changed.

use std::cmp::Ordering;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, RecordBatch, UInt32Array};
use arrow::compute::{concat, take_arrays};
use hashbrown::HashMap;

use super::ChangingSpec;
use super::calls::Summary;
use super::stretches::{Stretch, next_stretch};
use crate::batch::{BATCH_ROWS, assemble, int64s};
use crate::error::SqlResult;
use crate::operators::interface::weights::sameness;
use crate::operators::interface::{OperatorClock, Parcels, Store, StoreContext};
use crate::operators::shared::sets::{Change, KeyedSets, Row, netted};

pub(super) struct ChangingStore {
    spec: Arc<ChangingSpec>,
    sets: KeyedSets,
    /// Those of this batch that are still to be applied, by key and row.
    changes: Vec<Change>,
    /// By key, in the order of their rows. They only save work, so they are not logged.
    summaries: HashMap<u32, Vec<(Row, Summary)>>,
}

impl ChangingStore {
    pub fn new(spec: &Arc<ChangingSpec>) -> SqlResult<Self> {
        Ok(Self {
            spec: spec.clone(),
            sets: KeyedSets::new(&spec.sets)?,
            changes: Vec::new(),
            summaries: HashMap::new(),
        })
    }

    /// Applies the changes of some keys, and gives their stretches.
    fn next_stretches(&mut self) -> Vec<Stretch> {
        let (mut stretches, mut rows) = (Vec::new(), 0);
        while let Some(key) = self.changes.last().map(|last| last.key).filter(|_| rows < BATCH_ROWS) {
            let all = self.changes.split_off(self.changes.partition_point(|change| change.key < key));
            let (mut changes, mut none) = (&all[..], Vec::new());
            while !changes.is_empty() {
                let summaries = self.summaries.get_mut(&key).unwrap_or(&mut none);
                let stretch = next_stretch(self.sets.get(0, key), &mut changes, self.spec.functions.reach, summaries);
                rows += stretch.rows.iter().map(Vec::len).sum::<usize>();
                stretches.push(stretch);
            }
            all.iter().for_each(|change| self.sets.apply(0, change));
        }
        stretches
    }

    /// The keys and values of the stretches' rows, and then a column for each function.
    fn evaluate(&mut self, stretches: &[Stretch]) -> SqlResult<(Vec<ArrayRef>, Vec<ArrayRef>)> {
        let all = || stretches.iter().flat_map(|stretch| stretch.rows.iter().flatten().map(|row| (stretch.key, row)));
        let columns =
            [self.sets.key_columns(all().map(|of| of.0))?, self.sets.values(0, all().map(|of| of.1))?].concat();
        let (functions, mut pieces, mut first) = (&self.spec.functions, Vec::new(), 0);
        let batch = assemble(&functions.schema, columns.iter().cloned(), all().count())?;
        for stretch in stretches {
            for (is_new, rows) in [false, true].into_iter().zip(&stretch.rows).filter(|(_, rows)| !rows.is_empty()) {
                let (results, summaries) = functions.evaluate(&batch.slice(first, rows.len()), &stretch.summary)?;
                for (place, summary) in summaries.into_iter().filter(|_| is_new) {
                    self.summaries.entry(stretch.key).or_default().push((rows[place].clone(), summary));
                }
                pieces.push(results);
                first += rows.len();
            }
        }
        let joined = |function: usize| {
            concat(&Vec::from_iter(pieces.iter().map(|results| results[function].as_ref() as &dyn Array)))
        };
        Ok((columns, (0..pieces.first().map_or(0, Vec::len)).map(joined).collect::<Result<_, _>>()?))
    }

    fn differences(&mut self, stretches: &[Stretch]) -> SqlResult<Vec<RecordBatch>> {
        let (columns, results) = self.evaluate(stretches)?;
        let (is_same, mut changed, mut first) = (sameness(&results, &results)?, Vec::new(), 0);
        for Stretch { rows: [old, new], .. } in stretches {
            let mut olds = (first..).zip(old).peekable();
            let mut news = (first + old.len()..).zip(new).peekable();
            while olds.peek().or(news.peek()).is_some() {
                let order = match (olds.peek(), news.peek()) {
                    (Some(old), Some(new)) => old.1.cmp(new.1),
                    (old, _) => {
                        if old.is_some() {
                            Ordering::Less
                        } else {
                            Ordering::Greater
                        }
                    }
                };
                let (old, new) = (olds.next_if(|_| order.is_le()), news.next_if(|_| order.is_ge()));
                if !old.zip(new).is_some_and(|(old, new)| is_same(old.0, new.0)) {
                    changed
                        .extend(old.map(|old| (old.0 as u32, -1)).into_iter().chain(new.map(|new| (new.0 as u32, 1))));
                }
            }
            first += old.len() + new.len();
        }
        let columns = [columns, results].concat();
        let output = |changed: &[(u32, i64)]| {
            let rows = take_arrays(&columns, &UInt32Array::from_iter_values(changed.iter().map(|of| of.0)), None)?;
            self.spec.output.assemble_weighted(&rows, int64s(changed.iter().map(|of| of.1)))
        };
        changed.chunks(BATCH_ROWS).map(output).collect()
    }
}

impl Store for ChangingStore {
    fn replay(&mut self, logged: &RecordBatch, _: i64) -> SqlResult<()> {
        self.sets.replay(logged).map(drop)
    }

    fn advance(&mut self, parcels: Parcels, context: &mut StoreContext) -> SqlResult<Vec<RecordBatch>> {
        let (mut changes, mut bytes) = (Vec::new(), 0);
        for parcel in parcels {
            let (_, parcel) = parcel?;
            context.reserve(self.bytes() + bytes + self.growth_bytes(parcel.num_rows()))?;
            let incoming = self.sets.read(0, &parcel)?;
            changes.extend(
                (0..parcel.num_rows()).map(|place| incoming.change(place)).inspect(|of| bytes += of.row.size()),
            );
            context.log(&parcel)?;
        }
        context.reserve(self.bytes() + bytes)?;
        self.changes = netted(changes);
        self.resume(context)
    }

    fn has_more(&self) -> bool {
        !self.changes.is_empty()
    }

    fn resume(&mut self, _: &mut StoreContext) -> SqlResult<Vec<RecordBatch>> {
        let stretches = self.next_stretches();
        let output = if stretches.is_empty() { Vec::new() } else { self.differences(&stretches)? };
        if !self.has_more() {
            self.changes = Vec::new();
            if self.sets.sweep()? {
                self.summaries.clear();
            }
        }
        Ok(output)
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
