//! Which waiting files to merge. A merge takes files that follow each other in their group, so rows keep their order.

use std::collections::BTreeMap;

use tranche_common::StagedFile;

/// About how many small files may wait before they are merged, over all groups.
const FILES_IN_ALL: usize = 96;
/// The least and the most of those in one group. With fewer, each row would be copied more often.
const FILES_IN_A_GROUP: (usize, usize) = (4, 16);

type Run<'a> = Vec<&'a StagedFile>;

/// Merges that leave as few files as can be. `is_busy` picks those that are being merged.
pub fn of_closed(files: &[StagedFile], file_bytes: u64, is_busy: impl Fn(&StagedFile) -> bool) -> Vec<Run<'_>> {
    let idle = groups(files).into_iter().filter(|group| !group.iter().any(|file| is_busy(file)));
    idle.flat_map(|group| packed(&group, file_bytes)).collect()
}

/// Merges that keep the number of files small while more come. An older file joins only when the newer ones add up to
/// half its size, so each row is copied a logarithmic number of times.
pub fn of_open(files: &[StagedFile], file_bytes: u64, is_busy: impl Fn(&StagedFile) -> bool) -> Vec<Run<'_>> {
    let groups = groups(files);
    let enough = (FILES_IN_ALL / groups.len().max(1)).clamp(FILES_IN_A_GROUP.0, FILES_IN_A_GROUP.1);
    let mut merges = Vec::new();
    for group in &groups {
        let small = group.rsplit(|file| is_busy(file) || file.bytes > file_bytes / 2).next().unwrap_or_default();
        if small.len() < enough {
            continue;
        }
        let (mut first, mut newer_bytes) = (small.len(), 0);
        while first > 0 && (small.len() - first < enough / 2 || small[first - 1].bytes <= 2 * newer_bytes) {
            first -= 1;
            newer_bytes += small[first].bytes;
        }
        merges.extend(packed(&small[first..], file_bytes));
    }
    merges
}

/// Whether small files come faster than they are merged.
pub fn is_behind(files: &[StagedFile], file_bytes: u64, lanes: usize) -> bool {
    let small = |group: &Run| group.iter().filter(|file| file.bytes <= file_bytes / 2).count();
    let groups = groups(files);
    groups.iter().map(small).sum::<usize>() > 4 * FILES_IN_ALL.max(groups.len() * FILES_IN_A_GROUP.0.max(lanes))
}

fn groups(files: &[StagedFile]) -> Vec<Run<'_>> {
    let mut groups = BTreeMap::<u64, Run>::new();
    for (group, file) in files.iter().filter_map(|file| Some((file.group?, file))) {
        groups.entry(group).or_default().push(file);
    }
    groups.into_values().collect()
}

/// Runs of two or more of `files`, each of at most `file_bytes`.
fn packed<'a>(files: &[&'a StagedFile], file_bytes: u64) -> Vec<Run<'a>> {
    let (mut runs, mut bytes) = (vec![Run::new()], 0);
    for &file in files {
        bytes += file.bytes;
        match runs.last_mut() {
            Some(run) if bytes <= file_bytes => run.push(file),
            _ => {
                runs.push(vec![file]);
                bytes = file.bytes;
            }
        }
    }
    runs.retain(|run| run.len() > 1);
    runs
}
