//! Reading from a follower in the reader's rack (KIP-392). The leader picks it, if its `replica.selector.class` says so.
//!
//! A follower is trusted only for records. Whatever else it says, the leader is asked instead.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use kafka_protocol::protocol::StrBytes;

use crate::TopicPartition;
use crate::wire::{Address, text};

/// A follower may fall out of sync, and a nearer one may come.
const CHOICE_LASTS: Duration = Duration::from_secs(300);
/// A leader names the same follower whenever it is told the rack.
const SHUNNED_FOR: Duration = Duration::from_secs(15);

pub(super) struct Followers {
    rack: Option<StrBytes>,
    /// With when each was chosen.
    chosen: HashMap<TopicPartition, (Address, Instant)>,
    shunned_until: Instant,
}

impl Followers {
    pub fn new(rack: Option<&str>) -> Self {
        Self { rack: rack.map(text), chosen: HashMap::new(), shunned_until: Instant::now() }
    }

    /// What to tell a leader.
    pub fn rack(&self) -> Option<StrBytes> {
        self.rack.clone().filter(|_| self.shunned_until <= Instant::now())
    }

    pub fn of(&self, partition: &TopicPartition) -> Option<Address> {
        let (follower, since) = self.chosen.get(partition)?;
        (since.elapsed() < CHOICE_LASTS).then(|| follower.clone())
    }

    /// `follower` is absent if the leader has named a broker that is not known.
    pub fn choose(&mut self, partition: &TopicPartition, follower: Option<Address>) {
        match follower {
            Some(follower) => drop(self.chosen.insert(partition.clone(), (follower, Instant::now()))),
            None => self.shun(),
        }
    }

    /// Has only leaders serve for a while.
    pub fn shun(&mut self) {
        tracing::debug!("a follower did not serve a fetch, so leaders are read");
        self.chosen.clear();
        self.shunned_until = Instant::now() + SHUNNED_FOR;
    }
}
