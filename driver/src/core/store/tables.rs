//! Versions of joined tables. One is loaded at each start, and again when a batch finds it older than `refresh`, so an
//! idle job loads nothing.
//!
//! Only a table's first version holds batches up for as long as it takes. A refresh is waited for briefly, if at all,
//! and batches then go on with the last version.

use std::collections::BTreeMap;
use std::time::Duration;

use tranche_common::{Epoch, Error, Result};

use crate::core::event::Command;
use crate::core::outbox::Outbox;
use crate::core::settings::Settings;

/// The longest that a batch waits for a refresh.
const LONGEST_WAIT: Duration = Duration::from_secs(2);
/// However long `refresh` is, a load is reported as slow after this, and one that failed is tried again.
const LONGEST_PAUSE: Duration = Duration::from_secs(60);

#[derive(Debug, Default)]
struct JoinedTable {
    refresh: Option<Duration>,
    path: Option<String>,
    /// When a batch is next to start a load.
    stale_at: Option<Duration>,
    /// The batch that started a refresh is not planned yet. It starts no second one, or tables would go stale in turn
    /// for ever.
    is_awaited: bool,
    load: Option<Load>,
    last_load_took: Duration,
    failures: u32,
    not_before: Duration,
    /// Why there is no version, or no fresh one.
    last_error: Option<Error>,
}

#[derive(Debug)]
struct Load {
    path: String,
    began: Duration,
    holds_batches_until: Duration,
    /// Absent once the load has been reported as slow.
    slow_at: Option<Duration>,
}

#[derive(Debug)]
pub struct TableVersions {
    tables: BTreeMap<String, JoinedTable>,
    epoch: Epoch,
    loads: u64,
}

impl JoinedTable {
    /// How long a batch waits for the refresh of a version that has been stale for `overdue`. In a flowing stream that
    /// is next to nothing, and after an idle spell it is enough for a quick load.
    fn wait_for_refresh(&self, overdue: Duration) -> Duration {
        let is_quick = self.last_load_took <= LONGEST_WAIT / 2;
        if is_quick && Some(overdue) >= self.refresh { LONGEST_WAIT } else { overdue.min(LONGEST_WAIT) }
    }

    fn is_ready(&self, out: &mut Outbox) -> bool {
        self.path.is_some() && self.load.as_ref().is_none_or(|load| out.is_due(load.holds_batches_until))
    }
}

impl TableVersions {
    pub fn new(settings: &Settings, epoch: Epoch) -> Self {
        let table = |(name, &refresh): (&String, _)| (name.clone(), JoinedTable { refresh, ..JoinedTable::default() });
        Self { tables: settings.tables.iter().map(table).collect(), epoch, loads: 0 }
    }

    pub fn refresh(&mut self, out: &mut Outbox) -> bool {
        let mut is_ready = true;
        for (number, (name, table)) in self.tables.iter_mut().enumerate() {
            let overdue = table.stale_at.and_then(|instant| out.now().checked_sub(instant));
            let is_wanted = table.path.is_none() || (overdue.is_some() && !table.is_awaited);
            if is_wanted && table.load.is_none() && out.is_due(table.not_before) {
                self.loads += 1;
                let path = format!("tables/{number}/{:06}-{:09}.arrow", self.epoch.0, self.loads);
                out.send(Command::LoadTable { name: name.clone(), path: path.clone() });

                let wait = overdue.map_or(Duration::ZERO, |overdue| table.wait_for_refresh(overdue));
                let usual = table.refresh.unwrap_or(LONGEST_PAUSE).clamp(LONGEST_WAIT, LONGEST_PAUSE);
                let slow_at = Some(out.after(if wait == LONGEST_WAIT { LONGEST_WAIT } else { usual }));
                table.load = Some(Load { path, began: out.now(), holds_batches_until: out.after(wait), slow_at });
                table.is_awaited = table.path.is_some();
            }
            is_ready &= table.is_ready(out);
        }
        is_ready
    }

    pub fn report_slow_loads(&mut self, out: &mut Outbox) {
        for (name, table) in &mut self.tables {
            let Some(load) = &mut table.load else { continue };
            if let Some(slow_at) = load.slow_at.take_if(|&mut instant| out.is_due(instant)) {
                let why = format!("its load has taken over {} s", (slow_at - load.began).as_secs());
                out.fault(format!("table {name} is slow: {why}"));
                table.last_error = Some(Error::outage(why));
            }
        }
    }

    pub fn release(&mut self) {
        self.tables.values_mut().for_each(|table| table.is_awaited = false);
    }

    pub fn pin(&mut self) -> BTreeMap<String, String> {
        self.release();
        self.tables.iter().filter_map(|(name, table)| Some((name.clone(), table.path.clone()?))).collect()
    }

    /// Returns the path of a version that is no longer wanted. A refresh that fails leaves the old version in use.
    pub fn on_loaded(&mut self, name: &str, result: Result<String>, out: &mut Outbox) -> Result<Option<String>> {
        let Some(table) = self.tables.get_mut(name) else { return Ok(None) };
        table.last_load_took = table.load.take().map_or(Duration::ZERO, |load| out.since(load.began));
        match result {
            Ok(path) => {
                table.stale_at = table.refresh.map(|refresh| out.after(refresh));
                (table.failures, table.last_error) = (0, None);
                Ok(table.path.replace(path.clone()).filter(|earlier| *earlier != path))
            }
            Err(error) if table.path.is_none() && !error.kind.is_transient() => Err(error),
            Err(error) => {
                out.fault(format!("cannot load table {name}: {}", error.message));
                if table.path.is_some() {
                    table.stale_at = table.refresh.map(|refresh| out.after(refresh.min(LONGEST_PAUSE)));
                } else {
                    table.failures += 1;
                    table.not_before = out.retry_at(table.failures);
                }
                table.last_error = Some(error);
                Ok(None)
            }
        }
    }

    /// The paths of the versions in use, and of those that are being stored.
    pub fn paths(&self) -> impl Iterator<Item = &str> {
        let tables = self.tables.values();
        tables.flat_map(|table| table.path.iter().chain(table.load.as_ref().map(|load| &load.path))).map(String::as_str)
    }

    /// A table that has no version yet because its load fails or is slow.
    pub fn outage(&self) -> Option<(&str, &Error)> {
        self.first_error(false)
    }

    /// A sentence on a table whose refresh fails or is slow.
    pub fn staleness(&self) -> Option<String> {
        let (name, why) = self.first_error(true)?;
        Some(format!("Batches join the last version of table {name}, which is not refreshed: {}.", why.message))
    }

    fn first_error(&self, has_version: bool) -> Option<(&str, &Error)> {
        let mut tables = self.tables.iter().filter(|(_, table)| table.path.is_some() == has_version);
        tables.find_map(|(name, table)| Some((name.as_str(), table.last_error.as_ref()?)))
    }
}
