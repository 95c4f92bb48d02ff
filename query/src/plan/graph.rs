//! Turns the receivers that were cut out of a plan into stages: numbers them, and routes rows to each.
//!
//! State is stored under its stage's number. So stages are numbered by their depth and then by their signatures, and
//! the order in which a query names its branches changes nothing.

use std::collections::{BTreeMap, BTreeSet};

use datafusion::common::tree_node::{TreeNode, TreeNodeRecursion};
use datafusion::logical_expr::LogicalPlan;
use tranche_common::job::Mode;
use tranche_common::{OutputId, StageId, StateSignature};
use xxhash_rust::xxh3::xxh3_64;

use super::changelog::tie_together;
use super::stages::{Branch, Edge, Route, RouteEnd, Stage, StageReceiver, Stages};
use crate::error::{SqlResult, refusal};
use crate::input::QueryInput;
use crate::sql::flow::{flowing_leaves, sources_of};
use crate::sql::leaf::LeafInput;
use crate::sql::trace::Scope;

/// A stage after a shuffle, before it has a number.
pub(super) struct Node {
    pub receiver: StageReceiver,
    /// The plan that feeds each channel.
    pub ports: Vec<Branch>,
    /// Those plans as the query wrote them, if the receiver is an operator.
    pub written: Vec<LogicalPlan>,
    /// A hash of all else that decides what the receiver keeps and gives. Absent if the job has one output.
    pub identity: Option<u128>,
}

/// The nodes whose rows `plan` reads. `None` stands for Kafka.
pub(super) fn senders(plan: &LogicalPlan) -> BTreeSet<Option<usize>> {
    let sender = |input: &LeafInput| if let LeafInput::Stage(node) = input { Some(*node) } else { None };
    flowing_leaves(plan).iter().map(|leaf| sender(&leaf.input)).collect()
}

/// The stages of one output, were it the job's only one. `own` has the numbers of its nodes, each after those that it
/// reads. `result` reads one sender.
pub(super) fn alone(
    input: &QueryInput,
    nodes: &[Node],
    own: &[usize],
    result: (OutputId, Branch),
) -> SqlResult<Stages> {
    let mut signatures = signatures(nodes, own)?;
    if input.mode == Mode::Changelog {
        let gives_weights = |node: &Node| node.receiver.operator().is_some_and(|operator| operator.gives_weights());
        let changing = signatures.iter_mut().filter(|(node, _)| gives_weights(&nodes[**node]));
        tie_together(input, changing.filter_map(|(_, signature)| signature.as_mut()).collect());
    }
    let stages = assemble(nodes, own, signatures, vec![result]);
    let ends_early = stages.results().any(|(_, stage, _)| stage.index() < own.len());
    if ends_early || stages.iter().skip(1).any(Stage::reads_kafka) {
        return Err(refusal("select", "a join or an aggregate of this query has no effect on its result", "remove it"));
    }
    Ok(stages)
}

/// The stages of a job, from those that each of its outputs would have [`alone`].
pub(super) fn together(nodes: &[Node], parts: &[Stages]) -> Stages {
    let stages = parts.iter().flat_map(Stages::iter);
    let signatures = stages.filter_map(|stage| Some((stage.node?, stage.signature.clone()))).collect();
    let results = parts.iter().flat_map(Stages::results).map(|(output, _, branch)| (output, branch.clone()));
    assemble(nodes, &Vec::from_iter(0..nodes.len()), signatures, results.collect())
}

fn assemble(nodes: &[Node], used: &[usize], mut signatures: Signatures, results: Vec<(OutputId, Branch)>) -> Stages {
    let mut depths: Vec<usize> = Vec::new();
    for node in nodes {
        depths.push(node.senders().into_iter().flatten().map(|sender| depths[sender] + 1).max().unwrap_or(0));
    }
    let mut order = used.to_vec();
    order.sort_by_key(|node| (depths[*node], signatures[node].clone()));
    let id_of = |sender: Option<usize>| {
        StageId(order.iter().position(|&node| Some(node) == sender).map_or(0, |place| place as u32 + 1))
    };

    let mut stages = vec![Stage::of_kafka()];
    for &number in &order {
        let (node, id) = (&nodes[number], id_of(Some(number)));
        for (channel, port) in (0..).zip(&node.ports) {
            let end = RouteEnd::Shuffle(Edge { stage: id, channel, receiver: node.receiver.clone() });
            for sender in senders(&port.plan) {
                stages[id_of(sender).index()].routes.push(Route::new(port.clone(), end.clone()));
            }
        }
        stages.push(Stage {
            id,
            inputs: BTreeSet::from_iter(node.senders().into_iter().map(id_of)).into_iter().collect(),
            receiver: node.receiver.clone(),
            node: Some(number),
            signature: signatures.remove(&number).flatten(),
            routes: Vec::new(),
        });
    }
    for (output, result) in results {
        let last = id_of(senders(&result.plan).pop_last().flatten());
        stages[last.index()].routes.push(Route::new(result, RouteEnd::Output(output)));
    }
    Stages::new(stages)
}

/// By node. Absent for one that is no operator.
type Signatures = BTreeMap<usize, Option<StateSignature>>;

/// Where a query forks, two operators may be alike but for what they read, and one must never be given the other's
/// state.
fn signatures(nodes: &[Node], own: &[usize]) -> SqlResult<Signatures> {
    let signature = |number: usize| Some(nodes[number].receiver.operator()?.signature());
    let mut signatures: Signatures = own.iter().map(|&number| (number, signature(number))).collect();
    let earlier = std::iter::once(None).chain(own.iter().copied().map(Some));
    if own.iter().zip(earlier).all(|(&number, earlier)| nodes[number].senders() == [earlier].into()) {
        return Ok(signatures);
    }
    let mut feeds = BTreeMap::<usize, String>::new();
    for number in own {
        let node = &nodes[*number];
        let mut feed: BTreeSet<String> = node.senders().iter().flatten().map(|from| feeds[from].clone()).collect();
        feed.extend(node.conditions()?);
        if let Some(Some(StateSignature { operator, window, keys, values })) = signatures.get_mut(number) {
            if let [input] = &node.written[..] {
                *operator += &format!(" of {}", Vec::from_iter(sources_of(input)).join(" and "));
            }
            feed.extend([&*operator].into_iter().chain(&*window).chain(&*keys).chain(&*values).cloned());
        }
        feeds.insert(*number, format!("{:016x}", xxh3_64(Vec::from_iter(feed).join("\n").as_bytes())));
    }
    let alike = signatures.clone();
    for (signature, feed) in signatures.values_mut().zip(feeds.values()) {
        if alike.values().filter(|other| **other == *signature).count() > 1 {
            signature.iter_mut().for_each(|signature| signature.operator += &format!(" (input {feed})"));
        }
    }
    Ok(signatures)
}

impl Node {
    /// Whether one stage can do the work of both.
    pub fn is_twin_of(&self, other: &Self) -> bool {
        let gathered = |node: &Self| match &node.receiver {
            StageReceiver::Gathered { plan, .. } => Some(plan.clone()),
            _ => None,
        };
        self.identity.is_some()
            && self.identity == other.identity
            && self.senders() == other.senders()
            && self.ports.iter().map(|port| &port.plan).eq(other.ports.iter().map(|port| &port.plan))
            && self.written == other.written
            && gathered(self) == gathered(other)
    }

    /// A node that reads only tables follows Kafka too, so that it runs in each batch.
    fn senders(&self) -> BTreeSet<Option<usize>> {
        if self.ports.is_empty() {
            return BTreeSet::from([None]);
        }
        self.ports.iter().flat_map(|port| senders(&port.plan)).collect()
    }

    /// The meanings of the filters and the joins to tables that its rows have passed since the last shuffle.
    fn conditions(&self) -> SqlResult<Vec<String>> {
        let mut conditions = Vec::new();
        for plan in &self.written {
            plan.apply(|node| {
                if matches!(node, LogicalPlan::Filter(_) | LogicalPlan::Join(_)) {
                    let traced = Scope::over(node.inputs())?.trace_all(&node.expressions())?;
                    conditions.extend(traced.iter().filter_map(|condition| condition.meaning.text().ok()));
                }
                Ok(TreeNodeRecursion::Continue)
            })?;
        }
        Ok(conditions)
    }
}
