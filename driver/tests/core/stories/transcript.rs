//! Commands in a line each.

use tranche_common::{LaneAttempt, LaneInput, LaneOrder, OutputId, ShardSet, Timestamp};
use tranche_driver::core::{Checkpoint, Command, SinkRequest};

use crate::support::START;

/// Polls and waits are left out: they are many, and the plans show what came of them.
pub fn describe(command: &Command) -> Option<String> {
    Some(match command {
        Command::PollOffsets { .. } | Command::WaitForData(_) => return None,
        Command::Append(entry) => format!("journal: {}", checkpoint(entry)),
        Command::Sink(output, request) => format!("{}: {}", output, sink_request(request)),
        Command::Order(executor, lane) => format!("to {executor}: {}", order(lane)),
        Command::Release(executor, batch) => format!("to {executor}: release batch {batch}"),
        Command::Cancel(executor, id) => format!("to {executor}: cancel {}", name(*id)),
        Command::EndShuffle(executor, end) => {
            format!("to {executor}: {} has all its rows, from {} lanes", name(end.receiver), end.senders)
        }
        Command::Compact(executor, merge) => {
            format!("to {executor}: merge {} files into {}", merge.inputs.len(), merge.output_path)
        }
        Command::MergeFiles(executor, merge) => format!("to {executor}: merge {} staged files", merge.inputs.len()),
        Command::Dismiss { executor, reason } => format!("dismiss {executor}: {reason}"),
        Command::AssignCurrentSql => "assign the current SQL".to_owned(),
        Command::LoadTable { name, path } => format!("load table {name} into {path}"),
        Command::ListFiles => "list files".to_owned(),
        Command::DeleteFiles(paths) if paths.len() > 3 => format!("delete {} files", paths.len()),
        Command::DeleteFiles(paths) => format!("delete {}", paths.join(", ")),
        Command::Committed(record) => {
            let task = |task: &tranche_driver::core::TaskProgress| {
                format!("p{} on {} ({:?}, {} attempts)", task.partition, task.executor, task.locality, task.attempts)
            };
            let tasks = list(record.tasks.iter().map(task));
            format!("progress: batch {}, {} rows, lag {}; {tasks}", record.batch, record.input_rows, record.lag)
        }
        Command::Stop(Ok(())) => "stop".to_owned(),
        Command::Stop(Err(error)) => format!("stop with status {}: {error}", error.kind.exit_status()),
    })
}

/// `stage.lane#attempt`.
pub fn name(id: LaneAttempt) -> String {
    format!("{}.{}#{}", id.stage, id.lane, id.attempt)
}

fn checkpoint(entry: &Checkpoint) -> String {
    let position = |position: &tranche_driver::core::Position| {
        let ahead = position.committed_pieces.iter().map(|(from, until)| format!("+[{from},{until})"));
        format!("{}{}", position.next, ahead.collect::<String>())
    };
    let mut parts = vec![format!("batch {} at ({})", entry.batch, list(entry.positions.iter().map(position)))];
    parts.extend(entry.losses.iter().map(|loss| format!("{:?} [{},{})", loss.cause, loss.from, loss.until)));
    let state_files: usize = entry.state.iter().map(|state| state.manifest.files.len()).sum();
    parts.extend((state_files > 0).then(|| format!("{state_files} state files")));
    parts.extend(entry.output(OutputId::Sink).to_publish.iter().map(|file| format!("publish {}", file.staged_path)));
    parts.extend(entry.is_drained.then(|| "drained".to_owned()));
    if let Some(pending) = &entry.pending {
        parts.push(format!("{} {}", if pending.is_settling { "settling" } else { "plan" }, pending.plan.batch));
        parts.extend(pending.plan.clock.watermark.map(|watermark| format!("watermark {}", time(watermark))));
        parts.extend(pending.finished.iter().map(|(key, _)| format!("lane {} is finished", key.lane)));
    }
    parts.join(", ")
}

fn order(order: &LaneOrder) -> String {
    let input = match &order.input {
        LaneInput::Tasks(tasks) => {
            list(tasks.iter().map(|task| format!("p{}[{},{})", task.partition.index, task.from, task.until)))
        }
        LaneInput::Shards(set) => format!("shards {} with {} files", shards(set), order.state.files.len()),
    };
    let mut parts = vec![format!("batch {} lane {}, lease {}, {input}", order.id.batch, name(order.id), order.lease)];
    parts.extend(order.destinations.iter().map(|to| format!("feed {}#{} at {}", to.lane, to.attempt, to.address)));
    parts.extend(order.is_early.then(|| "early".to_owned()));
    parts.extend(order.tables.values().cloned());
    let ahead = order.committed_ahead.get(&OutputId::DeadLetter).cloned().unwrap_or_default();
    for (partition, offsets) in &ahead.rejections.records {
        parts.extend(
            offsets.bad.runs().map(|(from, until)| format!("p{}[{from},{until}) has letters", partition.index)),
        );
    }
    parts.extend(ahead.rejections.rows.iter().map(|row| format!("row {row} has a letter")));
    parts.extend(ahead.tasks.iter().map(|task| format!("no dead letters for task {task}")));
    parts.extend(ahead.is_whole_lane.then(|| "no dead letters".to_owned()));
    parts.join(", ")
}

fn sink_request(request: &SinkRequest) -> String {
    let numbers = |writers: &[tranche_common::WriterId]| list(writers.iter().map(ToString::to_string));
    match request {
        SinkRequest::Open { writers, fence } => format!("prepare {writers} writers, fence ({})", numbers(fence)),
        SinkRequest::Void { writers, marker } => format!("void batch {} of ({})", marker.batch, numbers(writers)),
        SinkRequest::Publish { batch, files } => format!("publish {} files of batch {batch}", files.len()),
        SinkRequest::Sweep(sweep) => format!("sweep to epoch {} and batch {}", sweep.epoch, sweep.ended),
        SinkRequest::Delete(paths) => format!("delete {} merged files", paths.len()),
    }
}

fn shards(set: &ShardSet) -> String {
    set.iter().map(|shard| shard.0.to_string()).collect()
}

fn time(time: Timestamp) -> String {
    if time == Timestamp::MAX { "max".to_owned() } else { format!("{:?}", time.since(START)) }
}

fn list(items: impl Iterator<Item = String>) -> String {
    items.collect::<Vec<_>>().join(" ")
}
