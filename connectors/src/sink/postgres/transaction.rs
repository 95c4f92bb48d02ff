//! The sink relies on nothing that outlasts a transaction, so a pooler may give each one another session: settings are
//! local, and statements have no names.
//!
//! Requests are sent when they are first polled, so those that are joined share one round trip. They are not
//! `try_join`ed, which may give the error that follows from an earlier one.

use tokio_postgres::{Client, Error};

/// A commit that the server could still lose would leave the journal ahead of the table. Under a stricter isolation
/// level, a lock that was waited for is an error.
pub(super) const BEGIN: &str = "
    BEGIN ISOLATION LEVEL READ COMMITTED;
    SELECT set_config('synchronous_commit', 'on', true) WHERE current_setting('synchronous_commit') = 'off';
    SET LOCAL client_min_messages = warning";

/// Runs `statements`, which must all be sent at their first poll, as one transaction. A client that is paused half way
/// then holds no lock.
pub(super) async fn in_one_transaction<T>(
    client: &Client,
    statements: impl Future<Output = Result<T, Error>>,
) -> Result<T, Error> {
    let (begun, outcome, ended) =
        futures::join!(client.batch_execute(BEGIN), statements, client.batch_execute("COMMIT"));
    begun.and(outcome).and_then(|outcome| ended.map(|()| outcome))
}
