//! From SQL text to DataFusion's logical plan.

pub(crate) mod bounds;
pub(crate) mod diagnostics;
pub(crate) mod foreign;
pub(crate) mod leaf;
mod limits;
mod window_tables;

use std::collections::BTreeMap;
use std::sync::Arc;

use arrow::datatypes::{Field, FieldRef};
use datafusion::common::TableReference;
use datafusion::config::Dialect;
use datafusion::execution::context::SQLOptions;
use datafusion::execution::{FunctionRegistry, SessionState, SessionStateBuilder};
use datafusion::logical_expr::LogicalPlan;
use datafusion::logical_expr::planner::TypePlanner;
use datafusion::optimizer::Optimizer;
use datafusion::prelude::{SessionConfig, SessionContext};
use datafusion::sql::parser::Statement;
use datafusion::sql::sqlparser::ast;
use tranche_common::job::Mode;

use self::leaf::{Input, Leaf};
use self::window_tables::WindowTables;
use crate::batch::{BATCH_ROWS, timestamp_type};
use crate::error::{SqlResult, refusal};
use crate::{QueryInput, functions};

/// These rules can drop a source from a plan, and with it the rows that make a batch happen.
const SKIPPED_RULES: [&str; 4] = ["eliminate_filter", "eliminate_join", "eliminate_limit", "propagate_empty_relation"];

/// How `hop` is planned.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Hops {
    /// The aggregate above assigns rows to windows, after it has pre-aggregated them.
    Deferred,
    /// Each row is repeated for each of its windows.
    Expanded,
}

pub(crate) fn session(input: &QueryInput, hops: Hops) -> SqlResult<SessionState> {
    let mut leaves = BTreeMap::new();
    for (index, source) in input.sources.iter().enumerate() {
        let leaf = Leaf::declared(Input::Source(index), &source.schema, source.event_time.as_deref());
        leaves.insert(source.name.clone(), leaf);
    }
    for (name, schema) in &input.tables {
        if leaves.insert(name.clone(), Leaf::declared(Input::Table(name.clone()), schema, None)).is_some() {
            return Err(refusal(name, format!("{name} is both a source and a table"), "rename one of them"));
        }
    }
    let rules = Optimizer::new().rules.into_iter().filter(|rule| !SKIPPED_RULES.contains(&rule.name()));
    let mut state = SessionStateBuilder::new()
        .with_config(config(input.mode))
        .with_default_features()
        .with_optimizer_rules(rules.collect())
        .with_type_planner(Arc::new(Timestamps))
        .with_relation_planners(vec![Arc::new(WindowTables { leaves: leaves.clone(), hops })])
        .build();
    for function in functions::built_in().map(Arc::new).chain(input.functions.scalar.iter().cloned()) {
        state.register_udf(function)?;
    }
    for function in &input.functions.aggregate {
        state.register_udaf(function.clone())?;
    }
    let context = SessionContext::new_with_state(state);
    for (name, leaf) in leaves {
        context.register_table(TableReference::bare(name), leaf)?;
    }
    Ok(context.state())
}

fn config(mode: Mode) -> SessionConfig {
    let mut config = SessionConfig::new().with_target_partitions(1).with_batch_size(BATCH_ROWS);
    let options = config.options_mut();
    options.sql_parser.enable_ident_normalization = false;
    options.sql_parser.collect_spans = true;
    // A dynamic filter keeps what it learnt in one batch for the next.
    options.optimizer.enable_dynamic_filter_pushdown = false;
    options.optimizer.enable_topk_dynamic_filter_pushdown = false;
    options.optimizer.enable_join_dynamic_filter_pushdown = false;
    options.optimizer.enable_aggregate_dynamic_filter_pushdown = false;
    // As a join, a subquery of a table can run on each chunk of a stream.
    options.optimizer.enable_physical_uncorrelated_scalar_subquery = mode == Mode::PerBatch;
    config
}

/// The plan with its types resolved, and not yet optimized: the shape that the user wrote.
pub(crate) async fn analyze(session: &SessionState, sql: &str) -> SqlResult<LogicalPlan> {
    limits::check_text(sql)?;
    let not_a_query = || {
        let first_word = sql.split_whitespace().next().unwrap_or_default();
        refusal(first_word, "sql must be a query", "write one SELECT; its rows go to [sink]")
    };
    let statement = session.sql_to_statement(sql, &Dialect::Generic)?;
    match &statement {
        Statement::Statement(query) if matches!(**query, ast::Statement::Query(_)) => limits::check_depth(query)?,
        _ => return Err(not_a_query()),
    }
    let plan = session.statement_to_plan(statement).await?;
    let only_queries = SQLOptions::new().with_allow_ddl(false).with_allow_dml(false).with_allow_statements(false);
    only_queries.verify_plan(&plan).map_err(|_| not_a_query())?;
    session.analyzer().execute_and_check(plan, session.config_options(), |_, _| {})
}

/// Makes TIMESTAMP in a cast or a literal the same type as in a source's schema.
#[derive(Debug)]
struct Timestamps;

impl TypePlanner for Timestamps {
    fn plan_type_field(&self, sql_type: &ast::DataType) -> SqlResult<Option<FieldRef>> {
        let is_timestamp = matches!(sql_type, ast::DataType::Timestamp(None, _));
        Ok(is_timestamp.then(|| Arc::new(Field::new("", timestamp_type(), true))))
    }
}
