//! Whether `1.200` is a little over one, or twelve hundred, in a CSV file whose table sets no `decimal`.
//!
//! Spreadsheets put semicolons between fields where the comma is the decimal mark, and there the point parts thousands.
//! They use tabs in every country, so there a point is doubted only beside whole numbers, as in `1.200` and `950`.

#[derive(Clone, Default)]
struct ColumnPoints {
    /// The first value that can be read both ways, and where its row starts.
    doubtful: Option<(usize, String)>,
    has_whole_number: bool,
}

pub(super) struct Points {
    delimiter: u8,
    columns: Vec<ColumnPoints>,
    /// Commas between fields, or a value such as `1.5` or `0.250`, show that the point is the decimal mark.
    is_decimal: bool,
}

impl Points {
    pub fn new(delimiter: u8, width: usize) -> Self {
        Self { delimiter, columns: vec![ColumnPoints::default(); width], is_decimal: delimiter == b',' }
    }

    /// `field` is in a column of numbers.
    pub fn observe(&mut self, column: usize, field: &str, row_start: usize) {
        if self.is_decimal {
            return;
        }
        let (column, value) = (&mut self.columns[column], field.trim_ascii());
        if is_doubtful(value) {
            column.doubtful.get_or_insert_with(|| (row_start, value.to_owned()));
        } else if value.contains('.') {
            self.is_decimal = true;
        } else {
            column.has_whole_number = true;
        }
    }

    /// The column, the start of the row and the value that leave the question open.
    pub fn doubt(&self) -> Option<(usize, usize, &str)> {
        self.columns.iter().enumerate().find_map(|(index, column)| {
            let (row_start, value) = column.doubtful.as_ref()?;
            let is_open = !self.is_decimal && (self.delimiter == b';' || column.has_whole_number);
            is_open.then_some((index, *row_start, value.as_str()))
        })
    }
}

/// Whether the point of a number stands where a mark between thousands would.
pub(super) fn is_doubtful(number: &str) -> bool {
    let parts = number.trim_start_matches(['-', '+']).split_once('.');
    parts.is_some_and(|(whole, rest)| (1..=3).contains(&whole.len()) && !whole.starts_with('0') && rest.len() == 3)
}
