//! The columns that a registered JSON Schema describes. What has no one SQL type is TEXT, which keeps its JSON.

mod first;

use arrow::datatypes::{DataType, Field};
use percent_encoding::percent_decode_str;
use serde_json::Value;
use tranche_common::{Error, Result};

use super::connect::{self, Scales};
use crate::decode::column::path_of;
use crate::decode::subjects::Rules;
use crate::limits::{MAX_SCHEMA_FIELDS, MAX_TYPE_DEPTH};
use crate::registry::Registered;
use crate::schema::{TEXT, array_of, timestamp_type};

pub(super) fn columns(registered: &Registered, rules: Rules) -> Result<DataType> {
    if rules == Rules::First {
        return first::columns(&registered.schema);
    }
    let refuse =
        |why: &str| Error::bad_job(format!("the topic's JSON Schema {why}")).remedy("list the columns in schema");
    match Shape::of_rows(registered).map_err(|why| refuse(&why))?.data_type() {
        columns @ DataType::Struct(_) => Ok(columns),
        _ => Err(refuse("lists no properties, or takes some from a $ref that leads nowhere")),
    }
}

/// The scales of the schema's Kafka Connect decimals.
pub(super) fn scales(registered: &Registered) -> Scales {
    let mut scales = Scales::new();
    if registered.schema.contains(connect::DECIMAL) || !registered.references.is_empty() {
        Shape::of_rows(registered).iter().for_each(|rows| rows.find_scales("", &mut scales));
    }
    scales
}

/// What a schema allows a value to be, apart from null.
#[derive(Clone, PartialEq)]
enum Shape {
    /// The schema says nothing of the type.
    Any,
    /// Only null.
    Null,
    Scalar(DataType),
    /// Kafka Connect's decimal, with its scale.
    Decimal(i32),
    Array(Box<Shape>),
    Object(Vec<(String, Shape)>),
    /// One of several shapes. If all are objects, this has the properties of them all.
    Mixed(Vec<(String, Shape)>),
    /// A reference that leads nowhere, or back to itself.
    Unknown,
}

impl Shape {
    fn of_rows(registered: &Registered) -> Result<Self, String> {
        let root = serde_json::from_str(&registered.schema).map_err(|_| "is not JSON")?;
        let parse = |(name, text): &(String, String)| Some((name.clone(), serde_json::from_str(text).ok()?));
        let references = Vec::from_iter(registered.references.iter().filter_map(parse));
        let mut walk = Walk { references: &references, open: vec![&root], visits: 0 };
        let rows = match walk.shape(&root, &root, 0) {
            _ if walk.visits > MAX_SCHEMA_FIELDS => return Err(format!("has more than {MAX_SCHEMA_FIELDS} fields")),
            Self::Array(event) => *event,
            rows => rows,
        };
        // A row cannot be TEXT, so it has the columns of each kind of record.
        Ok(if let Self::Mixed(properties) = rows { Self::Object(properties) } else { rows })
    }

    /// A value of both shapes, as in `allOf`.
    fn and(self, other: Self) -> Self {
        use DataType::{Float64, Int64};
        match (self, other) {
            (Self::Any, only) | (only, Self::Any) => only,
            (Self::Object(own), Self::Object(more) | Self::Mixed(more)) | (Self::Mixed(own), Self::Object(more)) => {
                Self::Object(merge(own, more, Self::and))
            }
            (Self::Mixed(own), Self::Mixed(more)) => Self::Mixed(merge(own, more, Self::and)),
            (Self::Array(own), Self::Array(more)) => Self::Array(own.and(*more).into()),
            (
                Self::Scalar(TEXT | Float64),
                narrow @ (Self::Scalar(Int64 | DataType::Date32 | DataType::Timestamp(..)) | Self::Decimal(_)),
            ) => narrow,
            (scalar @ (Self::Scalar(_) | Self::Decimal(_)), _) => scalar,
            _ => Self::Unknown,
        }
    }

    /// A value of either shape, as in `anyOf`.
    fn or(self, other: Self) -> Self {
        match (self, other) {
            (Self::Null, only) | (only, Self::Null) => only,
            (own, other) if own == other => own,
            (Self::Unknown, _) | (_, Self::Unknown) => Self::Unknown,
            (Self::Object(own) | Self::Mixed(own), Self::Object(more) | Self::Mixed(more)) => {
                Self::Mixed(merge(own, more, Self::or))
            }
            (Self::Object(own) | Self::Mixed(own), _) | (_, Self::Object(own) | Self::Mixed(own)) => Self::Mixed(own),
            _ => Self::Mixed(Vec::new()),
        }
    }

    fn data_type(&self) -> DataType {
        match self {
            Self::Scalar(data_type) => data_type.clone(),
            Self::Decimal(_) => DataType::Float64,
            Self::Array(item) => array_of(item.data_type()),
            Self::Object(properties) if !properties.is_empty() => DataType::Struct(
                properties.iter().map(|(name, shape)| Field::new(name, shape.data_type(), true)).collect(),
            ),
            _ => TEXT,
        }
    }

    fn find_scales(&self, path: &str, scales: &mut Scales) {
        match self {
            Self::Decimal(scale) => drop(scales.insert(path.to_owned(), *scale)),
            Self::Array(item) => item.find_scales(path, scales),
            Self::Object(properties) | Self::Mixed(properties) => {
                properties.iter().for_each(|(name, shape)| shape.find_scales(&path_of(path, name), scales));
            }
            _ => {}
        }
    }
}

fn merge(
    mut own: Vec<(String, Shape)>,
    more: Vec<(String, Shape)>,
    join: fn(Shape, Shape) -> Shape,
) -> Vec<(String, Shape)> {
    for (name, shape) in more {
        match own.iter_mut().find(|(known, _)| *known == name) {
            Some((_, known)) => *known = join(std::mem::replace(known, Shape::Any), shape),
            None => own.push((name, shape)),
        }
    }
    own
}

struct Walk<'a> {
    /// The other registered schemas that this one names.
    references: &'a [(String, Value)],
    /// The targets of the references that are being followed. To meet one again is recursion.
    open: Vec<&'a Value>,
    visits: usize,
}

impl<'a> Walk<'a> {
    /// `schema` is part of `document`.
    fn shape(&mut self, schema: &'a Value, document: &'a Value, depth: usize) -> Shape {
        self.visits += 1;
        if self.visits > MAX_SCHEMA_FIELDS || depth.max(self.open.len()) > MAX_TYPE_DEPTH {
            return Shape::Unknown;
        }
        let list = |key: &str| schema[key].as_array().into_iter().flatten();
        let mut shape = self.own_shape(schema, document, depth);
        if let Some(reference) = schema["$ref"].as_str() {
            shape = shape.and(self.follow(reference, document, depth));
        }
        for part in list("allOf") {
            shape = shape.and(self.shape(part, document, depth));
        }
        for key in ["oneOf", "anyOf"] {
            let choices = list(key).map(|choice| self.shape(choice, document, depth));
            shape = shape.and(choices.reduce(Shape::or).unwrap_or(Shape::Any));
        }
        // Dependent schemas hold for only some values, so they add properties and narrow nothing.
        let dependent = ["dependentSchemas", "dependencies"].into_iter().filter_map(|key| schema[key].as_object());
        let conditional = ["then", "else"].into_iter().filter_map(|key| schema.get(key));
        let sometimes = conditional.chain(dependent.flat_map(|parts| parts.values()));
        match (shape, sometimes.map(|part| self.shape(part, document, depth)).reduce(Shape::or)) {
            (shape @ (Shape::Any | Shape::Object(_)), Some(Shape::Object(more) | Shape::Mixed(more))) => {
                let own = if let Shape::Object(own) = shape { own } else { Vec::new() };
                Shape::Object(merge(own, more, |own, _| own))
            }
            (shape, _) => shape,
        }
    }

    /// By `type` and `properties` alone.
    fn own_shape(&mut self, schema: &'a Value, document: &'a Value, depth: usize) -> Shape {
        let names = schema["type"].as_array().map_or(std::slice::from_ref(&schema["type"]), Vec::as_slice);
        let name = match Vec::from_iter(names.iter().filter(|name| *name != "null"))[..] {
            [] => return Shape::Null,
            [name] => name.as_str(),
            _ => return Shape::Scalar(TEXT),
        };
        if let Some(scale) =
            connect::scale_in(&schema["connect.parameters"]).filter(|_| schema["title"] == connect::DECIMAL)
        {
            return Shape::Decimal(scale);
        }
        match (name, schema["format"].as_str(), schema["properties"].as_object()) {
            (Some("boolean"), ..) => Shape::Scalar(DataType::Boolean),
            (Some("integer"), ..) => Shape::Scalar(DataType::Int64),
            (Some("number"), ..) => Shape::Scalar(DataType::Float64),
            (Some("string"), Some("date-time"), _) => Shape::Scalar(timestamp_type()),
            (Some("string"), Some("date"), _) => Shape::Scalar(DataType::Date32),
            (Some("array"), ..) => Shape::Array(self.shape(&schema["items"], document, depth + 1).into()),
            (Some("object") | None, _, Some(properties)) => {
                let shapes =
                    properties.iter().map(|(name, part)| (name.clone(), self.shape(part, document, depth + 1)));
                Shape::Object(shapes.collect())
            }
            (Some("object"), ..) => Shape::Object(Vec::new()),
            (Some(_), ..) => Shape::Scalar(TEXT),
            (None, ..) => Shape::Any,
        }
    }

    fn follow(&mut self, reference: &str, document: &'a Value, depth: usize) -> Shape {
        let (name, pointer) = reference.split_once('#').unwrap_or((reference, ""));
        let file = |name: &str| name.rsplit('/').next().map(str::to_owned);
        let other = self.references.iter().find(|(known, other)| known == name || other["$id"] == name);
        // A relative reference and the registered name may differ in their folders.
        let other = other.or_else(|| self.references.iter().find(|(known, _)| file(known) == file(name)));
        let is_local = name.is_empty() || document["$id"] == name;
        let Some(document) = is_local.then_some(document).or(other.map(|(_, other)| other)) else {
            return Shape::Unknown;
        };
        let target = document.pointer(&percent_decode_str(pointer).decode_utf8_lossy());
        let Some(target) = target.filter(|target| !self.open.iter().any(|open| std::ptr::eq(*open, *target))) else {
            return Shape::Unknown;
        };
        self.open.push(target);
        let shape = self.shape(target, document, depth);
        self.open.pop();
        shape
    }
}
