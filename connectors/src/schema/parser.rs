//! Reads `id BIGINT NOT NULL, tags ARRAY<TEXT>`. Any word can name a column, since producers choose the names.

use std::collections::HashSet;
use std::sync::Arc;

use arrow::datatypes::{DECIMAL128_MAX_PRECISION, DataType, Field, Fields, Schema, SchemaRef};
use tranche_common::{Error, Result};

use super::types::{TEXT, TIME, array_of, map_of, timestamp_type};
use crate::limits::{MAX_SCHEMA_FIELDS, MAX_TYPE_DEPTH};

const FORM: &str = "write a name and a type for each column, such as: id BIGINT NOT NULL, \"unit price\" DECIMAL(12,2)";
const TYPES: &str = "use BOOLEAN, TINYINT, SMALLINT, INT, BIGINT, REAL, DOUBLE, DECIMAL(p,s), TEXT, BYTEA, DATE, TIME, \
                     TIMESTAMP, ARRAY<type>, MAP<type, type> or STRUCT<name type, ...>";

/// Names keep their case, quoted or not.
pub fn parse_schema(columns: &str) -> Result<SchemaRef> {
    let mut parser = Parser { rest: columns, fields_seen: 0 };
    let is_bracketed = parser.eat("(");
    let fields = parser.fields(if is_bracketed { ")" } else { "" }, 0)?;
    if !parser.eat("") {
        return Err(parser.expected("the end of the schema"));
    }
    Ok(Arc::new(Schema::new(fields)))
}

struct Parser<'a> {
    rest: &'a str,
    fields_seen: usize,
}

impl<'a> Parser<'a> {
    /// Reads fields up to `closer`, which is empty for the end of the text.
    fn fields(&mut self, closer: &str, depth: usize) -> Result<Fields> {
        let (mut fields, mut names) = (Vec::new(), HashSet::new());
        loop {
            let name = self.name()?;
            if !names.insert(name.clone()) {
                return Err(Error::bad_job(format!("the schema names {name:?} twice")).remedy("remove one of them"));
            }
            self.fields_seen += 1;
            if self.fields_seen > MAX_SCHEMA_FIELDS {
                return Err(Error::bad_job(format!("the schema has more than {MAX_SCHEMA_FIELDS} fields"))
                    .remedy("list only the fields that the query reads"));
            }
            self.eat(":");
            let within = |error: Error| error.context(format!("column {name:?}"));
            let data_type = self.data_type(depth).map_err(within)?;
            let is_required = self.keywords(&["NOT", "NULL"]);
            if !is_required {
                self.keywords(&["NULL"]);
            }
            let has_comma = self.eat(",");
            let is_last = self.eat(closer);
            if !has_comma && !is_last {
                let or_closer = if closer.is_empty() { String::new() } else { format!(" or '{closer}'") };
                return Err(within(self.expected(&format!("a comma{or_closer}"))));
            }
            fields.push(Field::new(name, data_type, !is_required));
            if is_last {
                return Ok(fields.into());
            }
        }
    }

    fn name(&mut self) -> Result<String> {
        self.skip_blanks();
        let Some(quote) = self.rest.chars().next().filter(|first| matches!(first, '"' | '`')) else {
            return self.word().map(str::to_owned).ok_or_else(|| self.expected("a column's name"));
        };
        let mut name = String::new();
        loop {
            let Some((part, rest)) = self.rest[1..].split_once(quote) else {
                return Err(self.expected(&format!("a name that ends with {quote}")));
            };
            name.push_str(part);
            self.rest = rest;
            if !rest.starts_with(quote) {
                return Ok(name);
            }
            name.push(quote);
        }
    }

    fn data_type(&mut self, depth: usize) -> Result<DataType> {
        let too_deep = || {
            Error::bad_job(format!("the type nests deeper than the limit of {MAX_TYPE_DEPTH} levels"))
                .remedy("read the inner levels as TEXT")
        };
        if depth > MAX_TYPE_DEPTH {
            return Err(too_deep());
        }
        let mut data_type = self.named_type(depth)?;
        while self.eat("[") {
            self.require("]")?;
            data_type = array_of(data_type);
            if depth + levels(&data_type) > MAX_TYPE_DEPTH {
                return Err(too_deep());
            }
        }
        Ok(data_type)
    }

    fn named_type(&mut self, depth: usize) -> Result<DataType> {
        let word = self.word().ok_or_else(|| self.expected("a type"))?;
        Ok(match word.to_ascii_uppercase().as_str() {
            "BOOLEAN" | "BOOL" => DataType::Boolean,
            "TINYINT" => self.signed_or(DataType::Int8, DataType::UInt8),
            "SMALLINT" | "INT2" => self.signed_or(DataType::Int16, DataType::UInt16),
            "INT" | "INTEGER" | "INT4" => self.signed_or(DataType::Int32, DataType::UInt32),
            "BIGINT" | "INT8" | "LONG" => self.signed_or(DataType::Int64, DataType::UInt64),
            "REAL" | "FLOAT" | "FLOAT4" => DataType::Float32,
            "DOUBLE" | "FLOAT8" => {
                self.keywords(&["PRECISION"]);
                DataType::Float64
            }
            "DECIMAL" | "NUMERIC" => self.decimal()?,
            "TEXT" | "STRING" | "VARCHAR" | "CHAR" | "CHARACTER" | "JSON" | "JSONB" | "UUID" => {
                self.keywords(&["VARYING"]);
                self.arguments()?;
                TEXT
            }
            "BYTEA" | "BYTES" | "BINARY" | "VARBINARY" | "BLOB" => {
                self.arguments()?;
                DataType::Binary
            }
            "DATE" => DataType::Date32,
            "TIME" => {
                self.arguments()?;
                TIME
            }
            "TIMESTAMP" | "TIMESTAMPTZ" | "TIMESTAMP_LTZ" | "DATETIME" => {
                self.arguments()?;
                let _ = self.keywords(&["WITH", "TIME", "ZONE"]) || self.keywords(&["WITHOUT", "TIME", "ZONE"]);
                timestamp_type()
            }
            "STRUCT" | "ROW" => {
                let closer = self.opener()?;
                DataType::Struct(self.fields(closer, depth + 1)?)
            }
            "ARRAY" => {
                let closer = self.opener()?;
                let item = self.data_type(depth + 1)?;
                self.require(closer)?;
                array_of(item)
            }
            "MAP" => self.map(depth)?,
            _ => return Err(Error::bad_job(format!("{word} is not a type")).remedy(TYPES)),
        })
    }

    fn signed_or(&mut self, signed: DataType, unsigned: DataType) -> DataType {
        if self.keywords(&["UNSIGNED"]) { unsigned } else { signed }
    }

    fn decimal(&mut self) -> Result<DataType> {
        let (precision, scale) = match self.arguments()?[..] {
            // As in a query's CAST.
            [] => (38, 10),
            [precision] => (precision, 0),
            [precision, scale] => (precision, scale),
            _ => (0, 0),
        };
        if !(1..=u64::from(DECIMAL128_MAX_PRECISION)).contains(&precision) || scale > precision {
            return Err(Error::bad_job("a DECIMAL has 1 to 38 digits, and no more than that after the point")
                .remedy("write DECIMAL(digits, digits after the point), such as DECIMAL(12,2)"));
        }
        Ok(DataType::Decimal128(precision as u8, scale as i8))
    }

    fn map(&mut self, depth: usize) -> Result<DataType> {
        let closer = self.opener()?;
        let key = self.data_type(depth + 1)?;
        if key.is_nested() {
            return Err(Error::bad_job("a MAP's key cannot be nested").remedy("use TEXT or a number for the key"));
        }
        self.require(",")?;
        let value = self.data_type(depth + 1)?;
        self.require(closer)?;
        Ok(map_of(key, value))
    }

    /// The numbers in brackets after a type, if there are any.
    fn arguments(&mut self) -> Result<Vec<u64>> {
        let mut numbers = Vec::new();
        if !self.eat("(") {
            return Ok(numbers);
        }
        loop {
            let complaint = self.expected("a number");
            numbers.push(self.word().and_then(|word| word.parse().ok()).ok_or(complaint)?);
            if !self.eat(",") {
                return self.require(")").map(|()| numbers);
            }
        }
    }

    /// Takes an opening bracket and gives the one that closes it.
    fn opener(&mut self) -> Result<&'static str> {
        if self.eat("(") { Ok(")") } else { self.require("<").map(|()| ">") }
    }

    fn word(&mut self) -> Option<&'a str> {
        self.skip_blanks();
        let end = self.rest.find(|c: char| !(c.is_alphanumeric() || matches!(c, '_' | '$' | '@')));
        let (word, rest) = self.rest.split_at(end.unwrap_or(self.rest.len()));
        self.rest = rest;
        Some(word).filter(|word| !word.is_empty())
    }

    /// Takes all of the keywords, or none.
    fn keywords(&mut self, keywords: &[&str]) -> bool {
        let before = self.rest;
        let found = keywords.iter().all(|keyword| self.word().is_some_and(|word| word.eq_ignore_ascii_case(keyword)));
        if !found {
            self.rest = before;
        }
        found
    }

    fn eat(&mut self, symbol: &str) -> bool {
        self.skip_blanks();
        if symbol.is_empty() {
            return self.rest.is_empty();
        }
        self.rest.strip_prefix(symbol).map(|rest| self.rest = rest).is_some()
    }

    fn require(&mut self, symbol: &str) -> Result<()> {
        if self.eat(symbol) { Ok(()) } else { Err(self.expected(&format!("'{symbol}'"))) }
    }

    fn skip_blanks(&mut self) {
        self.rest = self.rest.trim_start();
        while self.rest.starts_with("--") {
            self.rest = self.rest.split_once('\n').map_or("", |(_, rest)| rest).trim_start();
        }
    }

    fn expected(&self, what: &str) -> Error {
        let found = match self.rest.trim_start().chars().take(24).collect::<String>() {
            found if found.is_empty() => "the end of the schema".to_owned(),
            found => format!("{found:?}"),
        };
        Error::bad_job(format!("expected {what}, found {found}")).remedy(FORM)
    }
}

fn levels(data_type: &DataType) -> usize {
    super::children(data_type).iter().map(|child| 1 + levels(child.data_type())).max().unwrap_or(0)
}
