//! Plans the step in FROM that gives a row for each item of an array.

use datafusion::common::{Column, DFSchema, NullHandling, TableReference, UnnestOptions};
use datafusion::functions::core::expr_fn::get_field;
use datafusion::logical_expr::planner::{PlannedRelation, RelationPlanner, RelationPlannerContext, RelationPlanning};
use datafusion::logical_expr::{Expr, LogicalPlanBuilder, lit};
use datafusion::sql::sqlparser::ast::{self, TableFactor};
use tranche_syntax::nodes::{simple_name, take_positional, take_step};
use tranche_syntax::refusal;

use super::types::{entry_of, item_of, members_of};
use super::{Arg, GENERATE, lower};
use crate::SqlResult;

const ITEM: &str = "__item";

pub(crate) fn is_generator(name: &str) -> bool {
    ["explode", "posexplode", "inline"].contains(&name.trim_end_matches("_outer"))
        || ["json_tuple", "stack"].contains(&name)
}

/// The array whose items are the rows, or a struct for one row, and whether an item's members are the columns. `aliases` counts their names.
fn rows(name: &str, arguments: Vec<Arg>, aliases: usize, schema: &DFSchema) -> SqlResult<(Arg, bool)> {
    let first = arguments.first().map(|first| &first.of);
    let (is_map, has_members) =
        (first.and_then(entry_of).is_some(), first.and_then(item_of).and_then(members_of).is_some());
    let (steps, spreads): (&[&str], bool) = match name {
        "explode" | "__unnest" if is_map => (&["map_entries"], true),
        "explode" => (&["__array"], false),
        "__unnest" => (&["__array"], has_members && aliases != 1),
        "__unnest_numbered" if is_map => (&["map_entries", "__members_numbered"], true),
        "__unnest_numbered" if has_members && aliases != 2 => (&["__members_numbered"], true),
        "__unnest_numbered" => (&["__numbered"], true),
        "posexplode" if is_map => (&["map_entries", "__members_positioned"], true),
        "posexplode" => (&["__positioned"], true),
        "inline" if has_members => (&["__array"], true),
        "__members" if first.and_then(members_of).is_some() => (&[], true),
        "__members" => return Err(refusal("*", "only a table or a struct can stand before .*", "name one of those")),
        "json_tuple" => (&["__json_tuple"], true),
        "stack" => (&["__stack"], true),
        _ => return Err(crate::functions::misused(name, "this argument")),
    };
    let mut arguments = arguments;
    for step in steps {
        arguments = vec![lower(step, arguments, Default::default(), schema)?];
    }
    Ok((arguments.remove(0), spreads))
}

#[derive(Debug)]
pub(super) struct GeneratorSteps;

impl RelationPlanner for GeneratorSteps {
    fn plan_relation(
        &self,
        mut table: TableFactor,
        context: &mut dyn RelationPlannerContext,
    ) -> SqlResult<RelationPlanning> {
        let (input, arguments, alias) = match (take_step(&mut table, GENERATE), table) {
            (Some((arguments, alias)), before) => (context.plan(before)?, arguments, alias),
            (None, TableFactor::Table { name, args: Some(mut call), alias, .. })
                if simple_name(&name).as_deref() == Some(GENERATE) =>
            {
                (LogicalPlanBuilder::empty(true).build()?, take_positional(&mut call.args).unwrap_or_default(), alias)
            }
            (None, other) => return Ok(RelationPlanning::Original(Box::new(other))),
        };
        let schema = input.schema().clone();
        let arguments = arguments
            .into_iter()
            .map(|argument| Arg::new(context.sql_expr_to_logical_expr(argument, &schema)?, &schema));
        let mut settings = arguments.collect::<SqlResult<Vec<_>>>()?;
        let (Some(ast::TableAlias { name: table, columns: aliases, .. }), true) = (alias, settings.len() > 2) else {
            return Err(refusal("", "a function that gives rows needs an argument", "give it an array or a map"));
        };
        let arguments = settings.split_off(2);
        let name = settings[0].expr.as_literal().and_then(|name| name.try_as_str().flatten()).unwrap_or_default();
        let is_outer = name.ends_with("_outer") || settings[1].expr == lit(true);
        let (array, spreads) = rows(name.trim_end_matches("_outer"), arguments, aliases.len(), &schema)?;

        let item = || Expr::Column(Column::new_unqualified(ITEM));
        let mut added = match members_of(item_of(&array.of).unwrap_or(&array.of)).filter(|_| spreads) {
            Some(members) => {
                Vec::from_iter(members.iter().map(|of| (of.name().clone(), get_field(item(), of.name().as_str()))))
            }
            None => vec![(if name == "__unnest" { table.value.clone() } else { "col".to_owned() }, item())],
        };
        if !aliases.is_empty() && aliases.len() != added.len() {
            let name = name.trim_start_matches('_').trim_end_matches("_numbered");
            let reason = format!("{name} gives {} columns here, and has names for {}", added.len(), aliases.len());
            return Err(refusal(name, reason, "give a name for each, or none"));
        }
        added.iter_mut().zip(aliases).for_each(|((name, _), alias)| *name = alias.name.value);
        let added = added
            .into_iter()
            .map(|(name, value)| value.alias_qualified(Some(TableReference::bare(&*table.value)), name));
        let own = || schema.columns().into_iter().map(Expr::Column);
        let nulls = if is_outer { NullHandling::PreserveAndExpandEmpty } else { NullHandling::Drop };
        let mut plan = LogicalPlanBuilder::from(input).project(own().chain([array.expr.alias(ITEM)]))?;
        if item_of(&array.of).is_some() {
            plan = plan.unnest_column_with_options(ITEM, UnnestOptions::new().with_null_handling(nulls))?;
        }
        let plan = plan.project(own().chain(added))?;
        Ok(RelationPlanning::Planned(Box::new(PlannedRelation::new(plan.build()?, None))))
    }
}
