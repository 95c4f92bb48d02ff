//! The simulation's only source of chance.

use std::ops::RangeInclusive;
use std::time::Duration;

use rand::{RngExt, SeedableRng};
use rand_chacha::ChaCha8Rng;

pub struct SeededRng(ChaCha8Rng);

impl SeededRng {
    pub fn new(seed: u64) -> Self {
        Self(ChaCha8Rng::seed_from_u64(seed))
    }

    pub fn roll(&mut self, range: RangeInclusive<u64>) -> u64 {
        self.0.random_range(range)
    }

    pub fn one_in(&mut self, times: u64) -> bool {
        self.roll(1..=times) == 1
    }

    pub fn index(&mut self, count: usize) -> usize {
        self.0.random_range(0..count)
    }

    pub fn pick<T: Copy>(&mut self, choices: &[T]) -> T {
        choices[self.index(choices.len())]
    }

    pub fn millis(&mut self, range: RangeInclusive<u64>) -> Duration {
        Duration::from_millis(self.roll(range))
    }

    /// The delay of one message or step: mostly short, and now and then long enough for much else to overtake it.
    pub fn delay(&mut self) -> Duration {
        let most = if self.one_in(40) { 60_000 } else { 2_000 };
        Duration::from_micros(self.roll(50..=most))
    }
}
