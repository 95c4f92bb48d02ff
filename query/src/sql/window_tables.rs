//! `tumble`, `hop` and `session` in `FROM`.

use std::collections::BTreeMap;
use std::sync::Arc;

use arrow::datatypes::DataType;
use datafusion::common::{Column, DFSchema, TableReference};
use datafusion::logical_expr::planner::{PlannedRelation, RelationPlanner, RelationPlannerContext, RelationPlanning};
use datafusion::logical_expr::{Expr, ExprSchemable, LogicalPlan, LogicalPlanBuilder};
use datafusion::sql::sqlparser::ast::{self, TableFactor};
use tranche_syntax::nodes::{take_positional, take_step, text_of};

use super::bounds::{BoundCall, Edge, StartsCall};
use super::forms;
use super::leaf::Leaf;
use super::window_arguments::{misuse, window};
use super::window_call::Window;
use crate::error::{SqlResult, refusal};

const STARTS_COLUMN: &str = "__window_starts";

/// How `hop` is planned.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Hops {
    /// The aggregate above assigns rows to windows, after it has pre-aggregated them.
    Deferred,
    /// Each row is repeated for each of its windows.
    Expanded,
}

#[derive(Debug)]
pub(super) struct WindowTables {
    /// DataFusion looks up only the tables that it finds in `FROM`, and not those in a function's arguments.
    pub leaves: BTreeMap<String, Arc<Leaf>>,
    pub hops: Hops,
}

impl RelationPlanner for WindowTables {
    fn plan_relation(
        &self,
        mut relation: TableFactor,
        context: &mut dyn RelationPlannerContext,
    ) -> SqlResult<RelationPlanning> {
        if let Some((mut arguments, _)) = take_step(&mut relation, forms::STEP) {
            let (function, input) = (arguments.remove(0), context.plan(relation)?);
            let plan =
                self.windowed(text_of(&function).unwrap_or_default(), input, arguments, forms::BOUNDS, context)?;
            return Ok(RelationPlanning::Planned(Box::new(PlannedRelation::new(plan.build()?, None))));
        }
        // DataFusion would ignore the sample.
        if let TableFactor::Table { sample: Some(_), .. } | TableFactor::Derived { sample: Some(_), .. } = relation {
            let remedy = "filter on a hash, as in WHERE md5(key) < '1' for one key in 16";
            return Err(refusal("tablesample", "TABLESAMPLE is not supported", remedy));
        }
        let (function, alias, mut arguments) = match relation {
            TableFactor::Table { name, alias, args: Some(arguments), .. }
                if ["tumble", "hop", "session"].contains(&name.to_string().to_lowercase().as_str()) =>
            {
                (name.to_string().to_lowercase(), alias, arguments.args)
            }
            other => return Ok(RelationPlanning::Original(Box::new(other))),
        };
        let mut arguments =
            take_positional(&mut arguments).ok_or_else(|| misuse(&function, "takes its arguments by position"))?;
        if arguments.len() < 2 {
            return Err(misuse(&function, "has too few arguments"));
        }
        let (input, name) = self.table(&function, arguments.remove(0), context)?;
        let mut plan = self.windowed(&function, input, arguments, Edge::BOTH.map(Edge::column), context)?;
        if let (None, Some(name)) = (&alias, name) {
            plan = plan.alias(TableReference::bare(name))?;
        }
        Ok(RelationPlanning::Planned(Box::new(PlannedRelation::new(plan.build()?, alias))))
    }
}

impl WindowTables {
    /// `arguments` are the time and all that follows it. `names` are those of the bounds.
    fn windowed(
        &self,
        function: &str,
        input: LogicalPlan,
        mut arguments: Vec<ast::Expr>,
        names: [&str; 2],
        context: &mut dyn RelationPlannerContext,
    ) -> SqlResult<LogicalPlanBuilder> {
        let time = arguments.remove(0);
        let planned = |argument: ast::Expr| {
            let written = argument.to_string();
            Ok((context.sql_to_expr(argument, &DFSchema::empty())?, written))
        };
        let window = window(function, &arguments.into_iter().map(planned).collect::<SqlResult<Vec<_>>>()?)?;
        let time = context.sql_to_expr(time, input.schema())?;
        let time_type = time.get_type(input.schema())?;
        if !matches!(time_type, DataType::Timestamp(..)) {
            let reason = format!("{function} needs a TIMESTAMP to window on, and {time} is {time_type}");
            return Err(refusal(
                function,
                reason,
                "declare the column as TIMESTAMP; epoch_unit says what a number means",
            ));
        }
        self.with_bounds(input, time, window, names)
    }

    fn table(
        &self,
        function: &str,
        table: ast::Expr,
        context: &mut dyn RelationPlannerContext,
    ) -> SqlResult<(LogicalPlan, Option<String>)> {
        match table {
            ast::Expr::Identifier(name) => {
                let name = name.value.as_str();
                let plan = match (context.get_cte(&TableReference::bare(name)), self.leaves.get(name)) {
                    (Some(common_table), _) => common_table.clone(),
                    (None, Some(leaf)) => leaf.scan_as(name)?,
                    (None, None) => {
                        let known = self.leaves.keys().map(String::as_str).collect::<Vec<_>>().join(", ");
                        return Err(refusal(
                            name,
                            format!("there is no table named {name}"),
                            format!("use one of: {known}"),
                        ));
                    }
                };
                Ok((plan, Some(name.to_owned())))
            }
            ast::Expr::Subquery(subquery) => {
                let derived = TableFactor::Derived { lateral: false, subquery, alias: None, sample: None };
                Ok((context.plan(derived)?, None))
            }
            _ => Err(misuse(function, "takes a table's name or a subquery first")),
        }
    }

    /// The input's columns and the two bounds, which replace those of a window further in.
    fn with_bounds(
        &self,
        input: LogicalPlan,
        time: Expr,
        window: Window,
        names: [&str; 2],
    ) -> SqlResult<LogicalPlanBuilder> {
        let columns: Vec<Column> = input.schema().columns();
        let mut plan = LogicalPlanBuilder::from(input).filter(time.clone().is_not_null())?;
        let mut arguments = vec![time.clone()];
        let is_deferred = match window {
            Window::Fixed(fixed) if fixed.slide == fixed.size => false,
            Window::Fixed(fixed) if self.hops == Hops::Expanded => {
                let starts = StartsCall::expr(fixed, time).alias(STARTS_COLUMN);
                let with_starts = columns.iter().cloned().map(Expr::Column).chain([starts]);
                plan = plan.project(with_starts)?.unnest_column(STARTS_COLUMN)?;
                arguments.push(Expr::Column(Column::new_unqualified(STARTS_COLUMN)));
                false
            }
            _ => true,
        };
        let kept = columns.into_iter().filter(|column| !names.contains(&&*column.name));
        let bounds = Edge::BOTH.into_iter().zip(names);
        let bounds =
            bounds.map(|(edge, name)| BoundCall::expr(window, edge, is_deferred, arguments.clone()).alias(name));
        plan.project(kept.map(Expr::Column).chain(bounds))
    }
}
