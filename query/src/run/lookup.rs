//! A join of the stream to a table. The table is indexed once for each version, and the stream keeps its order.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, BooleanArray, RecordBatch, UInt32Array, UInt32Builder};
use arrow::compute::{concat_batches, take_arrays};
use arrow::datatypes::{DataType, SchemaRef};
use arrow::row::{RowConverter, SortField};
use datafusion::common::{JoinType, NullEquality, internal_err};
use datafusion::logical_expr::{ExprSchemable, Join};
use datafusion::physical_expr::PhysicalExpr;
use hashbrown::HashMap;
use tranche_columnar::used_bytes;
use tranche_common::{Error, MemoryBudget, Reservation};

use super::engine::{BatchEngine, CompiledPlan};
use crate::Tables;
use crate::batch::{BATCH_ROWS, all_nullable, assemble, canonical_key, conform, evaluate_all, holds};
use crate::error::{SqlResult, carry, of_a_table, out_of_memory};
use crate::functions::clock::reading;
use crate::rows::TrackedRows;
use crate::sql::flow::{any_expr, any_node, lookup};
use crate::sql::leaf::{Leaf, LeafInput};

/// What an entry of the index takes, besides its key's bytes.
const INDEX_ENTRY_BYTES: usize = 80;
/// A generous guess at what a value takes in a joined row.
const JOINED_VALUE_BYTES: usize = 16;

pub(super) struct LookupJoin {
    /// As if the stream were on the left.
    kind: JoinType,
    stream_is_left: bool,
    stream_keys: Vec<Arc<dyn PhysicalExpr>>,
    table_keys: Vec<Arc<dyn PhysicalExpr>>,
    key_types: Vec<DataType>,
    encoder: RowConverter,
    nulls_match: bool,
    /// As in NOT IN: a null on either side makes "no match" unknown.
    is_null_aware: bool,
    /// The rest of the condition, over `pair_schema`.
    filter: Option<Arc<dyn PhysicalExpr>>,
    pair_schema: SchemaRef,
    schema: SchemaRef,
    table: CompiledPlan,
    /// The `[table]`s that `table` reads.
    table_names: Vec<String>,
    table_reads_clock: bool,
    index: Option<TableIndex>,
    memory: MemoryBudget,
}

struct TableIndex {
    made_from: Tables,
    rows: RecordBatch,
    /// With no equality in the condition, every row is under the empty key.
    by_key: HashMap<Box<[u8]>, Vec<u32>>,
    has_null_key: bool,
    _reservation: Reservation,
}

/// Row numbers in the stream and in the table.
#[derive(Default)]
struct RowPairs {
    stream: Vec<u32>,
    table: Vec<u32>,
}

/// A batch's keys, encoded.
struct EncodedKeys {
    encoded: Option<arrow::row::Rows>,
    nulls: Vec<arrow::buffer::NullBuffer>,
}

impl EncodedKeys {
    fn bytes(&self, row: usize) -> &[u8] {
        self.encoded.as_ref().map_or(&[], |encoded| encoded.row(row).data())
    }

    fn has_null(&self, row: usize) -> bool {
        self.nulls.iter().any(|nulls| nulls.is_null(row))
    }
}

impl LookupJoin {
    pub async fn compile(join: &Join, schema: SchemaRef, engine: &BatchEngine) -> SqlResult<Self> {
        let Some(sides) = lookup(join) else { return internal_err!("this join does not stream") };
        let (mut stream_keys, mut table_keys, mut key_types) = (Vec::new(), Vec::new(), Vec::new());
        for (left, right) in &join.on {
            let (stream_key, table_key) = if sides.stream_is_left { (left, right) } else { (right, left) };
            stream_keys.push(engine.expr(stream_key, sides.stream.schema())?);
            table_keys.push(engine.expr(table_key, sides.table.schema())?);
            key_types.push(table_key.get_type(sides.table.schema())?);
        }
        let mut table_names = Vec::new();
        any_node(sides.table, |node| {
            if let Some(LeafInput::Table(name)) = Leaf::of(node).map(|leaf| leaf.input.clone()) {
                table_names.push(name);
            }
            false
        });
        let pair_schema = join.left.schema().join(join.right.schema())?;
        Ok(Self {
            kind: sides.kind,
            stream_is_left: sides.stream_is_left,
            stream_keys,
            table_keys,
            encoder: RowConverter::new(key_types.iter().cloned().map(SortField::new).collect())?,
            key_types,
            nulls_match: join.null_equality == NullEquality::NullEqualsNull,
            is_null_aware: join.null_aware,
            filter: join.filter.as_ref().map(|filter| engine.expr(filter, &pair_schema)).transpose()?,
            pair_schema: all_nullable(pair_schema.fields()),
            schema,
            table_names,
            table_reads_clock: any_node(sides.table, |node| any_expr(node, |expr| reading(expr).is_some())),
            table: engine.compile(sides.table.clone()).await?,
            index: None,
            memory: engine.memory.clone(),
        })
    }

    pub async fn refresh(&mut self, tables: &Tables, engine: &BatchEngine) -> SqlResult<()> {
        let mut tables = tables.clone();
        tables.retain(|name, _| self.table_names.contains(name));
        let is_current = |index: &TableIndex| {
            tables.iter().all(|(name, rows)| index.made_from.get(name).is_some_and(|known| Arc::ptr_eq(known, rows)))
        };
        if !self.table_reads_clock && self.index.as_ref().is_some_and(is_current) {
            return Ok(());
        }
        self.index = None;
        let batches = engine.run(&self.table, &tables).await;
        let index = batches.and_then(|batches| self.index_of(&batches, tables));
        self.index = Some(index.map_err(of_a_table)?);
        Ok(())
    }

    fn index_of(&self, batches: &[RecordBatch], made_from: Tables) -> SqlResult<TableIndex> {
        let schema = all_nullable(self.table.logical.schema().fields());
        let batches = batches.iter().map(|batch| assemble(&schema, batch.columns().iter().cloned(), batch.num_rows()));
        let rows = concat_batches(&schema, &batches.collect::<SqlResult<Vec<_>>>()?)?;
        let keys = self.keys(&self.table_keys, &rows)?;
        let key_bytes = keys.encoded.as_ref().map_or(0, arrow::row::Rows::size);
        let mut reservation = self.memory.reserve("the index of a joined table");
        let bytes = used_bytes(rows.columns()) + key_bytes + rows.num_rows() * INDEX_ENTRY_BYTES;
        reservation.displace(bytes as u64).map_err(carry)?;
        let mut by_key: HashMap<Box<[u8]>, Vec<u32>> = HashMap::new();
        for row in (0..rows.num_rows()).filter(|&row| self.nulls_match || !keys.has_null(row)) {
            by_key.entry(keys.bytes(row).into()).or_default().push(row as u32);
        }
        let has_null_key = (0..rows.num_rows()).any(|row| keys.has_null(row));
        Ok(TableIndex { made_from, rows, by_key, has_null_key, _reservation: reservation })
    }

    fn keys(&self, exprs: &[Arc<dyn PhysicalExpr>], batch: &RecordBatch) -> SqlResult<EncodedKeys> {
        let columns = evaluate_all(exprs, batch)?.into_iter().zip(&self.key_types);
        let columns = columns.map(|(column, wanted)| Ok(canonical_key(&conform(column, wanted)?)));
        let columns = columns.collect::<SqlResult<Vec<_>>>()?;
        Ok(EncodedKeys {
            encoded: (!columns.is_empty()).then(|| self.encoder.convert_columns(&columns)).transpose()?,
            nulls: columns.iter().filter_map(|column| column.logical_nulls()).collect(),
        })
    }

    pub fn apply(&self, rows: &TrackedRows) -> SqlResult<TrackedRows> {
        let Some(index) = &self.index else { return Err(carry(Error::bug("a join ran before its table was loaded"))) };
        let keys = self.keys(&self.stream_keys, &rows.batch)?;
        let matches = self.matches(&rows.batch, &keys, index)?;
        if matches!(self.kind, JoinType::Inner | JoinType::Left) {
            let (stream, table) = match self.kind {
                JoinType::Left => with_unmatched(&matches, rows.len()),
                _ => (matches.stream.into(), matches.table.into()),
            };
            return rows.derive(self.side_by_side(&self.schema, &rows.batch, &stream, index, &table)?, &stream);
        }
        let mut is_matched = vec![false; rows.len()];
        matches.stream.iter().for_each(|&row| is_matched[row as usize] = true);
        let is_unknown =
            |row| self.is_null_aware && index.rows.num_rows() > 0 && (index.has_null_key || keys.has_null(row));
        let marks =
            is_matched.iter().enumerate().map(|(row, &matched)| (matched || !is_unknown(row)).then_some(matched));
        let marks: BooleanArray = marks.collect();
        match self.kind {
            JoinType::LeftSemi => rows.filter(&marks),
            JoinType::LeftAnti => rows.filter(&arrow::compute::not(&marks)?),
            _ => {
                let columns = rows.batch.columns().iter().cloned().chain([Arc::new(marks) as ArrayRef]);
                Ok(TrackedRows { batch: assemble(&self.schema, columns, rows.len())?, origins: rows.origins.clone() })
            }
        }
    }

    /// In the stream's order. Candidates are filtered a batch at a time, so only matches pile up.
    fn matches(&self, stream: &RecordBatch, keys: &EncodedKeys, index: &TableIndex) -> SqlResult<RowPairs> {
        let one_is_enough = self.filter.is_none() && !matches!(self.kind, JoinType::Inner | JoinType::Left);
        let mut reservation = self.memory.reserve("the rows that a join with a table makes of one record");
        let (mut matches, mut candidates) = (RowPairs::default(), RowPairs::default());
        for row in 0..stream.num_rows() {
            let found = index
                .by_key
                .get(keys.bytes(row))
                .map_or(&[][..], |found| if one_is_enough { &found[..1] } else { found });
            candidates.stream.extend(std::iter::repeat_n(row as u32, found.len()));
            candidates.table.extend(found);
            if candidates.table.len() >= BATCH_ROWS || row + 1 == stream.num_rows() {
                self.keep_matches(std::mem::take(&mut candidates), stream, index, &mut matches)?;
                let bytes = matches.table.len() * (self.schema.fields().len() + 1) * JOINED_VALUE_BYTES;
                reservation.resize(bytes as u64).map_err(|error| out_of_memory(error, bytes as u64))?;
            }
        }
        Ok(matches)
    }

    fn keep_matches(
        &self,
        candidates: RowPairs,
        stream: &RecordBatch,
        index: &TableIndex,
        matches: &mut RowPairs,
    ) -> SqlResult<()> {
        let Some(filter) = self.filter.as_ref().filter(|_| !candidates.table.is_empty()) else {
            matches.stream.extend(candidates.stream);
            matches.table.extend(candidates.table);
            return Ok(());
        };
        let (stream_rows, table_rows) = (candidates.stream.into(), candidates.table.into());
        let pairs = self.side_by_side(&self.pair_schema, stream, &stream_rows, index, &table_rows)?;
        for (pair, _) in holds(filter, &pairs)?.iter().enumerate().filter(|(_, holds)| *holds == Some(true)) {
            matches.stream.push(stream_rows.value(pair));
            matches.table.push(table_rows.value(pair));
        }
        Ok(())
    }

    fn side_by_side(
        &self,
        schema: &SchemaRef,
        stream: &RecordBatch,
        stream_rows: &UInt32Array,
        index: &TableIndex,
        table_rows: &UInt32Array,
    ) -> SqlResult<RecordBatch> {
        let stream = take_arrays(stream.columns(), stream_rows, None)?;
        let table = take_arrays(index.rows.columns(), table_rows, None)?;
        let (left, right) = if self.stream_is_left { (stream, table) } else { (table, stream) };
        assemble(schema, left.into_iter().chain(right), stream_rows.len())
    }
}

/// The matches, with each stream row that has none paired with null in its place.
fn with_unmatched(matches: &RowPairs, rows: usize) -> (UInt32Array, UInt32Array) {
    let (mut stream, mut table) = (Vec::with_capacity(rows), UInt32Builder::with_capacity(rows));
    let mut pairs = matches.stream.iter().zip(&matches.table).peekable();
    for row in 0..rows as u32 {
        let before = stream.len();
        while let Some((_, &found)) = pairs.next_if(|&(&matched, _)| matched == row) {
            stream.push(row);
            table.append_value(found);
        }
        if stream.len() == before {
            stream.push(row);
            table.append_null();
        }
    }
    (stream.into(), table.finish())
}
