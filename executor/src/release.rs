//! Holds back the lanes whose orders left before their plan was durable.

use tokio::sync::watch;
use tranche_common::{BatchId, LaneOrder};

/// The last batch that the driver has released. One epoch gives a batch only one plan, so its number is enough.
#[derive(Default)]
pub struct Releases(watch::Sender<BatchId>);

impl Releases {
    pub fn release(&self, batch: BatchId) {
        self.0.send_replace(batch);
    }

    /// Returns once the plan of `order` is durable. If it never is, the attempt is cancelled.
    pub async fn wait(&self, order: &LaneOrder) {
        if order.is_early {
            let is_released = |&released: &BatchId| released >= order.id.batch;
            self.0.subscribe().wait_for(is_released).await.expect("the sender is borrowed");
        }
    }
}
