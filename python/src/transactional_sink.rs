//! A sink that is a class, and keeps the two rules of the Rust API's.

use std::sync::Arc;

use pyo3::prelude::*;
use tranche::arrow::array::RecordBatch;
use tranche::{Commit, OffsetRange, Result, Sink, SinkSetup, SinkWriter, async_trait};
use tranche_connectors::sink::{SinkFactory, custom};

use crate::{Adapter, described, schema, table};

struct PythonSink(Adapter);

struct PythonWriter(Adapter);

pub fn factory(class: Adapter) -> SinkFactory {
    custom::factory(move |SinkSetup { job_name, schema: columns, options, .. }| {
        let object = Python::attach(|py| {
            let mistake = |error| {
                tranche::Error::bad_job(format!("the Python sink {} raised {}", class.sink, described(py, &error)))
            };
            class.object.call1(py, (job_name, schema(columns), options)).map_err(mistake)
        })?;
        Ok(Arc::new(PythonSink(Adapter { object: Arc::new(object), sink: class.sink.clone() })))
    })
}

#[async_trait]
impl Sink for PythonSink {
    async fn verify(&self) -> Result<()> {
        self.0.call(|sink| sink.call_method0("verify").map(drop)).await
    }

    async fn prepare(&self) -> Result<()> {
        self.0.call(|sink| sink.call_method0("prepare").map(drop)).await
    }

    async fn open(&self, name: &str) -> Result<(Box<dyn SinkWriter>, Option<String>)> {
        let name = name.to_owned();
        let (writer, marker): (Py<PyAny>, _) =
            self.0.call(|sink| sink.call_method1("open", (name,))?.extract()).await?;
        Ok((Box::new(PythonWriter(Adapter { object: Arc::new(writer), sink: self.0.sink.clone() })), marker))
    }
}

#[async_trait]
impl SinkWriter for PythonWriter {
    async fn write(&mut self, rows: &RecordBatch) -> Result<()> {
        let (schema, rows) = (rows.schema(), vec![rows.clone()]);
        self.0.call(move |writer| writer.call_method1("write", (table(rows, &schema)?,)).map(drop)).await
    }

    async fn commit(&mut self, commit: &Commit) -> Result<()> {
        let Commit { batch, ranges, marker, .. } = commit.clone();
        let range = |OffsetRange { source, topic, partition, from, until, .. }| (source, topic, partition, from, until);
        let ranges = Vec::from_iter(ranges.into_iter().map(range));
        self.0.call(move |writer| writer.call_method1("commit", (batch, ranges, marker)).map(drop)).await
    }
}

impl Drop for PythonWriter {
    /// Dropping must not wait for the GIL.
    fn drop(&mut self) {
        let writer = self.0.object.clone();
        std::thread::spawn(move || Python::attach(|py| drop(writer.call_method0(py, "close"))));
    }
}
