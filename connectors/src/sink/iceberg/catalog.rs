//! The calls to a REST catalog about one table.

use std::time::Duration;

use parking_lot::Mutex;
use reqwest::header::CONTENT_TYPE;
use reqwest::{Client, Method, RequestBuilder, StatusCode};
use serde_json::{Value, json};
use tokio::sync::OnceCell;
use tranche_common::job::Secret;
use tranche_common::{Error, Result, root_cause};
use url::Url;
use url::form_urlencoded::Serializer;

use super::metadata::TableMetadata;
use super::settings::{CatalogSettings, SignIn};

const CONNECT_TIME: Duration = Duration::from_secs(5);
const REQUEST_TIME: Duration = Duration::from_secs(60);
const MAX_CAUSE_CHARS: usize = 500;
/// Stands between the levels of a namespace in a route.
const LEVEL_SEPARATOR: &str = "\u{1f}";

pub(super) struct Catalog {
    pub settings: CatalogSettings,
    client: OnceCell<Client>,
    /// What every route begins with.
    root: OnceCell<Url>,
    /// From `credential`. It is replaced when the catalog refuses it.
    token: Mutex<Option<Secret>>,
}

struct Reply {
    status: StatusCode,
    body: Value,
}

impl Catalog {
    pub fn new(settings: CatalogSettings) -> Self {
        Self { settings, client: OnceCell::new(), root: OnceCell::new(), token: Mutex::default() }
    }

    /// Absent if there is no such table.
    pub async fn load(&self) -> Result<Option<TableMetadata>> {
        let mut url = self.table_url().await?;
        url.query_pairs_mut().append_pair("snapshots", "refs");
        match self.call(Method::GET, url, None).await? {
            reply if reply.status == StatusCode::NOT_FOUND => Ok(None),
            reply => TableMetadata::parse(self.accepted(reply)?["metadata"].take()).map(Some),
        }
    }

    /// Also creates the namespace. It is no error if someone else has been quicker.
    pub async fn create(&self, schema: &Value, partition_spec: Value) -> Result<()> {
        let CatalogSettings { namespace, name, .. } = &self.settings;
        for levels in (1..=namespace.len()).map(|depth| &namespace[..depth]) {
            let found =
                self.call(Method::GET, self.url(&["namespaces", &levels.join(LEVEL_SEPARATOR)]).await?, None).await?;
            if found.status == StatusCode::NOT_FOUND {
                self.post(self.url(&["namespaces"]).await?, json!({"namespace": levels, "properties": {}})).await?;
            }
        }
        let properties = json!({"format-version": "2", "write.parquet.compression-codec": "snappy"});
        let table = json!({"name": name, "schema": schema, "partition-spec": partition_spec, "properties": properties});
        self.post(self.url(&["namespaces", &namespace.join(LEVEL_SEPARATOR), "tables"]).await?, table).await.map(drop)
    }

    /// False if a requirement no longer holds, and nothing was changed. After an error, nobody knows.
    pub async fn update(&self, requirements: Value, updates: Value) -> Result<bool> {
        let identifier = json!({"namespace": self.settings.namespace, "name": self.settings.name});
        let change = json!({"identifier": identifier, "requirements": requirements, "updates": updates});
        self.post(self.table_url().await?, change).await
    }

    async fn post(&self, url: Url, body: Value) -> Result<bool> {
        let reply = self.call(Method::POST, url, Some(&body)).await?;
        // A commit to another branch uses a sequence number up, and breaks no requirement.
        let is_late = reply.status == StatusCode::BAD_REQUEST && reply.cause().contains("sequence number");
        if reply.status == StatusCode::CONFLICT || is_late { Ok(false) } else { self.accepted(reply).map(|_| true) }
    }

    async fn table_url(&self) -> Result<Url> {
        self.url(&["namespaces", &self.settings.namespace.join(LEVEL_SEPARATOR), "tables", &self.settings.name]).await
    }

    async fn url(&self, route: &[&str]) -> Result<Url> {
        Ok(joined(self.root.get_or_try_init(|| self.find_root()).await?, route))
    }

    async fn find_root(&self) -> Result<Url> {
        let mut url = joined(&self.settings.url, &["v1", "config"]);
        if let Some(warehouse) = &self.settings.warehouse {
            url.query_pairs_mut().append_pair("warehouse", warehouse);
        }
        let config = self.accepted(self.call(Method::GET, url, None).await?)?;
        let [overriding, default] = ["overrides", "defaults"].map(|kind| config[kind]["prefix"].as_str());
        let mut root = joined(&self.settings.url, &["v1"]);
        // A prefix is a piece of a URL as it stands, slashes and escapes included.
        if let Some(prefix) = overriding.or(self.settings.prefix.as_deref()).or(default) {
            root.set_path(&format!("{}/{}", root.path(), prefix.trim_matches('/')));
        }
        Ok(root)
    }

    async fn call(&self, method: Method, url: Url, body: Option<&Value>) -> Result<Reply> {
        let mut may_renew = self.token.lock().is_some();
        loop {
            let mut request = self.client().await?.request(method.clone(), url.clone());
            if let Some(token) = self.token().await? {
                request = request.bearer_auth(token.expose());
            }
            let reply = self.send(if let Some(body) = body { request.json(body) } else { request }).await?;
            // 419 is the protocol's own status for a token that has expired.
            if !matches!(reply.status.as_u16(), 401 | 419) || !std::mem::take(&mut may_renew) {
                return Ok(reply);
            }
            *self.token.lock() = None;
        }
    }

    async fn token(&self) -> Result<Option<Secret>> {
        let (credential, url, scope) = match &self.settings.sign_in {
            Some(SignIn::Credential { id_and_secret, url, scope }) => (id_and_secret.expose(), url, scope),
            Some(SignIn::Token(token)) => return Ok(Some(token.clone())),
            None => return Ok(None),
        };
        if let Some(token) = self.token.lock().clone() {
            return Ok(Some(token));
        }
        let (id, secret) = credential.split_once(':').map_or((None, credential), |(id, secret)| (Some(id), secret));
        let form = Serializer::new(String::new())
            .extend_pairs([("grant_type", "client_credentials"), ("client_secret", secret), ("scope", scope)])
            .extend_pairs(id.map(|id| ("client_id", id)))
            .finish();
        let url = url.clone().unwrap_or_else(|| joined(&self.settings.url, &["v1", "oauth", "tokens"]));
        let request = self.client().await?.post(url).header(CONTENT_TYPE, "application/x-www-form-urlencoded");
        let granted = self.accepted(self.send(request.body(form)).await?).map_err(|error| {
            let message = error.message.replace(secret, "...");
            Error { message, ..error }.context("signing in").remedy("check `credential`, `scope` and `oauth_url`")
        })?;
        let token = granted["access_token"].as_str().map(Secret::new);
        let token = token.ok_or_else(|| Error::fatal("signing in gave no access_token").remedy("check `oauth_url`"))?;
        Ok(Some(self.token.lock().insert(token).clone()))
    }

    async fn client(&self) -> Result<&Client> {
        let build = || async { Client::builder().connect_timeout(CONNECT_TIME).timeout(REQUEST_TIME).build() };
        self.client.get_or_try_init(build).await.map_err(|error| Error::fatal(root_cause(&error)))
    }

    async fn send(&self, request: RequestBuilder) -> Result<Reply> {
        let unreachable = |error: reqwest::Error| {
            let message = format!("the catalog at {} does not answer: {}", self.settings.url, root_cause(&error));
            if error.is_builder() { Error::bad_job(message).remedy("check `token`") } else { Error::outage(message) }
        };
        let response = request.send().await.map_err(unreachable)?;
        let (status, text) = (response.status(), response.text().await.map_err(unreachable)?);
        Ok(Reply { status, body: serde_json::from_str(&text).unwrap_or(Value::String(text)) })
    }

    fn accepted(&self, reply: Reply) -> Result<Value> {
        if reply.status.is_success() && reply.body.is_object() {
            return Ok(reply.body);
        }
        let message = format!("the catalog at {} answers {}: {}", self.settings.url, reply.status, reply.cause());
        Err(match reply.status.as_u16() {
            408 | 429 | 500.. => Error::outage(message),
            401 | 403 | 419 => Error::fatal(message).remedy("check `token` or `credential`, and its rights"),
            _ => Error::fatal(message)
                .remedy("check `warehouse`, `table`, and that `catalog` is a REST catalog's URL, without /v1"),
        })
    }
}

impl Reply {
    fn cause(&self) -> String {
        let texts = [&self.body["error"]["message"], &self.body["error_description"], &self.body["error"], &self.body];
        texts.into_iter().find_map(Value::as_str).unwrap_or_default().chars().take(MAX_CAUSE_CHARS).collect()
    }
}

fn joined(base: &Url, route: &[&str]) -> Url {
    let mut url = base.clone();
    url.path_segments_mut().expect("an HTTP URL has a path").pop_if_empty().extend(route);
    url
}
