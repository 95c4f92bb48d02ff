//! From a call of the stand-in function to the expression that computes it.

pub(crate) mod aggregate;
mod columns;
pub(crate) mod generators;
pub(crate) mod kernel;
pub(crate) mod lambda;
mod signature;
pub(crate) mod types;
mod unions;
pub(crate) mod value;

use std::sync::Arc;

use arrow::datatypes::DataType;
use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode, TreeNodeRecursion};
use datafusion::common::{DFSchema, ScalarValue, internal_err};
use datafusion::error::DataFusionError;
use datafusion::execution::SessionStateBuilder;
use datafusion::logical_expr::planner::{ExprPlanner, PlannerResult, RawScalarExpr, RelationPlanner};
use datafusion::logical_expr::simplify::SimplifyContext;
use datafusion::logical_expr::{Expr, ExprSchemable, Volatility, cast, create_udf, lit};
use datafusion::optimizer::simplify_expressions::ExprSimplifier;
use tranche_syntax::refusal;

use self::aggregate::Clauses;
use self::kernel::{Body, Kernel};
pub use self::kernel::{KERNEL_PREFIX, typed_name};
use self::types::{canonical, type_name};
pub use self::unions::widen_unions;
use crate::SqlResult;
use crate::functions::{self, Lowering, casts};

/// Takes the name of one of the catalog's functions, and then its arguments.
pub(crate) const STAND_IN: &str = "__spark";
/// An aggregate that holds the arguments and the clauses of another.
pub(crate) const CARRIER: &str = "__carrier";
/// A step in FROM that adds the columns of a generator.
pub(crate) const GENERATE: &str = "__generate";

/// Some lowerings name an operand twice, so nesting them doubles the size at each level.
const MAX_PARTS: usize = 30_000;

/// Adds what a translated query calls. The builder has its default features already.
pub fn register(mut session: SessionStateBuilder) -> SessionStateBuilder {
    let never = Arc::new(|_: &[_]| internal_err!("{STAND_IN} was left in the plan"));
    let stand_in = create_udf(STAND_IN, Vec::new(), DataType::Null, Volatility::Immutable, never);
    session.scalar_functions().get_or_insert_default().push(Arc::new(stand_in));
    session.aggregate_functions().get_or_insert_default().push(aggregate::carrier());
    session.higher_order_functions().get_or_insert_default().extend(lambda::functions());
    session.expr_planners().get_or_insert_default().insert(0, Arc::new(Lowerer));
    session
}

/// They must come after all others.
pub fn relation_planners(is_spark: bool) -> Vec<Arc<dyn RelationPlanner>> {
    let unions = is_spark.then(|| Arc::new(unions::WidenedTables::default()) as Arc<dyn RelationPlanner>);
    [Arc::new(generators::GeneratorSteps) as Arc<dyn RelationPlanner>].into_iter().chain(unions).collect()
}

/// An expression, with its canonical type.
#[derive(Clone, Debug)]
pub(crate) struct Arg {
    pub expr: Expr,
    pub of: DataType,
}

impl Arg {
    pub fn new(expr: Expr, schema: &DFSchema) -> SqlResult<Self> {
        if let Some(kernel) = Kernel::of(&expr) {
            return Ok(Self { of: kernel.result.clone(), expr });
        }
        let held = expr.get_type(schema).or_else(|_| qualified(expr.clone(), schema)?.get_type(schema))?;
        if matches!(&held, DataType::Timestamp(_, Some(zone)) if !["UTC", "+00:00"].contains(&&**zone)) {
            let remedy = "leave out the second AT TIME ZONE, or CAST the time AS TIMESTAMP";
            return Err(refusal(
                "zone",
                "Spark's functions read an instant in UTC, and this one has another zone",
                remedy,
            ));
        }
        let of = canonical(&held);
        // Arithmetic would take a rank for a DECIMAL, and a time in nanoseconds would stay in them.
        let is_foreign = held.is_unsigned_integer() || (held.is_temporal() && held != of);
        Ok(Self { expr: if is_foreign { cast(expr, of.clone()) } else { expr }, of })
    }

    pub fn literal(value: impl Into<ScalarValue>) -> Self {
        let value = value.into();
        Self { of: canonical(&value.data_type()), expr: lit(value) }
    }

    /// As CAST does.
    pub fn to(self, wanted: &DataType) -> SqlResult<Self> {
        casts::lower(self, wanted, false)
    }

    /// Absent if it reads a column, or fails.
    pub fn constant(&self) -> Option<ScalarValue> {
        if self.expr.any_column_refs() {
            return None;
        }
        let simplifier = ExprSimplifier::new(SimplifyContext::builder().build());
        simplifier.simplify(simplifier.coerce(self.expr.clone(), &DFSchema::empty()).ok()?).ok()?.as_literal().cloned()
    }
}

/// A key of USING is ambiguous until later, and has one type on both sides or fails then.
fn qualified(expr: Expr, schema: &DFSchema) -> SqlResult<Expr> {
    let qualify = |part: Expr| match part.try_as_col().filter(|column| column.relation.is_none()) {
        Some(column) if let Some(first) = schema.columns_with_unqualified_name(&column.name).into_iter().next() => {
            Ok(Transformed::yes(Expr::Column(first)))
        }
        _ => Ok(Transformed::no(part)),
    };
    expr.transform_up(qualify).data()
}

/// A call whose arguments have the types of its signature.
pub(crate) struct Call<'a> {
    /// The function's first name.
    pub name: &'a str,
    pub args: Vec<Arg>,
    /// Null if the signature does not say.
    pub result: DataType,
    pub clauses: Clauses,
    pub schema: &'a DFSchema,
}

impl Call<'_> {
    /// The first `COUNT` arguments, which the signature requires.
    pub fn first<const COUNT: usize>(&self) -> [Arg; COUNT] {
        std::array::from_fn(|place| self.args[place].clone())
    }

    pub fn exprs(&self) -> Vec<Expr> {
        self.args.iter().map(|argument| argument.expr.clone()).collect()
    }

    pub fn typed(&self, expr: Expr) -> SqlResult<Arg> {
        Arg::new(expr, self.schema)
    }

    /// Lowers a call of another function.
    pub fn call(&self, name: &str, arguments: impl Into<Vec<Arg>>) -> SqlResult<Arg> {
        lower(name, arguments.into(), Clauses::default(), self.schema)
    }

    pub fn kernel(self, result: DataType, body: Body) -> SqlResult<Arg> {
        Ok(Kernel::call(self.name, self.args, result, body))
    }

    pub fn constant(&self, place: usize) -> SqlResult<ScalarValue> {
        self.args[place].constant().filter(|value| !value.is_null()).ok_or_else(|| {
            refusal(
                self.name,
                format!("argument {} of {} must be a constant", place + 1, self.name),
                "write a literal there",
            )
        })
    }

    pub fn constant_text(&self, place: usize) -> SqlResult<String> {
        self.constant(place)?.try_as_str().flatten().map(str::to_owned).ok_or_else(|| self.misused())
    }

    pub fn misused(&self) -> DataFusionError {
        mistyped(self.name, &self.args)
    }
}

fn mistyped(name: &str, arguments: &[Arg]) -> DataFusionError {
    let types = Vec::from_iter(arguments.iter().map(|argument| type_name(&argument.of)));
    functions::misused(name, &format!("arguments of the types ({})", types.join(", ")))
}

pub(crate) fn lower(name: &str, arguments: Vec<Arg>, clauses: Clauses, schema: &DFSchema) -> SqlResult<Arg> {
    let types = Vec::from_iter(arguments.iter().map(|argument| argument.of.clone()));
    let fits = [false, true].into_iter().find_map(|may_cast| {
        functions::named(name)
            .find_map(|function| Some((function, signature::fit(function.signature, &types, may_cast)?)))
    });
    let (function, fit) = fits.ok_or_else(|| mistyped(name, &arguments))?;
    let mut args: Vec<Arg> =
        arguments.into_iter().zip(&fit.parameters).map(|(given, wanted)| given.to(wanted)).collect::<SqlResult<_>>()?;
    // Arrow tells the two zeros apart, and a sum has only one.
    for argument in args.iter_mut().filter(|argument| clauses.is_distinct && argument.of.is_floating()) {
        argument.expr = argument.expr.clone() + lit(ScalarValue::new_zero(&argument.of)?);
    }
    let call = Call { name: function.name(), args, result: fit.result.unwrap_or(DataType::Null), clauses, schema };
    match function.lowering {
        Lowering::Kernel(body) => Ok(Kernel::call(call.name, call.args, call.result, body)),
        Lowering::Custom(lowering) | Lowering::Aggregate(lowering) => lowering(call),
        Lowering::Syntax | Lowering::Form => Err(call.misused()),
    }
}

#[derive(Debug)]
struct Lowerer;

impl ExprPlanner for Lowerer {
    fn plan_scalar(&self, call: RawScalarExpr, schema: &DFSchema) -> SqlResult<PlannerResult<RawScalarExpr>> {
        let Some((name, arguments)) = call.args.split_first().filter(|_| call.func.name() == STAND_IN) else {
            return Ok(PlannerResult::Original(call));
        };
        let name = name.as_literal().and_then(|name| name.try_as_str().flatten()).unwrap_or_default();
        let (arguments, clauses) = Clauses::split(arguments);
        let arguments = with_stars_expanded(name, arguments, schema)?.into_iter().map(|expr| Arg::new(expr, schema));
        let lowered = lower(name, arguments.collect::<SqlResult<_>>()?, clauses, schema)?.expr;
        let mut parts = 0;
        lowered.apply(|_| {
            parts += 1;
            Ok(TreeNodeRecursion::Continue)
        })?;
        if parts > MAX_PARTS {
            let reason = format!("written out, this use of {name} has more than the limit of {MAX_PARTS} parts");
            return Err(refusal(name, reason, "give the inner expressions names in a subquery"));
        }
        Ok(PlannerResult::Planned(lowered))
    }
}

/// In a struct, a star comes after a name, and each of its columns brings its own.
fn with_stars_expanded(function: &str, arguments: Vec<Expr>, schema: &DFSchema) -> SqlResult<Vec<Expr>> {
    let (mut expanded, is_struct) = (Vec::new(), function == "named_struct");
    for argument in arguments {
        #[expect(deprecated)]
        let Expr::Wildcard { qualifier, .. } = argument else {
            expanded.push(argument);
            continue;
        };
        let mut columns = schema.columns();
        columns
            .retain(|column| !column.name.starts_with("__") && (qualifier.is_none() || column.relation == qualifier));
        if columns.is_empty() {
            return Err(refusal("*", "this star stands for no table", "list the columns"));
        }
        expanded.pop_if(|_| is_struct);
        for column in columns {
            expanded.extend(is_struct.then(|| lit(&column.name)).into_iter().chain([Expr::Column(column)]));
        }
    }
    Ok(expanded)
}
