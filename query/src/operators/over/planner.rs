//! Plans the keys, kept columns and output of an OVER.

use std::collections::BTreeSet;
use std::sync::Arc;

use arrow::compute::SortOptions;
use arrow::datatypes::Field;
use datafusion::common::internal_err;
use datafusion::logical_expr::expr::WindowFunction;
use datafusion::logical_expr::{Expr, ExprSchemable, LogicalPlan, Window};
use tranche_common::StateSignature;

use super::OverTime;
use super::calls::Call;
use super::spec::{Function, HAS_NO_TIME, Method, OverSpec, RANK, SUMMARY, TIME};
use crate::error::{SqlResult, refusal};
use crate::meaning::type_name;
use crate::operators::interface::{
    KeyedLayout, OperatorSite, OutputLayout, PlanContext, PlannedOperator, Port, for_ttl,
};
use crate::operators::shared::grouping::{InputColumns, all_columns, by_meaning, is_same};
use crate::sql::lineage::{ColumnRole, Lineage, TimeBase};
use crate::sql::row_scope::RowScope;
use crate::sql::trace::Scope;
use crate::sql::trail::{Hold, Trail};
use crate::sql::usage::{columns_read, columns_used};
use crate::sql::window_call::span;

pub(crate) fn call_in(expr: &Expr) -> SqlResult<&WindowFunction> {
    match expr {
        Expr::Alias(alias) => call_in(&alias.expr),
        Expr::WindowFunction(call) => Ok(call),
        other => internal_err!("{other} has no OVER"),
    }
}

/// Whether rows are ordered first by a time that the watermark follows, ascending.
pub(super) fn is_by_time(window: &Window) -> SqlResult<bool> {
    let first = call_in(&window.window_expr[0])?.params.order_by.first().filter(|sort| sort.asc);
    let Some(first) = first else { return Ok(false) };
    Ok(Trail::of(&Scope::over([window.input.as_ref()])?.trace(&first.expr)?.role).is_some())
}

pub(super) fn plan(site: &OperatorSite, context: &PlanContext) -> SqlResult<PlannedOperator> {
    let LogicalPlan::Window(window) = site.node else { return internal_err!("{} has no OVER", site.node.display()) };
    let (input, first) = (&window.input, &call_in(&window.window_expr[0])?.params);
    check(window, context)?;
    let scope = Scope::over([input.as_ref()])?;
    let named = |expr: &Expr| -> SqlResult<String> {
        Ok(format!("{} {}", scope.trace(expr)?.meaning.text()?, type_name(&expr.get_type(input.schema())?)))
    };
    let time = &first.order_by[0].expr;
    let mut columns =
        InputColumns::new(input, Some(time), first.partition_by.iter().map(|key| Ok((named(key)?, key))))?;

    let calls = by_meaning(window.window_expr.iter().map(|call| Ok((named(call)?, call))))?;
    let planned = calls.values().map(|call| Call::of(call_in(call)?, input.schema(), &mut columns));
    let planned = planned.collect::<SqlResult<Vec<_>>>()?;
    let (all, used) = (all_columns(input), columns_used(site.above, &site.leaf.input));
    let used = Vec::from_iter(used.into_iter().filter(|&column| column < all.len()));
    let mut carried: Vec<usize> = used.iter().map(|&column| columns.place_for(all[column].clone())).collect();
    let tie_breakers = first.order_by[1..].iter().map(|sort| {
        (columns.place_for(sort.expr.clone()), SortOptions { descending: !sort.asc, nulls_first: sort.nulls_first })
    });
    let mut tie_breakers: Vec<_> = tie_breakers.collect();

    let (keys, exprs) = (columns.key_fields(), columns.exprs().to_vec());
    let (plan, layout) = columns.project()?;
    let mut totals = 0;
    let functions = planned.into_iter().zip(calls.keys());
    let functions = functions.map(|(call, meaning)| call.into_function(meaning.clone(), layout.schema(), &mut totals));
    let mut functions = functions.collect::<SqlResult<Vec<_>>>()?;

    let mut read: Vec<&mut usize> = functions.iter_mut().flat_map(Function::columns_mut).collect();
    read.extend(carried.iter_mut().chain(tie_breakers.iter_mut().map(|(column, _)| column)));
    let (values, value_sources) = keep(read, &exprs, keys.len(), &layout, named)?;

    let (lineage, rows, delay) = lineage(site, window, &scope.trace(time)?, time, context)?;
    let mut sources: Vec<_> = (0..all.len()).map(|column| used.iter().position(|&at| at == column)).collect();
    let result_of = |call| calls.values().position(|known| is_same(known, call)).map(|place| used.len() + place);
    sources.extend(window.window_expr.iter().map(result_of));

    let names = |fields: &[Field]| Vec::from_iter(fields.iter().map(|field| field.name().clone()));
    let signature = StateSignature {
        operator: "over".to_owned(),
        window: Some(format!("in the order of {}", scope.trace(time)?.meaning.text()?)),
        keys: names(&keys),
        values: calls.into_keys().chain(names(&values)).collect(),
    };
    let totals = OverSpec::running(&functions).flat_map(|aggregation| aggregation.state.iter().cloned());
    let logs =
        [KeyedLayout::new(&[TIME, RANK], &keys, values.iter().cloned()), KeyedLayout::new(&SUMMARY, &keys, totals)];
    let parcel = KeyedLayout::new(&[TIME, RANK, HAS_NO_TIME], &keys, values.iter().cloned());
    let history = History::of(&functions);
    let spec = OverSpec {
        kept_rows: history.rows,
        kept_span: history.span,
        reach: history.reach(context.ttl()),
        port: Port { input: layout, parcel },
        output: OutputLayout::of_rows(&site.leaf.schema, sources, &lineage)?,
        keys,
        values,
        functions,
        value_sources,
        tie_breakers,
        carried,
        logs,
    };
    let operator =
        Arc::new(OverTime { spec: Arc::new(spec), delay, signature, retention: history.describe(context.ttl()) });
    Ok(PlannedOperator {
        lineage: Some(lineage),
        ..PlannedOperator::new(operator, vec![plan], rows, !history.is_by_span_alone)
    })
}

fn check(window: &Window, context: &PlanContext) -> SqlResult<()> {
    if context.watermark == TimeBase::Batch {
        let reason = "the query has windows on now() and an OVER on event time, and a job has one watermark";
        return Err(refusal("over", reason, "put the windows on the event time"));
    }
    let first = &call_in(&window.window_expr[0])?.params;
    for call in &window.window_expr {
        let params = &call_in(call)?.params;
        if (&params.partition_by, &params.order_by) != (&first.partition_by, &first.order_by) {
            let reason = "on a stream, each OVER must be ordered first by the event time, and have it nowhere else";
            return Err(refusal("over", reason, "write OVER (PARTITION BY key ORDER BY ts) for each function"));
        }
    }
    Ok(())
}

/// The values that a row keeps and their places in the input, in the order of their meanings. Each of `read` is changed
/// from a place in the input to a column of a kept row.
fn keep(
    read: Vec<&mut usize>,
    exprs: &[Expr],
    key_count: usize,
    input: &KeyedLayout,
    named: impl Fn(&Expr) -> SqlResult<String>,
) -> SqlResult<(Vec<Field>, Vec<usize>)> {
    let keys = 1..=key_count;
    let places: BTreeSet<usize> = read.iter().map(|place| **place).filter(|place| !keys.contains(place)).collect();
    let values = by_meaning(places.iter().map(|&place| Ok((named(&exprs[place])?, &exprs[place]))))?;
    let sources: Vec<usize> =
        values.values().filter_map(|&value| exprs.iter().position(|expr| expr == value)).collect();
    for place in read {
        *place = keys.clone().chain(sources.iter().copied()).take_while(|source| source != place).count();
    }
    let field = |(name, &source)| Field::new(name, input.schema().field(source).data_type().clone(), true);
    Ok((values.into_keys().zip(&sources).map(field).collect(), sources))
}

/// The output's lineage and scope, and the delay of `time`.
fn lineage(
    site: &OperatorSite,
    window: &Window,
    traced: &Lineage,
    time: &Expr,
    context: &PlanContext,
) -> SqlResult<(Vec<Lineage>, RowScope, i64)> {
    let Some(trail) = Trail::of(&traced.role) else {
        return internal_err!("no watermark follows {time}");
    };
    let mut lineage = site.leaf.lineage.clone();
    // The rows of a closed window come out in the batch that brings them.
    if matches!(traced.role, ColumnRole::Closed(_)) && traced.role.exact_bound().is_some() {
        return Ok((lineage, context.rows, trail.delay));
    }
    let hold =
        Hold { columns: columns_read([time], &window.input), role: traced.role.clone(), trail, delay: trail.delay };
    lineage.iter_mut().enumerate().for_each(|(place, column)| column.role = hold.role_after(place, &column.role));
    Ok((lineage, RowScope::Stream, trail.delay))
}

/// What a key must remember for all of the functions.
struct History {
    rows: i64,
    span: Option<i64>,
    /// No function can tell a key that has been quiet for `span` from a new one.
    is_by_span_alone: bool,
}

impl History {
    fn of(functions: &[Function]) -> Self {
        let frames = || functions.iter().map(Function::frame);
        // A sliding aggregate still has the first row of the last frame to take out.
        let rows = functions.iter().filter(|function| !function.frame().is_range).filter_map(|function| {
            let slides = matches!(function, Function::Aggregate(call) if call.method != Method::Recomputing);
            Some(function.frame().start?.saturating_add(slides.into()))
        });
        Self {
            rows: rows.max().unwrap_or(0),
            span: frames().filter(|frame| frame.is_range).filter_map(|frame| frame.start).max(),
            is_by_span_alone: frames().all(|frame| frame.is_range && frame.start.is_some()),
        }
    }

    fn reach(&self, ttl: Option<i64>) -> Option<i64> {
        if self.is_by_span_alone { self.span } else { ttl.map(|ttl| ttl.max(self.span.unwrap_or(0))) }
    }

    fn describe(&self, ttl: Option<i64>) -> String {
        let by = self.span.filter(|&kept| kept > 0).map(|kept| format!(" by {}", span(kept))).unwrap_or_default();
        let of_key = match self.rows {
            _ if self.is_by_span_alone => return format!("each row until the watermark passes it{by}"),
            0 => "totals".to_owned(),
            1 => "last row".to_owned(),
            rows => format!("last {rows} rows"),
        };
        format!("each row until the watermark passes it{by}; each key's {of_key} {}", for_ttl(ttl))
    }
}
