//! One file for each command, with its flags.

pub mod check;
pub mod demo;
pub mod driver;
pub mod executor;
pub mod functions;
pub mod import_spark;
pub mod init;
mod job_args;
pub mod offsets;
pub mod preview;
mod recent;
mod results;
pub mod run;
pub mod seek;
pub mod state;
pub mod status;
pub mod test;
