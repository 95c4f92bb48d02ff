//! An issuer of signed OAuth tokens, which the secured broker checks with Kafka's own validator.

use std::time::{Duration, SystemTime, UNIX_EPOCH};

use aws_lc_rs::rand::SystemRandom;
use aws_lc_rs::signature::{ECDSA_P256_SHA256_FIXED_SIGNING, EcdsaKeyPair, KeyPair};
use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD as BASE64;
use serde_json::{Value, json};

use super::Kafka;
use crate::unique_name;

pub(super) const ISSUER: &str = "tests";
pub(super) const AUDIENCE: &str = "kafka";

pub struct TokenIssuer(EcdsaKeyPair);

impl TokenIssuer {
    pub fn generate() -> Self {
        Self(EcdsaKeyPair::generate(&ECDSA_P256_SHA256_FIXED_SIGNING).expect("a key"))
    }

    /// A JWT for [`Kafka::USER`]. Its expiry is rounded up to a second.
    pub fn token(&self, lifetime: Duration) -> String {
        let now = SystemTime::now().duration_since(UNIX_EPOCH).expect("a time after 1970");
        let claims = json!({
            "iss": ISSUER,
            "aud": AUDIENCE,
            "sub": Kafka::USER,
            "jti": unique_name(""),
            "iat": now.as_secs(),
            "exp": (now + lifetime).as_secs() + 1,
        });
        let signed =
            [json!({"alg": "ES256", "kid": "1"}), claims].map(|part| BASE64.encode(part.to_string())).join(".");
        let signature = self.0.sign(&SystemRandom::new(), signed.as_bytes()).expect("a signature");
        format!("{signed}.{}", BASE64.encode(signature))
    }

    /// The public key, as a JWK set.
    pub(super) fn keys(&self) -> Value {
        let (x, y) = self.0.public_key().as_ref()[1..].split_at(32);
        json!({"keys": [{"kty": "EC", "crv": "P-256", "kid": "1", "x": BASE64.encode(x), "y": BASE64.encode(y)}]})
    }
}
