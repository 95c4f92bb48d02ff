//! Real servers for Tranche's tests.
