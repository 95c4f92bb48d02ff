//! `[sink]` and `[dead_letter]`.

use std::collections::BTreeMap;

use crate::job::connectors::{Connectors, SinkScope};
use crate::job::reader::Section;
use crate::job::settings::Mode;
use crate::job::sink::SinkSettings;
use crate::{OutputId, Result};

/// `scope` is that of `[sink]`.
pub(super) fn outputs(
    top: &Section<'_>,
    scope: SinkScope<'_>,
    connectors: &dyn Connectors,
) -> Result<BTreeMap<OutputId, SinkSettings>> {
    let field = top.require(OutputId::SINK.section(), "a [sink] section, with type = \"console\" for one")?;
    let sink = connectors.sink(field.section()?, &scope)?;
    let Some(field) = top.get(OutputId::DEAD_LETTER.section()) else {
        return Ok(BTreeMap::from([(OutputId::SINK, sink)]));
    };
    let scope = SinkScope { output: OutputId::DEAD_LETTER, mode: Mode::Append, ..scope };
    let dead_letter = connectors.sink(field.section()?, &scope)?;
    if let Some(shared) = sink.exclusive.as_ref().filter(|_| sink.exclusive == dead_letter.exclusive) {
        let clash = format!("[sink] and [dead_letter] have the same `{}`", shared.key);
        return Err(field.key_error(clash).remedy("give each its own"));
    }
    Ok(BTreeMap::from([(OutputId::SINK, sink), (OutputId::DEAD_LETTER, dead_letter)]))
}
