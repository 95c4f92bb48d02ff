//! Versions of joined tables. One is loaded at each start, and again when a batch finds it older than `refresh`, so an
//! idle job loads nothing.

use std::collections::BTreeMap;
use std::time::Duration;

use tranche_common::{Epoch, Error, Result};

use super::outbox::{Outbox, backoff};
use super::{Command, Settings};

#[derive(Debug, Default)]
struct Table {
    refresh: Option<Duration>,
    path: Option<String>,
    /// When the version at `path` stops being good enough for a new batch.
    stale_at: Option<Duration>,
    /// The batch that waited for this version is not planned yet. It takes the version however old, or tables that
    /// are slow to load would go stale in turn for ever.
    is_awaited: bool,
    is_loading: bool,
    failures: u32,
    not_before: Duration,
    last_error: Option<Error>,
}

#[derive(Debug)]
pub(super) struct Tables {
    tables: BTreeMap<String, Table>,
    epoch: Epoch,
    loads: u64,
}

impl Tables {
    pub fn new(settings: &Settings, epoch: Epoch) -> Self {
        let table = |(name, &refresh): (&String, _)| (name.clone(), Table { refresh, ..Table::default() });
        Self { tables: settings.tables.iter().map(table).collect(), epoch, loads: 0 }
    }

    /// Loads what a new batch needs. True once it is all there.
    pub fn freshen(&mut self, out: &mut Outbox) -> bool {
        let mut is_ready = true;
        for (number, (name, table)) in self.tables.iter_mut().enumerate() {
            let is_stale = !table.is_awaited && table.stale_at.is_some_and(|instant| instant <= out.now.steady);
            if table.path.is_some() && !is_stale {
                continue;
            }
            is_ready = false;
            if !table.is_loading && out.is_due(table.not_before) {
                table.is_loading = true;
                self.loads += 1;
                let path = format!("tables/{number}/{:06}-{:09}.arrow", self.epoch.0, self.loads);
                out.send(Command::LoadTable { name: name.clone(), path });
            }
        }
        is_ready
    }

    /// No batch is waiting for a table.
    pub fn release(&mut self) {
        self.tables.values_mut().for_each(|table| table.is_awaited = false);
    }

    /// The versions for a batch that is being planned.
    pub fn pin(&mut self) -> BTreeMap<String, String> {
        self.release();
        self.tables.iter().filter_map(|(name, table)| Some((name.clone(), table.path.clone()?))).collect()
    }

    /// Returns the path of a version that is no longer wanted. A refresh that fails leaves the old version in use.
    pub fn on_loaded(&mut self, name: &str, result: Result<String>, out: &mut Outbox) -> Result<Option<String>> {
        let Some(table) = self.tables.get_mut(name) else { return Ok(None) };
        table.is_loading = false;
        table.stale_at = table.refresh.map(|refresh| out.after(refresh));
        table.is_awaited = true;
        match result {
            Ok(path) => {
                (table.failures, table.last_error) = (0, None);
                Ok(table.path.replace(path.clone()).filter(|earlier| *earlier != path))
            }
            Err(error) if table.path.is_none() && !error.kind.is_transient() => Err(error),
            Err(error) => {
                out.fault(format!("cannot load table {name}: {}", error.message));
                table.failures += 1;
                table.not_before = out.after(backoff(table.failures));
                table.last_error = Some(error);
                Ok(None)
            }
        }
    }

    pub fn paths(&self) -> impl Iterator<Item = &str> {
        self.tables.values().filter_map(|table| table.path.as_deref())
    }

    pub fn is_loading(&self) -> bool {
        self.tables.values().any(|table| table.is_loading)
    }

    /// A table that has no version yet because it cannot be loaded.
    pub fn outage(&self) -> Option<(&str, &Error)> {
        let mut missing = self.tables.iter().filter(|(_, table)| table.path.is_none());
        missing.find_map(|(name, table)| Some((name.as_str(), table.last_error.as_ref()?)))
    }
}
