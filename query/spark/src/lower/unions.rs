//! Gives the branches of a UNION their common types at once. DataFusion would wait until all that reads it is planned.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use datafusion::logical_expr::planner::{PlannedRelation, RelationPlanner, RelationPlannerContext, RelationPlanning};
use datafusion::logical_expr::{Distinct, Expr, LogicalPlan, Projection, Union};
use datafusion::sql::sqlparser::ast::TableFactor;
use tranche_syntax::refusal;

use super::Arg;
use super::types::{canonical, type_name, widest};
use crate::SqlResult;

/// Widens the UNION at the top of `plan`, and those among its branches.
pub fn widen_unions(plan: LogicalPlan) -> SqlResult<LogicalPlan> {
    match plan {
        LogicalPlan::Union(union) => {
            let branches = union.inputs.into_iter().map(|branch| widen_unions(Arc::unwrap_or_clone(branch)));
            widen(branches.collect::<SqlResult<_>>()?)
        }
        LogicalPlan::Distinct(Distinct::All(_))
        | LogicalPlan::Sort(_)
        | LogicalPlan::Limit(_)
        | LogicalPlan::SubqueryAlias(_) => {
            let input = widen_unions(plan.inputs()[0].clone())?;
            if input.schema() == plan.inputs()[0].schema() && input == *plan.inputs()[0] {
                return Ok(plan);
            }
            plan.with_new_exprs(plan.expressions(), vec![input])
        }
        other => Ok(other),
    }
}

fn widen(branches: Vec<LogicalPlan>) -> SqlResult<LogicalPlan> {
    let mut wanted = Vec::new();
    for (place, field) in branches[0].schema().fields().iter().enumerate() {
        let types = Vec::from_iter(branches.iter().map(|branch| canonical(branch.schema().field(place).data_type())));
        wanted.push(widest(types.iter()).ok_or_else(|| {
            let types = Vec::from_iter(types.iter().map(type_name)).join(" and ");
            refusal(
                "union",
                format!("the column {} of a UNION has the types {types}", field.name()),
                "CAST them to one",
            )
        })?);
    }
    let cast = |branch: LogicalPlan| {
        let schema = branch.schema().clone();
        if schema.fields().iter().zip(&wanted).all(|(field, wanted)| canonical(field.data_type()) == *wanted) {
            return Ok(Arc::new(branch));
        }
        let columns = schema.columns().into_iter().zip(&wanted).map(|(column, wanted)| {
            let value = Arg::new(Expr::Column(column.clone()), &schema)?.to(wanted)?;
            Ok(value.expr.alias_qualified(column.relation, column.name))
        });
        Ok(Arc::new(LogicalPlan::Projection(Projection::try_new(
            columns.collect::<SqlResult<_>>()?,
            Arc::new(branch),
        )?)))
    };
    Union::try_new_with_loose_types(branches.into_iter().map(cast).collect::<SqlResult<_>>()?).map(LogicalPlan::Union)
}

#[derive(Debug, Default)]
pub(super) struct WidenedTables {
    /// The next table is one that this planner has handed back to DataFusion's.
    is_handed_back: AtomicBool,
}

impl RelationPlanner for WidenedTables {
    fn plan_relation(
        &self,
        mut table: TableFactor,
        context: &mut dyn RelationPlannerContext,
    ) -> SqlResult<RelationPlanning> {
        let (TableFactor::Derived { alias, .. }, false) =
            (&mut table, self.is_handed_back.swap(false, Ordering::Relaxed))
        else {
            return Ok(RelationPlanning::Original(Box::new(table)));
        };
        let alias = alias.take();
        self.is_handed_back.store(true, Ordering::Relaxed);
        let plan = widen_unions(context.plan(table)?)?;
        Ok(RelationPlanning::Planned(Box::new(PlannedRelation::new(plan, alias))))
    }
}
