//! Functions that reach into JSON held as TEXT: `json_get_int(payload, 'items', 0, 'count')`.
//!
//! Text that is not JSON, a path that leads nowhere and a value of another type all give NULL.

use std::borrow::Cow;
use std::fmt;
use std::sync::Arc;

use arrow::array::{
    Array, ArrayRef, AsArray, BooleanArray, Float64Array, Int64Array, ListBuilder, StringViewArray, StringViewBuilder,
};
use arrow::datatypes::{DataType, Int64Type};
use datafusion::common::plan_err;
use datafusion::logical_expr::{ColumnarValue, ScalarFunctionArgs, ScalarUDF, ScalarUDFImpl, Signature, Volatility};
use serde::Deserialize;
use serde::de::{Deserializer, IgnoredAny, MapAccess, SeqAccess, Visitor};
use serde_json::value::RawValue;

use crate::error::SqlResult;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
enum Wanted {
    Text,
    Str,
    Int,
    Float,
    Bool,
    Json,
    Array,
    Length,
    Presence,
}

pub(super) fn functions() -> impl Iterator<Item = ScalarUDF> {
    let functions = [
        ("json_as_text", Wanted::Text),
        ("json_get_str", Wanted::Str),
        ("json_get_int", Wanted::Int),
        ("json_get_float", Wanted::Float),
        ("json_get_bool", Wanted::Bool),
        ("json_get_json", Wanted::Json),
        ("json_get_array", Wanted::Array),
        ("json_length", Wanted::Length),
        ("json_contains", Wanted::Presence),
    ];
    let signature = Signature::user_defined(Volatility::Immutable);
    functions.into_iter().map(move |(name, wanted)| JsonGet { name, wanted, signature: signature.clone() }.into())
}

#[derive(Debug, PartialEq, Eq, Hash)]
struct JsonGet {
    name: &'static str,
    wanted: Wanted,
    signature: Signature,
}

impl ScalarUDFImpl for JsonGet {
    fn name(&self) -> &str {
        self.name
    }

    fn signature(&self) -> &Signature {
        &self.signature
    }

    fn coerce_types(&self, arguments: &[DataType]) -> SqlResult<Vec<DataType>> {
        let coerce = |(place, argument): (usize, &DataType)| match argument {
            text if text.is_string() || text.is_null() => Some(DataType::Utf8View),
            index if index.is_integer() && place > 0 => Some(DataType::Int64),
            _ => None,
        };
        match arguments.iter().enumerate().map(coerce).collect::<Option<Vec<_>>>() {
            Some(types) if !types.is_empty() => Ok(types),
            _ => plan_err!("{} takes JSON as TEXT, then keys as TEXT and array indexes as integers", self.name),
        }
    }

    fn return_type(&self, _: &[DataType]) -> SqlResult<DataType> {
        Ok(match self.wanted {
            Wanted::Text | Wanted::Str | Wanted::Json => DataType::Utf8View,
            Wanted::Int | Wanted::Length => DataType::Int64,
            Wanted::Float => DataType::Float64,
            Wanted::Bool | Wanted::Presence => DataType::Boolean,
            Wanted::Array => DataType::new_list(DataType::Utf8View, true),
        })
    }

    fn invoke_with_args(&self, call: ScalarFunctionArgs) -> SqlResult<ColumnarValue> {
        let arguments =
            call.args.iter().map(|value| value.to_array(call.number_rows)).collect::<SqlResult<Vec<_>>>()?;
        let (documents, path) = (arguments[0].as_string_view(), &arguments[1..]);
        let found = documents.iter().enumerate().map(|(row, document)| follow(document?, path, row));
        let result: ArrayRef = match self.wanted {
            Wanted::Text => Arc::new(found.map(|json| as_text(json?)).collect::<StringViewArray>()),
            Wanted::Str => Arc::new(found.map(|json| string(json?)).collect::<StringViewArray>()),
            Wanted::Int => Arc::new(found.map(|json| json?.parse::<i64>().ok()).collect::<Int64Array>()),
            Wanted::Float => Arc::new(found.map(|json| json?.parse::<f64>().ok()).collect::<Float64Array>()),
            Wanted::Bool => Arc::new(found.map(|json| json?.parse::<bool>().ok()).collect::<BooleanArray>()),
            Wanted::Json => Arc::new(found.collect::<StringViewArray>()),
            Wanted::Length => Arc::new(found.map(|json| length(json?)).collect::<Int64Array>()),
            Wanted::Presence => {
                let is_present = found.zip(documents).map(|(json, document)| document.map(|_| json.is_some()));
                Arc::new(is_present.collect::<BooleanArray>())
            }
            Wanted::Array => {
                let mut lists = ListBuilder::new(StringViewBuilder::new());
                for json in found {
                    let array = json.filter(|json| json.starts_with('['));
                    let walked = array.and_then(|json| walk(json, |_, item| lists.values().append_value(item)));
                    lists.append(walked.is_some());
                }
                Arc::new(lists.finish())
            }
        };
        Ok(ColumnarValue::Array(result))
    }
}

/// The JSON at the end of row `row`'s path. Of two equal keys the last one counts.
fn follow<'a>(document: &'a str, path: &[ArrayRef], row: usize) -> Option<&'a str> {
    if path.is_empty() {
        return serde_json::from_str::<&RawValue>(document).ok().map(RawValue::get);
    }
    path.iter().try_fold(document, |json, step| {
        let wanted = match step.as_string_view_opt() {
            _ if step.is_null(row) => return None,
            Some(keys) => Place::Key(keys.value(row)),
            None => Place::Index(step.as_primitive::<Int64Type>().value(row)),
        };
        let mut found = None;
        walk(json, |place, value| {
            if place == wanted {
                found = Some(value);
            }
        })?;
        found
    })
}

fn string(json: &str) -> Option<Cow<'_, str>> {
    serde_json::from_str::<Text>(json).ok().map(|text| text.0)
}

fn as_text(json: &str) -> Option<Cow<'_, str>> {
    match json {
        "null" => None,
        quoted if quoted.starts_with('"') => string(quoted),
        other => Some(other.into()),
    }
}

fn length(json: &str) -> Option<i64> {
    let mut members = 0;
    walk(json, |_, _| members += 1).map(|()| members)
}

/// A JSON string, borrowed unless it has escapes.
#[derive(Deserialize)]
struct Text<'a>(#[serde(borrow)] Cow<'a, str>);

#[derive(Clone, Copy, PartialEq)]
enum Place<'a> {
    Key(&'a str),
    Index(i64),
}

/// Shows `visit` each member of an object or array. `None` if `json` is anything else.
fn walk<'a>(json: &'a str, visit: impl FnMut(Place<'_>, &'a str)) -> Option<()> {
    let mut parser = serde_json::Deserializer::from_str(json);
    (&mut parser).deserialize_any(Members(visit)).ok()?;
    parser.end().ok()
}

struct Members<F>(F);

impl<'de, F: FnMut(Place<'_>, &'de str)> Visitor<'de> for Members<F> {
    type Value = IgnoredAny;

    fn expecting(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str("an object or an array")
    }

    fn visit_map<A: MapAccess<'de>>(mut self, mut members: A) -> Result<IgnoredAny, A::Error> {
        while let Some((key, value)) = members.next_entry::<Text, &'de RawValue>()? {
            self.0(Place::Key(&key.0), value.get());
        }
        Ok(IgnoredAny)
    }

    fn visit_seq<A: SeqAccess<'de>>(mut self, mut items: A) -> Result<IgnoredAny, A::Error> {
        let mut index = 0;
        while let Some(item) = items.next_element::<&'de RawValue>()? {
            self.0(Place::Index(index), item.get());
            index += 1;
        }
        Ok(IgnoredAny)
    }
}
