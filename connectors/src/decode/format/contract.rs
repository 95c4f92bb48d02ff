//! What the decoder asks of any format.

use std::ops::Range;
use std::sync::Arc;

use tranche_common::Result;
use tranche_common::job::Encoding;

use crate::decode::column::Column;
use crate::decode::fault::DecodeResult;
use crate::decode::field_match::FieldMatch;
use crate::decode::format_spec::FormatSpec;
use crate::decode::part::RawPayload;
use crate::decode::payload_format::PayloadFormat;
use crate::decode::subjects::{PayloadType, Subjects};

/// Reads the keys or the values of records. A record's fate must not depend on its neighbours, and an outage is never
/// a bad record.
pub(in crate::decode) trait Format {
    const SPEC: FormatSpec;

    /// What [`Self::resolve`] found, which every reader of the source starts from.
    type Resolved;

    /// Works out the columns, once for a job in each process. `declared` are those that `schema` lists.
    async fn resolve(
        encoding: &Encoding,
        declared: Option<PayloadType>,
        subjects: &mut Subjects<'_>,
    ) -> Result<(PayloadType, Self::Resolved)>;

    /// `rows` has a member for each of `decoded`, which are rising indices into `format.fields`.
    fn new(resolved: &Self::Resolved, format: &Arc<PayloadFormat>, decoded: &[usize], rows: &mut Column) -> Self;

    /// Fetches the schemas that a chunk's records name, so that [`Self::read`] never waits. It is called only for a
    /// format with a `schema_type`, in a job with a registry.
    async fn prepare<'a>(
        &mut self,
        _raw: impl Iterator<Item = RawPayload<'a>>,
        _subject: &str,
        _rows: &Column,
    ) -> Result<()> {
        Ok(())
    }

    /// Adds the payload's row. After a fault, the caller truncates `rows`.
    fn read(&mut self, raw: RawPayload<'_>, rows: &mut Column) -> DecodeResult;

    /// Looks over a group of payloads, if the format reads many faster than one at a time. Each lies in `input`, and a
    /// null one is empty. Gives whether [`Self::read_run`] may be called.
    fn survey(&mut self, _input: &[u8], _payloads: impl Iterator<Item = Range<usize>>, _rows: &Column) -> bool {
        false
    }

    /// Adds the one row that [`Self::read`] would for each payload in a run of the group, and gives how many. It may
    /// stop anywhere, and does stop before a bad one.
    ///
    /// # Safety
    /// The last [`Self::survey`] must have given true, for these same bytes of `input`.
    unsafe fn read_run(&mut self, _input: &[u8], _run: Range<usize>, _rows: &mut Column) -> usize {
        0
    }

    /// How the fields of a record meet the columns, if the format names its fields.
    fn field_match(&mut self, _raw: RawPayload<'_>, _rows: &Column) -> Option<Arc<FieldMatch>> {
        None
    }

    /// How the fields of the schema file meet the columns, if there is one.
    fn field_match_of_file(&self) -> Option<&FieldMatch> {
        None
    }
}
