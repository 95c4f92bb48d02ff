//! Debezium's connector for PostgreSQL, in a standalone Kafka Connect.

use std::fs;
use std::path::PathBuf;

use crate::install::cached;
use crate::kafka::java::{fetch, java_with};
use crate::process::{assert_alive, log_to};
use crate::{Kafka, Postgres, Process, Scratch, free_address, wait_for};

const VERSION: &str = "3.7.1.Final";

/// It stops when dropped.
pub struct Debezium<'a> {
    postgres: &'a Postgres,
    /// The worker's settings, and then each connector's.
    files: Vec<PathBuf>,
    worker: Option<Process>,
    folder: Scratch,
}

impl<'a> Debezium<'a> {
    /// Each connector has a name, and lines of settings besides the defaults. The table `T` goes to the topic
    /// `NAME.public.T`, which gets three partitions.
    pub fn start(kafka: &Kafka, postgres: &'a Postgres, connectors: &[(&str, &str)]) -> Self {
        let (folder, converter) = (Scratch::new("debezium"), "org.apache.kafka.connect.json.JsonConverter");
        let worker = format!(
            "bootstrap.servers={}\nlisteners=http://{}\nkey.converter={converter}\nvalue.converter={converter}\n\
             offset.storage.file.filename={}\noffset.flush.interval.ms=600000\nplugin.discovery=service_load",
            kafka.bootstrap(),
            free_address(),
            folder.join("offsets").display()
        );
        let connector = |&(name, settings): &(&str, &str)| {
            format!(
                "name={name}\ntopic.prefix={name}\nslot.name={name}\npublication.name={name}\nplugin.name=pgoutput\n\
                 connector.class=io.debezium.connector.postgresql.PostgresConnector\ndatabase.hostname=127.0.0.1\n\
                 database.port={}\ndatabase.user=postgres\ndatabase.dbname=postgres\n\
                 publication.autocreate.mode=filtered\ntopic.creation.default.partitions=3\n\
                 topic.creation.default.replication.factor=1\n{settings}",
                postgres.port()
            )
        };
        let write = |(number, text): (usize, String)| {
            let file = folder.join(format!("{number}.properties"));
            fs::write(&file, text).expect("a file of settings");
            file
        };
        let files = [worker].into_iter().chain(connectors.iter().map(connector)).enumerate().map(write).collect();
        let mut debezium = Self { postgres, files, worker: None, folder };
        debezium.restart();
        debezium
    }

    /// Kills the worker, and returns once a new one streams changes. No position has been stored by then, so it takes its
    /// snapshots again.
    pub fn restart(&mut self) {
        let streams = || self.postgres.query("SELECT pid FROM pg_stat_replication WHERE state = 'streaming'").len();
        self.worker = None;
        wait_for("PostgreSQL to free the slots", || streams() == 0);
        let jars = cached(&format!("debezium-{VERSION}"), |folder| fetch(folder, include_str!("pom.xml"), VERSION));
        let mut command = java_with("org.apache.kafka.connect.cli.ConnectStandalone", self.folder.path(), &[&jars]);
        let log = self.folder.join("log");
        let worker = self.worker.insert(Process::spawn(log_to(command.args(&self.files), &log)));
        wait_for("Debezium to stream changes", || {
            assert_alive(worker, &log);
            streams() == self.files.len() - 1
        });
    }
}
