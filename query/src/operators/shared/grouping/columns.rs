//! The projection that feeds an operator, with the keys in the order of their meanings.

use std::collections::BTreeMap;
use std::sync::Arc;

use arrow::datatypes::{DataType, Field, SchemaRef};
use datafusion::common::Column;
use datafusion::logical_expr::{Expr, ExprSchemable, LogicalPlan, Projection, cast};

use crate::batch::{all_nullable, empty_columns};
use crate::error::SqlResult;
use crate::exprs::columns_of;
use crate::meaning::{as_written, checked_length};
use crate::operators::interface::KeyedLayout;
use crate::shard::shards_of;

/// The columns of an operator's input: the time if there is one, the keys, then whatever is added.
pub(crate) struct InputColumns<'a> {
    below: &'a Arc<LogicalPlan>,
    columns: Vec<Expr>,
    has_time: bool,
    keys: Vec<InputKey<'a>>,
}

#[derive(Clone)]
pub(crate) struct InputKey<'a> {
    pub expr: &'a Expr,
    /// Named by the key's meaning.
    pub field: Field,
    /// In the input.
    pub column: usize,
}

impl<'a> InputColumns<'a> {
    /// Each of `keys` comes with its meaning.
    pub fn new(
        below: &'a Arc<LogicalPlan>,
        time: Option<&Expr>,
        keys: impl Iterator<Item = SqlResult<(String, &'a Expr)>>,
    ) -> SqlResult<Self> {
        let mut input = Self { below, columns: Vec::new(), has_time: time.is_some(), keys: Vec::new() };
        if let Some(time) = time {
            input.add(cast(time.clone().unalias(), DataType::Int64));
        }
        for (meaning, expr) in by_meaning(keys)? {
            let field = Field::new(meaning, expr.get_type(below.schema())?, true);
            let column = input.add(expr.clone());
            input.keys.push(InputKey { expr, field, column });
        }
        // Refuses a type that cannot be hashed to a shard.
        shards_of(&empty_columns(&input.key_fields()), 0, 1)?;
        Ok(input)
    }

    pub fn keys(&self) -> &[InputKey<'a>] {
        &self.keys
    }

    pub fn key_fields(&self) -> Vec<Field> {
        self.keys.iter().map(|key| key.field.clone()).collect()
    }

    /// Gives the new column's place.
    pub fn add(&mut self, expr: Expr) -> usize {
        self.columns.push(expr.unalias());
        self.columns.len() - 1
    }

    /// The place of the column that holds `expr`, which is added if there is none.
    pub fn place_for(&mut self, expr: Expr) -> usize {
        self.columns.iter().position(|known| is_same(known, &expr)).unwrap_or_else(|| self.add(expr))
    }

    /// The column at [`Self::place_for`].
    pub fn column_for(&mut self, expr: Expr) -> Expr {
        Expr::Column(Column::new_unqualified(column_name(self.place_for(expr))))
    }

    /// The time, the keys, and all that was added.
    pub fn exprs(&self) -> &[Expr] {
        &self.columns
    }

    /// That of the input, so far.
    pub fn schema(&self) -> SqlResult<SchemaRef> {
        Ok(project_input(self.below, self.columns.clone(), self.has_time, self.keys.len())?.1.schema().clone())
    }

    /// The plan that computes the input, and the input's layout.
    pub fn project(self) -> SqlResult<(LogicalPlan, KeyedLayout)> {
        project_input(self.below, self.columns, self.has_time, self.keys.len())
    }
}

/// `columns` are the time if `has_time`, then the keys, then any others.
pub(crate) fn project_input(
    below: &Arc<LogicalPlan>,
    columns: Vec<Expr>,
    has_time: bool,
    key_count: usize,
) -> SqlResult<(LogicalPlan, KeyedLayout)> {
    let named = columns.into_iter().enumerate().map(|(place, expr)| expr.alias(column_name(place)));
    let plan = LogicalPlan::Projection(Projection::try_new(named.collect(), below.clone())?);
    let layout = KeyedLayout::of_input(all_nullable(plan.schema().fields()), has_time, key_count);
    Ok((plan, layout))
}

/// An input that [`project_input`] gave, with one more column.
pub(crate) fn with_last_column(input: LogicalPlan, column: Expr) -> SqlResult<LogicalPlan> {
    let (mut columns, below) = (input.expressions(), Arc::new(input.inputs()[0].clone()));
    columns.push(column.alias(column_name(columns.len())));
    Projection::try_new(columns, below).map(LogicalPlan::Projection)
}

fn column_name(place: usize) -> String {
    format!("__input_{place}")
}

/// Gives each different expression a meaning of its own. Two can trace back alike and still differ, as the columns of a
/// table that is joined twice do, or `1, 0` above `0, 1` in a UNION. Those are told apart by how the query names them.
pub(crate) fn by_meaning<'e>(
    traced: impl Iterator<Item = SqlResult<(String, &'e Expr)>>,
) -> SqlResult<BTreeMap<String, &'e Expr>> {
    let (mut different, mut bytes): (Vec<(String, &Expr)>, _) = (Vec::new(), 0);
    for traced in traced {
        let (meaning, expr) = traced?;
        if !different.iter().any(|(_, known)| is_same(known, expr)) {
            bytes = checked_length(bytes + meaning.len())?;
            different.push((meaning, expr));
        }
    }
    let mut named = BTreeMap::new();
    for (meaning, expr) in &different {
        let is_shared = different.iter().filter(|(other, _)| other == meaning).count() > 1;
        let mut name =
            if is_shared { format!("{meaning} as {}", as_written(unaliased(expr))?) } else { meaning.clone() };
        while named.contains_key(&name) {
            name.push_str(" again");
        }
        named.insert(name, *expr);
    }
    Ok(named)
}

pub(crate) fn is_same(one: &Expr, other: &Expr) -> bool {
    unaliased(one) == unaliased(other)
}

fn unaliased(expr: &Expr) -> &Expr {
    if let Expr::Alias(alias) = expr { unaliased(&alias.expr) } else { expr }
}

pub(crate) fn all_columns(plan: &LogicalPlan) -> Vec<Expr> {
    columns_of(plan.schema()).collect()
}
