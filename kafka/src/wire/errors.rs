//! Brokers' error codes and broken sockets, as kinds of our own.

use std::fmt::Display;
use std::io;

use kafka_protocol::ResponseError;
use rustls::AlertDescription;
use tranche_common::{Error, Result};

const UNREACHABLE: &str = "check that the broker's host is up, and that this host can reach its advertised.listeners; \
                           on a slow link, raise socket.connection.setup.timeout.ms";

/// Sets a request that the broker lacks apart from other failures, for a caller that can do without the request.
#[derive(Clone, Debug)]
pub(crate) enum RequestError {
    Unsupported(String),
    Failed(Error),
}

impl RequestError {
    /// `code` is not zero.
    pub fn from_code(code: i16, subject: impl Display) -> Self {
        match ResponseError::try_from_code(code) {
            Some(error @ (ResponseError::UnsupportedVersion | ResponseError::UnsupportedForMessageFormat)) => {
                Self::Unsupported(format!("{subject}: the broker answered {error}"))
            }
            _ => Self::Failed(failure(code, subject)),
        }
    }
}

impl From<Error> for RequestError {
    fn from(error: Error) -> Self {
        Self::Failed(error)
    }
}

impl From<RequestError> for Error {
    fn from(error: RequestError) -> Self {
        match error {
            RequestError::Unsupported(message) => {
                Self::fatal(message).remedy("use brokers that speak the protocol of Kafka 1.0 or later")
            }
            RequestError::Failed(error) => error,
        }
    }
}

/// Fails unless `code` is zero. `subject` is what the request was about, such as "topic orders".
pub(crate) fn check(code: i16, subject: impl Display) -> Result<()> {
    if code == 0 { Ok(()) } else { Err(broker_error(code, subject)) }
}

pub(crate) fn broker_error(code: i16, subject: impl Display) -> Error {
    RequestError::from_code(code, subject).into()
}

fn failure(code: i16, subject: impl Display) -> Error {
    use ResponseError::*;
    let error = ResponseError::try_from_code(code).unwrap_or(Unknown(code));
    let message = format!("{subject}: the broker answered {error}");
    let denied = |remedy| Error::fatal(format!("{subject}: access is denied ({error})")).remedy(remedy);
    match error {
        TopicAuthorizationFailed => denied(
            "grant this Kafka user Describe on the topic, with Read for a source, Write for a sink, \
             and Read, Write, Create and Alter for the marker topic",
        ),
        GroupAuthorizationFailed => {
            denied("grant this Kafka user Read on the group, or set `group` to one that it has")
        }
        TransactionalIdAuthorizationFailed => {
            denied("grant this Kafka user Write on the transactional ids that begin with tranche-")
        }
        ClusterAuthorizationFailed => denied("grant this Kafka user IdempotentWrite on the cluster"),
        SaslAuthenticationFailed => denied("check sasl.username, sasl.password and sasl.mechanism"),
        InvalidTopicException => Error::bad_job(format!("{subject}: the name is not valid"))
            .remedy("a topic's name has up to 249 letters, digits, dots, dashes and underscores"),
        UnknownMemberId | IllegalGeneration | RebalanceInProgress => {
            Error::retry(format!("{subject}: consumers are using the group ({error})"))
                .remedy("set `group` to a name that no consumer uses")
        }
        InvalidReplicationFactor => Error::outage(message).remedy("start as many brokers as the topic has replicas"),
        PolicyViolation | InvalidConfig | InvalidPartitions | TopicDeletionDisabled => {
            Error::fatal(message).remedy("ask the cluster's operator to make this change")
        }
        BrokerNotAvailable => Error::outage(message),
        _ if error.is_retriable() => Error::outage(message),
        _ => Error::retry(message),
    }
}

pub(super) fn unreachable(cause: impl Display) -> Error {
    Error::outage(cause).remedy(UNREACHABLE)
}

/// Whether no packet gets through to the broker. Another executor may have a way, so this one should not keep trying.
pub(crate) fn is_unreachable(error: &Error) -> bool {
    error.remedy.as_deref() == Some(UNREACHABLE)
}

pub(super) fn socket_error(error: &io::Error) -> Error {
    use AlertDescription::*;
    match error.get_ref().and_then(|inner| inner.downcast_ref::<rustls::Error>()) {
        Some(tls @ rustls::Error::InvalidCertificate(_)) => Error::fatal(format!("TLS failed: {tls}")).remedy(
            "set ssl.ca.location to the authority that signed the broker's certificate, which must list the broker's \
             host as a subject alternative name; \"ssl.providers\" = \"default\" checks it with OpenSSL instead",
        ),
        Some(rustls::Error::AlertReceived(
            alert @ (BadCertificate | CertificateRequired | CertificateUnknown | CertificateExpired
            | CertificateRevoked | UnknownCA | AccessDenied | HandshakeFailure),
        )) => Error::fatal(format!("the broker refused the TLS handshake ({alert:?})"))
            .remedy("set ssl.certificate.location and ssl.key.location to a client certificate that the broker trusts"),
        _ if error.kind() == io::ErrorKind::UnexpectedEof => Error::outage("the connection was closed"),
        _ => Error::outage(error),
    }
}
