//! Plans the keys, order and kept columns of an operator that has one multiset for each key.

use std::sync::Arc;

use arrow::compute::SortOptions;
use arrow::datatypes::{DataType, Field};
use datafusion::logical_expr::{Expr, ExprSchemable, LogicalPlan, SortExpr};
use tranche_common::StateSignature;

use super::codec::{Mark, RowCodec};
use super::keyed::SetsSpec;
use crate::error::SqlResult;
use crate::meaning::type_name;
use crate::operators::interface::{KeyedLayout, Leading, Port};
use crate::operators::shared::grouping::InputColumns;
use crate::sql::trace::Scope;

const COPIES: &[Leading] = &[Leading::Number("copies")];

/// The input has the keys, the columns of the order, and then whatever is added.
pub(crate) struct SortedRows<'a> {
    pub columns: InputColumns<'a>,
    input: &'a LogicalPlan,
    scope: Scope<'a>,
    order: Vec<SortOptions>,
}

/// The key of rows that are spread by [`Buckets`](super::Buckets).
pub(crate) fn bucket_key() -> Field {
    Field::new("bucket BIGINT", DataType::Int64, true)
}

impl<'a> SortedRows<'a> {
    pub fn new(input: &'a Arc<LogicalPlan>, keys: &'a [Expr], order: &[SortExpr]) -> SqlResult<Self> {
        let scope = Scope::over([input.as_ref()])?;
        let mut columns =
            InputColumns::new(input, None, keys.iter().map(|key| Ok((name_of(key, &scope, input)?, key))))?;
        let mut options = Vec::new();
        for sort in order {
            // A column that is there already cannot change the order.
            if columns.exprs().len() == columns.place_for(sort.expr.clone()) {
                options.push(SortOptions { descending: !sort.asc, nulls_first: sort.nulls_first });
            }
        }
        Ok(Self { columns, input, scope, order: options })
    }

    /// Gives the plan of the input, its port, the sets, and their signature. With `has_buckets` there are no keys.
    pub fn finish(
        self,
        operator: &str,
        mark: Mark,
        has_buckets: bool,
    ) -> SqlResult<(LogicalPlan, Port, Arc<SetsSpec>, StateSignature)> {
        let Self { columns, input, scope, order } = self;
        let field = |expr: &Expr| Ok(Field::new(name_of(expr, &scope, input)?, expr.get_type(input.schema())?, true));
        let values = columns.exprs()[columns.keys().len()..].iter().map(field).collect::<SqlResult<Vec<_>>>()?;
        let keys = if has_buckets { vec![bucket_key()] } else { columns.key_fields() };
        let names = |fields: &[Field]| Vec::from_iter(fields.iter().map(|field| field.name().clone()));
        let sorted = values.iter().zip(&order).map(|(value, options)| {
            let nulls = if options.nulls_first { "FIRST" } else { "LAST" };
            format!("{}{} NULLS {nulls}", value.name(), if options.descending { " DESC" } else { "" })
        });
        let window = (!order.is_empty()).then(|| format!("in the order of {}", Vec::from_iter(sorted).join(", ")));
        let signature =
            StateSignature { operator: operator.to_owned(), window, keys: names(&keys), values: names(&values) };

        let (plan, input) = columns.project()?;
        let codec = RowCodec::new(values.iter().map(Field::data_type), &order, mark)?;
        let log = KeyedLayout::new(COPIES, &keys, values.into_iter());
        let port = Port { input: input.weighted(), parcel: log.clone() };
        Ok((plan, port, Arc::new(SetsSpec { keys, logs: vec![log], codecs: vec![codec] }), signature))
    }
}

fn name_of(expr: &Expr, scope: &Scope, input: &LogicalPlan) -> SqlResult<String> {
    Ok(format!("{} {}", scope.trace(expr)?.meaning.text()?, type_name(&expr.get_type(input.schema())?)))
}
