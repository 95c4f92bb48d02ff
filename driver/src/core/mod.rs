//! The driver without I/O.
