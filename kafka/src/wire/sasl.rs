//! SASL PLAIN (RFC 4616) and SCRAM (RFC 5802). As in Kafka's own client, passwords are not normalised.

use std::num::NonZeroU32;
use std::time::Duration;

use aws_lc_rs::{digest, hmac, pbkdf2};
use base64::Engine;
use base64::engine::general_purpose::STANDARD as BASE64;
use kafka_protocol::ResponseError;
use kafka_protocol::messages::{SaslAuthenticateRequest, SaslAuthenticateResponse, SaslHandshakeRequest};
use tranche_common::job::{KafkaSettings, Secret};
use tranche_common::{Error, Result};

use super::{Connection, check, text};

/// Kafka allows 4,096 to 16,384. The limit keeps a wrong answer from tying a thread up.
const MAX_ITERATIONS: u32 = 1 << 17;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Mechanism {
    Plain,
    Scram256,
    Scram512,
}

impl Mechanism {
    pub fn of(settings: &KafkaSettings) -> Option<Self> {
        let name = settings.get("sasl.mechanism").or(settings.get("sasl.mechanisms"))?;
        [Self::Plain, Self::Scram256, Self::Scram512].into_iter().find(|known| known.name().eq_ignore_ascii_case(name))
    }

    fn name(self) -> &'static str {
        match self {
            Self::Plain => "PLAIN",
            Self::Scram256 => "SCRAM-SHA-256",
            Self::Scram512 => "SCRAM-SHA-512",
        }
    }
}

pub(super) struct Credentials {
    mechanism: Mechanism,
    username: String,
    password: Secret,
}

impl Credentials {
    pub fn new(settings: &KafkaSettings) -> Result<Self> {
        match (Mechanism::of(settings), settings.get("sasl.username"), settings.get("sasl.password")) {
            (Some(mechanism), Some(username), Some(password)) => {
                Ok(Self { mechanism, username: username.to_owned(), password: Secret::new(password) })
            }
            _ => Err(Error::bad_job("security.protocol asks for SASL, but a user name or password is missing")
                .remedy("set sasl.username and sasl.password in [kafka]")),
        }
    }

    /// Logs in, or in again. Gives the session's lifetime, if the broker limits it.
    pub async fn authenticate(&self, connection: &mut Connection) -> Result<Option<Duration>> {
        self.agree_on_mechanism(connection).await?;
        let last = if self.mechanism == Mechanism::Plain {
            step(connection, format!("\0{}\0{}", self.username, self.password.expose())).await?
        } else {
            // librdkafka and Kafka's own client also keep the nonce to letters and digits.
            let nonce = format!("{:032x}", rand::random::<u128>());
            let challenge = step(connection, format!("n,,{}", self.scram_greeting(&nonce))).await?;
            let (proof, expected) = self.scram_answer(&nonce, &challenge.auth_bytes).ok_or_else(impostor)?;
            let last = step(connection, proof).await?;
            if last.auth_bytes.split(|byte| *byte == b',').next() != Some(expected.as_bytes()) {
                return Err(impostor());
            }
            last
        };
        Ok(u64::try_from(last.session_lifetime_ms).ok().filter(|millis| *millis > 0).map(Duration::from_millis))
    }

    async fn agree_on_mechanism(&self, connection: &mut Connection) -> Result<()> {
        let name = self.mechanism.name();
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

    fn scram_greeting(&self, nonce: &str) -> String {
        format!("n={},r={nonce}", self.username.replace('=', "=3D").replace(',', "=2C"))
    }

    /// The client's final message, and the answer by which the server must prove that it knows the password too.
    fn scram_answer(&self, nonce: &str, challenge: &[u8]) -> Option<(String, String)> {
        let challenge = std::str::from_utf8(challenge).ok()?;
        let field = |prefix| challenge.split(',').find_map(|field| field.strip_prefix(prefix));
        let joint_nonce = field("r=").filter(|joint| joint.starts_with(nonce))?;
        let salt = BASE64.decode(field("s=")?).ok()?;
        let iterations = field("i=")?.parse().ok().filter(|count| (4096..=MAX_ITERATIONS).contains(count))?;
        let (derivation, mac, hash) = match self.mechanism {
            Mechanism::Scram512 => (pbkdf2::PBKDF2_HMAC_SHA512, hmac::HMAC_SHA512, &digest::SHA512),
            _ => (pbkdf2::PBKDF2_HMAC_SHA256, hmac::HMAC_SHA256, &digest::SHA256),
        };
        let sign = |key: &[u8], message: &str| hmac::sign(&hmac::Key::new(mac, key), message.as_bytes());
        let mut salted = vec![0; hash.output_len()];
        pbkdf2::derive(derivation, NonZeroU32::new(iterations)?, &salt, self.password.expose().as_bytes(), &mut salted);

        let without_proof = format!("c=biws,r={joint_nonce}");
        let transcript = format!("{},{challenge},{without_proof}", self.scram_greeting(nonce));
        let client_key = sign(&salted, "Client Key");
        let signature = sign(digest::digest(hash, client_key.as_ref()).as_ref(), &transcript);
        let proof: Vec<u8> = client_key.as_ref().iter().zip(signature.as_ref()).map(|(a, b)| a ^ b).collect();
        let server_signature = sign(sign(&salted, "Server Key").as_ref(), &transcript);
        Some((format!("{without_proof},p={}", BASE64.encode(proof)), format!("v={}", BASE64.encode(server_signature))))
    }
}

async fn step(connection: &mut Connection, message: String) -> Result<SaslAuthenticateResponse> {
    let version = connection.version::<SaslAuthenticateRequest>(2)?;
    let request = SaslAuthenticateRequest::default().with_auth_bytes(message.into());
    let answer = connection.exchange(&request, version).await?;
    check(answer.error_code, "SASL authentication")?;
    Ok(answer)
}

fn impostor() -> Error {
    Error::fatal("the broker did not prove in SCRAM that it knows the password")
        .remedy("check that bootstrap.servers names the right cluster")
}

#[cfg(test)]
mod tests;
