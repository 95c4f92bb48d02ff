//! `long` and `int`: keys of eight bytes and four, big-endian, as Java's serializers write them.

use std::sync::Arc;

use arrow::datatypes::DataType;
use tranche_common::Result;
use tranche_common::job::{Encoding, EncodingScope, Section};

use super::contract::Format;
use crate::decode::column::Column;
use crate::decode::fault::{DecodeFault, DecodeResult};
use crate::decode::format_spec::FormatSpec;
use crate::decode::part::RawPayload;
use crate::decode::payload_format::PayloadFormat;
use crate::decode::subjects::{PayloadType, Subjects};

pub(in crate::decode) struct IntegerReader<const WIDTH: usize>;

impl<const WIDTH: usize> Format for IntegerReader<WIDTH> {
    const SPEC: FormatSpec = FormatSpec {
        is_only_for_keys: true,
        ..FormatSpec::new(if WIDTH == 8 { "long" } else { "int" }, refuse_schema)
    };

    type Resolved = ();

    async fn resolve(_: &Encoding, _: Option<PayloadType>, _: &mut Subjects<'_>) -> Result<(PayloadType, ())> {
        Ok((PayloadType::of(if WIDTH == 8 { DataType::Int64 } else { DataType::Int32 }), ()))
    }

    fn new(_: &(), _: &Arc<PayloadFormat>, _: &[usize], _: &mut Column) -> Self {
        Self
    }

    #[inline]
    fn read(&mut self, raw: RawPayload<'_>, rows: &mut Column) -> DecodeResult {
        rows.children[0].push_integer(integer(raw.bytes, WIDTH)?).map(|()| rows.end_struct())
    }
}

fn refuse_schema(section: &Section<'_>, _scope: EncodingScope) -> Result<()> {
    section.refuse(&["schema", "schema_file"], "has no effect: this key is one number", "remove it")
}

fn integer(bytes: &[u8], width: usize) -> DecodeResult<i64> {
    if bytes.len() == width {
        return Ok(bytes.iter().fold(i64::from(bytes[0] as i8 >> 7), |sum, &byte| sum << 8 | i64::from(byte)));
    }
    let other = match bytes.len() {
        8 => "long",
        4 => "int",
        _ => "text",
    };
    let fault = DecodeFault::new(format_args!("expected an integer of {width} bytes, found {} bytes", bytes.len()));
    Err(fault.hint(format_args!("it may need key = {{ format = \"{other}\" }}")))
}
