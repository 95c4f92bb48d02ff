//! One connection to one broker. Requests may be pipelined, and are answered in order.

use std::collections::HashMap;
use std::marker::PhantomData;
use std::sync::Arc;
use std::time::{Duration, Instant};

use bytes::{BufMut, Bytes};
use futures::FutureExt;
use kafka_protocol::messages::{ApiVersionsRequest, ApiVersionsResponse, RequestHeader, ResponseHeader};
use kafka_protocol::protocol::{Encodable, HeaderVersion, VersionRange};
use tokio::io::{AsyncBufReadExt, AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, BufReader};
use tokio::time::timeout;
use tranche_common::{Error, ErrorKind, Result, warn_once};

use super::address::Address;
use super::config::WireConfig;
use super::errors::{RequestError, check, is_unreachable};
use super::request::Request;
use super::response::decode;
use super::socket::{MISADVERTISED, Probe, check_not_closed, dial, timed_out};
use super::text::text;

/// Until a peer has shown that it is a broker, a larger length means that it speaks something else.
const MAX_GREETING_BYTES: usize = 1 << 20;

const MAX_THROTTLE: Duration = Duration::from_secs(120);

const NOT_KAFKA: &str = "what listens there does not speak Kafka's protocol";

trait Socket: AsyncRead + AsyncWrite + Unpin + Send + Sync {}

impl<T: AsyncRead + AsyncWrite + Unpin + Send + Sync> Socket for T {}

/// After an error, or a call that was cancelled part way, every later call fails: drop the connection.
pub(crate) struct Connection {
    config: Arc<WireConfig>,
    address: Address,
    socket: BufReader<Box<dyn Socket>>,
    probe: Probe,
    versions: HashMap<i16, VersionRange>,
    outgoing: Vec<u8>,
    sent: i32,
    received: i32,
    /// Set while a frame is part way in or out.
    is_mid_frame: bool,
    reauthenticate_at: Option<Instant>,
    /// The broker reads nothing before this, because the client is over a quota.
    muted_until: Instant,
}

/// A request that has been sent. Hand pending requests to [`Connection::receive`] in the order in which they were made.
#[must_use]
pub(crate) struct Pending<R> {
    correlation: i32,
    version: i16,
    /// How long the broker is told to wait.
    wait: Duration,
    /// How much longer it may be silent.
    patience: Duration,
    request: PhantomData<fn() -> R>,
}

impl<R> Pending<R> {
    /// Allows for a request that tells the broker to wait.
    pub fn allow(mut self, wait: Duration) -> Self {
        self.wait = wait;
        self
    }

    /// Allows for a request that is usually answered at once, and may take this much longer than others.
    pub fn bear_with(mut self, delay: Duration) -> Self {
        self.patience += delay;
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
        let tcp = dial(address, config.reach_timeout).await?;
        let probe = Probe { peer: tcp.peer_addr().map_err(Error::outage)?, limit: config.reach_timeout };
        let socket: Box<dyn Socket> = match &config.tls {
            Some(tls) => Box::new(tls.connect(&address.host, tcp).await?),
            None => Box::new(tcp),
        };
        let mut connection = Self {
            config: config.clone(),
            address: address.clone(),
            socket: BufReader::new(socket),
            probe,
            versions: HashMap::new(),
            outgoing: Vec::new(),
            sent: 0,
            received: 0,
            is_mid_frame: false,
            reauthenticate_at: None,
            muted_until: Instant::now(),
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
        if let Some(sign_in) = &config.sasl {
            let lifetime = sign_in.run(self).await.inspect_err(|_| self.is_mid_frame = true)?;
            self.reauthenticate_at = lifetime.and_then(|lifetime| began.checked_add(lifetime / 4 * 3));
        }
        Ok(())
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

    /// When the broker will read from this connection again. That is usually past.
    pub fn muted_until(&self) -> Instant {
        self.muted_until
    }

    pub async fn send<R: Request>(&mut self, request: &R, version: i16) -> Result<Pending<R>> {
        if Instant::now() < self.muted_until {
            tokio::time::sleep_until(self.muted_until.into()).await;
        }
        if self.must_reauthenticate() && self.is_idle() {
            // A broker also refuses a renewal that comes too soon. A new connection will get the true verdict.
            self.authenticate().await.map_err(|error| self.name_broker(error.with_kind(ErrorKind::Outage)))?;
        }
        self.write(request, version).await.map_err(|error| self.name_broker(error))
    }

    pub async fn receive<R: Request>(&mut self, pending: Pending<R>) -> Result<R::Response> {
        let body = self.read(&pending).await;
        let answer = body.and_then(|mut body| decode(&mut body, pending.version));
        let answer = answer.map_err(|error| self.name_broker(error))?;
        if let Ok(millis @ 1..) = u64::try_from(R::throttle_ms(&answer)) {
            warn_once(format!(
                "the broker at {} throttles {:?} requests, because this client is over its quota",
                self.address,
                R::KEY
            ));
            tracing::debug!(broker = %self.address, request = ?R::KEY, millis, "throttled by a quota");
            self.muted_until = Instant::now() + Duration::from_millis(millis).min(MAX_THROTTLE);
        }
        Ok(answer)
    }

    pub async fn call<R: Request>(&mut self, request: &R, version: i16) -> Result<R::Response> {
        let pending = self.send(request, version).await?;
        self.receive(pending).await
    }

    /// A call that is part of setting up, and so neither logs in first nor names the broker.
    pub(super) async fn exchange<R: Request>(&mut self, request: &R, version: i16) -> Result<R::Response> {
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

        let (probe, patience) = (self.probe, self.config.timeout);
        let (mut unsent, mut wait) = (&self.outgoing[..], Duration::ZERO);
        loop {
            let is_flushing = unsent.is_empty();
            let step = async {
                if is_flushing {
                    self.socket.flush().await.map(|()| 1)
                } else {
                    self.socket.write_buf(&mut unsent).await
                }
            };
            match probe.within(wait, patience, step).await {
                Ok(_) if is_flushing => break,
                Ok(bytes) => check_not_closed(bytes)?,
                // A broker that has answered an earlier request, and reads no more, has likely sent a throttle time.
                Err(error) if wait.is_zero() && !is_unreachable(&error) && has_answer(&mut self.socket) => {
                    wait = MAX_THROTTLE
                }
                Err(error) => return Err(error),
            }
        }
        self.is_mid_frame = false;
        Ok(Pending { correlation: self.sent, version, wait: Duration::ZERO, patience, request: PhantomData })
    }

    /// The time-out is on silence, not on the whole frame, so a slow link or a busy caller does not trip it.
    async fn read<R: Request>(&mut self, pending: &Pending<R>) -> Result<Bytes> {
        self.begin_frame()?;
        let wait = pending.wait + self.muted_until.saturating_duration_since(Instant::now());
        let length = self.probe.within(wait, pending.patience, self.socket.read_u32()).await? as usize;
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
            let mut room = (&mut frame).limit(missing);
            let step = self.socket.read_buf(&mut room);
            check_not_closed(self.probe.within(Duration::ZERO, self.config.timeout, step).await?)?;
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

fn has_answer(socket: &mut BufReader<Box<dyn Socket>>) -> bool {
    matches!(socket.fill_buf().now_or_never(), Some(Ok([_, ..])))
}

fn not_a_broker(length: usize) -> Error {
    const TLS_ALERT: usize = 0x1503;
    if length >> 16 == TLS_ALERT {
        return Error::fatal("this listener speaks TLS").remedy("set security.protocol to ssl or sasl_ssl");
    }
    Error::outage(NOT_KAFKA)
}
