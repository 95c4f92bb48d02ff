//! Connections to PostgreSQL, for the sink and for joined tables.

mod connection;
pub(crate) mod errors;
mod tls;

pub(crate) use connection::check_url;
pub use connection::connect;
