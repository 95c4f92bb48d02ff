//! The changelog job. Each record is also a change of the table `slots`: it puts its number into a slot, or deletes it.

use toml::{Table, toml};

use super::PARTITIONS;

/// Each run of this many records has slots of its own, so that a change does not reach all rows so far.
const RUN: u64 = 600;
/// A slot's changes are in one partition.
const SLOTS: u64 = 5 * PARTITIONS;
/// Neighbouring slots are a team.
const TEAM: u64 = 5;
const DELETES_EVERY: u64 = 7;

fn slot(number: u64) -> u64 {
    number / RUN * SLOTS + number % SLOTS
}

/// What makes a record Debezium's change.
pub(super) fn members(number: u64) -> String {
    match slot(number) {
        slot if number.is_multiple_of(DELETES_EVERY) => format!(r#","op":"d","before":{{"slot":{slot}}}"#),
        slot => format!(r#","op":"u","after":{{"slot":{slot},"number":{number}}}"#),
    }
}

pub(super) fn source(topic: &str) -> Table {
    toml! {
        topics = [topic]
        format = "json"
        envelope = "debezium"
        primary_key = ["slot"]
        schema = "slot BIGINT, number BIGINT"
    }
}

pub(super) fn sql() -> String {
    format!(
        "WITH members AS (SELECT slot / {TEAM} AS team, number FROM slots), \
         sums AS (SELECT team, sum(number) + min(number) AS total FROM members GROUP BY team), \
         ranks AS (SELECT *, row_number() OVER (PARTITION BY team ORDER BY number DESC) AS place FROM members), \
         records AS (SELECT id, (id / {RUN} * {SLOTS} + id % {SLOTS}) / {TEAM} AS team FROM numbers) \
         SELECT id, coalesce(total, 0) + coalesce(number, 0) + lead(id, 1, 0) OVER (PARTITION BY id / {RUN} ORDER BY id) AS total \
         FROM records r LEFT JOIN sums s ON s.team = r.team \
         LEFT JOIN (SELECT * FROM ranks WHERE place = 2) second ON second.team = r.team"
    )
}

/// The last total in the row of record `number`, if `fed` records went in.
pub(super) fn total(number: u64, fed: u64) -> u64 {
    let run = number / RUN * RUN..fed.min((number / RUN + 1) * RUN);
    let next = if run.contains(&(number + 1)) { number + 1 } else { 0 };
    let last_changes = run.rev().take(SLOTS as usize).filter(|&other| slot(other) / TEAM == slot(number) / TEAM);
    let members = Vec::from_iter(last_changes.filter(|other| !other.is_multiple_of(DELETES_EVERY)));
    members.iter().chain(members.last()).chain(members.get(1)).sum::<u64>() + next
}
