//! One connection to one broker. Requests may be pipelined, and are answered in order.

use std::collections::HashMap;
use std::marker::PhantomData;
use std::sync::Arc;
use std::time::{Duration, Instant};

use bytes::{BufMut, Bytes};
use kafka_protocol::ResponseError;
use kafka_protocol::messages::{
    ApiVersionsRequest, ApiVersionsResponse, RequestHeader, ResponseHeader, SaslAuthenticateRequest,
    SaslAuthenticateResponse, SaslHandshakeRequest,
};
use kafka_protocol::protocol::{Encodable, HeaderVersion, VersionRange};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, BufReader};
use tokio::time::timeout;
use tranche_common::{Error, ErrorKind, Result};

use super::address::Address;
use super::config::WireConfig;
use super::errors::{RequestError, check};
use super::request::Request;
use super::response::decode;
use super::sasl::{Credentials, Mechanism, unproven_broker};
use super::socket::{MISADVERTISED, check_not_closed, dial, timed_out, within};
use super::text::text;

/// Until a peer has shown that it is a broker, a larger length means that it speaks something else.
const MAX_GREETING_BYTES: usize = 1 << 20;

const NOT_KAFKA: &str = "what listens there does not speak Kafka's protocol";

trait Socket: AsyncRead + AsyncWrite + Unpin + Send + Sync {}

impl<T: AsyncRead + AsyncWrite + Unpin + Send + Sync> Socket for T {}

/// After an error, or a call that was cancelled part way, every later call fails: drop the connection.
pub(crate) struct Connection {
    config: Arc<WireConfig>,
    address: Address,
    socket: BufReader<Box<dyn Socket>>,
    versions: HashMap<i16, VersionRange>,
    outgoing: Vec<u8>,
    sent: i32,
    received: i32,
    /// Set while a frame is part way in or out.
    is_mid_frame: bool,
    reauthenticate_at: Option<Instant>,
}

/// A request that has been sent. Hand pending requests to [`Connection::receive`] in the order in which they were made.
#[must_use]
pub(crate) struct Pending<R> {
    correlation: i32,
    version: i16,
    timeout: Duration,
    request: PhantomData<fn() -> R>,
}

impl<R> Pending<R> {
    /// Allows for a request that tells the broker to wait.
    pub fn allow(mut self, wait: Duration) -> Self {
        self.timeout += wait;
        self
    }
}

impl Connection {
    /// Connects, agrees on versions and logs in.
    pub async fn open(config: &Arc<WireConfig>, address: &Address) -> Result<Self> {
        let opened = timeout(config.setup_timeout, Self::set_up(config, address)).await;
        opened.unwrap_or_else(|_| Err(timed_out(config.setup_timeout))).map_err(|error| {
            let error = error.context(format!("cannot connect to {}", config.describe(address)));
            match (&error.remedy, address.broker) {
                (Some(_), _) => error,
                (None, Some(_)) => error.remedy(MISADVERTISED),
                (None, None) => error.remedy("check bootstrap.servers and security.protocol, and that Kafka is up"),
            }
        })
    }

    async fn set_up(config: &Arc<WireConfig>, address: &Address) -> Result<Self> {
        let tcp = dial(address, config.setup_timeout / 2).await.map_err(Error::outage)?;
        let socket: Box<dyn Socket> = match &config.tls {
            Some(tls) => Box::new(tls.connect(&address.host, tcp).await?),
            None => Box::new(tcp),
        };
        let mut connection = Self {
            config: config.clone(),
            address: address.clone(),
            socket: BufReader::new(socket),
            versions: HashMap::new(),
            outgoing: Vec::new(),
            sent: 0,
            received: 0,
            is_mid_frame: false,
            reauthenticate_at: None,
        };
        connection.learn_versions().await?;
        connection.authenticate().await?;
        Ok(connection)
    }

    async fn learn_versions(&mut self) -> Result<()> {
        let request = ApiVersionsRequest::default()
            .with_client_software_name(text("tranche"))
            .with_client_software_version(text(env!("CARGO_PKG_VERSION")));
        let pending = self.write(&request, 3).await?;
        let mut body = self.read(&pending).await?;
        // A broker that lacks version 3 answers in a layout of its own choosing, but always with the error first.
        let mut version = 3;
        if !body.starts_with(&[0, 0]) {
            version = 0;
            let pending = self.write(&ApiVersionsRequest::default(), version).await?;
            body = self.read(&pending).await?;
        }
        let answer: ApiVersionsResponse = decode(&mut body, version).map_err(|_| Error::outage(NOT_KAFKA))?;
        check(answer.error_code, "ApiVersions")?;
        let versions = answer.api_keys.iter();
        self.versions =
            versions.map(|api| (api.api_key, VersionRange { min: api.min_version, max: api.max_version })).collect();
        Ok(())
    }

    async fn authenticate(&mut self) -> Result<()> {
        let (config, began) = (self.config.clone(), Instant::now());
        if let Some(credentials) = &config.sasl {
            let lifetime = self.log_in(credentials).await.inspect_err(|_| self.is_mid_frame = true)?;
            self.reauthenticate_at = lifetime.and_then(|lifetime| began.checked_add(lifetime / 4 * 3));
        }
        Ok(())
    }

    /// Logs in, or in again. Gives the session's lifetime, if the broker limits it.
    async fn log_in(&mut self, credentials: &Credentials) -> Result<Option<Duration>> {
        self.agree_on_mechanism(credentials.mechanism()).await?;
        let last = if credentials.mechanism() == Mechanism::Plain {
            self.sasl_step(credentials.plain_message()).await?
        } else {
            // librdkafka and Kafka's own client also keep the nonce to letters and digits.
            let nonce = format!("{:032x}", rand::random::<u128>());
            let challenge = self.sasl_step(format!("n,,{}", credentials.scram_greeting(&nonce))).await?;
            let (proof, expected) =
                credentials.scram_answer(&nonce, &challenge.auth_bytes).ok_or_else(unproven_broker)?;
            let last = self.sasl_step(proof).await?;
            if last.auth_bytes.split(|byte| *byte == b',').next() != Some(expected.as_bytes()) {
                return Err(unproven_broker());
            }
            last
        };
        Ok(u64::try_from(last.session_lifetime_ms).ok().filter(|millis| *millis > 0).map(Duration::from_millis))
    }

    async fn agree_on_mechanism(&mut self, mechanism: Mechanism) -> Result<()> {
        let name = mechanism.name();
        let answer = self.exchange(&SaslHandshakeRequest::default().with_mechanism(text(name)), 1).await?;
        match ResponseError::try_from_code(answer.error_code) {
            Some(ResponseError::UnsupportedSaslMechanism) => {
                let offered: Vec<_> = answer.mechanisms.iter().map(|name| name.as_str()).collect();
                Err(Error::fatal(format!("the broker does not offer SASL {name}"))
                    .remedy(format!("set sasl.mechanism to one of: {}", offered.join(", "))))
            }
            Some(ResponseError::IllegalSaslState) => Err(Error::fatal("this listener does not use SASL")
                .remedy("set security.protocol to plaintext or ssl, or use the broker's SASL port")),
            _ => check(answer.error_code, "SASL"),
        }
    }

    async fn sasl_step(&mut self, message: String) -> Result<SaslAuthenticateResponse> {
        let version = self.version::<SaslAuthenticateRequest>(2)?;
        let request = SaslAuthenticateRequest::default().with_auth_bytes(message.into());
        let answer = self.exchange(&request, version).await?;
        check(answer.error_code, "SASL authentication")?;
        Ok(answer)
    }

    pub fn address(&self) -> &Address {
        &self.address
    }

    /// The highest version of `R`, up to `newest`, that both sides speak.
    pub fn version<R: Request>(&self, newest: i16) -> Result<i16, RequestError> {
        let ours = VersionRange { min: R::VERSIONS.min, max: newest.min(R::VERSIONS.max) };
        let shared = self.versions.get(&(R::KEY as i16)).map(|theirs| theirs.intersect(&ours));
        shared.filter(|shared| !shared.is_empty()).map(|shared| shared.max).ok_or_else(|| {
            let name = R::KEY;
            RequestError::Unsupported(format!(
                "{} speaks no version of {name:?} in {ours}",
                self.config.describe(&self.address)
            ))
        })
    }

    /// Whether no frame is part way, and every request has been answered.
    pub fn is_idle(&self) -> bool {
        !self.is_mid_frame && self.sent == self.received
    }

    /// Whether the SASL session is near its end. [`Self::send`] renews it, but only while the connection is idle.
    pub fn must_reauthenticate(&self) -> bool {
        self.reauthenticate_at.is_some_and(|at| at <= Instant::now())
    }

    pub async fn send<R: Request>(&mut self, request: &R, version: i16) -> Result<Pending<R>> {
        if self.must_reauthenticate() && self.is_idle() {
            self.authenticate().await.map_err(|error| self.name_broker(error))?;
        }
        self.write(request, version).await.map_err(|error| self.name_broker(error))
    }

    pub async fn receive<R: Request>(&mut self, pending: Pending<R>) -> Result<R::Response> {
        let body = self.read(&pending).await;
        body.and_then(|mut body| decode(&mut body, pending.version)).map_err(|error| self.name_broker(error))
    }

    pub async fn call<R: Request>(&mut self, request: &R, version: i16) -> Result<R::Response> {
        let pending = self.send(request, version).await?;
        self.receive(pending).await
    }

    /// A call that is part of setting up, and so neither logs in first nor names the broker.
    async fn exchange<R: Request>(&mut self, request: &R, version: i16) -> Result<R::Response> {
        let pending = self.write(request, version).await?;
        decode(&mut self.read(&pending).await?, version)
    }

    fn name_broker(&self, error: Error) -> Error {
        let error = error.context(self.config.describe(&self.address));
        // A SASL listener answers ApiVersions, and hangs up on whatever comes next without a word.
        if self.received <= 1 && self.config.sasl.is_none() && error.kind == ErrorKind::Outage && error.remedy.is_none()
        {
            return error.remedy("if this listener needs SASL, set security.protocol and the sasl.* properties");
        }
        error
    }

    fn begin_frame(&mut self) -> Result<()> {
        if std::mem::replace(&mut self.is_mid_frame, true) {
            Err(Error::outage("the connection broke earlier"))
        } else {
            Ok(())
        }
    }

    async fn write<R: Request>(&mut self, request: &R, version: i16) -> Result<Pending<R>> {
        self.begin_frame()?;
        self.sent = self.sent.wrapping_add(1);
        let header = RequestHeader::default()
            .with_request_api_key(R::KEY as i16)
            .with_request_api_version(version)
            .with_correlation_id(self.sent)
            .with_client_id(Some(self.config.client_id.clone()));
        self.outgoing.clear();
        self.outgoing.put_u32(0);
        header
            .encode(&mut self.outgoing, R::header_version(version))
            .and_then(|()| request.encode(&mut self.outgoing, version))
            .map_err(|error| Error::fatal(format!("cannot encode {:?} version {version}: {error}", R::KEY)))?;
        let length = self.outgoing.len() as u32 - 4;
        self.outgoing[..4].copy_from_slice(&length.to_be_bytes());

        let limit = self.config.timeout;
        let mut unsent = &self.outgoing[..];
        while !unsent.is_empty() {
            check_not_closed(within(limit, self.socket.write_buf(&mut unsent)).await?)?;
        }
        within(limit, self.socket.flush()).await?;
        self.is_mid_frame = false;
        Ok(Pending { correlation: self.sent, version, timeout: limit, request: PhantomData })
    }

    /// The time-out is on silence, not on the whole frame, so a slow link or a busy caller does not trip it.
    async fn read<R: Request>(&mut self, pending: &Pending<R>) -> Result<Bytes> {
        self.begin_frame()?;
        let length = within(pending.timeout, self.socket.read_u32()).await? as usize;
        if self.versions.is_empty() && length > MAX_GREETING_BYTES {
            return Err(not_a_broker(length));
        }
        let limit = self.config.max_response_bytes;
        if length > limit {
            return Err(Error::fatal(format!("a response of {length} bytes is over the limit of {limit}"))
                .remedy("raise receive.message.max.bytes in [kafka]"));
        }
        let mut frame = Vec::with_capacity(length);
        while frame.len() < length {
            let missing = length - frame.len();
            check_not_closed(
                within(self.config.timeout, self.socket.read_buf(&mut (&mut frame).limit(missing))).await?,
            )?;
        }
        if !frame.starts_with(&pending.correlation.to_be_bytes()) {
            let cause = if self.versions.is_empty() { NOT_KAFKA } else { "the answer belongs to another request" };
            return Err(Error::outage(cause));
        }
        let mut frame = Bytes::from(frame);
        decode::<ResponseHeader>(&mut frame, R::Response::header_version(pending.version))?;
        (self.received, self.is_mid_frame) = (pending.correlation, false);
        Ok(frame)
    }
}

fn not_a_broker(length: usize) -> Error {
    const TLS_ALERT: usize = 0x1503;
    if length >> 16 == TLS_ALERT {
        return Error::fatal("this listener speaks TLS").remedy("set security.protocol to ssl or sasl_ssl");
    }
    Error::outage(NOT_KAFKA)
}
