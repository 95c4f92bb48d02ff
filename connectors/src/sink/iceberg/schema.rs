//! Between a query's columns and a table's. They are matched by name once, and files then carry the table's field ids.

use std::collections::HashMap;
use std::sync::Arc;

use arrow::datatypes::{DataType, Field, Fields, TimeUnit};
use parquet::arrow::PARQUET_FIELD_ID_META_KEY;
use serde_json::{Value, json};
use tranche_common::{Error, Result};

use super::metadata::unsupported;
use crate::schema::children;

/// Adds the fields of `stored` that the struct `found` lacks, at any depth, as optional. New ids follow `last_id`.
pub(super) fn add_missing(stored: &Fields, found: &mut Value, last_id: &mut i64) -> Result<()> {
    let Some(columns) = found.get_mut("fields").and_then(Value::as_array_mut) else { return Ok(()) };
    for field in stored {
        if let Some(old) = columns.iter_mut().find(|old| old["name"] == **field.name()) {
            add_within(field.data_type(), &mut old["type"], last_id)?;
            continue;
        }
        // Spark and Trino take these for one.
        if let Some(twin) = columns.iter().map(name_of).find(|old| old.to_lowercase() == field.name().to_lowercase()) {
            return Err(Error::bad_job(format!("the columns `{twin}` and `{}` differ only in case", field.name()))
                .remedy("rename the query's with AS"));
        }
        let id = next_id(last_id);
        let of_type = iceberg_type(field.data_type(), last_id)?;
        columns.push(json!({"id": id, "name": field.name(), "required": false, "type": of_type}));
    }
    Ok(())
}

fn add_within(stored: &DataType, found: &mut Value, last_id: &mut i64) -> Result<()> {
    let (key, inner) = match stored {
        DataType::Struct(fields) => return add_missing(fields, found, last_id),
        DataType::List(_) => ("element", children(stored)[0].clone()),
        DataType::Map(..) => ("value", children(stored)[1].clone()),
        _ => return Ok(()),
    };
    found.get_mut(key).map_or(Ok(()), |found| add_within(inner.data_type(), found, last_id))
}

fn next_id(last_id: &mut i64) -> i64 {
    *last_id += 1;
    *last_id
}

/// A struct of `stored`, as a new table's schema is.
pub(super) fn struct_type(stored: &Fields, last_id: &mut i64) -> Result<Value> {
    let mut of_struct = json!({"type": "struct", "fields": []});
    add_missing(stored, &mut of_struct, last_id).map(|()| of_struct)
}

fn iceberg_type(stored: &DataType, last_id: &mut i64) -> Result<Value> {
    let mut child =
        |place: usize| Ok::<_, Error>((next_id(last_id), iceberg_type(children(stored)[place].data_type(), last_id)?));
    Ok(match stored {
        DataType::Boolean => "boolean".into(),
        DataType::Int32 => "int".into(),
        DataType::Int64 => "long".into(),
        DataType::Float32 => "float".into(),
        DataType::Float64 => "double".into(),
        DataType::Decimal128(precision, scale) => format!("decimal({precision}, {scale})").into(),
        DataType::Utf8 | DataType::Utf8View => "string".into(),
        DataType::Binary => "binary".into(),
        DataType::Date32 => "date".into(),
        DataType::Time64(_) => "time".into(),
        DataType::Timestamp(..) => "timestamptz".into(),
        DataType::List(_) => {
            let (id, element) = child(0)?;
            json!({"type": "list", "element-id": id, "element": element, "element-required": false})
        }
        DataType::Map(..) => {
            let ((key_id, key), (value_id, value)) = (child(0)?, child(1)?);
            json!({"type": "map", "key-id": key_id, "key": key, "value-id": value_id, "value": value, "value-required": false})
        }
        DataType::Struct(fields) => struct_type(fields, last_id)?,
        other => return Err(Error::bug(format!("{other} was let into an Iceberg table"))),
    })
}

/// `stored` with the ids and types of the struct `found`, whose other columns read as null. `given` are the query's own
/// fields, which say what can be null.
pub(super) fn fit(prefix: &str, stored: &Fields, given: &Fields, found: &Value) -> Result<Fields> {
    let columns = columns_of(found);
    if let Some(left_out) = columns.iter().find(|old| old["required"] == true && stored.find(name_of(old)).is_none()) {
        return Err(Error::bad_job(format!(
            "its column `{prefix}{}` is required, and the query lacks it",
            name_of(left_out)
        ))
        .remedy("add the column to the query"));
    }
    let fit_column = |(place, field): (usize, &Arc<Field>)| {
        let path = format!("{prefix}{}", field.name());
        let column = columns.iter().find(|old| name_of(old) == field.name()).ok_or_else(|| {
            let names = Vec::from_iter(columns.iter().map(name_of)).join(", ");
            Error::bad_job(format!("it has no column `{path}`"))
                .remedy(format!("add the column to the table, set add_columns = true, or select only these: {names}"))
        })?;
        fit_field(&path, field, given.get(place), [&column["id"], &column["required"], &column["type"]])
    };
    stored.iter().enumerate().map(fit_column).collect()
}

/// The name of a column or member of `fitted` whose id the struct `found` no longer has.
pub(super) fn first_dropped(fitted: &Fields, found: &Value) -> Option<String> {
    fitted.iter().find_map(|field| {
        let id = field.metadata().get(PARQUET_FIELD_ID_META_KEY)?.parse::<i64>().ok()?;
        match (columns_of(found).iter().find(|column| column["id"] == id), field.data_type()) {
            (None, _) => Some(field.name().clone()),
            (Some(column), DataType::Struct(members)) => first_dropped(members, &column["type"]),
            (Some(_), _) => None,
        }
    })
}

fn fit_field(
    path: &str,
    stored: &Field,
    given: Option<&Arc<Field>>,
    [id, required, found]: [&Value; 3],
) -> Result<Field> {
    if *required == true && stored.is_nullable() && given.is_none_or(|given| given.is_nullable()) {
        return Err(Error::bad_job(format!("its column `{path}` is required, and the query may leave it null"))
            .remedy("select it from a source column that is NOT NULL, or give it a default with coalesce"));
    }
    let inner = given.map(|given| children(given.data_type())).unwrap_or_default();
    let child = |place: usize, role: &str| {
        let is_required = if role == "key" { &Value::Bool(true) } else { &found[format!("{role}-required")] };
        fit_field(
            path,
            &children(stored.data_type())[place],
            inner.get(place),
            [&found[format!("{role}-id")], is_required, &found[role]],
        )
    };
    let fitted = match (stored.data_type(), found["type"].as_str()) {
        (DataType::Struct(fields), Some("struct")) => {
            DataType::Struct(fit(&format!("{path}."), fields, &inner, found)?)
        }
        (DataType::List(_), Some("list")) => DataType::List(child(0, "element")?.into()),
        (DataType::Map(entries, is_sorted), Some("map")) => {
            let entry = DataType::Struct(vec![child(0, "key")?, child(1, "value")?].into());
            DataType::Map(entries.as_ref().clone().with_data_type(entry).into(), *is_sorted)
        }
        (other, _) => fit_primitive(path, other, found)?,
    };
    let metadata = HashMap::from([(PARQUET_FIELD_ID_META_KEY.to_owned(), id.to_string())]);
    Ok(Field::new(stored.name(), fitted, *required != true).with_metadata(metadata))
}

/// A value is only ever widened.
fn fit_primitive(path: &str, stored: &DataType, found: &Value) -> Result<DataType> {
    const WRITTEN: [&str; 14] = [
        "boolean",
        "int",
        "long",
        "float",
        "double",
        "string",
        "binary",
        "date",
        "time",
        "timestamp",
        "timestamptz",
        "struct",
        "list",
        "map",
    ];
    let (found, wanted) = (kind_of(found), iceberg_type(stored, &mut 0)?);
    match (stored, found, decimal_digits(found)) {
        (&DataType::Decimal128(digits, scale), _, Some((own_digits, own_scale)))
            if scale <= own_scale && digits as i8 - scale <= own_digits as i8 - own_scale =>
        {
            Ok(DataType::Decimal128(own_digits, own_scale))
        }
        (DataType::Int32, "long", _) => Ok(DataType::Int64),
        (DataType::Float32, "double", _) => Ok(DataType::Float64),
        (DataType::Timestamp(..), "timestamp", _) => Ok(DataType::Timestamp(TimeUnit::Microsecond, None)),
        _ if wanted == found => Ok(stored.clone()),
        (.., None) if !WRITTEN.contains(&found) => {
            Err(unsupported(format!("the type {found} for the column `{path}`"))
                .remedy("leave the column out of the query"))
        }
        _ => {
            Err(Error::bad_job(format!("its column `{path}` holds {found}, and the query gives {}", kind_of(&wanted)))
                .remedy("cast the column in the query, or write to another `table`"))
        }
    }
}

/// The precision and scale of a type such as `decimal(9, 2)`.
pub(super) fn decimal_digits(of_type: &str) -> Option<(u8, i8)> {
    let (precision, scale) = of_type.strip_prefix("decimal(")?.strip_suffix(')')?.split_once(',')?;
    precision.trim().parse().ok().zip(scale.trim().parse().ok())
}

/// A column, or a field of a struct within one.
pub(super) struct TableColumn<'a> {
    pub id: i64,
    /// The names that lead to it.
    pub path: Vec<&'a str>,
    pub kind: &'a str,
}

/// All that a partition can be computed from.
pub(super) fn all_columns(of_struct: &Value) -> Vec<TableColumn<'_>> {
    let mut all = Vec::new();
    for column in columns_of(of_struct) {
        let (id, name) = (column["id"].as_i64().unwrap_or_default(), name_of(column));
        all.push(TableColumn { id, path: vec![name], kind: kind_of(&column["type"]) });
        let inner = all_columns(&column["type"]).into_iter();
        all.extend(inner.map(|inner| TableColumn { path: [&[name], &inner.path[..]].concat(), ..inner }));
    }
    all
}

fn columns_of(of_struct: &Value) -> &[Value] {
    of_struct["fields"].as_array().map(Vec::as_slice).unwrap_or_default()
}

fn name_of(column: &Value) -> &str {
    column["name"].as_str().unwrap_or_default()
}

fn kind_of(of_type: &Value) -> &str {
    of_type.as_str().or(of_type["type"].as_str()).unwrap_or_default()
}
