//! The keys of a join, the columns that each side keeps, and its output.

use std::collections::{BTreeMap, BTreeSet};

use arrow::datatypes::Field;
use datafusion::common::{DFSchema, JoinType};
use datafusion::logical_expr::utils::conjunction;
use datafusion::logical_expr::{Expr, ExprSchemable, LogicalPlanBuilder};
use tranche_common::StateSignature;

use super::condition::Condition;
use super::lineage::{prefixes, side_lineage};
use super::spec::{LEFT, PairFilter, RIGHT};
use crate::batch::{all_nullable, empty_columns};
use crate::error::SqlResult;
use crate::meaning::{meaning_of, type_name};
use crate::operators::interface::{OperatorSite, OutputLayout, PlanContext};
use crate::operators::shared::grouping::{all_columns, by_meaning};
use crate::shard::hashes_of;
use crate::sql::flow::{has_subquery, sources_of};
use crate::sql::lineage::Lineage;
use crate::sql::usage::{columns_read, columns_used, first_columns};

/// A key, by its meaning.
pub(super) struct PlannedKey {
    pub field: Field,
    pub exprs: [Expr; 2],
    pub nulls_match: bool,
}

pub(super) struct JoinColumns<'a> {
    pub condition: Condition<'a>,
    /// By side, the columns that are kept, named by their meanings and in that order.
    pub values: [Vec<Field>; 2],
    /// For each of those, its place among the input's columns.
    kept: [Vec<usize>; 2],
    /// By side, its columns as they come out.
    lineage: [Vec<Lineage>; 2],
    /// By side, where its columns begin in the output, if they are there.
    firsts: [Option<usize>; 2],
}

pub(super) fn gives_unmatched(kind: JoinType, side: usize) -> bool {
    let own = [
        [JoinType::Left, JoinType::LeftAnti, JoinType::LeftMark],
        [JoinType::Right, JoinType::RightAnti, JoinType::RightMark],
    ];
    kind == JoinType::Full || own[side].contains(&kind)
}

pub(super) fn gives_matched(kind: JoinType, side: usize) -> bool {
    [[JoinType::LeftSemi, JoinType::LeftMark], [JoinType::RightSemi, JoinType::RightMark]][side].contains(&kind)
}

impl<'a> JoinColumns<'a> {
    pub fn of(condition: Condition<'a>, site: &OperatorSite) -> SqlResult<Self> {
        let (prefixes, kind) = (prefixes(&condition), condition.kind);
        let of_side = |side: usize| side_lineage(&condition, side, &prefixes[side], gives_unmatched(kind, 1 - side));
        let (lineage, firsts) = ([of_side(LEFT)?, of_side(RIGHT)?], first_columns(kind, condition.inputs[LEFT]));
        let (values, kept) = Default::default();
        let (mut columns, used) =
            (Self { condition, values, kept, lineage, firsts }, columns_used(site.above, &site.leaf.input));
        for side in [LEFT, RIGHT] {
            (columns.values[side], columns.kept[side]) = columns.keep(side, &used)?;
        }
        Ok(columns)
    }

    /// `used` are the columns of the output that the query reads.
    fn keep(&self, side: usize, used: &BTreeSet<usize>) -> SqlResult<(Vec<Field>, Vec<usize>)> {
        let (input, columns) = (self.condition.inputs[side], all_columns(self.condition.inputs[side]));
        let mut read = columns_read(&self.condition.rest, input);
        // A subquery may read any column of the row.
        read.extend((0..columns.len()).filter(|_| self.condition.rest.iter().any(has_subquery)));
        read.extend(
            used.iter().filter_map(|column| column.checked_sub(self.firsts[side]?)).filter(|&at| at < columns.len()),
        );
        let named = by_meaning(read.into_iter().map(|at| {
            let name = format!(
                "{} {}",
                self.lineage[side][at].meaning.text()?,
                type_name(input.schema().field(at).data_type())
            );
            Ok((name, &columns[at]))
        }))?;
        let kept: Vec<usize> = named.values().flat_map(|&column| columns_read([column], input)).collect();
        let field =
            |(name, &at): (String, &usize)| Field::new(name, input.schema().field(at).data_type().clone(), true);
        Ok((named.into_keys().zip(&kept).map(field).collect(), kept))
    }

    /// False if only one side's rows come out, each at most once.
    pub fn gives_pairs(&self) -> bool {
        self.firsts.iter().all(Option::is_some)
    }

    /// What ON has besides keys and bounds. An inner join leaves that to a filter above it, and any other tests it.
    pub fn filter_and_rest(&self) -> (Option<Expr>, Option<Expr>) {
        let rest = conjunction(self.condition.rest.iter().cloned());
        if self.condition.kind == JoinType::Inner { (rest, None) } else { (None, rest) }
    }

    /// Over the input of `side`.
    pub fn keys_and_values(&self, side: usize, keys: &[PlannedKey]) -> Vec<Expr> {
        let all = all_columns(self.condition.inputs[side]);
        keys.iter()
            .map(|key| key.exprs[side].clone())
            .chain(self.kept[side].iter().map(|&at| all[at].clone()))
            .collect()
    }

    pub fn meaning(&self, side: usize, expr: &Expr) -> SqlResult<String> {
        let place = |column: &_| self.condition.inputs[side].schema().maybe_index_of_column(column);
        meaning_of(expr, &mut |column| Some(self.lineage[side][place(column)?].meaning.clone())).text()
    }

    /// In the order of their meanings, so that reordering ON changes no row's shard.
    pub fn keys(&self) -> SqlResult<Vec<PlannedKey>> {
        let mut keys = BTreeMap::new();
        for key in &self.condition.keys {
            let [left, right] = key.exprs.clone();
            let data_type = left.get_type(&self.condition.schema)?;
            let comparison = if key.nulls_match { "IS NOT DISTINCT FROM" } else { "=" };
            let meanings = [self.meaning(LEFT, &left)?, self.meaning(RIGHT, &right)?];
            let mut name = format!("{} {}", meanings.join(&format!(" {comparison} ")), type_name(&data_type));
            while keys.contains_key(&name) {
                name.push_str(" again");
            }
            let (field, exprs) = (
                Field::new(&name, data_type.clone(), true),
                [left, right.cast_to(&data_type, &self.condition.schema)?],
            );
            // Refuses a type that cannot be hashed to a shard.
            hashes_of(&empty_columns(std::slice::from_ref(&field)), 0)?;
            keys.insert(name, PlannedKey { field, exprs, nulls_match: key.nulls_match });
        }
        Ok(keys.into_values().collect())
    }

    /// From the values of the left side, those of the right, and whether the row has a match.
    pub fn output(&self, site: &OperatorSite) -> SqlResult<(OutputLayout, Vec<Lineage>)> {
        let (mut sources, mut lineage, mut first_value) = (Vec::new(), Vec::new(), 0);
        for (side, kept) in self.kept.iter().enumerate() {
            if self.firsts[side].is_some() {
                let source = |column| Some(first_value + kept.iter().position(|&at| at == column)?);
                sources.extend((0..self.lineage[side].len()).map(source));
                lineage.extend_from_slice(&self.lineage[side]);
            }
            first_value += kept.len();
        }
        // What is left is the mark of an EXISTS that is part of an expression.
        lineage.extend_from_slice(&site.leaf.lineage[lineage.len()..]);
        sources.resize(lineage.len(), Some(first_value));
        Ok((OutputLayout::of_rows(&site.leaf.schema, sources, &lineage)?, lineage))
    }

    pub fn pair_filter(&self, rest: Expr, context: &PlanContext) -> SqlResult<PairFilter> {
        let [left, right] = self.condition.inputs.map(|input| input.as_ref().clone());
        let predicate =
            context.optimizer.expr(rest.clone(), &LogicalPlanBuilder::from(left).cross_join(right)?.build()?)?;
        let (mut columns, mut fields) = (Vec::new(), Vec::new());
        for (side, input) in self.condition.inputs.into_iter().enumerate() {
            let read = columns_read([&rest], input);
            for (value, &at) in self.kept[side].iter().enumerate().filter(|(_, at)| read.contains(at)) {
                let (qualifier, field) = input.schema().qualified_field(at);
                columns.push((side, value));
                fields.push((qualifier.cloned(), field.clone()));
            }
        }
        let schema = DFSchema::new_with_metadata(fields, arrow::datatypes::Metadata::default())?;
        let predicate = context.optimizer.compile(&predicate, &schema)?;
        Ok(PairFilter { predicate, schema: all_nullable(schema.fields()), columns })
    }

    fn name(&self, side: usize) -> String {
        let sources = Vec::from_iter(sources_of(self.condition.inputs[side]));
        if sources.is_empty() { "a table".to_owned() } else { sources.join(" and ") }
    }

    /// Which rows have matched depends on the `rest` of ON, so that is part of the state's meaning, after the `bounds`.
    pub fn signature(&self, keys: &[Field], mut bounds: Vec<String>, rest: Option<&Expr>) -> SqlResult<StateSignature> {
        let kind = match self.condition.kind {
            JoinType::Inner => "inner",
            JoinType::Left => "left",
            JoinType::Right => "right",
            JoinType::Full => "full",
            JoinType::LeftSemi => "semi",
            JoinType::RightSemi => "right semi",
            JoinType::LeftAnti => "anti",
            JoinType::RightAnti => "right anti",
            JoinType::LeftMark => "mark",
            JoinType::RightMark => "right mark",
        };
        let as_of = if self.condition.is_as_of { " as-of" } else { "" };
        let (place, both) = (|column: &_| self.condition.schema.maybe_index_of_column(column), self.lineage.concat());
        bounds.extend(
            rest.map(|rest| meaning_of(rest, &mut |column| Some(both[place(column)?].meaning.clone())).text())
                .transpose()?,
        );
        Ok(StateSignature {
            operator: format!("{kind}{as_of} join of {} to {}", self.name(LEFT), self.name(RIGHT)),
            window: (!bounds.is_empty()).then(|| bounds.join(" and ")),
            keys: keys.iter().map(|key| key.name().clone()).collect(),
            values: self.values.iter().flatten().map(|value| value.name().clone()).collect(),
        })
    }
}
