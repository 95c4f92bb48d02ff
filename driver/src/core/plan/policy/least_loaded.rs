//! Finds the least loaded executor of a group in constant time, while loads change.

/// A tournament tree: node `n` holds the winner of nodes `2n` and `2n + 1`, and the second half holds the members.
pub struct LeastLoaded(Vec<usize>);

impl LeastLoaded {
    /// `members` is not empty.
    pub fn new(members: &[usize], loads: &[f64]) -> Self {
        let mut tree = Self([members, members].concat());
        (1..members.len()).rev().for_each(|node| tree.replay(node, loads));
        tree
    }

    pub fn get(&self) -> usize {
        self.0[1]
    }

    /// The load of the member at `place` has changed.
    pub fn update(&mut self, place: usize, loads: &[f64]) {
        let mut node = self.0.len() / 2 + place;
        while node > 1 {
            node /= 2;
            self.replay(node, loads);
        }
    }

    fn replay(&mut self, node: usize, loads: &[f64]) {
        let (left, right) = (self.0[2 * node], self.0[2 * node + 1]);
        self.0[node] = if (loads[left], left) <= (loads[right], right) { left } else { right };
    }
}
