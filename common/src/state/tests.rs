use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::part::MIN_FILES_TO_MERGE;
use super::*;
use crate::{Attempt, LaneId, ShardId};

const SHARDS: u32 = 6;

fn set(bits: u8) -> ShardSet {
    (0..SHARDS).filter(|shard| bits >> shard & 1 == 1).map(ShardId).collect()
}

fn delta(number: usize, shards: ShardSet, bytes: u64) -> StateFile {
    StateFile::new(format!("delta {number}"), shards, bytes)
}

fn compaction(manifest: &StateManifest, shards: ShardSet, number: usize) -> Option<Compaction> {
    let (inputs, is_complete) = manifest.part(&shards).files_to_merge()?;
    let (epoch, stage, clock, output_path) =
        (Epoch(1), StageId(1), BatchClock::default(), format!("snapshot {number}"));
    Some(Compaction { epoch, stage, shards, inputs, is_complete, clock, output_path })
}

#[test]
fn a_path_tells_its_origin_and_never_repeats() {
    let (epoch, batch, stage) = (Epoch(3), BatchId(41), StageId(1));
    let id = LaneAttempt { epoch, batch, stage, lane: LaneId(7), attempt: Attempt(2) };
    assert!(StateFile::delta_path(id).starts_with("state/1/000003-000000000041-7-2-"));
    assert_ne!(StateFile::delta_path(id), StateFile::delta_path(id));
    for path in [StateFile::delta_path(id), StateFile::snapshot_path(stage, epoch, batch, 9)] {
        assert_eq!(StateFile::origin(&path), Some((epoch, batch)));
    }
    for path in ["tables/1/3-4-5", "state/1/notes.txt", "state/3-4-5.delta"] {
        assert_eq!(StateFile::origin(path), None);
    }
}

#[test]
fn files_and_rewriting_stay_logarithmic() {
    let (mut manifest, mut rewritten, mut most_files) = (StateManifest::default(), 0, 0);
    for number in 0..10_000 {
        manifest.add_deltas(vec![delta(number, ShardSet::all(SHARDS), 1)]);
        most_files = most_files.max(manifest.files.len());
        if let Some(compaction) = compaction(&manifest, ShardSet::all(SHARDS), number) {
            let bytes = compaction.inputs.iter().map(|file| file.bytes).sum();
            rewritten += bytes;
            assert_eq!(manifest.add_snapshots(&[(compaction.clone(), bytes)]).len(), compaction.inputs.len());
        }
    }
    assert_eq!(most_files, MIN_FILES_TO_MERGE);
    assert!(rewritten < 20 * 10_000, "each row was rewritten {} times", rewritten / 10_000);
}

/// The deltas that each file holds for each shard, by path.
type Contents = std::collections::BTreeMap<(String, ShardId), Vec<usize>>;

fn replay(files: &[StateFile], contents: &Contents, shard: ShardId) -> Vec<usize> {
    let live = files.iter().filter(|file| file.shards.contains(shard));
    live.flat_map(|file| contents[&(file.path.clone(), shard)].clone()).collect()
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

    /// Lanes change their shards at every batch, and snapshots overlap and finish in any order.
    #[test]
    fn every_shard_replays_each_of_its_deltas_once_and_in_order(
        steps in prop::collection::vec((0..6u8, 1..64u8, 1..1000u64), 1..200),
    ) {
        let (mut manifest, mut contents) = (StateManifest::default(), Contents::new());
        let (mut running, mut history) = (Vec::<Compaction>::new(), vec![Vec::new(); SHARDS as usize]);
        for (number, (action, bits, bytes)) in steps.into_iter().enumerate() {
            if action == 0 && let Some(compaction) = compaction(&manifest, set(bits), number) {
                for shard in compaction.shards.iter() {
                    let merged = replay(&compaction.inputs, &contents, shard);
                    prop_assert!(!compaction.is_complete || merged == history[shard.0 as usize]);
                    contents.insert((compaction.output_path.clone(), shard), merged);
                }
                running.push(compaction);
            } else if action == 1 && !running.is_empty() {
                let mut finished = vec![(running.remove(bits as usize % running.len()), bytes)];
                let beside = running.iter().position(|other| !other.shards.overlaps(&finished[0].0.shards));
                finished.extend(beside.map(|place| (running.remove(place), bytes)));
                let before = manifest.clone();
                let freed = manifest.add_snapshots(&finished);
                contents.retain(|(path, _), _| !freed.contains(path));
                if finished.iter().all(|(compaction, _)| freed.contains(&compaction.output_path)) {
                    prop_assert_eq!(&manifest, &before);
                }
            } else {
                let delta = delta(number, set(bits), bytes);
                for shard in delta.shards.iter() {
                    contents.insert((delta.path.clone(), shard), vec![number]);
                    history[shard.0 as usize].push(number);
                }
                manifest.add_deltas(vec![delta]);
            }
            let lanes = [set(bits), set(!bits)];
            let parts = manifest.split(&lanes);
            for (shard, history) in ShardSet::all(SHARDS).iter().zip(&history) {
                let lane = usize::from(lanes[1].contains(shard));
                let mut part = parts[lane].to_manifest();
                prop_assert_eq!(&part, &manifest.part(&lanes[lane]).to_manifest());
                prop_assert!(part.files.iter().all(|file| !file.shards.is_empty() && !file.shards.overlaps(&lanes[1 - lane])));
                part.heads.retain(|head| head.shards.contains(shard));
                prop_assert_eq!(&replay(&part.files, &contents, shard), history);
                let heads: Vec<_> = part.heads.into_iter().map(|head| head.last_delta).collect();
                prop_assert_eq!(heads, Vec::from_iter(history.last().map(|last| format!("delta {last}"))));
            }
        }
    }
}
