//! The arguments of `tumble`, `hop` and `session` that follow the time: lengths, and a zone or an offset.

use datafusion::common::ScalarValue;
use datafusion::error::DataFusionError;
use datafusion::logical_expr::Expr;

use super::constants::{constant, micros_of};
use super::window_call::Window;
use crate::error::{SqlResult, refusal};
use crate::exprs::literal_text;
use crate::window::{FixedWindow, Grid, HOUR, Zone};

const MAX_WINDOWS_PER_ROW: i64 = 10_000;

/// An argument, and its text in the query.
pub(super) type Argument = (Expr, String);

#[derive(Clone, Copy)]
enum Length {
    Micros(i64),
    Months(i64),
}

pub(super) fn window(function: &str, arguments: &[Argument]) -> SqlResult<Window> {
    let (slide, size, alignment) = match (function, arguments) {
        ("session", [gap]) => {
            let Length::Micros(gap) = length(function, gap)? else {
                return Err(refusal(function, "a gap cannot be measured in months, whose length varies", "use days"));
            };
            return Ok(Window::Session { gap });
        }
        ("tumble", [size, rest @ ..]) if rest.len() <= 1 => (size, size, rest.first()),
        ("hop", [slide, size, rest @ ..]) if rest.len() <= 1 => (slide, size, rest.first()),
        _ => return Err(misuse(function, "has the wrong number of arguments")),
    };
    let zone = alignment.and_then(|(zone, _)| literal_text(zone)).map(zone_named).transpose()?;
    let window = match (length(function, slide)?, length(function, size)?, zone) {
        (Length::Micros(slide), Length::Micros(size), Some(zone)) => FixedWindow::in_zone(slide, size, zone),
        (Length::Micros(slide), Length::Micros(size), None) => {
            FixedWindow::with_offset(slide, size, alignment.map_or(Ok(0), |given| offset(function, given))?)
        }
        (Length::Months(slide), Length::Months(size), Some(zone)) => {
            FixedWindow { slide, size, grid: Grid::Months(zone) }
        }
        (.., Some(_)) => return Err(misuse(function, "needs both its slide and its size in months, or neither")),
        (.., None) => {
            let reason = "a window can be measured in months or years only on the calendar of a zone";
            return Err(refusal(function, reason, "add a zone as the last argument, such as 'UTC' or 'Europe/Berlin'"));
        }
    };
    check_slide(function, window).map(|()| Window::Fixed(window))
}

fn check_slide(function: &str, FixedWindow { slide, size, grid }: FixedWindow) -> SqlResult<()> {
    if slide > size {
        return Err(misuse(function, "has a slide longer than its size, which would leave rows out"));
    }
    if (size - 1) / slide >= MAX_WINDOWS_PER_ROW {
        let reason = format!("hop would put each row in more than the limit of {MAX_WINDOWS_PER_ROW} windows");
        return Err(refusal(function, reason, "make the slide longer or the size shorter"));
    }
    if matches!(grid, Grid::Clock(_)) && slide < size && slide <= HOUR {
        let reason = "with this slide, two windows would share a bound when the zone's clock changes";
        return Err(refusal(function, reason, "use a slide that divides half an hour, or one of more than an hour"));
    }
    Ok(())
}

fn zone_named(name: &str) -> SqlResult<Zone> {
    let remedy = "write a name such as 'Europe/Berlin' or 'UTC', in that case, or an offset such as '+05:30'";
    Zone::named(name).map_err(|_| refusal(name, format!("there is no time zone named {name}"), remedy))
}

fn interval(function: &str, (span, written): &Argument) -> SqlResult<ScalarValue> {
    constant(span)
        .filter(|span| matches!(span, ScalarValue::IntervalMonthDayNano(Some(_))))
        .ok_or_else(|| misuse(function, &format!("needs a constant INTERVAL where it has {written}")))
}

fn length(function: &str, argument: &Argument) -> SqlResult<Length> {
    match interval(function, argument)? {
        ScalarValue::IntervalMonthDayNano(Some(span)) if span.months > 0 && (span.days, span.nanoseconds) == (0, 0) => {
            Ok(Length::Months(span.months.into()))
        }
        span => micros_of(&span).filter(|&micros| micros > 0).map(Length::Micros).ok_or_else(|| {
            misuse(
                function,
                &format!("needs a positive whole number of microseconds or months where it has {}", argument.1),
            )
        }),
    }
}

fn offset(function: &str, argument: &Argument) -> SqlResult<i64> {
    micros_of(&interval(function, argument)?)
        .ok_or_else(|| misuse(function, &format!("needs an offset without months where it has {}", argument.1)))
}

pub(super) fn misuse(function: &str, mistake: &str) -> DataFusionError {
    let usage = match function {
        "tumble" => "tumble(table, time, size), such as tumble(orders, ts, INTERVAL '1 minute')",
        "hop" => "hop(table, time, slide, size), such as hop(orders, ts, INTERVAL '10 seconds', INTERVAL '1 minute')",
        _ => "session(table, time, gap), such as session(clicks, ts, INTERVAL '30 minutes')",
    };
    let alignment = if function == "session" { "" } else { "; a zone or an offset may follow" };
    refusal(function, format!("{function} {mistake}"), format!("write {usage}{alignment}"))
}
