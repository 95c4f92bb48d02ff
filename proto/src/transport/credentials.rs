//! What each call and each reply carries in its headers.
//!
//! The token itself is never sent. The caller sends a nonce and a MAC of it; the server answers with another MAC of the
//! same nonce, so that an executor takes no orders from a driver that lacks the token. Without TLS the token keeps out
//! strangers, but not someone who can read or alter the traffic.

use aws_lc_rs::hmac;
use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use subtle::ConstantTimeEq;
use tonic::codegen::http::{HeaderMap, HeaderValue};

/// Rises when a peer of the version before would misread a message.
pub const PROTOCOL_VERSION: u32 = 4;

pub(super) const VERSION_HEADER: &str = "tranche-protocol";
pub(super) const NONCE_HEADER: &str = "tranche-nonce";
pub(super) const PROOF_HEADER: &str = "tranche-proof";

pub(super) const OTHER_TOKEN: &str =
    "the two processes do not share a token: set TRANCHE_TOKEN to the same value for every driver and executor";

/// The cluster's shared secret, from `TRANCHE_TOKEN`.
#[derive(Clone)]
pub struct Token(std::sync::Arc<hmac::Key>);

#[derive(Clone, Copy)]
pub(super) enum Side {
    Caller,
    Server,
}

impl Token {
    pub fn new(secret: &str) -> Self {
        Self(hmac::Key::new(hmac::HMAC_SHA256, secret.as_bytes()).into())
    }

    /// Compares in constant time.
    pub fn matches(&self, candidate: &[u8]) -> bool {
        let theirs = hmac::sign(&hmac::Key::new(hmac::HMAC_SHA256, candidate), b"same");
        hmac::verify(&self.0, b"same", theirs.as_ref()).is_ok()
    }

    pub(super) fn proof(&self, side: Side, nonce: &HeaderValue) -> HeaderValue {
        let label: &[u8] = match side {
            Side::Caller => b"caller ",
            Side::Server => b"server ",
        };
        header_value(hmac::sign(&self.0, &[label, nonce.as_bytes()].concat()).as_ref())
    }

    pub(super) fn is_proven(&self, side: Side, nonce: &HeaderValue, headers: &HeaderMap) -> bool {
        let expected = self.proof(side, nonce);
        headers.get(PROOF_HEADER).is_some_and(|proof| proof.as_bytes().ct_eq(expected.as_bytes()).into())
    }
}

pub(super) fn new_nonce() -> HeaderValue {
    let mut bytes = [0; 16];
    aws_lc_rs::rand::fill(&mut bytes).expect("the system has a source of randomness");
    header_value(&bytes)
}

fn header_value(bytes: &[u8]) -> HeaderValue {
    HeaderValue::try_from(URL_SAFE_NO_PAD.encode(bytes)).expect("base64 is a valid header value")
}
