//! The table that a query needs, and whether an existing one can take its rows.

use arrow::datatypes::{DataType, Fields};
use serde_json::{Value, json};
use tranche_common::{Error, Result};

use super::zoneless;
use crate::schema::children;
use crate::sink::staged::layout::FileLayout;

const DEFAULT_CHECKPOINT_INTERVAL: u64 = 10;
const NEWEST_WRITER_VERSION: u64 = 7;
/// An append need do nothing for these, or nothing unless the table's properties or columns use them.
const HARMLESS_FEATURES: [&str; 13] = [
    "appendOnly",
    "changeDataFeed",
    "checkConstraints",
    "columnMapping",
    "deletionVectors",
    "domainMetadata",
    "generatedColumns",
    "identityColumns",
    "invariants",
    "timestampNtz",
    "typeWidening",
    "v2Checkpoint",
    "vacuumProtocolCheck",
];
/// Keys in a column's metadata.
const COLUMN_RULES: [&str; 3] = ["delta.invariants", "delta.generationExpression", "delta.identity."];
/// Spark refuses these in the column names of a table without column mapping.
const RESERVED_IN_NAMES: &str = " ,;{}()\n\t=";

pub(super) struct TableDefinition {
    /// The schema of a new table. Every column is nullable, so that a later query may leave it out.
    pub schema: Value,
    pub partition_by: Vec<String>,
    stored: Fields,
    /// The query's own fields, which say what can be null.
    given: Fields,
    adds_columns: bool,
}

impl TableDefinition {
    pub fn of(layout: &FileLayout) -> Result<Self> {
        let (stored, given) = (layout.stored.fields().clone(), layout.given.fields().clone());
        let partition_by = layout.partition_by.iter().map(|column| column.name.clone()).collect();
        Ok(Self {
            schema: delta_type(&DataType::Struct(stored.clone()))?,
            partition_by,
            stored,
            given,
            adds_columns: layout.settings.add_columns,
        })
    }

    /// The table's `metadata` with the columns that `add_columns` is to add. Absent if there are none.
    pub fn widened(&self, metadata: &Value) -> Result<Option<Value>> {
        let found = schema(metadata)?;
        let mut widened = found.clone();
        if self.adds_columns {
            add_missing(&self.schema, &mut widened)?;
        }
        let mut metadata = metadata.clone();
        metadata["schemaString"] = widened.to_string().into();
        Ok((widened != found).then_some(metadata))
    }

    pub fn check_fit(&self, protocol: &Value, metadata: &Value) -> Result<()> {
        check_features(protocol, &metadata["configuration"])?;
        let partition_by = &metadata["partitionColumns"];
        if *partition_by != json!(self.partition_by) {
            return Err(Error::bad_job(format!("it is partitioned by {partition_by}, not {:?}", self.partition_by))
                .remedy(format!("set partition_by = {partition_by}, or write to another `path`")));
        }
        check_columns("", &self.stored, &self.given, &schema(metadata)?)
    }
}

pub(super) fn schema(metadata: &Value) -> Result<Value> {
    serde_json::from_str(metadata["schemaString"].as_str().unwrap_or_default()).map_err(Error::fatal)
}

pub(super) fn checkpoint_interval(metadata: &Value) -> u64 {
    let setting = metadata["configuration"]["delta.checkpointInterval"].as_str();
    setting.and_then(|text| text.parse().ok()).unwrap_or(DEFAULT_CHECKPOINT_INTERVAL)
}

fn delta_type(stored: &DataType) -> Result<Value> {
    let child = |place: usize| delta_type(children(stored)[place].data_type());
    Ok(match stored {
        DataType::Boolean => "boolean".into(),
        DataType::Int8 => "byte".into(),
        DataType::Int16 => "short".into(),
        DataType::Int32 => "integer".into(),
        DataType::Int64 => "long".into(),
        DataType::Float32 => "float".into(),
        DataType::Float64 => "double".into(),
        DataType::Decimal128(precision, scale) => format!("decimal({precision},{scale})").into(),
        DataType::Utf8 | DataType::Utf8View => "string".into(),
        DataType::Binary => "binary".into(),
        DataType::Date32 => "date".into(),
        DataType::Timestamp(..) => "timestamp".into(),
        DataType::List(_) => json!({"type": "array", "elementType": child(0)?, "containsNull": true}),
        DataType::Map(..) => {
            json!({"type": "map", "keyType": child(0)?, "valueType": child(1)?, "valueContainsNull": true})
        }
        DataType::Struct(fields) => {
            let mut members = Vec::new();
            for (place, field) in fields.iter().enumerate() {
                check_name(field.name(), fields[..place].iter().map(|earlier| earlier.name().as_str()))?;
                members.push(json!({"name": field.name(), "type": child(place)?, "nullable": true, "metadata": {}}));
            }
            json!({"type": "struct", "fields": members})
        }
        other => return Err(Error::bug(format!("{other} was let into a Delta table"))),
    })
}

fn check_name<'a>(name: &str, mut earlier: impl Iterator<Item = &'a str>) -> Result<()> {
    let problem = if let Some(character) = name.chars().find(|&character| RESERVED_IN_NAMES.contains(character)) {
        format!("Delta does not allow {character:?} in the column name `{name}`")
    } else if let Some(twin) = earlier.find(|earlier| earlier.to_lowercase() == name.to_lowercase()) {
        format!("Delta takes the columns `{twin}` and `{name}` for one")
    } else {
        return Ok(());
    };
    Err(Error::bad_job(problem).remedy("rename it with AS"))
}

/// Adds to each struct within the type `found` the fields that only `wanted` has.
fn add_missing(wanted: &Value, found: &mut Value) -> Result<()> {
    for key in ["elementType", "valueType"] {
        found.get_mut(key).map_or(Ok(()), |inner| add_missing(&wanted[key], inner))?;
    }
    let Some(columns) = found.get_mut("fields").and_then(Value::as_array_mut) else { return Ok(()) };
    for column in wanted["fields"].as_array().into_iter().flatten() {
        match columns.iter_mut().find(|old| old["name"] == column["name"]) {
            Some(old) => add_missing(&column["type"], &mut old["type"])?,
            None => {
                check_name(
                    column["name"].as_str().unwrap_or_default(),
                    columns.iter().filter_map(|old| old["name"].as_str()),
                )?;
                columns.push(column.clone());
            }
        }
    }
    Ok(())
}

fn unsupported(what: String) -> Error {
    Error::bad_job(format!("it uses {what}, which this sink cannot honour"))
        .remedy("remove that from the table, or write to another `path` and merge from there")
}

fn check_features(protocol: &Value, properties: &Value) -> Result<()> {
    if let Some(version) = protocol["minWriterVersion"].as_u64().filter(|&version| version > NEWEST_WRITER_VERSION) {
        return Err(unsupported(format!("writer version {version}")));
    }
    let mut features = protocol["writerFeatures"].as_array().into_iter().flatten().filter_map(Value::as_str);
    if let Some(feature) = features.find(|feature| !HARMLESS_FEATURES.contains(feature)) {
        return Err(unsupported(format!("the feature {feature}")));
    }
    let binds_writers = |name: &str, value: &Value| {
        name.starts_with("delta.constraints.") || (name == "delta.columnMapping.mode" && value != "none")
    };
    match properties.as_object().into_iter().flatten().find(|(name, value)| binds_writers(name, value)) {
        Some((name, _)) => Err(unsupported(format!("the property {name}"))),
        None => Ok(()),
    }
}

/// `found` is the table's struct. Its other columns read as null.
fn check_columns(prefix: &str, stored: &Fields, given: &Fields, found: &Value) -> Result<()> {
    let columns = found["fields"].as_array().map(Vec::as_slice).unwrap_or_default();
    let name_of = |column: &Value| column["name"].as_str().unwrap_or_default().to_owned();
    if let Some(extra) = stored.iter().find(|field| columns.iter().all(|column| name_of(column) != *field.name())) {
        let names: Vec<String> = columns.iter().map(name_of).collect();
        return Err(Error::bad_job(format!("it has no column `{prefix}{}`", extra.name())).remedy(format!(
            "add the column to the table, set add_columns = true, or select only these: {}",
            names.join(", ")
        )));
    }
    for column in columns {
        let path = format!("{prefix}{}", name_of(column));
        let mut keys = column["metadata"].as_object().into_iter().flat_map(|metadata| metadata.keys());
        if let Some(rule) = keys.find(|key| COLUMN_RULES.iter().any(|rule| key.starts_with(rule))) {
            return Err(unsupported(format!("{rule} on the column `{path}`")));
        }
        let place = stored.find(&name_of(column)).map(|(place, _)| place);
        check_nulls(&path, place.is_none_or(|place| may_be_null(given, place)), &column["nullable"])?;
        if let Some(place) = place {
            check_type(&path, stored[place].data_type(), &given_children(given, place), &column["type"])?;
        }
    }
    Ok(())
}

/// `given` are the fields inside the query's own type.
fn check_type(path: &str, stored: &DataType, given: &Fields, found: &Value) -> Result<()> {
    let check_child = |place: usize, key: &str| {
        check_type(path, children(stored)[place].data_type(), &given_children(given, place), &found[key])
    };
    match (stored, found["type"].as_str()) {
        (DataType::Struct(fields), Some("struct")) => check_columns(&format!("{path}."), fields, given, found),
        (DataType::List(_), Some("array")) => {
            check_nulls(path, may_be_null(given, 0), &found["containsNull"])?;
            check_child(0, "elementType")
        }
        (DataType::Map(..), Some("map")) => {
            check_nulls(path, may_be_null(given, 1), &found["valueContainsNull"])?;
            check_child(0, "keyType").and_then(|()| check_child(1, "valueType"))
        }
        (DataType::Timestamp(..), None) if found == zoneless::TYPE_NAME => Ok(()),
        _ => {
            let kind = |of: &Value| of.as_str().or(of["type"].as_str()).unwrap_or_default().replace(' ', "");
            let (found, wanted) = (kind(found), kind(&delta_type(stored)?));
            if found == wanted {
                return Ok(());
            }
            Err(Error::bad_job(format!("its column `{path}` holds {found}, and the query gives {wanted}"))
                .remedy("cast the column in the query, or write to another `path`"))
        }
    }
}

fn check_nulls(path: &str, may_be_null: bool, is_nullable: &Value) -> Result<()> {
    if may_be_null && *is_nullable == false {
        return Err(Error::bad_job(format!("its column `{path}` is NOT NULL, and the query may leave it null"))
            .remedy("select it from a source column that is NOT NULL, or give it a default with coalesce"));
    }
    Ok(())
}

fn may_be_null(given: &Fields, place: usize) -> bool {
    given.get(place).is_none_or(|field| field.is_nullable())
}

fn given_children(given: &Fields, place: usize) -> Fields {
    given.get(place).map(|field| children(field.data_type())).unwrap_or_default()
}
