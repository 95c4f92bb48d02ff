//! AWS's own signer for MSK. It signs with the keys that it is given, and reaches no host.

use std::fs;

use crate::install::cached;
use crate::kafka::java::{fetch, java_with};
use crate::{Scratch, output_of};

const VERSION: &str = "2.4.0";

/// The SASL message that AWS's library sends to the broker at `host`.
pub fn signed_by_aws(host: &str, key_id: &str, secret_key: &str, session_token: Option<&str>) -> serde_json::Value {
    let jars = cached(&format!("msk-iam-{VERSION}"), |folder| fetch(folder, include_str!("pom.xml"), VERSION));
    let folder = Scratch::new("msk");
    let source = folder.join("Sign.java");
    fs::write(&source, include_str!("Sign.java")).expect("a file");
    let mut command = java_with(&source.to_string_lossy(), folder.path(), &[&jars]);
    command.arg(host).env_clear().env("LC_ALL", "C.UTF-8").env("AWS_EC2_METADATA_DISABLED", "true");
    command.env("AWS_ACCESS_KEY_ID", key_id).env("AWS_SECRET_ACCESS_KEY", secret_key);
    let printed = output_of(command.envs(session_token.map(|token| ("AWS_SESSION_TOKEN", token))));
    serde_json::from_str(printed.lines().last().unwrap_or_default()).expect("a message in JSON")
}
