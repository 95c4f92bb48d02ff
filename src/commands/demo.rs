//! `tranche demo`.

use tranche_common::job::JobSpec;
use tranche_common::{Error, Result};
use tranche_kafka::EmbeddedBroker;

use crate::flags::{CapacityFlags, JobFlags};
use crate::launch::LocalCluster;
use crate::planner::RuntimePlanner;
use crate::process::network::Network;
use crate::process::{output, signals};

const PARTITIONS: i32 = 4;

/// The opening of Charles Dickens's A Tale of Two Cities (1859).
const LINES: [&str; 12] = [
    "it was the best of times",
    "it was the worst of times",
    "it was the age of wisdom",
    "it was the age of foolishness",
    "it was the epoch of belief",
    "it was the epoch of incredulity",
    "it was the season of light",
    "it was the season of darkness",
    "it was the spring of hope",
    "it was the winter of despair",
    "we had everything before us",
    "we had nothing before us",
];

const SQL: &str = "\
SELECT word, count(*) AS n
FROM (SELECT unnest(string_to_array(value, ' ')) AS word FROM lines)
GROUP BY word ORDER BY n DESC, word LIMIT 8";

pub async fn execute(planner: RuntimePlanner) -> Result<()> {
    let shutdown = signals::shutdown()?;
    let folder = tempfile::tempdir().map_err(|error| {
        Error::fatal(format!("cannot make a folder for the checkpoint: {error}"))
            .remedy("set TMPDIR to a writable folder")
    })?;
    let broker = EmbeddedBroker::start(&[("lines", PARTITIONS)])?;
    broker.feed("lines", &(0..PARTITIONS).cycle().zip(LINES).collect::<Vec<_>>()).await?;
    output::print(format!(
        "A driver and two executors read {} lines from {PARTITIONS} partitions, and keep this answer current:\n\n{SQL}\n",
        LINES.len()
    ))?;
    let cluster = LocalCluster {
        executors: 2,
        capacity: CapacityFlags { slots: Some(1), ..CapacityFlags::default() },
        flags: JobFlags { until_caught_up: true, ..JobFlags::default() },
        network: Network::default(),
        http: None,
    };
    cluster.run(JobSpec::from_text(job_file(broker.bootstrap()), folder.path()), planner, shutdown).await?;
    output::print(
        "\nNow on a topic of your own:\n  tranche init --bootstrap HOST:9092 --topic TOPIC > job.toml\n  tranche run job.toml",
    )
}

fn job_file(bootstrap: &str) -> String {
    format!(
        r#"name = "demo"
interval = "0s"
checkpoint = "checkpoint"
mode = "complete"
sql = """{SQL}"""
kafka = {{ "bootstrap.servers" = "{bootstrap}" }}
source.lines = {{ topics = ["lines"], format = "text" }}
rate = {{ max_batch_records = {PARTITIONS} }}
sink = {{ type = "console" }}
"#
    )
}
