//! The Kafka sink. Exactly once, a lane's records and its marker share a transaction; at least once, there is neither.

mod committer;
mod layout;
mod markers;
mod routing;
mod settings;
mod target;
mod writer;

use std::sync::Arc;

use async_trait::async_trait;
use tranche_common::job::{AnySettings, Exclusive, Section, SinkScope, SinkSettings};
use tranche_common::{Committer, JobId, Result, WriterId};

use self::committer::KafkaCommitter;
use self::settings::{Guarantee, KafkaSinkSettings};
use self::target::KafkaTarget;
use self::writer::KafkaWriter;
use super::contract::{LaneWriter, SinkConnector};
use super::sink_type::{SinkContext, SinkType};

pub(super) const TYPE: SinkType =
    SinkType { name: "kafka", keys: settings::KEYS, keys_belong: Some("in a [sink] of type \"kafka\""), parse, build };

fn parse(section: &Section<'_>, scope: &SinkScope<'_>) -> Result<SinkSettings> {
    let settings = KafkaSinkSettings::parse(section, scope)?;
    let exclusive = Exclusive { key: "marker_topic", place: AnySettings::new(settings.marker_topic.clone()) };
    let takes_any_repeat = settings.guarantee == Guarantee::AtLeastOnce;
    Ok(SinkSettings {
        exclusive: Some(exclusive),
        key: settings.key.clone(),
        takes_any_repeat,
        ..TYPE.settings(settings)
    })
}

fn build(context: SinkContext<'_>) -> Result<Arc<dyn SinkConnector>> {
    let settings: &KafkaSinkSettings = context.settings()?;
    let topic = settings.topic.as_deref().unwrap_or("");
    let destination = format!("kafka {} {} {topic}", context.job.name, settings.marker_topic);
    Ok(Arc::new(KafkaSink { target: Arc::new(KafkaTarget::new(&context, settings)?), destination }))
}

struct KafkaSink {
    target: Arc<KafkaTarget>,
    destination: String,
}

#[async_trait]
impl SinkConnector for KafkaSink {
    fn committer(&self) -> Committer {
        let target = self.target.clone();
        match self.target.markers.clone() {
            Some(markers) => Committer::Transactional(Arc::new(KafkaCommitter { target, markers })),
            None => Committer::AtLeastOnce(target),
        }
    }

    fn destination(&self) -> String {
        self.destination.clone()
    }

    fn may_skip_commits(&self) -> bool {
        true
    }

    async fn open(&self, _job_id: JobId, writer: WriterId) -> Result<Box<dyn LaneWriter>> {
        self.target.layout.encoder.register().await?;
        Ok(Box::new(KafkaWriter::open(self.target.clone(), writer).await?))
    }
}
