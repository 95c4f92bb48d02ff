//! Queries run on a cluster in miniature, and are compared with DataFusion's batch engine or with a plain model.

mod cluster;
mod data;
mod dates;
mod dialect;
mod documented;
mod fractions;
mod functions;
mod generate;
mod generate_joins;
mod joins;
mod mistakes;
mod numbers;
mod planning;
mod property;
mod refusals;
mod rows;
mod state;
mod time;
