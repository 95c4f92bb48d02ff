//! `tranche functions`.

use std::fmt::Write;

use tranche_common::job::Dialect;
use tranche_common::{Error, Result};
use tranche_runtime::{ListedFunction, list_functions};

use crate::process::output;

#[derive(clap::Args)]
#[command(after_help = "Example:\n  tranche functions regexp --dialect spark")]
pub struct Args {
    /// List only those with this in their name, family or summary
    word: Option<String>,
    /// Those of a job with this `dialect`
    #[arg(long, value_parser = ["datafusion", "spark"], default_value = "datafusion")]
    dialect: String,
    /// Print the reference page, which has both dialects
    #[arg(long, conflicts_with = "word")]
    markdown: bool,
}

pub fn execute(args: Args) -> Result<()> {
    if args.markdown {
        return output::print(page().trim_end());
    }
    let mut functions = list_functions(if args.dialect == "spark" { Dialect::Spark } else { Dialect::DataFusion });
    let word = args.word.unwrap_or_default().to_lowercase();
    functions.retain(|of| [&*of.name, of.family, of.summary].iter().any(|text| text.to_lowercase().contains(&word)));
    if functions.is_empty() {
        return Err(Error::bad_job(format!("no function of the {} dialect has to do with {word}", args.dialect))
            .remedy("try a shorter word, or the other --dialect"));
    }
    functions.sort_by_key(|of| (of.name != word, of.name.clone()));
    let entry = |of: &ListedFunction| format!("{}\n    {}", of.signature, of.summary).trim_end().to_owned();
    output::print(Vec::from_iter(functions.iter().map(entry)).join("\n"))
}

const INTRODUCTION: &str = "\
# Functions

`tranche functions --markdown` writes this page, and `tranche functions WORD` searches it.

A parameter with `?` may be left out, and one with `...` repeats. `N` is any number, `I` any integer, `S` a STRING or a
BINARY, and another letter any type. A function gives null for a null argument, unless its purpose says otherwise.

These are the functions of the [spark dialect](spark-dialect.md). The default dialect has them too, with Spark's meaning,
except for the operators and those marked †, where the name is [DataFusion's](#datafusions). It refuses
`convert_timezone`: write `time AT TIME ZONE 'Europe/Berlin'`.
";

fn page() -> String {
    let (mut page, default) = (INTRODUCTION.to_owned(), list_functions(Dialect::DataFusion));
    let (datafusions, sparks) =
        (Vec::from_iter(default.iter().filter(|of| of.summary.is_empty())), list_functions(Dialect::Spark));
    for family in
        sparks.chunk_by(|one, other| one.family == other.family).filter(|family| !family[0].summary.is_empty())
    {
        let _ = write!(page, "\n## {}\n\n| function | gives |\n|---|---|\n", family[0].family);
        for ListedFunction { name, signature, summary, .. } in family {
            let mark = if datafusions.iter().any(|of| of.name == *name) { " †" } else { "" };
            let _ = writeln!(page, "| `{}`{mark} | {} |", signature.replace('|', "\\|"), summary.replace('|', "\\|"));
        }
    }
    let shared = Vec::from_iter(sparks.iter().filter(|of| of.summary.is_empty()).map(|of| format!("`{}`", of.name)));
    let manual = "https://datafusion.apache.org/user-guide/sql/";
    let _ = write!(
        page,
        "\n## DataFusion's\n\n[Its manual]({manual}) describes them. The spark dialect has only\n{}.\n\n",
        shared.join(", ")
    );
    for names in datafusions.chunk_by(|one, other| one.name[..1] == other.name[..1]) {
        let _ = writeln!(page, "- {}", Vec::from_iter(names.iter().map(|of| format!("`{}`", of.name))).join(", "));
    }
    page
}
