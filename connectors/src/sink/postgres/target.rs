//! The table as the job describes it. Every name reaches SQL through [`quote`], or as a parameter.

use arrow::datatypes::{DataType, Schema};
use tranche_common::job::{Mode, Order};
use tranche_common::{Error, OutputId, Result};

use super::types::created_as;
use crate::sink::columns::{self, DELETE, KAFKA_ONLY};
use crate::sink::sink_type::SinkContext;

/// PostgreSQL cuts longer names short, with no error.
const MAX_NAME_BYTES: usize = 63;

#[derive(Clone)]
pub(super) struct TargetTable {
    pub schema: Option<String>,
    pub name: String,
    pub columns: Vec<OutputColumn>,
    /// Places in `columns`. Empty if rows are only appended.
    pub key: Vec<usize>,
    /// The place of `_delete` in a batch.
    pub delete: Option<usize>,
}

#[derive(Clone)]
pub(super) struct OutputColumn {
    pub name: String,
    /// The column's place in a batch.
    pub index: usize,
    pub data_type: DataType,
    pub created_as: String,
}

impl TargetTable {
    pub fn new(context: &SinkContext<'_>, table: &str, key: &[String]) -> Result<Self> {
        let (schema, name) = table.split_once('.').map_or((None, table), |(schema, name)| (Some(schema), name));
        schema.into_iter().chain([name]).try_for_each(|name| check_name("`table`", name))?;
        let columns = output_columns(&context.schema)?;
        let delete = columns::steering(&context.schema, DELETE, "BOOLEAN", |found| *found == DataType::Boolean)?;

        let mut key_places = Vec::new();
        for name in key {
            let place = columns.iter().position(|column| column.name == *name);
            let place = place.ok_or_else(|| columns::missing("`key`", name, &context.schema))?;
            if !key_places.contains(&place) {
                key_places.push(place);
            }
        }
        // The job's mode and order say nothing of dead letters.
        let follows_mode = context.output != OutputId::DeadLetter;
        let revises_rows = matches!(context.job.mode_of(context.output), Mode::Update | Mode::Complete);
        if key.is_empty() && (revises_rows || delete.is_some()) {
            let cause = if revises_rows { "this mode revises rows" } else { "`_delete` removes rows" };
            return Err(Error::bad_job(format!("{cause}, so the postgres sink needs `key`"))
                .remedy("set `key` to the columns that identify a row"));
        }
        if !key.is_empty() && follows_mode && context.job.order == Order::None {
            return Err(Error::bad_job("with `order = \"none\"` a `key` has no last row to win an upsert")
                .remedy("set `order` to \"partition\" or \"key\""));
        }
        Ok(Self { schema: schema.map(str::to_owned), name: name.to_owned(), columns, key: key_places, delete })
    }

    pub fn quoted(&self) -> String {
        self.beside(&self.name)
    }

    /// The quoted name of a table in the same schema.
    pub fn beside(&self, table: &str) -> String {
        self.schema.iter().map(|schema| quote(schema)).chain([quote(table)]).collect::<Vec<_>>().join(".")
    }

    pub fn column_list(&self) -> String {
        list(self.columns.iter().map(|column| quote(&column.name)))
    }

    pub fn key_list(&self) -> String {
        list(self.key.iter().map(|&place| quote(&self.columns[place].name)))
    }

    /// Parts the columns that the table has from those that can be added to it. A key cannot: old rows would have none.
    pub fn split(&self, found: &[&str]) -> (Self, Vec<OutputColumn>) {
        let is_kept = |place: &usize| self.key.contains(place) || found.contains(&&*self.columns[*place].name);
        let (kept, missing): (Vec<usize>, Vec<usize>) = (0..self.columns.len()).partition(is_kept);
        let key = self.key.iter().map(|place| kept.partition_point(|other| other < place)).collect();
        let [columns, missing] =
            [kept, missing].map(|places| places.iter().map(|&at| self.columns[at].clone()).collect());
        (Self { columns, key, ..self.clone() }, missing)
    }

    pub fn add_columns(&self, columns: &[OutputColumn]) -> String {
        let add =
            |column: &OutputColumn| format!("ADD COLUMN IF NOT EXISTS {} {}", quote(&column.name), column.created_as);
        format!("ALTER TABLE {} {}", self.quoted(), list(columns.iter().map(add)))
    }

    pub fn create_table(&self) -> String {
        let columns = self.columns.iter().map(|column| format!("{} {}", quote(&column.name), column.created_as));
        let key = (!self.key.is_empty()).then(|| format!("PRIMARY KEY ({})", self.key_list()));
        format!("CREATE TABLE IF NOT EXISTS {} ({})", self.quoted(), list(columns.chain(key)))
    }
}

fn output_columns(schema: &Schema) -> Result<Vec<OutputColumn>> {
    let mut columns = Vec::new();
    for index in columns::value_columns(schema, &[DELETE])? {
        let (name, data_type) = (schema.field(index).name().clone(), schema.field(index).data_type().clone());
        check_name("a column", &name)?;
        if KAFKA_ONLY.contains(&name.as_str()) {
            return Err(Error::bad_job(format!(
                "the column `{name}` steers Kafka records, and the sink is PostgreSQL"
            ))
            .remedy("leave it out, or rename it with AS"));
        }
        let created_as = created_as(&data_type).ok_or_else(|| {
            Error::bad_job(format!("PostgreSQL has no type for the column `{name}`, which is {data_type}"))
                .remedy("cast it in the query")
        })?;
        columns.push(OutputColumn { name, index, data_type, created_as });
    }
    Ok(columns)
}

fn check_name(what: &str, name: &str) -> Result<()> {
    if name.is_empty() || name.len() > MAX_NAME_BYTES || name.contains('\0') {
        return Err(Error::bad_job(format!("PostgreSQL cannot take {name:?} as the name of {what}"))
            .remedy(format!("use a name of 1 to {MAX_NAME_BYTES} bytes, with no NUL; AS renames a column")));
    }
    Ok(())
}

pub(super) fn quote(name: &str) -> String {
    format!("\"{}\"", name.replace('"', "\"\""))
}

pub(super) fn list(items: impl IntoIterator<Item = String>) -> String {
    items.into_iter().collect::<Vec<_>>().join(", ")
}
