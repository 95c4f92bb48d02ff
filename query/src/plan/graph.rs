//! Turns the receivers that were cut out of a plan into stages: numbers them, and routes rows to each.
//!
//! State is stored under its stage's number. So stages are numbered by their depth and then by their signatures, and
//! the order in which a query names its branches changes nothing.

use std::collections::BTreeSet;

use datafusion::common::tree_node::{TreeNode, TreeNodeRecursion};
use datafusion::logical_expr::LogicalPlan;
use tranche_common::job::Mode;
use tranche_common::{StageId, StateSignature};
use xxhash_rust::xxh3::xxh3_64;

use super::changelog::tie_together;
use super::stages::{Branch, Edge, Route, Stage, StageReceiver, Stages};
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
}

/// The nodes whose rows `plan` reads. `None` stands for Kafka.
pub(super) fn senders(plan: &LogicalPlan) -> BTreeSet<Option<usize>> {
    let sender = |input: &LeafInput| if let LeafInput::Stage(node) = input { Some(*node) } else { None };
    flowing_leaves(plan).iter().map(|leaf| sender(&leaf.input)).collect()
}

/// Each of `nodes` comes after those that it reads. `result` reads one sender.
pub(super) fn stages(input: &QueryInput, nodes: Vec<Node>, result: Branch) -> SqlResult<Stages> {
    let mut signatures = signatures(&nodes)?;
    if input.mode == Mode::Changelog {
        let gives_weights = |node: &Node| node.receiver.operator().is_some_and(|operator| operator.gives_weights());
        let changing = nodes.iter().zip(&mut signatures).filter(|(node, _)| gives_weights(node));
        tie_together(input, changing.filter_map(|(_, signature)| signature.as_mut()).collect());
    }
    let mut depths: Vec<usize> = Vec::new();
    for node in &nodes {
        depths.push(node.senders().into_iter().flatten().map(|sender| depths[sender] + 1).max().unwrap_or(0));
    }
    let mut order: Vec<usize> = (0..nodes.len()).collect();
    order.sort_by_key(|&node| (depths[node], signatures[node].clone()));
    let id_of = |sender: Option<usize>| {
        StageId(order.iter().position(|&node| Some(node) == sender).map_or(0, |place| place as u32 + 1))
    };

    let mut stages = vec![Stage::of_kafka()];
    for &number in &order {
        let (node, id) = (&nodes[number], id_of(Some(number)));
        for (channel, port) in (0..).zip(&node.ports) {
            let edge = Edge { stage: id, channel, receiver: node.receiver.clone() };
            for sender in senders(&port.plan) {
                stages[id_of(sender).index()].routes.push(Route { branch: port.clone(), edge: Some(edge.clone()) });
            }
        }
        stages.push(Stage {
            id,
            inputs: BTreeSet::from_iter(node.senders().into_iter().map(id_of)).into_iter().collect(),
            receiver: node.receiver.clone(),
            node: Some(number),
            signature: signatures[number].take(),
            routes: Vec::new(),
        });
    }
    let (last, schema) = (id_of(senders(&result.plan).pop_last().flatten()), result.schema.clone());
    if last.index() + 1 < stages.len() || stages[1..].iter().any(Stage::reads_kafka) {
        return Err(refusal("select", "a join or an aggregate of this query has no effect on its result", "remove it"));
    }
    stages[last.index()].routes.push(Route { branch: result, edge: None });
    Ok(Stages::new(stages, last, schema))
}

/// The signature of each node that is an operator. Where the query forks, two operators may be alike but for what they
/// read, and one must never be given the other's state.
fn signatures(nodes: &[Node]) -> SqlResult<Vec<Option<StateSignature>>> {
    let mut signatures: Vec<_> = nodes.iter().map(|node| Some(node.receiver.operator()?.signature())).collect();
    let is_chain = nodes.iter().enumerate().all(|(number, node)| node.senders() == [number.checked_sub(1)].into());
    if is_chain {
        return Ok(signatures);
    }
    let mut feeds: Vec<String> = Vec::new();
    for (node, signature) in nodes.iter().zip(&mut signatures) {
        let mut feed: BTreeSet<String> = node.senders().into_iter().flatten().map(|from| feeds[from].clone()).collect();
        feed.extend(node.conditions()?);
        if let Some(StateSignature { operator, window, keys, values }) = signature {
            if let [input] = &node.written[..] {
                *operator += &format!(" of {}", Vec::from_iter(sources_of(input)).join(" and "));
            }
            feed.extend([&*operator].into_iter().chain(&*window).chain(&*keys).chain(&*values).cloned());
        }
        feeds.push(format!("{:016x}", xxh3_64(Vec::from_iter(feed).join("\n").as_bytes())));
    }
    let alike = signatures.clone();
    for (signature, feed) in signatures.iter_mut().zip(feeds) {
        if alike.iter().filter(|other| **other == *signature).count() > 1 {
            signature.iter_mut().for_each(|signature| signature.operator += &format!(" (input {feed})"));
        }
    }
    Ok(signatures)
}

impl Node {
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
