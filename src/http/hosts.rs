//! The names by which a loopback port with no token may be asked.
//!
//! A web page can point its own name at 127.0.0.1, and its browser then lets it read the answers. Only the `Host` shows that.

use std::net::IpAddr;
use std::sync::Arc;

use axum::extract::{Request, State};
use axum::http::uri::Authority;
use axum::http::{StatusCode, header};
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};

use crate::process::network::host_name;

/// Besides loopback addresses. Any port will do, since a tunnel changes it.
pub(super) struct OwnNames(Vec<String>);

impl OwnNames {
    /// `address` is what the listener was asked for.
    pub fn new(address: &str) -> Self {
        Self(["localhost".to_owned(), host_name()].into_iter().chain(host_of(address.as_bytes())).collect())
    }

    fn include(&self, host: &str) -> bool {
        let address = host.trim_matches(['[', ']']).parse::<IpAddr>();
        address.is_ok_and(|address| address.to_canonical().is_loopback() || address.is_unspecified())
            || self.0.iter().any(|name| name.eq_ignore_ascii_case(host))
    }
}

fn host_of(authority: &[u8]) -> Option<String> {
    Some(Authority::try_from(authority).ok()?.host().to_owned())
}

/// A browser always sends a `Host`, so a request with none passes.
pub(super) async fn check(State(names): State<Option<Arc<OwnNames>>>, request: Request, next: Next) -> Response {
    if let Some((names, host)) = names.zip(request.headers().get(header::HOST))
        && !host_of(host.as_bytes()).is_some_and(|host| names.include(&host))
    {
        let message = "this Host is not the listener's: ask for 127.0.0.1 or localhost, or set TRANCHE_TOKEN\n";
        return (StatusCode::MISDIRECTED_REQUEST, message).into_response();
    }
    next.run(request).await
}
