//! Aggregates that rows can leave, and whose results depend only on the rows that are left.
//!
//! Their partial results have signs, and merge in any order to the same bits. So the result that a group gave can be
//! computed again when it is taken back, after any restart or snapshot.
//!
//! | module | job |
//! |---|---|
//! | `totals`, `number` | `count`, `sum`, `avg` and variances, from totals with no rounding |
//! | `values` | every other aggregate, from a multiset of its operands |
//! | `adapters` | either of those as one of DataFusion's accumulators |

mod adapters;
mod number;
mod totals;
mod values;

use std::hash::{Hash, Hasher};
use std::sync::Arc;

use arrow::array::ArrayRef;
use arrow::datatypes::{DataType, Field, FieldRef, SchemaRef};
use datafusion::common::{DFSchema, internal_err};
use datafusion::functions_aggregate::all_default_aggregate_functions;
use datafusion::logical_expr::expr::AggregateFunction;
use datafusion::logical_expr::function::{AccumulatorArgs, StateFieldsArgs};
use datafusion::logical_expr::{
    Accumulator, AggregateUDF, AggregateUDFImpl, Expr, ExprSchemable, GroupsAccumulator, Signature, Volatility, ident,
};
use datafusion::physical_expr::aggregate::AggregateFunctionExpr;

use self::adapters::Adapter;
use self::totals::{Formula, Totals};
use self::values::{ValueSets, ValueSpec};
use super::accumulators::lowered;
use crate::error::SqlResult;
use crate::operators::interface::weights::WEIGHT;

/// The partial results of one aggregate, for groups that are numbered from 0.
trait SignedGroups: Send + Sync {
    fn resize(&mut self, groups: usize);

    fn add(&mut self, operands: &[ArrayRef], weights: &[i64], groups: &[usize]) -> SqlResult<()>;

    fn merge(&mut self, states: &[ArrayRef], groups: &[usize]) -> SqlResult<()>;

    fn results(&self, groups: &[usize]) -> SqlResult<ArrayRef>;

    fn states(&self) -> SqlResult<Vec<ArrayRef>>;

    fn bytes(&self) -> usize;
}

#[derive(Debug)]
enum Method {
    Totals(Formula),
    Values(Arc<ValueSpec>),
}

/// Its arguments are those of the call, the keys of the call's ORDER BY, and then the weight if there is one.
#[derive(Debug)]
struct Signed {
    call: Expr,
    /// The call without DISTINCT.
    function: Arc<AggregateFunctionExpr>,
    method: Method,
    has_weights: bool,
    signature: Signature,
}

/// `call`, which is over `input`, as a signed aggregate. If it `has_weights`, `input` is weighted.
pub(crate) fn signed_call(call: Expr, input: &SchemaRef, has_weights: bool) -> SqlResult<Expr> {
    let Expr::AggregateFunction(AggregateFunction { params, .. }) = &call else {
        return internal_err!("{call} is not an aggregate");
    };
    let sort_keys = params.order_by.iter().map(|sort| sort.expr.clone());
    let operands = params.args.iter().cloned().chain(sort_keys).chain(has_weights.then(|| ident(WEIGHT))).collect();
    let (filter, function) = (params.filter.clone(), Arc::new(Signed::new(&call, input, has_weights)?.into()));
    Ok(Expr::AggregateFunction(AggregateFunction::new_udf(function, operands, false, filter, Vec::new(), None)))
}

/// A function for a frame of OVER, if totals can serve `call`.
pub(crate) fn of_totals(call: &Expr, input: &SchemaRef) -> SqlResult<Option<Arc<AggregateUDF>>> {
    let signed = Signed::new(call, input, false)?;
    Ok(matches!(signed.method, Method::Totals(_)).then(|| Arc::new(signed.into())))
}

impl Signed {
    fn new(call: &Expr, input: &SchemaRef, has_weights: bool) -> SqlResult<Self> {
        let Expr::AggregateFunction(written) = call else { return internal_err!("{call} is not an aggregate") };
        let mut of_all = written.clone();
        of_all.params.distinct = false;
        let function = lowered(Expr::AggregateFunction(of_all), input)?.aggregate;
        let is_built_in = all_default_aggregate_functions().contains(&written.func);
        let name = if is_built_in { written.func.name() } else { "" };
        let schema = DFSchema::try_from(input.clone())?;
        let types =
            written.params.args.iter().map(|argument| argument.get_type(&schema)).collect::<SqlResult<Vec<_>>>()?;
        let method = match Formula::of(name, &types)
            .filter(|_| !written.params.distinct && written.params.order_by.is_empty())
        {
            Some(formula) => Method::Totals(formula),
            None => Method::Values(Arc::new(ValueSpec::new(name, &written.params, &function, &schema, has_weights)?)),
        };
        let signature = Signature::variadic_any(Volatility::Immutable);
        Ok(Self { call: call.clone(), function, method, has_weights, signature })
    }

    fn adapter(&self) -> Adapter {
        let groups: Box<dyn SignedGroups> = match &self.method {
            Method::Totals(formula) => Box::new(Totals::new(*formula, self.function.field().data_type())),
            Method::Values(spec) => Box::new(ValueSets::new(spec)),
        };
        Adapter::new(groups, self.has_weights)
    }
}

impl AggregateUDFImpl for Signed {
    fn name(&self) -> &str {
        self.function.fun().name()
    }

    fn signature(&self) -> &Signature {
        &self.signature
    }

    fn return_type(&self, _: &[DataType]) -> SqlResult<DataType> {
        Ok(self.function.field().data_type().clone())
    }

    fn state_fields(&self, call: StateFieldsArgs) -> SqlResult<Vec<FieldRef>> {
        let field = |(place, part): (usize, ArrayRef)| {
            Field::new(format!("{}[{place}]", call.name), part.data_type().clone(), true)
        };
        Ok(self.adapter().states()?.into_iter().enumerate().map(field).map(Arc::new).collect())
    }

    fn accumulator(&self, _: AccumulatorArgs) -> SqlResult<Box<dyn Accumulator>> {
        Ok(Box::new(self.adapter().for_one_group()))
    }

    fn groups_accumulator_supported(&self, _: AccumulatorArgs) -> bool {
        true
    }

    fn create_groups_accumulator(&self, _: AccumulatorArgs) -> SqlResult<Box<dyn GroupsAccumulator>> {
        Ok(Box::new(self.adapter()))
    }
}

impl PartialEq for Signed {
    fn eq(&self, other: &Self) -> bool {
        (&self.call, self.has_weights) == (&other.call, other.has_weights)
    }
}

impl Eq for Signed {}

impl Hash for Signed {
    fn hash<H: Hasher>(&self, hasher: &mut H) {
        self.call.hash(hasher);
    }
}
