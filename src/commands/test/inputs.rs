//! The files of `--input`, in the place of a job's topics, tables and registry.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use tranche_common::job::{Job, JoinedTable, Notation, OnLate, RegistryAnswers, RegistryTape, TableOrigin};
use tranche_common::store::Location;
use tranche_common::{Error, Offset, Partition, Result, text};
use tranche_connectors::sample::{Sample, SampleRecord};

use super::MAX_FILE_BYTES;

pub struct Inputs {
    /// By source.
    files: BTreeMap<String, (PathBuf, Sample)>,
    lines: BTreeMap<(Partition, Offset), usize>,
}

impl Inputs {
    /// Edits `job` to read the files, and to ask no server.
    pub async fn read(given: &[(String, PathBuf)], job: &mut Job) -> Result<Self> {
        let paths = by_name(given, job)?;
        for (name, table) in &mut job.tables {
            match paths.get(name.as_str()) {
                Some(path) => stand_in(table, path)?,
                None if matches!(table.origin, TableOrigin::File(Location::Local(_))) => {}
                None => {
                    return Err(Error::bad_job(format!(
                        "the table {name} is on a server, or its path needs a variable"
                    ))
                    .remedy(format!("add --input {name}=FILE, with its rows as CSV, JSON or Parquet")));
                }
            }
        }
        let (mut files, mut answers) = (BTreeMap::new(), None::<RegistryAnswers>);
        for (name, source) in &mut job.sources {
            let path = paths[name.as_str()];
            let in_file = |error: Error| error.context(path.display());
            let mut sample = Sample::parse(&text::read_up_to(path, MAX_FILE_BYTES)?, source).map_err(in_file)?;
            sample.fit(source, job.registry.as_ref()).await.map_err(in_file)?;
            if let Some(own) = sample.answers.take() {
                answers.get_or_insert_default().extend(own);
            }
            // So that a late row carries its record, and can be reported by its line.
            source.on_late = OnLate::DeadLetter;
            files.insert(name.clone(), (path.to_owned(), sample));
        }
        job.registry = job.registry.take().zip(answers).map(|(mut registry, answers)| {
            registry.tape = Some(RegistryTape::playing(answers));
            registry
        });
        let records = files.values().flat_map(|(_, sample)| &sample.records);
        let lines = records.map(|record| ((record.partition.clone(), record.offset), record.line)).collect();
        Ok(Self { files, lines })
    }

    pub fn records(&self, source: &str) -> &[SampleRecord] {
        &self.files[source].1.records
    }

    pub fn name_record(&self, partition: &Partition, offset: Offset) -> String {
        format!("{} line {}", self.files[&*partition.source].0.display(), self.lines[&(partition.clone(), offset)])
    }

    pub fn warnings(&self) -> impl Iterator<Item = String> {
        let files = self.files.values();
        files.flat_map(|(path, sample)| sample.warnings.iter().map(move |text| format!("{}: {text}", path.display())))
    }
}

/// Has every source.
fn by_name<'a>(given: &'a [(String, PathBuf)], job: &Job) -> Result<BTreeMap<&'a str, &'a Path>> {
    let known = Vec::from_iter(job.sources.keys().chain(job.tables.keys()).map(String::as_str));
    let mut paths = BTreeMap::new();
    for (name, path) in given {
        if !known.contains(&name.as_str()) {
            return Err(Error::bad_job(format!("the job has no source or table {name}"))
                .remedy(format!("give --input one of these names: {}", known.join(", "))));
        }
        if paths.insert(name.as_str(), path.as_path()).is_some() {
            return Err(Error::bad_job(format!("--input names {name} twice")).remedy("put its records in one file"));
        }
    }
    let lacking = Vec::from_iter(job.sources.keys().map(String::as_str).filter(|name| !paths.contains_key(name)));
    if !lacking.is_empty() {
        let flags = Vec::from_iter(lacking.iter().map(|name| format!("--input {name}=FILE"))).join(" ");
        return Err(Error::bad_job(format!("no file has the records of {}", lacking.join(", ")))
            .remedy(format!("add {flags}; an empty file will do")));
    }
    Ok(paths)
}

fn stand_in(table: &mut JoinedTable, path: &Path) -> Result<()> {
    // What the job says of its own CSV file would be refused for any other format.
    let ending = path.extension().unwrap_or_default().to_ascii_lowercase();
    if ["json", "jsonl", "ndjson", "parquet"].iter().any(|other| ending == *other) {
        table.notation = Notation::default();
    }
    table.origin = TableOrigin::File(Location::Local(std::path::absolute(path).map_err(Error::bad_job)?));
    Ok(())
}
