use std::time::Duration;

use proptest::collection::vec;
use proptest::option;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use tranche_common::job::Pid;
use tranche_common::{LaneId, Offset, ShardSet};

use super::adaptive::{Adaptive, SmallFiles};
use super::pid::PidController;
use super::placement::{Item, Preference, place};
use super::quota::{Demand, share};
use super::shards::{Division, divide};
use super::split::{piece_counts, pieces};

fn amount() -> impl Strategy<Value = u64> {
    prop_oneof![0..20u64, 0..1_000_000u64, 0..=i64::MAX as u64]
}

fn demands() -> impl Strategy<Value = Vec<Demand>> {
    let demand = |(lag, cap): (u64, Option<u64>)| Demand { lag, limit: lag.min(cap.unwrap_or(lag)), last_served: 0 };
    vec((amount(), option::of(amount())).prop_map(demand), 0..40)
}

fn uncapped(lags: &[u64]) -> Vec<Demand> {
    lags.iter().map(|&lag| Demand { lag, limit: lag, last_served: 0 }).collect()
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

    #[test]
    fn quotas_spend_the_budget_exactly_and_within_every_limit(budget in amount(), demands in demands()) {
        let quotas = share(budget, &demands);
        let wanted: u128 = demands.iter().map(|demand| u128::from(demand.limit)).sum();
        prop_assert_eq!(quotas.iter().copied().map(u128::from).sum::<u128>(), wanted.min(budget.into()));
        prop_assert!(quotas.iter().zip(&demands).all(|(&quota, demand)| quota <= demand.limit));
    }

    #[test]
    fn each_partition_gets_its_part_of_the_even_half(budget in amount(), demands in demands()) {
        let claimants = demands.iter().filter(|demand| demand.limit > 0).count().max(1) as u64;
        let least = (budget / 2 / claimants).max(u64::from(budget >= claimants));
        for (quota, demand) in share(budget, &demands).into_iter().zip(&demands) {
            prop_assert!(quota >= least.min(demand.limit), "{} is less than {}", quota, least);
        }
    }

    #[test]
    fn nobody_starves_under_a_tiny_budget(budget in 1..8u64, lags in vec(1..1_000_000u64, 1..40)) {
        let mut demands = uncapped(&lags);
        for batch in 1..=(lags.len() as u64).div_ceil(budget) {
            for (quota, demand) in share(budget, &demands).into_iter().zip(&mut demands) {
                demand.last_served = if quota > 0 { batch } else { demand.last_served };
            }
        }
        prop_assert!(demands.iter().all(|demand| demand.last_served > 0));
    }

    #[test]
    fn pieces_tile_their_range_evenly(from in 0..1_000_000i64, size in 1..1u64 << 40, count in 1..200u64) {
        let (from, count) = (Offset(from), count.min(size));
        let pieces: Vec<_> = pieces((from, from.plus(size)), count).collect();
        prop_assert_eq!((pieces.len() as u64, pieces[0].0, pieces[pieces.len() - 1].1), (count, from, from.plus(size)));
        prop_assert!(pieces.windows(2).all(|pair| pair[0].1 == pair[1].0));
        prop_assert!(pieces.iter().all(|(from, until)| (size / count..=size.div_ceil(count)).contains(&from.distance_to(*until))));
    }

    #[test]
    fn ranges_are_cut_no_more_than_both_settings_need(
        sizes in vec(prop_oneof![1..5u64, 1..5_000u64], 0..20),
        min_tasks in 0..100u64,
        largest in 1..3_000u64,
    ) {
        let counts = piece_counts(&sizes, min_tasks, largest);
        prop_assert!(sizes.iter().zip(&counts).all(|(&size, &count)| count <= size && size.div_ceil(count) <= largest));
        let for_size: u64 = sizes.iter().map(|size| size.div_ceil(largest)).sum();
        prop_assert_eq!(counts.iter().sum::<u64>(), for_size.max(min_tasks.min(sizes.iter().sum())));
    }

    #[test]
    fn shards_are_divided_evenly_and_move_no_more_than_they_must(
        shards in 1..200u32,
        clusters in vec(proptest::collection::btree_set(0..12u32, 1..12), 1..6),
    ) {
        let mut before = Division::new();
        for cluster in clusters {
            let lanes: Vec<LaneId> = cluster.into_iter().map(LaneId).collect();
            let after = divide(shards, &lanes, lanes.len(), &before);
            let sizes = || after.iter().map(|(_, held)| held.len());
            prop_assert_eq!(after.iter().flat_map(|(_, held)| held.iter()).collect::<ShardSet>(), ShardSet::all(shards));
            prop_assert_eq!(sizes().sum::<usize>(), shards as usize);
            prop_assert_eq!(after.len(), lanes.len().min(shards as usize));
            prop_assert!(sizes().max().unwrap() - sizes().min().unwrap() <= 1);
            for (lane, held) in &after {
                // A lane gains or loses shards, never both.
                if let Some((_, earlier)) = before.iter().find(|(earlier, _)| earlier == lane) {
                    prop_assert_eq!(held.intersection(earlier).len(), held.len().min(earlier.len()));
                }
            }
            prop_assert_eq!(&divide(shards, &lanes, lanes.len(), &after), &after);
            before = after;
        }
    }
}

#[test]
fn half_of_the_budget_is_even_and_half_follows_lag() {
    assert_eq!(share(1_000, &uncapped(&[90_000, 10_000])), [250 + 450, 250 + 50]);
}

/// Executors with their slots, on four hosts in two racks, and tasks whose leaders may be on none of them.
#[derive(Clone, Debug)]
struct Cluster {
    slots: Vec<u32>,
    groups: Vec<Vec<usize>>,
    items: Vec<Item>,
}

fn cluster(slots: impl Strategy<Value = u32>) -> impl Strategy<Value = Cluster> {
    let task = (prop_oneof![1..10u64, 1..100_000u64], 0..6usize, option::of(0..12usize), proptest::bool::weighted(0.1));
    (vec((slots, 0..4usize), 1..12), vec(task, 0..80)).prop_map(|(executors, tasks)| {
        let mut groups: Vec<Vec<usize>> = Vec::new();
        let mut group = |is_member: &dyn Fn(usize) -> bool| {
            let members: Vec<usize> = (0..executors.len()).filter(|&index| is_member(executors[index].1)).collect();
            members.first()?;
            groups.push(members);
            Some(groups.len() - 1)
        };
        let sites: Vec<_> = (0..6).map(|at| (group(&|host| host == at), group(&|host| host % 2 == at % 2))).collect();
        let item = |(weight, leader, previous, is_pinned): (u64, usize, Option<usize>, bool)| Item {
            weight,
            preference: Preference { host: sites[leader].0, rack: sites[leader].1, is_pinned },
            previous: previous.filter(|&executor| executor < executors.len()),
        };
        Cluster {
            items: tasks.into_iter().map(item).collect(),
            slots: executors.iter().map(|pair| pair.0).collect(),
            groups,
        }
    })
}

fn from_places(items: &[Item], places: &[usize]) -> Vec<Item> {
    items.iter().zip(places).map(|(item, &place)| Item { previous: Some(place), ..*item }).collect()
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

    #[test]
    fn placing_again_moves_nothing_and_pins_hold(Cluster { slots, groups, items } in cluster(1..8u32)) {
        let places = place(&items, &groups, &slots);
        prop_assert_eq!(&place(&from_places(&items, &places), &groups, &slots), &places);
        for (item, place) in items.iter().zip(&places).filter(|(item, _)| item.preference.is_pinned) {
            prop_assert!(item.preference.host.is_none_or(|host| groups[host].contains(place)));
        }
    }

    #[test]
    fn locality_never_idles_the_cluster(Cluster { slots, groups, mut items } in cluster(Just(1))) {
        items.iter_mut().for_each(|item| item.preference.is_pinned = false);
        let mut loads = vec![0; slots.len()];
        place(&items, &groups, &slots).into_iter().zip(&items).for_each(|(place, item)| loads[place] += item.weight);
        let fair = loads.iter().sum::<u64>() as f64 / slots.len() as f64;
        let heaviest = items.iter().map(|item| item.weight).max().unwrap_or(0);
        let spread = loads.iter().max().unwrap() - loads.iter().min().unwrap();
        prop_assert!(spread as f64 <= heaviest as f64 + 0.3 * fair, "{:?}", loads);
    }

    #[test]
    fn with_even_leaders_every_task_is_beside_its_own(hosts in 1..10usize, each in 1..10usize, slots in 1..5u32) {
        let groups: Vec<Vec<usize>> = (0..hosts).map(|host| vec![host]).collect();
        let item = |task| Item { weight: 100, preference: Preference { host: Some(task % hosts), ..Preference::default() }, previous: None };
        let places = place(&(0..hosts * each).map(item).collect::<Vec<_>>(), &groups, &vec![slots; hosts]);
        prop_assert!(places.iter().enumerate().all(|(task, &place)| place == task % hosts));
    }

    #[test]
    fn a_new_executor_takes_about_its_share_and_nothing_else_moves(executors in 1..20usize, tasks in 1..400usize) {
        let items = vec![Item { weight: 100, ..Item::default() }; tasks];
        let before = place(&items, &[], &vec![1; executors]);
        let after = place(&from_places(&items, &before), &[], &vec![1; executors + 1]);
        let share = tasks as f64 / (executors + 1) as f64;
        let moved = before.iter().zip(&after).filter(|(before, after)| before != after).count();
        prop_assert_eq!(moved, after.iter().filter(|&&place| place == executors).count());
        prop_assert!((0.95 * share - 1.0..=share + 1.0).contains(&(moved as f64)), "{} moved for a share of {}", moved, share);
    }

    /// Against a machine that follows the model exactly.
    #[test]
    fn adaptive_finds_the_size_that_fits(fixed_ms in 0..3_000u64, nanos_per_record in 100..2_000_000u64) {
        let fixed = Duration::from_millis(fixed_ms);
        let for_records = |records: u64| Duration::from_nanos(records * nanos_per_record);
        let mut adaptive = Adaptive::new(Duration::ZERO);
        for _ in 0..30 {
            adaptive.observe(adaptive.budget(), fixed + for_records(adaptive.budget()));
        }
        let spent = for_records(adaptive.budget());
        let ideal = Duration::from_millis(900).saturating_sub(fixed).max(fixed);
        prop_assert!(spent >= ideal / 3 && spent <= ideal * 11 / 10, "{:?} for records, not {:?}", spent, ideal);
    }
}

#[test]
fn a_machine_that_slows_down_is_not_mistaken_for_a_fixed_cost() {
    let mut adaptive = Adaptive::new(Duration::ZERO);
    let mut times = Vec::new();
    for micros_per_record in [[1; 10], [3; 10]].concat() {
        times.push(Duration::from_micros(10_000 + adaptive.budget() * micros_per_record));
        adaptive.observe(adaptive.budget(), times[times.len() - 1]);
    }
    assert!(times[11..].iter().all(|time| time.as_millis() <= 2_000), "{times:?}");
    assert!((800..=1_000).contains(&times[19].as_millis()), "{times:?}");
}

#[test]
fn a_trickle_does_not_shrink_the_adaptive_budget() {
    let mut adaptive = Adaptive::new(Duration::ZERO);
    for _ in 0..5 {
        adaptive.observe(adaptive.budget(), Duration::from_micros(10_000 + adaptive.budget()));
    }
    let learned = adaptive.budget();
    (0..1_000).for_each(|batch| adaptive.observe(1 + batch % 7, Duration::from_millis(8 + batch % 30)));
    assert!(learned > 800_000 && adaptive.budget() >= learned, "{learned} became {}", adaptive.budget());
}

/// The sizes of ten batches, where a record takes 10 µs and each folder that has one gets a file, which takes 5 ms.
fn sizes_with_folders(folders: u64) -> Vec<u64> {
    let mut adaptive = Adaptive::new(Duration::ZERO);
    let batch = |_| {
        let records = adaptive.budget();
        let (files, for_records) = (records.min(folders), Duration::from_micros(10 * records));
        let took = for_records + Duration::from_millis(5 * files);
        adaptive.observe(records, took);
        adaptive.allow_for_files(records, took, SmallFiles { for_records, most_files_of_a_lane: files });
        records
    };
    (0..10).map(batch).collect()
}

#[test]
fn batches_outgrow_the_cost_of_many_folders_but_not_what_a_lane_may_write() {
    let sizes = sizes_with_folders(5_000);
    assert_eq!(sizes[..3], [500, 8_000, 30_400]);
    assert!(sizes[7..].iter().all(|size| (1_000_000..=3_000_000).contains(size)), "{sizes:?}");
    assert_eq!(sizes_with_folders(u64::MAX).into_iter().max(), Some(19_000));
}

#[test]
fn the_least_budget_is_left_once_the_cost_has_become_fixed() {
    let mut adaptive = Adaptive::new(Duration::ZERO);
    (0..10).for_each(|_| adaptive.observe(adaptive.budget(), Duration::from_millis(100 * adaptive.budget())));
    assert!(adaptive.budget() <= 32);
    (0..20).for_each(|_| adaptive.observe(adaptive.budget(), Duration::from_secs(2)));
    assert!(adaptive.budget() > 100_000, "{}", adaptive.budget());
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

    #[test]
    fn a_fixed_cost_that_wavers_does_not_drive_the_size_down(fixed_ms in 500..5_000u64, percents in vec(70..130u64, 60)) {
        let mut adaptive = Adaptive::new(Duration::ZERO);
        let mut records = 0;
        for percent in percents {
            records += adaptive.budget();
            adaptive.observe(adaptive.budget(), Duration::from_micros(fixed_ms * 10 * percent + adaptive.budget()));
        }
        prop_assert!(records > 60 * 5_000, "{} records", records);
    }
}

/// The expected rates are worked out from Spark's rule, one term at a time.
#[test]
fn pid_follows_spark_s_rule() {
    let [second, ms] = [Duration::from_secs(1), Duration::from_millis(1)];
    let mut pid = PidController::new(Pid { derivative: 0.5, ..Pid::default() }, second);
    pid.observe(second, 1_000, 500 * ms, Duration::ZERO);
    assert_eq!((pid.budget(), pid.quota(10, 10, Some(70))), (None, 70));

    // speed 1,000; e 1,000; h 250; de 500: 2,000 - 1,000 - 50 - 250.
    pid.observe(3 * second, 1_000, second, 250 * ms);
    assert_eq!(pid.budget(), Some(700));
    assert_eq!([pid.quota(3, 4, None), pid.quota(3, 4, Some(200)), pid.quota(1, 1_000_000, None)], [525, 200, 1]);

    pid.observe(3 * second, 5, second, Duration::ZERO);
    pid.observe(4 * second, 0, second, Duration::ZERO);
    assert_eq!(pid.budget(), Some(700));

    // speed 10; e 690; h 1,000; de -155: 700 - 690 - 200 + 77.5, which is below `min_rate`.
    pid.observe(5 * second, 10, second, 100 * second);
    assert_eq!(pid.budget(), Some(100));
}

#[test]
fn a_batch_grows_only_until_it_fills_a_lanes_memory() {
    let mut adaptive = super::adaptive::Adaptive::new(std::time::Duration::from_secs(20));
    for _ in 0..10 {
        let records = adaptive.budget();
        assert!(records <= 300_000, "{records}");
        adaptive.observe(records, std::time::Duration::from_micros(records));
        adaptive.fit_memory(records, records.div_ceil(300));
    }
    assert!(adaptive.budget() > 290_000);
}
