//! Reads Kafka properties as librdkafka does.

use tranche_common::job::KafkaSettings;

/// A switch, in any spelling that librdkafka takes.
pub(crate) fn flag(settings: &KafkaSettings, name: &str) -> Option<bool> {
    settings.get(name).map(|value| matches!(value.trim().to_ascii_lowercase().as_str(), "true" | "t" | "1"))
}

/// The first of a property's names that is set to a number.
pub(crate) fn number(settings: &KafkaSettings, names: &[&str]) -> Option<usize> {
    names.iter().find_map(|name| settings.get(name)?.trim().parse().ok())
}

pub(crate) fn is(settings: &KafkaSettings, name: &str, word: &str) -> bool {
    settings.get(name).is_some_and(|value| value.trim().eq_ignore_ascii_case(word))
}
