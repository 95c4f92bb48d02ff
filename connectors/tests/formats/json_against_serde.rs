//! Random and damaged JSON, judged by `serde_json`. Set `TRANCHE_TEST_SEEDS` to run more rounds.

use std::fmt;

use arrow::datatypes::{DataType, Fields};
use rand::seq::{IndexedRandom, SliceRandom};
use rand::{RngExt, SeedableRng};
use rand_chacha::ChaCha8Rng;
use serde::de::{Deserialize, Deserializer, MapAccess, Visitor};
use serde_json::value::RawValue;
use serde_json::{Map, Value};
use tranche_connectors::parse_schema;

use crate::support::*;

const COLUMNS: &str = r#"n BIGINT, s TEXT, f DOUBLE, b BOOLEAN, "a name that is longer than two blocks é" TEXT,
    sixteen_bytes_or_more BIGINT, list ARRAY<BIGINT>, o STRUCT<n BIGINT, s TEXT, rows ARRAY<STRUCT<s TEXT>>>"#;
const ALPHABET: &[u8] = b"{}[]\",:\\ \t\n\0\x1f\x7f0123456789-+.eEunlrtfsd\x80\xBF\xC3\xED\xF0\xFF";

#[tokio::test]
async fn the_decoder_accepts_and_reads_exactly_what_serde_json_does() {
    let seeds = std::env::var("TRANCHE_TEST_SEEDS").map_or(60, |seeds| seeds.parse().unwrap());
    let format = resolve(&json_source(COLUMNS)).await.unwrap();
    let all = parse_schema(COLUMNS).unwrap();
    let (mut good, mut bad, mut undecided) = (0, 0, 0);
    for seed in 0..seeds {
        let mut writer = Writer { dice: ChaCha8Rng::seed_from_u64(seed), is_tidy: seed % 2 == 0, out: String::new() };
        let columns = Vec::from_iter((0..all.fields().len()).filter(|_| writer.dice.random_bool(0.7)));
        let records = Vec::from_iter((0..500).map(|_| writer.record(all.fields())));
        let mut decoder = format.decoder(&columns);
        let row_type = DataType::Struct(decoder.schema().fields().clone());
        let mut found = Vec::new();
        for part in records.chunks(170) {
            found.extend(outcomes(&mut decoder, &chunk(part)).await);
        }
        assert_eq!(found.len(), records.len());
        for (record, found) in records.iter().zip(found) {
            let context = format!("seed {seed}: {}\ngave {found}", record.escape_ascii());
            match expect_row(record, &row_type) {
                Ok(row) => {
                    assert!(!found.starts_with("bad: "), "{context}");
                    assert_eq!(exact(serde_json::from_str(&found).unwrap(), &row_type).unwrap(), row, "{context}");
                    good += 1;
                }
                Err(Verdict::Bad) => {
                    assert!(found.starts_with("bad: "), "{context}");
                    bad += 1;
                }
                Err(Verdict::Undecided) => undecided += 1,
            }
        }
    }
    assert!(good > bad && bad > 10 * undecided && 4 * bad > good, "{good} good, {bad} bad, {undecided} undecided");
}

#[derive(Debug)]
enum Verdict {
    Bad,
    /// A conversion that is Tranche's own, such as `"7"` or `7e0` for an integer. Other tests cover those.
    Undecided,
}

fn expect_row(record: &[u8], row_type: &DataType) -> Result<Value, Verdict> {
    if record.starts_with(&[0]) {
        return Err(Verdict::Undecided);
    }
    exact(serde_json::from_slice(record).map_err(|_| Verdict::Bad)?, row_type)
}

fn exact(raw: &RawValue, data_type: &DataType) -> Result<Value, Verdict> {
    let text = raw.get();
    let is_plain = |text: &str| text.bytes().all(|byte| byte.is_ascii_digit() || byte == b'-');
    match (text.as_bytes()[0], data_type) {
        (b'n', _) => Ok(Value::Null),
        (b'"', DataType::Utf8View) | (b't' | b'f', DataType::Boolean) => {
            serde_json::from_str(text).map_err(|_| Verdict::Bad)
        }
        (_, DataType::Utf8View) => Ok(text.into()),
        (b'-' | b'0'..=b'9', DataType::Int64) if is_plain(text) => {
            text.parse::<i64>().map(Value::from).map_err(|_| Verdict::Bad)
        }
        (b'-' | b'0'..=b'9', DataType::Float64) => {
            text.parse::<f64>().ok().filter(|float| float.is_finite()).map(Value::from).ok_or(Verdict::Bad)
        }
        (b'-' | b'0'..=b'9', DataType::Int64 | DataType::Boolean)
        | (b'"', DataType::Int64 | DataType::Float64 | DataType::Boolean) => Err(Verdict::Undecided),
        (b'[', DataType::List(item)) => serde_json::from_str::<Vec<&RawValue>>(text)
            .unwrap()
            .into_iter()
            .map(|raw| exact(raw, item.data_type()))
            .collect(),
        (b'{', DataType::Struct(fields)) => {
            let mut row = Map::from_iter(fields.iter().map(|field| (field.name().clone(), Value::Null)));
            for (name, raw) in serde_json::from_str::<Members>(text).unwrap().0 {
                let name = serde_json::from_str::<String>(name.get()).unwrap_or_default();
                if let Some((_, field)) = fields.find(&name) {
                    row.insert(name, exact(raw, field.data_type())?);
                }
            }
            Ok(row.into())
        }
        _ => Err(Verdict::Bad),
    }
}

/// An object's members in order, with any repeats.
struct Members<'a>(Vec<(&'a RawValue, &'a RawValue)>);

impl<'a> Deserialize<'a> for Members<'a> {
    fn deserialize<D: Deserializer<'a>>(input: D) -> Result<Self, D::Error> {
        input.deserialize_map(Self(Vec::new()))
    }
}

impl<'a> Visitor<'a> for Members<'a> {
    type Value = Self;

    fn expecting(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str("an object")
    }

    fn visit_map<M: MapAccess<'a>>(mut self, mut map: M) -> Result<Self, M::Error> {
        while let Some(member) = map.next_entry()? {
            self.0.push(member);
        }
        Ok(self)
    }
}

struct Writer {
    dice: ChaCha8Rng,
    /// Keeps one field order and no blanks, so that damage meets the path that predicts fields.
    is_tidy: bool,
    out: String,
}

impl Writer {
    fn record(&mut self, fields: &Fields) -> Vec<u8> {
        self.blanks();
        self.object(fields);
        self.blanks();
        let mut record = std::mem::take(&mut self.out).into_bytes();
        for _ in 0..*[0, 0, 1, 1, 2].choose(&mut self.dice).unwrap() {
            mutate(&mut record, ALPHABET, &mut self.dice);
        }
        record
    }

    fn object(&mut self, fields: &Fields) {
        let mut members = Vec::from_iter(fields.iter().map(|field| (field.name().as_str(), Some(field.data_type()))));
        members.insert(members.len().min(1), ("unknown", None));
        if !self.is_tidy {
            members.extend(members.choose(&mut self.dice).copied());
            members.retain(|_| self.dice.random_bool(0.8));
            members.shuffle(&mut self.dice);
        }
        self.sequence(['{', '}'], members.len(), |writer, index| {
            writer.string(members[index].0, if writer.is_tidy { 0.0 } else { 0.02 });
            writer.blanks();
            writer.out.push(':');
            writer.blanks();
            writer.value(members[index].1);
        });
    }

    fn value(&mut self, data_type: Option<&DataType>) {
        let count = self.dice.random_range(0..3);
        match data_type.filter(|_| self.dice.random_bool(0.995)) {
            _ if self.dice.random_bool(0.05) => self.out.push_str("null"),
            Some(DataType::Int64) => {
                self.out += &(self.dice.random::<i64>() >> self.dice.random_range(0..64)).to_string()
            }
            Some(DataType::Float64) => {
                let float = self.dice.random_range(-1e6..1e6f64) * 10f64.powi(self.dice.random_range(-20..20));
                self.out += &[format!("{float}"), format!("{float:e}"), format!("{float:.2E}")][count];
            }
            Some(DataType::Boolean) => self.out += &self.dice.random::<bool>().to_string(),
            Some(DataType::List(item)) => {
                self.sequence(['[', ']'], count, |writer, _| writer.value(Some(item.data_type())))
            }
            Some(DataType::Struct(fields)) => self.object(fields),
            Some(_) => {
                let letters: Vec<char> =
                    ["abc 019", "ab\"\\/\n\t\u{0}\u{8}\u{c}\r", "abcdefé€😀\u{7f}"][count].chars().collect();
                let text: String =
                    (0..self.dice.random_range(0..40)).map(|_| letters.choose(&mut self.dice).unwrap()).collect();
                let escape_chance = [0.0, 0.0, 0.3][self.dice.random_range(0..3)];
                self.string(&text, escape_chance);
            }
            None => match self.dice.random_range(0..6) {
                0 => self.sequence(['[', ']'], count, |writer, _| writer.value(None)),
                1 => self.object(&Fields::empty()),
                kind => self.value(Some(
                    &[DataType::Int64, DataType::Float64, DataType::Boolean, DataType::Utf8View][kind - 2],
                )),
            },
        }
    }

    fn string(&mut self, text: &str, escape_chance: f64) {
        self.out.push('"');
        for letter in text.chars() {
            if self.dice.random_bool(escape_chance) {
                letter.encode_utf16(&mut [0; 2]).iter().for_each(|unit| self.out += &format!("\\u{unit:04X}"));
            } else {
                let quoted = serde_json::to_string(&letter).unwrap();
                self.out += &quoted[1..quoted.len() - 1];
            }
        }
        self.out.push('"');
    }

    fn sequence(&mut self, brackets: [char; 2], count: usize, mut item: impl FnMut(&mut Self, usize)) {
        self.out.push(brackets[0]);
        for index in 0..count {
            self.out += if index == 0 { "" } else { "," };
            self.blanks();
            item(self, index);
            self.blanks();
        }
        self.blanks();
        self.out.push(brackets[1]);
    }

    fn blanks(&mut self) {
        while !self.is_tidy && self.dice.random_bool(0.2) {
            self.out.push(*[' ', ' ', '\t', '\n', '\r'].choose(&mut self.dice).unwrap());
        }
    }
}
