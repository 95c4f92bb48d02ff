//! A sink that is one function, which gets each lane's rows at least once.

use std::collections::BTreeMap;
use std::sync::Arc;

use pyo3::prelude::*;
use tranche::arrow::array::RecordBatch;
use tranche::arrow::datatypes::SchemaRef;
use tranche::{Result, async_trait};
use tranche_common::{Committer, JobId, LaneAttempt, Marker, StagedFile, Task, Verify, WriterId};
use tranche_connectors::sink::{LaneWriter, Origin, RejectedRow, SinkConnector, SinkContext, SinkFactory, custom};

use crate::{Adapter, table};

#[derive(Clone)]
struct LaneSink {
    function: Adapter,
    output: String,
    schema: SchemaRef,
    options: BTreeMap<String, String>,
}

struct HeldLane {
    sink: LaneSink,
    writer: WriterId,
    /// The source, the topic, the partition and the offsets.
    ranges: Vec<(String, String, i32, i64, i64)>,
    rows: Vec<RecordBatch>,
}

pub fn factory(function: Adapter) -> SinkFactory {
    Arc::new(move |context: SinkContext<'_>| {
        let (options, output) = (custom::setup(&context)?.options, String::from(context.output));
        Ok(Arc::new(LaneSink { function: function.clone(), output, schema: context.schema, options }))
    })
}

#[async_trait]
impl Verify for LaneSink {
    async fn verify(&self) -> Result<()> {
        Ok(())
    }
}

#[async_trait]
impl SinkConnector for LaneSink {
    fn committer(&self) -> Committer {
        Committer::AtLeastOnce(Arc::new(self.clone()))
    }

    fn destination(&self) -> String {
        format!("python {}", self.function.sink)
    }

    async fn open(&self, _: JobId, writer: WriterId) -> Result<Box<dyn LaneWriter>> {
        Ok(Box::new(HeldLane { sink: self.clone(), writer, ranges: Vec::new(), rows: Vec::new() }))
    }
}

#[async_trait]
impl LaneWriter for HeldLane {
    fn marker(&self) -> Option<&Marker> {
        None
    }

    fn set_ranges(&mut self, tasks: &[Task]) {
        let range = |Task { partition, from, until, .. }: &Task| {
            (partition.source.to_string(), partition.topic.to_string(), partition.index, from.0, until.0)
        };
        self.ranges = tasks.iter().map(range).collect();
    }

    async fn begin(&mut self, _: LaneAttempt) -> Result<()> {
        Ok(())
    }

    async fn write(&mut self, rows: &RecordBatch, _: Origin<'_>) -> Result<Vec<RejectedRow>> {
        self.rows.extend((rows.num_rows() > 0).then(|| rows.clone()));
        Ok(Vec::new())
    }

    async fn confirm(&mut self) -> Result<()> {
        Ok(())
    }

    async fn commit(&mut self, marker: &Marker) -> Result<Vec<StagedFile>> {
        let (rows, ranges) = (std::mem::take(&mut self.rows), std::mem::take(&mut self.ranges));
        let LaneSink { function, output, schema, options } = self.sink.clone();
        // The digest tells apart two plans of one batch, whose lanes have other rows.
        let (batch, id) = (
            marker.batch.0,
            format!("{}-{output}-{}-{}-{}", marker.job_id, marker.batch, marker.digest.0, self.writer),
        );
        if !rows.is_empty() {
            function
                .call(move |function| function.call1((table(rows, &schema)?, id, batch, ranges, options)).map(drop))
                .await?;
        }
        Ok(Vec::new())
    }

    async fn abort(&mut self) {
        self.rows.clear();
    }
}
