//! What chaos prints.

use std::io::Write;
use std::time::Duration;

use super::fault::{FaultKind, FaultOutcome};

/// Unlike `println!`, this survives a closed pipe, so the cluster and its topics are still cleaned up.
pub(super) fn say(line: impl std::fmt::Display) {
    let _ = writeln!(std::io::stdout(), "{line}");
}

pub(super) fn heading() {
    say(format_args!("\n{:>5}  {:<14}  {:<14}  {:<11}  {:>13}", "#", "fault", "victim", "lane", "gap in output"));
}

pub(super) fn fault(number: usize, outcome: &FaultOutcome) {
    let lane = if outcome.interrupted_lane { "interrupted" } else { "-" };
    let (kind, victim, gap) = (outcome.kind.name(), &outcome.victim, outcome.gap.as_millis());
    say(format_args!("{number:>5}  {kind:<14}  {victim:<14}  {lane:<11}  {gap:>10} ms"));
}

pub(super) fn summary(outcomes: &[FaultOutcome]) {
    let interrupted = |outcome: &&FaultOutcome| outcome.interrupted_lane;
    say(format_args!(
        "\n{:<14}  {:>5}  {:>11}  {:>10}  {:>10}",
        "fault", "count", "interrupted", "median gap", "worst gap"
    ));
    for kind in FaultKind::ALL {
        let of_kind = || outcomes.iter().filter(move |outcome| outcome.kind == kind);
        let mut gaps: Vec<Duration> = of_kind().map(|outcome| outcome.gap).collect();
        gaps.sort();
        let Some(worst) = gaps.last().map(Duration::as_millis) else { continue };
        let (name, count, hits) = (kind.name(), gaps.len(), of_kind().filter(interrupted).count());
        let median = ((gaps[(count - 1) / 2] + gaps[count / 2]) / 2).as_millis();
        say(format_args!("{name:<14}  {count:>5}  {hits:>11}  {median:>7} ms  {worst:>7} ms"));
    }
    let hits = outcomes.iter().filter(interrupted).count();
    say(format_args!("\n{} faults, of which {hits} interrupted a running lane", outcomes.len()));
}
