//! A job with its formats resolved, its SQL planned and its sinks made.

use std::collections::BTreeMap;
use std::sync::Arc;

use arrow::datatypes::SchemaRef;
use bytes::Bytes;
use futures::future::BoxFuture;
use tranche_common::job::{self, Job, JobSpec, Mode, OnLate};
use tranche_common::{Content, Error, ErrorKind, OutputId, Partition, Result, Topology};
use tranche_connectors::sink::{self, SinkConnector, SinkContext};
use tranche_connectors::{ResolveError, SourceFormat, dead_letter, parse_job};
use tranche_kafka::Cluster;
use tranche_query::{Query, QueryInput, SourceTable};

use crate::extensions::Extensions;
use crate::{python, queries, tables};

/// Pinned for each job that began with exact arithmetic, whatever its SQL, because the SQL may be edited later.
const SQL_RULES: &str = "sql rules";

pub struct JobRuntime {
    spec: JobSpec,
    job: Job,
    sources: Vec<PreparedSource>,
    clusters: Vec<Cluster>,
    query: Query,
    sinks: BTreeMap<OutputId, Arc<dyn SinkConnector>>,
}

pub struct PreparedSource {
    pub settings: job::Source,
    pub format: SourceFormat,
    /// An index into [`JobRuntime::clusters`].
    pub cluster: usize,
}

impl JobRuntime {
    /// `shards` is the journal's number. Without one the job is new, and the job file's number holds. Writes nothing,
    /// and reads only the schemas that `spec` has not pinned yet.
    pub fn build(spec: JobSpec, shards: Option<u32>, extensions: &Extensions) -> BoxFuture<'_, Result<Self>> {
        Box::pin(async move {
            let job = parse_job(&spec)?;
            Self::plan(spec, job, shards, extensions).await
        })
    }

    /// A new job that runs only in this process. `job` was parsed from `spec`, and may have been changed since.
    pub fn of_edited_job(spec: JobSpec, job: Job, extensions: &Extensions) -> BoxFuture<'_, Result<Self>> {
        Box::pin(Self::plan(spec, job, None, extensions))
    }

    async fn plan(mut spec: JobSpec, mut job: Job, shards: Option<u32>, extensions: &Extensions) -> Result<Self> {
        tranche_kafka::validate_job(&spec)?;
        job.shards = shards.unwrap_or(job.shards);
        let extensions = &match &job.python {
            Some(path) => {
                python::load(path, &mut spec, extensions).await.map_err(|error| spec.locate(&["python"], error))?
            }
            None => extensions.clone(),
        };
        let mut pinned = std::mem::take(&mut spec.pinned_schemas);
        let at = |path: &[&str], error: Error| match error.kind {
            ErrorKind::BadJob => spec.locate(path, error),
            _ => error,
        };

        let (mut sources, mut clusters) = (Vec::new(), Vec::<Cluster>::new());
        for (name, source) in &job.sources {
            let format = SourceFormat::resolve(source, job.registry.as_ref(), &mut pinned, shards.is_some()).await;
            let format = format.map_err(|ResolveError { key, error }| at(&["source", name, key], error))?;
            let known = clusters.iter().position(|cluster| *cluster.settings() == source.kafka);
            if known.is_none() {
                clusters.push(Cluster::new(&source.kafka, job.schedule.reader).map_err(|error| at(&["kafka"], error))?);
            }
            sources.push(PreparedSource {
                settings: source.clone(),
                format,
                cluster: known.unwrap_or(clusters.len() - 1),
            });
        }

        let mut table_schemas = Vec::new();
        for (name, table) in &mut job.tables {
            let pinning = tables::pin_columns(name, table, &job.sql, &mut pinned).await;
            let (with_columns, schema) = pinning.map_err(|error| at(&["table", name], error))?;
            *table = with_columns;
            table_schemas.push((name.clone(), schema));
        }

        if shards.is_none() {
            pinned.insert(SQL_RULES.to_owned(), "2".to_owned());
        }
        let common = query_input(&job, &sources, table_schemas, &pinned, extensions);
        let query = queries::plan(&spec, &job, common, &mut pinned).await?;

        let mut sinks = BTreeMap::new();
        for (&output, config) in &job.outputs {
            let schema = match query.shape().topology.output(output).content {
                Content::Results => query.output_schema(output).clone(),
                Content::Rejects => dead_letter::schema(),
            };
            let sink = sink::build(SinkContext { job: &job, config, output, schema, custom_sinks: &extensions.sinks });
            sinks.insert(output, sink.map_err(|error| at(&job.name_of(output).section(), error))?);
        }

        spec.pinned_schemas = pinned;
        Ok(Self { spec, job, sources, clusters, query, sinks })
    }

    /// With `pinned_schemas` filled in.
    pub fn spec(&self) -> &JobSpec {
        &self.spec
    }

    /// The job's `shards` is the number in use, and each of its tables has a `schema`.
    pub fn job(&self) -> &Job {
        &self.job
    }

    pub fn query(&self) -> &Query {
        &self.query
    }

    pub fn topology(&self) -> &Topology {
        &self.query.shape().topology
    }

    /// In the order of the job's sources, which is how the query numbers them.
    pub fn sources(&self) -> &[PreparedSource] {
        &self.sources
    }

    /// The place among [`Self::sources`] of the one that reads `partition`.
    pub fn source_of(&self, partition: &Partition) -> Result<usize> {
        let name = &*partition.source;
        let place = self.sources.iter().position(|source| source.settings.name == name);
        place.ok_or_else(|| Error::bug(format!("the job has no source {name}")))
    }

    /// Sources with the same settings share one, and so share their fetches.
    pub fn clusters(&self) -> &[Cluster] {
        &self.clusters
    }

    /// Only the outputs that the job gives a sink.
    pub fn sinks(&self) -> &BTreeMap<OutputId, Arc<dyn SinkConnector>> {
        &self.sinks
    }

    /// The table as it stands now, as the bytes that the driver stores in the checkpoint.
    pub fn snapshot_table<'a>(&'a self, name: &'a str) -> BoxFuture<'a, Result<Bytes>> {
        Box::pin(async move {
            let table = self.job.tables.get(name).ok_or_else(|| Error::bug(format!("the job has no table {name}")))?;
            tables::snapshot(table).await.map_err(|error| error.context(format_args!("table {name}")))
        })
    }

    /// Whether the job's variables still expand as they did, where it matters most: a secret may have been rotated.
    pub fn has_current_secrets(&self) -> bool {
        let was = &self.job;
        parse_job(&self.spec).is_ok_and(|now| {
            (&now.outputs, &now.registry) == (&was.outputs, &was.registry)
                && now.sources.values().map(|source| &source.kafka).eq(was.sources.values().map(|source| &source.kafka))
        })
    }
}

/// What the queries of all outputs have in common.
fn query_input(
    job: &Job,
    sources: &[PreparedSource],
    tables: Vec<(String, SchemaRef)>,
    pinned: &BTreeMap<String, String>,
    extensions: &Extensions,
) -> QueryInput {
    let source_table = |PreparedSource { settings, format, .. }: &PreparedSource| SourceTable {
        name: settings.name.clone(),
        schema: format.schema().clone(),
        changes: settings.changes.clone(),
        event_time: settings.event_time.as_ref().map(|event_time| event_time.column.clone()),
        lateness: settings.event_time.as_ref().map(|event_time| event_time.lateness).unwrap_or_default(),
        keeps_late_rows: settings.on_late == OnLate::DeadLetter,
    };
    QueryInput {
        sql: String::new(),
        views: Vec::new(),
        mode: Mode::default(),
        order: job.order,
        dialect: job.dialect,
        shards: job.shards,
        state_ttl: job.state_ttl,
        sources: sources.iter().map(source_table).collect(),
        tables,
        functions: extensions.functions.clone(),
        sink_key: Vec::new(),
        may_have_float_keys: !pinned.contains_key(SQL_RULES),
    }
}
