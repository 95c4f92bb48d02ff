//! What a call of an aggregate says beside its arguments.

use std::sync::Arc;

use arrow::datatypes::DataType;
use datafusion::common::internal_err;
use datafusion::logical_expr::expr::{AggregateFunction, NullTreatment, WindowFunction, WindowFunctionParams};
use datafusion::logical_expr::function::AccumulatorArgs;
use datafusion::logical_expr::{
    Accumulator, AggregateUDF, AggregateUDFImpl, Expr, Signature, SortExpr, Volatility, WindowFunctionDefinition,
};

use super::CARRIER;
use crate::SqlResult;

#[derive(Clone, Default)]
pub(crate) struct Clauses {
    pub is_distinct: bool,
    pub filter: Option<Expr>,
    /// Also that of WITHIN GROUP.
    pub order_by: Vec<SortExpr>,
    pub ignores_nulls: bool,
    pub over: Option<WindowFunctionParams>,
}

impl Clauses {
    /// The arguments of a call, out of its carrier if it has one.
    pub(super) fn split(arguments: &[Expr]) -> (Vec<Expr>, Self) {
        let of = |is_distinct, filter: &Option<Box<Expr>>, nulls: Option<NullTreatment>| Self {
            is_distinct,
            filter: filter.as_deref().cloned(),
            ignores_nulls: nulls == Some(NullTreatment::IgnoreNulls),
            ..Self::default()
        };
        match arguments {
            [Expr::AggregateFunction(AggregateFunction { func, params })] if func.name() == CARRIER => {
                let clauses = of(params.distinct, &params.filter, params.null_treatment);
                (params.args.clone(), Self { order_by: params.order_by.clone(), ..clauses })
            }
            [Expr::WindowFunction(call)] if call.fun.name() == CARRIER => {
                let clauses = of(call.params.distinct, &call.params.filter, call.params.null_treatment);
                (call.params.args.clone(), Self { over: Some(call.params.clone()), ..clauses })
            }
            _ => (arguments.to_vec(), Self::default()),
        }
    }

    /// These clauses, for only the rows where `condition` holds too.
    pub fn only(&self, condition: Expr) -> Self {
        Self { filter: self.filter.iter().cloned().chain([condition]).reduce(Expr::and), ..self.clone() }
    }

    pub fn call(&self, function: Arc<AggregateUDF>, arguments: Vec<Expr>) -> Expr {
        self.call_over(function.clone().into(), arguments.clone(), None).unwrap_or_else(|| {
            let (filter, order_by) = (self.filter.clone().map(Box::new), self.order_by.clone());
            Expr::AggregateFunction(AggregateFunction::new_udf(
                function,
                arguments,
                self.is_distinct,
                filter,
                order_by,
                None,
            ))
        })
    }

    /// Absent unless the call has OVER.
    pub fn call_over(
        &self,
        fun: WindowFunctionDefinition,
        args: Vec<Expr>,
        nulls: Option<NullTreatment>,
    ) -> Option<Expr> {
        let (filter, distinct) = (self.filter.clone().map(Box::new), self.is_distinct);
        let params = WindowFunctionParams { args, filter, distinct, null_treatment: nulls, ..self.over.clone()? };
        Some(WindowFunction { fun, params }.into())
    }
}

pub(super) fn carrier() -> Arc<AggregateUDF> {
    Arc::new(Carrier(Signature::variadic_any(Volatility::Immutable)).into())
}

#[derive(Debug, PartialEq, Eq, Hash)]
struct Carrier(Signature);

impl AggregateUDFImpl for Carrier {
    fn name(&self) -> &str {
        CARRIER
    }

    fn signature(&self) -> &Signature {
        &self.0
    }

    fn return_type(&self, _: &[DataType]) -> SqlResult<DataType> {
        Ok(DataType::Null)
    }

    fn accumulator(&self, _: AccumulatorArgs) -> SqlResult<Box<dyn Accumulator>> {
        internal_err!("{CARRIER} was left in the plan")
    }

    fn supports_null_handling_clause(&self) -> bool {
        true
    }
}
