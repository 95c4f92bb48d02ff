//! The requests that a transactional producer makes of its coordinator. Each is safe to repeat.

use std::collections::BTreeMap;
use std::time::Duration;

use kafka_protocol::ResponseError;
use kafka_protocol::messages::add_partitions_to_txn_request::AddPartitionsToTxnTopic;
use kafka_protocol::messages::{
    AddPartitionsToTxnRequest, EndTxnRequest, InitProducerIdRequest, ProducerId, TransactionalId,
};
use tranche_common::Result;

use super::batch::ProducerIdentity;
use crate::TopicPartition;
use crate::produce::errors::produce_error;
use crate::produce::options::ProducerOptions;
use crate::produce::retry::Retries;
use crate::wire::{Client, Connection, CoordinatorKind, Request, text, topic_name};

pub(super) const INIT_VERSION: i16 = 4;
/// Later versions are for brokers.
const ADD_PARTITIONS_VERSION: i16 = 3;
/// Later versions opt into the second transaction protocol, in which a leader that finds the last transaction still
/// completing sleeps for 20 ms. Every cluster speaks the first.
const END_VERSION: i16 = 4;

pub(super) struct Coordinator {
    client: Client,
    id: TransactionalId,
    limit: Duration,
    connection: Option<Connection>,
    /// A request went unanswered, so it may still arrive, in the middle of a later transaction.
    pub has_lost_a_request: bool,
}

impl Coordinator {
    /// Shuts out earlier holders of `id`. Their last transaction is complete on every partition when this returns.
    pub async fn take_over(client: Client, id: &str, options: &ProducerOptions) -> Result<(Self, ProducerIdentity)> {
        let id = TransactionalId(text(id));
        let request = InitProducerIdRequest::default()
            .with_transactional_id(Some(id.clone()))
            .with_transaction_timeout_ms(options.transaction_timeout.as_millis() as i32);
        let limit = options.delivery_timeout;
        let mut coordinator = Self { client, id, limit, connection: None, has_lost_a_request: false };
        let answer = coordinator.ask(&request, INIT_VERSION, |answer| answer.error_code).await?;
        // A late request to initialise can only fence this producer, which is safe.
        coordinator.has_lost_a_request = false;
        Ok((coordinator, ProducerIdentity { id: answer.producer_id.0, epoch: answer.producer_epoch }))
    }

    pub async fn add_partitions(&mut self, identity: ProducerIdentity, partitions: &[TopicPartition]) -> Result<()> {
        let mut by_topic: BTreeMap<&str, Vec<i32>> = BTreeMap::new();
        for partition in partitions {
            by_topic.entry(&partition.topic).or_default().push(partition.index);
        }
        let names = Vec::from_iter(by_topic.keys().copied()).join(", ");
        let topic =
            |(name, indexes)| AddPartitionsToTxnTopic::default().with_name(topic_name(name)).with_partitions(indexes);
        let request = AddPartitionsToTxnRequest::default()
            .with_v3_and_below_transactional_id(self.id.clone())
            .with_v3_and_below_producer_id(ProducerId(identity.id))
            .with_v3_and_below_producer_epoch(identity.epoch)
            .with_v3_and_below_topics(by_topic.into_iter().map(topic).collect());
        // All are added or none, and those that are not at fault only say that they were not attempted.
        let cause = |answer: &<AddPartitionsToTxnRequest as Request>::Response| {
            let results = answer.results_by_topic_v3_and_below.iter().flat_map(|topic| &topic.results_by_partition);
            let errors = results.map(|result| result.partition_error_code).filter(|&code| code != 0);
            errors.min_by_key(|&code| code == ResponseError::OperationNotAttempted.code()).unwrap_or(0)
        };
        let added = self.ask(&request, ADD_PARTITIONS_VERSION, cause).await;
        added.map(drop).map_err(|error| error.context(format_args!("writing to {names}")))
    }

    pub async fn end(&mut self, identity: ProducerIdentity, commits: bool) -> Result<()> {
        let request = EndTxnRequest::default()
            .with_transactional_id(self.id.clone())
            .with_producer_id(ProducerId(identity.id))
            .with_producer_epoch(identity.epoch)
            .with_committed(commits);
        self.ask(&request, END_VERSION, |answer| answer.error_code).await.map(drop)
    }

    async fn ask<R: Request>(
        &mut self,
        request: &R,
        newest: i16,
        code_of: impl Fn(&R::Response) -> i16,
    ) -> Result<R::Response> {
        let mut retries = Retries::new(self.limit);
        loop {
            let error = match self.call(request, newest).await {
                Ok(answer) => {
                    let code = code_of(&answer);
                    match ResponseError::try_from_code(code) {
                        None => return Ok(answer),
                        Some(ResponseError::NotCoordinator | ResponseError::CoordinatorNotAvailable) => {
                            self.connection = None;
                        }
                        Some(_) => {}
                    }
                    produce_error(code, format_args!("transactional id {}", self.id.as_str()))
                }
                Err(error) => error,
            };
            retries.wait(error).await?;
        }
    }

    /// The connection is put back only with its answer, so a call that fails or is cancelled closes it.
    async fn call<R: Request>(&mut self, request: &R, newest: i16) -> Result<R::Response> {
        let mut connection = match self.connection.take() {
            Some(connection) => connection,
            None => {
                let address = self.client.coordinator(CoordinatorKind::Transaction, self.id.as_str()).await?;
                self.client.connect(&address).await?
            }
        };
        let version = connection.version::<R>(newest)?;
        let answer = connection.call(request, version).await.inspect_err(|_| self.has_lost_a_request = true)?;
        self.connection = Some(connection);
        Ok(answer)
    }
}
