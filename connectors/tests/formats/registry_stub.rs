//! The calls of Confluent's API that Tranche makes, with the statuses and error codes of its reference.

use std::sync::{Arc, Mutex, MutexGuard};

use axum::extract::{Path, RawQuery, Request, State};
use axum::http::{HeaderMap, StatusCode, header};
use axum::middleware::{Next, from_fn_with_state};
use axum::response::{IntoResponse, Response};
use axum::routing::{get, post};
use axum::{Json, Router};
use serde_json::{Value, json};

use crate::support::fixture;

const MEDIA_TYPE: &str = "application/vnd.schemaregistry.v1+json";

type Shared = Arc<Mutex<Contents>>;

#[derive(Default)]
pub struct Contents {
    /// Each has `subject`, `version`, `id` and `schema`, and may have `schemaType`, `references` and `guid`. One with
    /// `query` is found by its id only with that query.
    pub versions: Vec<Value>,
    /// The answer to every request, while it is set.
    pub failure: Option<(u16, &'static str)>,
    /// The header that requests must carry.
    pub authorization: Option<&'static str>,
    pub requests: usize,
}

/// Runs until the test's runtime ends.
pub struct Registry {
    pub url: String,
    contents: Shared,
}

impl Registry {
    /// With the schemas that the fixtures' serializers registered.
    pub async fn start() -> Self {
        let versions = fixture()["registry"].as_array().unwrap().clone();
        let contents = Arc::new(Mutex::new(Contents { versions, ..Contents::default() }));
        let routes = Router::new()
            .route("/schemas/ids/{id}", get(by_id))
            .route("/schemas/guids/{guid}", get(by_guid))
            .route("/subjects", get(subjects))
            .route("/subjects/{subject}/versions", post(register))
            .route("/subjects/{subject}/versions/{version}", get(by_version))
            .layer(from_fn_with_state(contents.clone(), admit))
            .with_state(contents.clone());
        let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
        let url = format!("http://{}", listener.local_addr().unwrap());
        tokio::spawn(axum::serve(listener, routes).into_future());
        Self { url, contents }
    }

    pub fn contents(&self) -> MutexGuard<'_, Contents> {
        self.contents.lock().unwrap()
    }

    /// Adds a version, and gives the bytes that its records start with.
    pub fn add(&self, subject: &str, entry: Value) -> Vec<u8> {
        [&[0], &self.contents().add(subject, entry).to_be_bytes()[..]].concat()
    }

    /// A source that reads `topic` with this registry.
    pub fn source(&self, topic: &str, settings: &str) -> String {
        format!("topics = ['{topic}']\n{settings}\n[registry]\nurl = '{}'\n", self.url)
    }
}

impl Contents {
    fn add(&mut self, subject: &str, mut entry: Value) -> u32 {
        let id = self.versions.len() as u32 + 1;
        entry["version"] = json!(1 + self.versions.iter().filter(|other| other["subject"] == subject).count());
        (entry["subject"], entry["id"]) = (json!(subject), json!(id));
        self.versions.push(entry);
        id
    }
}

async fn admit(State(contents): State<Shared>, request: Request, next: Next) -> Response {
    {
        let mut contents = contents.lock().unwrap();
        contents.requests += 1;
        let header = |name| request.headers().get(name).and_then(|value| value.to_str().ok());
        if let Some((status, body)) = contents.failure {
            return (StatusCode::from_u16(status).unwrap(), body).into_response();
        }
        if contents.authorization.is_some_and(|wanted| header(header::AUTHORIZATION) != Some(wanted)) {
            return refuse(401, "Unauthorized");
        }
        if !header(header::ACCEPT).is_some_and(|accept| accept.contains(MEDIA_TYPE)) {
            return refuse(406, "Not Acceptable");
        }
    }
    next.run(request).await
}

async fn by_id(State(contents): State<Shared>, Path(id): Path<i32>, RawQuery(query): RawQuery) -> Response {
    let is_asked = |wanted: &Value| *wanted == query.as_deref().unwrap_or_default();
    find(&contents, |entry| entry["id"] == id && entry.get("query").is_none_or(is_asked))
}

async fn by_guid(State(contents): State<Shared>, Path(guid): Path<String>) -> Response {
    find(&contents, |entry| entry["guid"] == *guid)
}

fn find(contents: &Shared, is_wanted: impl Fn(&Value) -> bool) -> Response {
    match contents.lock().unwrap().versions.iter().find(|entry| is_wanted(entry)) {
        Some(entry) => reply(entry, &["schema", "schemaType", "references"]),
        None => refuse(40403, "Schema not found"),
    }
}

async fn subjects(State(contents): State<Shared>) -> Json<Value> {
    let mut subjects: Vec<_> = contents.lock().unwrap().versions.iter().map(|entry| entry["subject"].clone()).collect();
    subjects.dedup();
    Json(subjects.into())
}

async fn by_version(State(contents): State<Shared>, Path((subject, version)): Path<(String, String)>) -> Response {
    let contents = contents.lock().unwrap();
    let versions: Vec<_> = contents.versions.iter().filter(|entry| entry["subject"] == *subject).collect();
    let found = match version.parse::<i32>() {
        _ if versions.is_empty() => return refuse(40401, "Subject not found"),
        Ok(number @ 1..) => versions.get(number as usize - 1),
        _ if version == "latest" => versions.last(),
        _ => return refuse(42202, "Invalid version"),
    };
    let keys = ["subject", "id", "version", "schema", "schemaType", "references"];
    found.map_or_else(|| refuse(40402, "Version not found"), |entry| reply(entry, &keys))
}

async fn register(
    State(contents): State<Shared>,
    Path(subject): Path<String>,
    headers: HeaderMap,
    body: String,
) -> Response {
    if headers[header::CONTENT_TYPE] != MEDIA_TYPE {
        return refuse(415, "Unsupported Media Type");
    }
    let entry: Value = serde_json::from_str(&body).unwrap();
    let mut contents = contents.lock().unwrap();
    let known =
        contents.versions.iter().find(|other| other["subject"] == *subject && other["schema"] == entry["schema"]);
    let id = known.map(|known| known["id"].clone()).unwrap_or_else(|| contents.add(&subject, entry).into());
    Json(json!({ "id": id })).into_response()
}

/// The registry leaves out a type of AVRO, and a list of no references.
fn reply(entry: &Value, keys: &[&str]) -> Response {
    let mut entry = entry.as_object().unwrap().clone();
    entry.retain(|key, value| keys.contains(&key.as_str()) && *value != "AVRO" && *value != json!([]));
    Json(entry).into_response()
}

/// A code of five digits starts with its status.
fn refuse(code: u16, message: &str) -> Response {
    let status = StatusCode::from_u16(if code < 1000 { code } else { code / 100 }).unwrap();
    (status, Json(json!({ "error_code": code, "message": message }))).into_response()
}
