//! Which partitions a job reads, and where it starts and ends.

use tranche_testkit::{Record, unique_name};

use crate::lab::*;

#[test]
fn assigned_partitions_are_read_between_their_offsets_and_the_job_exits_there() {
    let topic = topic_of(3, 30);
    let job = Job::reading(&topic).with_source(json!({
        "topics": null,
        "assign": {&topic: [0, 2]},
        "start": {&topic: {"0": 4, "2": "earliest"}},
        "end": {&topic: {"0": 6, "2": 2}},
    }));
    assert_eq!(sorted(ids(&job.start(&[]).finish().succeeds().rows())), [2, 5, 12, 15]);
    assert!(job.start(&[]).finish().succeeds().rows().is_empty());
}

#[test]
fn a_start_and_an_end_in_time_go_by_kafkas_timestamps() {
    let (topic, producer) = (kafka().topic(2), kafka().producer(&[]));
    // Record N is dated N seconds after 22:13:20. Partition 1 ends before the job's start.
    for (id, value) in (0..).zip(numbered(0..10)) {
        let (partition, timestamp) = (Some(i32::from(id < 2)), Some(1_700_000_000_000 + 1000 * id));
        producer.queue(&topic, Record { partition, timestamp, value: Some(value.as_bytes()), ..Record::default() });
    }
    producer.flush();
    each(READERS, |reader| {
        let times = json!({"start": "2023-11-14T22:13:23Z", "end": "2023-11-15T00:13:27+02:00"});
        let job = Job::reading(&topic).with_reader(reader).with_source(times);
        assert_eq!(ids(&job.start(&[]).finish().succeeds().rows()), [3, 4, 5, 6]);
    });
}

#[test]
fn a_start_at_a_group_takes_over_from_another_consumer_once() {
    let (topic, group) = (topic_of(2, 10), unique_name("g"));
    let job = Job::reading(&topic).with(json!({"group": group})).with_source(json!({"start": "group"}));
    job.run(&[]).gets_refused().says(&[&group]);

    kafka().commit_group_offsets(&group, &topic, &[4, 3]);
    assert_eq!(sorted(job.printed_ids()), [7, 8, 9]);
    kafka().commit_group_offsets(&group, &topic, &[0, 0]);
    assert!(job.printed_ids().is_empty(), "`start` counts at the first start only");
}

#[test]
fn a_start_that_leaves_out_a_partition_is_refused() {
    let topic = topic_of(2, 4);
    Job::reading(&topic).with_source(json!({"start": {&topic: {"0": 1}}})).run(&[]).exits(2).says(&[&topic, "start"]);
}

#[test]
fn an_end_at_latest_is_fixed_at_the_first_start() {
    let job = Job::reading(&topic_of(2, 10)).with_source(json!({"end": "latest"}));
    assert_eq!(job.start(&[]).finish().succeeds().rows().len(), 10);
    kafka().send(&job.topic, numbered(10..20));
    assert!(job.start(&[]).finish().succeeds().rows().is_empty());
}

#[test]
fn a_pattern_matches_whole_names_and_finds_later_topics() {
    let topic = topic_of(1, 3);
    let source = json!({"topics": null, "pattern": format!("{topic}(-[a-z]+)?"), "start": "latest"});
    let job = Job::reading(&topic).with_source(source).with(json!({"interval": "100ms"}));
    let mut process = job.start(&[]).ready();
    for (name, numbers) in
        [(format!("x{topic}"), -5..0), (format!("{topic}-9"), -5..0), (format!("{topic}-eu"), 10..20)]
    {
        kafka().create_topic(&name, 2, &[]);
        kafka().send(&name, numbered(numbers));
    }
    process.wait_for("the new topic's rows", |process| process.rows().len() >= 10);
    assert_eq!(sorted(ids(&process.stop().rows())), sorted(10..20));
}

#[test]
fn several_sources_keep_their_own_formats_positions_and_metadata() {
    let (orders, notes) = (topic_of(1, 2), kafka().topic(2));
    kafka().send_to(&notes, 1, ["7", "8"]);
    let sql = "SELECT id, _topic, _partition, _offset FROM t \
               UNION ALL SELECT CAST(value AS BIGINT), _topic, _partition, _offset FROM notes";
    let metadata = ["topic", "partition", "offset"];
    let sources =
        json!({"t": {"metadata": metadata}, "notes": {"topics": [notes], "format": "text", "metadata": metadata}});
    let mut rows = Job::reading(&orders).with(json!({"sql": sql, "source": sources})).run(&[]).succeeds().rows();

    rows.sort_by_key(|row| number(&row["id"]));
    let row =
        |(id, topic, partition, offset)| json!({"id": id, "_topic": topic, "_partition": partition, "_offset": offset});
    assert_eq!(rows, [(0, &orders, 0, 0), (1, &orders, 0, 1), (7, &notes, 1, 0), (8, &notes, 1, 1)].map(row));
}

#[test]
fn a_source_may_override_the_isolation_level() {
    let (topic, producer) = (kafka().topic(1), kafka().producer(&[("transactional.id", &unique_name("x"))]));
    producer.begin();
    producer.send(&topic, 0, numbered(0..2));
    producer.abort();
    each(READERS, |reader| {
        let job = Job::reading(&topic).with_reader(reader);
        assert_eq!(job.with_source(json!({"kafka": {"isolation.level": "read_uncommitted"}})).printed_ids(), [0, 1]);
    });
}

#[test]
fn init_prints_a_job_that_reads_each_event_of_an_array_with_each_time_in_its_unit() {
    let job = Job::reading(&kafka().topic(1));
    let event = |id| json!({"id": id, "ts": 1_709_294_400, "trip": {"ended_at": 1_709_294_400_000_000_i64}});
    kafka().send(&job.topic, [json!([event(1), event(2)]), json!([]), event(3)].map(|value| value.to_string()));
    let init = ["init", "--bootstrap", kafka().bootstrap(), "--topic", &job.topic];
    let printed = Running::spawn(tranche(&[]).args(init)).finish().succeeds().stdout;
    std::fs::write(job.file(), printed + "format = \"json\"").unwrap();
    let noon = "2024-03-01T12:00:00Z";
    let expected = [1, 2, 3].map(|id| json!({"id": id, "ts": noon, "trip": {"ended_at": noon}}));
    assert_eq!(job.run(&[]).succeeds().rows(), expected);
}
