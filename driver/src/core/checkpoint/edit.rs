//! Whether an edited job may go on from its checkpoint, and what becomes of the state and the outputs if it does.

use tranche_common::{BatchId, Content, Error, OutputId, QueryShape, Result, SinkKind, StateEdit};

use super::{Checkpoint, Definition};

pub(crate) const NEVER_TAKEN_BACK: &str =
    "The rows that the sink holds will never be taken back, since their state is dropped: empty the sink.";

pub(crate) struct JobEdit<'a> {
    checkpoint: &'a Checkpoint,
    earlier: &'a Definition,
    wanted: &'a Definition,
}

impl<'a> JobEdit<'a> {
    pub(super) fn new(checkpoint: &'a Checkpoint, wanted: &'a Definition) -> Self {
        Self { checkpoint, earlier: &checkpoint.definition, wanted }
    }

    /// `accepts_edit` if the user has said what to do with state that does not fit.
    pub fn check(&self, accepts_edit: bool) -> Result<()> {
        let Checkpoint { batch, pending, state, .. } = self.checkpoint;
        let is_stateful = self.earlier.shape.is_stateful();
        let has_begun = *batch > BatchId(0) || (pending.is_some() && is_stateful);
        let was_reset = is_stateful && state.is_empty() && pending.is_none();
        if !accepts_edit && has_begun && !was_reset {
            self.check_state()?;
        }
        if has_begun && !was_reset {
            self.check_names()?;
        }
        self.check_sinks(accepts_edit)
    }

    /// Absent if each stage goes on with the state of its number.
    pub fn state(&self) -> Option<StateEdit> {
        let (stored, wanted) = (&self.earlier.shape, &self.wanted.shape);
        let edit = StateEdit::between(stored, wanted);
        let stateful_stages = |shape: &QueryShape| shape.stages.iter().filter(|stage| stage.state.is_some()).count();
        let stays = edit.kept.iter().filter(|kept| kept.from == kept.to).count() == stateful_stages(wanted);
        (!stays || !wanted.state_differences(stored).is_empty()).then_some(edit)
    }

    /// Whether all state, and the watermark, are forgotten.
    pub fn starts_empty(&self, reset_state: bool) -> bool {
        self.state().is_some_and(|edit| edit.kept.is_empty() || (reset_state && !self.edited_parts().is_empty()))
    }

    /// What the user should know before the job goes on, in sentences.
    pub fn warnings(&self, reset_state: bool) -> Vec<String> {
        let mut warnings = Vec::from_iter(self.loss(reset_state).map(str::to_owned));
        if self.checkpoint.batch > BatchId(0) {
            let added = lacking(self.wanted, self.earlier).map(|name| {
                format!("The {name} is new: it starts with no state, and gets only the records from here on.")
            });
            let removed =
                lacking(self.earlier, self.wanted).map(|name| format!("The {name} is gone, and so is its state."));
            warnings.extend(added.chain(removed).chain(self.rows_given_up()));
        }
        warnings
    }

    /// A sentence for each output that is removed while its rows wait.
    pub fn rows_given_up(&self) -> Vec<String> {
        let is_removed = |output| self.wanted.sink(output).is_none();
        let given_up =
            self.checkpoint.outputs.iter().filter(|&(&output, of)| is_removed(output) && of.rows_of_periods() > 0);
        let given_up = given_up.map(|(&output, record)| {
            format!(
                "{} rows that wait for the {} are given up.",
                record.rows_of_periods(),
                self.earlier.name_of(output)
            )
        });
        given_up.collect()
    }

    /// The outputs whose own state no longer fits as it is, each with its query as it was and as it is.
    fn edited_parts(&self) -> Vec<(OutputId, QueryShape, QueryShape)> {
        let parts = self.wanted.shape.parts_beside(&self.earlier.shape).into_iter();
        let parts = parts.map(|(output, was, now)| (output, was.shape, now.shape));
        parts.filter(|(_, was, now)| !now.state_differences(was).is_empty()).collect()
    }

    fn check_state(&self) -> Result<()> {
        const AFRESH: &str = "empty the sink, and compute the result afresh after `tranche seek JOB.toml --to earliest \
                              --reset-state --yes`";
        let (stored, wanted) = (&self.earlier.shape, &self.wanted.shape);
        // The state of a changelog goes with the rows that its sink holds.
        for (output, was, now) in wanted.parts_beside(stored) {
            let (was, now, name) = (was.shape, now.shape, self.wanted.name_of(output));
            let error = if !was.takes_rows_back() && !now.takes_rows_back() {
                continue;
            } else if !now.state_differences(&was).is_empty() {
                Error::bad_job(
                    "the query, its sources or the sink's `key` have changed, so the rows that were written could not be taken back",
                )
                .remedy(format!("restore the job, or see docs/upgrading.md if only the binary is new; or {AFRESH}"))
            } else if self.earlier.sink(output) != self.wanted.sink(output) {
                Error::bad_job("the sink has changed, and would get only the changes from here on")
                    .remedy(format!("pass --keep-state if it holds all that the earlier one got; or {AFRESH}"))
            } else {
                continue;
            };
            return Err(name.blame(error));
        }

        let Some(edit) = self.state() else { return Ok(()) };
        // A `[sink]` is not dropped as an output is: it was meant to go on as one of them.
        let lost_sink = stored
            .part(OutputId::Sink)
            .filter(|was| was.shape.is_stateful() && !wanted.topology.has_output(OutputId::Sink));
        let lost_sink = lost_sink.filter(|_| self.earlier.name_of(OutputId::Sink) == OutputId::Sink);
        if edit.only_drops_aggregates() && lost_sink.is_none() {
            return Ok(());
        }
        let differences = self.edited_parts().into_iter().map(|(output, was, now)| {
            self.wanted.name_of(output).blame(Error::bad_job(now.state_differences(&was).join("; "))).message
        });
        let lost_sink = lost_sink.map(|_| "no output has the sink or the state that [sink] had".to_owned());
        let keep = match edit.kept.is_empty() {
            true => String::new(),
            false => {
                format!(
                    "or pass --keep-state to go on with the state that still fits ({}); ",
                    edit.describe().join(" ")
                )
            }
        };
        let mut differences = Vec::from_iter(differences.chain(lost_sink));
        differences
            .extend(differences.is_empty().then(|| "outputs with state of their own have become alike".to_owned()));
        Err(Error::bad_job(format!("the query does not fit the state in the checkpoint: {}", differences.join("; ")))
            .remedy(format!(
                "restore the query; {keep}or pass --reset-state to go on from the same offsets with no state, whereupon \
                 totals start from nothing and overwrite the old ones in a sink with a `key`; or count all input again \
                 after `tranche seek JOB.toml --to earliest --reset-state --yes`",
            )))
    }

    /// State goes by name, so an output must not take over the name of another.
    fn check_names(&self) -> Result<()> {
        let Self { earlier, wanted, .. } = *self;
        let has_moved = |output: &OutputId| earlier.sink(*output) != wanted.sink(*output);
        let moved = Vec::from_iter(earlier.shape.topology.results().map(|(output, _)| output).filter(has_moved));
        for &output in
            moved.iter().filter(|&&output| wanted.shape.part(output).is_some_and(|of| of.shape.is_stateful()))
        {
            let was = |&other: &OutputId| {
                let has_its_sql =
                    wanted.sql_of(output) == earlier.sql_of(other) && wanted.sql_of(output) != earlier.sql_of(output);
                other != output && (has_its_sql || wanted.sink(output) == earlier.sink(other))
            };
            if let Some(other) = moved.iter().copied().find(was) {
                let (name, other) = (wanted.name_of(output), earlier.name_of(other));
                return Err(Error::bad_job(format!(
                    "the {name} now has the SQL or the sink that the {other} had, but would go on with its own state"
                ))
                .remedy(
                    "give it a name that no output has had; or remove the one that had its name, and run the job first",
                ));
            }
        }
        Ok(())
    }

    /// A sink that is replaced must hold nothing unfinished. An output that is removed may lack its last batch.
    fn check_sinks(&self, accepts_edit: bool) -> Result<()> {
        let Self { checkpoint, earlier, wanted } = *self;
        for (&output, sink) in earlier.outputs.iter().filter(|&(&output, &sink)| Some(sink) != wanted.sink(output)) {
            let (name, record) = (earlier.name_of(output), checkpoint.output(output));
            if matches!(name, OutputId::Named(_)) && wanted.sink(output).is_none() {
                let rows = record.rows_of_periods();
                if rows == 0 || accepts_edit {
                    continue;
                }
                return Err(Error::bad_job(format!("the {name} is gone, but {rows} of its rows wait to be published"))
                    .remedy(
                        "restore it, and let the job stop cleanly once; or pass --keep-state to give those rows up",
                    ));
            }
            // The markers of results also name the staged dead letters of their lanes.
            let has_markers = sink.kind == SinkKind::Transactional
                || (output == OutputId::DeadLetter && earlier.sends(Content::Results, SinkKind::Transactional));
            let unfinished = match &checkpoint.pending {
                Some(pending) if has_markers => pending.plan.batch,
                _ if !record.to_publish.is_empty() || !record.waiting.is_empty() => checkpoint.batch,
                _ => continue,
            };
            return Err(Error::bad_job(format!(
                "the {name} has changed, but batch {unfinished} is unfinished in the earlier one"
            ))
            .remedy(
                "restore the earlier one, and either run the job until it stops cleanly or settle the batch with \
                 `tranche seek JOB.toml --to available --yes`; then change it",
            ));
        }
        Ok(())
    }

    /// What an output that stays would never write.
    fn loss(&self, reset_state: bool) -> Option<&'static str> {
        if self.checkpoint.state.iter().all(|state| state.manifest.files.is_empty()) {
            return None;
        }
        let is_reset = reset_state && self.starts_empty(true);
        self.wanted.shape.parts_beside(&self.earlier.shape).into_iter().find_map(|(_, was, now)| {
            let (was, now) = (was.shape, now.shape);
            let drops_windows = || StateEdit::between(&was, &now).dropped.iter().any(|of| of.window.is_some());
            if was.takes_rows_back() && (is_reset || !now.state_differences(&was).is_empty()) {
                Some(NEVER_TAKEN_BACK)
            } else if !was.waits_for_watermark {
                None
            } else if is_reset || drops_windows() {
                Some("Rows and windows that wait for the watermark in state that is dropped are never written.")
            } else {
                (!now.waits_for_watermark).then_some(
                    "A window that is open as `mode` changes to update is written only for the keys that get another row.",
                )
            }
        })
    }
}

/// The names of the outputs of `job` that `other` lacks.
fn lacking<'a>(job: &'a Definition, other: &'a Definition) -> impl Iterator<Item = OutputId> + 'a {
    let outputs = job.shape.topology.results().map(|(output, _)| output);
    outputs.filter(|&output| !other.shape.topology.has_output(output)).map(|output| job.name_of(output))
}
