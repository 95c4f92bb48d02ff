//! The ways in which a lambda goes over an array. Each of Spark's functions with a lambda is made of one, and of kernels.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, Int32Array, ListArray, StructArray, UInt32Array, new_empty_array};
use arrow::buffer::OffsetBuffer;
use arrow::compute::{interleave, take, take_arrays};
use arrow::datatypes::{DataType, Field, FieldRef};
use datafusion::common::internal_err;
use datafusion::logical_expr::{
    ColumnarValue, HigherOrderFunctionArgs, HigherOrderReturnFieldArgs, HigherOrderSignature, HigherOrderUDF,
    HigherOrderUDFImpl, LambdaArgument, LambdaParametersProgress, ValueOrLambda, Volatility,
};
use tranche_syntax::refusal;

use super::columns::conform;
use super::types::{array_of, canonical, item_of, members_of, struct_of, type_name};
use crate::SqlResult;

/// The lambda takes an item and its index, and the array has its results.
pub(crate) const EACH: &str = "__each";
/// The array has pairs of an item and its result.
pub(crate) const EACH_BESIDE: &str = "__each_beside";
/// The lambda takes the members of an item.
pub(crate) const EACH_MEMBER: &str = "__each_member";
pub(crate) const EACH_MEMBER_BESIDE: &str = "__each_member_beside";
/// The lambda takes a total and an item, and the array has only the last total.
pub(crate) const FOLD: &str = "__fold";

pub(super) fn functions() -> impl Iterator<Item = Arc<HigherOrderUDF>> {
    [EACH, EACH_BESIDE, EACH_MEMBER, EACH_MEMBER_BESIDE, FOLD].into_iter().map(|name| {
        Arc::new(OverItems { name, signature: HigherOrderSignature::variadic_any(Volatility::Immutable) }.into())
    })
}

#[derive(Debug, PartialEq, Eq, Hash)]
struct OverItems {
    name: &'static str,
    signature: HigherOrderSignature,
}

fn nullable(of: &DataType) -> FieldRef {
    Arc::new(Field::new_list_field(of.clone(), true))
}

/// The type of the items, and that of the first total.
fn operand_types<L>(fields: &[ValueOrLambda<FieldRef, L>]) -> SqlResult<(&DataType, Option<&DataType>)> {
    let mut types = fields
        .iter()
        .filter_map(|of| if let ValueOrLambda::Value(field) = of { Some(field.data_type()) } else { None });
    let array = types.next().unwrap_or(&DataType::Null);
    let not_an_array = || {
        let reason = format!(
            "a lambda goes over an array here, and not over a value of the type {}",
            type_name(&canonical(array))
        );
        refusal("->", reason, "for a map, call map_filter, transform_keys or transform_values")
    };
    Ok((item_of(array).ok_or_else(not_an_array)?, types.next()))
}

impl OverItems {
    fn takes_members(&self) -> bool {
        [EACH_MEMBER, EACH_MEMBER_BESIDE].contains(&self.name)
    }

    fn keeps_items(&self) -> bool {
        [EACH_BESIDE, EACH_MEMBER_BESIDE].contains(&self.name)
    }

    fn each(
        &self,
        arrays: &ListArray,
        lambda: &LambdaArgument,
        result: &DataType,
    ) -> SqlResult<(Vec<usize>, ArrayRef)> {
        let lengths = lengths(arrays);
        let places =
            || (0..).zip(&lengths).flat_map(|(row, &length)| (0..length as i32).map(move |index| (row, index)));
        let rows = UInt32Array::from_iter_values(places().map(|(row, _)| row));
        if rows.is_empty() {
            return Ok((lengths, new_empty_array(result)));
        }
        let wanted = places().map(|(row, index)| (arrays.offsets()[row as usize] + index) as u32);
        let items = take(arrays.values(), &UInt32Array::from_iter_values(wanted), None)?;
        let parameters = match items.as_struct_opt().filter(|_| self.takes_members()) {
            Some(items) => items.columns().to_vec(),
            None => vec![items.clone(), Arc::new(Int32Array::from_iter_values(places().map(|(_, index)| index)))],
        };
        let mut results = apply(lambda, &parameters, &rows)?;
        if self.keeps_items() {
            results = Arc::new(StructArray::try_from(vec![("item", items), ("result", results)])?);
        }
        Ok((lengths, conform(results, result)?))
    }
}

fn lengths(arrays: &ListArray) -> Vec<usize> {
    arrays.offsets().lengths().enumerate().map(|(row, length)| if arrays.is_valid(row) { length } else { 0 }).collect()
}

/// `rows` has the row of each set of parameters.
fn apply(lambda: &LambdaArgument, parameters: &[ArrayRef], rows: &UInt32Array) -> SqlResult<ArrayRef> {
    let readers = Vec::from_iter(parameters.iter().map(|values| move || Ok(values.clone())));
    let readers = Vec::from_iter(readers.iter().map(|reader| reader as &dyn Fn() -> SqlResult<ArrayRef>));
    lambda.evaluate(&readers, |columns| Ok(take_arrays(columns, rows, None)?))?.into_array(rows.len())
}

/// Each step takes the next item of every array that has one.
fn fold(arrays: &ListArray, first: ArrayRef, lambda: &LambdaArgument) -> SqlResult<(Vec<usize>, ArrayRef)> {
    let lengths = lengths(arrays);
    // Each row's total is at a place in one of the steps' results.
    let (mut steps, mut totals) = (vec![first], Vec::from_iter((0..arrays.len()).map(|row| (0, row))));
    let mut rows = Vec::from_iter(0..arrays.len());
    for index in 0.. {
        rows.retain(|&row| lengths[row] > index);
        if rows.is_empty() {
            break;
        }
        let pick =
            |place: &dyn Fn(usize) -> usize| UInt32Array::from_iter_values(rows.iter().map(|&row| place(row) as u32));
        let so_far = take(&steps[index], &pick(&|row| totals[row].1), None)?;
        let items = take(arrays.values(), &pick(&|row| arrays.offsets()[row] as usize + index), None)?;
        steps.push(conform(apply(lambda, &[so_far, items], &pick(&|row| row))?, steps[0].data_type())?);
        rows.iter().enumerate().for_each(|(place, &row)| totals[row] = (index + 1, place));
    }
    let totals = Vec::from_iter((0..arrays.len()).filter(|&row| arrays.is_valid(row)).map(|row| totals[row]));
    let lengths = (0..arrays.len()).map(|row| arrays.is_valid(row).into()).collect();
    Ok((lengths, interleave(&Vec::from_iter(steps.iter().map(AsRef::as_ref)), &totals)?))
}

impl HigherOrderUDFImpl for OverItems {
    fn name(&self) -> &str {
        self.name
    }

    fn signature(&self) -> &HigherOrderSignature {
        &self.signature
    }

    fn lambda_parameters(
        &self,
        _: usize,
        fields: &[ValueOrLambda<FieldRef, Option<FieldRef>>],
    ) -> SqlResult<LambdaParametersProgress> {
        let parameters = match operand_types(fields)? {
            (item, Some(total)) => vec![nullable(&canonical(total)), nullable(item)],
            (item, None) if let Some(members) = members_of(item).filter(|_| self.takes_members()) => {
                members.iter().map(|member| nullable(member.data_type())).collect()
            }
            (item, None) => vec![nullable(item), nullable(&DataType::Int32)],
        };
        Ok(LambdaParametersProgress::Complete(vec![parameters]))
    }

    fn return_field_from_args(&self, call: HigherOrderReturnFieldArgs) -> SqlResult<FieldRef> {
        let Some(ValueOrLambda::Lambda(result)) = call.arg_fields.last() else {
            return internal_err!("there is no lambda");
        };
        let ((item, total), result) = (operand_types(call.arg_fields)?, canonical(result.data_type()));
        if let Some(total) = total.map(canonical).filter(|total| *total != result) {
            let (total, result) = (type_name(&total), type_name(&result));
            let reason = format!("the total begins with the type {total}, and the lambda gives the type {result}");
            return Err(refusal("->", reason, "CAST the first total, as in 0L or 0D, or the lambda's result"));
        }
        let result =
            if self.keeps_items() { struct_of([("item", canonical(item)), ("result", result)]) } else { result };
        Ok(nullable(&array_of(result)))
    }

    fn invoke_with_args(&self, call: HigherOrderFunctionArgs) -> SqlResult<ColumnarValue> {
        let ([ValueOrLambda::Value(arrays), between @ .., ValueOrLambda::Lambda(lambda)], DataType::List(result)) =
            (&call.args[..], call.return_type())
        else {
            return internal_err!("{} takes an array and a lambda", self.name);
        };
        let arrays = arrays.to_array(call.number_rows)?;
        let (lengths, items) = match between {
            [ValueOrLambda::Value(first)] => {
                fold(arrays.as_list(), conform(first.to_array(call.number_rows)?, result.data_type())?, lambda)?
            }
            _ => self.each(arrays.as_list(), lambda, result.data_type())?,
        };
        let results =
            ListArray::try_new(result.clone(), OffsetBuffer::from_lengths(lengths), items, arrays.nulls().cloned())?;
        Ok(ColumnarValue::Array(Arc::new(results)))
    }
}
