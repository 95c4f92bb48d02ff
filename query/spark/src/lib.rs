//! Spark SQL, as Spark 4 runs it by default in the zone UTC.
//!
//! Nothing is left to DataFusion's own rules. Each operator, literal, cast and call in the syntax tree becomes a call of
//! one stand-in function. When the planner meets that, the operands have types, and it is *lowered* to an expression with
//! every cast spelt out. What has no lowering is refused.
//!
//! | module | job |
//! |---|---|
//! | `syntax` | Text to a syntax tree |
//! | `translate` | That tree to one that DataFusion can plan |
//! | `lower` | Signatures, types and the kernels that compute a row at a time |
//! | `functions` | The catalog, a file for each family |

mod functions;
mod lower;
mod syntax;
mod translate;

pub use functions::{Listing, listings};
pub use lower::{KERNEL_PREFIX, register, relation_planners, typed_name, widen_unions};
pub use syntax::{SparkSyntax, tokens};
pub use translate::{Spellings, Vocabulary, name_columns, spark_call, spark_called, translate, with_generators};

type SqlResult<T> = datafusion::error::Result<T>;
