//! `unnest` on a chunk.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, ListArray, RecordBatch, UInt32Array};
use arrow::compute::{concat_batches, take};
use arrow::datatypes::{DataType, Field, Schema, SchemaRef, UInt32Type};
use datafusion::common::{NullHandling, UnnestOptions};
use datafusion::datasource::memory::MemorySourceConfig;
use datafusion::execution::TaskContext;
use datafusion::logical_expr::Unnest;
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::unnest::{ListUnnest, UnnestExec};
use futures::{FutureExt, TryStreamExt};
use tranche_common::Error;

use crate::batch::assemble;
use crate::error::{SqlResult, carry};
use crate::rows::TrackedRows;

pub(super) struct Unnester {
    lists: Vec<ListUnnest>,
    structs: Vec<usize>,
    options: UnnestOptions,
    schema: SchemaRef,
    task: Arc<TaskContext>,
}

impl Unnester {
    pub fn new(unnest: &Unnest, schema: SchemaRef) -> Self {
        let lists = unnest.list_type_columns.iter();
        Self {
            lists: lists
                .map(|(column, list)| ListUnnest { index_in_input_schema: *column, depth: list.depth })
                .collect(),
            structs: unnest.struct_type_columns.clone(),
            options: unnest.options.clone(),
            schema,
            task: Arc::default(),
        }
    }

    pub fn apply(&self, rows: &TrackedRows) -> SqlResult<TrackedRows> {
        if let ([ListUnnest { index_in_input_schema: column, depth: 1 }], []) = (&self.lists[..], &self.structs[..])
            && let Some(lists) = rows.batch.column(*column).as_list_opt::<i32>()
            && self.gives_only_the_items(lists)
        {
            return self.one_list(rows, *column, lists);
        }
        self.general(rows)
    }

    /// Whether the result is the lists' items as they lie, with none added or left out.
    fn gives_only_the_items(&self, lists: &ListArray) -> bool {
        let mut lengths = lists.offsets().lengths().enumerate();
        match self.options.null_handling {
            NullHandling::Drop => {
                lists.null_count() == 0 || lengths.all(|(row, length)| length == 0 || lists.is_valid(row))
            }
            NullHandling::Preserve => lists.null_count() == 0,
            NullHandling::PreserveAndExpandEmpty => lists.null_count() == 0 && lengths.all(|(_, length)| length > 0),
        }
    }

    fn one_list(&self, rows: &TrackedRows, unnested: usize, lists: &ListArray) -> SqlResult<TrackedRows> {
        let (first, end) = (lists.offsets()[0] as usize, lists.offsets()[lists.len()] as usize);
        let items = lists.values().slice(first, end - first);
        let mut parents = Vec::new();
        if rows.batch.num_columns() > 1 || rows.origins.is_some() {
            parents.reserve(items.len());
            for (row, length) in lists.offsets().lengths().enumerate() {
                parents.extend(std::iter::repeat_n(row as u32, length));
            }
        }
        let parents = UInt32Array::from(parents);
        let columns = rows.batch.columns().iter().enumerate();
        let columns = columns
            .map(|(index, column)| Ok(if index == unnested { items.clone() } else { take(column, &parents, None)? }));
        rows.derive(assemble(&self.schema, columns.collect::<SqlResult<Vec<_>>>()?, items.len())?, &parents)
    }

    /// Structs, several lists side by side and lists of lists are left to DataFusion, with row numbers riding along.
    fn general(&self, rows: &TrackedRows) -> SqlResult<TrackedRows> {
        let numbers: ArrayRef = Arc::new(UInt32Array::from_iter_values(0..rows.len() as u32));
        let numbered = rows.batch.columns().iter().cloned().chain([numbers]);
        let input = assemble(&with_row_number(rows.batch.schema_ref()), numbered, rows.len())?;
        let source = MemorySourceConfig::try_new_exec(&[vec![input.clone()]], input.schema(), None)?;
        let schema = with_row_number(&self.schema);
        let plan =
            UnnestExec::new(source, self.lists.clone(), self.structs.clone(), schema.clone(), self.options.clone())?;
        // The rows are all there, so the stream waits for nothing unless it yields to be fair to other tasks.
        let collected =
            tokio::task::unconstrained(plan.execute(0, self.task.clone())?.try_collect::<Vec<RecordBatch>>());
        let Some(batches) = collected.now_or_never() else {
            return Err(carry(Error::bug("unnest waited for rows that it had")));
        };
        let output = concat_batches(&schema, &batches?)?;
        let parents = output.column(self.schema.fields().len()).as_primitive::<UInt32Type>();
        let batch = assemble(&self.schema, output.columns().iter().cloned(), output.num_rows())?;
        rows.derive(batch, parents)
    }
}

fn with_row_number(schema: &Schema) -> SchemaRef {
    let number = Arc::new(Field::new("row number", DataType::UInt32, true));
    Arc::new(Schema::new(schema.fields().iter().cloned().chain([number]).collect::<Vec<_>>()))
}
