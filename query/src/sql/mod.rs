//! From SQL text to DataFusion's logical plan.

pub(crate) mod bounds;
pub(crate) mod changing;
mod comparisons;
pub(crate) mod constants;
pub(crate) mod correlations;
pub(crate) mod decimals;
pub(crate) mod dependencies;
pub(crate) mod diagnostics;
pub(crate) mod digits;
mod exactness;
pub(crate) mod facts;
mod far_dates;
pub(crate) mod float_keys;
pub(crate) mod flow;
mod forms;
mod instants;
pub(crate) mod leaf;
mod limits;
pub(crate) mod lineage;
pub(crate) mod local_time;
mod name_clashes;
pub(crate) mod optimizer;
pub(crate) mod other_dialects;
mod parse;
mod patterns;
mod probe;
pub(crate) mod row_scope;
mod scalar_subqueries;
mod session_state;
pub(crate) mod shifts;
pub(crate) mod stand_in;
pub(crate) mod stream_joins;
pub(crate) mod system_time;
mod terms;
pub(crate) mod trace;
pub(crate) mod trail;
pub(crate) mod usage;
mod using;
mod views;
pub(crate) mod vocabulary;
mod window_arguments;
pub(crate) mod window_call;
mod window_tables;

use datafusion::common::tree_node::Transformed;
use datafusion::execution::SessionState;
use datafusion::execution::context::SQLOptions;
use datafusion::logical_expr::LogicalPlan;
use tranche_common::job::Dialect;
use tranche_spark::{Spellings, Vocabulary};

use self::diagnostics::is_name_clash;
pub(crate) use self::session_state::session;
pub(crate) use self::window_tables::Hops;
use crate::QueryInput;
use crate::error::{SqlResult, refusal};

/// The plan with its types resolved, and not yet optimized: the shape that the user wrote.
pub(crate) async fn analyze(session: &SessionState, input: &QueryInput) -> SqlResult<LogicalPlan> {
    let not_a_query = || {
        let first_word = input.sql.split_whitespace().next().unwrap_or_default();
        refusal(first_word, "sql must be a query", "write one SELECT; its rows go to the sink")
    };
    let is_spark = input.dialect == Dialect::Spark;
    let sources = input.sources.iter().map(|source| (&*source.name, &source.schema));
    let mut spellings = Spellings::of(sources.chain(input.tables.iter().map(|(name, schema)| (&**name, schema))));
    let mut prepare = |wraps_casts: bool| {
        let is_taken = |name: &str| vocabulary::is_taken(name, session, input);
        let vocabulary = Vocabulary { is_spark, is_taken: &is_taken };
        let mut query = parse::parse(&input.sql, input.dialect)?.ok_or_else(not_a_query)?;
        let has_clash = name_clashes::has_clashing_unnests(&mut query)?;
        tranche_spark::name_columns(&mut query, vocabulary)?;
        if wraps_casts {
            name_clashes::wrap(&mut query)?;
        }
        tranche_spark::with_generators(&mut query, vocabulary)?;
        forms::rewrite_windows(&mut query, vocabulary)?;
        if is_spark {
            spellings.apply(&mut query)?;
        }
        using::mark(&mut query)?;
        tranche_spark::translate(&mut query, vocabulary)?;
        SqlResult::Ok((query, has_clash))
    };
    let (query, has_clash) = prepare(false)?;
    let mut plan = query.into_plan(session).await;
    // Only if need be, because wrapping changes the names of columns that have no alias.
    if has_clash || plan.as_ref().is_err_and(is_name_clash) {
        let (query, _) = prepare(true)?;
        plan = name_clashes::unwrap(query.into_plan(session).await?);
    }
    let mut plan = system_time::without_lookups(using::unmark(plan?)?)?;
    if is_spark {
        plan = spellings.restore(tranche_spark::widen_unions(plan)?)?;
    }
    let only_queries = SQLOptions::new().with_allow_ddl(false).with_allow_dml(false).with_allow_statements(false);
    only_queries.verify_plan(&plan).map_err(|_| not_a_query())?;
    comparisons::check_quoted_numbers(&plan)?;
    let plan = session.analyzer().execute_and_check(plan, session.config_options(), |_, _| {})?;
    let plan = plan.transform_up_with_subqueries(with_each_key_once)?.data;
    probe::check_written(&plan)?;
    instants::check(&plan)?;
    Ok(plan)
}

/// An aggregate's schema has one column for a key that is written twice, and operators count on one for each.
fn with_each_key_once(mut node: LogicalPlan) -> SqlResult<Transformed<LogicalPlan>> {
    let LogicalPlan::Aggregate(aggregate) = &mut node else { return Ok(Transformed::no(node)) };
    let written = std::mem::take(&mut aggregate.group_expr);
    for key in written {
        if !aggregate.group_expr.contains(&key) {
            aggregate.group_expr.push(key);
        }
    }
    Ok(Transformed::yes(node))
}
