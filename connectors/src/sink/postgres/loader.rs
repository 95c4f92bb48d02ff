//! Getting tuples into one version of the table: straight in, or through a temporary table.

use std::pin::Pin;

use bytes::Bytes;
use futures::SinkExt;
use tokio_postgres::error::SqlState;
use tokio_postgres::{Client, CopyInSink, Error, Statement};

use super::staging::Staging;
use super::table::PostgresTable;
use super::target::TargetTable;
use crate::postgres::errors::{classify, describe, is_about_a_row};

const HEADER: &[u8] = b"PGCOPY\n\xff\r\n\0\0\0\0\0\0\0\0\0";
const TRAILER: &[u8] = b"\xff\xff";

pub(super) struct Loader {
    copy: String,
    staging: Option<Staging>,
    /// `copy`, for the length of one transaction. The client cannot run `COPY` without a name.
    statement: Option<Statement>,
    copying: Option<Pin<Box<CopyInSink<Bytes>>>>,
}

/// Why tuples did not go in. A number is the place of the column at fault.
pub(super) enum LoadError {
    Server(Error),
    Unparsed(usize, Error),
    StaleIdentity(usize),
}

impl Loader {
    pub fn new(target: &TargetTable, table: &PostgresTable) -> Self {
        let staging = table.is_staged.then(|| Staging::new(target, table));
        let into = match &staging {
            Some(staging) => staging.name.clone(),
            None => format!("{} ({})", target.quoted(), target.column_list()),
        };
        Self { copy: format!("COPY {into} FROM STDIN (FORMAT binary)"), staging, statement: None, copying: None }
    }

    /// Call it in each transaction before [`Self::send`], and outside any savepoint.
    pub async fn start(&mut self, client: &Client) -> Result<(), Error> {
        let create = async {
            match &self.staging {
                Some(staging) => client.batch_execute(&staging.create).await,
                None => Ok(()),
            }
        };
        let (created, statement) = futures::join!(create, client.prepare(&self.copy));
        self.statement = Some(created.and(statement)?);
        Ok(())
    }

    pub fn has_started(&self) -> bool {
        self.statement.is_some()
    }

    /// The server takes tuples in while the next ones are made. It may refuse them as late as in [`Self::apply`].
    pub async fn send(&mut self, client: &Client, tuples: Bytes) -> Result<(), LoadError> {
        let copying = match &mut self.copying {
            Some(copying) => copying,
            none => {
                let statement = self.statement.as_ref().expect("the loader has started");
                let copying = none.insert(Box::pin(client.copy_in(statement).await?));
                copying.feed(Bytes::from_static(HEADER)).await?;
                copying
            }
        };
        Ok(copying.feed(tuples).await?)
    }

    /// Puts all that was sent into the table. Changes stay in the temporary table until the commit, unless `clears`.
    pub async fn apply(&mut self, client: &Client, clears: bool) -> Result<(), LoadError> {
        let Some(mut copying) = self.copying.take() else { return Ok(()) };
        copying.feed(Bytes::from_static(TRAILER)).await?;
        copying.as_mut().finish().await?;
        let Some(staging) = &self.staging else { return Ok(()) };
        for (place, parse) in &staging.parses {
            client.batch_execute(parse).await.map_err(|error| LoadError::Unparsed(*place, error))?;
        }
        client.batch_execute(&staging.merge).await?;
        for (place, find) in &staging.stale_identities {
            if client.execute_typed(find, &[]).await? > 0 {
                return Err(LoadError::StaleIdentity(*place));
            }
        }
        if clears {
            client.batch_execute(&format!("TRUNCATE {}", staging.name)).await?;
        }
        Ok(())
    }

    /// Fails the `COPY`, if one is under way, so that the connection takes statements again.
    pub fn cancel(&mut self) {
        self.copying = None;
    }

    /// Call it before the transaction ends, while the session that has the statement is still ours.
    pub fn stop(&mut self) {
        self.cancel();
        self.statement = None;
    }
}

impl LoadError {
    /// The reason to reject a row, if a row is at fault.
    pub fn reason(&self, target: &TargetTable, table: &PostgresTable) -> Option<String> {
        let (place, error) = match self {
            Self::StaleIdentity(place) => {
                return Some(format!(
                    "column `{}` differs from the stored row's, and cannot be updated while it is GENERATED ALWAYS",
                    target.columns[*place].name
                ));
            }
            Self::Unparsed(place, error) if is_about_a_row(error) || is_from_a_parser(error) => (Some(*place), error),
            Self::Server(error) if is_about_a_row(error) => (copied_column(error, target, table), error),
            _ => return None,
        };
        Some(match place {
            Some(place) => format!("PostgreSQL refuses column `{}`: {}", target.columns[place].name, describe(error)),
            None => format!("PostgreSQL refuses the row: {}", describe(error)),
        })
    }
}

/// Some types report bad text in these states, as `tsvector` and `hstore` do.
fn is_from_a_parser(error: &Error) -> bool {
    error.code().is_some_and(|state| [SqlState::SYNTAX_ERROR, SqlState::INTERNAL_ERROR].contains(state))
}

/// The context of an error in `COPY` ends in the column's name, whatever the server's language. No field of the error
/// names the column, so this reads the text.
fn copied_column(error: &Error, target: &TargetTable, table: &PostgresTable) -> Option<usize> {
    let context = error.as_db_error()?.where_()?;
    target.columns.iter().enumerate().position(|(place, column)| {
        let copied_as = if table.is_staged { format!("c{place}") } else { column.name.clone() };
        context.ends_with(&format!(" {copied_as}"))
    })
}

impl From<Error> for LoadError {
    fn from(error: Error) -> Self {
        Self::Server(error)
    }
}

impl From<LoadError> for tranche_common::Error {
    fn from(refusal: LoadError) -> Self {
        match refusal {
            LoadError::Server(error) | LoadError::Unparsed(_, error) => classify(&error),
            LoadError::StaleIdentity(_) => Self::bug("rows for an identity column were not tried out"),
        }
    }
}
