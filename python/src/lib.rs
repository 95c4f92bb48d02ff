//! `tranche._engine`. It calls a user's code only through the adapters in `tranche/_loading.py`.

mod function;
mod lane_sink;
mod transactional_sink;

use std::path::{Path, PathBuf};
use std::sync::Arc;

use arrow_pyarrow::{PyArrowType, Table};
use pyo3::prelude::*;
use pyo3::types::PyBytes;
use tranche::arrow::array::RecordBatch;
use tranche::arrow::datatypes::{Schema, SchemaRef};
use tranche::{Engine, Error, Result};
use tranche_connectors::sink::custom;
use tranche_runtime::{Definitions, Interpreter};

#[global_allocator]
static ALLOCATOR: tranche::Allocator = tranche::Allocator;

/// Its name, whether it is transactional, and its adapter.
type DeclaredSink = (String, bool, Py<PyAny>);

struct ThisInterpreter {
    command: Vec<String>,
}

impl Interpreter for ThisInterpreter {
    fn command(&self) -> &[String] {
        &self.command
    }

    fn load(&self, path: &Path, source: &[u8]) -> Result<Definitions> {
        Python::attach(|py| {
            let mistake = |error| match is_raised(py, &error, "Outage") {
                true => failure(py, &error, "file"),
                false => Error::bad_job(format!("{} does not load: {}", path.display(), described(py, &error))),
            };
            let load =
                || py.import("tranche._loading")?.call_method1("load", (path, PyBytes::new(py, source)))?.extract();
            let (functions, sinks): (Vec<function::Declared>, Vec<DeclaredSink>) = load().map_err(mistake)?;
            let sink = |(name, is_transactional, adapter): DeclaredSink| {
                let (key, adapter) =
                    (custom::python_name(&name), Adapter { object: Arc::new(adapter), sink: name.into() });
                (key, if is_transactional { transactional_sink::factory(adapter) } else { lane_sink::factory(adapter) })
            };
            let functions = functions.into_iter().map(function::Declared::into_udf).collect::<Result<_>>()?;
            Ok(Definitions { functions, sinks: sinks.into_iter().map(sink).collect() })
        })
    }
}

/// An object that stands for a user's sink, or for one of its writers.
#[derive(Clone)]
struct Adapter {
    object: Arc<Py<PyAny>>,
    sink: Arc<str>,
}

impl Adapter {
    /// Waits for the GIL on a thread that carries no heartbeats.
    async fn call<T: Send + 'static>(
        &self,
        call: impl FnOnce(&Bound<PyAny>) -> PyResult<T> + Send + 'static,
    ) -> Result<T> {
        let Self { object, sink } = self.clone();
        let call = move || {
            Python::attach(|py| call(object.bind(py)).map_err(|error| failure(py, &error, &format!("sink {sink}"))))
        };
        tokio::task::spawn_blocking(call).await.map_err(Error::bug)?
    }
}

/// An exception with its traceback.
fn described(py: Python, error: &PyErr) -> String {
    let describe =
        || py.import("tranche._loading")?.call_method1("described", (error.clone_ref(py).into_value(py),))?.extract();
    describe().unwrap_or_else(|_: PyErr| error.to_string())
}

fn is_raised(py: Python, error: &PyErr, class: &str) -> bool {
    py.import("tranche").and_then(|module| module.getattr(class)).is_ok_and(|class| error.is_instance(py, &class))
}

/// Any exception but the two that say otherwise spends an attempt.
fn failure(py: Python, error: &PyErr, subject: &str) -> Error {
    match () {
        () if is_raised(py, error, "Outage") => {
            Error::outage(format!("the Python {subject} waits: {}", error.value(py)))
        }
        () if is_raised(py, error, "Fenced") => {
            Error::fenced(format!("the Python {subject} is shut out: {}", error.value(py)))
        }
        () => Error::retry(format!("the Python {subject} raised {}", described(py, error))),
    }
}

fn table(rows: Vec<RecordBatch>, schema: &SchemaRef) -> PyResult<PyArrowType<Table>> {
    let schema = rows.first().map_or(schema.clone(), RecordBatch::schema);
    let table =
        Table::try_new(rows, schema).map_err(|error| pyo3::exceptions::PyValueError::new_err(error.to_string()))?;
    Ok(PyArrowType(table))
}

fn schema(schema: &SchemaRef) -> PyArrowType<Schema> {
    PyArrowType(Schema::clone(schema))
}

/// Runs the `tranche` command, and gives its exit status. `command` starts another process of it.
#[pyfunction]
fn main(py: Python, words: Vec<PathBuf>, command: Vec<String>) -> u8 {
    let engine = Engine::new().with_python(Arc::new(ThisInterpreter { command }));
    py.detach(|| engine.run_command(words.into_iter().map(Into::into).collect()))
}

/// Runs `tranche test` with these words after it, and gives the rows of each output.
#[pyfunction]
fn test(py: Python, words: Vec<PathBuf>) -> PyResult<Vec<(String, PyArrowType<Table>)>> {
    let engine = Engine::new().with_python(Arc::new(ThisInterpreter { command: Vec::new() }));
    match py.detach(|| engine.rehearse(words.into_iter().map(Into::into).collect())) {
        Ok(outputs) => outputs.into_iter().map(|(name, schema, rows)| Ok((name, table(rows, &schema)?))).collect(),
        Err(error) => {
            let raised =
                py.import("tranche")?.call_method1("JobError", (error.to_string(), error.kind.exit_status()))?;
            Err(PyErr::from_value(raised))
        }
    }
}

#[pymodule]
fn _engine(module: &Bound<PyModule>) -> PyResult<()> {
    module.add_function(wrap_pyfunction!(main, module)?)?;
    module.add_function(wrap_pyfunction!(test, module)?)
}
