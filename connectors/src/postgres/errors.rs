//! What PostgreSQL's errors mean for a job.

use std::error::Error as _;

use tokio_postgres::error::SqlState;
use tranche_common::Error;

pub(super) fn classify_connecting(error: &tokio_postgres::Error) -> Error {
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

/// Sorts an error by its SQLSTATE class. An error with no state is a broken connection.
pub(crate) fn classify(error: &tokio_postgres::Error) -> Error {
    let message = describe(error);
    let Some(state) = error.code() else { return Error::outage(format!("PostgreSQL: {message}")) };
    let message = format!("PostgreSQL says: {message}");
    match state.code().get(..2) {
        _ if is_about_a_row(error) => Error::bad_record(message),
        Some("08") if is_statement_pooling(&message) => {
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
pub(crate) fn is_about_a_row(error: &tokio_postgres::Error) -> bool {
    error.code().is_some_and(|state| {
        matches!(state.code().get(..2), Some("22" | "23"))
            || [SqlState::PROGRAM_LIMIT_EXCEEDED, SqlState::RAISE_EXCEPTION].contains(state)
    })
}

/// The server's message without its detail, which may quote whole rows.
pub(crate) fn describe(error: &tokio_postgres::Error) -> String {
    match (error.as_db_error(), error.source()) {
        (Some(refusal), _) => refusal.message().to_owned(),
        (None, Some(source)) => format!("{error}: {source}"),
        (None, None) => error.to_string(),
    }
}

/// PgBouncer gives all of its errors one SQLSTATE, so only the text shows that it pools by statement.
fn is_statement_pooling(message: &str) -> bool {
    message.contains("statement pooling")
}
