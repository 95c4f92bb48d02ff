//! OAUTHBEARER's tokens: from a file, or from an endpoint by client credentials (RFC 6749, section 4.4).

use std::path::PathBuf;
use std::time::{Duration, Instant};

use base64::Engine;
use base64::engine::general_purpose::STANDARD as BASE64;
use reqwest::header::{ACCEPT, CONTENT_TYPE};
use reqwest::{Certificate, StatusCode, redirect};
use serde_json::Value;
use tokio::sync::Mutex;
use tranche_common::job::{KafkaSettings, Secret};
use tranche_common::{Error, Result, text};
use url::{Url, form_urlencoded};

use super::quoted;
use crate::properties::is;
use crate::wire::tls::authorities;

pub(super) const TOKEN_FILE: &str = "sasl.oauthbearer.token.file";
pub(super) const METHOD: &str = "sasl.oauthbearer.method";
const URL: &str = "sasl.oauthbearer.token.endpoint.url";
const CLIENT_ID: &str = "sasl.oauthbearer.client.id";
const CLIENT_SECRET: &str = "sasl.oauthbearer.client.secret";
const SCOPE: &str = "sasl.oauthbearer.scope";
const EXTENSIONS: &str = "sasl.oauthbearer.extensions";
const AUTHORITIES: &str = "https.ca.location";
/// Those of librdkafka's that are heeded here.
pub(super) const PROPERTIES: [&str; 8] =
    [METHOD, URL, CLIENT_ID, CLIENT_SECRET, SCOPE, EXTENSIONS, AUTHORITIES, "https.ca.pem"];

/// For a token whose endpoint does not say how long it lasts.
const ASSUMED_LIFETIME: Duration = Duration::from_secs(60);
const LONGEST_LIFETIME: Duration = Duration::from_secs(24 * 3600);
/// Leaves time to sign in with the old token, within the default limit on setting up a connection.
const ENDPOINT_TIMEOUT: Duration = Duration::from_secs(6);

pub(super) struct OAuth {
    source: TokenSource,
    /// As they go into the message.
    extensions: String,
}

enum TokenSource {
    File(PathBuf),
    Endpoint(Box<Endpoint>),
}

struct Endpoint {
    client: reqwest::Client,
    url: Url,
    client_id: String,
    client_secret: Secret,
    scope: Option<String>,
    issued: Mutex<Option<Issued>>,
}

struct Issued {
    token: Secret,
    renew_at: Instant,
    expires_at: Instant,
}

impl OAuth {
    pub fn new(settings: &KafkaSettings) -> Result<Self> {
        let source = match (settings.get(TOKEN_FILE), is(settings, METHOD, "oidc")) {
            (Some(path), false) => TokenSource::File(path.into()),
            (None, true) => TokenSource::Endpoint(Box::new(Endpoint::new(settings)?)),
            _ => {
                return Err(Error::bad_job("sasl.mechanism is OAUTHBEARER, which needs exactly one source of tokens")
                    .remedy(format!(
                        "set {TOKEN_FILE}; or set {METHOD} to \"oidc\", with {URL}, {CLIENT_ID} and {CLIENT_SECRET}"
                    )));
            }
        };
        let pairs = settings.get(EXTENSIONS).unwrap_or_default().split(',').filter(|pair| !pair.trim().is_empty());
        Ok(Self { source, extensions: pairs.map(extension).collect::<Result<_>>()? })
    }

    pub async fn token(&self) -> Result<Secret> {
        match &self.source {
            // What was given as the path may be the token.
            TokenSource::File(path) if !path.is_file() => Err(Error::bad_job(format!("{TOKEN_FILE} names no file"))
                .remedy("give the file's path, and not its content or ${file:...}")),
            TokenSource::File(path) => {
                let content = text::read(path).map_err(|error| error.context(TOKEN_FILE))?;
                token_of(&content).ok_or_else(|| {
                    Error::bad_job(format!("{} does not hold a token", path.display()))
                        .remedy("write only the access token into it, with no `Bearer`, quotes or JSON around it")
                })
            }
            TokenSource::Endpoint(endpoint) => endpoint.token().await,
        }
    }

    /// Has the next sign-in fetch another token than this one, which a broker has refused.
    pub async fn discard(&self, token: &Secret) {
        if let TokenSource::Endpoint(endpoint) = &self.source {
            endpoint.issued.lock().await.take_if(|issued| issued.token == *token);
        }
    }

    pub fn message(&self, token: &Secret) -> String {
        format!("n,,\x01auth=Bearer {}\x01{}\x01", token.expose(), self.extensions)
    }
}

fn extension(pair: &str) -> Result<String> {
    let is_name =
        |name: &str| !name.is_empty() && name != "auth" && name.bytes().all(|byte| byte.is_ascii_alphabetic());
    match pair.trim().split_once('=') {
        Some((name, value)) if is_name(name) && !value.contains(char::is_control) => Ok(format!("{name}={value}\x01")),
        _ => Err(Error::bad_job(format!("{EXTENSIONS} is not a list of NAME=VALUE"))
            .remedy("write it like \"logicalCluster=lkc-1,identityPoolId=pool-1\"; a name has only letters")),
    }
}

fn token_of(text: &str) -> Option<Secret> {
    let token = text.trim();
    let is_token = !token.is_empty() && token.bytes().all(|byte| byte.is_ascii_graphic() && byte != b'"');
    is_token.then(|| Secret::new(token))
}

impl Endpoint {
    fn new(settings: &KafkaSettings) -> Result<Self> {
        let required = |name| {
            let missing = || Error::bad_job(format!("OAUTHBEARER with oidc needs {name}")).remedy("set it in [kafka]");
            settings.get(name).map(str::trim).filter(|value| !value.is_empty()).ok_or_else(missing)
        };
        let url = Url::parse(required(URL)?).ok().filter(|url| matches!(url.scheme(), "https" | "http"));
        let url = url.ok_or_else(|| Error::bad_job(format!("{URL} is not a URL")).remedy("begin it with https://"))?;
        let trusted = if url.scheme() == "https" { authorities(settings, "https.ca")? } else { Vec::new() };
        let trusted = trusted.iter().filter_map(|authority| Certificate::from_der(authority).ok());
        let client = reqwest::Client::builder()
            .timeout(ENDPOINT_TIMEOUT)
            .redirect(redirect::Policy::none())
            .tls_certs_only(trusted);
        Ok(Self {
            client: client.build().map_err(|error| Error::bad_job(cause(&error)).context(URL))?,
            url,
            client_id: required(CLIENT_ID)?.to_owned(),
            client_secret: Secret::new(required(CLIENT_SECRET)?),
            scope: settings.get(SCOPE).filter(|scope| !scope.is_empty()).map(str::to_owned),
            issued: Mutex::default(),
        })
    }

    /// A token is renewed after four fifths of its life, and serves on while the endpoint is away.
    async fn token(&self) -> Result<Secret> {
        let mut issued = self.issued.lock().await;
        if let Some(fresh) = issued.as_ref().filter(|issued| Instant::now() < issued.renew_at) {
            return Ok(fresh.token.clone());
        }
        match (self.fetch().await, issued.as_mut().filter(|old| Instant::now() < old.expires_at)) {
            (Ok(new), _) => Ok(issued.insert(new).token.clone()),
            (Err(error), Some(old)) => {
                tracing::warn!(cause = error.message, "cannot renew the OAuth token, so the old one is used");
                old.renew_at = old.expires_at.min(Instant::now() + ENDPOINT_TIMEOUT);
                Ok(old.token.clone())
            }
            (Err(error), None) => Err(error.context(format_args!("the token endpoint at {}", self.place()))),
        }
    }

    async fn fetch(&self) -> Result<Issued> {
        let scope = self.scope.iter().map(|scope| ("scope", scope.as_str()));
        let form = form_urlencoded::Serializer::new(String::new())
            .append_pair("grant_type", "client_credentials")
            .extend_pairs(scope)
            .finish();
        // As librdkafka and Kafka's own client send them: not percent-encoded.
        let request = self.client.post(self.url.clone()).basic_auth(&self.client_id, Some(self.client_secret.expose()));
        let request =
            request.header(CONTENT_TYPE, "application/x-www-form-urlencoded").header(ACCEPT, "application/json");
        let (began, check_url) = (Instant::now(), format!("check {URL}"));
        let away = |error| Error::outage(cause(&error)).remedy(format!("{check_url} and {AUTHORITIES}"));
        let reply = request.body(form).send().await.map_err(away)?;
        let status = reply.status();
        let answer: Value = serde_json::from_slice(&reply.bytes().await.map_err(away)?).unwrap_or_default();
        if !status.is_success() {
            let words = ["error", "error_description"].into_iter().filter_map(|key| answer[key].as_str());
            let words: String = words.map(|words| format!(": {words}")).collect();
            let basic = BASE64.encode(format!("{}:{}", self.client_id, self.client_secret.expose()));
            let words = words.replace(&basic, "***");
            let message = format!("it answered {status}{}", quoted(&words, Some(&self.client_secret)));
            return Err(match status.is_server_error() || status == StatusCode::TOO_MANY_REQUESTS {
                true => Error::outage(message).remedy(check_url),
                false => Error::fatal(message).remedy(format!("{check_url}, and the client's id, secret and scope")),
            });
        }
        let token = answer["access_token"].as_str().and_then(token_of);
        let token = token.ok_or_else(|| Error::fatal("its answer has no access_token").remedy(check_url))?;
        // Some endpoints write the number as text.
        let seconds = answer["expires_in"].as_f64().or_else(|| answer["expires_in"].as_str()?.parse().ok());
        let lifetime = seconds.and_then(|seconds| Duration::try_from_secs_f64(seconds).ok());
        let lifetime = lifetime.unwrap_or(ASSUMED_LIFETIME).min(LONGEST_LIFETIME);
        Ok(Issued { token, renew_at: began + lifetime / 5 * 4, expires_at: began + lifetime })
    }

    /// The rest of the URL may hold a secret.
    fn place(&self) -> String {
        self.url.origin().ascii_serialization()
    }
}

/// The outer errors of reqwest show the URL, and say nothing.
fn cause(error: &reqwest::Error) -> String {
    let causes = std::iter::successors(std::error::Error::source(error), |cause| cause.source());
    causes.last().map_or_else(|| "the request failed".to_owned(), ToString::to_string)
}
