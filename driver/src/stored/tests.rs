//! The stored forms, against all that releases have written.

use std::fs;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use tranche_common::stored::JournaledPlan;
use tranche_common::{Marker, OutputId, Partition};

use super::Stored;
use crate::core::Checkpoint;
use crate::shell::journal::rewrite;

fn files_under(folder: &Path) -> Vec<PathBuf> {
    let paths = fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path());
    paths.flat_map(|path| if path.is_dir() { files_under(&path) } else { vec![path] }).collect()
}

fn fixtures() -> Vec<PathBuf> {
    files_under(&Path::new(env!("CARGO_MANIFEST_DIR")).join("../tests/fixtures"))
}

#[test]
fn every_journal_entry_of_a_release_is_written_again_byte_for_byte() {
    let (mut entries, mut plans) = (0, 0);
    for path in fixtures().iter().filter(|path| path.parent().unwrap().ends_with("journal")) {
        let Ok(number) = path.file_name().unwrap().to_str().unwrap().parse() else { continue };
        let text = fs::read_to_string(path).unwrap();
        let (state, bytes) = rewrite::<Stored>(number, text.as_bytes());
        assert_eq!(String::from_utf8(bytes).unwrap(), text, "{}", path.display());
        entries += 1;
        // 0.1.0 works a digest out from the plan, so a rollback needs new plans to be spelled as it spelled them.
        if let Some(pending) = state.and_then(|state| state.checkpoint.pending.clone()) {
            assert_eq!(JournaledPlan::new((*pending.plan).clone()), pending.plan, "{}", path.display());
            plans += 1;
        }
    }
    assert!(entries > 100 && plans > 50, "{entries} entries, {plans} plans");
}

#[test]
fn every_marker_of_a_release_is_written_again_byte_for_byte() {
    let mut markers = Vec::new();
    for path in fixtures() {
        let name = path.file_name().unwrap().to_str().unwrap();
        if name == "database.sql" {
            let text = fs::read_to_string(&path).unwrap();
            markers.extend(text.split('\'').filter(|text| text.starts_with("{\"job_id\"")).map(str::to_owned));
        } else if name.starts_with("_tranche-") {
            let value = |line: &str| line.parse::<serde_json::Value>().unwrap()["value"].as_str().unwrap().to_owned();
            markers.extend(fs::read_to_string(&path).unwrap().lines().map(value));
        }
    }
    assert!(markers.len() > 100, "{} markers", markers.len());
    for text in markers {
        assert_eq!(serde_json::to_string(&serde_json::from_str::<Marker>(&text).unwrap()).unwrap(), text);
    }
}

#[test]
fn a_checkpoint_that_no_form_can_hold_is_refused() {
    let read = |path: &PathBuf| {
        let number =
            path.file_name()?.to_str()?.parse().ok().filter(|_| path.parent().unwrap().ends_with("journal"))?;
        rewrite::<Stored>(number, &fs::read(path).unwrap()).0
    };
    let stored = fixtures().iter().filter_map(read).find(|state| state.checkpoint.pending.is_some()).unwrap();
    let is_refused = |change: fn(&mut Checkpoint)| {
        let mut stored = stored.clone();
        change(Arc::make_mut(&mut stored.checkpoint));
        catch_unwind(AssertUnwindSafe(|| serde_json::to_string(&stored).unwrap())).is_err()
    };
    assert!(!is_refused(|_| {}));
    assert!(is_refused(|checkpoint| {
        let known = checkpoint.positions[0].partition.clone();
        checkpoint.output_mut(OutputId::Sink).ahead.partitions.entry(known).or_default();
    }));
    assert!(is_refused(|checkpoint| {
        let unknown = Partition { source: "none".into(), topic: "none".into(), index: 0 };
        checkpoint.output_mut(OutputId::DeadLetter).ahead.partitions.entry(unknown).or_default();
    }));
}
