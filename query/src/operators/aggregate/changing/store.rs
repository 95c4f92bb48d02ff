//! After the shuffle: each group's result before and after the batch.

use arrow::array::{ArrayRef, AsArray, BooleanArray, RecordBatch, UInt32Array};
use arrow::compute::{filter_record_batch, take_arrays};
use arrow::datatypes::Int64Type;

use super::{ChangingAggregate, Lifetime};
use crate::batch::{STATE_BATCH_ROWS, repeated, slices};
use crate::error::SqlResult;
use crate::operators::interface::weights::sameness;
use crate::operators::interface::{KeyedRows, Operator, OperatorClock, Parcels, Store, StoreContext};
use crate::operators::shared::accumulators::Accumulators;
use crate::operators::shared::groups::{Groups, PartialResults};
use crate::operators::shared::keys::KeyIndex;

/// Groups that have ended are not worth a rebuild until there are this many.
const FEW_GROUPS: usize = 64;

pub(super) struct ChangingStore {
    spec: ChangingAggregate,
    keys: KeyIndex,
    accumulators: Accumulators,
    /// By group, its number of rows or the end of its window, as its [`Lifetime`] needs.
    lives: Vec<i64>,
    rows_since_sweep: usize,
    /// The results of some of a group's values add up only if every part gives the group, changed or not.
    may_run_in_parts: bool,
}

impl ChangingStore {
    pub fn new(spec: &ChangingAggregate) -> SqlResult<Self> {
        Ok(Self {
            spec: spec.clone(),
            keys: KeyIndex::new(&spec.group_by.keys)?,
            accumulators: Accumulators::new(&spec.group_by)?,
            lives: Vec::new(),
            rows_since_sweep: 0,
            may_run_in_parts: spec.value_sets().is_some(),
        })
    }

    fn is_in_result(&self, group: usize) -> bool {
        self.lives.get(group).is_some_and(|&rows| rows > 0 || !matches!(self.spec.lifetime, Lifetime::WhileItHasRows))
    }

    fn is_kept(&self, group: usize, closed: i64) -> bool {
        match self.spec.lifetime {
            Lifetime::ForGood => true,
            Lifetime::WhileItHasRows => self.lives[group] != 0,
            Lifetime::WhileOpen(_) => self.lives[group] > closed,
        }
    }

    fn merge(&mut self, partials: KeyedRows, groups: &[usize]) -> SqlResult<()> {
        self.lives.resize(self.keys.len(), 0);
        match (self.spec.lifetime, partials.values.last()) {
            (Lifetime::WhileItHasRows, Some(rows)) => {
                groups
                    .iter()
                    .zip(rows.as_primitive::<Int64Type>().values())
                    .for_each(|(&group, rows)| self.lives[group] += rows);
            }
            (Lifetime::WhileOpen(end), _) => {
                let ends = end.times(partials.keys)?;
                groups.iter().zip(&ends).for_each(|(&group, end)| self.lives[group] = end.unwrap_or(i64::MAX));
            }
            _ => {}
        }
        self.rows_since_sweep += groups.len();
        self.accumulators.merge(partials, groups, self.keys.len())
    }

    /// Adds partial results of different groups. Gives the rows that leave, and those that arrive.
    fn change(&mut self, partials: KeyedRows, context: &mut StoreContext) -> SqlResult<[RecordBatch; 2]> {
        let groups = self.keys.intern(partials.keys, partials.len)?.0.to_vec();
        let known = Vec::from_iter((0..groups.len()).filter(|&row| self.is_in_result(groups[row])));
        let known_groups = Vec::from_iter(known.iter().map(|&row| groups[row]));
        let old = (!known.is_empty()).then(|| self.accumulators.results(Some(&known_groups))).transpose()?;
        self.merge(partials, &groups)?;
        let new = self.accumulators.results(Some(&groups))?;

        let output = &self.spec.group_by.output;
        let computed = [partials.keys, &new.columns].concat();
        let mut arrives = Vec::from_iter(groups.iter().map(|&group| self.is_in_result(group)));
        if !new.failures.is_empty() {
            let name_row = output.namer(&computed)?;
            for (&row, reason) in &new.failures {
                if std::mem::take(&mut arrives[row]) {
                    context.reject(name_row(reason, row)?);
                }
            }
        }
        let (mut leaving, mut leaving_keys) = (Vec::new(), Vec::new());
        let old_columns = old.as_ref().map_or(&new.columns, |old| &old.columns);
        // The number of rows is no part of the result.
        let shown = new.columns.len() - usize::from(matches!(self.spec.lifetime, Lifetime::WhileItHasRows));
        let is_same = sameness(&old_columns[..shown], &new.columns[..shown])?;
        for (place, &row) in known.iter().enumerate() {
            if old.as_ref().is_some_and(|old| old.failures.contains_key(&place)) {
                continue;
            }
            if arrives[row] && !self.may_run_in_parts && is_same(place, row) {
                arrives[row] = false;
            } else {
                leaving.push(place as u32);
                leaving_keys.push(row as u32);
            }
        }
        let take = |columns: &[ArrayRef], rows: Vec<u32>| take_arrays(columns, &UInt32Array::from(rows), None);
        let weights = repeated(-1, leaving.len());
        let left = output
            .assemble_weighted(&[take(partials.keys, leaving_keys)?, take(old_columns, leaving)?].concat(), weights)?;
        let all = output.assemble_weighted(&computed, repeated(1, groups.len()))?;
        Ok([left, filter_record_batch(&all, &arrives.into())?])
    }

    /// Looks for groups that have ended as often as the rows that have come pay for, and rebuilds the table once they
    /// are a quarter of it.
    fn sweep(&mut self, watermark: i64) -> SqlResult<()> {
        let len = self.keys.len();
        if matches!(self.spec.lifetime, Lifetime::ForGood) || len < FEW_GROUPS || self.rows_since_sweep * 4 < len {
            return Ok(());
        }
        if (0..len).filter(|&group| self.is_kept(group, watermark)).count() * 4 < len * 3 {
            let old = Box::new(std::mem::replace(self, Self::new(&self.spec)?));
            let kept = old.export(Some(OperatorClock { closed: watermark, ..OperatorClock::default() }))?;
            kept.iter().try_for_each(|logged| self.replay(logged, i64::MIN))?;
        }
        self.rows_since_sweep = 0;
        Ok(())
    }
}

impl Store for ChangingStore {
    fn replay(&mut self, logged: &RecordBatch, closed: i64) -> SqlResult<()> {
        let (port, mut logged) = (self.spec.port.clone(), logged.clone());
        if let Lifetime::WhileOpen(end) = self.spec.lifetime {
            let is_open = end
                .times(port.parcel.keys(&logged))?
                .iter()
                .map(|end| Some(end.is_none_or(|end| end > closed)))
                .collect();
            logged = filter_record_batch(&logged, &is_open)?;
        }
        let partials = port.parcel.rows(&logged);
        if partials.len == 0 {
            return Ok(());
        }
        let groups = self.keys.intern(partials.keys, partials.len)?.0.to_vec();
        self.merge(partials, &groups)
    }

    fn advance(&mut self, parcels: Parcels, context: &mut StoreContext) -> SqlResult<Vec<RecordBatch>> {
        let ChangingAggregate { group_by, port, .. } = &self.spec.clone();
        let touched = Groups::of_parcels(group_by, port, parcels, self.bytes(), context)?;
        let (rows, partials) = match touched.len() {
            0 if group_by.keys.is_empty() && self.keys.len() == 0 => (1, group_by.partial_of_nothing()?),
            0 => return Ok(Vec::new()),
            rows => (rows, touched.into_partials()?),
        };
        let mut output = Vec::new();
        for piece in slices(&port.parcel.assemble(partials, rows)?, STATE_BATCH_ROWS) {
            context.reserve(self.bytes() + self.growth_bytes(piece.num_rows()))?;
            context.log(&piece)?;
            for changes in self.change(port.parcel.rows(&piece), context)? {
                context.hold(changes.columns());
                output.push(changes);
            }
            context.reserve(self.bytes())?;
        }
        self.sweep(context.clock.watermark)?;
        Ok(output)
    }

    /// In a part of a log, a group whose rows cancel may still change its other totals.
    fn export(self: Box<Self>, forget: Option<OperatorClock>) -> SqlResult<Vec<RecordBatch>> {
        let is_kept = |group| Some(forget.is_none_or(|clock| self.is_kept(group, clock.closed)));
        let kept: BooleanArray = (0..self.keys.len()).map(is_kept).collect();
        if kept.true_count() == 0 {
            return Ok(Vec::new());
        }
        let all = self
            .spec
            .port
            .parcel
            .assemble([self.keys.into_keys()?, self.accumulators.into_states()?].concat(), kept.len())?;
        Ok(slices(&filter_record_batch(&all, &kept)?, STATE_BATCH_ROWS).collect())
    }

    fn bytes(&mut self) -> usize {
        self.keys.bytes() + self.accumulators.bytes() + self.lives.capacity() * size_of::<i64>()
    }

    fn growth_bytes(&self, rows: usize) -> usize {
        self.keys.growth_bytes(rows) + self.accumulators.growth_bytes(rows)
    }

    fn keys(&self) -> usize {
        self.keys.len()
    }
}
