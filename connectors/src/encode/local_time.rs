//! Columns of local times. They arrive as instants, and their field names the zone.

use std::sync::Arc;

use arrow::array::timezone::Tz;
use arrow::array::{ArrayRef, AsArray};
use arrow::compute::cast;
use arrow::datatypes::{DataType, Field, Int64Type, TimeUnit};
use arrow::error::ArrowError;
use chrono::{DateTime, Offset};
use tranche_common::LOCAL_TIME_ZONE;

/// What the zone's clock reads at each instant, as a timestamp with no zone. `None` for any other column.
pub(crate) fn clock_readings(field: &Field, instants: &ArrayRef) -> Result<Option<ArrayRef>, ArrowError> {
    let (Some(zone), &DataType::Timestamp(unit, _)) = (field.metadata().get(LOCAL_TIME_ZONE), instants.data_type())
    else {
        return Ok(None);
    };
    let (zone, per_second) = (zone.parse::<Tz>()?, per_second(unit));
    let reading = |ticks: i64| {
        let time = DateTime::from_timestamp(ticks.div_euclid(per_second), 0).unwrap_or_default().with_timezone(&zone);
        ticks.saturating_add(i64::from(time.offset().fix().local_minus_utc()) * per_second)
    };
    let readings: ArrayRef =
        Arc::new(cast(instants, &DataType::Int64)?.as_primitive::<Int64Type>().unary::<_, Int64Type>(reading));
    cast(&readings, &DataType::Timestamp(unit, None)).map(Some)
}

pub(super) fn per_second(unit: TimeUnit) -> i64 {
    match unit {
        TimeUnit::Second => 1,
        TimeUnit::Millisecond => 1_000,
        TimeUnit::Microsecond => 1_000_000,
        TimeUnit::Nanosecond => 1_000_000_000,
    }
}
