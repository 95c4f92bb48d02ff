//! The table: whether it fits the query, and what a driver does with it.

use std::sync::Arc;

use async_trait::async_trait;
use futures::{StreamExt, TryStreamExt, stream};
use parking_lot::Mutex;
use serde_json::{Value, json};
use tranche_common::{Backoff, BatchId, Error, JobId, Result, StagedCommitter, StagedFile, Sweep, Verify};

use super::catalog::Catalog;
use super::commit::Append;
use super::metadata::{TableMetadata, job_key, unsupported};
use super::partitioning::{PartitionSpec, PartitionTerm};
use super::settings::IcebergSettings;
use super::storage::Storage;
use super::{FORMAT, schema};
use crate::sink::sink_type::SinkContext;
use crate::sink::staged::folder::{Folder, parse_path};
use crate::sink::staged::layout::FileLayout;
use crate::sink::staged::{footer, names};

/// After this many lost races the driver is told, so that it can say what it waits for.
const MAX_CONFLICTS: u32 = 10;
const AFTER_A_CONFLICT: Backoff =
    Backoff::new(std::time::Duration::from_millis(10), std::time::Duration::from_millis(500));
const FILES_AT_ONCE: usize = 16;

pub(super) struct IcebergTable {
    catalog: Catalog,
    storage: Storage,
    job_name: String,
    /// In the types of a table that the sink would create.
    wanted: FileLayout,
    partition_by: Option<Vec<PartitionTerm>>,
    /// It holds by field ids, so it outlasts the renaming of a column.
    fitted: Mutex<Option<Arc<FileLayout>>>,
    /// As the table was last seen to have it.
    data_folder: Mutex<Option<Arc<Folder>>>,
}

impl IcebergTable {
    pub fn new(context: &SinkContext<'_>, settings: &IcebergSettings) -> Result<Self> {
        let table = Self {
            catalog: Catalog::new(settings.catalog.clone()),
            storage: Storage::default(),
            job_name: context.job.name.clone(),
            wanted: FileLayout::new(&context.schema, &settings.files)?,
            partition_by: settings.partition_by.clone(),
            fitted: Mutex::default(),
            data_folder: Mutex::default(),
        };
        table.as_created()?;
        Ok(table)
    }

    pub async fn load(&self) -> Result<TableMetadata> {
        let gone =
            || Error::fatal("it is gone").remedy("restore it; or start the job again, which creates an empty one");
        self.find().await?.ok_or_else(|| self.blame(gone()))
    }

    pub fn data_folder(&self, table: &TableMetadata) -> Result<Arc<Folder>> {
        let folder = self.storage.folder(&table.folder("data")).map_err(|error| self.blame(error))?;
        Ok(self.data_folder.lock().insert(folder).clone())
    }

    pub async fn last_data_folder(&self) -> Result<Arc<Folder>> {
        let known = self.data_folder.lock().clone();
        if let Some(folder) = known { Ok(folder) } else { self.data_folder(&self.load().await?) }
    }

    /// How to write files for `table`.
    pub fn layout(&self, table: &TableMetadata) -> Result<Arc<FileLayout>> {
        let mut fitted = self.fitted.lock();
        let is_current = |of: &&Arc<FileLayout>| {
            of.details["table"] == table.table_uuid && of.details["spec"] == table.default_spec_id
        };
        if let Some(layout) = fitted.as_ref().filter(is_current) {
            return Ok(layout.clone());
        }
        let layout = table.schema().and_then(|schema| self.fit(table, schema)).map_err(|error| self.blame(error))?;
        Ok(fitted.insert(Arc::new(layout)).clone())
    }

    async fn find(&self) -> Result<Option<TableMetadata>> {
        self.catalog.load().await.map_err(|error| self.blame(error))
    }

    fn blame(&self, error: Error) -> Error {
        error.context(format_args!("the Iceberg table {}", self.catalog.settings.table()))
    }

    /// The schema and the partition spec of a new table.
    fn as_created(&self) -> Result<(Value, PartitionSpec)> {
        let mut schema = schema::struct_type(self.wanted.stored.fields(), &mut 0)?;
        schema["schema-id"] = 0.into();
        let spec = PartitionSpec::of(self.partition_by.as_deref().unwrap_or_default(), &schema)?;
        Ok((schema, spec))
    }

    fn fit(&self, table: &TableMetadata, schema: &Value) -> Result<FileLayout> {
        if table.property("encryption.key-id").is_some() {
            return Err(unsupported("encryption"));
        }
        let FileLayout { given, stored, settings, .. } = &self.wanted;
        let mut layout =
            FileLayout::storing(given, schema::fit("", stored.fields(), given.fields(), schema)?, settings)?;
        let spec = table.spec(table.default_spec_id)?;
        self.partition_by.as_ref().map_or(Ok(()), |wanted| spec.check_is(wanted, schema))?;
        (layout.partition_by, layout.compression) = (spec.columns(schema, &layout.stored)?, table.compression());
        layout
            .details
            .extend([("table".to_owned(), json!(table.table_uuid)), ("spec".to_owned(), json!(spec.spec_id))]);
        Ok(layout)
    }

    /// Returns the schema with which the table would fit, and its last column id, if it lacks columns that may be added.
    fn check_fit(&self, table: &TableMetadata) -> Result<Option<(Value, i64)>> {
        let check = || {
            let (mut schema, mut last_id) = (table.schema()?.clone(), table.last_column_id);
            if self.wanted.settings.add_columns {
                schema::add_missing(self.wanted.stored.fields(), &mut schema, &mut last_id)?;
            }
            self.fit(table, &schema)?;
            Ok((last_id > table.last_column_id).then_some((schema, last_id)))
        };
        check().map_err(|error| self.blame(error))
    }

    async fn add_columns(&self, table: &TableMetadata, (mut schema, last_id): (Value, i64)) -> Result<bool> {
        let ids = table.schemas.iter().filter_map(|schema| schema["schema-id"].as_i64());
        schema["schema-id"] = (ids.max().unwrap_or(0) + 1).into();
        let requirements = json!([
            {"type": "assert-table-uuid", "uuid": table.table_uuid},
            {"type": "assert-current-schema-id", "current-schema-id": table.current_schema_id},
            {"type": "assert-last-assigned-field-id", "last-assigned-field-id": table.last_column_id},
        ]);
        let updates = json!([
            {"action": "add-schema", "schema": schema, "last-column-id": last_id},
            {"action": "set-current-schema", "schema-id": -1},
        ]);
        self.catalog.update(requirements, updates).await
    }

    /// Files that were written for an earlier table of this name have other field ids, and count as gone.
    async fn missing(&self, table: &TableMetadata, files: &[StagedFile]) -> Result<Vec<StagedFile>> {
        let folder = &self.data_folder(table)?;
        let check = |file: StagedFile| async move {
            let is_there =
                file.details["table"] == table.table_uuid && folder.has(&parse_path(&file.staged_path)?).await?;
            Ok((!is_there).then_some(file))
        };
        let checks = stream::iter(files.to_vec()).map(check).buffered(FILES_AT_ONCE);
        checks.try_filter_map(|gone| std::future::ready(Ok(gone))).try_collect().await
    }

    /// A column that is dropped and added again has a new id, and would read as null in all that this run writes.
    fn check_no_column_dropped(&self, table: &TableMetadata) -> Result<()> {
        let Some(layout) = self.fitted.lock().clone().filter(|of| of.details["table"] == table.table_uuid) else {
            return Ok(());
        };
        let Some(name) = schema::first_dropped(layout.stored.fields(), table.schema()?) else { return Ok(()) };
        let error = Error::fatal(format!("its column `{name}` has been dropped"));
        Err(self.blame(
            error.remedy("start the job again, with that column in both the query and the table, or in neither"),
        ))
    }

    fn lost_races(&self) -> Error {
        self.blame(Error::outage("other writers keep changing it first, or its snapshot's files cannot be found"))
    }
}

#[async_trait]
impl Verify for IcebergTable {
    async fn verify(&self) -> Result<()> {
        let Some(table) = self.find().await? else { return Ok(()) };
        self.check_fit(&table)?;
        // Shows up a store that this process cannot reach.
        self.data_folder(&table)?.has(&"_".into()).await.map(drop).map_err(|error| self.blame(error))
    }
}

#[async_trait]
impl StagedCommitter for IcebergTable {
    async fn earlier_job(&self) -> Result<Option<JobId>> {
        Ok(self.find().await?.and_then(|table| table.property(&job_key(&self.job_name))?.parse().ok()).map(JobId))
    }

    async fn prepare(&self, _job_id: JobId) -> Result<()> {
        // Lanes ask for more writers as the job runs, when a column may have been renamed.
        if self.fitted.lock().is_some() {
            return Ok(());
        }
        for _ in 0..MAX_CONFLICTS {
            let Some(table) = self.find().await? else {
                let (schema, spec) = self.as_created()?;
                self.catalog.create(&schema, json!(spec)).await.map_err(|error| self.blame(error))?;
                continue;
            };
            let Some(widened) = self.check_fit(&table)? else { return self.layout(&table).map(drop) };
            self.add_columns(&table, widened).await.map_err(|error| self.blame(error))?;
        }
        Err(self.lost_races())
    }

    async fn publish(&self, job_id: JobId, batch: BatchId, files: &[StagedFile]) -> Result<Vec<StagedFile>> {
        let mut described = None;
        for conflicts in 0..MAX_CONFLICTS {
            let table = self.load().await?;
            let folder = self.data_folder(&table)?;
            match table.last_batch(job_id) {
                Some(last) if last > batch => return Err(folder.overtaken(last, batch)),
                last if last == Some(batch) || files.is_empty() => return Ok(Vec::new()),
                _ => {}
            }
            let gone = self.missing(&table, files).await?;
            if !gone.is_empty() {
                // Another driver may have published them since, and a compaction replaced them.
                match self.vanished(job_id, batch, &gone).await? {
                    gone if gone.is_empty() => continue,
                    gone => return Ok(gone),
                }
            }
            self.check_no_column_dropped(&table)?;
            let files = match &mut described {
                Some(files) => files,
                None => described.insert(footer::with_stats(&folder, FORMAT, files).await?),
            };
            let Self { catalog, storage, job_name, .. } = self;
            let append = Append { catalog, storage, job_name, job_id, batch, files };
            if append.try_on(&table).await.map_err(|error| self.blame(error))? {
                return Ok(Vec::new());
            }
            tokio::time::sleep(AFTER_A_CONFLICT.wait(conflicts + 1)).await;
        }
        Err(self.lost_races())
    }

    async fn vanished(&self, job_id: JobId, batch: BatchId, files: &[StagedFile]) -> Result<Vec<StagedFile>> {
        match self.find().await? {
            Some(table) if table.last_batch(job_id) >= Some(batch) => Ok(Vec::new()),
            Some(table) => self.missing(&table, files).await,
            None => Ok(files.to_vec()),
        }
    }

    async fn published_batch(&self, job_id: JobId) -> Result<Option<BatchId>> {
        Ok(self.load().await?.last_batch(job_id))
    }

    /// Losers lie among the published files. Batches are published in order, so from the first batch of which a file
    /// is kept, every file that counts is kept.
    async fn sweep(&self, job_id: JobId, sweep: &Sweep) -> Result<()> {
        let Some(first) = sweep.kept.iter().filter_map(|name| names::batch_in_place(name)).min() else { return Ok(()) };
        let folder = self.last_data_folder().await?;
        let (own, offset) = (names::in_place_folder(job_id).into(), names::in_place_prefix(job_id, first).into());
        let listing = folder.store()?.list_with_offset(Some(&own), &offset).map_ok(|file| file.location);
        let mut losers: Vec<_> = listing.try_collect().await.map_err(|error| folder.error(error))?;
        losers.retain(|path| {
            let attempt = names::attempt_in_place(path.as_ref());
            attempt.is_some_and(|(epoch, batch)| batch >= first && sweep.takes(path.as_ref(), epoch, batch))
        });
        folder.delete(losers).await
    }

    async fn delete(&self, staged_paths: &[String]) -> Result<()> {
        self.last_data_folder().await?.delete_staged(staged_paths).await
    }
}
