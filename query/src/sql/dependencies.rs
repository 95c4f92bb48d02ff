//! Which columns identify a row, whatever the input. A sink's key must, and a join with no equality needs few rows.
//!
//! An *attribute* is a column, an expression, or the identity of a row of some node. A rule says that rows which agree
//! on some attributes agree on another.

use std::collections::BTreeSet;

use arrow::datatypes::{DataType, Schema};
use datafusion::common::{DFSchema, JoinType, ScalarValue};
use datafusion::functions::core::expr_fn::coalesce;
use datafusion::logical_expr::utils::split_conjunction;
use datafusion::logical_expr::{BinaryExpr, Distinct, Expr, ExprSchemable, Join, LogicalPlan, Operator};
use tranche_common::job::{Changes, Envelope};

use super::changing::{row_count, upper_bound};
use super::constants::constant;
use super::flow::{flows, has_subquery};
use super::leaf::Leaf;
use super::row_scope::RowScope;
use super::stream_joins::{can_move, reads_only};
use super::system_time;

type Attribute = usize;

#[derive(Clone, Debug, Default)]
pub(crate) struct Dependencies {
    columns: Vec<Attribute>,
    /// The identity of a row.
    row: Attribute,
    rules: Vec<(Vec<Attribute>, Attribute)>,
    /// Expressions over `columns` that have an attribute.
    computed: Vec<(Expr, Attribute)>,
    never_null: BTreeSet<Attribute>,
    /// These count from 1.
    row_numbers: BTreeSet<Attribute>,
    count: usize,
}

impl Dependencies {
    pub fn of_source(schema: &Schema, changes: &Changes) -> Self {
        let mut known = Self::unknown(schema.fields().len());
        let column = |name: &str| Some(known.columns[schema.index_of(name).ok()?]);
        let primary_key = Vec::from_iter(changes.primary_key.iter().filter_map(|name| column(name)));
        let kafka_key = Vec::from_iter(column("_key").filter(|_| changes.envelope == Envelope::Upsert));
        known.never_null.extend(primary_key.iter().filter(|_| changes.envelope == Envelope::Debezium));
        known.rules.extend([primary_key, kafka_key].into_iter().filter(|key| !key.is_empty()).map(|key| (key, 0)));
        known
    }

    pub fn of(plan: &LogicalPlan) -> Self {
        let width = plan.schema().fields().len();
        match plan {
            LogicalPlan::TableScan(scan) if scan.projection.is_none() => {
                Leaf::of(plan).and_then(|leaf| leaf.dependencies.clone()).unwrap_or_else(|| Self::unknown(width))
            }
            LogicalPlan::EmptyRelation(_) => Self::unknown(width).with_key(Vec::new()),
            LogicalPlan::Values(values) if values.values.len() == 1 => Self::unknown(width).with_key(Vec::new()),
            LogicalPlan::SubqueryAlias(alias) => Self { computed: Vec::new(), ..Self::of(&alias.input) },
            LogicalPlan::Sort(sort) => Self::of(&sort.input),
            LogicalPlan::Limit(limit) if limit.fetch.as_deref().and_then(row_count).is_some_and(|rows| rows <= 1) => {
                Self::of(&limit.input).with_key(Vec::new())
            }
            LogicalPlan::Limit(limit) => Self::of(&limit.input),
            LogicalPlan::Projection(node) => Self::of(&node.input).projected(&node.expr, node.input.schema()),
            LogicalPlan::Filter(node) => Self::of(&node.input).filtered(&node.predicate, node.input.schema()),
            LogicalPlan::Window(node) => Self::of(&node.input).numbered(&node.window_expr, node.input.schema()),
            LogicalPlan::Aggregate(node) if !matches!(node.group_expr[..], [Expr::GroupingSet(_)]) => {
                Self::of(&node.input).projected(&node.group_expr, node.input.schema()).grouped(width)
            }
            LogicalPlan::Distinct(Distinct::All(input)) => Self::of(input).grouped(width),
            // On a stream it drops only repeats that are near in time.
            LogicalPlan::Distinct(Distinct::On(node))
                if node.sort_expr.is_none() && RowScope::of(plan).only_appends() =>
            {
                Self::of(&node.input).projected(&node.select_expr, node.input.schema())
            }
            LogicalPlan::Distinct(Distinct::On(node)) => {
                let mut known = Self::of(&node.input);
                let key = known.attributes(&node.on_expr, node.input.schema());
                known.with_key(key).projected(&node.select_expr, node.input.schema())
            }
            LogicalPlan::Join(join) => Self::joined(join, width),
            LogicalPlan::AsOfJoin(join) => Self::of(&join.left).widened(width),
            LogicalPlan::Union(union) => Self::united(&Vec::from_iter(union.inputs.iter().map(AsRef::as_ref)), width),
            _ => Self::unknown(width),
        }
    }

    /// Whether no two rows agree on these columns.
    pub fn is_key(&self, columns: impl IntoIterator<Item = usize>) -> bool {
        self.determine_row(columns.into_iter().map(|column| self.columns[column]).collect())
    }

    /// Whether no two rows agree on these expressions.
    pub fn has_key(mut self, exprs: &[Expr], schema: &DFSchema) -> bool {
        let key = self.attributes(exprs, schema);
        self.determine_row(key.into_iter().collect())
    }

    /// A key with no column to spare, of the first columns if there is a choice.
    pub fn some_key(&self) -> Option<Vec<usize>> {
        let mut key = Some(Vec::from_iter(0..self.columns.len())).filter(|all| self.is_key(all.clone()))?;
        for column in (0..self.columns.len()).rev() {
            if self.is_key(key.iter().copied().filter(|&other| other != column)) {
                key.retain(|&other| other != column);
            }
        }
        Some(key)
    }

    /// What is known of a leaf that stands for the plan.
    pub fn of_stand_in(plan: &LogicalPlan) -> Self {
        Self { computed: Vec::new(), ..Self::of(plan) }
    }

    fn determine_row(&self, mut known: BTreeSet<Attribute>) -> bool {
        loop {
            let before = known.len();
            for (given, determined) in &self.rules {
                if given.iter().all(|attribute| known.contains(attribute)) {
                    known.insert(*determined);
                }
            }
            if known.len() == before {
                return known.contains(&self.row);
            }
        }
    }

    fn unknown(width: usize) -> Self {
        Self { count: 1, never_null: BTreeSet::from([0]), ..Self::default() }.widened(width)
    }

    /// A new attribute that `given` determine.
    fn derived(&mut self, given: Vec<Attribute>) -> Attribute {
        self.rules.push((given, self.count));
        self.count += 1;
        self.count - 1
    }

    /// With further columns, of which nothing is known.
    fn widened(mut self, width: usize) -> Self {
        while self.columns.len() < width {
            let column = self.derived(vec![self.row]);
            self.columns.push(column);
        }
        self
    }

    fn with_key(mut self, key: Vec<Attribute>) -> Self {
        self.rules.push((key, self.row));
        self
    }

    /// With rows that `parts` identify.
    fn with_new_rows(mut self, parts: Vec<Attribute>) -> Self {
        self.row = self.derived(parts.clone());
        self.rules.extend(parts.into_iter().map(|part| (vec![self.row], part)));
        self.never_null.insert(self.row);
        self
    }

    fn attributes(&mut self, exprs: &[Expr], schema: &DFSchema) -> Vec<Attribute> {
        exprs.iter().map(|expr| self.attribute(expr, schema)).collect()
    }

    fn attribute(&mut self, expr: &Expr, schema: &DFSchema) -> Attribute {
        let column = |column| schema.maybe_index_of_column(column).map(|place| self.columns[place]);
        if let Expr::Alias(alias) = expr {
            return self.attribute(&alias.expr, schema);
        }
        let known = self.computed.iter().find(|(known, _)| known == expr).map(|&(_, attribute)| attribute);
        if let Some(attribute) = expr.try_as_col().and_then(column).or(known) {
            return attribute;
        }
        let read: Option<Vec<Attribute>> = expr.column_refs().into_iter().map(column).collect();
        let attribute = self.derived(read.filter(|_| can_move(expr)).unwrap_or_else(|| vec![self.row]));
        if let Some(operand) = recoverable_operand(expr, schema) {
            let operand = self.attribute(operand, schema);
            self.rules.push((vec![attribute], operand));
        }
        self.computed.extend(can_move(expr).then(|| (expr.clone(), attribute)));
        attribute
    }

    fn projected(mut self, exprs: &[Expr], schema: &DFSchema) -> Self {
        Self { columns: self.attributes(exprs, schema), computed: Vec::new(), ..self }
    }

    fn grouped(self, width: usize) -> Self {
        let keys = self.columns.clone();
        self.with_new_rows(keys).widened(width)
    }

    fn filtered(mut self, predicate: &Expr, schema: &DFSchema) -> Self {
        for part in split_conjunction(predicate).into_iter().filter(|part| !has_subquery(part)) {
            if let Some((number, ..=1)) = upper_bound(part) {
                let number = self.attribute(&Expr::Column(number.clone()), schema);
                self.rules.extend(self.row_numbers.contains(&number).then(|| (Vec::new(), number)));
            }
            if let Some(operands) = equated(part) {
                let [one, other] = operands.map(|operand| self.attribute(operand, schema));
                self.rules.extend([(vec![one], other), (vec![other], one)]);
            }
        }
        self
    }

    fn numbered(mut self, calls: &[Expr], schema: &DFSchema) -> Self {
        for call in calls {
            let result = self.derived(vec![self.row]);
            if let Expr::WindowFunction(call) = call.clone().unalias_nested().data
                && call.fun.name() == "row_number"
            {
                let key = [self.attributes(&call.params.partition_by, schema), vec![result]].concat();
                self.row_numbers.insert(result);
                self = self.with_key(key);
            }
            self.columns.push(result);
        }
        self
    }

    fn joined(join: &Join, width: usize) -> Self {
        let (inputs, kind) = ([&join.left, &join.right], join.join_type);
        let is_padded = match kind {
            JoinType::LeftSemi | JoinType::LeftAnti | JoinType::LeftMark => return Self::of(inputs[0]).widened(width),
            JoinType::RightSemi | JoinType::RightAnti | JoinType::RightMark => {
                return Self::of(inputs[1]).widened(width);
            }
            _ => [matches!(kind, JoinType::Right | JoinType::Full), matches!(kind, JoinType::Left | JoinType::Full)],
        };
        let (mut sides, pairs) = (inputs.map(|input| Self::of(input)), equalities(join));
        let keys = [0, 1].map(|side| {
            let exprs = Vec::from_iter(pairs.iter().map(|pair| pair[side].clone()));
            sides[side].attributes(&exprs, inputs[side].schema())
        });
        let is_one_to_one =
            [0, 1].into_iter().all(|side| sides[side].determine_row(keys[side].iter().copied().collect()));
        let offset = sides[0].count;
        let [left, right] = sides;
        let (right, right_keys) = (right.shifted(offset), keys[1].iter().map(|key| key + offset));
        let (rows, mut all) = ([left.row, right.row], Self { count: right.count, ..Self::default() });
        for (side, own) in [left, right].into_iter().enumerate() {
            // Rows of nulls agree with rows that have nulls of their own, unless they are beside the same row.
            let survives_nulls =
                |given: &[Attribute]| !is_padded[side] || given.iter().any(|of| own.never_null.contains(of));
            let holds = |given: &[Attribute]| !has_versions(join, side) && survives_nulls(given);
            for (given, determined) in &own.rules {
                if holds(given) {
                    all.rules.push((given.clone(), *determined));
                } else if !is_padded[1 - side] {
                    all.rules.push(([given, &[rows[1 - side]][..]].concat(), *determined));
                }
            }
            all.columns.extend(own.columns);
            all.never_null.extend(own.never_null.into_iter().filter(|_| !is_padded[side]));
            all.row_numbers.extend(own.row_numbers);
        }
        for (left, right) in keys[0].iter().copied().zip(right_keys) {
            all.rules.extend(match is_padded {
                [false, false] => vec![(vec![left], right), (vec![right], left)],
                [false, true] => vec![(vec![rows[0]], right)],
                [true, false] => vec![(vec![rows[1]], left)],
                [true, true] => Vec::new(),
            });
        }
        let all = all.with_new_rows(rows.into());
        // With a further condition, equal keys may stay apart.
        let has_only_keys =
            !pairs.is_empty() && pairs.len() == join.on.len() + join.filter.iter().flat_map(split_conjunction).count();
        if kind == JoinType::Full && is_one_to_one && has_only_keys { all.keyed_by_either(pairs) } else { all }
    }

    /// For a full join on the keys of both sides. Two rows may have a null there, which no sink takes for a key.
    fn keyed_by_either(mut self, pairs: Vec<[Expr; 2]>) -> Self {
        let mut key = Vec::new();
        for [left, right] in pairs {
            let either = self.derived(vec![self.row]);
            let orders = [vec![left.clone(), right.clone()], vec![right, left]];
            self.computed.extend(orders.map(|operands| (coalesce(operands), either)));
            key.push(either);
        }
        self.with_key(key)
    }

    fn shifted(mut self, offset: usize) -> Self {
        let rules = self.rules.iter_mut().flat_map(|(given, determined)| given.iter_mut().chain([determined]));
        rules.chain(&mut self.columns).chain([&mut self.row, &mut self.count]).for_each(|number| *number += offset);
        for set in [&mut self.never_null, &mut self.row_numbers] {
            *set = set.iter().map(|attribute| attribute + offset).collect();
        }
        self
    }

    /// A union has a key if its branches have, and a column has another constant in each.
    fn united(branches: &[&LogicalPlan], width: usize) -> Self {
        let branches = Vec::from_iter(branches.iter().flat_map(|branch| branches_of(branch)));
        let tells_apart = |&column: &usize| {
            let tags = Vec::from_iter(branches.iter().filter_map(|branch| constant_in(branch, column)));
            tags.len() == branches.len() && (1..tags.len()).all(|place| !tags[..place].contains(&tags[place]))
        };
        let keys: Option<Vec<Vec<usize>>> = branches.iter().map(|branch| Self::of(branch).some_key()).collect();
        let mut known = Self::unknown(width);
        for (tag, keys) in (0..width).filter(tells_apart).zip(keys.iter().cycle()) {
            let key = keys.iter().flatten().chain([&tag]).map(|&column| known.columns[column]).collect();
            known = known.with_key(key);
        }
        known
    }
}

/// Whether each row of the other side meets `side` as it was at one time, so that two may meet different versions.
fn has_versions(join: &Join, side: usize) -> bool {
    let [own, other] = if side == 0 { [&join.left, &join.right] } else { [&join.right, &join.left] };
    let is_as_of = join.filter.iter().flat_map(split_conjunction).any(|part| system_time::time_of(part).is_some());
    (is_as_of && side == 1) || (!flows(own) && flows(other) && RowScope::of(other).only_appends())
}

fn branches_of(plan: &LogicalPlan) -> Vec<&LogicalPlan> {
    match plan {
        LogicalPlan::Union(union) => union.inputs.iter().flat_map(|input| branches_of(input)).collect(),
        other => vec![other],
    }
}

fn constant_in(plan: &LogicalPlan, column: usize) -> Option<ScalarValue> {
    let LogicalPlan::Projection(projection) = plan else { return None };
    constant(&projection.expr[column].clone().unalias_nested().data)
}

fn equated(condition: &Expr) -> Option<[&Expr; 2]> {
    match condition {
        Expr::BinaryExpr(BinaryExpr { left, op: Operator::Eq | Operator::IsNotDistinctFrom, right }) => {
            Some([left, right].map(AsRef::as_ref)).filter(|_| can_move(condition))
        }
        _ => None,
    }
}

/// Each has an expression of the left side, and one of the right that the join equates with it.
fn equalities(join: &Join) -> Vec<[Expr; 2]> {
    let is_in_order = |[left, right]: &[&Expr; 2]| reads_only(left, &join.left) && reads_only(right, &join.right);
    let in_filter = join.filter.iter().flat_map(split_conjunction).filter_map(equated);
    let in_filter = in_filter.filter_map(|[one, other]| [[one, other], [other, one]].into_iter().find(is_in_order));
    join.on.iter().map(|(left, right)| [left, right]).chain(in_filter).map(|pair| pair.map(Expr::clone)).collect()
}

/// The operand of `expr`, if no two of its values give the same result.
fn recoverable_operand<'e>(expr: &'e Expr, schema: &DFSchema) -> Option<&'e Expr> {
    let result = expr.get_type(schema).ok()?;
    match expr {
        Expr::Cast(cast) => {
            let operand = cast.expr.get_type(schema).ok()?;
            let keeps_integers = result.is_integer() || matches!(result, DataType::Decimal128(_, 0..));
            let is_text = result.is_string() && (operand.is_string() || operand.is_integer());
            (is_text || (operand.is_integer() && keeps_integers)).then_some(&cast.expr)
        }
        Expr::BinaryExpr(BinaryExpr { left, op: Operator::Plus | Operator::Minus, right }) if result.is_integer() => {
            constant(right).filter(|value| !value.is_null()).map(|_| left.as_ref())
        }
        _ => None,
    }
}
