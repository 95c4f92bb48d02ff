//! SQL to stages, and the stateful operators.
