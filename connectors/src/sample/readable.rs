//! Fits a source to its sample, where JSON may stand for a binary format that nobody can type.

use std::collections::BTreeMap;

use arrow::datatypes::{DataType, Fields};
use tranche_common::job::{Encoding, Registry, RegistryTape, Source};
use tranche_common::{Error, Result};

use super::line::Written;
use super::{Sample, SampleRecord};
use crate::SourceFormat;
use crate::decode::format::{avro, json, protobuf, text};
use crate::schema::fields_to_sql;

const LONG: &str = "long";
const INT: &str = "int";

pub(super) fn is_binary(encoding: &Encoding) -> bool {
    has_writer_schema(encoding) || [LONG, INT].contains(&encoding.format)
}

fn has_writer_schema(encoding: &Encoding) -> bool {
    [avro::NAME, protobuf::NAME].contains(&encoding.format)
}

impl Sample {
    /// Gives `source` the formats that read these records into the columns that it has in a real run. `registry` is the
    /// job's, and is not asked.
    pub async fn fit(&mut self, source: &mut Source, registry: Option<&Registry>) -> Result<()> {
        let lacks_answers = registry.is_some() && self.answers.is_none();
        let mut is_typed = [false; 2];
        let values: fn(&SampleRecord) -> &Option<Written> = |record| &record.value;
        let parts = [("value", Some(&mut source.value), values), ("key", source.key.as_mut(), |record| &record.key)];
        for ((name, encoding, part_of), is_typed) in parts.into_iter().zip(&mut is_typed) {
            let Some(encoding) = encoding else { continue };
            let parts = self.records.iter().filter_map(|record| Some((record.line, part_of(record).as_ref()?)));
            let parts = Vec::from_iter(parts);
            *is_typed = has_writer_schema(encoding) && are_typed(name, &parts)?;
            if let Some(columns) = encoding.schema.clone().filter(|_| *is_typed) {
                (*encoding, *is_typed) = (as_json(columns), false);
            }
            if lacks_answers {
                require_no_registry(name, encoding, &parts)?;
            }
        }
        if is_typed.contains(&true) {
            let playing = |(registry, answers): (&Registry, &_)| Registry {
                tape: Some(RegistryTape::playing(Clone::clone(answers))),
                ..registry.clone()
            };
            let registry = registry.zip(self.answers.as_ref()).map(playing);
            let format = SourceFormat::resolve(source, registry.as_ref(), &mut BTreeMap::new(), false).await?;
            if is_typed[0] {
                source.value = of_columns(format.row());
            }
            if let Some((_, key)) = format.schema().fields().find("_key").filter(|_| is_typed[1]) {
                source.key = Some(of_key(key.data_type())?);
            }
        }
        match source.key.as_ref().map(|key| key.format) {
            Some(LONG) => self.encode_keys(|text| Some(text.parse::<i64>().ok()?.to_be_bytes().into())),
            Some(INT) => self.encode_keys(|text| Some(text.parse::<i32>().ok()?.to_be_bytes().into())),
            _ => Ok(()),
        }
    }

    fn encode_keys(&mut self, encode: fn(&str) -> Option<Vec<u8>>) -> Result<()> {
        for SampleRecord { line, key, .. } in &mut self.records {
            let Some(key) = key.as_mut().filter(|key| !key.is_encoded) else { continue };
            key.bytes = encode(&String::from_utf8_lossy(&key.bytes)).ok_or_else(|| {
                Error::bad_job(format!("line {line}: `_key` is not an integer that fits the key's format"))
                    .remedy("give such a number, or the key's bytes as `_key_base64`")
            })?;
        }
        Ok(())
    }
}

/// Whether `parts`, each with its line, are JSON and not base64. One decoder reads them all.
fn are_typed(name: &str, parts: &[(usize, &Written)]) -> Result<bool> {
    let first = |is_encoded| parts.iter().find(|(_, part)| part.is_encoded == is_encoded).map(|(line, _)| line);
    match (first(false), first(true)) {
        (Some(typed), Some(encoded)) => {
            Err(Error::bad_job(format!("line {typed} has its {name} as JSON, and line {encoded} as base64"))
                .remedy(format!("write every {name} of the file in the same way")))
        }
        (_, encoded) => Ok(encoded.is_none()),
    }
}

fn require_no_registry(name: &str, encoding: &Encoding, parts: &[(usize, &Written)]) -> Result<()> {
    let save = "make the file with `tranche preview --save`, which keeps the registry's answers in its first line";
    if encoding.format != json::NAME && !has_writer_schema(encoding) {
        return Ok(());
    }
    let has_no_file = encoding.schema_file.is_none();
    let names_schema = |part: &Written| part.bytes.starts_with(&[0]) || has_writer_schema(encoding) && has_no_file;
    if let Some((line, _)) = parts.iter().find(|(_, part)| part.is_encoded && names_schema(part)) {
        return Err(Error::bad_job(format!(
            "line {line}: only the registry has this {name}'s schema, and it is not asked"
        ))
        .remedy(format!("write the {name}s as JSON, or {save}")));
    }
    if has_no_file && encoding.schema.is_none() {
        return Err(Error::bad_job(format!("only the registry has the columns of the {name}s, and it is not asked"))
            .remedy(format!("list them in the source's `schema`, or {save}")));
    }
    Ok(())
}

fn as_json(columns: String) -> Encoding {
    Encoding { format: json::NAME, schema: Some(columns), ..Encoding::default() }
}

fn of_columns(columns: &Fields) -> Encoding {
    as_json(fields_to_sql(columns))
}

fn of_key(whole: &DataType) -> Result<Encoding> {
    let format = match whole {
        DataType::Struct(columns) => return Ok(of_columns(columns)),
        DataType::Int64 => LONG,
        DataType::Int32 => INT,
        other if other.is_string() => text::NAME,
        _ => {
            return Err(Error::bad_job(
                "the source's keys are neither records, text nor integers, so JSON cannot give them",
            )
            .remedy("give each as `_key_base64`"));
        }
    };
    Ok(Encoding { format, ..Encoding::default() })
}
