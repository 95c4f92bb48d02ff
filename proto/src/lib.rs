//! The gRPC protocol between drivers and executors.

#[allow(clippy::all)]
mod generated {
    tonic::include_proto!("tranche");
}

pub use generated::*;
pub mod transport;
