//! `tranche chaos`: kills and pauses the processes of a local cluster, then audits what its job wrote.
//!
//! Chaos touches only the processes, topics, schema and folder that it made. Faults come one at a time, and the cluster
//! is restored between them, so each gap in the output belongs to one fault.

mod args;
mod audit;
mod cluster;
mod commits;
mod fault;
mod feeder;
mod output;
mod process;
mod report;
mod topics;
mod workload;

use std::path::Path;
use std::time::Instant;

use futures::future::BoxFuture;
use futures::{FutureExt, StreamExt, TryStreamExt};
use rand::SeedableRng;
use rand_chacha::ChaCha8Rng;
use tempfile::TempDir;
use tokio::signal::unix::{Signal, SignalKind, signal};
use tranche_common::store::Location;
use tranche_common::{Error, Result};

pub use self::args::ChaosArgs;
use self::args::{Guarantee, name_of};
use self::audit::Audit;
use self::cluster::{ChaosCluster, JOB_FILE};
use self::fault::InjectedFault;
use self::feeder::Feeder;
use self::output::Output;
use self::report::say;
use self::topics::Topics;

/// Fails unless the output holds each record once and in order.
///
/// The future is boxed so that its code is compiled in this crate, and not in the caller's.
pub fn run(args: ChaosArgs) -> BoxFuture<'static, Result<()>> {
    run_and_clean_up(args).boxed()
}

async fn run_and_clean_up(args: ChaosArgs) -> Result<()> {
    args.validate()?;
    let name = format!("chaos-{:012x}", rand::random::<u64>() >> 16);
    let mut folder = TempDir::with_prefix(format!("tranche-{name}-"))
        .map_err(|error| Error::fatal(format!("cannot create a temporary folder: {error}")).remedy("set TMPDIR"))?;
    let mut topics = Topics::new(&args.bootstrap)?;
    let audit = set_up_and_audit(&args, &name, folder.path(), &mut topics).await;

    if args.keep {
        say(format_args!("kept: all in Kafka and PostgreSQL that is named after {name}"));
    } else if let Err(error) = topics.delete_all(&name).await {
        tracing::warn!(%error, "some topics are left behind");
    }
    let is_expected = |audit: &Audit| {
        audit.is_clean() || (args.guarantee == Guarantee::AtLeastOnce && Audit { doubled: 0, ..*audit }.is_clean())
    };
    let has_evidence = folder.path().join(JOB_FILE).exists() && !audit.as_ref().is_ok_and(is_expected);
    if args.keep || has_evidence {
        folder.disable_cleanup(true);
        say(format_args!("kept: the job file, checkpoint and logs, in {}", folder.path().display()));
    }

    if let Some(checkpoint) = args.checkpoint(&name) {
        if args.keep || has_evidence {
            say(format_args!("kept: the checkpoint, at {checkpoint}"));
        } else if let Err(error) = delete_checkpoint(&checkpoint).await {
            tracing::warn!(%error, "the checkpoint is left behind");
        }
    }

    match audit? {
        audit if audit.is_clean() => Ok(()),
        audit if is_expected(&audit) => Err(Error::fatal(format!("the output is not exact: {audit}"))
            .remedy("at-least-once output repeats records after a fault; the default guarantee does not")),
        audit => Err(Error::fatal(format!("the output is wrong: {audit}"))
            .remedy("this is a bug: please report it, with the seed and the folder that was kept")),
    }
}

async fn delete_checkpoint(url: &str) -> Result<()> {
    let store = Location::parse(url, Path::new("/"))?.open()?;
    let paths = store.list(None).map_ok(|file| file.location).boxed();
    Ok(store.delete_stream(paths).try_for_each(|_| std::future::ready(Ok(()))).await?)
}

async fn set_up_and_audit(args: &ChaosArgs, name: &str, folder: &Path, topics: &mut Topics) -> Result<Audit> {
    let input = format!("{name}-input");
    topics.create(&input, workload::PARTITIONS as i32).await?;
    let mut outputs = Vec::new();
    let audit = async {
        for &sink in &args.sink {
            outputs.push((sink, Output::create(sink, args, name, folder, topics).await?));
        }
        let sinks = outputs.iter().map(|(sink, output)| output.settings(*sink, args)).collect();
        let job = workload::job_file(args, name, &input, sinks);
        std::fs::write(folder.join(JOB_FILE), job).map_err(|error| Error::fatal(error).context(folder.display()))?;
        let variables = Output::variables(args).into_iter().chain(args.job.variables()).collect();
        let mut cluster = ChaosCluster::new(args.executors as usize, folder, variables)?;
        let fed = run_job_under_faults(args, &mut cluster, &input).await;
        cluster.kill_all().await;
        let (fed, mut first_fault) = (fed?, None);
        for (sink, output) in &outputs {
            let audit = Audit::of(args.job, fed, &output.read().await?);
            let place = if outputs.len() > 1 { format!(" in {}", name_of(*sink)) } else { String::new() };
            say(format_args!("{fed} records{place}: {audit}"));
            if let Some(number) = audit.first_lost {
                say(format_args!("the first that is missing is in the row of record {number}"));
            }
            first_fault = first_fault.or(Some(audit).filter(|audit| !audit.is_clean()));
        }
        Ok(first_fault.unwrap_or_default())
    };
    let audit = audit.await;

    for (_, output) in outputs.iter().filter(|_| !args.keep) {
        if let Err(error) = output.delete().await {
            tracing::warn!(%error, "the output is left behind");
        }
    }
    audit
}

/// Returns how many records were fed, once the job has read them all.
async fn run_job_under_faults(args: &ChaosArgs, cluster: &mut ChaosCluster, input: &str) -> Result<u64> {
    let listen = |kind| signal(kind).map_err(|error| Error::fatal(error).context("listening for signals"));
    let mut stop_signals = [listen(SignalKind::interrupt())?, listen(SignalKind::terminate())?];
    let has_arrived = |signal: &mut Signal| signal.recv().now_or_never().is_some();

    let seed = args.seed.unwrap_or_else(|| rand::random::<u32>().into());
    let (job, guarantee) = (name_of(args.job), name_of(args.guarantee));
    let sink = Vec::from_iter(args.sink.iter().copied().map(name_of)).join(" and ");
    say(format_args!(
        "seed {seed}: the {job} job into {sink}, {guarantee}, on 2 drivers and {} executors, with the {} reader",
        args.executors,
        name_of(args.reader)
    ));
    let backlog = args.job.backlog(args.executors);
    let feeder = Feeder::start(&args.bootstrap, input, args.job, args.rate, backlog);
    cluster.start().await?;
    cluster.wait_for_rows(backlog).await?;

    report::heading();
    let (mut rng, mut outcomes, started) = (ChaCha8Rng::seed_from_u64(seed), Vec::new(), Instant::now());
    while started.elapsed() < args.time_limit()
        && args.faults.is_none_or(|limit| outcomes.len() < limit)
        && !stop_signals.iter_mut().any(has_arrived)
    {
        let outcome =
            InjectedFault::draw(&mut rng, args.executors as usize).inject(cluster, args.executor_timeout).await?;
        report::fault(outcomes.len() + 1, &outcome);
        outcomes.push(outcome);
    }
    report::summary(&outcomes);

    let fed = feeder.finish().await?;
    cluster.drain().await?;
    Ok(fed)
}
