//! `partition_by`, and a table's partition spec.

use std::fmt;
use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, RecordBatch, StructArray, new_null_array};
use arrow::datatypes::{DataType, SchemaRef};
use serde::{Deserialize, Serialize};
use serde_json::Value;
use tranche_common::{Error, Result};

use super::metadata::unsupported;
use super::schema::{TableColumn, all_columns};
use super::transform::Transform;
use crate::encode::RowEncoder;
use crate::sink::staged::layout::PartitionColumn;

const FIRST_FIELD_ID: i64 = 1000;

/// An item of `partition_by`.
#[derive(Clone, Debug, PartialEq)]
pub(super) struct PartitionTerm {
    transform: Transform,
    /// With dots, if it is within a struct.
    column: String,
}

#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub(super) struct PartitionSpec {
    pub spec_id: i64,
    pub fields: Vec<PartitionField>,
}

#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub(super) struct PartitionField {
    pub name: String,
    transform: String,
    source_id: i64,
    pub field_id: i64,
}

impl PartitionTerm {
    pub fn parse(text: &str) -> Option<Self> {
        let Some((name, arguments)) = text.trim().strip_suffix(')').and_then(|call| call.split_once('(')) else {
            return Some(Self { transform: Transform::Identity, column: text.to_owned() });
        };
        // Spark has the number first, and Trino last.
        let (width, column) = match Vec::from_iter(arguments.split(',').map(str::trim))[..] {
            [column] => (None, column),
            [first, second] => first
                .parse()
                .map(|width| (Some(width), second))
                .or(second.parse().map(|width| (Some(width), first)))
                .ok()?,
            _ => return None,
        };
        Some(Self { transform: Transform::named(name.trim(), width)?, column: column.to_owned() })
    }

    fn field_name(&self) -> String {
        match self.transform.parts() {
            ("identity", _) => self.column.clone(),
            (name, None) => format!("{}_{name}", self.column),
            (name, Some(width)) => format!("{}_{name}_{width}", self.column),
        }
    }
}

impl fmt::Display for PartitionTerm {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.transform.parts() {
            ("identity", _) => out.write_str(&self.column),
            (name, None) => write!(out, "{name}({})", self.column),
            (name, Some(width)) => write!(out, "{name}({width}, {})", self.column),
        }
    }
}

impl PartitionSpec {
    /// For a new table of this `schema`.
    pub fn of(terms: &[PartitionTerm], schema: &Value) -> Result<Self> {
        let columns = all_columns(schema);
        let field = |(field_id, term): (i64, &PartitionTerm)| {
            let source = columns.iter().find(|column| column.path.join(".") == term.column).ok_or_else(|| {
                let names = Vec::from_iter(columns.iter().map(|column| column.path.join("."))).join(", ");
                Error::bad_job(format!(
                    "partition_by names the column `{}`, which the query does not give",
                    term.column
                ))
                .remedy(format!("use one of: {names}"))
            })?;
            if term.transform.result_type(source.kind).is_none() {
                return Err(Error::bad_job(format!(
                    "partition_by has {term}, which cannot be taken of a {}",
                    source.kind
                ))
                .remedy("cast the column in the query, or use another transform"));
            }
            Ok(PartitionField {
                name: term.field_name(),
                transform: term.transform.to_string(),
                source_id: source.id,
                field_id,
            })
        };
        Ok(Self { spec_id: 0, fields: (FIRST_FIELD_ID..).zip(terms).map(field).collect::<Result<_>>()? })
    }

    pub fn check_is(&self, wanted: &[PartitionTerm], schema: &Value) -> Result<()> {
        let mut own = Vec::new();
        for field in &self.fields {
            let (transform, source) = field.resolve([schema])?;
            own.extend(
                (transform != Transform::Void).then(|| PartitionTerm { transform, column: source.path.join(".") }),
            );
        }
        if own.len() == wanted.len() && own.iter().all(|term| wanted.contains(term)) {
            return Ok(());
        }
        let [own, wanted] = [&own[..], wanted].map(|terms| Vec::from_iter(terms.iter().map(ToString::to_string)));
        Err(Error::bad_job(format!("it is partitioned by {own:?}, not {wanted:?}"))
            .remedy("leave partition_by out to use the table's own, or change the table's with another engine"))
    }

    /// How to compute each value from rows of the `stored` columns, which fit `schema`. A value is named by its id.
    pub fn columns(&self, schema: &Value, stored: &SchemaRef) -> Result<Vec<PartitionColumn>> {
        let column = |field: &PartitionField| {
            let (transform, source) = field.resolve([schema])?;
            let path = Vec::from_iter(source.path.into_iter().map(str::to_owned));
            let derive = move |rows: &RecordBatch| {
                let values = match column_at(rows, &path) {
                    Some(source) => transform.apply(&source).map_err(Error::bug)?,
                    None => new_null_array(&DataType::Int32, rows.num_rows()),
                };
                RecordBatch::try_from_iter_with_nullable([("value", values, true)]).map_err(Error::bug)
            };
            let encoder = RowEncoder::text(derive(&RecordBatch::new_empty(stored.clone()))?.schema_ref())?;
            Ok(PartitionColumn { name: field.field_id.to_string(), place: 0, derive: Some(Box::new(derive)), encoder })
        };
        self.fields.iter().map(column).collect()
    }
}

impl PartitionField {
    /// The type of the values, by the first of `schemas` that has their column.
    pub fn result_type<'a>(&self, schemas: impl IntoIterator<Item = &'a Value>) -> Result<&'a str> {
        let (transform, source) = self.resolve(schemas)?;
        Ok(transform.result_type(source.kind).unwrap_or_default())
    }

    fn resolve<'a>(&self, schemas: impl IntoIterator<Item = &'a Value>) -> Result<(Transform, TableColumn<'a>)> {
        let refuse = |what: String| unsupported(format!("the partition transform {}{what}", self.transform));
        let transform = Transform::parse(&self.transform).ok_or_else(|| refuse(String::new()))?;
        let source = schemas.into_iter().flat_map(all_columns).find(|column| column.id == self.source_id);
        match source {
            Some(source) if transform.result_type(source.kind).is_some() => Ok((transform, source)),
            Some(source) => Err(refuse(format!(" of the {} `{}`", source.kind, source.path.join(".")))),
            None if transform == Transform::Void => {
                Ok((transform, TableColumn { id: 0, path: Vec::new(), kind: "int" }))
            }
            None => Err(refuse(" of a column that it does not have".to_owned())),
        }
    }
}

/// Absent if the query leaves the column out. A field of a null struct is null.
fn column_at(rows: &RecordBatch, path: &[String]) -> Option<ArrayRef> {
    let inner = |outer: ArrayRef, name: &String| {
        let (fields, columns) = outer.as_struct_opt()?.flatten();
        Some(columns[fields.find(name)?.0].clone())
    };
    path.iter().try_fold(Arc::new(StructArray::from(rows.clone())) as ArrayRef, inner)
}
