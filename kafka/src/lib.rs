//! All that speaks to Kafka brokers.
