//! The serving side of a connection: a call reaches its service only past this guard.

use std::task::{Context, Poll};

use tonic::Status;
use tonic::body::Body;
use tonic::codegen::http::{HeaderMap, HeaderValue, Request, Response};
use tonic::codegen::{BoxFuture, Service};
use tower_layer::Layer;

use super::credentials::{NONCE_HEADER, OTHER_TOKEN, PROOF_HEADER, PROTOCOL_VERSION, Side, Token, VERSION_HEADER};
use super::port::ConnectionHandle;

#[derive(Clone)]
pub struct Guard {
    token: Option<Token>,
}

#[derive(Clone)]
pub struct Guarded<S> {
    guard: Guard,
    service: S,
}

impl Guard {
    pub(super) fn new(token: Option<Token>) -> Self {
        Self { token }
    }

    /// The proof to answer with, if a token is set.
    fn authenticate(&self, headers: &HeaderMap) -> Result<Option<HeaderValue>, Status> {
        match (&self.token, headers.get(NONCE_HEADER)) {
            (None, None) => Ok(None),
            (Some(token), Some(nonce)) if token.is_proven(Side::Caller, nonce, headers) => {
                Ok(Some(token.proof(Side::Server, nonce)))
            }
            _ => Err(Status::unauthenticated(OTHER_TOKEN)),
        }
    }
}

fn check_version(headers: &HeaderMap) -> Result<(), Status> {
    let theirs = headers.get(VERSION_HEADER).and_then(|value| value.to_str().ok()?.parse::<u32>().ok());
    if theirs == Some(PROTOCOL_VERSION) {
        return Ok(());
    }
    let theirs = theirs.map_or_else(|| "none".to_owned(), |version| version.to_string());
    Err(Status::failed_precondition(format!(
        "the server speaks protocol version {PROTOCOL_VERSION} and the caller {theirs}: \
         run the same release of Tranche on every host"
    )))
}

impl<S> Layer<S> for Guard {
    type Service = Guarded<S>;

    fn layer(&self, service: S) -> Guarded<S> {
        Guarded { guard: self.clone(), service }
    }
}

impl<S> Service<Request<Body>> for Guarded<S>
where
    S: Service<Request<Body>, Response = Response<Body>>,
    S::Future: Send + 'static,
{
    type Response = Response<Body>;
    type Error = S::Error;
    type Future = BoxFuture<Self::Response, Self::Error>;

    fn poll_ready(&mut self, context: &mut Context<'_>) -> Poll<Result<(), Self::Error>> {
        self.service.poll_ready(context)
    }

    fn call(&mut self, request: Request<Body>) -> Self::Future {
        let (proof, checked) = match self.guard.authenticate(request.headers()) {
            Ok(proof) => (proof, check_version(request.headers())),
            Err(refusal) => (None, Err(refusal)),
        };
        if let (Ok(()), Some(handle)) = (&checked, request.extensions().get::<ConnectionHandle>()) {
            handle.trust();
        }
        let reply = checked.map(|()| self.service.call(request));
        Box::pin(async move {
            let mut reply = match reply {
                Ok(reply) => reply.await?,
                Err(refusal) => refusal.into_http(),
            };
            if let Some(proof) = proof {
                reply.headers_mut().insert(PROOF_HEADER, proof);
            }
            Ok(reply)
        })
    }
}
