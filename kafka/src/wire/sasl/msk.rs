//! Amazon MSK's IAM mechanism: the parts of a request that is presigned with Signature Version 4, as JSON.

use aws_lc_rs::{digest, hmac};
use chrono::{DateTime, Utc};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use serde_json::{Value, json};
use tranche_common::aws::{self, AwsCredential, AwsCredentialProvider};
use tranche_common::job::{KafkaSettings, Secret};
use tranche_common::{Error, Result};

use crate::wire::Address;

pub(super) const REGION: &str = "aws.region";
const SERVICE: &str = "kafka-cluster";
const ALGORITHM: &str = "AWS4-HMAC-SHA256";
const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_').remove(b'~');

pub(super) struct MskIam {
    region: String,
    credentials: AwsCredentialProvider,
}

impl MskIam {
    pub fn new(settings: &KafkaSettings) -> Result<Self> {
        let brokers = Address::parse_list(settings.bootstrap())?;
        let region = match settings.get(REGION).or_else(|| region_of(&brokers[0].host)) {
            Some(region) => region.to_owned(),
            None => aws::region()?.ok_or_else(|| {
                Error::bad_job("sasl.mechanism is AWS_MSK_IAM, and the broker's name does not show its region")
                    .remedy(format!("set \"{REGION}\" in [kafka], or AWS_REGION"))
            })?,
        };
        let credentials = aws::credentials(&region).map_err(|error| error.context("AWS_MSK_IAM"))?;
        Ok(Self { region, credentials })
    }

    /// The message for the broker at `host`, and the secret in it.
    pub async fn message(&self, host: &str) -> Result<(String, Option<Secret>)> {
        let credential = self.credentials.get_credential().await.map_err(|error| {
            let of_profile = std::error::Error::source(&error).and_then(|cause| cause.downcast_ref::<Error>()).cloned();
            let error = of_profile.unwrap_or_else(|| error.into()).context("AWS_MSK_IAM has no credentials");
            error.remedy("check the profile in AWS_PROFILE, or set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY")
        })?;
        Ok((
            signed(&credential, &self.region, host, Utc::now()).to_string(),
            credential.token.as_ref().map(Secret::new),
        ))
    }
}

/// Brokers are named like `b-1.NAME.ID.c2.kafka.REGION.amazonaws.com`.
fn region_of(host: &str) -> Option<&str> {
    host.rsplit_once(".amazonaws.com")?.0.rsplit('.').next()
}

fn signed(credential: &AwsCredential, region: &str, host: &str, now: DateTime<Utc>) -> Value {
    let time = now.format("%Y%m%dT%H%M%SZ").to_string();
    let scope = [&time[..8], region, SERVICE, "aws4_request"];
    let who = format!("{}/{}", credential.key_id, scope.join("/"));
    // In the order of their names, as they are signed.
    let parameters = [
        ("Action", Some("kafka-cluster:Connect")),
        ("X-Amz-Algorithm", Some(ALGORITHM)),
        ("X-Amz-Credential", Some(&who)),
        ("X-Amz-Date", Some(&time)),
        ("X-Amz-Expires", Some("900")),
        ("X-Amz-Security-Token", credential.token.as_deref()),
        ("X-Amz-SignedHeaders", Some("host")),
    ];
    let parameters = parameters.into_iter().filter_map(|(name, value)| Some((name, value?)));
    let query = parameters.clone().map(|(name, value)| format!("{name}={}", utf8_percent_encode(value, ESCAPED)));
    let request = format!("GET\n/\n{}\nhost:{host}\n\nhost\n{}", Vec::from_iter(query).join("&"), sha_256(""));
    let to_sign = format!("{ALGORITHM}\n{time}\n{}\n{}", scope.join("/"), sha_256(&request));
    let sign = |key: Vec<u8>, part: &str| {
        hmac::sign(&hmac::Key::new(hmac::HMAC_SHA256, &key), part.as_bytes()).as_ref().to_vec()
    };
    let key = scope.into_iter().fold(format!("AWS4{}", credential.secret_key).into_bytes(), sign);

    let agent = concat!("tranche/", env!("CARGO_PKG_VERSION"));
    let mut message = json!({"version": "2020_10_22", "host": host, "user-agent": agent});
    for (name, value) in parameters.chain([("X-Amz-Signature", hex(&sign(key, &to_sign)).as_str())]) {
        message[name.to_ascii_lowercase()] = value.into();
    }
    message
}

fn sha_256(text: &str) -> String {
    hex(digest::digest(&digest::SHA256, text.as_bytes()).as_ref())
}

fn hex(bytes: &[u8]) -> String {
    bytes.iter().map(|byte| format!("{byte:02x}")).collect()
}

#[cfg(test)]
mod tests;
