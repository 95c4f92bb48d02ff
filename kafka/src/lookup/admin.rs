//! Describing, creating, growing and deleting topics.

use kafka_protocol::ResponseError;
use kafka_protocol::messages::create_partitions_request::CreatePartitionsTopic;
use kafka_protocol::messages::create_topics_request::{CreatableTopic, CreatableTopicConfig};
use kafka_protocol::messages::describe_configs_request::DescribeConfigsResource;
use kafka_protocol::messages::{
    CreatePartitionsRequest, CreateTopicsRequest, DeleteTopicsRequest, DescribeConfigsRequest, DescribeConfigsResponse,
};
use tranche_common::Result;

use super::interface::ADMIN_WAIT;
use crate::metadata::Config;
use crate::wire::{Client, check, text, topic_name};
use crate::{Broker, NewTopic};

const WAIT_MS: i32 = ADMIN_WAIT.as_millis() as i32;
const FIRST_WITH_DEFAULT_REPLICATION: i16 = 4;

pub(super) async fn topic_config(client: &Client, topic: &str) -> Result<Config> {
    const TOPIC: i8 = 2;
    read_config(client.call_any(4, |_| describe(TOPIC, topic)).await?)
}

pub(crate) async fn broker_config(client: &Client, broker: &Broker) -> Result<Config> {
    const BROKER: i8 = 4;
    read_config(client.call(&broker.into(), 4, |_| describe(BROKER, &broker.id.to_string())).await?)
}

fn describe(kind: i8, name: &str) -> DescribeConfigsRequest {
    let resource = DescribeConfigsResource::default().with_resource_type(kind).with_resource_name(text(name));
    DescribeConfigsRequest::default().with_resources(vec![resource.with_configuration_keys(None)])
}

fn read_config(answer: DescribeConfigsResponse) -> Result<Config> {
    let (denied, mut config) = (ResponseError::TopicAuthorizationFailed.code(), Config::default());
    for result in answer.results.iter().filter(|result| result.error_code != denied) {
        explain(result.error_code, "describing", &result.resource_name, result.error_message.as_deref())?;
        let entries = result.configs.iter();
        config.0.extend(entries.filter_map(|entry| Some((entry.name.to_string(), entry.value.as_ref()?.to_string()))));
    }
    Ok(config)
}

pub(super) async fn create_topic(client: &Client, topic: &NewTopic) -> Result<bool> {
    let brokers = client.metadata(Some(&[])).await?.brokers.len();
    let build = |version| {
        let usual = if version >= FIRST_WITH_DEFAULT_REPLICATION { -1 } else { brokers.min(3) as i16 };
        let config = topic.config.iter();
        let config = config
            .map(|(name, value)| CreatableTopicConfig::default().with_name(text(name)).with_value(Some(text(value))));
        let topic = CreatableTopic::default()
            .with_name(topic_name(&topic.name))
            .with_num_partitions(topic.partitions)
            .with_replication_factor(topic.replication.unwrap_or(usual))
            .with_configs(config.collect());
        CreateTopicsRequest::default().with_topics(vec![topic]).with_timeout_ms(WAIT_MS)
    };
    let response = client.call_waiting(&client.controller().await?, 7, ADMIN_WAIT, build).await?;
    for result in &response.topics {
        if result.error_code == ResponseError::TopicAlreadyExists.code() {
            return Ok(false);
        }
        explain(result.error_code, "creating", &topic.name, result.error_message.as_deref())?;
    }
    Ok(true)
}

pub(super) async fn add_partitions(client: &Client, topic: &str, total: i32) -> Result<()> {
    let build = |_| {
        let topic =
            CreatePartitionsTopic::default().with_name(topic_name(topic)).with_count(total).with_assignments(None);
        CreatePartitionsRequest::default().with_topics(vec![topic]).with_timeout_ms(WAIT_MS)
    };
    let response = client.call_waiting(&client.controller().await?, 3, ADMIN_WAIT, build).await?;
    client.forget(topic);
    // This code is how brokers say that the topic already has as many.
    let mut results =
        response.results.iter().filter(|result| result.error_code != ResponseError::InvalidPartitions.code());
    results.try_for_each(|result| explain(result.error_code, "growing", topic, result.error_message.as_deref()))
}

pub(super) async fn delete_topics(client: &Client, topics: &[&str]) -> Result<()> {
    let names: Vec<_> = topics.iter().map(|name| topic_name(name)).collect();
    let build = |_| DeleteTopicsRequest::default().with_topic_names(names.clone()).with_timeout_ms(WAIT_MS);
    let response = client.call_waiting(&client.controller().await?, 5, ADMIN_WAIT, build).await?;
    topics.iter().for_each(|topic| client.forget(topic));
    for result in &response.responses {
        if result.error_code != ResponseError::UnknownTopicOrPartition.code() {
            let name = result.name.as_ref().map_or("", |name| name.as_str());
            explain(result.error_code, "deleting", name, result.error_message.as_deref())?;
        }
    }
    Ok(())
}

fn explain(code: i16, doing: &str, topic: &str, detail: Option<&str>) -> Result<()> {
    check(code, format_args!("{doing} topic {topic}")).map_err(|mut error| {
        if let Some(detail) = detail.filter(|detail| !detail.is_empty()) {
            error.message = format!("{}: {detail}", error.message);
        }
        error
    })
}
