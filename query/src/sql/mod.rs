//! From SQL text to DataFusion's logical plan.

pub(crate) mod bounds;
mod comparisons;
pub(crate) mod decimals;
pub(crate) mod diagnostics;
pub(crate) mod digits;
pub(crate) mod exprs;
pub(crate) mod facts;
mod far_dates;
pub(crate) mod float_keys;
pub(crate) mod foreign;
mod instants;
pub(crate) mod leaf;
mod limits;
pub(crate) mod local_time;
pub(crate) mod optimizer;
mod patterns;
mod probe;
pub(crate) mod shifts;
mod terms;
mod twins;
mod window_tables;

use std::collections::BTreeMap;
use std::sync::Arc;

use arrow::datatypes::{DataType, Field, FieldRef};
use datafusion::common::{SchemaError, TableReference};
use datafusion::config::Dialect;
use datafusion::error::DataFusionError;
use datafusion::execution::context::SQLOptions;
use datafusion::execution::{FunctionRegistry, SessionState, SessionStateBuilder};
use datafusion::logical_expr::LogicalPlan;
use datafusion::logical_expr::planner::TypePlanner;
use datafusion::prelude::{SessionConfig, SessionContext};
use datafusion::sql::parser::Statement;
use datafusion::sql::sqlparser::ast;
use tranche_common::job::Mode;

use self::leaf::{Input, Leaf};
use self::window_tables::WindowTables;
use crate::batch::{BATCH_ROWS, timestamp_type};
use crate::error::{SqlResult, refusal};
use crate::{QueryInput, functions};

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
    let mut state = SessionStateBuilder::new()
        .with_config(config(input.mode))
        .with_default_features()
        .with_optimizer_rules(optimizer::rules())
        .with_type_planner(Arc::new(Types))
        .with_relation_planners(vec![Arc::new(WindowTables { leaves: leaves.clone(), hops })])
        .build();
    let wrapped = [functions::growing::functions(&state), functions::parsing::functions(&state)].concat();
    let ours = functions::built_in().chain(wrapped).chain([twins::function()]);
    for function in ours.map(Arc::new).chain(input.functions.scalar.iter().cloned()) {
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
    let parse = || match session.sql_to_statement(sql, &Dialect::Generic)? {
        Statement::Statement(query) if matches!(*query, ast::Statement::Query(_)) => Ok(query),
        _ => Err(not_a_query()),
    };
    let query = parse()?;
    limits::check_size(&query)?;
    let has_twins = twins::has_twin_unnests(&query);
    let mut plan = session.statement_to_plan(Statement::Statement(query)).await;
    // Only if need be, because it changes the names of columns that have no alias.
    if has_twins || plan.as_ref().is_err_and(is_about_equal_names) {
        let mut query = parse()?;
        twins::wrap(&mut query);
        plan = twins::unwrap(session.statement_to_plan(Statement::Statement(query)).await?);
    }
    let plan = plan?;
    let only_queries = SQLOptions::new().with_allow_ddl(false).with_allow_dml(false).with_allow_statements(false);
    only_queries.verify_plan(&plan).map_err(|_| not_a_query())?;
    comparisons::check_quoted_numbers(&plan)?;
    let plan = session.analyzer().execute_and_check(plan, session.config_options(), |_, _| {})?;
    probe::check_written(&plan)?;
    instants::check(&plan)?;
    Ok(plan)
}

fn is_about_equal_names(error: &DataFusionError) -> bool {
    match error.find_root() {
        DataFusionError::SchemaError(mistake, _) => matches!(
            **mistake,
            SchemaError::DuplicateQualifiedField { .. }
                | SchemaError::DuplicateUnqualifiedField { .. }
                | SchemaError::AmbiguousReference { .. }
        ),
        DataFusionError::Plan(reason) => reason.contains("require unique expression names"),
        _ => false,
    }
}

/// Makes TIMESTAMP in a cast or a literal the same type as in a source's schema, and marks a cast to DOUBLE.
#[derive(Debug)]
struct Types;

impl TypePlanner for Types {
    fn plan_type_field(&self, sql_type: &ast::DataType) -> SqlResult<Option<FieldRef>> {
        let (name, data_type) = match sql_type {
            ast::DataType::Timestamp(None, _) => ("", timestamp_type()),
            ast::DataType::Double(ast::ExactNumberInfo::None)
            | ast::DataType::DoublePrecision
            | ast::DataType::Float8 => (terms::WRITTEN_DOUBLE, DataType::Float64),
            ast::DataType::Decimal(digits) | ast::DataType::Numeric(digits) => match *digits {
                ast::ExactNumberInfo::None => (terms::WRITTEN_DECIMAL, DataType::Decimal128(38, 10)),
                ast::ExactNumberInfo::PrecisionAndScale(precision @ 1..=38, scale @ 0..)
                    if scale.unsigned_abs() <= precision =>
                {
                    (terms::WRITTEN_DECIMAL, DataType::Decimal128(precision as u8, scale as i8))
                }
                _ => return Ok(None),
            },
            _ => return Ok(None),
        };
        Ok(Some(Arc::new(Field::new(name, data_type, true))))
    }
}
