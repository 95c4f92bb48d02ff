//! The messages of SCRAM (RFC 5802). As in Kafka's own client, passwords are not normalised.

use std::num::NonZeroU32;

use aws_lc_rs::{digest, hmac, pbkdf2};
use base64::Engine;
use base64::engine::general_purpose::STANDARD as BASE64;
use tranche_common::Error;
use tranche_common::job::Secret;

/// Kafka allows 4,096 to 16,384. The limit keeps a wrong answer from tying a thread up.
const MAX_ITERATIONS: u32 = 1 << 17;

pub(super) struct Scram {
    pub is_sha_512: bool,
    pub username: String,
    pub password: Secret,
}

impl Scram {
    pub fn greeting(&self, nonce: &str) -> String {
        format!("n={},r={nonce}", self.username.replace('=', "=3D").replace(',', "=2C"))
    }

    /// The client's final message, and the answer by which the server must prove that it knows the password too.
    pub fn answer(&self, nonce: &str, challenge: &[u8]) -> Option<(String, String)> {
        let challenge = std::str::from_utf8(challenge).ok()?;
        let field = |prefix| challenge.split(',').find_map(|field| field.strip_prefix(prefix));
        let joint_nonce = field("r=").filter(|joint| joint.starts_with(nonce))?;
        let salt = BASE64.decode(field("s=")?).ok()?;
        let iterations = field("i=")?.parse().ok().filter(|count| (4096..=MAX_ITERATIONS).contains(count))?;
        let (derivation, mac, hash) = match self.is_sha_512 {
            true => (pbkdf2::PBKDF2_HMAC_SHA512, hmac::HMAC_SHA512, &digest::SHA512),
            false => (pbkdf2::PBKDF2_HMAC_SHA256, hmac::HMAC_SHA256, &digest::SHA256),
        };
        let sign = |key: &[u8], message: &str| hmac::sign(&hmac::Key::new(mac, key), message.as_bytes());
        let mut salted = vec![0; hash.output_len()];
        pbkdf2::derive(derivation, NonZeroU32::new(iterations)?, &salt, self.password.expose().as_bytes(), &mut salted);

        let without_proof = format!("c=biws,r={joint_nonce}");
        let transcript = format!("{},{challenge},{without_proof}", self.greeting(nonce));
        let client_key = sign(&salted, "Client Key");
        let signature = sign(digest::digest(hash, client_key.as_ref()).as_ref(), &transcript);
        let proof: Vec<u8> = client_key.as_ref().iter().zip(signature.as_ref()).map(|(a, b)| a ^ b).collect();
        let server_signature = sign(sign(&salted, "Server Key").as_ref(), &transcript);
        Some((format!("{without_proof},p={}", BASE64.encode(proof)), format!("v={}", BASE64.encode(server_signature))))
    }
}

pub(super) fn unproven_broker() -> Error {
    Error::fatal("the broker did not prove in SCRAM that it knows the password")
        .remedy("check that bootstrap.servers names the right cluster")
}

#[cfg(test)]
mod tests;
