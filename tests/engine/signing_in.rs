//! Credentials that expire: OAuth against a broker that checks its tokens, and AWS's profiles.

use std::collections::HashMap;
use std::fs;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use axum::http::{HeaderMap, StatusCode};
use axum::routing::post;
use axum::{Json, Router};
use tranche_testkit::{Access, S3, TokenIssuer, free_address};

use crate::kafka_security::secured_topic;
use crate::lab::*;

const CLIENT_SECRET: &str = "cl1ent-w0rd";
const LIFETIME: Duration = Duration::from_secs(4);

/// A token endpoint for the client `job`.
struct Endpoint {
    url: String,
    issued: Arc<Mutex<Vec<String>>>,
    _runtime: tokio::runtime::Runtime,
}

impl Endpoint {
    fn start() -> Self {
        let (address, issued) = (free_address(), Arc::<Mutex<Vec<String>>>::default());
        let kept = issued.clone();
        let issue = async move |headers: HeaderMap, body: String| {
            let form = HashMap::<_, _>::from_iter(body.split('&').filter_map(|pair| pair.split_once('=')));
            assert_eq!((form["grant_type"], form["scope"]), ("client_credentials", "read+write"));
            // `job:cl1ent-w0rd`
            if headers["authorization"] != "Basic am9iOmNsMWVudC13MHJk" {
                return (StatusCode::UNAUTHORIZED, Json(json!({"error": "invalid_client"})));
            }
            let token = Kafka::secured().issuer().token(LIFETIME);
            kept.lock().unwrap().push(token.clone());
            (StatusCode::OK, Json(json!({"access_token": token, "expires_in": LIFETIME.as_secs()})))
        };
        let runtime = tokio::runtime::Builder::new_multi_thread().worker_threads(1).enable_all().build().unwrap();
        let listener = runtime.block_on(tokio::net::TcpListener::bind(&address)).unwrap();
        runtime.spawn(axum::serve(listener, Router::new().route("/token", post(issue))).into_future());
        Self { url: format!("http://{address}/token"), issued, _runtime: runtime }
    }

    fn settings(&self, secret: &str) -> Value {
        json!({
            "sasl.oauthbearer.method": "oidc",
            "sasl.oauthbearer.token.endpoint.url": self.url,
            "sasl.oauthbearer.client.id": "job",
            "sasl.oauthbearer.client.secret": secret,
            "sasl.oauthbearer.scope": "read write",
            "sasl.oauthbearer.extensions": "logicalCluster=lkc-1,identityPoolId=pool-1",
        })
    }
}

fn oauth_job(topic: &str, source_of_tokens: Value) -> Job {
    let listener = Kafka::secured().client_settings(Access::Plain)["bootstrap.servers"].clone();
    let kafka =
        json!({"bootstrap.servers": listener, "security.protocol": "sasl_plaintext", "sasl.mechanism": "OAUTHBEARER"});
    let mut job =
        Job::on(Kafka::secured(), topic).with(json!({"kafka": kafka})).with(json!({"kafka": source_of_tokens}));
    job.variables.insert("TRANCHE_LOG", "debug".to_owned());
    job
}

#[test]
fn a_job_outlives_its_tokens_and_logs_none() {
    let (kafka, endpoint) = (Kafka::secured(), Endpoint::start());
    let (topic, output) = (kafka.topic(2), kafka.topic(1));
    let job = oauth_job(&topic, endpoint.settings(CLIENT_SECRET)).writing(&output).with(json!({"interval": "200ms"}));
    let (feeder, mut process) = (Feeder::start(kafka, &topic), job.start(&[]));
    job.advance(&mut process);
    std::thread::sleep(3 * LIFETIME);
    let sent = feeder.finish();
    process.wait_for("all of the input", |_| job.total("input_rows") == sent);

    let (log, issued) = (process.stop().succeeds().stderr, endpoint.issued.lock().unwrap());
    assert_once_in_order(&rows_in(kafka, &output), sent, 2);
    assert!(issued.len() > 3 && !log.contains(CLIENT_SECRET) && issued.iter().all(|token| !log.contains(token)));
}

#[test]
fn a_token_file_is_read_again_and_a_late_renewal_is_waited_for() {
    let (kafka, topic) = (Kafka::secured(), secured_topic(2));
    let job = oauth_job(&topic, json!({"sasl.oauthbearer.token.file": "token"}));
    let write =
        |lifetime| fs::write(job.folder.join("token"), format!("\u{feff}{}\r\n", kafka.issuer().token(lifetime)));
    write(5 * LIFETIME / 2).unwrap();
    let mut process = job.start(&[]);
    process.wait_for("the first rows", |process| process.rows().len() == 2);
    process.wait_for_status("the broker's refusal", |status| status["summary"].to_string().contains("invalid_token"));

    write(100 * LIFETIME).unwrap();
    kafka.send(&topic, numbered(2..4));
    process.wait_for("the later rows", |process| process.rows().len() == 4);
}

#[test]
fn a_refusal_is_in_the_servers_own_words() {
    let (topic, endpoint) = (secured_topic(2), Endpoint::start());
    let refusal = oauth_job(&topic, endpoint.settings("wr0ng-w0rd")).run(&[]).exits(1).says(&["401", "invalid_client"]);
    assert!(!refusal.stderr.contains("wr0ng-w0rd"));

    let job = oauth_job(&topic, json!({"sasl.oauthbearer.token.file": "token"}));
    let forged = TokenIssuer::generate().token(100 * LIFETIME);
    fs::write(job.folder.join("token"), &forged).unwrap();
    assert!(!job.run(&[]).exits(1).says(&["invalid_token", "audience"]).stderr.contains(&forged));
    fs::write(job.folder.join("token"), json!({"access_token": forged}).to_string()).unwrap();
    job.run(&[]).exits(2).says(&["does not hold a token"]);
    let misplaced = oauth_job(&topic, json!({"sasl.oauthbearer.token.file": forged})).run(&[]);
    assert!(!misplaced.exits(2).says(&["names no file"]).stderr.contains(&forged));
    job.with_reader("rdkafka").run(&[]).exits(2).says(&["librdkafka", "sasl.oauthbearer.token.file"]);
    oauth_job(&topic, json!({})).run(&[]).exits(2).says(&["OAUTHBEARER", "source of tokens"]);
}

#[test]
fn a_bucket_is_reached_by_a_profile() {
    let (s3, topic) = (S3::shared(), topic_of(1, 3));
    let keys = json!({"Version": 1, "AccessKeyId": S3::ACCESS_KEY, "SecretAccessKey": S3::SECRET_KEY});
    let config = format!(
        "[default]\nregion = eu-west-1\n\n[profile keys]\nendpoint_url = {0}\ns3 =\n  addressing_style = path\n\n\
         # A tool gives these.\n[profile tool]\ncredential_process = echo '{keys}'\nservices = local\n\n\
         [services local]\ns3 =\n  endpoint_url = {0}\n",
        s3.endpoint()
    );
    let credentials =
        format!("[keys]\r\naws_access_key_id={}\r\naws_secret_access_key = {}\r\n", S3::ACCESS_KEY, S3::SECRET_KEY);
    for profile in ["keys", "tool", "absent"] {
        let location = s3.location();
        let mut job = Job::reading(&topic).with(json!({"checkpoint": location}));
        fs::create_dir(job.folder.join(".aws")).unwrap();
        fs::write(job.folder.join(".aws/config"), &config).unwrap();
        fs::write(job.folder.join(".aws/credentials"), &credentials).unwrap();
        let home = job.folder.path().display().to_string();
        job.variables.extend([
            ("HOME", home),
            ("AWS_PROFILE", profile.into()),
            ("AWS_EC2_METADATA_DISABLED", "true".into()),
        ]);
        if profile == "absent" {
            job.run(&[]).exits(2).says(&["AWS_PROFILE is absent"]);
        } else {
            assert_eq!(job.printed_ids(), [0, 1, 2]);
            assert!(!s3.objects(&location).is_empty());
        }
    }
}
