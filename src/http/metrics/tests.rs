use std::collections::BTreeSet;

use super::*;

fn served_names() -> BTreeSet<String> {
    let families = driver_families(&Status::default(), false, None).into_iter().chain(executor_families(&[]));
    families.map(|family| format!("tranche_{}", family.name)).collect()
}

fn names_in(text: &str) -> BTreeSet<String> {
    let words = text.split(|letter: char| !letter.is_ascii_alphanumeric() && letter != '_');
    words.filter(|word| word.starts_with("tranche_")).map(str::to_owned).collect()
}

#[test]
fn the_dashboard_and_the_alerts_use_only_metrics_that_are_served() {
    for text in [
        include_str!("../../../deploy/monitoring/dashboard.json"),
        include_str!("../../../deploy/monitoring/alerts.yml"),
    ] {
        let used = names_in(text);
        assert!(used.len() > 3);
        assert_eq!(used.difference(&served_names()).collect::<Vec<_>>(), Vec::<&String>::new());
    }
}

#[test]
fn the_manual_lists_every_metric() {
    let listed = names_in(include_str!("../../../docs/monitoring.md"));
    assert_eq!(served_names().difference(&listed).collect::<Vec<_>>(), Vec::<&String>::new());
}
