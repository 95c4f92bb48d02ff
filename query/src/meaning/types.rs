//! The names of types. The match is exhaustive, so that a new type has to be given one.

use arrow::datatypes::{DataType, Field, IntervalUnit, TimeUnit, UnionMode};

pub(crate) fn type_name(data_type: &DataType) -> String {
    let word = match data_type {
        DataType::Null => "Null",
        DataType::Boolean => "Boolean",
        DataType::Int8 => "Int8",
        DataType::Int16 => "Int16",
        DataType::Int32 => "Int32",
        DataType::Int64 => "Int64",
        DataType::UInt8 => "UInt8",
        DataType::UInt16 => "UInt16",
        DataType::UInt32 => "UInt32",
        DataType::UInt64 => "UInt64",
        DataType::Float16 => "Float16",
        DataType::Float32 => "Float32",
        DataType::Float64 => "Float64",
        DataType::Decimal32(precision, scale) => &format!("Decimal32({precision}, {scale})"),
        DataType::Decimal64(precision, scale) => &format!("Decimal64({precision}, {scale})"),
        DataType::Decimal128(precision, scale) => &format!("Decimal128({precision}, {scale})"),
        DataType::Decimal256(precision, scale) => &format!("Decimal256({precision}, {scale})"),
        DataType::Utf8 => "Utf8",
        DataType::LargeUtf8 => "LargeUtf8",
        DataType::Utf8View => "Utf8View",
        DataType::Binary => "Binary",
        DataType::LargeBinary => "LargeBinary",
        DataType::BinaryView => "BinaryView",
        DataType::FixedSizeBinary(bytes) => &format!("FixedSizeBinary({bytes})"),
        DataType::Date32 => "Date32",
        DataType::Date64 => "Date64",
        DataType::Time32(unit) => &format!("Time32({})", symbol(*unit)),
        DataType::Time64(unit) => &format!("Time64({})", symbol(*unit)),
        DataType::Timestamp(unit, None) => &format!("Timestamp({})", symbol(*unit)),
        DataType::Timestamp(unit, Some(zone)) => &format!("Timestamp({}, {})", symbol(*unit), quoted(zone)),
        DataType::Duration(unit) => &format!("Duration({})", symbol(*unit)),
        DataType::Interval(IntervalUnit::YearMonth) => "Interval(YearMonth)",
        DataType::Interval(IntervalUnit::DayTime) => "Interval(DayTime)",
        DataType::Interval(IntervalUnit::MonthDayNano) => "Interval(MonthDayNano)",
        DataType::List(field) => &format!("List({})", item(field)),
        DataType::LargeList(field) => &format!("LargeList({})", item(field)),
        DataType::ListView(field) => &format!("ListView({})", item(field)),
        DataType::LargeListView(field) => &format!("LargeListView({})", item(field)),
        DataType::FixedSizeList(field, length) => &format!("FixedSizeList({length} x {})", item(field)),
        DataType::Struct(fields) => {
            &format!("Struct({})", fields.iter().map(|field| member(field)).collect::<Vec<_>>().join(", "))
        }
        DataType::Map(entry, true) => &format!("Map({}, sorted)", member(entry)),
        DataType::Map(entry, false) => &format!("Map({}, unsorted)", member(entry)),
        DataType::Union(fields, mode) => {
            let branches: String = fields.iter().map(|(id, field)| format!(", {id}: ({})", member(field))).collect();
            &format!("Union({}{branches})", if *mode == UnionMode::Dense { "Dense" } else { "Sparse" })
        }
        DataType::Dictionary(key, value) => &format!("Dictionary({}, {})", type_name(key), type_name(value)),
        DataType::RunEndEncoded(ends, values) => {
            let is_plain = |field: &Field, name| field.name() == name && field.metadata().is_empty();
            let write = if is_plain(ends, "run_ends") && is_plain(values, "values") { unnamed } else { member };
            &format!("RunEndEncoded({}, {})", write(ends), write(values))
        }
    };
    word.to_owned()
}

/// What a cast is to.
pub(super) fn field_type(field: &Field) -> String {
    type_name(field.data_type()) + &metadata(field, "<", ">")
}

fn symbol(unit: TimeUnit) -> &'static str {
    match unit {
        TimeUnit::Second => "s",
        TimeUnit::Millisecond => "ms",
        TimeUnit::Microsecond => "µs",
        TimeUnit::Nanosecond => "ns",
    }
}

fn unnamed(field: &Field) -> String {
    format!("{}{}", if field.is_nullable() { "" } else { "non-null " }, type_name(field.data_type()))
}

fn item(field: &Field) -> String {
    let name = match field.name().as_str() {
        "item" => String::new(),
        other => format!(", field: '{}'", escaped(other)),
    };
    format!("{}{name}{}", unnamed(field), metadata(field, ", metadata: ", ""))
}

fn member(field: &Field) -> String {
    format!("{}: {}{}", quoted(field.name()), unnamed(field), metadata(field, ", metadata: ", ""))
}

fn metadata(field: &Field, before: &str, after: &str) -> String {
    let mut entries: Vec<_> = field.metadata().iter().collect();
    entries.sort_unstable();
    let entries: Vec<_> = entries.iter().map(|(key, value)| format!("{}: {}", quoted(key), quoted(value))).collect();
    if entries.is_empty() { String::new() } else { format!("{before}{{{}}}{after}", entries.join(", ")) }
}

fn quoted(text: &str) -> String {
    format!("\"{}\"", text.split('\'').map(escaped).collect::<Vec<_>>().join("'"))
}

fn escaped(text: &str) -> String {
    text.chars().flat_map(char::escape_debug).collect()
}
