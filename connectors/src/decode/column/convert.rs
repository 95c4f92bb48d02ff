//! Which values fit which columns. Every format converts by these rules, and what does not fit is never a silent null.

use std::fmt::Display;

use arrow::datatypes::{DataType, i256};
use base64::Engine;
use base64::engine::general_purpose::{STANDARD, STANDARD_NO_PAD, URL_SAFE_NO_PAD};
use tranche_common::job::EpochUnit;

use super::{Column, Kind};
use crate::decode::fault::{DecodeFault, DecodeResult, utf8};
use crate::decode::number::{Scaled, with_point};
use crate::decode::time;
use crate::encode::scalar;
use crate::excerpt::excerpt;
use crate::limits::MAX_DECIMAL_SCALE;
use crate::schema::type_to_sql;

impl Column {
    /// A string, or a CSV field.
    pub(crate) fn push_text(&mut self, text: &str) -> DecodeResult {
        if self.kind == Kind::Text {
            self.push_str(text);
            return Ok(());
        }
        let bare = text.as_bytes().trim_ascii();
        let refuse = |column: &Self| column.mismatch(excerpt(text.as_bytes()));
        let parsed = match self.kind {
            Kind::Boolean => return self.push_boolean(parse_boolean(bare).ok_or_else(|| refuse(self))?),
            Kind::Binary => {
                let bare = text.trim_ascii().trim_end_matches('=');
                let bytes = STANDARD_NO_PAD.decode(bare).or_else(|_| URL_SAFE_NO_PAD.decode(bare));
                return self.push_bytes(&bytes.map_err(|_| refuse(self).hint("bytes are written as base64"))?);
            }
            Kind::Date => time::parse_date(bare).filter(|days| time::DAYS.contains(days)),
            Kind::Time => time::parse_time(bare),
            Kind::Timestamp => time::parse_timestamp(bare).filter(|micros| time::MICROS.contains(micros)),
            _ => return self.push_numeric_text(bare),
        };
        let Some(word) = parsed else { return self.push_time_in_digits(bare) };
        self.has_stated_time = true;
        self.push_word(word);
        Ok(())
    }

    fn push_numeric_text(&mut self, text: &[u8]) -> DecodeResult {
        if let Some(scale) = self.base64_scale {
            return self.push_base64_decimal(text, scale);
        }
        self.push_number(text).map_err(|fault| {
            let holds_fractions = self.is_number() && self.kind != Kind::Integer;
            // A word of four letters is base64 too, so only a DECIMAL is suspect without the padding.
            let is_suspect = text.ends_with(b"=") || matches!(self.kind, Kind::Decimal { .. });
            if !holds_fractions
                || !is_suspect
                || Scaled::parse(text, 0).is_some()
                || text.is_empty()
                || STANDARD.decode(text).is_err()
            {
                return fault;
            }
            fault.hint(
                "if it is Kafka Connect's base64, give its scale in base64_scale, or set Debezium's \
                 decimal.handling.mode to string, or the converter's decimal.format to NUMERIC",
            )
        })
    }

    /// Kafka Connect's decimal in JSON.
    pub(in crate::decode) fn push_base64_decimal(&mut self, text: &[u8], scale: i32) -> DecodeResult {
        let bytes = STANDARD.decode(text).ok().filter(|bytes| !bytes.is_empty());
        let refuse = || DecodeFault::new(format_args!("expected a decimal in base64, found {}", excerpt(text)));
        self.push_big_endian_decimal(&bytes.ok_or_else(refuse)?, scale)
    }

    /// Text under DATE, TIME or TIMESTAMP that has no separators. It is a number only if it cannot mean a day or an
    /// hour.
    fn push_time_in_digits(&mut self, text: &[u8]) -> DecodeResult {
        if self.has_own_unit {
            return self.push_number(text);
        }
        let compact = time::parse_compact(text).filter(|micros| time::MICROS.contains(micros));
        let is_ambiguous = match (self.kind, compact) {
            (Kind::Time, _) => time::resembles_clock(text, self.epoch_unit),
            (Kind::Timestamp, None) => time::resembles_date(text, self.epoch_unit),
            (Kind::Timestamp, Some(micros)) => return self.push_time(micros.into(), EpochUnit::Micros),
            (_, Some(micros)) if micros % time::MICROS_PER_DAY == 0 => {
                return self.push_days(micros / time::MICROS_PER_DAY);
            }
            _ => return Err(self.mismatch(excerpt(text))),
        };
        if !is_ambiguous {
            return self.push_number(text);
        }
        Err(self.mismatch(excerpt(text)).hint(
            "declare the column as TEXT and parse it in SQL, or if it is a source's number, name the column in epoch_unit",
        ))
    }

    /// A number in decimal digits.
    pub(crate) fn push_number(&mut self, digits: &[u8]) -> DecodeResult {
        let refuse = |column: &Self| column.mismatch(excerpt(digits));
        let float = match self.kind {
            Kind::Text => return self.push_bytes(digits),
            Kind::Float32 => lexical_core::parse::<f32>(digits).map(f64::from),
            Kind::Float64 => lexical_core::parse::<f64>(digits),
            _ => {
                let scaled = Scaled::parse(digits, self.shift()).ok_or_else(|| refuse(self))?;
                return self.push_scaled(scaled, || String::from_utf8_lossy(&digits[..digits.len().min(48)]));
            }
        };
        match float.map_err(|_| refuse(self))? {
            float if float.is_infinite() && digits.iter().any(u8::is_ascii_digit) => {
                Err(self.out_of_range(excerpt(digits)))
            }
            float => self.push_float(float),
        }
    }

    #[inline(always)]
    pub(crate) fn push_integer(&mut self, value: i64) -> DecodeResult {
        if self.try_push_plain(value) { Ok(()) } else { self.push_decimal(value.into(), 0) }
    }

    /// `unscaled` divided by ten to the power of `scale`.
    pub(crate) fn push_decimal(&mut self, unscaled: i128, scale: u8) -> DecodeResult {
        let digits = || {
            let mut digits = Vec::new();
            scalar::decimal(unscaled, scale, &mut digits);
            String::from_utf8_lossy(&digits).into_owned()
        };
        match self.kind {
            Kind::Float64 if scale == 0 => self.push_float(unscaled as f64),
            Kind::Text if scale == 0 => self.push_text(itoa::Buffer::new().format(unscaled)),
            Kind::Text | Kind::Float32 | Kind::Float64 => self.push_number(digits().as_bytes()),
            _ => self.push_scaled(Scaled::of(unscaled, self.shift() - i32::from(scale)), digits),
        }
    }

    #[inline]
    pub(crate) fn push_float(&mut self, value: f64) -> DecodeResult {
        match self.kind {
            Kind::Float32 if value.is_finite() && (value as f32).is_infinite() => return Err(self.out_of_range(value)),
            Kind::Float32 | Kind::Float64 => self.push_word(value.to_bits() as i64),
            _ => self.push_number(ryu::Buffer::new().format(value).as_bytes())?,
        }
        Ok(())
    }

    /// Widening first would turn 0.1 into 0.10000000149 in TEXT or DECIMAL.
    pub(crate) fn push_single(&mut self, value: f32) -> DecodeResult {
        match self.kind {
            Kind::Float32 | Kind::Float64 => self.push_float(value.into()),
            _ => self.push_number(ryu::Buffer::new().format(value).as_bytes()),
        }
    }

    /// A decimal whose unscaled value is in two's complement. It may have more digits than the column keeps.
    pub(crate) fn push_big_endian_decimal(&mut self, bytes: &[u8], scale: i32) -> DecodeResult {
        let sign = bytes.first().map_or(0, |&first| first as i8 >> 7);
        let unscaled =
            bytes.iter().try_fold(i128::from(sign), |sum, &byte| Some(sum.checked_mul(256)? | i128::from(byte)));
        if let (Some(unscaled), Ok(scale)) = (unscaled, u8::try_from(scale)) {
            return self.push_decimal(unscaled, scale);
        }
        if scale.unsigned_abs() > MAX_DECIMAL_SCALE {
            return Err(DecodeFault::new(format_args!(
                "a decimal's scale, {scale}, is past the limit of {MAX_DECIMAL_SCALE}"
            )));
        }
        let widen = |sum: i256, &byte| Some(sum.checked_mul(256.into())? | i256::from(i32::from(byte)));
        let unscaled = bytes.iter().try_fold(i256::from(sign), widen);
        let unscaled = unscaled.ok_or_else(|| self.out_of_range("a decimal of over 76 digits"))?;
        self.push_number(with_point(&unscaled.to_string(), scale).as_bytes())
    }

    pub(crate) fn push_boolean(&mut self, value: bool) -> DecodeResult {
        match self.kind {
            Kind::Boolean => self.push_word(value.into()),
            Kind::Text => self.push_str(if value { "true" } else { "false" }),
            _ => return Err(self.mismatch(value)),
        }
        Ok(())
    }

    /// The bytes of a binary format's string or byte field.
    pub(crate) fn push_bytes(&mut self, bytes: &[u8]) -> DecodeResult {
        if self.kind != Kind::Binary {
            return self.push_text(utf8(bytes)?);
        }
        self.push_binary(bytes);
        Ok(())
    }

    /// An instant, or a time of day, from a format that states its unit.
    pub(crate) fn push_time(&mut self, value: i128, unit: EpochUnit) -> DecodeResult {
        self.has_stated_time = true;
        match self.kind {
            Kind::Time | Kind::Timestamp => self.push_scaled(Scaled::of(value, time::shift_to_micros(unit)), || value),
            _ => self.push_decimal(value, 0),
        }
    }

    /// A date, as days since 1970. A TIMESTAMP takes its midnight in UTC.
    pub(crate) fn push_days(&mut self, days: i64) -> DecodeResult {
        match self.kind {
            Kind::Timestamp => self.push_time(i128::from(days) * 86_400, EpochUnit::Seconds),
            _ => self.push_integer(days),
        }
    }

    /// The power of ten between a number as it is written and as it is stored.
    fn shift(&self) -> i32 {
        match self.kind {
            Kind::Decimal { scale, .. } => scale.into(),
            Kind::Time | Kind::Timestamp => time::shift_to_micros(self.epoch_unit),
            _ => 0,
        }
    }

    fn push_scaled<D: Display>(&mut self, scaled: Scaled, written: impl Fn() -> D) -> DecodeResult {
        let fits = match self.kind {
            Kind::Integer | Kind::Date | Kind::Boolean => {
                let value = scaled.exact().ok_or_else(|| self.mismatch(written()))?;
                match (i64::try_from(value), u64::try_from(value)) {
                    (Ok(value), _) => self.try_push_plain(value),
                    (_, Ok(value)) if self.field.data_type() == &DataType::UInt64 => {
                        self.push_word(value as i64);
                        true
                    }
                    _ => false,
                }
            }
            Kind::Decimal { precision, .. } => {
                let value = Some(scaled.rounded()).filter(|value| value.unsigned_abs() < 10u128.pow(precision.into()));
                value.map(|value| self.push_wide(value as u128)).is_some()
            }
            Kind::Time | Kind::Timestamp => {
                let range = if self.kind == Kind::Time { 0..=time::MICROS_PER_DAY - 1 } else { time::MICROS };
                let micros = i64::try_from(scaled.floor()).ok().filter(|micros| range.contains(micros));
                micros.map(|micros| self.push_word(micros)).is_some()
            }
            _ => return Err(self.mismatch(written())),
        };
        if fits { Ok(()) } else { Err(self.out_of_range(written())) }
    }

    #[cold]
    pub(crate) fn mismatch(&self, found: impl Display) -> DecodeFault {
        let example = match self.kind {
            Kind::Date => ", such as 2024-03-01",
            Kind::Time => ", such as 12:00:00",
            Kind::Timestamp => ", such as 2024-03-01T12:00:00Z",
            _ => "",
        };
        DecodeFault::new(format_args!("expected {}{example}, found {found}", self.type_name()))
    }

    #[cold]
    fn out_of_range(&self, value: impl Display) -> DecodeFault {
        let fault = DecodeFault::new(format_args!("{value} is out of range for {}", self.type_name()));
        if self.is_time() {
            fault.hint("check epoch_unit, or in a table declare the column as BIGINT and convert it in SQL")
        } else {
            fault
        }
    }

    fn type_name(&self) -> String {
        match self.kind {
            Kind::Struct => "STRUCT".to_owned(),
            Kind::List => "ARRAY".to_owned(),
            Kind::Map => "MAP".to_owned(),
            _ => type_to_sql(self.field.data_type()),
        }
    }
}

fn parse_boolean(text: &[u8]) -> Option<bool> {
    let is_one_of = |words: [&str; 4]| words.iter().any(|word| word.as_bytes().eq_ignore_ascii_case(text));
    if is_one_of(["true", "t", "yes", "1"]) {
        return Some(true);
    }
    is_one_of(["false", "f", "no", "0"]).then_some(false)
}
