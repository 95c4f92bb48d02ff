//! The parts of an order that take a walk over a whole stage to find. They are found once for all orders that go out
//! together, so that a batch's orders cost no more than its lanes.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

use tranche_common::{Destination, LaneAttempt, LaneInput, StageId, StateManifest};

use super::lane::Lane;
use super::lanes::{LaneIndex, Lanes};
use crate::core::checkpoint::Checkpoint;
use crate::core::cluster::Cluster;

/// Valid while no lane after a shuffle gets a new attempt once its senders have been asked for.
#[derive(Debug, Default)]
pub struct OrderParts {
    /// By sending stage: the last list, and the values of [`Lane::fed_through`] that it is right for.
    destinations: BTreeMap<StageId, (Range<u64>, Arc<[Destination]>)>,
    /// In step with the stage's lanes. Absent once taken.
    states: BTreeMap<StageId, Vec<Option<StateManifest>>>,
}

impl OrderParts {
    /// The live attempts that still need the rows of `sender`.
    pub fn destinations(&mut self, sender: &Lane, lanes: &Lanes, cluster: &Cluster) -> Arc<[Destination]> {
        let (stage, fed_through) = (sender.key().stage, sender.fed_through());
        if let Some((_, list)) = self.destinations.get(&stage).filter(|(valid, _)| valid.contains(&fed_through)) {
            return list.clone();
        }
        let (mut valid, mut list) = (0..u64::MAX, Vec::new());
        for (lane, input) in lanes.topology().consumers(stage).flat_map(|stage| lanes.with_inputs(stage)) {
            let (Some(live), LaneInput::Shards(shards)) = (lane.live().last(), input) else { continue };
            if live.serial <= fed_through {
                valid.start = valid.start.max(live.serial);
                continue;
            }
            valid.end = valid.end.min(live.serial);
            let address = cluster.executor(live.executor).info().shuffle_address.clone();
            let LaneAttempt { stage, lane, attempt, .. } = live.id;
            list.push(Destination { stage, lane, attempt, shards: shards.clone(), address });
        }
        let list: Arc<[Destination]> = list.into();
        self.destinations.insert(stage, (valid, list.clone()));
        list
    }

    /// The committed state of a lane's shards.
    pub fn state(&mut self, index: LaneIndex, lanes: &Lanes, checkpoint: &Checkpoint) -> StateManifest {
        let stage = lanes[index].key().stage;
        let (LaneInput::Shards(shards), Some(state)) = (lanes.input(index), checkpoint.state.get(stage.index())) else {
            return StateManifest::default();
        };
        let states = self.states.entry(stage).or_insert_with(|| {
            let parts = state.manifest.split(lanes.plan().shards_of(stage).map(|(_, shards)| shards));
            parts.iter().map(|part| Some(part.to_manifest())).collect()
        });
        states[index.place()].take().unwrap_or_else(|| state.manifest.part(shards).to_manifest())
    }
}
