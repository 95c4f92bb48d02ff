//! Queries run on a cluster in miniature, and are compared with DataFusion's batch engine or with a plain model.

mod changelog;
mod changes;
mod changing_cases;
mod cluster;
mod data;
mod dates;
mod dialect;
mod documented;
mod edits;
mod files;
mod fractions;
mod functions;
mod generate;
mod generate_changes;
mod generate_joins;
mod joins;
mod mistakes;
mod numbers;
mod planning;
mod property;
mod refusals;
mod rows;
mod spark;
mod spilling;
mod state;
mod time;
