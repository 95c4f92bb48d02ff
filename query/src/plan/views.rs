//! Computes a view once in each stage, however many of the stage's routes read it.
//!
//! A route keeps its whole plan, and gains one that starts from the views. That one is only quicker: a view is computed
//! for rows that an output's own filter would have dropped first, so where it fails, the whole plan decides.

use std::collections::BTreeSet;
use std::sync::Arc;

use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode, TreeNodeRecursion};
use datafusion::execution::SessionState;
use datafusion::logical_expr::{Expr, LogicalPlan, Projection};
use datafusion::optimizer::Optimizer;
use datafusion::optimizer::optimize_projections::OptimizeProjections;

use super::stages::{SharedView, Stages};
use crate::error::SqlResult;
use crate::input::OutputInput;
use crate::sql::flow::{columns_scanned, streams};
use crate::sql::leaf::LeafInput;
use crate::sql::optimizer::PlanOptimizer;
use crate::sql::stand_in::stand_in_for;

pub(super) struct SharedViews {
    /// The views that several outputs read.
    names: BTreeSet<String>,
    /// Optimized, by the number in [`LeafInput::View`], each after those that it reads.
    plans: Vec<LogicalPlan>,
    /// Optimized plans, each with its form that starts from views.
    forms: Vec<(LogicalPlan, LogicalPlan)>,
}

impl SharedViews {
    pub fn of(outputs: &[OutputInput]) -> Self {
        let mut seen = BTreeSet::new();
        let names = outputs.iter().flat_map(|output| &output.input.views).filter(|view| !seen.insert(&view.name));
        Self { names: names.map(|view| view.name.clone()).collect(), plans: Vec::new(), forms: Vec::new() }
    }

    /// `whole` is what `optimizer` made of `written`.
    pub fn note(&mut self, written: LogicalPlan, whole: &LogicalPlan, optimizer: &PlanOptimizer) {
        if self.names.is_empty() || !streams(whole) {
            return;
        }
        if let Ok(Some(form)) = self.over_views(written, optimizer)
            && streams(&form)
            && form.schema().logically_equivalent_names_and_types(whole.schema())
        {
            self.forms.push((whole.clone(), form));
        }
    }

    /// Gives the routes of `stages` their second plans, and the stages the views, with only the columns that are read.
    pub fn share(self, stages: &mut Stages, session: &SessionState) -> SqlResult<()> {
        let mut readers = Vec::new();
        for route in stages.routes_mut() {
            let replaced = route.branch.plan.clone().transform_down(|node| {
                Ok(match self.forms.iter().find(|(whole, _)| *whole == node) {
                    Some((_, form)) => Transformed::new(form.clone(), true, TreeNodeRecursion::Jump),
                    None => Transformed::no(node),
                })
            })?;
            route.over_views = replaced.transformed.then_some(replaced.data);
            readers.extend(route.over_views.clone());
        }
        let pruner = Optimizer::with_rules(vec![Arc::new(OptimizeProjections::new())]);
        for (number, plan) in self.plans.into_iter().enumerate().rev() {
            let Some(columns) = columns_scanned(&readers, &LeafInput::View(number)) else { continue };
            let all = plan.schema().columns();
            let read = columns.iter().map(|&column| Expr::Column(all[column].clone())).collect();
            let plan = LogicalPlan::Projection(Projection::try_new(read, Arc::new(plan))?);
            let plan = pruner.optimize(plan, session, |_, _| {})?;
            readers.push(plan.clone());
            stages.views.insert(number, SharedView { plan, columns });
        }
        Ok(())
    }

    /// Absent if `written` reads no shared view.
    fn over_views(&mut self, written: LogicalPlan, optimizer: &PlanOptimizer) -> SqlResult<Option<LogicalPlan>> {
        let cut = optimizer.exact(written)?.transform_up(|node| {
            if !matches!(&node, LogicalPlan::SubqueryAlias(view) if self.names.contains(view.alias.table())) {
                return Ok(Transformed::no(node));
            }
            let plan = optimizer.plan_exact(node.clone())?;
            if !streams(&plan) {
                return Ok(Transformed::no(node));
            }
            let number = self.plans.iter().position(|known| *known == plan).unwrap_or_else(|| {
                self.plans.push(plan);
                self.plans.len() - 1
            });
            stand_in_for(&node, LeafInput::View(number))?.in_place_of(&node).map(Transformed::yes)
        });
        let has_views = cut.as_ref().is_ok_and(|cut| cut.transformed);
        has_views.then(|| optimizer.plan_exact(cut.data()?)).transpose()
    }
}
