//! A client for Confluent's schema registry API.
//!
//! Only the registry's own word that an id does not exist can make a record bad. Anything else that goes wrong,
//! refused credentials included, is an outage: the job waits, and skips nothing.

use std::collections::HashMap;
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use percent_encoding::percent_decode_str;
use reqwest::header::{ACCEPT, CONTENT_TYPE};
use reqwest::{Client, StatusCode};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use tranche_common::{Error, Result, job, root_cause};
use url::{Url, form_urlencoded};
use uuid::Uuid;

use crate::excerpt::excerpt;
use crate::limits::MAX_REGISTRY_REPLY_BYTES;

/// A zero byte, then the schema's id.
pub(crate) const FRAME_BYTES: usize = 5;

const MEDIA_TYPE: &str = "application/vnd.schemaregistry.v1+json";
const TIMEOUT: Duration = Duration::from_secs(10);
const MAX_REFERENCES: usize = 1000;
/// An id may come to exist, so its absence is believed only this long.
const MISSING_FOR: Duration = Duration::from_secs(10);
const SUBJECT_NOT_FOUND: u32 = 40401;
const VERSION_NOT_FOUND: u32 = 40402;
const SCHEMA_NOT_FOUND: u32 = 40403;

pub(crate) fn frame(id: u32) -> [u8; FRAME_BYTES] {
    let [a, b, c, d] = id.to_be_bytes();
    [0, a, b, c, d]
}

/// The schema's id and what follows it.
#[inline]
pub(crate) fn unframe(record: &[u8]) -> Option<(u32, &[u8])> {
    match *record {
        [0, a, b, c, d, ref body @ ..] => Some((u32::from_be_bytes([a, b, c, d]), body)),
        _ => None,
    }
}

/// What a record calls its writer's schema. Only a header can hold a GUID.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) enum SchemaId {
    Number(u32),
    Guid(Uuid),
}

impl SchemaId {
    /// The id in a header's value, and what follows it.
    pub(crate) fn in_header(value: &[u8]) -> Option<(Self, &[u8])> {
        match value {
            [1, rest @ ..] => rest.split_first_chunk().map(|(guid, rest)| (Self::Guid(Uuid::from_bytes(*guid)), rest)),
            _ => unframe(value).map(|(id, rest)| (Self::Number(id), rest)),
        }
    }
}

impl std::fmt::Display for SchemaId {
    fn fmt(&self, out: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::Number(number) => number.fmt(out),
            Self::Guid(guid) => guid.fmt(out),
        }
    }
}

/// A schema with all that it refers to.
#[derive(Clone, Debug)]
pub(crate) struct Registered {
    /// `AVRO`, `PROTOBUF` or `JSON`.
    pub(crate) schema_type: String,
    pub(crate) schema: String,
    /// By the name that refers to it: a type for Avro, a file for Protobuf.
    pub(crate) references: Vec<(String, String)>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct SchemaReply {
    schema: String,
    schema_type: Option<String>,
    references: Option<Vec<Reference>>,
}

#[derive(Deserialize)]
struct Reference {
    name: String,
    subject: String,
    version: i64,
}

#[derive(Default, Deserialize)]
struct Refusal {
    error_code: Option<u32>,
    message: Option<String>,
}

struct Reply {
    status: StatusCode,
    body: Vec<u8>,
}

impl Reply {
    fn refusal(&self) -> Refusal {
        serde_json::from_slice(&self.body).unwrap_or_default()
    }
}

pub(crate) struct RegistryClient {
    /// Without credentials, so it can be printed.
    url: Url,
    credentials: Option<(String, Option<String>)>,
    tape: Option<job::RegistryTape>,
    http: OnceLock<Result<Client>>,
    found: Mutex<HashMap<SchemaId, Arc<Registered>>>,
    missing: Mutex<HashMap<SchemaId, Instant>>,
}

impl RegistryClient {
    pub(crate) fn new(settings: &job::Registry) -> Result<Self> {
        let refuse = || {
            Error::bad_job("the url of [registry] is not an http:// or https:// URL")
                .remedy("write it like url = \"http://localhost:8081\"")
        };
        let mut url = Url::parse(settings.url.expose()).map_err(|_| refuse())?;
        if !matches!(url.scheme(), "http" | "https") {
            return Err(refuse());
        }
        let decode = |part: &str| percent_decode_str(part).decode_utf8_lossy().into_owned();
        let username = settings.username.clone().or(Some(decode(url.username())).filter(|name| !name.is_empty()));
        let password =
            settings.password.as_ref().map(|secret| secret.expose().to_owned()).or(url.password().map(decode));
        url.set_username("").and(url.set_password(None)).map_err(|()| refuse())?;
        url.set_query(None);
        let credentials = username.map(|username| (username, password));
        let tape = settings.tape.clone();
        Ok(Self { url, credentials, tape, http: OnceLock::new(), found: Mutex::default(), missing: Mutex::default() })
    }

    /// The subject's newest schema, if there is such a subject.
    pub(crate) async fn latest(&self, subject: &str) -> Result<Option<Registered>> {
        let reply = self.send(&["subjects", subject, "versions", "latest"], None, None).await?;
        let is_absent = matches!(reply.refusal().error_code, None | Some(404 | SUBJECT_NOT_FOUND | VERSION_NOT_FOUND));
        if reply.status == StatusCode::NOT_FOUND && is_absent {
            return Ok(None);
        }
        self.with_references(self.parse(&reply)?).await.map(Some)
    }

    pub(crate) async fn subjects(&self) -> Result<Vec<String>> {
        self.parse(&self.send(&["subjects"], None, None).await?)
    }

    /// `None` only if the id does not exist. `subject` is where such schemas are expected to be registered.
    pub(crate) async fn by_id(&self, id: SchemaId, subject: &str) -> Result<Option<Arc<Registered>>> {
        if let Some(found) = self.found.lock().get(&id) {
            return Ok(Some(found.clone()));
        }
        // The registry's ids are signed, and it answers a larger one as it would a wrong path.
        let is_too_large = matches!(id, SchemaId::Number(number) if i32::try_from(number).is_err());
        if is_too_large || self.missing.lock().get(&id).is_some_and(|at| at.elapsed() < MISSING_FOR) {
            return Ok(None);
        }
        let reply = self.ask_for(id, subject).await?;
        // A proxy with no registry behind it says 404 too, but with no code, or else to everything.
        if reply.status == StatusCode::NOT_FOUND
            && let Some(code) = reply.refusal().error_code
        {
            if code != SCHEMA_NOT_FOUND && matches!(id, SchemaId::Guid(_)) {
                return Err(self.outage("cannot look up the GUID in a record's header".to_owned()));
            }
            if code != SCHEMA_NOT_FOUND && self.latest(subject).await?.is_none() {
                self.subjects().await?;
            }
            let mut missing = self.missing.lock();
            missing.retain(|_, at| at.elapsed() < MISSING_FOR);
            missing.insert(id, Instant::now());
            return Ok(None);
        }
        let found = Arc::new(self.with_references(self.parse(&reply)?).await?);
        self.found.lock().insert(id, found.clone());
        Ok(Some(found))
    }

    /// Confluent's server looks in its other contexts only if the request names a subject. It may then deny an id that
    /// belongs to another subject, so that one is asked for again.
    async fn ask_for(&self, id: SchemaId, subject: &str) -> Result<Reply> {
        let name = id.to_string();
        if let SchemaId::Guid(_) = id {
            return self.send(&["schemas", "guids", &name], None, None).await;
        }
        let query = form_urlencoded::Serializer::new(String::new()).append_pair("subject", subject).finish();
        let reply = self.send(&["schemas", "ids", &name], Some(&query), None).await?;
        if matches!(reply.status, StatusCode::NOT_FOUND | StatusCode::FORBIDDEN) {
            let second = self.send(&["schemas", "ids", &name], None, None).await?;
            // Only two denials say that the id does not exist.
            if reply.status == StatusCode::NOT_FOUND || second.status.is_success() {
                return Ok(second);
            }
        }
        Ok(reply)
    }

    /// The id of an Avro schema, which the registry adds to the subject unless it is there already.
    pub(crate) async fn register(&self, subject: &str, schema: &str) -> Result<u32> {
        #[derive(Deserialize)]
        struct Registration {
            id: u32,
        }
        let body = serde_json::json!({ "schema": schema }).to_string();
        let reply = self.send(&["subjects", subject, "versions"], None, Some(body)).await?;
        if matches!(reply.status, StatusCode::CONFLICT | StatusCode::UNPROCESSABLE_ENTITY) {
            let why: String = reply.refusal().message.unwrap_or_default().escape_debug().take(1000).collect();
            return Err(Error::bad_job(format!(
                "the registry refuses the output's schema for subject {subject}: {why}"
            ))
            .remedy("make the query's columns fit the subject's earlier schemas, or set another subject"));
        }
        self.parse::<Registration>(&reply).map(|registration| registration.id)
    }

    async fn with_references(&self, reply: SchemaReply) -> Result<Registered> {
        let mut references: Vec<(String, String)> = Vec::new();
        let mut wanted = reply.references.unwrap_or_default();
        while let Some(Reference { name, subject, version }) = wanted.pop() {
            if references.iter().any(|(known, _)| *known == name) {
                continue;
            }
            if references.len() == MAX_REFERENCES {
                return Err(Error::fatal(format!("a registered schema refers to over {MAX_REFERENCES} others"))
                    .remedy("register a schema with fewer references"));
            }
            let version = if version < 0 { "latest".to_owned() } else { version.to_string() };
            // Old records may refer to a version that has since been soft-deleted.
            let reply = self.send(&["subjects", &subject, "versions", &version], Some("deleted=true"), None).await?;
            let referred: SchemaReply = self.parse(&reply)?;
            wanted.extend(referred.references.unwrap_or_default());
            references.push((name, referred.schema));
        }
        Ok(Registered {
            schema_type: reply.schema_type.unwrap_or_else(|| "AVRO".into()),
            schema: reply.schema,
            references,
        })
    }

    /// A POST if there is a body, else a GET.
    async fn send(&self, path: &[&str], query: Option<&str>, body: Option<String>) -> Result<Reply> {
        let Some(tape) = &self.tape else { return self.exchange(path, query, body).await };
        let request = Vec::from_iter([path.join("/").as_str()].into_iter().chain(query)).join("?");
        if tape.is_playing {
            let taped = tape.answers().get(&request).cloned();
            let reply =
                |(status, body): (u16, String)| Some(Reply { status: status.try_into().ok()?, body: body.into() });
            return taped.and_then(reply).ok_or_else(|| {
                Error::bad_job(format!("no input file has the registry's answer to {request}"))
                    .remedy("save the records again with `tranche preview --save`, and set any variable in `topics` as it was then")
            });
        }
        let reply = self.exchange(path, query, body).await?;
        tape.answers().insert(request, (reply.status.as_u16(), String::from_utf8_lossy(&reply.body).into_owned()));
        Ok(reply)
    }

    async fn exchange(&self, path: &[&str], query: Option<&str>, body: Option<String>) -> Result<Reply> {
        let mut url = self.url.clone();
        url.path_segments_mut().map_err(|()| Error::bug("an HTTP URL has a path"))?.pop_if_empty().extend(path);
        url.set_query(query);
        let http = self.http.get_or_init(|| self.connect()).as_ref().map_err(Clone::clone)?;
        let mut request = match body {
            Some(body) => http.post(url).header(CONTENT_TYPE, MEDIA_TYPE).body(body),
            None => http.get(url),
        };
        if let Some((username, password)) = &self.credentials {
            request = request.basic_auth(username, password.as_ref());
        }
        let request = request.header(ACCEPT, format!("{MEDIA_TYPE}, application/json"));
        let mut response = request.send().await.map_err(|error| self.unreachable(&error))?;
        let mut body = Vec::new();
        while let Some(part) = response.chunk().await.map_err(|error| self.unreachable(&error))? {
            if body.len() + part.len() > MAX_REGISTRY_REPLY_BYTES {
                return Err(self.outage(format!("sent more than the limit of {} MiB", MAX_REGISTRY_REPLY_BYTES >> 20)));
            }
            body.extend_from_slice(&part);
        }
        Ok(Reply { status: response.status(), body })
    }

    fn connect(&self) -> Result<Client> {
        let builder = Client::builder().timeout(TIMEOUT);
        // Loading the system's certificates takes time, and fails where there are none.
        let builder = if self.url.scheme() == "http" { builder.tls_certs_only([]) } else { builder };
        builder.build().map_err(|error| {
            Error::fatal(format!("cannot make a client for the schema registry: {}", root_cause(&error)))
                .remedy("install CA certificates, or point SSL_CERT_FILE at them")
        })
    }

    fn parse<T: DeserializeOwned>(&self, reply: &Reply) -> Result<T> {
        match reply.status {
            status if status.is_success() => serde_json::from_slice(&reply.body)
                .map_err(|_| self.outage(format!("does not answer as a registry does: {}", excerpt(&reply.body)))),
            status @ (StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN) => {
                Err(self.outage(format!("answers {status}")).remedy("check username and password in [registry]"))
            }
            status => Err(self.outage(format!("answers {status}"))),
        }
    }

    fn unreachable(&self, error: &reqwest::Error) -> Error {
        self.outage(format!("does not answer: {}", root_cause(error)))
    }

    fn outage(&self, what: String) -> Error {
        Error::outage(format!("the schema registry at {} {what}", self.url))
            .remedy("check that it is running, and the url in [registry]")
    }
}
