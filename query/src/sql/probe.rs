//! Finds the mistakes that would fail every row, such as a bad pattern or an unknown unit, by trying each call.
//!
//! A call is run alone, with its constants and with a few sample values for its other operands. A sample may be unfit,
//! as `11` is for a date, but then the failure names it. So the query is at fault if all samples fail in the same
//! words.

use std::collections::BTreeSet;
use std::sync::Arc;

use arrow::array::timezone::Tz;
use arrow::array::{
    Array, ArrayRef, AsArray, Int32Array, ListArray, MapArray, RecordBatch, RecordBatchOptions, StringArray,
    StructArray, new_null_array,
};
use arrow::buffer::OffsetBuffer;
use arrow::datatypes::{DataType, Field, Schema};
use datafusion::common::tree_node::{TreeNode, TreeNodeRecursion};
use datafusion::common::{DFSchema, ScalarValue};
use datafusion::error::DataFusionError;
use datafusion::execution::SessionState;
use datafusion::functions::datetime::expr_fn::to_char;
use datafusion::logical_expr::physical_planning_context::PhysicalPlanningContext;
use datafusion::logical_expr::{Expr, ExprSchemable, LogicalPlan, ident, lit};
use datafusion::physical_expr::create_physical_expr;

use super::facts::{Fact, InputFacts};
use super::patterns;
use crate::Functions;
use crate::batch::conform;
use crate::error::{SqlResult, cause, fail_alike, refusal};
use crate::exprs::{literal_text, operands, with_operands};
use crate::functions::{checked, exact, growing};

/// 2001-11-23 12:34:56
const SOME_SECOND: i64 = 1_006_518_896;

/// Looks at a plan as it was written, before a call on constants can be folded away.
pub(crate) fn check_written(plan: &LogicalPlan) -> SqlResult<()> {
    each_expr(plan, |expr, inputs| {
        expr.apply(|part| patterns::check(part, &inputs.schema).map(|()| TreeNodeRecursion::Continue)).map(drop)
    })
}

/// Tries the calls of an optimized plan, whose constants are literals unless they fail.
pub(crate) fn try_calls(plan: &LogicalPlan, session: &SessionState, registered: &Functions) -> SqlResult<()> {
    each_expr(plan, |expr, inputs| Probe { session, registered, inputs }.visit(expr, false))
}

fn each_expr(plan: &LogicalPlan, check: impl Fn(&Expr, &InputFacts<Constant>) -> SqlResult<()>) -> SqlResult<()> {
    let check_node = |node: &LogicalPlan| {
        let inputs = InputFacts::of(node);
        node.apply_expressions(|expr| check(expr, &inputs).map(|()| TreeNodeRecursion::Continue))
    };
    plan.apply_with_subqueries(check_node).map(drop)
}

/// The value of a column that was selected as a literal, as the settings in a WITH often are.
#[derive(Clone, PartialEq)]
struct Constant(Arc<Expr>);

impl Fact for Constant {
    fn derive(expr: &Expr, inputs: &InputFacts<Self>) -> Option<Self> {
        let value = match expr {
            Expr::Cast(cast) => inputs.fact(&cast.expr)?.0.as_literal()?.cast_to(cast.field.data_type()).ok()?,
            other => other.as_literal()?.clone(),
        };
        Some(Self(Arc::new(lit(value))))
    }

    fn unite(one: Option<Self>, other: Option<Self>) -> Option<Self> {
        one.filter(|one| Some(one) == other.as_ref())
    }
}

struct Probe<'a> {
    session: &'a SessionState,
    registered: &'a Functions,
    inputs: &'a InputFacts<Constant>,
}

impl Probe<'_> {
    fn visit(&self, expr: &Expr, is_in_case: bool) -> SqlResult<()> {
        let is_case = matches!(expr, Expr::Case(_));
        operands(expr).into_iter().try_for_each(|operand| self.visit(operand, is_in_case || is_case))?;
        // A condition may keep a named constant from the call, as it often keeps a zero from a division.
        let is_call = match expr {
            Expr::BinaryExpr(binary) => !binary.op.is_numerical_operators() && !binary.op.is_logic_operator(),
            other => matches!(other, Expr::ScalarFunction(_) | Expr::SimilarTo(_)),
        };
        if is_in_case || !is_call {
            return self.try_call(expr, is_in_case);
        }
        let spelt_out = |operand: &Expr| {
            // The items of a constant array have its fact, and another type.
            let type_of = |expr: &Expr| expr.get_type(&self.inputs.schema).ok();
            let is_alike =
                |value: &Constant| type_of(&value.0).is_none_or(|of| !of.is_list() || Some(of) == type_of(operand));
            self.inputs.fact(operand).filter(is_alike).map_or(operand.clone(), |value| (*value.0).clone())
        };
        self.try_call(&with_operands(expr, operands(expr).into_iter().map(spelt_out))?, false)
    }

    fn try_call(&self, expr: &Expr, is_in_case: bool) -> SqlResult<()> {
        let operands = operands(expr);
        let is_constant = operands.iter().all(|operand| operand.as_literal().is_some());
        match expr {
            // `ELSE 1 / 0` is how SQL rejects a row on purpose.
            _ if is_in_case && is_constant && checked::is_division(expr) => return Ok(()),
            // Its operands would all get the same sample, which makes a zero of `a - b`.
            _ if exact::is_call(expr) && !is_constant => return Ok(()),
            Expr::BinaryExpr(_) | Expr::Cast(_) | Expr::TryCast(_) | Expr::Like(_) | Expr::SimilarTo(_) => {}
            // A program's own function may have effects, and may fail in the same words on all that it does not know.
            Expr::ScalarFunction(call) if self.registered.scalar.iter().any(|own| own.name() == call.name()) => {
                return Ok(());
            }
            // Failing is what they are for.
            Expr::ScalarFunction(call) if ["spark.raise_error", "spark.assert_true"].contains(&call.name()) => {
                return Ok(());
            }
            Expr::ScalarFunction(call) if !growing::may_try(call)? => return Ok(()),
            Expr::ScalarFunction(_) => patterns::check(expr, &self.inputs.schema)?,
            _ => return Ok(()),
        }
        if let Ok(DataType::Timestamp(_, Some(zone))) = expr.get_type(&self.inputs.schema) {
            zone.parse::<Tz>().map_err(|error| mistake(expr, &cause(&error.into())))?;
        }
        let failure = match patterns::for_parsing(expr) {
            patterns @ [_, ..] if !is_constant && patterns.iter().all(|pattern| literal_text(pattern).is_some()) => {
                self.failure_of_patterns(expr)
            }
            _ => self.failure_of_samples(expr, &operands),
        };
        failure.map_or(Ok(()), |failure| Err(mistake(expr, &failure)))
    }

    fn failure_of_samples(&self, call: &Expr, operands: &[&Expr]) -> Option<String> {
        // Some functions want lists of one length.
        let lengths = operands.iter().filter_map(|operand| match operand.as_literal()? {
            ScalarValue::List(list) => Some(list.values().len()),
            _ => None,
        });
        // With no constant to blame, only the types can be wrong, and then nulls fail too.
        let nulls = operands.iter().all(|operand| operand.as_literal().is_none()).then_some(None);
        let mut failures = Vec::new();
        for size in nulls.into_iter().chain(lengths.chain([1, 0, 2]).map(Some)) {
            let (mut columns, mut stand_ins) = (Vec::new(), Vec::new());
            for (place, &operand) in operands.iter().enumerate() {
                if operand.as_literal().is_some() {
                    stand_ins.push(operand.clone());
                    continue;
                }
                let data_type = operand.get_type(&self.inputs.schema).ok()?;
                let values = match size {
                    Some(size) => samples(&data_type, size, size..size + 1)?,
                    None => new_null_array(&data_type, 1),
                };
                columns.push((format!("sample {place}"), values));
                stand_ins.push(ident(format!("sample {place}")));
            }
            failures.push(self.run(&with_operands(call, stand_ins).ok()?, columns).err()?);
        }
        failures.iter().all(|failure| fail_alike(failure, &failures[0])).then(|| cause(&failures[0]))
    }

    /// A pattern that cannot read the text that it writes can read none.
    fn failure_of_patterns(&self, call: &Expr) -> Option<String> {
        let mut failures = BTreeSet::new();
        for pattern in patterns::for_parsing(call) {
            let pattern = literal_text(pattern)?;
            // These fields read other text than they write.
            if ["%Z", "%#z", "%::"].iter().any(|field| pattern.contains(field)) {
                return None;
            }
            let time = lit(ScalarValue::TimestampNanosecond(Some(SOME_SECOND * 1_000_000_000), Some("+00:00".into())));
            let Ok(text) = self.run(&to_char(time, lit(pattern)), Vec::new()) else {
                failures.insert(format!("the date pattern '{pattern}' has a field that strftime does not know"));
                continue;
            };
            let text = lit(text.as_string_opt::<i32>()?.value(0));
            self.run(&with_operands(call, [text]).ok()?, Vec::new()).err()?;
            failures.insert(format!("the date pattern '{pattern}' does not have all the fields that are needed"));
        }
        failures.pop_first()
    }

    fn run(&self, expr: &Expr, columns: Vec<(String, ArrayRef)>) -> SqlResult<ArrayRef> {
        let fields = columns.iter().map(|(name, values)| Field::new(name, values.data_type().clone(), true));
        let schema = Arc::new(Schema::new(fields.collect::<Vec<_>>()));
        let (props, context) = (self.session.execution_props(), PhysicalPlanningContext::default());
        let compiled = create_physical_expr(expr, &DFSchema::try_from(schema.clone())?, props, &context)?;
        let columns = columns.into_iter().map(|(_, values)| values).collect();
        let row =
            RecordBatch::try_new_with_options(schema, columns, &RecordBatchOptions::new().with_row_count(Some(1)))?;
        compiled.evaluate(&row)?.into_array(1)
    }
}

/// A value for each of `numbers`: that number, or text of that length. A list or a map has `items` items.
fn samples(data_type: &DataType, items: usize, numbers: std::ops::Range<usize>) -> Option<ArrayRef> {
    let offsets = || OffsetBuffer::from_lengths(std::iter::repeat_n(items, numbers.len()));
    let items_of = |item: &Field| samples(item.data_type(), items.min(2), 0..items * numbers.len());
    let texts = |text: fn(usize) -> String| Arc::new(StringArray::from_iter_values(numbers.clone().map(text)));
    let values: ArrayRef = match data_type {
        DataType::List(item) => Arc::new(ListArray::try_new(item.clone(), offsets(), items_of(item)?, None).ok()?),
        DataType::Map(entry, is_sorted) => {
            let entries = items_of(entry)?.as_struct().clone();
            Arc::new(MapArray::try_new(entry.clone(), offsets(), entries, None, *is_sorted).ok()?)
        }
        DataType::Struct(members) => {
            let values = members.iter().map(|member| samples(member.data_type(), items, numbers.clone()));
            Arc::new(StructArray::try_new(members.clone(), values.collect::<Option<_>>()?, None).ok()?)
        }
        DataType::Interval(_) => texts(|days| format!("{days} days")),
        _ if data_type.is_string() || data_type.is_binary() => texts(|length| "1".repeat(length)),
        _ => {
            let integers = Arc::new(Int32Array::from_iter_values(numbers.clone().map(|number| number as i32)));
            conform(integers, if data_type.primitive_width() == Some(8) { &DataType::Int64 } else { &DataType::Int32 })
                .ok()?
        }
    };
    conform(values, data_type).ok()
}

fn mistake(call: &Expr, failure: &str) -> DataFusionError {
    let operands = operands(call);
    let blamed = operands.iter().filter_map(|operand| literal_text(operand)).find(|text| failure.contains(text));
    let (near, subject) = match call {
        Expr::ScalarFunction(call) if call.name() == "timezone" => ("zone".to_owned(), "AT TIME ZONE".to_owned()),
        Expr::ScalarFunction(call) => {
            let name = call.name().trim_start_matches(tranche_spark::KERNEL_PREFIX).trim_start_matches('_');
            (name.to_owned(), name.to_owned())
        }
        Expr::BinaryExpr(binary) => (binary.op.to_string(), binary.op.to_string()),
        Expr::Like(_) => ("like".to_owned(), "LIKE".to_owned()),
        Expr::SimilarTo(_) => ("similar".to_owned(), "SIMILAR TO".to_owned()),
        _ => ("cast".to_owned(), "CAST".to_owned()),
    };
    refusal(
        blamed.filter(|text| text.len() > 1).unwrap_or(&near),
        format!("this use of {subject} would fail on every row: {failure}"),
        "correct its constants, or cast its other operands to types that it takes",
    )
}
