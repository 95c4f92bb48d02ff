use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use tonic::{Code, Request, Response, Status, Streaming};

use super::*;
use crate::driver_client::DriverClient;
use crate::driver_server::{Driver, DriverServer};
use crate::{FromExecutor, ProbeReply, ProbeRequest, ToExecutor};

#[derive(Clone, Default)]
struct CountsCalls(Arc<AtomicUsize>);

#[tonic::async_trait]
impl Driver for CountsCalls {
    type AttachStream = tonic::codegen::BoxStream<ToExecutor>;

    async fn attach(&self, _: Request<Streaming<FromExecutor>>) -> Result<Response<Self::AttachStream>, Status> {
        Err(Status::unavailable("waiting"))
    }

    async fn probe(&self, _: Request<ProbeRequest>) -> Result<Response<ProbeReply>, Status> {
        self.0.fetch_add(1, Ordering::SeqCst);
        Ok(Response::new(ProbeReply::default()))
    }
}

fn with_token(token: Option<&str>) -> Security {
    Security::new(token.map(Token::new), None)
}

async fn listen() -> (TcpListener, String) {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let address = listener.local_addr().unwrap().to_string();
    (listener, address)
}

async fn serve(security: &Security) -> (String, CountsCalls) {
    let ((listener, address), calls) = (listen().await, CountsCalls::default());
    let router = security.server().add_service(DriverServer::new(calls.clone()));
    tokio::spawn(router.serve_with_incoming(incoming(listener)));
    (address, calls)
}

async fn probe(security: &Security, address: &str) -> Result<(), Status> {
    DriverClient::new(security.dial(address).await.unwrap()).probe(ProbeRequest {}).await.map(drop)
}

#[tokio::test]
async fn only_a_caller_with_the_same_token_reaches_the_service() {
    let tokens = [None, Some("one"), Some("zwei\n ü")];
    for served in tokens {
        let (address, calls) = serve(&with_token(served)).await;
        for offered in tokens {
            let answer = probe(&with_token(offered), &address).await.map_err(|status| status.code());
            assert_eq!(answer, if offered == served { Ok(()) } else { Err(Code::Unauthenticated) });
        }
        assert_eq!(calls.0.load(Ordering::SeqCst), 1);
    }
}

#[tokio::test]
async fn a_caller_with_a_token_believes_no_server_that_lacks_it() {
    let (listener, address) = listen().await;
    let unguarded = Server::builder().add_service(DriverServer::new(CountsCalls::default()));
    tokio::spawn(unguarded.serve_with_incoming(incoming(listener)));
    let refusal = probe(&with_token(Some("one")), &address).await.unwrap_err();
    assert_eq!(refusal.code(), Code::Unauthenticated);
    assert!(refusal.message().contains("TRANCHE_TOKEN"));
}

#[tokio::test]
async fn a_peer_of_another_protocol_version_is_told_so() {
    let (address, calls) = serve(&Security::default()).await;
    let channel = Endpoint::from_shared(format!("http://{address}")).unwrap().connect().await.unwrap();
    let mut request = Request::new(ProbeRequest {});
    request.metadata_mut().insert("tranche-protocol", 99.into());
    let refusal = DriverClient::new(channel).probe(request).await.unwrap_err();
    assert_eq!(refusal.code(), Code::FailedPrecondition);
    assert!(refusal.message().contains("version 4 and the caller 99"), "{refusal}");
    assert_eq!(calls.0.load(Ordering::SeqCst), 0);
}

#[tokio::test]
async fn a_closed_port_is_told_from_a_bad_address() {
    // Bound without listening, so that no other test is given the port.
    let closed = tokio::net::TcpSocket::new_v4().unwrap();
    closed.bind("127.0.0.1:0".parse().unwrap()).unwrap();
    let address = closed.local_addr().unwrap().to_string();
    let open = Security::default();
    assert!(matches!(open.dial(&address).await, Err(TransportError::Unreachable { is_refused: true, .. })));
    assert!(matches!(open.dial("no-port").await, Err(TransportError::BadAddress { .. })));
}
