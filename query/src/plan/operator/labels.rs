//! How an error names a group. After a shuffle a row comes from no one record, so its window and key stand for it.

use arrow::array::ArrayRef;
use arrow::util::display::{ArrayFormatter, FormatOptions};

use crate::error::SqlResult;

/// Of a name or a value.
const MAX_CHARS: usize = 100;

/// A window's bound or a key.
#[derive(Debug)]
pub(crate) struct Label {
    pub name: String,
    /// In the operator's output.
    pub column: usize,
}

pub(crate) fn shortened(mut text: String) -> String {
    if let Some((cut, _)) = text.char_indices().nth(MAX_CHARS) {
        text.replace_range(cut.., "...");
    }
    text
}

/// `reason`, then such as `, for window_start = 2024-03-01T00:00:00Z, k = 'red'`.
pub(crate) fn with_group<'a>(
    reason: &str,
    columns: impl Iterator<Item = (&'a Label, &'a ArrayRef)>,
    row: usize,
) -> SqlResult<String> {
    let (mut text, options) = (reason.to_owned(), FormatOptions::new().with_null("NULL").with_display_error(true));
    for (place, (label, column)) in columns.enumerate() {
        let value = shortened(ArrayFormatter::try_new(column, &options)?.value(row).to_string());
        let is_text = column.data_type().is_string() && column.is_valid(row);
        let value = if is_text { format!("'{}'", value.escape_debug()) } else { value };
        text += &format!("{}{} = {value}", if place == 0 { ", for " } else { ", " }, label.name);
    }
    Ok(text)
}
