//! Finds the keys of state that 0.1.0 computed otherwise. In that release `price * 1.1` was 3.3000000000000003 where
//! the exact one is 3.3, so an exact key would start a second group beside the stored one.

use arrow::datatypes::DataType;
use datafusion::logical_expr::{Distinct, Expr, ExprSchemable, LogicalPlan};

use super::facts::{self, Fact, InputFacts};
use super::flow::{any_node, flows};
use crate::exprs::operands;
use crate::functions::exact;

/// Marks a value that owes something to exact arithmetic.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Recomputed {
    /// Only to the digits of a literal.
    Constant,
    Rows,
}

impl Fact for Recomputed {
    fn derive(expr: &Expr, inputs: &InputFacts<Self>) -> Option<Self> {
        if exact::is_call(expr) {
            return Some(if expr.any_column_refs() { Self::Rows } else { Self::Constant });
        }
        let most = operands(expr).into_iter().filter_map(|operand| inputs.fact(operand)).max()?;
        // `price > 10.5` has the same two values as ever.
        (most == Self::Rows || expr.get_type(&inputs.schema).ok() != Some(DataType::Boolean)).then_some(most)
    }

    fn unite(one: Option<Self>, other: Option<Self>) -> Option<Self> {
        one.max(other)
    }
}

/// `plan` has been made exact. The values of a DISTINCT aggregate are keys too.
pub(crate) fn differ(plan: &LogicalPlan) -> bool {
    let keeps_values = |call: &&Expr| {
        matches!((*call).clone().unalias_nested().data,
            Expr::AggregateFunction(call) if call.params.distinct || call.func.name() == "approx_distinct")
    };
    any_node(plan, |node| {
        let keys: Vec<&Expr> = match node {
            LogicalPlan::Aggregate(node) => {
                node.group_expr.iter().chain(node.aggr_expr.iter().filter(keeps_values)).collect()
            }
            LogicalPlan::Distinct(Distinct::On(node)) => node.on_expr.iter().collect(),
            LogicalPlan::Distinct(Distinct::All(input)) => {
                return flows(node) && facts::columns::<Recomputed>(input).iter().any(Option::is_some);
            }
            _ => return false,
        };
        let inputs = InputFacts::<Recomputed>::of(node);
        flows(node) && keys.into_iter().any(|key| inputs.fact(key).is_some())
    })
}
