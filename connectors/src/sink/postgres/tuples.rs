//! A batch as the tuples of a binary `COPY`.

use std::ops::Range;

use arrow::array::RecordBatch;
use arrow::buffer::BooleanBuffer;
use bytes::{BufMut, Bytes};
use tokio_postgres::types::Type;
use tranche_common::{Error, Result, warn_once};

use super::table::PostgresTable;
use super::target::TargetTable;
use super::values::{NULL_FIELD, Values};
use crate::encode::local_time::clock_readings;
use crate::sink::columns::flags;
use crate::sink::contract::RejectedRow;

pub(super) struct Tuples {
    data: Bytes,
    /// Where each tuple starts, and where the last one ends.
    bounds: Vec<usize>,
}

impl Tuples {
    /// For a staged table, each tuple ends in its rank, counted from `first_rank`, and whether it is a delete.
    pub fn encode(
        rows: &RecordBatch,
        target: &TargetTable,
        table: &PostgresTable,
        first_rank: u64,
    ) -> Result<Result<Self, Vec<RejectedRow>>> {
        let columns = target.columns.iter().zip(&table.columns);
        let values = columns.map(|(output, column)| {
            let (field, values) = (rows.schema_ref().field(output.index), rows.column(output.index));
            // A column with no zone takes a local time as its clock reads.
            let readings =
                if column.type_oid == Type::TIMESTAMP.oid() { clock_readings(field, values) } else { Ok(None) };
            Values::new(readings.map_err(Error::bug)?.as_ref().unwrap_or(values), &column.wire)
        });
        let values = values.collect::<Result<Vec<_>>>()?;
        let deletes = target.delete.map(|index| flags(rows.column(index))).transpose()?;
        let (is_ranked, rounded_keys) = (table.is_staged, check_rounding(rows, target, table)?);
        let fields = (values.len() + if is_ranked { 2 } else { 0 }) as i16;

        let mut data = Vec::with_capacity(rows.num_rows() * (2 + 14 * fields as usize));
        let mut bounds = Vec::with_capacity(rows.num_rows() + 1);
        let mut rejected = Vec::<RejectedRow>::new();
        for row in 0..rows.num_rows() {
            bounds.push(data.len());
            data.extend(fields.to_be_bytes());
            let is_delete = deletes.as_ref().is_some_and(|deletes| deletes.value(row));
            for (place, values) in values.iter().enumerate() {
                let written = if is_delete && !target.key.contains(&place) {
                    data.extend(NULL_FIELD);
                    Ok(())
                } else if table.columns[place].is_required && values.is_null(row) {
                    Err("is null, and the table requires it")
                } else {
                    values.write(row, &mut data)
                };
                if let Err(flaw) = written {
                    rejected
                        .push(RejectedRow { row, reason: format!("column `{}` {flaw}", target.columns[place].name) });
                    break;
                }
            }
            if let Some((_, reason)) = rounded_keys.iter().find(|(rounded, _)| rounded.value(row))
                && rejected.last().is_none_or(|last| last.row != row)
            {
                rejected.push(RejectedRow { row, reason: reason.clone() });
            }
            if is_ranked {
                data.put_i32(8);
                data.put_u64(first_rank + row as u64);
                data.put_i32(1);
                data.put_u8(is_delete.into());
            }
        }
        bounds.push(data.len());
        Ok(if rejected.is_empty() { Ok(Self { data: data.into(), bounds }) } else { Err(rejected) })
    }

    pub fn rows(&self) -> Range<usize> {
        0..self.bounds.len() - 1
    }

    pub fn bytes(&self, rows: Range<usize>) -> Bytes {
        self.data.slice(self.bounds[rows.start]..self.bounds[rows.end])
    }

    pub fn longest(&self) -> usize {
        self.bounds.windows(2).map(|pair| pair[1] - pair[0]).max().unwrap_or(0)
    }
}

/// A column rounds as it was declared to, with a warning. A key that is rounded would overwrite another key's row, so
/// this gives the rows that have one, with the reason to reject them.
fn check_rounding(
    rows: &RecordBatch,
    target: &TargetTable,
    table: &PostgresTable,
) -> Result<Vec<(BooleanBuffer, String)>> {
    let mut keys = Vec::new();
    for (place, (output, column)) in target.columns.iter().zip(&table.columns).enumerate() {
        let Some(grain) = &column.grain else { continue };
        let rounded = grain.rounded(rows.column(output.index)).map_err(Error::bug)?;
        if rounded.count_set_bits() == 0 {
            continue;
        }
        let (name, type_name) = (&output.name, &column.type_name);
        if target.key.contains(&place) {
            keys.push((rounded, format!("column `{name}` is part of the key, and {type_name} would round it")));
        } else {
            warn_once(format!(
                "the PostgreSQL table {} rounds values of its column `{name}`, which is {type_name}; widen the column, \
                 or round them in the query",
                target.quoted()
            ));
        }
    }
    Ok(keys)
}
