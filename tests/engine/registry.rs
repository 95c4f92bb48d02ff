//! Formats through a real schema registry: Apicurio, by its Confluent API.

use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;
use std::process::Command;
use std::sync::atomic::{AtomicU16, AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, LazyLock};

use tranche_testkit::{HttpReply, Process, Scratch, free_port, http, output_of, unique_name};

use crate::lab::*;

/// The last version whose server Maven Central carries.
const VERSION: &str = "2.3.1.Final";
const API: &str = "/apis/ccompat/v6";

/// Records from Confluent's own serializers, and the schemas that they registered.
static FIXTURE: LazyLock<Value> = LazyLock::new(|| {
    serde_json::from_str(include_str!("../../connectors/tests/formats/fixtures/records.json")).unwrap()
});

pub struct Registry {
    address: String,
    _server: Process,
    _folder: Scratch,
}

impl Registry {
    /// A registry with the fixture's schemas, under the fixture's ids.
    pub fn shared() -> &'static Self {
        static SHARED: LazyLock<Registry> = LazyLock::new(Registry::start);
        &SHARED
    }

    fn start() -> Self {
        let (folder, port) = (Scratch::new("registry"), free_port());
        let artifact = format!("-Dartifact=io.apicurio:apicurio-registry-app:{VERSION}:tar.gz:all");
        let fetch = ["--quiet", "--batch-mode", "dependency:copy", &artifact, "-DoutputDirectory=."];
        output_of(Command::new("mvn").current_dir(folder.path()).args(fetch));
        let name = format!("apicurio-registry-app-{VERSION}");
        output_of(Command::new("tar").current_dir(folder.path()).arg("xzf").arg(format!("{name}-all.tar.gz")));

        let log = std::fs::File::create(folder.join("log")).unwrap();
        let mut java = Command::new("java");
        java.current_dir(folder.path()).stdout(log.try_clone().unwrap()).stderr(log);
        java.args(["-XX:TieredStopAtLevel=1", "-XX:+UseSerialGC", "-Xmx384m", "-Djava.io.tmpdir=."]);
        java.arg("-Dquarkus.http.host=127.0.0.1").arg(format!("-Dquarkus.http.port={port}"));
        let mut server = Process::spawn(java.arg("-jar").arg(format!("{name}-runner.jar")));
        let address = format!("127.0.0.1:{port}");
        wait_for("the registry to start", || {
            assert!(server.exit_status().is_none(), "{}", std::fs::read_to_string(folder.join("log")).unwrap());
            http("GET", &address, &format!("{API}/subjects"), &[], "").is_ok_and(|reply| reply.status == 200)
        });

        let registry = Self { address, _server: server, _folder: folder };
        let mut versions: Vec<_> = FIXTURE["registry"].as_array().unwrap().iter().collect();
        versions.sort_by_key(|version| number(&version["id"]));
        versions.iter().for_each(|version| registry.register(version["subject"].as_str().unwrap(), version));
        registry
    }

    pub fn url(&self) -> String {
        format!("http://{}{API}", self.address)
    }

    /// Gives `topic` the schemas and records that the fixture has for a topic of its own.
    pub fn fill(&self, topic: &str, like: &str, records: &str) {
        let versions = FIXTURE["registry"].as_array().unwrap().iter();
        for version in versions.filter(|version| version["subject"] == format!("{like}-value")) {
            self.register(&format!("{topic}-value"), version);
        }
        kafka().send(topic, fixture_records(records));
    }

    fn register(&self, subject: &str, version: &Value) {
        let body = json!({"schema": version["schema"], "schemaType": version["schemaType"], "references": version["references"]});
        let reply = self.call("POST", &format!("/subjects/{subject}/versions"), &body);
        assert_eq!(serde_json::from_str::<Value>(&reply.body).unwrap()["id"], version["id"], "{}", reply.body);
    }

    fn call(&self, method: &str, path: &str, body: &Value) -> HttpReply {
        let headers = [("Content-Type", "application/vnd.schemaregistry.v1+json")];
        let reply = http(method, &self.address, &format!("{API}{path}"), &headers, &body.to_string()).unwrap();
        assert_eq!(reply.status, 200, "{}", reply.body);
        reply
    }
}

/// The fixture holds them in base64.
pub fn fixture_records(group: &str) -> Vec<Vec<u8>> {
    const DIGITS: &str = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/";
    let decode = |record: &Value| {
        let sixes: Vec<usize> = record.as_str().unwrap().chars().map_while(|digit| DIGITS.find(digit)).collect();
        let byte = |at: usize| ((sixes[at * 8 / 6] << 6 | sixes[at * 8 / 6 + 1]) >> (4 - at * 8 % 6)) as u8;
        (0..sixes.len() * 6 / 8).map(byte).collect()
    };
    FIXTURE["records"][group].as_array().unwrap().iter().map(decode).collect()
}

fn reading(topic: &str, format: &str) -> Job {
    let job = Job::reading(topic).with_source(json!({"format": format, "schema": null}));
    job.with(json!({"registry": {"url": Registry::shared().url()}}))
}

#[test]
fn protobuf_with_a_reference_and_json_schema_give_their_columns() {
    let (orders, clicks) = (kafka().topic(1), kafka().topic(1));
    Registry::shared().fill(&orders, "orders", "framed_protobuf");
    let rows = reading(&orders, "protobuf").with(json!({"sql": "SELECT note FROM t"})).run(&[]).succeeds().rows();
    assert_eq!(rows, ["first", "second", "nested"].map(|note| json!({"note": note})));

    Registry::shared().fill(&clicks, "clicks", "framed_json");
    let rows = reading(&clicks, "json").with(json!({"sql": "SELECT id, at, line FROM t"})).run(&[]).succeeds().rows();
    assert_eq!(rows, [json!({"id": 1, "at": "2024-03-01T12:00:00.123Z", "line": {"prices": [1.5]}})]);
}

#[test]
fn a_missing_subject_is_a_bad_job_and_a_missing_id_a_bad_record() {
    let topic = kafka().topic(1);
    let job = reading(&topic, "avro");
    job.run(&[]).exits(2).says(&[&format!("no subject {topic}-value")]);

    kafka().send(&topic, [[0, 0, 0, 39, 15, 2]]);
    Registry::shared().fill(&topic, "events", "avro_versions");
    job.run(&[]).exits(3).says(&["offset 0", "no schema with id 9999"]);
    assert_eq!(job.with_source(json!({"on_bad_record": "skip"})).printed_ids(), [1, 1 << 40, 3]);
}

#[test]
fn avro_output_registers_its_schema_unless_it_breaks_the_subjects_rule() {
    let (input, output) = (topic_of(1, 3), kafka().topic(1));
    let sink = json!({"type": "kafka", "topic": output, "format": "avro"});
    let writing = |sql: &str| {
        let job = Job::reading(&input).with_sink(sink.clone());
        job.with(json!({"sql": sql, "registry": {"url": Registry::shared().url()}}))
    };
    let column = unique_name("c");
    writing(&format!("SELECT id, 'x' AS {column} FROM t")).run(&[]).succeeds();
    kafka().wait_for_transactions(&output);
    let expected = [0, 1, 2].map(|id| json!({"id": id, &column: "x"}));
    assert_eq!(reading(&output, "avro").run(&[]).succeeds().rows(), expected);

    Registry::shared().call("PUT", &format!("/config/{output}-value"), &json!({"compatibility": "BACKWARD"}));
    let misfit = writing("SELECT CAST(id AS TEXT) AS id FROM t");
    misfit.run(&[]).exits(2).says(&["the registry refuses", &format!("{output}-value")]);
    assert_eq!(kafka().read_all(&output).len(), 3);
}

/// Stands before the registry, and answers with `failure` while that is not 0.
#[derive(Default)]
struct Gate {
    failure: AtomicU16,
    refusals: AtomicUsize,
}

impl Gate {
    fn serve(&self, listener: &TcpListener) {
        for mut stream in listener.incoming().flatten() {
            let head = BufReader::new(&stream).lines().map_while(Result::ok).take_while(|line| !line.is_empty());
            let head: Vec<String> = head.collect();
            let Some(path) = head.first().and_then(|line| line.split(' ').nth(1)) else { continue };
            let HttpReply { status, body } = match self.failure.load(SeqCst) {
                0 => http("GET", &Registry::shared().address, path, &[], "").unwrap(),
                status => {
                    self.refusals.fetch_add(1, SeqCst);
                    HttpReply { status, body: String::new() }
                }
            };
            write!(stream, "HTTP/1.0 {status} \r\nContent-Length: {}\r\n\r\n{body}", body.len()).ok();
        }
    }
}

#[test]
fn a_job_that_skips_bad_records_waits_for_a_registry_that_fails() {
    let (gate, listener) = (Arc::new(Gate::default()), TcpListener::bind("127.0.0.1:0").unwrap());
    let (topic, url) = (kafka().topic(1), format!("http://{}{API}", listener.local_addr().unwrap()));
    let server = gate.clone();
    std::thread::spawn(move || server.serve(&listener));
    let job = reading(&topic, "avro").with(json!({"registry": {"url": url}, "sql": "SELECT id FROM t"}));
    let job = job.with_source(json!({"on_bad_record": "skip", "schema": "id BIGINT"}));
    let mut process = job.start(&[]).ready();

    gate.failure.store(503, SeqCst);
    Registry::shared().fill(&topic, "events", "avro_versions");
    for status in [503, 401, 404] {
        gate.failure.store(status, SeqCst);
        let before = gate.refusals.load(SeqCst);
        process.wait_for("two more refusals", |_| gate.refusals.load(SeqCst) >= before + 2);
        assert!(job.batches().is_empty());
    }
    gate.failure.store(0, SeqCst);
    process.wait_for("the records", |_| job.total("input_rows") == 3);
    assert_eq!(ids(&process.stop().succeeds().rows()), [1, 1 << 40, 3]);
}
