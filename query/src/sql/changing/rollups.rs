//! ROLLUP, CUBE and GROUPING SETS as a union with an aggregate for each set.

use std::sync::Arc;

use datafusion::common::ScalarValue;
use datafusion::logical_expr::{Aggregate, Expr, GroupingSet, LogicalPlan, Projection, Union, lit};

use super::named_as;
use crate::error::{SqlResult, refusal};
use crate::exprs::columns_of;

/// Each has a stage of its own.
const MOST_SETS: usize = 16;

pub(super) fn as_union(aggregate: Aggregate) -> SqlResult<LogicalPlan> {
    let [Expr::GroupingSet(written)] = &aggregate.group_expr[..] else { return Ok(LogicalPlan::Aggregate(aggregate)) };
    let (keys, sets, schema) = (written.distinct_expr(), sets_of(written), &aggregate.schema);
    if sets.len() > MOST_SETS {
        let reason = format!("the query groups by more than the limit of {MOST_SETS} sets");
        return Err(refusal("group", reason, "list those that you need in GROUPING SETS"));
    }
    let branch = |set: &Vec<Expr>| {
        let own = Vec::from_iter(keys.iter().copied().filter(|key| set.contains(key)).cloned());
        let grouped = Aggregate::try_new(aggregate.input.clone(), own, aggregate.aggr_expr.clone())?;
        let (mut results, mut columns, mut left_out) = (columns_of(&grouped.schema), Vec::new(), 0_u64);
        for (key, field) in keys.iter().zip(schema.fields()) {
            let result = set.contains(key).then(|| results.next()).flatten();
            left_out = left_out << 1 | u64::from(result.is_none());
            columns.push(result.map_or_else(|| ScalarValue::try_from(field.data_type()).map(lit), Ok)?);
        }
        // `grouping()` reads this.
        columns.push(lit(ScalarValue::from(left_out).cast_to(schema.field(keys.len()).data_type())?));
        // The columns of a union have no table's name.
        let named =
            columns.into_iter().chain(results).zip(0..).map(|(column, place)| column.alias(format!("c{place}")));
        Projection::try_new(named.collect(), LogicalPlan::Aggregate(grouped).into()).map(LogicalPlan::Projection)
    };
    let mut branches = sets.iter().map(branch).collect::<SqlResult<Vec<_>>>()?;
    let all = match branches.len() {
        1 => branches.remove(0),
        _ => LogicalPlan::Union(Union::try_new(branches.into_iter().map(Arc::new).collect())?),
    };
    named_as(schema, columns_of(all.schema()), all)
}

/// It stops once there are too many.
fn sets_of(written: &GroupingSet) -> Vec<Vec<Expr>> {
    match written {
        GroupingSet::GroupingSets(sets) => sets.clone(),
        GroupingSet::Rollup(keys) => (0..=keys.len()).rev().map(|length| keys[..length].to_vec()).collect(),
        GroupingSet::Cube(keys) => {
            let keys = &keys[..keys.len().min(MOST_SETS.ilog2() as usize + 1)];
            let set = |bits: usize| keys.iter().enumerate().filter(move |(place, _)| bits >> place & 1 == 1);
            (0..1 << keys.len()).map(|bits| set(bits).map(|(_, key)| key.clone()).collect()).collect()
        }
    }
}
