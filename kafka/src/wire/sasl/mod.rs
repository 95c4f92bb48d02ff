//! Signing in to a broker.

mod msk;
mod oauth;
mod scram;

use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use kafka_protocol::ResponseError;
use kafka_protocol::messages::{SaslAuthenticateRequest, SaslAuthenticateResponse, SaslHandshakeRequest};
use tranche_common::job::{KafkaSettings, Secret};
use tranche_common::{Error, ErrorKind, Result};

use self::msk::MskIam;
use self::oauth::OAuth;
use self::scram::{Scram, unproven_broker};
use super::connection::Connection;
use super::errors::check;
use super::text::text;
use crate::properties::is;

const MECHANISMS: [&str; 5] = ["PLAIN", "SCRAM-SHA-256", "SCRAM-SHA-512", OAUTHBEARER, AWS_MSK_IAM];
const OAUTHBEARER: &str = "OAUTHBEARER";
const AWS_MSK_IAM: &str = "AWS_MSK_IAM";

/// The properties that librdkafka does not know.
pub(crate) const OWN_PROPERTIES: [&str; 2] = [oauth::TOKEN_FILE, msk::REGION];

pub(super) struct SignIn {
    mechanism: &'static str,
    method: Method,
    has_succeeded: AtomicBool,
}

enum Method {
    Plain { username: String, password: Secret },
    Scram(Scram),
    OAuth(OAuth),
    MskIam(MskIam),
}

/// Whether Tranche checks this property itself. librdkafka would need to be built with OIDC.
pub(crate) fn is_checked_here(property: &str) -> bool {
    OWN_PROPERTIES.contains(&property) || oauth::PROPERTIES.contains(&property)
}

/// Names a setting that librdkafka cannot sign in with, if there is one.
pub(crate) fn librdkafka_lacks(settings: &KafkaSettings) -> Option<&'static str> {
    match mechanism(settings)? {
        AWS_MSK_IAM => Some(AWS_MSK_IAM),
        OAUTHBEARER if settings.get(oauth::TOKEN_FILE).is_some() => Some(oauth::TOKEN_FILE),
        OAUTHBEARER if is(settings, oauth::METHOD, "oidc") && !cfg!(feature = "oidc") => {
            Some("OIDC in a build without `--features oidc`")
        }
        _ => None,
    }
}

fn mechanism(settings: &KafkaSettings) -> Option<&'static str> {
    let name = settings.get("sasl.mechanism").or(settings.get("sasl.mechanisms"))?;
    MECHANISMS.into_iter().find(|known| known.eq_ignore_ascii_case(name))
}

impl SignIn {
    /// Names a setting that only librdkafka can sign in with, if there is one.
    pub fn lacks(settings: &KafkaSettings) -> Option<String> {
        let is_lacking = |name: &&String| name.contains("sasl.oauthbearer.") && !is_checked_here(name);
        match mechanism(settings) {
            None => Some(format!("a sasl.mechanism other than {}", MECHANISMS.join(", "))),
            Some(OAUTHBEARER) => settings.0.keys().find(is_lacking).cloned(),
            Some(_) => None,
        }
    }

    pub fn new(settings: &KafkaSettings) -> Result<Self> {
        let mechanism = mechanism(settings).ok_or_else(|| Error::bug("the mechanism is librdkafka's"))?;
        let user = settings.get("sasl.username").map(str::to_owned).zip(settings.get("sasl.password").map(Secret::new));
        let method = match (mechanism, user) {
            (OAUTHBEARER, _) => Method::OAuth(OAuth::new(settings)?),
            (AWS_MSK_IAM, _) => Method::MskIam(MskIam::new(settings)?),
            ("PLAIN", Some((username, password))) => Method::Plain { username, password },
            (_, Some((username, password))) => {
                Method::Scram(Scram { is_sha_512: mechanism.ends_with("512"), username, password })
            }
            (_, None) => {
                return Err(Error::bad_job("security.protocol asks for SASL, but a user name or password is missing")
                    .remedy("set sasl.username and sasl.password in [kafka]"));
            }
        };
        Ok(Self { mechanism, method, has_succeeded: AtomicBool::new(false) })
    }

    /// Signs in, or in again. Gives the session's lifetime, if the broker limits it.
    pub async fn run(&self, connection: &mut Connection) -> Result<Option<Duration>> {
        let last = self.converse(connection).await.map_err(|error| {
            // What has worked and expires is likely being renewed by someone else, a little late.
            let expires = matches!(self.method, Method::OAuth(_) | Method::MskIam(_));
            if expires && self.has_succeeded.load(Ordering::Relaxed) {
                error.with_kind(ErrorKind::Outage)
            } else {
                error
            }
        })?;
        self.has_succeeded.store(true, Ordering::Relaxed);
        Ok(u64::try_from(last.session_lifetime_ms).ok().filter(|millis| *millis > 0).map(Duration::from_millis))
    }

    async fn converse(&self, connection: &mut Connection) -> Result<SaslAuthenticateResponse> {
        self.agree_on_mechanism(connection).await?;
        match &self.method {
            Method::Plain { username, password } => {
                self.step(connection, format!("\0{username}\0{}", password.expose()), Some(password)).await
            }
            Method::Scram(scram) => {
                // librdkafka and Kafka's own client also keep the nonce to letters and digits.
                let nonce = format!("{:032x}", rand::random::<u128>());
                let challenge = self.step(connection, format!("n,,{}", scram.greeting(&nonce)), None).await?;
                let (proof, expected) = scram.answer(&nonce, &challenge.auth_bytes).ok_or_else(unproven_broker)?;
                let last = self.step(connection, proof, None).await?;
                let is_proven = last.auth_bytes.split(|byte| *byte == b',').next() == Some(expected.as_bytes());
                if is_proven { Ok(last) } else { Err(unproven_broker()) }
            }
            Method::OAuth(oauth) => {
                let token = oauth.token().await?;
                let mut last = self.step(connection, oauth.message(&token), Some(&token)).await;
                // A broker refuses a token with a challenge, and says why once that is acknowledged (RFC 7628).
                if last.as_ref().is_ok_and(|last| !last.auth_bytes.is_empty()) {
                    last = self.step(connection, "\x01".to_owned(), Some(&token)).await;
                }
                if last.as_ref().is_err_and(|error| error.kind == ErrorKind::Fatal) {
                    oauth.discard(&token).await;
                }
                last
            }
            Method::MskIam(iam) => {
                let (message, session_token) = iam.message(&connection.address().host).await?;
                self.step(connection, message, session_token.as_ref()).await
            }
        }
    }

    async fn agree_on_mechanism(&self, connection: &mut Connection) -> Result<()> {
        let name = self.mechanism;
        let answer = connection.exchange(&SaslHandshakeRequest::default().with_mechanism(text(name)), 1).await?;
        match ResponseError::try_from_code(answer.error_code) {
            Some(ResponseError::UnsupportedSaslMechanism) => {
                let offered: Vec<_> = answer.mechanisms.iter().map(|name| name.as_str()).collect();
                Err(Error::fatal(format!("the broker does not offer SASL {name}"))
                    .remedy(format!("set sasl.mechanism to one of: {}", offered.join(", "))))
            }
            Some(ResponseError::IllegalSaslState) => Err(Error::fatal("this listener does not use SASL")
                .remedy("set security.protocol to plaintext or ssl, or use the broker's SASL port")),
            _ => check(answer.error_code, "SASL"),
        }
    }

    /// `secret` is in the message, and the broker's words may quote it.
    async fn step(
        &self,
        connection: &mut Connection,
        message: String,
        secret: Option<&Secret>,
    ) -> Result<SaslAuthenticateResponse> {
        let version = connection.version::<SaslAuthenticateRequest>(2)?;
        let request = SaslAuthenticateRequest::default().with_auth_bytes(message.into());
        let answer = connection.exchange(&request, version).await?;
        let Err(mut error) = check(answer.error_code, format_args!("SASL {}", self.mechanism)) else {
            return Ok(answer);
        };
        if let Some(words) = answer.error_message.as_deref().filter(|words| !words.is_empty()) {
            error.message = format!("{}: {}", error.message, quoted(words, secret));
        }
        Err(match &self.method {
            // MSK limits how fast connections may come.
            Method::MskIam(_) if error.message.contains("Too many connects") => Error::outage(error.message),
            Method::MskIam(_) => error.remedy("check aws.region, and allow this identity kafka-cluster:Connect"),
            Method::OAuth(_) => {
                error.remedy("check the token's issuer, audience, scope and expiry, and the extensions")
            }
            Method::Plain { .. } | Method::Scram(_) => error,
        })
    }
}

/// A server's words, fit for a log.
fn quoted(words: &str, secret: Option<&Secret>) -> String {
    const MOST_LETTERS: usize = 500;
    let words = match secret.map(Secret::expose).filter(|secret| !secret.is_empty()) {
        Some(secret) => words.replace(secret, "***"),
        None => words.to_owned(),
    };
    words.replace(char::is_control, " ").chars().take(MOST_LETTERS).collect()
}
