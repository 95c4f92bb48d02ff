//! One value of any type, as a kernel sees it. The type says what an integer counts.

use std::borrow::Cow;
use std::cmp::Ordering;

use arrow::datatypes::IntervalMonthDayNano;

#[derive(Clone, Debug, Default)]
pub(crate) enum Value<'a> {
    #[default]
    Null,
    Bool(bool),
    /// Also the days of a date, the months of such an interval, and the microseconds of any other time.
    Int(i64),
    Float(f64),
    /// Without its point.
    Decimal(i128),
    Text(Cow<'a, str>),
    Bytes(Cow<'a, [u8]>),
    Calendar(IntervalMonthDayNano),
    /// An array's items, a struct's members, or a map's entries, each a list of two.
    List(Vec<Value<'a>>),
}

/// The accessors give nothing for a null. A kernel has been checked against its arguments' types, so they see no other.
impl<'a> Value<'a> {
    pub fn is_null(&self) -> bool {
        matches!(self, Self::Null)
    }

    pub fn is_true(&self) -> bool {
        matches!(self, Self::Bool(true))
    }

    pub fn int(&self) -> i64 {
        if let Self::Int(number) = *self { number } else { 0 }
    }

    pub fn float(&self) -> f64 {
        if let Self::Float(number) = *self { number } else { 0.0 }
    }

    /// The digits of an integer or a DECIMAL.
    pub fn unscaled(&self) -> i128 {
        if let Self::Decimal(digits) = *self { digits } else { self.int().into() }
    }

    pub fn text(&self) -> &str {
        if let Self::Text(text) = self { text } else { "" }
    }

    /// Of text too.
    pub fn bytes(&self) -> &[u8] {
        if let Self::Bytes(bytes) = self { bytes } else { self.text().as_bytes() }
    }

    pub fn items(&self) -> &[Self] {
        if let Self::List(items) = self { items } else { &[] }
    }

    /// Null if there is none.
    pub fn item(&self, place: usize) -> &Self {
        self.items().get(place).unwrap_or(&Value::Null)
    }

    pub fn list(items: impl IntoIterator<Item = impl Into<Self>>) -> Self {
        Self::List(items.into_iter().map(Into::into).collect())
    }
}

/// Spark's order: a null is least, NaN is greatest, and the two zeros are equal.
impl Ord for Value<'_> {
    fn cmp(&self, other: &Self) -> Ordering {
        match (self, other) {
            (Self::Bool(one), Self::Bool(other)) => one.cmp(other),
            (Self::Int(one), Self::Int(other)) => one.cmp(other),
            (Self::Float(one), Self::Float(other)) => {
                one.partial_cmp(other).unwrap_or(one.is_nan().cmp(&other.is_nan()))
            }
            (Self::Decimal(one), Self::Decimal(other)) => one.cmp(other),
            (Self::Text(one), Self::Text(other)) => one.cmp(other),
            (Self::Bytes(one), Self::Bytes(other)) => one.cmp(other),
            (Self::Calendar(one), Self::Calendar(other)) => one.cmp(other),
            (Self::List(one), Self::List(other)) => one.cmp(other),
            _ => other.is_null().cmp(&self.is_null()),
        }
    }
}

impl PartialOrd for Value<'_> {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl PartialEq for Value<'_> {
    fn eq(&self, other: &Self) -> bool {
        self.cmp(other).is_eq()
    }
}

impl Eq for Value<'_> {}

macro_rules! from {
    ($($of:ty => |$value:ident| $made:expr),* $(,)?) => {
        $(impl<'a> From<$of> for Value<'a> {
            fn from($value: $of) -> Self {
                $made
            }
        })*
    };
}

from!(
    bool => |flag| Self::Bool(flag),
    i64 => |number| Self::Int(number),
    i32 => |number| Self::Int(number.into()),
    u32 => |number| Self::Int(number.into()),
    usize => |number| Self::Int(number as i64),
    f64 => |number| Self::Float(number),
    &'a str => |text| Self::Text(text.into()),
    String => |text| Self::Text(text.into()),
    Cow<'a, str> => |text| Self::Text(text),
    &'a [u8] => |bytes| Self::Bytes(bytes.into()),
    Vec<u8> => |bytes| Self::Bytes(bytes.into()),
    &Value<'a> => |value| value.clone(),
);

impl<'a, T: Into<Value<'a>>> From<Option<T>> for Value<'a> {
    fn from(value: Option<T>) -> Self {
        value.map_or(Self::Null, Into::into)
    }
}
