//! An aggregate that is computed afresh for each frame.

use std::hash::{Hash, Hasher};
use std::sync::Arc;

use arrow::array::ArrayRef;
use arrow::compute::concat;
use arrow::datatypes::{DataType, SchemaRef};
use datafusion::common::{ScalarValue, internal_err};
use datafusion::logical_expr::function::AccumulatorArgs;
use datafusion::logical_expr::{Accumulator, AggregateUDF, AggregateUDFImpl, Expr, Signature, Volatility};
use datafusion::physical_expr::aggregate::AggregateFunctionExpr;

use crate::error::SqlResult;
use crate::operators::shared::accumulators::lowered;

/// `call` is an aggregate over `input`.
pub(super) fn refolded(call: Expr, input: &SchemaRef) -> SqlResult<Arc<AggregateUDF>> {
    let (function, signature) =
        (lowered(call.clone(), input)?.aggregate, Signature::variadic_any(Volatility::Immutable));
    Ok(Arc::new(Refolded { call, function, signature }.into()))
}

#[derive(Debug)]
struct Refolded {
    call: Expr,
    function: Arc<AggregateFunctionExpr>,
    signature: Signature,
}

#[derive(Debug)]
struct Frame {
    function: Arc<AggregateFunctionExpr>,
    /// The arguments of its rows. None before the first.
    rows: Vec<ArrayRef>,
}

impl AggregateUDFImpl for Refolded {
    fn name(&self) -> &str {
        self.function.fun().name()
    }

    fn signature(&self) -> &Signature {
        &self.signature
    }

    fn return_type(&self, _: &[DataType]) -> SqlResult<DataType> {
        Ok(self.function.field().data_type().clone())
    }

    fn default_value(&self, result: &DataType) -> SqlResult<ScalarValue> {
        self.function.default_value(result)
    }

    fn accumulator(&self, _: AccumulatorArgs) -> SqlResult<Box<dyn Accumulator>> {
        Ok(Box::new(Frame { function: self.function.clone(), rows: Vec::new() }))
    }
}

impl Accumulator for Frame {
    fn update_batch(&mut self, values: &[ArrayRef]) -> SqlResult<()> {
        let joined = self.rows.iter().zip(values).map(|(old, new)| concat(&[old, new]));
        self.rows = if self.rows.is_empty() { values.to_vec() } else { joined.collect::<Result<_, _>>()? };
        Ok(())
    }

    fn retract_batch(&mut self, values: &[ArrayRef]) -> SqlResult<()> {
        self.rows
            .iter_mut()
            .zip(values)
            .for_each(|(all, oldest)| *all = all.slice(oldest.len(), all.len() - oldest.len()));
        Ok(())
    }

    fn supports_retract_batch(&self) -> bool {
        true
    }

    fn evaluate(&mut self) -> SqlResult<ScalarValue> {
        let mut all = self.function.create_accumulator()?;
        if self.rows.first().is_some_and(|first| !first.is_empty()) {
            all.update_batch(&self.rows)?;
        }
        all.evaluate()
    }

    fn size(&self) -> usize {
        size_of::<Self>()
    }

    fn state(&mut self) -> SqlResult<Vec<ScalarValue>> {
        internal_err!("a frame has no partial result")
    }

    fn merge_batch(&mut self, _: &[ArrayRef]) -> SqlResult<()> {
        internal_err!("a frame has no partial result")
    }
}

impl PartialEq for Refolded {
    fn eq(&self, other: &Self) -> bool {
        self.call == other.call
    }
}

impl Eq for Refolded {}

impl Hash for Refolded {
    fn hash<H: Hasher>(&self, hasher: &mut H) {
        self.call.hash(hasher);
    }
}
