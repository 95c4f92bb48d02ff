//! After the shuffle: a batch's changes, added up. Nothing is kept for the next.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, BooleanArray, RecordBatch, UInt32Array};
use arrow::compute::take_arrays;
use datafusion::common::internal_err;
use hashbrown::HashMap;
use tranche_common::Error;

use super::{NetSpec, WEIGHT};
use crate::batch::{repeated, take_rows};
use crate::error::{SqlResult, carry};
use crate::operators::interface::{OperatorClock, Parcels, Store, StoreContext};
use crate::operators::shared::keys::KeyIndex;
use crate::operators::shared::sets::repeated_places;

/// What a row that leaves takes in the table that finds its twins, besides its bytes.
const ENTRY_BYTES: usize = 64;

pub(super) struct NetStore(Arc<NetSpec>);

/// A parcel, and the weight that is left of each of its rows.
type Weighed = (RecordBatch, Vec<i64>);

impl NetStore {
    pub fn new(spec: &Arc<NetSpec>) -> Self {
        Self(spec.clone())
    }

    /// Moves the weights of each row that both leaves and arrives to one of its places.
    fn cancel(&self, parcels: &mut [Weighed], context: &mut StoreContext) -> SqlResult<()> {
        let encode = |parcel: &RecordBatch| self.0.codec.encode(&parcel.columns()[1..]);
        let mut leaving = Vec::new();
        for (number, (parcel, weights)) in parcels.iter().enumerate() {
            let rows =
                UInt32Array::from_iter_values((0..weights.len() as u32).filter(|&row| weights[row as usize] < 0));
            if !rows.is_empty() {
                let taken = take_rows(parcel, &rows)?;
                context.hold(taken.columns());
                leaving.push((number, encode(&taken)?, rows));
            }
        }
        let count = leaving.iter().map(|(.., rows)| rows.len()).sum();
        context.reserve(count * ENTRY_BYTES)?;
        let mut firsts: HashMap<&[u8], (usize, usize)> = HashMap::with_capacity(count);
        let move_weight = |parcels: &mut [Weighed], from: (usize, usize), to: (usize, usize)| {
            let weight = std::mem::take(&mut parcels[from.0].1[from.1]);
            parcels[to.0].1[to.1] += weight;
        };
        for (number, encoded, rows) in &leaving {
            for (place, &row) in rows.values().iter().enumerate() {
                let own = (*number, row as usize);
                move_weight(parcels, own, *firsts.entry(encoded.bytes(place)).or_insert(own));
            }
        }
        for number in (0..parcels.len()).filter(|_| count > 0) {
            if parcels[number].1.iter().any(|&weight| weight > 0) {
                let encoded = encode(&parcels[number].0)?;
                for row in 0..parcels[number].1.len() {
                    if let Some(&first) = (parcels[number].1[row] > 0).then(|| firsts.get(encoded.bytes(row))).flatten()
                    {
                        move_weight(parcels, (number, row), first);
                    }
                }
            }
        }
        Ok(())
    }

    fn rows_at(&self, parcel: &RecordBatch, places: &UInt32Array, last: ArrayRef) -> SqlResult<RecordBatch> {
        let own = &parcel.columns()[1..];
        let is_whole = places.values().iter().copied().eq(0..parcel.num_rows() as u32);
        let columns = if is_whole { own.to_vec() } else { take_arrays(own, places, None)? };
        self.0.output.assemble(&[columns, vec![last]].concat(), places.len())
    }

    /// What leaves comes first, so that a reader never holds two rows for one that changed.
    fn diffs(&self, parcels: &[Weighed]) -> SqlResult<Vec<RecordBatch>> {
        let with_sign = |sign: i64| {
            parcels.iter().map(move |(parcel, weights)| {
                let places = repeated_places(weights.iter().map(|weight| weight * sign));
                self.rows_at(parcel, &places, repeated(sign, places.len()))
            })
        };
        with_sign(-1).chain(with_sign(1)).collect()
    }

    fn upserts(&self, parcels: &[Weighed], context: &mut StoreContext) -> SqlResult<Vec<RecordBatch>> {
        let (layout, mut index) = (&self.0.port.parcel, KeyIndex::new(&self.0.keys)?);
        // By key, how many rows leave and how many arrive.
        let (mut counts, mut keys) = (Vec::<[i64; 2]>::new(), Vec::new());
        for (parcel, weights) in parcels {
            let (numbers, len) = index.intern(layout.keys(parcel), parcel.num_rows())?;
            counts.resize(len, [0; 2]);
            numbers
                .iter()
                .zip(weights)
                .for_each(|(&key, &weight)| counts[key][usize::from(weight > 0)] += weight.abs());
            keys.push(numbers.to_vec());
            context.reserve(index.bytes() + size_of_val(&counts[..]))?;
        }
        // Deletes come first, in case the sink has another unique index.
        let mut output = [Vec::new(), Vec::new()];
        for ((parcel, weights), keys) in parcels.iter().zip(keys) {
            let (mut places, nulls) =
                ([Vec::new(), Vec::new()], Vec::from_iter(layout.keys(parcel).iter().filter_map(Array::logical_nulls)));
            for (row, (&weight, key)) in weights.iter().zip(keys).enumerate().filter(|(_, (weight, _))| **weight != 0) {
                match counts[key] {
                    _ if nulls.iter().any(|nulls| nulls.is_null(row)) && weight < 0 => {}
                    _ if nulls.iter().any(|nulls| nulls.is_null(row)) => context.reject(format!(
                        "the sink's `key` is {} in a row of the result, and a null identifies no row; give it a value with \
                         coalesce() where it is grouped by, or leave the row out with WHERE",
                        layout.show_key(parcel, row)?
                    )),
                    [0..=1, 0..=1] if weight > 0 || counts[key][1] == 0 => places[usize::from(weight > 0)].push(row as u32),
                    [0..=1, 0..=1] => {}
                    _ => return Err(carry(repeated_key(&layout.show_key(parcel, row)?))),
                }
            }
            for (arrives, places) in places.into_iter().enumerate() {
                let is_delete = BooleanArray::from(vec![arrives == 0; places.len()]);
                output[arrives].push(self.rows_at(parcel, &places.into(), Arc::new(is_delete))?);
            }
        }
        Ok(output.concat())
    }
}

fn repeated_key(key: &str) -> Error {
    Error::fatal(format!("several rows of the result have the sink's `key`, {key}"))
        .remedy("a source's primary_key must differ between any two of its Kafka keys; correct it, and start again with --reset-state")
}

impl Store for NetStore {
    fn replay(&mut self, _: &RecordBatch, _: i64) -> SqlResult<()> {
        internal_err!("the changes of a result have no log")
    }

    fn advance(&mut self, parcels: Parcels, context: &mut StoreContext) -> SqlResult<Vec<RecordBatch>> {
        let mut all = Vec::new();
        for parcel in parcels {
            let (_, parcel) = parcel?;
            context.hold(parcel.columns());
            context.reserve(0)?;
            let weights = self.0.port.parcel.times(&parcel, WEIGHT).values().to_vec();
            all.push((parcel, weights));
        }
        self.cancel(&mut all, context)?;
        if self.0.is_keyed { self.upserts(&all, context) } else { self.diffs(&all) }
    }

    fn export(self: Box<Self>, _: Option<OperatorClock>) -> SqlResult<Vec<RecordBatch>> {
        Ok(Vec::new())
    }

    fn bytes(&mut self) -> usize {
        0
    }

    fn growth_bytes(&self, _: usize) -> usize {
        0
    }

    fn keys(&self) -> usize {
        0
    }
}
