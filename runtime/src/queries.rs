//! Plans the SQL of a job's views and outputs as one query.

use std::collections::BTreeMap;

use tranche_common::job::{Job, JobSpec, OutputPins};
use tranche_common::{Error, OutputId, Result};
use tranche_query::{OutputInput, Query, QueryInput};
use xxhash_rust::xxh3::xxh3_64;

/// `common` has all but the SQL, the mode and the key. Notes the outputs in `pinned`.
pub async fn plan(
    spec: &JobSpec,
    job: &Job,
    common: QueryInput,
    pinned: &mut BTreeMap<String, String>,
) -> Result<Query> {
    let in_view =
        |name: &str, error: Error| spec.locate(&["view", name, "sql"], error.context(format_args!("view {name}")));
    let in_output = |name: OutputId, error: Error| match name {
        OutputId::Named(_) => spec.locate(&["output", name.label(), "sql"], error.context(name)),
        _ => spec.locate(&["sql"], error),
    };
    let mut views = Vec::new();
    for (name, sql) in &job.views {
        views.push((name, common.with_views(sql, &job.views).map_err(|error| in_view(name, error))?));
    }
    let mut outputs = Vec::new();
    for (&id, query) in &job.queries {
        let input = common.with_views(&query.sql, &job.views).map_err(|error| in_output(query.name, error))?;
        let input = QueryInput { mode: query.mode, sink_key: job.outputs[&id].key.clone(), ..input };
        outputs.push(OutputInput { id, name: query.name, cohort: 0, input });
    }

    // A view's mistake is found before it can be blamed on what reads the view.
    views.sort_by_key(|(_, view)| view.views.len());
    for (name, view) in views {
        let readers = outputs.iter().filter(|output| output.input.views.iter().any(|read| read.name == *name));
        Query::check_view(view, readers.count() > 1).await.map_err(|error| in_view(name, error))?;
    }

    let mut pins = OutputPins(pinned);
    pins.keep_names(&Vec::from_iter(outputs.iter().map(|output| output.name)));
    let cohorts = pins.cohorts(&outputs.iter().map(|output| (output.id, digest(&output.input))).collect());
    outputs.iter_mut().for_each(|output| output.cohort = cohorts[&output.id]);
    Query::plan_outputs(outputs).await.map_err(|(name, error)| in_output(name, error))
}

fn digest(input: &QueryInput) -> u64 {
    xxh3_64(format!("{}\n{}\n{}", input.in_context(&input.sql), input.mode.name(), input.sink_key.join(",")).as_bytes())
}
