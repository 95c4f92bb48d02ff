//! The catalog of Spark's functions and operators. A name that begins with `__` is a step that only a translation calls.

mod aggregates;
mod arithmetic;
mod arrays;
pub(crate) mod casts;
mod conditions;
pub(crate) mod decimals;
mod forms;
mod hashes;
mod json;
mod maps;
mod math;
mod text;
mod time;

use std::cell::RefCell;
use std::collections::HashMap;
use std::rc::Rc;
use std::sync::{Arc, LazyLock};

use datafusion::error::DataFusionError;
use datafusion::logical_expr::ScalarUDF;
use tranche_syntax::refusal;

pub(crate) use self::time::patterns::is_java_pattern;
use crate::SqlResult;
use crate::lower::kernel::{Body, Fault, RowFunction};
use crate::lower::{Arg, Call};

/// The most bytes or items that one call may make of a number.
const MAX_LENGTH: i64 = 16 << 20;

const FAMILIES: [(&str, &[Function]); 17] = [
    ("Operators", arithmetic::FUNCTIONS),
    ("Conditions", conditions::FUNCTIONS),
    ("Casts", casts::FUNCTIONS),
    ("Numbers", math::FUNCTIONS),
    ("Text", text::FUNCTIONS),
    ("Encodings", text::encodings::FUNCTIONS),
    ("URLs", text::urls::FUNCTIONS),
    ("Regular expressions", text::regexes::FUNCTIONS),
    ("Dates and times", time::FUNCTIONS),
    ("Dates and times", time::shifts::FUNCTIONS),
    ("Dates and times", time::conversions::FUNCTIONS),
    ("JSON", json::FUNCTIONS),
    ("Arrays", arrays::FUNCTIONS),
    ("Maps and structs", maps::FUNCTIONS),
    ("Hashes", hashes::FUNCTIONS),
    ("Aggregates", aggregates::FUNCTIONS),
    ("Lambdas, generators and windows", forms::FUNCTIONS),
];

/// One signature of a function.
pub(crate) struct Function {
    /// With spaces between them.
    names: &'static str,
    pub signature: &'static str,
    summary: &'static str,
    pub lowering: Lowering,
}

#[derive(Clone, Copy)]
pub(crate) enum Lowering {
    Kernel(Body),
    Custom(Lower),
    Aggregate(Lower),
    /// The translation has made it other calls.
    Syntax,
    /// It gives rows or windows, and has its own place in a query.
    Form,
}

type Lower = fn(Call) -> SqlResult<Arg>;
type Text = &'static str;

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Kind {
    Scalar,
    Aggregate,
    Form,
}

impl Function {
    /// State holds it, so it never changes.
    pub fn name(&self) -> &'static str {
        self.names.split(' ').next().unwrap_or_default()
    }
}

const fn function(names: Text, signature: Text, summary: Text, lowering: Lowering) -> Function {
    Function { names, signature, summary, lowering }
}

const fn strict(names: Text, signature: Text, summary: Text, body: RowFunction) -> Function {
    function(names, signature, summary, Lowering::Kernel(Body::Strict(body)))
}

const fn lenient(names: Text, signature: Text, summary: Text, body: RowFunction) -> Function {
    function(names, signature, summary, Lowering::Kernel(Body::Lenient(body)))
}

const fn trying(names: Text, signature: Text, body: RowFunction) -> Function {
    function(names, signature, OR_NULL, Lowering::Kernel(Body::Trying(body)))
}

const fn library(names: Text, signature: Text, summary: Text, body: fn() -> Arc<ScalarUDF>) -> Function {
    function(names, signature, summary, Lowering::Kernel(Body::Library(body)))
}

const fn custom(names: Text, signature: Text, summary: Text, lower: Lower) -> Function {
    function(names, signature, summary, Lowering::Custom(lower))
}

const OR_NULL: &str = "Null where the function without `try_` would fail";

pub(crate) fn named(name: &str) -> impl Iterator<Item = &'static Function> + use<> {
    static BY_NAME: LazyLock<HashMap<&str, Vec<&Function>>> = LazyLock::new(|| {
        let mut by_name = HashMap::<_, Vec<_>>::new();
        for function in FAMILIES.iter().flat_map(|(_, functions)| *functions) {
            function.names.split(' ').for_each(|name| by_name.entry(name).or_default().push(function));
        }
        by_name
    });
    BY_NAME.get(name).into_iter().flatten().copied()
}

pub(crate) fn kind_of(name: &str) -> Option<Kind> {
    named(name).next().map(|function| match function.lowering {
        Lowering::Aggregate(_) => Kind::Aggregate,
        Lowering::Form => Kind::Form,
        _ => Kind::Scalar,
    })
}

/// Whether this word and a parenthesis begin a call.
pub(crate) fn is_callable(name: &str) -> bool {
    kind_of(name).is_some() && !["not", "in", "and", "or", "between", "case"].contains(&name)
}

pub(crate) fn unknown(name: &str) -> DataFusionError {
    let remedy = "`tranche functions --dialect spark` lists those that are";
    refusal(name, format!("the function {name} is not supported in the spark dialect"), remedy)
}

pub(crate) fn misplaced(name: &str) -> DataFusionError {
    let remedy = match name.ends_with("window") {
        true => "write it in GROUP BY, and select its start and end",
        false => "select it alone, or write it in a LATERAL VIEW",
    };
    refusal(name, format!("{name} cannot stand here"), remedy)
}

pub(crate) fn misused(name: &str, given: &str) -> DataFusionError {
    let shown = if name == "__array" { "explode" } else { name.trim_start_matches('_') };
    let forms = Vec::from_iter(named(name).map(|function| spelt(shown, function.signature)));
    refusal(shown, format!("{shown} does not take {given}"), format!("write {}", forms.join(", or ")))
}

fn spelt(name: &str, signature: &str) -> String {
    let (parameters, result) = signature.rsplit_once("-> ").unwrap_or_default();
    let gap = if name.starts_with(char::is_alphabetic) { "" } else { " " };
    format!("{name}{gap}({}) -> {result}", parameters.trim())
}

/// A line of the reference.
pub struct Listing {
    pub family: &'static str,
    pub name: &'static str,
    /// It is not an operator.
    pub is_call: bool,
    pub signature: String,
    pub summary: &'static str,
}

pub fn listings() -> impl Iterator<Item = Listing> {
    let functions = FAMILIES.iter().flat_map(|&(family, functions)| functions.iter().map(move |of| (family, of)));
    functions.flat_map(|(family, &Function { names, signature, summary, .. })| {
        let names = names.split(' ').filter(|name| !name.starts_with("__"));
        names.map(move |name| Listing {
            family,
            name,
            is_call: is_callable(name) && name.starts_with(char::is_alphabetic),
            signature: spelt(name, signature),
            summary,
        })
    })
}

/// What a thread has made of the patterns or the zones that it met lately.
struct Cache<T>(RefCell<foldhash::HashMap<String, Rc<T>>>);

impl<T> Cache<T> {
    const MAX_ENTRIES: usize = 256;

    fn new() -> Self {
        Self(RefCell::default())
    }

    fn get(&self, text: &str, make: fn(&str) -> Result<T, Fault>) -> Result<Rc<T>, Fault> {
        let mut entries = self.0.borrow_mut();
        if let Some(made) = entries.get(text) {
            return Ok(made.clone());
        } else if entries.len() >= Self::MAX_ENTRIES {
            entries.clear();
        }
        Ok(entries.entry(text.to_owned()).insert_entry(Rc::new(make(text)?)).get().clone())
    }
}

/// `length`, or 0 if that is negative.
fn within_limit(length: i64) -> Result<usize, Fault> {
    if length > MAX_LENGTH {
        return Err(Fault::Setting(format!("a result of length {length} is past the limit of {MAX_LENGTH}")));
    }
    Ok(length.max(0) as usize)
}
