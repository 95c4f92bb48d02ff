//! A plan in words, for `tranche check` and the page.

use std::collections::BTreeSet;
use std::fmt::Write;

use tranche_common::{OutputId, QueryOutline, StageId};

use super::stages::{Route, RouteEnd, Spread, Stage, StageReceiver, Stages};
use crate::input::{OutputInput, QueryInput};
use crate::sql::flow::flowing_leaves;
use crate::sql::leaf::LeafInput;

pub(super) fn outline(outputs: &[OutputInput], stages: &Stages) -> QueryOutline {
    let mut drawing = Drawing { input: &outputs[0].input, stages, text: String::new(), drawn: BTreeSet::new() };
    for output in outputs {
        let _ = writeln!(drawing.text, "{}", output.name);
        drawing.draw_senders(&|route| route.output() == Some(output.id), "");
    }
    QueryOutline {
        graph: drawing.text,
        retention: stages.iter().map(|stage| Some(stage.stateful_operator()?.retention())).collect(),
        holds_rows: stages.iter().filter_map(Stage::stateful_operator).any(|operator| operator.holds_rows()),
    }
}

/// A line for each stage, and one more for its state.
pub(super) fn describe(outputs: &[OutputInput], stages: &Stages) -> String {
    let mut text = String::new();
    for stage in stages.iter() {
        let receives = match &stage.receiver {
            StageReceiver::Operator(operator) if operator.keeps_state() => {
                format!("{}, with state", operator.describe())
            }
            StageReceiver::Operator(operator) => operator.describe(),
            other => name_of(other),
        };
        let sends = |route: &Route| match &route.end {
            RouteEnd::Shuffle(edge) if stages.topology().is_chain() => shuffle_into(&edge.receiver).to_owned(),
            RouteEnd::Shuffle(edge) => format!("{} to stage {}", shuffle_into(&edge.receiver), edge.stage),
            RouteEnd::Output(id) => match outputs.iter().find(|output| output.id == *id) {
                Some(OutputInput { name: name @ OutputId::Named(_), .. }) => format!("write the {name}"),
                _ => "write the output".to_owned(),
            },
        };
        let mut sends: Vec<String> = stage.routes.iter().map(sends).collect();
        sends.dedup();
        let _ = writeln!(text, "stage {}: {receives}; {}", stage.id, sends.join("; "));
        if let Some(operator) = stage.stateful_operator() {
            let _ = writeln!(text, "  keeps {}", operator.retention());
        }
    }
    text
}

fn name_of(receiver: &StageReceiver) -> String {
    match receiver {
        StageReceiver::Kafka => "read ranges".to_owned(),
        StageReceiver::Operator(operator) => operator.signature().operator,
        StageReceiver::Gathered { .. } => "run the rest of the query in one lane".to_owned(),
        StageReceiver::InOrder { spread: Spread::ByKafkaKey, .. } => "put each key's rows in order".to_owned(),
        StageReceiver::InOrder { .. } => "unite the branches".to_owned(),
    }
}

fn shuffle_into(receiver: &StageReceiver) -> &'static str {
    match receiver {
        StageReceiver::Operator(operator) => operator.describe_shuffle(),
        StageReceiver::InOrder { spread: Spread::ByKafkaKey, .. } => "shuffle by Kafka key",
        StageReceiver::InOrder { .. } => "shuffle",
        StageReceiver::Kafka | StageReceiver::Gathered { .. } => "gather",
    }
}

/// A tree from each output down to the sources.
struct Drawing<'a> {
    input: &'a QueryInput,
    stages: &'a Stages,
    text: String,
    drawn: BTreeSet<StageId>,
}

impl Drawing<'_> {
    fn draw_senders(&mut self, leads_here: &dyn Fn(&Route) -> bool, indent: &str) {
        let routes = self.stages.iter().flat_map(|stage| &stage.routes).filter(|route| leads_here(route));
        let leaves = routes.flat_map(|route| {
            let channel = route.edge().map(|edge| edge.channel);
            flowing_leaves(&route.branch.plan).into_iter().map(move |leaf| (channel, leaf.input.clone()))
        });
        let leaves: BTreeSet<_> = leaves.collect();
        for (place, (_, leaf)) in leaves.iter().enumerate() {
            let (twig, trunk) = if place + 1 == leaves.len() { ("└─", "   ") } else { ("├─", "│  ") };
            let _ = write!(self.text, "{indent}{twig} ");
            if let LeafInput::Source(source) = leaf {
                let _ = writeln!(self.text, "source {}", self.input.sources[*source].name);
            } else if let Some(stage) = self.stages.iter().find(|stage| stage.gives(leaf)) {
                self.draw_stage(stage, &format!("{indent}{trunk}"));
            }
        }
    }

    fn draw_stage(&mut self, stage: &Stage, indent: &str) {
        if self.drawn.insert(stage.id) {
            let _ = writeln!(self.text, "stage {}: {}", stage.id, name_of(&stage.receiver));
            self.draw_senders(&|route| route.edge().is_some_and(|edge| edge.stage == stage.id), indent);
        } else {
            let _ = writeln!(self.text, "stage {}, as above", stage.id);
        }
    }
}
