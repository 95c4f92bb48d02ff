//! Shares a batch's budget among partitions: half evenly and half by lag, with what a limit cuts off going to others.
//!
//! The quotas add up to the budget, or to all the limits if that is less. When the budget cannot give every
//! partition one record, those that have waited longest go first, so nobody starves.

#[derive(Clone, Copy, Debug)]
pub struct Demand {
    pub lag: u64,
    /// The most that the partition may take. At most `lag`.
    pub limit: u64,
    /// Any number that rises each time the partition gets a quota.
    pub last_served: u64,
}

pub fn share(budget: u64, demands: &[Demand]) -> Vec<u64> {
    if demands.iter().map(|demand| u128::from(demand.limit)).sum::<u128>() <= u128::from(budget) {
        return demands.iter().map(|demand| demand.limit).collect();
    }
    let mut quotas = vec![0; demands.len()];
    let mut claimants: Vec<usize> = (0..demands.len()).filter(|&index| demands[index].limit > 0).collect();
    if budget <= claimants.len() as u64 {
        claimants.sort_by_key(|&index| demands[index].last_served);
        claimants.iter().take(budget as usize).for_each(|&index| quotas[index] = 1);
        return quotas;
    }

    let even_half = (budget / 2).max(claimants.len() as u64);
    fill(even_half, &claimants, demands, |_| 1, &mut quotas);
    fill(budget - even_half, &claimants, demands, |demand| demand.lag.max(1), &mut quotas);
    quotas
}

/// Adds `amount` to the quotas in proportion to `weight`. Those who reach their limit soonest are served first, so
/// that what they cannot take is still there for the rest.
fn fill(mut amount: u64, claimants: &[usize], demands: &[Demand], weight: fn(&Demand) -> u64, quotas: &mut [u64]) {
    let room_and_weight = |&index: &usize| (demands[index].limit - quotas[index], weight(&demands[index]), index);
    let mut queue: Vec<(u64, u64, usize)> = claimants.iter().map(room_and_weight).collect();
    let times = |left: u64, right: u64| u128::from(left) * u128::from(right);
    queue.sort_by(|left, right| times(left.0, right.1).cmp(&times(right.0, left.1)));

    let mut weight_left: u128 = queue.iter().map(|&(_, weight, _)| u128::from(weight)).sum();
    for &(room, weight, index) in &queue {
        let portion = room.min((times(amount, weight) / weight_left) as u64);
        quotas[index] += portion;
        amount -= portion;
        weight_left -= u128::from(weight);
    }
    // Rounding down pushes records towards the end of the queue, where there may have been no room for them.
    for &(_, _, index) in &queue {
        let portion = amount.min(demands[index].limit - quotas[index]);
        quotas[index] += portion;
        amount -= portion;
    }
}
