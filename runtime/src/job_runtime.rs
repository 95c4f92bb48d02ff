//! A job made ready to run. Drivers and executors each build their own from the same text.

use std::collections::BTreeMap;
use std::sync::Arc;

use arrow::datatypes::SchemaRef;
use bytes::Bytes;
use tranche_common::job::{self, Job, JobSpec, OnLate};
use tranche_common::{Error, ErrorKind, Result};
use tranche_connectors::sink::{self, Role, Sink, SinkContext};
use tranche_connectors::{SourceFormat, dead_letter};
use tranche_kafka::Cluster;
use tranche_query::{Functions, Query, QueryInput, SourceTable};

use crate::tables;

/// Pinned for each job that began with exact arithmetic, whatever its SQL, because that may be edited later.
const SQL_RULES: &str = "sql rules";

/// Makes a sink of a program's own, with no I/O.
pub type SinkFactory = Arc<dyn Fn(SinkContext<'_>) -> Result<Arc<dyn Sink>> + Send + Sync>;

/// What a program adds to the engine. Every process of a job needs the same.
#[derive(Clone, Default)]
pub struct Extensions {
    pub functions: Functions,
    /// By the name that a job file gives.
    pub sinks: BTreeMap<String, SinkFactory>,
}

pub struct Pipeline {
    spec: JobSpec,
    job: Job,
    /// In the order of the job's sources, which is how the query numbers them.
    pub(crate) sources: Vec<PreparedSource>,
    /// Sources with the same settings share one, and so share their fetches.
    pub(crate) clusters: Vec<Cluster>,
    query: Query,
    sink: Arc<dyn Sink>,
    dead_letter: Option<Arc<dyn Sink>>,
}

pub(crate) struct PreparedSource {
    pub settings: job::Source,
    pub format: SourceFormat,
    pub cluster: usize,
}

impl Pipeline {
    /// `shards` is the journal's number; without one, the job is new and its file's holds. It writes nothing, and reads only the
    /// schemas that `spec` has not pinned yet.
    pub async fn build(mut spec: JobSpec, shards: Option<u32>, extensions: &Extensions) -> Result<Self> {
        let mut job = spec.parse()?;
        tranche_kafka::validate_job(&spec)?;
        job.shards = shards.unwrap_or(job.shards);
        let mut pinned = std::mem::take(&mut spec.pinned_schemas);
        let at = |path: &[&str], error: Error| match error.kind {
            ErrorKind::BadJob => spec.locate(path, error),
            _ => error,
        };

        let (mut sources, mut clusters) = (Vec::new(), Vec::<Cluster>::new());
        for (name, source) in &job.sources {
            let format = SourceFormat::resolve(source, job.registry.as_ref(), &mut pinned, shards.is_some()).await;
            let format = format.map_err(|error| at(&["source", name, key_at_fault(source, &error)], error))?;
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
        let query = Query::plan(query_input(&job, &sources, table_schemas, &pinned, extensions)).await;
        let query = query.map_err(|error| at(&["sql"], error))?;

        let make_sink = |config, role, schema| build_sink(SinkContext { job: &job, config, role, schema }, extensions);
        let sink =
            make_sink(&job.sink, Role::Output, query.output_schema().clone()).map_err(|error| at(&["sink"], error))?;
        let dead_letter =
            job.dead_letter.as_ref().map(|config| make_sink(config, Role::DeadLetter, dead_letter::schema()));
        let dead_letter = dead_letter.transpose().map_err(|error| at(&["dead_letter"], error))?;

        spec.pinned_schemas = pinned;
        Ok(Self { spec, job, sources, clusters, query, sink, dead_letter })
    }

    /// With `pinned_schemas` filled in.
    pub fn spec(&self) -> &JobSpec {
        &self.spec
    }

    /// Its `shards` is the number in use, and each of its tables has a `schema`.
    pub fn job(&self) -> &Job {
        &self.job
    }

    pub fn query(&self) -> &Query {
        &self.query
    }

    pub fn sink(&self) -> &Arc<dyn Sink> {
        &self.sink
    }

    pub fn dead_letter(&self) -> Option<&Arc<dyn Sink>> {
        self.dead_letter.as_ref()
    }

    /// The table as it stands now, as the bytes that the driver stores in the checkpoint.
    pub async fn snapshot_table(&self, name: &str) -> Result<Bytes> {
        let table = self.job.tables.get(name).ok_or_else(|| Error::bug(format!("the job has no table {name}")))?;
        tables::snapshot(table).await.map_err(|error| error.context(format_args!("table {name}")))
    }

    pub(crate) fn stage_count(&self) -> u32 {
        self.query.shape().stages.len() as u32
    }

    /// Whether the job's variables still expand as they did, where it matters most: a secret may have been rotated.
    pub(crate) fn has_current_secrets(&self) -> bool {
        let was = &self.job;
        self.spec.parse().is_ok_and(|now| {
            (&now.sink, &now.dead_letter, &now.registry) == (&was.sink, &was.dead_letter, &was.registry)
                && now.sources.values().map(|source| &source.kafka).eq(was.sources.values().map(|source| &source.kafka))
        })
    }
}

/// The key of a source whose line goes with an error in its format.
fn key_at_fault(source: &job::Source, error: &Error) -> &'static str {
    let cause = error.message.strip_prefix(&format!("source {}: ", source.name)).unwrap_or_default();
    let schema = if source.value.schema_file.is_some() { "schema_file" } else { "schema" };
    ["event_time", "key"].into_iter().find(|key| cause.starts_with(key)).unwrap_or(schema)
}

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
        event_time: settings.event_time.as_ref().map(|event_time| event_time.column.clone()),
        lateness: settings.event_time.as_ref().map(|event_time| event_time.lateness).unwrap_or_default(),
        keeps_late_rows: settings.on_late == OnLate::DeadLetter,
    };
    QueryInput {
        sql: job.sql.clone(),
        mode: job.mode,
        order: job.order,
        shards: job.shards,
        state_ttl: job.state_ttl,
        sources: sources.iter().map(source_table).collect(),
        tables,
        functions: extensions.functions.clone(),
        may_have_float_keys: !pinned.contains_key(SQL_RULES),
    }
}

fn build_sink(context: SinkContext<'_>, extensions: &Extensions) -> Result<Arc<dyn Sink>> {
    let job::Sink::Custom { name, .. } = context.config else { return sink::build(context) };
    let factory = extensions.sinks.get(name).ok_or_else(|| {
        Error::bad_job(format!("this program has no sink named {name}"))
            .remedy("run the program that registers it, as the driver and as every executor")
    })?;
    factory(context)
}
