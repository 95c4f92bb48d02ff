//! The schemas that records name by id, each made ready once for one decoder's columns.

use std::collections::HashMap;
use std::sync::Arc;

use foldhash::fast::RandomState;
use futures::{StreamExt, TryStreamExt};
use tranche_common::{ErrorKind, Result};

use super::fault::{DecodeFault, DecodeResult};
use crate::registry::{Registered, RegistryClient, SchemaId};

/// Damaged records can each name another id.
const CONCURRENT_LOOK_UPS: usize = 8;

#[derive(Clone)]
pub(super) struct WriterRegistry {
    pub(super) client: Arc<RegistryClient>,
    pub(super) schema_type: &'static str,
}

pub(super) struct WriterSchemas<Plan> {
    source: WriterRegistry,
    plans: HashMap<SchemaId, DecodeResult<Plan>, RandomState>,
}

impl<Plan> WriterSchemas<Plan> {
    pub(super) fn new(source: WriterRegistry) -> Self {
        Self { source, plans: HashMap::default() }
    }

    /// Fetches the schemas that [`Self::unknown_ids`] found. `subject` is that of the chunk's topic.
    pub(super) async fn learn(
        &mut self,
        ids: Vec<SchemaId>,
        subject: &str,
        plan: impl Fn(&Registered) -> Result<Plan>,
    ) -> Result<()> {
        let WriterRegistry { client, schema_type } = &self.source;
        let look_ups = futures::stream::iter(ids.clone()).map(|id| client.by_id(id, subject));
        let schemas: Vec<_> = look_ups.buffered(CONCURRENT_LOOK_UPS).try_collect().await?;
        for (id, schema) in ids.into_iter().zip(schemas) {
            let planned =
                match schema {
                    None => Err(DecodeFault::new(format_args!("the schema registry has no schema with id {id}"))),
                    Some(other) if other.schema_type != *schema_type => Err(DecodeFault::new(format_args!(
                        "its schema, id {id}, is {:?} and not {schema_type}",
                        other.schema_type
                    ))),
                    // The registry took this schema, so the fault is not the record's, and nothing may be skipped for
                    // it.
                    Some(schema) => Ok(plan(&schema)
                        .map_err(|error| error.context(format!("schema {id}")).with_kind(ErrorKind::Fatal))?),
                };
            self.plans.insert(id, planned);
        }
        Ok(())
    }

    /// Those of a chunk's ids that are new.
    pub(super) fn unknown_ids(&mut self, named: impl Iterator<Item = SchemaId>) -> Vec<SchemaId> {
        // An id that was missing may exist by now.
        self.plans.retain(|_, plan| plan.is_ok());
        let (mut ids, mut last) = (Vec::new(), None);
        for id in named {
            if last.replace(id) != Some(id) && !self.plans.contains_key(&id) {
                ids.push(id);
            }
        }
        ids.sort_unstable();
        ids.dedup();
        ids
    }

    /// `id` is from the chunk that [`Self::learn`] last saw.
    #[inline]
    pub(super) fn plan(&mut self, id: SchemaId) -> DecodeResult<&mut Plan> {
        self.plans.get_mut(&id).expect("every id of a chunk is looked up first").as_mut().map_err(|fault| fault.clone())
    }
}
