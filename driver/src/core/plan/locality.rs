//! Which executors are near a partition.

use std::collections::BTreeMap;
use std::sync::Arc;

use tranche_common::job::Locality;

use super::policy::placement::Preference;
use crate::core::cluster::ExecutorState;
use crate::core::event::Site;
use crate::core::input::PartitionState;

/// The executors, grouped by the hosts and racks that some partition asks for.
pub struct ExecutorGroups<'a> {
    by_host_name: BTreeMap<&'a str, Vec<usize>>,
    by_rack: BTreeMap<&'a str, Vec<usize>>,
    groups: Vec<Vec<usize>>,
    group_numbers: BTreeMap<Vec<usize>, usize>,
    /// By address, which only saves work: equal sites get equal answers.
    known: BTreeMap<*const Site, Preference>,
}

impl<'a> ExecutorGroups<'a> {
    pub fn new(executors: &[&'a ExecutorState]) -> Self {
        let (mut by_host_name, mut by_rack) = (BTreeMap::<_, Vec<_>>::new(), BTreeMap::<_, Vec<_>>::new());
        for (executor, state) in executors.iter().enumerate() {
            let site = &state.info().site;
            site.host_names.iter().for_each(|name| by_host_name.entry(name.as_str()).or_default().push(executor));
            site.rack.iter().for_each(|rack| by_rack.entry(rack.as_str()).or_default().push(executor));
        }
        Self { by_host_name, by_rack, groups: Vec::new(), group_numbers: BTreeMap::new(), known: BTreeMap::new() }
    }

    /// What the preferences that were given out refer to.
    pub fn groups(&self) -> &[Vec<usize>] {
        &self.groups
    }

    pub fn preference(&mut self, partition: PartitionState, locality: Locality) -> Preference {
        let site = match locality {
            Locality::Brokers => partition.log().leader.as_ref(),
            Locality::Fixed => partition.scheduling().fixed_host.as_ref(),
            Locality::Consistent => None,
        };
        let Some(site) = site else { return Preference::default() };
        if let Some(&known) = self.known.get(&Arc::as_ptr(site)) {
            return known;
        }
        let on_host = site.host_names.iter().filter_map(|name| self.by_host_name.get(name.as_str()));
        let on_host = on_host.flatten().copied().collect();
        let in_rack = site.rack.as_deref().and_then(|rack| self.by_rack.get(rack)).cloned().unwrap_or_default();
        let preference =
            Preference { host: self.group(on_host), rack: self.group(in_rack), is_pinned: locality == Locality::Fixed };
        self.known.insert(Arc::as_ptr(site), preference);
        preference
    }

    fn group(&mut self, mut executors: Vec<usize>) -> Option<usize> {
        executors.sort_unstable();
        executors.dedup();
        executors.first()?;
        Some(*self.group_numbers.entry(executors).or_insert_with_key(|executors| {
            self.groups.push(executors.clone());
            self.groups.len() - 1
        }))
    }
}
