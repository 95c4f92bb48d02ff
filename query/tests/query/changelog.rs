//! After every batch, a changelog adds up to what a batch engine makes of the tables as they stand.
//! `TRANCHE_TEST_SEED` runs one random case, and `TRANCHE_TEST_CASES` runs more.

use rand::seq::IndexedRandom;
use rand::{RngExt, SeedableRng};
use rand_chacha::ChaCha8Rng as Dice;
use tranche_common::job::Envelope;

use crate::changes::{Database, Sink, changing};
use crate::cluster::Cluster;
use crate::data::{batch_answer, sorted};
use crate::generate_changes::relation;
use crate::property::{Coverage, disturb};

const CASES: u64 = 260;

async fn check(seed: u64, coverage: &mut Coverage) {
    let dice = &mut Dice::seed_from_u64(seed);
    let case = relation(1 + [0, 0, 1, 1, 2][seed as usize % 5], dice);
    let choices = [None, Some(Envelope::Debezium), Some(Envelope::Upsert), Some(Envelope::Diff)];
    let envelopes = [(); 2].map(|()| *choices.choose(dice).unwrap());
    let key = if dice.random() { case.key } else { &[] };
    let about = format!("TRANCHE_TEST_SEED={seed}, {envelopes:?}, key {key:?}:\n{}", case.sql);
    let (input, memory) = (changing(&case.sql, envelopes, key), *[u64::MAX, u64::MAX, 60_000].choose(dice).unwrap());
    let mut cluster = Cluster::with_state_memory(input, dice.random_range(1..=3), memory).await;
    let mut database = Database::new(envelopes, dice.random_range(4..40));
    let mut sink = Sink::with_key(&Vec::from_iter(key.iter().map(|&name| usize::from(name == "k"))));
    for batch in 0..7 {
        let records = database.change(dice.random_range(0..if batch % 2 == 0 { 44 } else { 8 }), dice);
        let outcome = cluster.batch(&records, batch, None).await.unwrap_or_else(|error| panic!("{about}\n{error}"));
        assert_eq!(outcome.rejected, [], "{about}");
        sink.take(&outcome.lines).unwrap_or_else(|error| panic!("{about}\n{error}"));
        assert_eq!(
            sink.rows(),
            sorted(batch_answer(&case.plain_sql, &database.rows()).await),
            "batch {batch}, {about}"
        );
        coverage.output_rows += outcome.rows;
        disturb(&mut cluster, dice, coverage);
    }
    coverage.misses += cluster.misses;
}

async fn check_half(half: u64) {
    let number = |name| std::env::var(name).ok().map(|text| text.parse::<u64>().unwrap());
    let mut coverage = Coverage::default();
    if let Some(seed) = number("TRANCHE_TEST_SEED") {
        return check(seed, &mut coverage).await;
    }
    let cases = number("TRANCHE_TEST_CASES").unwrap_or(CASES).max(CASES) / 2;
    for seed in half * cases..(half + 1) * cases {
        check(seed, &mut coverage).await;
    }
    let Coverage { restarts, resizes, snapshots, output_rows, misses, .. } = coverage;
    assert!(restarts.min(resizes).min(snapshots) > 100 && output_rows > 2000 && misses > 1000, "{coverage:?}");
}

#[tokio::test]
async fn a_changelog_equals_batch_in_the_first_half_of_the_cases() {
    check_half(0).await;
}

#[tokio::test]
async fn a_changelog_equals_batch_in_the_second_half_of_the_cases() {
    check_half(1).await;
}
