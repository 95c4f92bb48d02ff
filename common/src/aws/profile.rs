//! A profile in `~/.aws/config` and `~/.aws/credentials`.

use std::collections::HashMap;
use std::fmt;
use std::path::PathBuf;
use std::process::Stdio;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use chrono::{DateTime, Utc};
use configparser::ini::Ini;
use object_store::CredentialProvider;
use object_store::aws::AwsCredential;
use serde::Deserialize;
use tokio::process::Command;
use tokio::sync::Mutex;
use tokio::time::{Instant, timeout};

use super::variable;
use crate::{Error, Result, text};

/// Tools that sign a person in write new keys over the old.
const REREAD_AFTER: Duration = Duration::from_secs(60);
const RETRY_AFTER: Duration = Duration::from_secs(10);
const COMMAND_TIMEOUT: Duration = Duration::from_secs(30);
/// With one of these, only AWS's own tool can tell the credentials.
const NEEDS_AWS_TOOL: [&str; 4] = ["role_arn", "sso_session", "sso_start_url", "login_session"];

type Section = HashMap<String, Option<String>>;

pub(super) struct Profile {
    name: String,
    settings: Section,
    /// The `[services NAME]` that it names.
    services: Section,
}

impl Profile {
    /// The one that `AWS_PROFILE` names, or else the default one, which need not exist.
    pub fn load() -> Result<Self> {
        let name = variable("AWS_PROFILE").unwrap_or_else(|| "default".to_owned());
        let mut config = sections("AWS_CONFIG_FILE", "config")?;
        let mut credentials = sections("AWS_SHARED_CREDENTIALS_FILE", "credentials")?;
        let default = config.remove("default").filter(|_| name == "default");
        let found = [default, config.remove(&format!("profile {name}")), credentials.remove(&name)];
        if name != "default" && found.iter().all(Option::is_none) {
            return Err(Error::bad_job(format!("AWS_PROFILE is {name}, and AWS's files have no such profile"))
                .remedy("add it to ~/.aws/config or ~/.aws/credentials, or name another"));
        }
        let mut profile =
            Self { name, settings: found.into_iter().flatten().flatten().collect(), services: Section::new() };
        if let Some(services) = profile.get("services").and_then(|name| config.remove(&format!("services {name}"))) {
            profile.services = services;
        }
        Ok(profile)
    }

    pub fn get(&self, key: &str) -> Option<&str> {
        self.settings.get(key)?.as_deref().map(str::trim).filter(|value| !value.is_empty())
    }

    pub fn s3_endpoint(&self) -> Option<&str> {
        let for_s3 = self.services.get("s3").into_iter().flatten().flat_map(|nested| nested.lines());
        let found = for_s3.filter_map(|line| line.split_once('=')).find(|(key, _)| key.trim() == "endpoint_url");
        found.map(|(_, url)| url.trim()).or(self.get("endpoint_url"))
    }

    pub fn has_credentials(&self) -> bool {
        NEEDS_AWS_TOOL.into_iter().chain(["aws_access_key_id", "credential_process"]).any(|key| self.get(key).is_some())
    }

    async fn keys(&self) -> Result<Keys> {
        let own = |key| self.get(key).map(str::to_owned);
        if NEEDS_AWS_TOOL.into_iter().any(|key| self.get(key).is_some()) {
            let arguments = ["configure", "export-credentials", "--format", "process", "--profile", &self.name];
            return run("`aws configure export-credentials`", Command::new("aws").args(arguments)).await;
        }
        match (own("aws_access_key_id"), own("aws_secret_access_key"), self.get("credential_process")) {
            (Some(access_key_id), Some(secret_access_key), _) => {
                Ok(Keys { access_key_id, secret_access_key, session_token: own("aws_session_token"), expiration: None })
            }
            (None, _, Some(line)) => run("credential_process", Command::new("sh").args(["-c", line])).await,
            _ => Err(Error::fatal("it lacks aws_access_key_id or aws_secret_access_key")),
        }
    }
}

/// A file that does not exist has no sections.
fn sections(named_by: &str, file: &str) -> Result<HashMap<String, Section>> {
    let home = std::env::home_dir().unwrap_or_default();
    let path = variable(named_by).map_or_else(|| PathBuf::from("~/.aws").join(file), PathBuf::from);
    let path = path.strip_prefix("~").map_or_else(|_| path.clone(), |rest| home.join(rest));
    if !path.is_file() {
        return Ok(HashMap::new());
    }
    let mut ini = Ini::new_cs();
    ini.set_multiline(true);
    ini.set_inline_comment_symbols(Some(&[]));
    ini.read(text::read(&path)?)
        .map_err(|why| Error::bad_job(format!("{}: {why}", path.display())).remedy("correct it"))
}

/// As a `credential_process` prints them.
#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Keys {
    access_key_id: String,
    secret_access_key: String,
    session_token: Option<String>,
    expiration: Option<DateTime<Utc>>,
}

async fn run(name: &str, command: &mut Command) -> Result<Keys> {
    let output = timeout(COMMAND_TIMEOUT, command.stdin(Stdio::null()).kill_on_drop(true).output()).await;
    let output = output.map_err(|_| Error::outage(format!("{name} took over {COMMAND_TIMEOUT:?}")))?;
    let output = output.map_err(|error| Error::fatal(format!("cannot run {name}: {error}")))?;
    if !output.status.success() {
        return Err(Error::outage(format!("{name} failed: {}", String::from_utf8_lossy(&output.stderr).trim())));
    }
    // The parser's error could quote a key.
    serde_json::from_slice(&output.stdout)
        .map_err(|_| Error::fatal(format!("{name} did not print credentials as JSON")))
}

#[derive(Default)]
pub(super) struct ProfileCredentials(Arc<Mutex<Option<Issued>>>);

struct Issued {
    credential: Arc<AwsCredential>,
    renew_at: Instant,
    expiration: Option<DateTime<Utc>>,
}

impl ProfileCredentials {
    async fn current(&self) -> Result<Arc<AwsCredential>> {
        let mut issued = self.0.clone().lock_owned().await;
        if let Some(fresh) = issued.as_ref().filter(|issued| Instant::now() < issued.renew_at) {
            return Ok(fresh.credential.clone());
        }
        let renew = async move {
            let renewed = Issued::fetch().await;
            match (renewed, issued.as_mut().filter(|old| old.expiration.is_none_or(|end| Utc::now() < end))) {
                (Ok(new), _) => Ok(issued.insert(new).credential.clone()),
                (Err(error), Some(old)) => {
                    tracing::warn!(cause = error.message, "cannot renew AWS's credentials, so the old ones are used");
                    old.renew_at = Instant::now() + RETRY_AFTER;
                    Ok(old.credential.clone())
                }
                (Err(error), None) => Err(error),
            }
        };
        // A slow command outlasts the connection that asked, and serves the next.
        tokio::spawn(renew).await.map_err(Error::outage)?
    }
}

impl Issued {
    async fn fetch() -> Result<Self> {
        let profile = Profile::load()?;
        let keys = profile.keys().await.map_err(|error| error.context(format_args!("AWS profile {}", profile.name)))?;
        let Keys { access_key_id: key_id, secret_access_key: secret_key, session_token: token, expiration } = keys;
        let lasts = expiration.map_or(REREAD_AFTER, |end| (end - Utc::now()).to_std().unwrap_or_default() / 2);
        Ok(Self {
            credential: Arc::new(AwsCredential { key_id, secret_key, token }),
            renew_at: Instant::now() + lasts,
            expiration,
        })
    }
}

#[async_trait]
impl CredentialProvider for ProfileCredentials {
    type Credential = AwsCredential;

    async fn get_credential(&self) -> object_store::Result<Arc<AwsCredential>> {
        self.current().await.map_err(|error| match error.kind.is_transient() {
            true => object_store::Error::Generic { store: "AWS", source: error.into() },
            false => object_store::Error::Unauthenticated { path: "AWS".to_owned(), source: error.into() },
        })
    }
}

impl fmt::Debug for ProfileCredentials {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str("ProfileCredentials")
    }
}
