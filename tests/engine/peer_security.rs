//! The token and mutual TLS guard every port: the driver's, the shuffle's and HTTP.

use std::io::{self, Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::sync::{Arc, Mutex};
use std::{fs, thread};

use tranche_proto::ProbeRequest;
use tranche_proto::driver_client::DriverClient;
use tranche_proto::shuffle_client::ShuffleClient;
use tranche_proto::transport::{MutualTls, Security, Token};
use tranche_testkit::{Access, Certificates, free_address, http};

use crate::kafka_security::{secured_job, secured_topic};
use crate::lab::*;
use crate::queries::{assert_running_totals, running_totals};

const TOKEN: &str = "the-t0ken-s3cr3t";
const DATA_ROUTES: [&str; 3] = ["/metrics", "/api/v1/status", "/api/v1/batches"];

/// Stands in front of `target`, and keeps all that it sends back.
struct Tap {
    address: String,
    replies: Arc<Mutex<Vec<u8>>>,
}

impl Tap {
    fn before(target: &str) -> Self {
        let tap = Self { address: free_address(), replies: Arc::default() };
        let (listener, target, replies) =
            (TcpListener::bind(&tap.address).unwrap(), target.to_owned(), tap.replies.clone());
        thread::spawn(move || {
            for mut client in listener.incoming().flatten() {
                let Ok(mut server) = TcpStream::connect(&target) else { continue };
                let (mut from_client, mut to_server) = (client.try_clone().unwrap(), server.try_clone().unwrap());
                let replies = replies.clone();
                thread::spawn(move || {
                    io::copy(&mut from_client, &mut to_server).and(to_server.shutdown(Shutdown::Both))
                });
                thread::spawn(move || {
                    let mut buffer = [0; 4096];
                    while let Ok(length @ 1..) = server.read(&mut buffer) {
                        replies.lock().unwrap().extend(&buffer[..length]);
                        let _ = client.write_all(&buffer[..length]);
                    }
                    client.shutdown(Shutdown::Both)
                });
            }
        });
        tap
    }

    fn saw(&self, text: &str) -> bool {
        contains(&self.replies.lock().unwrap(), text)
    }
}

/// The gRPC code of a call to the driver's port and to the shuffle's, or `None` where no call got through.
fn knock(security: &Security, driver: &str, shuffle: &str) -> [Option<String>; 2] {
    let code = |result: Result<(), String>| match result.err().as_deref() {
        Some("Unknown" | "Unavailable" | "Cancelled" | "Internal") => None,
        code => Some(code.unwrap_or("Ok").to_owned()),
    };
    let probe = async {
        let reply = DriverClient::new(security.dial(driver).await.ok()?).probe(ProbeRequest {}).await;
        code(reply.map(drop).map_err(|status| format!("{:?}", status.code())))
    };
    let push = async {
        let reply = ShuffleClient::new(security.dial(shuffle).await.ok()?).push(futures::stream::empty()).await;
        code(reply.map(drop).map_err(|status| format!("{:?}", status.code())))
    };
    tokio::runtime::Runtime::new().unwrap().block_on(async { [probe.await, push.await] })
}

/// A job with a shuffle between two executors, once it has written the right answer.
fn working_cluster(job: Job, flags: &[&str]) -> (Job, Running, [Running; 2], String) {
    let (output, shuffle) = (kafka().topic(1), free_address());
    let job = running_totals(job).writing(&output).unthrottled();
    let executors = [job.executor("a", &[flags, &["--listen", &shuffle]].concat()), job.executor("b", flags)];
    let mut driver = job.driver(0, &[flags, &["--min-executors", "2"]].concat());
    driver.wait_for("all of the input", |_| job.total("input_rows") == 400);
    assert_running_totals(&rows_in(kafka(), &output), 400);
    (job, driver, executors, shuffle)
}

#[test]
fn the_token_is_needed_on_every_port() {
    let mut job = Job::reading(&topic_of(4, 400));
    job.variables.insert("TRANCHE_TOKEN", TOKEN.into());
    let (job, driver, executors, shuffle) = working_cluster(job, &[]);

    let knock_with =
        |token: Option<&str>| knock(&Security::new(token.map(Token::new), None), &job.driver_addresses[0], &shuffle);
    let unauthenticated = Some("Unauthenticated".to_owned());
    for token in [None, Some("another")] {
        assert_eq!(knock_with(token), [unauthenticated.clone(), unauthenticated.clone()]);
    }
    assert!(knock_with(Some(TOKEN)).iter().all(|code| code.is_some() && *code != unauthenticated));

    for process in [&driver, &executors[0]] {
        let status = |path, headers| http("GET", &process.http, path, headers, "").unwrap().status;
        assert_eq!([status("/healthz", &[]), status("/readyz", &[])], [200, 200]);
        for path in DATA_ROUTES {
            assert_eq!([status(path, &[]), status(path, &[("Authorization", "Bearer another")])], [401, 401], "{path}");
        }
        assert!(process.get("/metrics").is_some());
    }
}

#[test]
fn an_executor_gets_the_job_text_only_with_the_token_and_never_its_secrets() {
    let mut job = secured_job(&secured_topic(10), Access::Plain).discarding();
    job.variables.insert("TRANCHE_TOKEN", TOKEN.into());
    let mut driver = job.driver(0, &[]);
    let tap = Tap::before(&job.driver_addresses[0]);
    job.driver_addresses = [tap.address.clone(), tap.address.clone()];

    for token in ["", "another"] {
        job.variables.insert("TRANCHE_TOKEN", token.into());
        job.executor("stranger", &[]).finish().gets_refused().says(&["TRANCHE_TOKEN"]);
    }
    assert!(!tap.saw("SELECT") && !tap.saw(&job.topic));

    job.variables.insert("TRANCHE_TOKEN", TOKEN.into());
    let _member = job.executor("member", &[]);
    driver.wait_for("the rows", |_| job.total("input_rows") == 10);
    assert!(tap.saw("SELECT") && tap.saw("${KAFKA_PASSWORD}") && !tap.saw(Kafka::PASSWORD));
}

#[test]
fn a_certificate_of_the_clusters_authority_is_needed_on_every_port() {
    let (ours, theirs) = (Certificates::generate(), Certificates::generate());
    let [cert, key, ca] = [&ours.server_cert, &ours.server_key, &ours.ca].map(|path| path.to_str().unwrap());
    let flags = ["--tls-cert", cert, "--tls-key", key, "--tls-ca", ca];
    let (job, driver, executors, shuffle) = working_cluster(Job::reading(&topic_of(4, 400)), &flags);

    let knock_as = |holder: Option<&Certificates>| {
        let tls = holder.map(|holder| MutualTls::load(&holder.client_cert, &holder.client_key, &ours.ca).unwrap());
        knock(&Security::new(None, tls), &job.driver_addresses[0], &shuffle)
    };
    assert_eq!([knock_as(None), knock_as(Some(&theirs))], [[None, None], [None, None]]);
    assert!(knock_as(Some(&ours)).iter().all(Option::is_some));

    let https = |address: &str, holder: Option<&Certificates>| {
        let authority = reqwest::Certificate::from_pem(&fs::read(&ours.ca).unwrap()).unwrap();
        let mut client = reqwest::Client::builder().no_proxy().tls_certs_only([authority]);
        if let Some(holder) = holder {
            let pem = [&holder.client_key, &holder.client_cert].map(|path| fs::read(path).unwrap()).concat();
            client = client.identity(reqwest::Identity::from_pem(&pem).unwrap());
        }
        let get = async { client.build().unwrap().get(format!("https://{address}/metrics")).send().await };
        tokio::runtime::Runtime::new().unwrap().block_on(get).is_ok_and(|reply| reply.status().is_success())
    };
    for process in [&driver, &executors[0]] {
        assert_eq!([None, Some(&theirs), Some(&ours)].map(|holder| https(&process.http, holder)), [false, false, true]);
        assert!(process.get("/healthz").is_some() && DATA_ROUTES.iter().all(|path| process.get(path).is_none()));
    }
}

#[test]
fn listening_beyond_loopback_without_a_token_is_refused() {
    let job = Job::reading(&kafka().topic(1));
    for (command, flag) in [("driver", "--listen"), ("run", "--http")] {
        job.call(command, &[flag, "0.0.0.0:0"]).exits(2).says(&[flag, "TRANCHE_TOKEN", "--insecure"]);
    }
    job.executor("e", &["--listen", "0.0.0.0:0"]).finish().exits(2).says(&["TRANCHE_TOKEN"]);
}
