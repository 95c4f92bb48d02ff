//! The driver's end of its executors' streams.

mod registry;
mod server;

pub(crate) use self::registry::{EncodedAssignment, ExecutorRegistry};
pub(crate) use self::server::{RpcServer, StreamEvents};
