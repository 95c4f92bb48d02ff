//! Reads a comparison of two times, however it is arranged: `b.ts <= a.ts + INTERVAL '1 minute'`,
//! `a.ts >= b.ts - INTERVAL '1 minute'` and `b.ts - a.ts <= INTERVAL '1 minute'` all say the same.

use arrow::datatypes::{DataType, TimeUnit};
use datafusion::common::DFSchema;
use datafusion::logical_expr::{BinaryExpr, Expr, ExprSchemable, Operator};

use crate::sql::constants::{constant, micros_of};
use crate::sql::local_time::is_utc;

/// `lesser <= greater + offset`, in microseconds.
pub(super) struct TimeBound {
    pub lesser: Expr,
    pub greater: Expr,
    pub offset: i64,
    /// False if the bound lets through a little more than the comparison does.
    pub is_exact: bool,
}

/// None, one, or for an equality two.
pub(super) fn time_bounds(comparison: &Expr, schema: &DFSchema) -> Vec<TimeBound> {
    let Expr::BinaryExpr(BinaryExpr { left, op, right }) = comparison else { return Vec::new() };
    let sides: &[_] = match op {
        Operator::Lt | Operator::LtEq => &[(left, right)],
        Operator::Gt | Operator::GtEq => &[(right, left)],
        Operator::Eq => &[(left, right), (right, left)],
        _ => &[],
    };
    let is_strict = matches!(op, Operator::Lt | Operator::Gt);
    sides.iter().filter_map(|(lesser, greater)| at_most(lesser, greater, is_strict, schema)).collect()
}

fn at_most(lesser: &Expr, greater: &Expr, is_strict: bool, schema: &DFSchema) -> Option<TimeBound> {
    let mut difference = Sum { schema, added: Vec::new(), taken: Vec::new(), micros: 0 };
    difference.add(greater, true)?;
    difference.add(lesser, false)?;
    let (&[greater], &[lesser]) = (&difference.added[..], &difference.taken[..]) else { return None };
    let is_exact = [unit(greater, schema)?, unit(lesser, schema)?] == [TimeUnit::Microsecond; 2];
    let offset = difference.micros.checked_add(if is_exact { -i64::from(is_strict) } else { 1 })?;
    Some(TimeBound { lesser: lesser.clone(), greater: greater.clone(), offset, is_exact })
}

/// Times that are added and taken away, and a constant.
struct Sum<'a> {
    schema: &'a DFSchema,
    added: Vec<&'a Expr>,
    taken: Vec<&'a Expr>,
    micros: i64,
}

impl<'a> Sum<'a> {
    fn add(&mut self, expr: &'a Expr, is_added: bool) -> Option<()> {
        if let Some(micros) = fixed_span(expr) {
            self.micros = if is_added { self.micros.checked_add(micros) } else { self.micros.checked_sub(micros) }?;
            return Some(());
        }
        match expr {
            Expr::Cast(cast) if keeps_value(&cast.expr.get_type(self.schema).ok()?, cast.field.data_type()) => {
                self.add(&cast.expr, is_added)
            }
            Expr::BinaryExpr(BinaryExpr { left, op: op @ (Operator::Plus | Operator::Minus), right })
                if [left, right].into_iter().all(|operand| self.is_plain(operand)) =>
            {
                self.add(left, is_added)?;
                self.add(right, is_added == (*op == Operator::Plus))
            }
            _ => {
                if is_added { &mut self.added } else { &mut self.taken }.push(expr);
                Some(())
            }
        }
    }

    /// A day is 24 hours only where no zone's clock is in play.
    fn is_plain(&self, operand: &Expr) -> bool {
        fixed_span(operand).is_some()
            || matches!(operand.get_type(self.schema), Ok(DataType::Timestamp(_, zone)) if zone.as_deref().is_none_or(is_utc))
    }
}

fn fixed_span(expr: &Expr) -> Option<i64> {
    micros_of(&constant(expr)?)
}

/// Whether a cast that coercion may add leaves every time or span as it is.
fn keeps_value(from: &DataType, to: &DataType) -> bool {
    let is_fine = |unit: &TimeUnit| matches!(unit, TimeUnit::Microsecond | TimeUnit::Nanosecond);
    match (from, to) {
        (DataType::Timestamp(from_unit, from), DataType::Timestamp(unit, to)) => {
            let is_instant = [from, to].into_iter().all(|zone| zone.as_deref().is_none_or(is_utc));
            is_instant && is_fine(unit) && from_unit <= unit
        }
        (DataType::Duration(from), DataType::Duration(to)) => from <= to,
        (DataType::Duration(_), DataType::Interval(unit)) => *unit == arrow::datatypes::IntervalUnit::MonthDayNano,
        _ => false,
    }
}

fn unit(time: &Expr, schema: &DFSchema) -> Option<TimeUnit> {
    if let DataType::Timestamp(unit, _) = time.get_type(schema).ok()? { Some(unit) } else { None }
}
