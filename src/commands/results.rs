//! The outputs that `test` and `preview` show, and their rows as lines of JSON.

use arrow::array::RecordBatch;
use tranche_common::{Error, OutputId, Result};
use tranche_connectors::encode::RowEncoder;
use tranche_runtime::JobRuntime;

const OUTPUT: &str = "_output";

pub struct Shown<'a> {
    runtime: &'a JobRuntime,
    pub outputs: Vec<OutputId>,
}

impl<'a> Shown<'a> {
    /// Every output of results, or the one that `--output` names.
    pub fn new(runtime: &'a JobRuntime, wanted: Option<&str>) -> Result<Self> {
        let queries = || runtime.job().queries.iter();
        let chosen = queries().filter(|(_, query)| wanted.is_none_or(|name| name == query.name.label()));
        let outputs = Vec::from_iter(chosen.map(|(&id, _)| id));
        if let Some(name) = wanted.filter(|_| outputs.is_empty()) {
            let known = Vec::from_iter(queries().map(|(_, query)| query.name.label())).join(", ");
            return Err(Error::bad_job(format!("the job has no output {name}"))
                .remedy(format!("give --output one of: {known}")));
        }
        Ok(Self { runtime, outputs })
    }

    /// If several outputs are shown, each row starts with the name of its own.
    pub fn json_lines(&self, output: OutputId, rows: &[RecordBatch]) -> Result<Vec<String>> {
        let (schema, name) = (self.runtime.query().output_schema(output), self.runtime.job().name_of(output));
        let encoder = RowEncoder::json(schema).map_err(|error| name.blame(error))?;
        let label = (self.outputs.len() > 1).then(|| format!("\"{OUTPUT}\":\"{}\",", name.label()));
        if label.is_some() && schema.index_of(OUTPUT).is_ok() {
            return Err(Error::bad_job(format!("the {name} has a column {OUTPUT}, which is what tells outputs apart"))
                .remedy("show one at a time, with --output"));
        }
        let mut lines = Vec::new();
        for batch in rows {
            let encoded = encoder.bind(batch)?;
            for row in 0..batch.num_rows() {
                let mut json = Vec::new();
                encoded.write(row, &mut json);
                let mut line = String::from_utf8(json).map_err(Error::bug)?;
                line.insert_str(1, label.as_deref().unwrap_or_default());
                lines.push(line);
            }
        }
        Ok(lines)
    }
}
