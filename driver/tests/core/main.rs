//! The driver's core from outside: scripted stories, and a seeded simulation.

mod simulation;
mod stories;
mod support;
