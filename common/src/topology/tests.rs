use super::*;
use crate::LaneId;

#[test]
fn a_chain_has_an_edge_from_each_stage_to_the_next() {
    let chain = Topology::chain(3);
    let inputs = chain.stages().map(|stage| chain.inputs(stage).to_vec());
    assert_eq!(Vec::from_iter(inputs), [vec![], vec![StageId(0)], vec![StageId(1)]]);
    let consumers = chain.stages().map(|stage| Vec::from_iter(chain.consumers(stage)));
    assert_eq!(Vec::from_iter(consumers), [vec![StageId(1)], vec![StageId(2)], vec![]]);
    assert_eq!(Vec::from_iter(chain.outputs_of(StageId(1), Content::Results)), []);
    assert_eq!(Vec::from_iter(chain.outputs_of(StageId(2), Content::Results)), [OutputId::Sink]);
}

#[test]
fn writers_have_the_numbers_that_format_1_stored() {
    let chain = Topology::chain(3);
    let writer = |output, stage| chain.output(output).writer(LaneKey { stage: StageId(stage), lane: LaneId(5) });
    assert_eq!([0, 1, 2].map(|stage| writer(OutputId::Sink, stage)), [None, None, Some(WriterId(5))]);
    assert_eq!([0, 1, 2].map(|stage| writer(OutputId::DeadLetter, stage)), [15, 16, 17].map(|id| Some(WriterId(id))));
}

#[test]
fn the_edges_of_a_chain_make_a_chain() {
    assert_eq!(Topology::new(vec![vec![]], StageId(0)), Topology::chain(1));
    assert_eq!(Topology::new(vec![vec![], vec![StageId(0)], vec![StageId(1)]], StageId(2)), Topology::chain(3));
}
