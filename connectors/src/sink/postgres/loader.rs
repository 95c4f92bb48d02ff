//! Getting tuples into the table: straight in, or through a temporary table that is merged by key.

use std::pin::Pin;

use bytes::Bytes;
use futures::SinkExt;
use tokio_postgres::{Client, CopyInSink, Error, Statement};

use super::table::Table;
use super::target::{Target, list, quote};

const HEADER: &[u8] = b"PGCOPY\n\xff\r\n\0\0\0\0\0\0\0\0\0";
const TRAILER: &[u8] = b"\xff\xff";
/// Its columns are `c0`, `c1` and so on, so that no name of the user's can clash with `rank` or `is_delete`.
const CHANGES: &str = "pg_temp.tranche_changes";

pub(super) struct Loader {
    copy: Statement,
    /// Applies the last change of each key to the table, and empties the temporary one.
    merge: Option<String>,
    copying: Option<Pin<Box<CopyInSink<Bytes>>>>,
}

impl Loader {
    pub async fn new(client: &Client, target: &Target, table: &Table) -> Result<Self, Error> {
        let (into, merge) = if target.key.is_empty() {
            (format!("{} ({})", target.quoted(), target.column_list()), None)
        } else {
            let columns =
                table.columns.iter().enumerate().map(|(place, column)| format!("c{place} {}", column.type_name));
            let create = format!(
                "CREATE TEMPORARY TABLE {CHANGES} ({}, rank bigint, is_delete boolean) ON COMMIT DELETE ROWS",
                list(columns)
            );
            client.batch_execute(&create).await?;
            (CHANGES.to_owned(), Some(merge(target)))
        };
        let copy = client.prepare(&format!("COPY {into} FROM STDIN (FORMAT binary)")).await?;
        Ok(Self { copy, merge, copying: None })
    }

    /// The server takes them in while the next ones are made. It may refuse them as late as in [`Self::apply`].
    pub async fn send(&mut self, client: &Client, tuples: Bytes) -> Result<(), Error> {
        let copying = match &mut self.copying {
            Some(copying) => copying,
            none => {
                let copying = none.insert(Box::pin(client.copy_in(&self.copy).await?));
                copying.feed(Bytes::from_static(HEADER)).await?;
                copying
            }
        };
        copying.feed(tuples).await
    }

    /// Puts all that was sent into the table. Changes stay in the temporary table until the commit, unless `clears`.
    pub async fn apply(&mut self, client: &Client, clears: bool) -> Result<(), Error> {
        let Some(mut copying) = self.copying.take() else { return Ok(()) };
        copying.feed(Bytes::from_static(TRAILER)).await?;
        copying.as_mut().finish().await?;
        match &self.merge {
            Some(merge) if clears => client.batch_execute(&format!("{merge}; TRUNCATE {CHANGES}")).await,
            Some(merge) => client.batch_execute(merge).await,
            None => Ok(()),
        }
    }

    /// Fails the `COPY`, if one is under way, so that the connection takes statements again.
    pub fn cancel(&mut self) {
        self.copying = None;
    }
}

/// Rows are written in the order of their keys, so that two lanes with keys in common wait instead of deadlocking.
fn merge(target: &Target) -> String {
    let table = target.quoted();
    let name = |place: usize| quote(&target.columns[place].name);
    let key = list(target.key.iter().map(|place| format!("c{place}")));
    let last_changes = format!("(SELECT DISTINCT ON ({key}) * FROM {CHANGES} ORDER BY {key}, rank DESC) AS change");

    let others = (0..target.columns.len()).filter(|place| !target.key.contains(place));
    let updates = list(others.map(|place| format!("{0} = excluded.{0}", name(place))));
    let upsert = format!(
        "INSERT INTO {table} AS existing ({}) OVERRIDING SYSTEM VALUE SELECT {} FROM {last_changes} \
         WHERE NOT is_delete ON CONFLICT ({}) DO {}",
        target.column_list(),
        list((0..target.columns.len()).map(|place| format!("c{place}"))),
        target.key_list(),
        if updates.is_empty() { "NOTHING".to_owned() } else { format!("UPDATE SET {updates}") },
    );
    if target.delete.is_none() {
        return upsert;
    }
    let same_key: Vec<_> =
        target.key.iter().map(|&place| format!("existing.{} = change.c{place}", name(place))).collect();
    let same_key = same_key.join(" AND ");
    format!("DELETE FROM {table} AS existing USING {last_changes} WHERE change.is_delete AND {same_key}; {upsert}")
}
