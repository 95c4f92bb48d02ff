//! One try at appending a batch's files as a snapshot.
//!
//! The catalog takes it only if the table's snapshot is still the one whose metadata lacked the batch. So a retry, or a
//! driver that was replaced, cannot append a batch twice, wherever it was paused.

use std::collections::BTreeSet;

use futures::future::try_join_all;
use serde_json::{Value, json};
use tranche_common::{BatchId, Error, JobId, Result, StagedFile};
use url::Url;
use uuid::Uuid;

use super::avro;
use super::catalog::Catalog;
use super::manifest::{DELETED, ManifestFormat};
use super::manifest_list::{self, ManifestFile};
use super::metadata::{Snapshot, TableMetadata, batch_key, job_key, unsupported};
use super::settings::CatalogSettings;
use super::storage::Storage;

/// So many of a job's manifests that are under this size are merged. Each commit copies the list of them all.
const SMALL_MANIFESTS: (usize, i64) = (50, 256 << 10);

pub(super) struct Append<'a> {
    pub catalog: &'a Catalog,
    pub storage: &'a Storage,
    pub job_name: &'a str,
    pub job_id: JobId,
    pub batch: BatchId,
    /// With their statistics.
    pub files: &'a [StagedFile],
}

impl Append<'_> {
    /// False if the table has changed since `table` was loaded.
    pub async fn try_on(&self, table: &TableMetadata) -> Result<bool> {
        let parent = table.snapshot()?;
        let Some(mut manifests) = manifests_of(parent, self.storage).await? else { return Ok(false) };
        let (id, sequence_number) = ((Uuid::new_v4().as_u64_pair().1 >> 1) as i64, table.last_sequence_number + 1);
        let (data, folder, mut written) = (table.folder("data"), table.folder("metadata"), Vec::new());

        let spec_of = |file: &StagedFile| file.details["spec"].as_i64().unwrap_or_default();
        for spec_id in BTreeSet::from_iter(self.files.iter().map(spec_of)) {
            let format = ManifestFormat::new(table, spec_id)?;
            let added = self.files.iter().filter(|file| spec_of(file) == spec_id).map(|file| format.added(&data, file));
            let mut entries = added.collect::<Result<Vec<_>>>()?;
            let prefix = format!("{folder}/{}", format.name_prefix(self.job_id));
            let is_small =
                |manifest: &ManifestFile| manifest.path.starts_with(&prefix) && manifest.length < SMALL_MANIFESTS.1;
            if manifests.iter().filter(|manifest| is_small(manifest)).count() >= SMALL_MANIFESTS.0 {
                let small = Vec::from_iter(manifests.extract_if(.., |manifest| is_small(manifest)));
                for (manifest, content) in
                    small.iter().zip(try_join_all(small.iter().map(|of| self.storage.read(&of.path))).await?)
                {
                    let Some(content) = content else { return Ok(false) };
                    entries.extend(ManifestFormat::carried_over(manifest, &content)?);
                }
            }
            let path = format!("{prefix}{}-m0.avro", &Uuid::new_v4().to_string()[8..]);
            let (content, manifest) = format.write(path.clone(), &entries, (id, sequence_number))?;
            manifests.insert(0, manifest);
            written.push((path, content));
        }
        let (list, parent_id) =
            (format!("{folder}/snap-{id}-1-{}.avro", Uuid::new_v4()), parent.map(|of| of.snapshot_id));
        written.push((list.clone(), manifest_list::write(&manifests, (id, sequence_number), parent_id)?));
        try_join_all(written.iter().map(|(path, content)| self.storage.write(path, content.clone()))).await?;

        let mut snapshot = json!({
            "snapshot-id": id,
            "sequence-number": sequence_number,
            "timestamp-ms": chrono::Utc::now().timestamp_millis().max(parent.map_or(0, |of| of.timestamp_ms)),
            "manifest-list": list,
            "summary": self.summary(parent),
            "schema-id": table.current_schema_id,
        });
        parent_id.into_iter().for_each(|parent_id| snapshot["parent-snapshot-id"] = parent_id.into());
        let requirements = json!([
            {"type": "assert-table-uuid", "uuid": table.table_uuid},
            {"type": "assert-ref-snapshot-id", "ref": "main", "snapshot-id": parent_id},
        ]);
        let properties = json!({batch_key(self.job_id): self.batch.to_string(), job_key(self.job_name): self.job_id});
        let mut move_main =
            json!({"action": "set-snapshot-ref", "ref-name": "main", "type": "branch", "snapshot-id": id});
        // The update replaces the branch, with its own rules of retention.
        for (key, value) in
            table.refs["main"].as_object().into_iter().flatten().filter(|(key, _)| *key != "snapshot-id")
        {
            move_main[key] = value.clone();
        }
        let updates = json!([
            {"action": "add-snapshot", "snapshot": snapshot},
            move_main,
            {"action": "set-properties", "updates": properties},
        ]);
        // The files stay after a conflict too: a proxy that repeats a request is told of one with the first.
        self.catalog.update(requirements, updates).await
    }

    fn summary(&self, parent: Option<&Snapshot>) -> Value {
        let sum = |of: fn(&StagedFile) -> u64| self.files.iter().map(of).sum::<u64>();
        let added =
            [("data-files", sum(|_| 1)), ("records", sum(|file| file.rows)), ("files-size", sum(|file| file.bytes))];
        let mut summary =
            json!({"operation": "append", "engine-name": "tranche", batch_key(self.job_id): self.batch.to_string()});
        added.iter().for_each(|(what, count)| summary[format!("added-{what}")] = count.to_string().into());
        for (what, count) in
            added.into_iter().chain(["delete-files", "position-deletes", "equality-deletes"].map(|what| (what, 0)))
        {
            let key = format!("total-{what}");
            if let Some(before) = parent.map_or(Some(0), |parent| parent.summary.get(&key)?.parse::<u64>().ok()) {
                summary[key] = (before + count).to_string().into();
            }
        }
        summary
    }
}

/// Absent if the snapshot has expired since it was loaded.
async fn manifests_of(snapshot: Option<&Snapshot>, storage: &Storage) -> Result<Option<Vec<ManifestFile>>> {
    let Some(snapshot) = snapshot else { return Ok(Some(Vec::new())) };
    let list = snapshot.manifest_list.as_ref().ok_or_else(|| unsupported("a snapshot with no list of manifests"))?;
    storage.read(list).await?.map(|content| manifest_list::read(&content)).transpose()
}

/// The contents of the data files of `table`, which is `NAMESPACE.NAME`. It is for `tranche chaos`, whose tables nobody
/// else writes.
pub async fn data_files(catalog: &str, table: &str) -> Result<Vec<(String, bytes::Bytes)>> {
    let (namespace, name) = table.split_once('.').unwrap_or_default();
    let (url, namespace, name) =
        (Url::parse(catalog).map_err(Error::bad_job)?, vec![namespace.to_owned()], name.to_owned());
    let catalog = Catalog::new(CatalogSettings { url, warehouse: None, prefix: None, namespace, name, sign_in: None });
    let (Some(table), storage) = (catalog.load().await?, Storage::default()) else { return Ok(Vec::new()) };
    let gone = |path: &str| Error::fatal(format!("the table names {path}, which is gone"));
    let mut files = Vec::new();
    for manifest in manifests_of(table.snapshot()?, &storage).await?.ok_or_else(|| gone("a list of manifests"))? {
        let (_, entries) = avro::read(&storage.read(&manifest.path).await?.ok_or_else(|| gone(&manifest.path))?)?;
        let live = entries.iter().filter(|entry| avro::number(entry, "status") != Some(DELETED));
        for path in live.filter_map(|entry| avro::text(avro::field(entry, "data_file")?, "file_path")) {
            files.push((path.to_owned(), storage.read(path).await?.ok_or_else(|| gone(path))?));
        }
    }
    Ok(files)
}
