//! The parts of a job that its checkpoint depends on.

use std::collections::BTreeMap;

use tranche_common::job::{BatchSettings, OutputPins, sql_of};
use tranche_common::{BatchPlan, Content, LaneKey, OutputId, QueryShape, SinkKind, StageId, WriterId};

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Definition {
    pub sql: String,
    pub shape: QueryShape,
    pub pinned_schemas: BTreeMap<String, String>,
    /// 0.1.0 did not journal them.
    pub settings: Option<BatchSettings>,
    /// Only the outputs that the job gives a sink.
    pub outputs: BTreeMap<OutputId, SinkIdentity>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct SinkIdentity {
    pub kind: SinkKind,
    /// A hash of where the sink keeps its markers or files. While the digest stays the same, they are expected to be
    /// there.
    pub digest: u64,
}

/// In the order of weight.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Likeness {
    is_same_place: bool,
    fits: bool,
    has_sql: bool,
    has_sink: bool,
}

impl Definition {
    pub fn sink(&self, output: OutputId) -> Option<SinkIdentity> {
        self.outputs.get(&output).copied()
    }

    /// The output's section in this version of the job.
    pub fn name_of(&self, output: OutputId) -> OutputId {
        OutputPins(&self.pinned_schemas).name_of(output)
    }

    pub(super) fn sql_of(&self, output: OutputId) -> &str {
        sql_of(&self.sql, self.name_of(output))
    }

    /// As [`tranche_common::Topology::markers_finish`].
    pub fn markers_finish(&self, stage: StageId) -> bool {
        self.shape.topology.markers_finish(stage, |output| Some(self.sink(output)?.kind))
    }

    /// How much `output` is like that of `earlier`. Absent if it cannot go on as that one.
    pub(crate) fn likeness(&self, earlier: &Self, output: OutputId) -> Option<Likeness> {
        let (was, now) = (earlier.shape.part(output)?.shape, self.shape.part(output)?.shape);
        let (has_sink, fits) = (self.sink(output) == earlier.sink(output), now.state_differences(&was).is_empty());
        // Two sinks that keep no trace look alike by chance.
        let is_same_place = has_sink && matches!(self.sink(output)?.kind, SinkKind::Transactional | SinkKind::Staged);
        let name = earlier.name_of(output);
        let has_sql = self.sql_of(output) == earlier.sql_of(output);
        // State fits whatever the filters are, so it says little of a named output, which may simply be gone.
        let has_state = fits && (has_sink || was.is_stateful()) && (has_sql || name == OutputId::Sink);
        (is_same_place || has_state).then_some(Likeness { is_same_place, fits, has_sql, has_sink })
    }

    pub(crate) fn has_sink_of_kind(&self, output: OutputId, kind: SinkKind) -> bool {
        self.sink(output).is_some_and(|sink| sink.kind == kind)
    }

    /// Whether some output of this content has a sink of this kind.
    pub(crate) fn sends(&self, content: Content, kind: SinkKind) -> bool {
        self.shape.topology.outputs().any(|(id, output)| output.content == content && self.has_sink_of_kind(id, kind))
    }

    /// The writers of an output that the lanes of `plan` may use.
    pub(crate) fn writers(&self, plan: &BatchPlan, output: OutputId) -> impl Iterator<Item = (WriterId, LaneKey)> {
        let output = self.shape.topology.output(output);
        plan.lanes().filter_map(|(key, _)| Some((output.writer(key)?, key)))
    }

    /// Whether nothing that a batch depends on has been edited since `planned`, as far as that shows.
    pub fn is_unedited_since(&self, planned: &Self) -> bool {
        (&self.sql, &self.pinned_schemas) == (&planned.sql, &planned.pinned_schemas)
            && (planned.settings.is_none() || self.settings == planned.settings)
    }

    /// Whether `plan`, which was made under `planned`, runs under this job just as it would have.
    pub(crate) fn can_run(&self, plan: &BatchPlan, planned: &Self) -> bool {
        // Without settings, only the fingerprint shows that a table has the columns that were stored.
        let knows_tables =
            planned.settings.is_some() || plan.tables.is_empty() || self.shape.fingerprint == planned.shape.fingerprint;
        self.is_unedited_since(planned) && knows_tables && self.can_finish(plan, planned)
    }

    /// Whether this job, edited or not, can run the lanes that `plan` has left, and neither drop nor repeat a row.
    pub(crate) fn can_finish(&self, plan: &BatchPlan, planned: &Self) -> bool {
        let (is_same_sql, none) = (self.sql == planned.sql, BTreeMap::new());
        let tables = self.settings.as_ref().map_or(&none, |settings| &settings.tables);
        let has_same_tables = match &planned.settings {
            Some(settings) => *tables == settings.tables,
            None if is_same_sql => self.pinned_schemas == planned.pinned_schemas,
            None => plan.tables.is_empty() && tables.is_empty(),
        };
        has_same_tables && self.shape.routes_like(&planned.shape, is_same_sql)
    }
}
