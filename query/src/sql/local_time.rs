//! Output columns that hold the time on some zone's clock, as `ts AT TIME ZONE 'Europe/Berlin'` does.
//!
//! Their type has no zone, and to a sink a TIMESTAMP is in UTC. So such a column leaves the query as the instant that
//! it stands for, and its field names the zone for the sinks that can show a clock's reading.

use std::sync::Arc;

use arrow::datatypes::{DataType, Field};
use datafusion::logical_expr::{Expr, ExprSchemable, LogicalPlan, Projection, cast};
use tranche_common::LOCAL_TIME_ZONE;

use super::facts::{self, Fact, InputFacts};
use super::flow::{any_expr, any_node};
use super::leaf::Leaf;
use crate::error::{SqlResult, refusal};
use crate::exprs::{literal_text, operands};

/// A NULL or a literal has none, and takes that of the times that it meets.
#[derive(Clone, Debug, PartialEq)]
enum Zone {
    /// A plain instant.
    Utc,
    Known(Arc<str>),
    /// The zone differs from row to row, or between the members of a struct.
    Mixed,
}

impl Fact for Zone {
    fn of_leaf(leaf: &Leaf, column: usize) -> Option<Self> {
        holds_timestamps(leaf.schema.field(column).data_type()).then_some(Self::Utc)
    }

    fn derive(expr: &Expr, inputs: &InputFacts<Self>) -> Option<Self> {
        let type_of = |expr: &Expr| expr.get_type(&inputs.schema).ok();
        let data_type = type_of(expr).filter(holds_timestamps)?;
        let known = |zone: &str| (!is_utc(zone)).then(|| Self::Known(zone.into()));
        let values: Vec<&Expr> = match expr {
            Expr::ScalarFunction(call) if call.name() == "timezone" => {
                let zone = known(literal_text(call.args.first()?)?);
                return zone.filter(|_| matches!(data_type, DataType::Timestamp(_, None))).or(Some(Self::Utc));
            }
            Expr::ScalarFunction(call) if call.name() == "to_local_time" => match type_of(call.args.first()?)? {
                DataType::Timestamp(_, Some(zone)) if known(&zone).is_some() => return known(&zone),
                _ => operands(expr),
            },
            Expr::AggregateFunction(call) => call.params.args.iter().collect(),
            Expr::WindowFunction(call) => call.params.args.iter().collect(),
            Expr::Case(case) => {
                case.when_then_expr.iter().map(|(_, then)| &**then).chain(case.else_expr.as_deref()).collect()
            }
            _ => operands(expr),
        };
        let times = values.iter().filter(|value| type_of(value).as_ref().is_some_and(holds_timestamps));
        let zones = times.map(|time| inputs.fact(time));
        let zone = match data_type {
            DataType::Struct(_) => zones.map(|zone| zone.or(Some(Self::Utc))).reduce(Self::unite),
            _ => zones.reduce(Self::unite),
        };
        let is_null = matches!(values[..], [value] if type_of(value) == Some(DataType::Null));
        zone.unwrap_or((!is_null && !is_literal(expr)).then_some(Self::Utc))
    }

    fn unite(one: Option<Self>, other: Option<Self>) -> Option<Self> {
        match (one, other) {
            (Some(one), Some(other)) if one != other => Some(Self::Mixed),
            (one, other) => one.or(other),
        }
    }
}

pub(crate) fn is_utc(zone: &str) -> bool {
    ["UTC", "Etc/UTC", "+00:00"].contains(&zone)
}

fn is_literal(expr: &Expr) -> bool {
    let parts = operands(expr);
    expr.as_literal().is_some() || (!parts.is_empty() && parts.into_iter().all(is_literal))
}

fn holds_timestamps(data_type: &DataType) -> bool {
    match data_type {
        DataType::Timestamp(..) => true,
        DataType::List(item) | DataType::LargeList(item) | DataType::Map(item, _) => holds_timestamps(item.data_type()),
        DataType::Struct(members) => members.iter().any(|member| holds_timestamps(member.data_type())),
        _ => false,
    }
}

/// The zone of each output column that is a local time.
pub(crate) struct LocalTimes(Vec<Option<Arc<str>>>);

impl LocalTimes {
    pub fn of(plan: &LogicalPlan) -> SqlResult<Self> {
        let makes_one = |expr: &Expr| matches!(expr, Expr::ScalarFunction(call) if ["timezone", "to_local_time"].contains(&call.name()));
        if !any_node(plan, |node| any_expr(node, makes_one)) {
            return Ok(Self(Vec::new()));
        }
        let zones = facts::columns(plan).into_iter().zip(plan.schema().fields()).map(|(zone, field)| {
            let name = field.name();
            let reason = match (zone, field.data_type()) {
                (Some(Zone::Utc), _) => return Ok(None),
                (Some(Zone::Known(zone)), DataType::Timestamp(..)) => return Ok(Some(zone)),
                (Some(Zone::Mixed), DataType::Timestamp(..)) => {
                    format!("{name} may hold the local times of several zones, or local times among instants")
                }
                (Some(_), nested) if holds_timestamps(nested) => format!("{name} has local times inside it"),
                _ => return Ok(None),
            };
            Err(refusal(
                "zone",
                format!("{reason}, which would be written as if they were in UTC"),
                "for an instant, add AT TIME ZONE with the same zone again; for the clock's reading, write \
                 to_char(time, '%Y-%m-%dT%H:%M:%S')",
            ))
        });
        Ok(Self(zones.collect::<SqlResult<_>>()?))
    }

    /// `plan` with instants in place of its local times. No column changes its type.
    pub fn to_instants(&self, plan: LogicalPlan) -> SqlResult<LogicalPlan> {
        if self.0.iter().all(Option::is_none) {
            return Ok(plan);
        }
        let columns = plan.schema().iter().zip(&self.0).map(|((qualifier, field), zone)| {
            let column = Expr::from((qualifier, field));
            let (Some(zone), &DataType::Timestamp(unit, _)) = (zone, field.data_type()) else { return column };
            let (on_the_clock, in_the_zone) =
                (DataType::Timestamp(unit, None), DataType::Timestamp(unit, Some(zone.clone())));
            let steps = [DataType::Int64, on_the_clock, in_the_zone, DataType::Int64, field.data_type().clone()];
            steps.into_iter().fold(column, cast).alias_qualified(qualifier.cloned(), field.name())
        });
        Projection::try_new(columns.collect(), Arc::new(plan)).map(LogicalPlan::Projection)
    }

    pub fn mark(&self, column: usize, mut field: Field) -> Field {
        if let Some(Some(zone)) = self.0.get(column) {
            field.metadata_mut().insert(LOCAL_TIME_ZONE.to_owned(), zone.to_string());
        }
        field
    }
}
