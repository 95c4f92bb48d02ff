use super::*;

fn read_files(files: &[(&str, &str)]) -> Result<SparkCheckpoint> {
    let folder = tempfile::tempdir().unwrap();
    for (name, text) in files {
        let path = folder.path().join(name);
        std::fs::create_dir_all(path.parent().unwrap()).unwrap();
        std::fs::write(path, text).unwrap();
    }
    read(folder.path())
}

fn positions(files: &[(&str, &str)]) -> String {
    serde_json::to_string(&read_files(files).unwrap().positions).unwrap()
}

#[test]
fn resumes_after_the_highest_commit_and_not_after_an_unfinished_batch() {
    let files = [
        ("commits/9", "v1\n{}"),
        ("commits/10", "v1\n{}"),
        ("commits/.11.crc", ""),
        ("commits/11.tmp", ""),
        ("offsets/9", "v1\n{}\n{\"t\":{\"0\":9}}"),
        ("offsets/10", "v1\r\n\r\n{\"t\":{\"0\":10}}\r\n"),
        ("offsets/11", "v1\n{}\n{\"t\":{\"0\":11}}"),
    ];
    assert_eq!(positions(&files), r#"{"t":{"0":10}}"#);
    assert_eq!(read_files(&files).unwrap().unfinished_batch, Some(11));
}

#[test]
fn a_source_with_no_offset_yet_resumes_where_it_began() {
    let began = [("sources/0/0", "\0{\"a\":{\"0\":1}}"), ("sources/1/0", "\0v1\n{\"b\":{\"0\":2}}")];
    assert_eq!(positions(&began), r#"{"a":{"0":1},"b":{"0":2}}"#);
    for offsets in ["v1\n{}\n{\"a\":{\"0\":5}}\n-", "v2\n{}\n1:-\n0:{\"a\":{\"0\":5}}"] {
        let files = [began[0], began[1], ("commits/0", ""), ("offsets/0", offsets)];
        assert_eq!(positions(&files), r#"{"a":{"0":5},"b":{"0":2}}"#);
    }
}

#[test]
fn state_is_noticed() {
    assert!(read_files(&[("sources/0/0", "\0{\"a\":{\"0\":1}}"), ("state/0/0/1.delta", "")]).unwrap().has_state);
}

#[test]
fn what_cannot_be_read_is_refused_by_name() {
    for (offsets, cause) in [
        ("v3\n{}\n{\"a\":{\"0\":5}}", "format version \"v3\""),
        ("v1\n{}\n{\"logOffset\":3}", "not those of Kafka"),
        ("v1\n{}\n{\"a\":{\"0\":5", "not those of Kafka"),
        ("v1\n{}\n", "lists no source"),
        ("v1\n{}\n{\"a\":{\"0\":5}}\n{\"a\":{\"0\":6}}", "different offsets"),
    ] {
        let error = read_files(&[("commits/0", ""), ("offsets/0", offsets)]).unwrap_err();
        assert!(error.message.contains(cause), "{error}");
    }
    assert!(read_files(&[("other", "")]).unwrap_err().to_string().contains("DStream"));
}

#[test]
fn a_checkpoint_that_spark_wrote_is_read() {
    let found = read(&Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/fixtures/spark-4.3.0")).unwrap();
    assert_eq!(serde_json::to_string(&found.positions).unwrap(), r#"{"orders":{"0":8,"1":8}}"#);
    assert_eq!((found.unfinished_batch, found.has_state), (Some(2), false));
}
