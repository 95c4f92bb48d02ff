//! Turns orders into messages. A list of destinations is as long as the cluster is wide, and every sender needs it. So it
//! is encoded once, and a stream is sent it only when it differs from the last, which in a steady job is never.

use std::collections::BTreeMap;
use std::sync::Arc;

use bytes::Bytes;
use serde::Serialize;
use tranche_common::{Destination, LaneOrder, StageId};
use tranche_proto::to_executor::Message;

/// The latest list of each stage.
#[derive(Default)]
pub struct OrderEncoder(BTreeMap<StageId, (Arc<[Destination]>, Bytes)>);

/// The lists that one stream has been sent last.
#[derive(Default)]
pub struct SentDestinations(BTreeMap<StageId, Bytes>);

impl OrderEncoder {
    /// The messages must all go to the stream of `sent`, in this order.
    pub fn encode(&mut self, order: &LaneOrder, sent: &mut SentDestinations) -> impl Iterator<Item = Message> + use<> {
        let destinations = self.news(order.id.stage, &order.destinations, sent).map(Message::Destinations);
        destinations.into_iter().chain([Message::Order(encode(order))])
    }

    fn news(&mut self, stage: StageId, list: &Arc<[Destination]>, sent: &mut SentDestinations) -> Option<Bytes> {
        if list.is_empty() && !sent.0.contains_key(&stage) {
            return None;
        }
        let (latest, document) = self.0.entry(stage).or_insert_with(|| (list.clone(), encode(&(stage, list))));
        if !Arc::ptr_eq(latest, list) {
            if latest != list {
                *document = encode(&(stage, list));
            }
            *latest = list.clone();
        }
        // The stream's copy keeps the buffer alive, so an equal address means the same document.
        let before = sent.0.insert(stage, document.clone());
        before.is_none_or(|before| before.as_ptr() != document.as_ptr()).then(|| document.clone())
    }
}

pub(super) fn encode(document: &impl Serialize) -> Bytes {
    serde_json::to_vec(document).expect("the protocol's documents have only string keys").into()
}
