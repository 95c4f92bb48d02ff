//! The rows of a plan over tables, as the parcels of the operator that keeps them.

use std::sync::Arc;

use datafusion::logical_expr::LogicalPlan;

use super::engine::{BatchEngine, CompiledPlan};
use crate::batch::repeated;
use crate::error::{SqlResult, of_a_table};
use crate::input::{ShuffledRows, Tables};
use crate::operators::interface::KeyedLayout;
use crate::operators::with_exact_sums;

pub(super) struct TableInput {
    plan: CompiledPlan,
    parcel: KeyedLayout,
    /// Absent before the first batch.
    made_from: Option<Tables>,
    parcels: Arc<dyn ShuffledRows>,
}

impl TableInput {
    pub async fn compile(plan: &LogicalPlan, parcel: &KeyedLayout, engine: &BatchEngine) -> SqlResult<Self> {
        let plan = engine.compile(with_exact_sums(plan)?).await?;
        Ok(Self { plan, parcel: parcel.clone(), made_from: None, parcels: Arc::new(Vec::new()) })
    }

    pub async fn refresh(&mut self, tables: &Tables, engine: &BatchEngine) -> SqlResult<()> {
        let is_current = |known: &Tables| known.values().map(Arc::as_ptr).eq(tables.values().map(Arc::as_ptr));
        if self.made_from.as_ref().is_some_and(is_current) {
            return Ok(());
        }
        let batches = engine.run(&self.plan, tables).await.map_err(of_a_table)?;
        let rows = Vec::from_iter(batches.into_iter().map(|rows| (0, rows)));
        let digest = rows.digest().unwrap_or_default().cast_signed();
        let parcels = rows.iter().filter(|(_, rows)| rows.num_rows() > 0).map(|(port, rows)| {
            let columns = [&[repeated(digest, rows.num_rows())], rows.columns()].concat();
            Ok((*port, self.parcel.assemble(columns, rows.num_rows())?))
        });
        (self.parcels, self.made_from) = (Arc::new(parcels.collect::<SqlResult<Vec<_>>>()?), Some(tables.clone()));
        Ok(())
    }

    pub fn parcels(&self) -> &Arc<dyn ShuffledRows> {
        &self.parcels
    }
}
