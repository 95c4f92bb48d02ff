//! Connecting by a libpq URL, and what the server's errors mean for a job.

use std::error::Error as _;
use std::time::Duration;

use percent_encoding::percent_decode_str;
use tokio_postgres::config::Host;
use tokio_postgres::error::SqlState;
use tokio_postgres::{Client, Config};
use tranche_common::job::Secret;
use tranche_common::{Error, Result};

use super::tls::TlsOptions;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
/// How long a host may be silent before its connection counts as dead.
const SILENCE: Duration = Duration::from_secs(30);
const PARAMETERS: &str = "application_name, channel_binding, connect_timeout, dbname, host, hostaddr, keepalives, \
    keepalives_idle, keepalives_interval, keepalives_retries, load_balance_hosts, options, password, port, sslcert, \
    sslkey, sslmode, sslnegotiation, sslrootcert, target_session_attrs, tcp_user_timeout and user";

/// Opens a connection, which closes when the client is dropped. No error holds the URL.
pub async fn connect(url: &Secret) -> Result<Client> {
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
pub(super) fn parse(url: &Secret) -> Result<(Config, TlsOptions)> {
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

fn classify_connecting(error: &tokio_postgres::Error) -> Error {
    if error.as_db_error().is_some() {
        let classified = classify(error);
        return if classified.kind.is_transient() {
            classified
        } else {
            classified.remedy("check the user, password, database and `sslmode` in `url`")
        };
    }
    let io_error = error.source().and_then(|source| source.downcast_ref::<std::io::Error>());
    let is_tls = io_error.and_then(std::io::Error::get_ref).is_some_and(|inner| inner.is::<rustls::Error>());
    if error.is_closed() || (io_error.is_some() && !is_tls) {
        Error::outage(describe(error))
    } else {
        Error::fatal(describe(error)).remedy("check the password, `sslmode` and `sslrootcert` in `url`")
    }
}

/// Sorts an error by its SQLSTATE class. One with no state is a broken connection.
pub(super) fn classify(error: &tokio_postgres::Error) -> Error {
    let message = describe(error);
    let Some(state) = error.code() else { return Error::outage(format!("PostgreSQL: {message}")) };
    let message = format!("PostgreSQL says: {message}");
    match state.code().get(..2) {
        _ if is_about_a_row(error) => Error::bad_record(message),
        // PgBouncer gives all of its errors one state.
        Some("08") if message.contains("statement pooling") => {
            Error::bad_job(message).remedy("put the pooler in transaction or session mode")
        }
        // Behind a pooler, another client may have left a statement of the same name. The next one gets a new name.
        _ if *state == SqlState::DUPLICATE_PSTATEMENT => Error::outage(message),
        // Connection, deadlock, resources such as disk, and shutdown.
        Some("08" | "40" | "53") => Error::outage(message),
        Some("57") if *state != SqlState::QUERY_CANCELED => Error::outage(message),
        // A server that has become a standby, a lock that is held, or a session that sat idle for too long.
        _ if matches!(state.code(), "25006" | "55P03" | "25P03") => Error::outage(message),
        Some("57" | "58" | "XX") => Error::retry(message),
        _ if *state == SqlState::INSUFFICIENT_PRIVILEGE => {
            Error::fatal(message).remedy("grant the privilege to the user in `url`")
        }
        _ => Error::fatal(message),
    }
}

/// Bad data, a broken constraint, a value too large for an index, or a trigger's refusal.
pub(super) fn is_about_a_row(error: &tokio_postgres::Error) -> bool {
    error.code().is_some_and(|state| {
        matches!(state.code().get(..2), Some("22" | "23"))
            || [SqlState::PROGRAM_LIMIT_EXCEEDED, SqlState::RAISE_EXCEPTION].contains(state)
    })
}

/// The server's message without its detail, which may quote whole rows.
pub(super) fn describe(error: &tokio_postgres::Error) -> String {
    match (error.as_db_error(), error.source()) {
        (Some(refusal), _) => refusal.message().to_owned(),
        (None, Some(source)) => format!("{error}: {source}"),
        (None, None) => error.to_string(),
    }
}

#[cfg(test)]
mod tests;
