//! What the journal remembers of a job's outputs, among its pinned schemas: the id of an output that was renamed, and
//! which outputs have one history, so that they may share state.

use std::collections::BTreeMap;
use std::ops::{Deref, DerefMut};

use crate::OutputId;

const ID: &str = "output id of ";
const COHORT: &str = "output cohort of ";

/// Reads or changes [`JobSpec::pinned_schemas`](super::JobSpec::pinned_schemas).
pub struct OutputPins<P>(pub P);

impl<P: Deref<Target = BTreeMap<String, String>>> OutputPins<P> {
    /// `name` is a section of the job file.
    pub fn id_of(&self, name: OutputId) -> OutputId {
        self.0.get(&key(ID, name)).and_then(|id| id.clone().try_into().ok()).unwrap_or(name)
    }

    pub fn name_of(&self, id: OutputId) -> OutputId {
        let id_text = String::from(id);
        let mut names = self.0.iter().filter(|(_, id)| **id == id_text).filter_map(|(key, _)| key.strip_prefix(ID));
        names.next().and_then(|name| name.to_owned().try_into().ok()).unwrap_or(id)
    }

    /// The output's cohort, and a digest of the query that it had when it joined it.
    fn cohort_of(&self, id: OutputId) -> Option<(u64, u64)> {
        let (cohort, digest) = self.0.get(&key(COHORT, id))?.split_once(' ')?;
        cohort.parse().ok().zip(digest.parse().ok())
    }
}

impl<P: DerefMut<Target = BTreeMap<String, String>>> OutputPins<P> {
    /// Forgets every pin that `is_kept` does not pick, unless it is about outputs.
    pub fn retain_others(&mut self, is_kept: impl Fn(&str) -> bool) {
        self.0.retain(|key, _| key.starts_with(ID) || key.starts_with(COHORT) || is_kept(key));
    }

    /// Has the section `name` go on as the output `id`.
    pub fn rename(&mut self, id: OutputId, name: OutputId) {
        self.0.insert(key(ID, name), id.into());
    }

    pub fn keep_names(&mut self, names: &[OutputId]) {
        self.0.retain(|pin, _| !pin.starts_with(ID) || names.iter().any(|&name| *pin == key(ID, name)));
    }

    /// Keeps an output that has run alone, and so has no cohort, apart from those that are added to it.
    pub fn note_alone(&mut self, id: OutputId) {
        self.0.entry(key(COHORT, id)).or_insert_with(|| "0 0".to_owned());
    }

    /// Gives each output its cohort, from a digest of its query. Outputs are of one cohort if they were added together
    /// and have only been edited together. Any other would find rows in shared state that it has never written.
    pub fn cohorts(&mut self, digests: &BTreeMap<OutputId, u64>) -> BTreeMap<OutputId, u64> {
        let first_free = digests.keys().filter_map(|&id| Some(self.cohort_of(id)?.0 + 1)).max().unwrap_or(0);
        let mut successors = BTreeMap::new();
        let mut cohort_of = |id, digest| match self.cohort_of(id) {
            Some((cohort, unedited)) if unedited == digest => cohort,
            earlier => {
                let next = first_free + successors.len() as u64;
                *successors.entry(earlier.map(|(cohort, _)| cohort)).or_insert(next)
            }
        };
        let cohorts = BTreeMap::from_iter(digests.iter().map(|(&id, &digest)| (id, cohort_of(id, digest))));
        self.0.retain(|key, _| !key.starts_with(COHORT));
        if cohorts.len() > 1 {
            self.0.extend(cohorts.iter().map(|(&id, cohort)| (key(COHORT, id), format!("{cohort} {}", digests[&id]))));
        }
        cohorts
    }
}

fn key(prefix: &str, output: OutputId) -> String {
    prefix.to_owned() + &String::from(output)
}
