//! DataFusion's settings, functions and tables for one query.

use std::collections::BTreeMap;
use std::sync::Arc;

use arrow::datatypes::{DataType, Field, FieldRef};
use datafusion::common::TableReference;
use datafusion::execution::{FunctionRegistry, SessionState, SessionStateBuilder};
use datafusion::logical_expr::planner::{RelationPlanner, TypePlanner};
use datafusion::prelude::{SessionConfig, SessionContext};
use datafusion::sql::sqlparser::ast;
use tranche_common::job::{Dialect, Mode};

use super::leaf::Leaf;
use super::row_scope::RowScope;
use super::using::MergedColumns;
use super::window_tables::{Hops, WindowTables};
use super::{name_clashes, optimizer, system_time, terms};
use crate::batch::{BATCH_ROWS, timestamp_type};
use crate::error::{SqlResult, refusal};
use crate::{QueryInput, functions};

pub(crate) fn session(input: &QueryInput, hops: Hops) -> SqlResult<SessionState> {
    let mut leaves = BTreeMap::new();
    let rows = if input.mode == Mode::PerBatch { RowScope::Whole } else { RowScope::Stream };
    for (index, source) in input.sources.iter().enumerate() {
        leaves.insert(source.name.clone(), Leaf::source(index, source, rows));
    }
    for (name, schema) in &input.tables {
        if leaves.insert(name.clone(), Leaf::table(name, schema)).is_some() {
            return Err(refusal(name, format!("{name} is both a source and a table"), "rename one of them"));
        }
    }
    let is_spark = input.dialect == Dialect::Spark;
    let mut planners: Vec<Arc<dyn RelationPlanner>> =
        vec![Arc::new(WindowTables { leaves: leaves.clone(), hops }), Arc::new(MergedColumns)];
    planners.extend(tranche_spark::relation_planners(is_spark));
    let builder = SessionStateBuilder::new()
        .with_config(config(input.mode, is_spark))
        .with_default_features()
        .with_optimizer_rules(optimizer::rules())
        .with_type_planner(Arc::new(Types))
        .with_relation_planners(planners);
    let mut state = tranche_spark::register(builder).build();
    let wrapped = [functions::growing::functions(&state), functions::parsing::functions(&state)].concat();
    let ours = functions::built_in().chain(wrapped).chain([name_clashes::function(), system_time::function()]);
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

fn config(mode: Mode, is_spark: bool) -> SessionConfig {
    let mut config = SessionConfig::new().with_target_partitions(1).with_batch_size(BATCH_ROWS);
    let options = config.options_mut();
    options.sql_parser.enable_ident_normalization = false;
    options.sql_parser.collect_spans = true;
    if is_spark {
        options.sql_parser.default_null_ordering = "nulls_min".to_owned();
    }
    // A dynamic filter keeps what it learnt in one batch for the next.
    options.optimizer.enable_dynamic_filter_pushdown = false;
    options.optimizer.enable_topk_dynamic_filter_pushdown = false;
    options.optimizer.enable_join_dynamic_filter_pushdown = false;
    options.optimizer.enable_aggregate_dynamic_filter_pushdown = false;
    // As a join, a subquery of a table can run on each chunk of a stream.
    options.optimizer.enable_physical_uncorrelated_scalar_subquery = mode == Mode::PerBatch;
    config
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
