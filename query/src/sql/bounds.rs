//! The calls that stand for `window_start` and `window_end` in a plan. Users cannot name them.

use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, ListArray, TimestampMicrosecondArray};
use arrow::buffer::OffsetBuffer;
use arrow::datatypes::{DataType, Field, TimestampMicrosecondType};
use datafusion::logical_expr::{
    ColumnarValue, Expr, ScalarFunctionArgs, ScalarUDF, ScalarUDFImpl, Signature, Volatility,
};

use super::window_call::Window;
use crate::batch::{conform, timestamp_type};
use crate::error::SqlResult;
use crate::window::FixedWindow;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Edge {
    Start,
    End,
}

impl Edge {
    pub const BOTH: [Self; 2] = [Self::Start, Self::End];

    pub fn column(self) -> &'static str {
        match self {
            Self::Start => "window_start",
            Self::End => "window_end",
        }
    }
}

/// One edge of a window. Its first argument is the time; a row of an expanded `hop` has its window's start second.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct BoundCall {
    pub window: Window,
    pub edge: Edge,
    /// The call gives the time unchanged, and the aggregate above works out the windows. Nothing else may read the
    /// call.
    pub is_deferred: bool,
    signature: Signature,
}

impl BoundCall {
    pub fn expr(window: Window, edge: Edge, is_deferred: bool, arguments: Vec<Expr>) -> Expr {
        let signature = Signature::variadic_any(Volatility::Immutable);
        ScalarUDF::from(Self { window, edge, is_deferred, signature }).call(arguments)
    }

    /// The call and its time, if `expr` is one.
    pub fn of(expr: &Expr) -> Option<(&Self, &Expr)> {
        let Expr::ScalarFunction(call) = expr else { return None };
        Some((call.func.inner().downcast_ref()?, call.args.first()?))
    }
}

impl ScalarUDFImpl for BoundCall {
    fn name(&self) -> &str {
        self.edge.column()
    }

    fn signature(&self) -> &Signature {
        &self.signature
    }

    fn return_type(&self, _: &[DataType]) -> SqlResult<DataType> {
        Ok(timestamp_type())
    }

    fn invoke_with_args(&self, call: ScalarFunctionArgs) -> SqlResult<ColumnarValue> {
        let times = last_argument(&call)?;
        let bounds = match (self.window, self.edge) {
            (Window::Fixed(window), Edge::Start) if !self.is_deferred => {
                window.map(&times, |time| window.last_start(time))
            }
            (Window::Fixed(window), Edge::End) if !self.is_deferred => {
                window.map(&times, |time| window.end(window.last_start(time)))
            }
            _ => times,
        };
        Ok(ColumnarValue::Array(Arc::new(bounds.with_data_type(timestamp_type()))))
    }
}

/// The list of the starts of the windows that hold a time.
#[derive(Debug, PartialEq, Eq, Hash)]
pub(crate) struct StartsCall {
    window: FixedWindow,
    signature: Signature,
}

impl StartsCall {
    pub fn expr(window: FixedWindow, time: Expr) -> Expr {
        ScalarUDF::from(Self { window, signature: Signature::any(1, Volatility::Immutable) }).call(vec![time])
    }
}

impl ScalarUDFImpl for StartsCall {
    fn name(&self) -> &str {
        "window_starts"
    }

    fn signature(&self) -> &Signature {
        &self.signature
    }

    fn return_type(&self, _: &[DataType]) -> SqlResult<DataType> {
        Ok(DataType::new_list(timestamp_type(), true))
    }

    fn invoke_with_args(&self, call: ScalarFunctionArgs) -> SqlResult<ColumnarValue> {
        let (times, mut starts) = (last_argument(&call)?, Vec::new());
        let offsets = OffsetBuffer::from_lengths(times.iter().map(|time| {
            let from = starts.len();
            starts.extend(time.into_iter().flat_map(|time| self.window.starts(time)));
            starts[from..].reverse();
            starts.len() - from
        }));
        let starts: ArrayRef = Arc::new(TimestampMicrosecondArray::from(starts).with_data_type(timestamp_type()));
        let item = Arc::new(Field::new_list_field(timestamp_type(), true));
        Ok(ColumnarValue::Array(Arc::new(ListArray::try_new(item, offsets, starts, None)?)))
    }
}

fn last_argument(call: &ScalarFunctionArgs) -> SqlResult<TimestampMicrosecondArray> {
    let times = call.args[call.args.len() - 1].to_array(call.number_rows)?;
    Ok(conform(times, &timestamp_type())?.as_primitive::<TimestampMicrosecondType>().clone())
}
