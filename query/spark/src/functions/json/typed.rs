//! `from_json` and `to_json`.

use arrow::datatypes::DataType::{self, *};
use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use tranche_syntax::refusal;

use super::super::casts::{from_text, text_of};
use super::super::decimals::{java_decimal, parse_decimal};
use super::super::time::conversions::parsed;
use super::super::time::patterns::Pattern;
use super::tree::{Json, quoted};
use crate::SqlResult;
use crate::lower::kernel::{Body, Fault, fitting};
use crate::lower::types::{DAY, SECOND, STRING, entry_of, item_of, members_of, scale_of, type_name};
use crate::lower::value::Value;
use crate::lower::{Arg, Call};
use crate::syntax::parse_schema;

/// The options that are supported.
#[derive(Clone, Copy, Default)]
struct Options<'a> {
    timestamp: Option<&'a str>,
    local_timestamp: Option<&'a str>,
    date: Option<&'a str>,
    keeps_nulls: bool,
}

impl<'a> Options<'a> {
    fn of(entries: &'a [Value<'a>]) -> Result<Self, Fault> {
        let mut options = Self::default();
        for (key, value) in entries.iter().map(|entry| (entry.item(0).text(), entry.item(1).text())) {
            match &*key.to_lowercase() {
                "timestampformat" => options.timestamp = Some(value),
                "timestampntzformat" => options.local_timestamp = Some(value),
                "dateformat" => options.date = Some(value),
                "ignorenullfields" => options.keeps_nulls = value.eq_ignore_ascii_case("false"),
                "mode" if value.eq_ignore_ascii_case("permissive") => {}
                _ => {
                    let supported = "timestampFormat, timestampNTZFormat, dateFormat and ignoreNullFields are";
                    return Err(Fault::Setting(format!("the option {key} is not supported; {supported}")));
                }
            }
        }
        // A mistake in a pattern would otherwise make every time null.
        [options.timestamp, options.local_timestamp, options.date]
            .into_iter()
            .flatten()
            .try_for_each(|of| Pattern::of(of).map(drop))?;
        Ok(options)
    }

    fn pattern(self, of: &DataType) -> Option<&'a str> {
        match of {
            Timestamp(_, Some(_)) => self.timestamp,
            Timestamp(..) => self.local_timestamp,
            Date32 => self.date,
            _ => None,
        }
    }

    /// Absent if it does not fit. A struct's member that does not fit is only null.
    fn read<'t>(self, json: &Json<'t>, of: &DataType) -> Option<Value<'t>> {
        let value = match (json, of) {
            (Json::Null, _) => Value::Null,
            (_, Utf8View) => json.bare().into(),
            (&Json::Bool(flag), Boolean) => flag.into(),
            (Json::Number(digits), Timestamp(_, Some(_))) => digits.parse::<i64>().ok()?.checked_mul(SECOND)?.into(),
            (Json::Number(digits), _) if of.is_numeric() => from_text(digits, of).ok()?,
            (Json::Text(text), Float32 | Float64)
                if ["NaN", "Infinity", "-Infinity", "+Infinity", "+INF", "-INF"].contains(&&**text) =>
            {
                Value::Float(text.parse().ok()?)
            }
            (Json::Text(text), Decimal128(..)) => Value::Decimal(parse_decimal(&text.replace(',', ""), scale_of(of))?),
            (Json::Text(text), Binary) => STANDARD.decode(&**text).ok()?.into(),
            (Json::Text(text), _) if of.is_temporal() => match self.pattern(of) {
                Some(pattern) => parsed(text, pattern, of).ok()?.into(),
                None => from_text(text, of).ok()?.int().into(),
            },
            (Json::Array(items), List(item)) => {
                Value::List(items.iter().map(|of| self.read(of, item.data_type())).collect::<Option<_>>()?)
            }
            (Json::Object(entries), Struct(members)) => Value::list(members.iter().map(|member| {
                entries
                    .iter()
                    .rev()
                    .filter(|(key, _)| key == member.name())
                    .find_map(|(_, value)| self.read(value, member.data_type()))
            })),
            (Json::Object(entries), _) => {
                let (_, of) = entry_of(of)?;
                let entries = entries
                    .iter()
                    .map(|(key, value)| Some(Value::List(vec![key.clone().into(), self.read(value, of)?])));
                Value::List(entries.collect::<Option<_>>()?)
            }
            _ => return None,
        };
        fitting(value, of).ok()
    }

    fn write(self, value: &Value, of: &DataType) -> Result<String, Fault> {
        let joined = |texts: &mut dyn Iterator<Item = Result<String, Fault>>| {
            texts.collect::<Result<Vec<_>, _>>().map(|all| all.join(","))
        };
        let entry = |key: &str, value, of| Ok(format!("{}:{}", quoted(key), self.write(value, of)?));
        let time = |micros: i64, default| {
            Pattern::of(self.pattern(of).unwrap_or(default))?.write(micros).map(|text| quoted(&text))
        };
        Ok(match (value, of) {
            (Value::Null, _) => "null".to_owned(),
            (Value::Bytes(bytes), _) => quoted(&STANDARD.encode(bytes)),
            (_, Timestamp(_, Some(_))) => time(value.int(), "yyyy-MM-dd'T'HH:mm:ss.SSSXXX")?,
            (_, Timestamp(..)) => time(value.int(), "yyyy-MM-dd'T'HH:mm:ss.SSS")?,
            (_, Date32) => time(value.int().saturating_mul(DAY), "yyyy-MM-dd")?,
            (Value::List(items), List(item)) => {
                format!("[{}]", joined(&mut items.iter().map(|of| self.write(of, item.data_type())))?)
            }
            (Value::List(values), Struct(members)) => {
                let present = values.iter().zip(members).filter(|(value, _)| self.keeps_nulls || !value.is_null());
                format!(
                    "{{{}}}",
                    joined(&mut present.map(|(value, member)| entry(member.name(), value, member.data_type())))?
                )
            }
            (Value::List(entries), _) if let Some((key, of)) = entry_of(of) => {
                if !(key.is_numeric() || [STRING, Boolean, Null].contains(key)) {
                    return Err(Fault::Setting(format!("to_json does not write keys of the type {}", type_name(key))));
                }
                format!(
                    "{{{}}}",
                    joined(&mut entries.iter().map(|pair| entry(&text_of(pair.item(0), key)?, pair.item(1), of)))?
                )
            }
            (Value::Text(text), _) => quoted(text),
            (&Value::Decimal(digits), _) => java_decimal(digits, scale_of(of)),
            _ if of.is_temporal() || !value.float().is_finite() => quoted(&text_of(value, of)?),
            _ => text_of(value, of)?,
        })
    }
}

pub(super) fn from_json(call: Call) -> SqlResult<Arg> {
    let schema = call.constant_text(1)?;
    let unfit = |cause: String| {
        refusal(
            "from_json",
            format!("from_json cannot read by this schema: {cause}"),
            "write one like 'a INT, b ARRAY<STRING>'",
        )
    };
    let result = parse_schema(&schema).map_err(|error| unfit(error.to_string()))?;
    if !result.is_nested() || type_name(&result).split("map<").skip(1).any(|entry| !entry.starts_with("string,")) {
        return Err(unfit("it must be a struct, an array or a map, and a map's keys must be STRING".to_owned()));
    }
    if members_of(&result).is_some_and(|members| members.find("_corrupt_record").is_some()) {
        let remedy = "leave it out, and test get_json_object(text, '$') IS NULL for text that is not JSON";
        return Err(refusal("from_json", "from_json does not fill _corrupt_record", remedy));
    }
    let body = Body::Strict(|row| {
        let (options, json) = (Options::of(row.items(2))?, Json::parse(row.text(0), true));
        let json = match (json, item_of(row.result).and_then(members_of)) {
            (Some(only @ Json::Object(_)), Some(_)) => Some(Json::Array(vec![only])),
            (json, _) => json.filter(|json| !matches!(json, Json::Null)),
        };
        let has_members = members_of(row.result).is_some() && !row.text(0).trim().is_empty();
        Ok(json
            .and_then(|json| options.read(&json, row.result))
            .or(has_members.then(|| Value::List(Vec::new())))
            .into())
    });
    call.kernel(result, body)
}

pub(super) fn to_json(call: Call) -> SqlResult<Arg> {
    if !call.args[0].of.is_nested() || type_name(&call.args[0].of).replace("interval:", "").contains("interval") {
        return Err(call.misused());
    }
    call.kernel(STRING, Body::Strict(|row| Ok(Options::of(row.items(1))?.write(row.at(0), &row.types[0])?.into())))
}
