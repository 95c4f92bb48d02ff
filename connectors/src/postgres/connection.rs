//! Connecting by a libpq URL.

use std::time::Duration;

use futures::future::BoxFuture;
use percent_encoding::percent_decode_str;
use tokio_postgres::config::Host;
use tokio_postgres::{Client, Config};
use tranche_common::job::Secret;
use tranche_common::{Error, Result};

use super::errors::{classify_connecting, describe};
use super::tls::TlsOptions;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
/// How long a host may be silent before its connection counts as dead.
const SILENCE: Duration = Duration::from_secs(30);
const PARAMETERS: &str = "application_name, channel_binding, connect_timeout, dbname, host, hostaddr, keepalives, \
    keepalives_idle, keepalives_interval, keepalives_retries, load_balance_hosts, options, password, port, sslcert, \
    sslkey, sslmode, sslnegotiation, sslrootcert, target_session_attrs, tcp_user_timeout and user";

/// Opens a connection, which closes when the client is dropped. No error holds the URL.
pub fn connect(url: &Secret) -> BoxFuture<'_, Result<Client>> {
    Box::pin(open(url))
}

/// Refuses a URL that [`connect`] would, with no I/O.
pub(crate) fn check_url(url: &Secret) -> Result<()> {
    parse(url).map(drop)
}

async fn open(url: &Secret) -> Result<Client> {
    let (config, tls) = parse(url)?;
    let connecting = format!("cannot connect to PostgreSQL at {}", address(&config));
    let limit = config.get_connect_timeout().copied().unwrap_or(CONNECT_TIMEOUT);
    let hosts = config.get_hosts().len().max(1) as u32;
    let (client, connection) = tokio::time::timeout(limit * hosts, config.connect(tls.connector()?))
        .await
        .map_err(|_| Error::outage(format!("{connecting}: no answer in {} s", limit.as_secs())))?
        .map_err(|error| classify_connecting(&error).context(connecting))?;
    tokio::spawn(async move {
        if let Err(error) = connection.await {
            tracing::debug!(error = describe(&error), "a connection to PostgreSQL ended");
        }
    });
    Ok(client)
}

/// Takes out the TLS parameters, which `tokio-postgres` does not know, and lets it parse the rest.
fn parse(url: &Secret) -> Result<(Config, TlsOptions)> {
    // The parser's own message may quote part of a password.
    let malformed = || {
        Error::bad_job("the PostgreSQL `url` is not valid").remedy(
            "write it as postgresql://USER:PASSWORD@HOST:PORT/DATABASE?sslmode=MODE, with any of @ : / ? % in the \
             password percent-encoded",
        )
    };
    let url = url.expose().trim();
    if !url.starts_with("postgresql://") && !url.starts_with("postgres://") {
        return Err(malformed());
    }
    let after_user = url.find('@').map_or(0, |at| at + 1);
    let query_start = url[after_user..].find('?').map_or(url.len(), |at| after_user + at);
    if url[after_user..query_start].contains('@') {
        return Err(malformed());
    }
    let query = url[query_start..].trim_start_matches('?');

    let mut tls = TlsOptions::default();
    let mut others = Vec::new();
    // After a stray `@`, or the parameter `password`, what looks like a name may be part of a password.
    let mut may_be_secret = query.contains('@');
    for (number, parameter) in (1..).zip(query.split('&').filter(|text| !text.is_empty())) {
        let (name, value) = parameter.split_once('=').unwrap_or((parameter, ""));
        if !tls.set(name, &percent_decode_str(value).decode_utf8_lossy())? {
            if format!("postgres://user@host?{parameter}").parse::<Config>().is_err() {
                return Err(refuse_parameter(number, Some(name).filter(|_| !may_be_secret)));
            }
            others.push(parameter);
        }
        may_be_secret |= name == "password";
    }
    let mut config: Config =
        format!("{}?{}", &url[..query_start], others.join("&")).parse().map_err(|_| malformed())?;
    if config.get_hosts().is_empty() && config.get_hostaddrs().is_empty() {
        return Err(malformed());
    }
    config.ssl_mode(tls.negotiation());
    if config.get_application_name().is_none() {
        config.application_name("tranche");
    }
    if config.get_connect_timeout().is_none() {
        config.connect_timeout(CONNECT_TIMEOUT);
    }
    if config.get_tcp_user_timeout().is_none() {
        config.tcp_user_timeout(SILENCE);
    }
    if config.get_keepalives_interval().is_none() {
        config.keepalives_idle(SILENCE / 3).keepalives_interval(SILENCE / 6);
    }
    Ok((config, tls))
}

fn refuse_parameter(number: usize, name: Option<&str>) -> Error {
    let is_word = |name: &&str| name.bytes().all(|byte| byte.is_ascii_alphabetic() || b"_-.".contains(&byte));
    let which = name.filter(is_word).map_or_else(|| format!("number {number}"), |name| format!("`{name}`"));
    Error::bad_job(format!("in the PostgreSQL `url`, the parameter {which} is unknown or has a wrong value"))
        .remedy(format!("correct or remove it; the parameters are {PARAMETERS}"))
}

fn address(config: &Config) -> String {
    let port = |index: usize| config.get_ports().get(index).or(config.get_ports().first()).copied().unwrap_or(5432);
    let hosts = config.get_hosts().iter().enumerate().map(|(index, host)| match host {
        Host::Tcp(name) => format!("{name}:{}", port(index)),
        Host::Unix(folder) => folder.display().to_string(),
    });
    hosts.collect::<Vec<_>>().join(",")
}

#[cfg(test)]
mod tests;
