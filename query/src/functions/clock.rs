//! `now()`, `current_date` and `current_time`, read from the batch's clock. DataFusion's own are fixed at planning.

use std::hash::{Hash, Hasher};
use std::sync::Arc;
use std::sync::atomic::{AtomicI64, Ordering};

use arrow::datatypes::{DataType, Field, FieldRef};
use datafusion::common::ScalarValue;
use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode};
use datafusion::logical_expr::{
    ColumnarValue, Expr, LogicalPlan, ReturnFieldArgs, ScalarFunctionArgs, ScalarUDF, ScalarUDFImpl, Signature,
    Volatility,
};
use tranche_common::Timestamp;

use crate::error::SqlResult;

const DAY: i64 = 86_400_000_000;

/// The batch time of one runner. Runners share a plan, but may be in different batches.
#[derive(Clone, Debug, Default)]
pub(crate) struct Clock(Arc<AtomicI64>);

impl Clock {
    pub fn set(&self, time: Timestamp) {
        self.0.store(time.0, Ordering::Relaxed);
    }

    /// A copy of `plan` whose time functions read this clock.
    pub fn bind(&self, plan: &LogicalPlan) -> SqlResult<LogicalPlan> {
        let bind_call = |expr: Expr| {
            Ok(match reading(&expr) {
                Some(reading) => Transformed::yes(BatchTime::udf(reading, self.clone()).call(Vec::new())),
                None => Transformed::no(expr),
            })
        };
        plan.clone()
            .transform_up_with_subqueries(|node| node.map_expressions(|expr| expr.transform_up(bind_call)))
            .data()
    }
}

impl PartialEq for Clock {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }
}

impl Eq for Clock {}

impl Hash for Clock {
    fn hash<H: Hasher>(&self, hasher: &mut H) {
        Arc::as_ptr(&self.0).hash(hasher);
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum ClockReading {
    Now,
    Date,
    Time,
}

/// What `expr` reads from the clock, if it is a call of a time function.
pub(crate) fn reading(expr: &Expr) -> Option<ClockReading> {
    let Expr::ScalarFunction(call) = expr else { return None };
    call.func.inner().downcast_ref::<BatchTime>().map(|function| function.reading)
}

pub(super) fn functions() -> impl Iterator<Item = ScalarUDF> {
    [ClockReading::Now, ClockReading::Date, ClockReading::Time]
        .into_iter()
        .map(|reading| BatchTime::udf(reading, Clock::default()))
}

#[derive(Debug, PartialEq, Eq, Hash)]
struct BatchTime {
    reading: ClockReading,
    clock: Clock,
    aliases: Vec<String>,
    signature: Signature,
}

impl BatchTime {
    fn udf(reading: ClockReading, clock: Clock) -> ScalarUDF {
        let aliases = match reading {
            ClockReading::Now => vec!["current_timestamp".to_owned()],
            ClockReading::Date => vec!["today".to_owned()],
            ClockReading::Time => Vec::new(),
        };
        // Only a volatile function is safe from being folded into a constant.
        Self { reading, clock, aliases, signature: Signature::nullary(Volatility::Volatile) }.into()
    }

    fn value(&self) -> ScalarValue {
        let now = self.clock.0.load(Ordering::Relaxed);
        match self.reading {
            ClockReading::Now => ScalarValue::TimestampMicrosecond(Some(now), Some("UTC".into())),
            ClockReading::Date => ScalarValue::Date32(Some(now.div_euclid(DAY) as i32)),
            ClockReading::Time => ScalarValue::Time64Microsecond(Some(now.rem_euclid(DAY))),
        }
    }
}

impl ScalarUDFImpl for BatchTime {
    fn name(&self) -> &str {
        match self.reading {
            ClockReading::Now => "now",
            ClockReading::Date => "current_date",
            ClockReading::Time => "current_time",
        }
    }

    fn aliases(&self) -> &[String] {
        &self.aliases
    }

    fn signature(&self) -> &Signature {
        &self.signature
    }

    fn return_type(&self, _: &[DataType]) -> SqlResult<DataType> {
        Ok(self.value().data_type())
    }

    fn return_field_from_args(&self, _: ReturnFieldArgs) -> SqlResult<FieldRef> {
        Ok(Arc::new(Field::new(self.name(), self.value().data_type(), false)))
    }

    fn invoke_with_args(&self, _: ScalarFunctionArgs) -> SqlResult<ColumnarValue> {
        Ok(ColumnarValue::Scalar(self.value()))
    }
}
