//! Which columns of a leaf the rest of a query reads. State holds only those, so the optimizer has no say in it.

use std::collections::BTreeSet;

use arrow::datatypes::DataType;
use datafusion::common::JoinType;
use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::logical_expr::{Distinct, Expr, LogicalPlan};

use super::flow::{any_expr, any_node, is_subquery};
use super::leaf::{Leaf, LeafInput};

type Columns = BTreeSet<usize>;

pub(crate) fn columns_used(plan: &LogicalPlan, leaf: &LeafInput) -> Columns {
    let mut used = Columns::new();
    visit(plan, &every_column(plan), leaf, &mut used);
    used
}

/// The columns of `plan` that `exprs` read.
pub(crate) fn columns_read<'e>(exprs: impl IntoIterator<Item = &'e Expr>, plan: &LogicalPlan) -> Columns {
    let columns = exprs.into_iter().flat_map(Expr::column_refs);
    columns.filter_map(|column| plan.schema().maybe_index_of_column(column)).collect()
}

/// Where the columns of each input of a join begin in its output, if they are there.
pub(crate) fn first_columns(kind: JoinType, left: &LogicalPlan) -> [Option<usize>; 2] {
    match kind {
        JoinType::LeftSemi | JoinType::LeftAnti | JoinType::LeftMark => [Some(0), None],
        JoinType::RightSemi | JoinType::RightAnti | JoinType::RightMark => [None, Some(0)],
        JoinType::Inner | JoinType::Left | JoinType::Right | JoinType::Full => {
            [Some(0), Some(left.schema().fields().len())]
        }
    }
}

fn every_column(plan: &LogicalPlan) -> Columns {
    (0..plan.schema().fields().len()).collect()
}

fn visit(node: &LogicalPlan, wanted: &Columns, leaf: &LeafInput, used: &mut Columns) {
    if Leaf::of(node).is_some_and(|scanned| scanned.input == *leaf) {
        used.extend(wanted);
    }
    let _ = node.apply_subqueries(|subquery| {
        visit(subquery, &every_column(subquery), leaf, used);
        Ok(TreeNodeRecursion::Continue)
    });
    for (place, input) in node.inputs().into_iter().enumerate() {
        let read = wanted_of_input(node, wanted, place, input).unwrap_or_else(|| every_column(input));
        visit(input, &read, leaf, used);
    }
}

/// Absent if any column may be read.
fn wanted_of_input(node: &LogicalPlan, wanted: &Columns, place: usize, input: &LogicalPlan) -> Option<Columns> {
    let reads_outer_row = |node: &LogicalPlan| any_expr(node, |expr| matches!(expr, Expr::OuterReferenceColumn(..)));
    if (any_expr(node, is_subquery) || matches!(node, LogicalPlan::Join(_))) && any_node(node, reads_outer_row) {
        return None;
    }
    let first_passed = match node {
        LogicalPlan::Projection(node) => return Some(columns_read(wanted.iter().map(|&at| &node.expr[at]), input)),
        LogicalPlan::Aggregate(_) => None,
        // Keys expire by any event time that the input has, even inside a struct.
        LogicalPlan::Distinct(Distinct::On(_)) => {
            let fields = input.schema().fields();
            let may_be_a_time =
                |&at: &usize| matches!(fields[at].data_type(), DataType::Timestamp(..) | DataType::Struct(_));
            return Some(
                columns_read(&node.expressions(), input)
                    .into_iter()
                    .chain((0..fields.len()).filter(may_be_a_time))
                    .collect(),
            );
        }
        LogicalPlan::Join(join) => first_columns(join.join_type, &join.left)[place],
        LogicalPlan::AsOfJoin(join) => first_columns(JoinType::Left, &join.left)[place],
        LogicalPlan::Filter(_)
        | LogicalPlan::SubqueryAlias(_)
        | LogicalPlan::Sort(_)
        | LogicalPlan::Limit(_)
        | LogicalPlan::Union(_)
        | LogicalPlan::Window(_) => Some(0),
        _ => return None,
    };
    let mut read = columns_read(&node.expressions(), input);
    let passed = wanted.iter().filter_map(|column| column.checked_sub(first_passed?));
    read.extend(passed.filter(|&column| column < input.schema().fields().len()));
    Some(read)
}
