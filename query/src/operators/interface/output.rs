//! An operator's output, and how an error names one of its rows. After a shuffle a row comes from no one record, so its
//! window and key stand for it.

use arrow::array::{ArrayRef, RecordBatch, new_null_array};
use arrow::datatypes::{Field, SchemaRef};
use arrow::util::display::{ArrayFormatter, FormatOptions};

use super::weights::with_weights;
use crate::batch::{all_nullable, assemble, conform};
use crate::error::SqlResult;
use crate::sql::lineage::Lineage;

/// The longest that an error shows of a name or a value.
const MAX_CHARS: usize = 100;
/// How many of its columns name a row that has no key.
const MAX_LABELS: usize = 6;

/// How the columns that a store computes become those that the query reads.
#[derive(Debug)]
pub(crate) struct OutputLayout {
    /// The columns that the query reads, then any that are there only for `labels`.
    schema: SchemaRef,
    /// For each column of `schema`, its place among the computed ones. Absent if the query never reads it.
    sources: Vec<Option<usize>>,
    /// The bounds that the query groups by, then each key.
    labels: Vec<Label>,
}

/// A window's bound or a key.
#[derive(Debug)]
pub(crate) struct Label {
    pub name: String,
    /// In the operator's output.
    pub column: usize,
}

impl OutputLayout {
    pub fn new(schema: SchemaRef, sources: Vec<usize>, labels: Vec<Label>) -> Self {
        Self { schema, sources: sources.into_iter().map(Some).collect(), labels }
    }

    /// The output of an operator that passes rows on. The first few columns that it keeps name a row.
    pub fn of_rows(schema: &SchemaRef, sources: Vec<Option<usize>>, lineage: &[Lineage]) -> SqlResult<Self> {
        let kept = (0..sources.len()).filter(|&column| sources[column].is_some()).take(MAX_LABELS);
        let label = |column: usize| Ok(Label { name: shortened(lineage[column].meaning.text()?), column });
        let labels = kept.map(label).collect::<SqlResult<_>>()?;
        Ok(Self { schema: all_nullable(schema.fields()), sources, labels })
    }

    pub fn schema(&self) -> &SchemaRef {
        &self.schema
    }

    /// The columns that hold the computed column which is `from_end` places before the last.
    pub fn columns_of(&self, from_end: usize) -> impl Iterator<Item = usize> + '_ {
        let source = self.sources.iter().flatten().max().and_then(|last| last.checked_sub(from_end));
        (0..self.sources.len()).filter(move |&column| self.sources[column] == source)
    }

    /// Whether two batches of output are for the same windows and keys, row by row.
    pub fn has_same_groups(&self, one: &RecordBatch, other: &RecordBatch) -> bool {
        one.num_rows() == other.num_rows()
            && self.labels.iter().all(|label| one.column(label.column) == other.column(label.column))
    }

    /// The columns, with the bounds and keys under their labels.
    pub fn labelled_fields(&self) -> Vec<Field> {
        let mut fields: Vec<Field> = self.schema.fields().iter().map(|field| field.as_ref().clone()).collect();
        self.labels.iter().for_each(|label| fields[label.column].set_name(&label.name));
        fields
    }

    pub fn assemble(&self, computed: &[ArrayRef], rows: usize) -> SqlResult<RecordBatch> {
        assemble(&self.schema, (0..self.sources.len()).map(|column| self.column(column, computed, rows)), rows)
    }

    /// The output of an operator that gives weights.
    pub fn assemble_weighted(&self, computed: &[ArrayRef], weights: ArrayRef) -> SqlResult<RecordBatch> {
        with_weights(&self.assemble(computed, weights.len())?, weights)
    }

    fn column(&self, column: usize, computed: &[ArrayRef], rows: usize) -> ArrayRef {
        let nulls = || new_null_array(self.schema.field(column).data_type(), rows);
        self.sources[column].map_or_else(nulls, |source| computed[source].clone())
    }

    /// `reason`, with the window and key of a row of the output.
    pub fn name_row(&self, reason: &str, output: &RecordBatch, row: usize) -> SqlResult<String> {
        with_group(reason, self.labels.iter().map(|label| (label, output.column(label.column))), row)
    }

    /// Gives what [`Self::name_row`] does, for rows that have been computed and will not be output.
    pub fn namer(&self, computed: &[ArrayRef]) -> SqlResult<impl Fn(&str, usize) -> SqlResult<String>> {
        let labelled = self
            .labels
            .iter()
            .map(|label| conform(self.column(label.column, computed, 0), self.schema.field(label.column).data_type()));
        let labelled = labelled.collect::<SqlResult<Vec<_>>>()?;
        Ok(move |reason: &str, row| with_group(reason, self.labels.iter().zip(&labelled), row))
    }

    /// `reason`, with the key in `row` of `keys`, which are all the key columns or none.
    pub fn name_key(&self, reason: &str, keys: &[ArrayRef], row: usize) -> SqlResult<String> {
        with_group(reason, self.labels[self.labels.len() - keys.len()..].iter().zip(keys), row)
    }
}

pub(crate) fn shortened(mut text: String) -> String {
    if let Some((cut, _)) = text.char_indices().nth(MAX_CHARS) {
        text.replace_range(cut.., "...");
    }
    text
}

/// `reason`, then such as `, for window_start = 2024-03-01T00:00:00Z, k = 'red'`.
fn with_group<'a>(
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
