//! The gRPC protocol between Tranche's processes.
