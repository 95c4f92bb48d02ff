//! The whole payload as one BYTEA column.

use std::sync::Arc;

use arrow::datatypes::DataType;
use tranche_common::Result;
use tranche_common::job::Encoding;

use super::contract::Format;
use super::keys;
use crate::decode::column::Column;
use crate::decode::fault::DecodeResult;
use crate::decode::format_spec::FormatSpec;
use crate::decode::part::RawPayload;
use crate::decode::payload_format::PayloadFormat;
use crate::decode::subjects::{PayloadType, Subjects};

pub(crate) const NAME: &str = "bytes";

pub(in crate::decode) struct BytesReader;

impl Format for BytesReader {
    const SPEC: FormatSpec = FormatSpec { is_never_null: true, ..FormatSpec::new(NAME, keys::refuse_schema) };

    type Resolved = ();

    async fn resolve(_: &Encoding, _: Option<PayloadType>, _: &mut Subjects<'_>) -> Result<(PayloadType, ())> {
        Ok((PayloadType::of(DataType::Binary), ()))
    }

    fn new(_: &(), _: &Arc<PayloadFormat>, _: &[usize], _: &mut Column) -> Self {
        Self
    }

    #[inline(always)]
    fn read(&mut self, raw: RawPayload<'_>, rows: &mut Column) -> DecodeResult {
        rows.children[0].push_bytes(raw.bytes).map(|()| rows.end_struct())
    }
}
