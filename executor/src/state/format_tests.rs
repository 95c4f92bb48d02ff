use arrow::array::{ArrayRef, Int64Array};
use object_store::memory::InMemory;

use super::*;

#[tokio::test]
async fn the_index_keeps_its_form_and_each_schema_gets_a_block() {
    let batch = |names: &[&str]| {
        RecordBatch::try_from_iter(names.iter().map(|name| (name, Arc::new(Int64Array::from(vec![1])) as ArrayRef)))
    };
    let batches = [&["sum"][..], &["sum"], &["sum", "carry"], &["sum"]].map(|names| batch(names).unwrap());
    let (store, shards): (Arc<dyn ObjectStore>, ShardSet) =
        (Arc::new(InMemory::new()), [0, 1, 5].map(ShardId).into_iter().collect());
    let mut writer = StateWriter::new(store.clone(), "a.delta");
    writer.add(&shards, &batches).await.unwrap();
    let file = StateFile { path: "a.delta".to_owned(), shards: shards.clone(), bytes: writer.finish().await.unwrap() };

    let (reader, mut found) = (StateReader::open(store, &file).await.unwrap(), Vec::new());
    let visit = |batch| {
        found.push(batch);
        Ok(())
    };
    reader.for_each(&shards, visit).await.unwrap();
    assert_eq!((&found[..], reader.index.blocks.len()), (&batches[..], 3));
    let Block { length, checksum, .. } = reader.index.blocks[0];
    let start =
        format!(r#"{{"blocks":[{{"offset":0,"length":{length},"checksum":{checksum},"shards":[[0,2],[5,6]]}},"#);
    assert!(String::from_utf8_lossy(&reader.tail).contains(&start));
    assert!(reader.tail.ends_with(b"\x01\0\0\0TRNSTATE"));
}
