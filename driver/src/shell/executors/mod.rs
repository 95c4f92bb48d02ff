//! The driver's end of its executors' streams.

mod orders;
mod registry;
mod server;

pub use self::orders::{OrderEncoder, SentDestinations};
pub(crate) use self::registry::{EncodedAssignment, ExecutorRegistry};
pub(crate) use self::server::{RpcServer, StreamEvents};
