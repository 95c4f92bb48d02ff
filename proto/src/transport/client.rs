//! The calling side of a connection.

use std::task::{Context, Poll};

use tonic::Status;
use tonic::body::Body;
use tonic::codegen::http::{Request, Response};
use tonic::codegen::{BoxFuture, Service, StdError};
use tonic::transport::Channel;

use super::credentials::{
    NONCE_HEADER, OTHER_TOKEN, PROOF_HEADER, PROTOCOL_VERSION, Side, Token, VERSION_HEADER, new_nonce,
};

/// What a generated client is built on. Cheap to clone; clones share one connection.
#[derive(Clone)]
pub struct Connection {
    channel: Channel,
    token: Option<Token>,
}

impl Connection {
    pub(super) fn new(channel: Channel, token: Option<Token>) -> Self {
        Self { channel, token }
    }
}

impl std::fmt::Debug for Connection {
    fn fmt(&self, out: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        out.debug_struct("Connection").finish_non_exhaustive()
    }
}

impl Service<Request<Body>> for Connection {
    type Response = Response<Body>;
    type Error = StdError;
    type Future = BoxFuture<Self::Response, Self::Error>;

    fn poll_ready(&mut self, context: &mut Context<'_>) -> Poll<Result<(), Self::Error>> {
        self.channel.poll_ready(context).map_err(Into::into)
    }

    fn call(&mut self, mut request: Request<Body>) -> Self::Future {
        let headers = request.headers_mut();
        headers.insert(VERSION_HEADER, PROTOCOL_VERSION.into());
        let challenge = self.token.clone().map(|token| (token, new_nonce()));
        if let Some((token, nonce)) = &challenge {
            headers.insert(PROOF_HEADER, token.proof(Side::Caller, nonce));
            headers.insert(NONCE_HEADER, nonce.clone());
        }
        let reply = self.channel.call(request);
        Box::pin(async move {
            let reply = reply.await?;
            match challenge {
                Some((token, nonce)) if !token.is_proven(Side::Server, &nonce, reply.headers()) => {
                    Err(Status::unauthenticated(OTHER_TOKEN).into())
                }
                _ => Ok(reply),
            }
        })
    }
}
