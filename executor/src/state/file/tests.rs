use arrow::array::{ArrayRef, AsArray, Int64Array};
use arrow::datatypes::Int64Type;
use object_store::memory::InMemory;
use tranche_common::store::Location;
use tranche_common::{ErrorKind, ShardId};

use super::*;

const PATH: &str = "state/1/a.snapshot";

fn shard(number: u32) -> ShardSet {
    ShardSet::from_iter([ShardId(number)])
}

/// Shard N gets `rows` copies of N.
async fn write(folder: &std::path::Path, shards: u32, rows: usize) -> (Arc<dyn ObjectStore>, StateFile) {
    let store = Location::Local(folder.to_owned()).open().unwrap();
    let mut writer = StateWriter::new(store.clone(), PATH);
    for number in 0..shards {
        let column: ArrayRef = Arc::new(Int64Array::from_value(number.into(), rows));
        writer.add(&shard(number), &[RecordBatch::try_from_iter([("n", column)]).unwrap()]).await.unwrap();
    }
    assert!(!folder.join(PATH).exists());
    let bytes = writer.finish().await.unwrap();
    assert_eq!(folder.join(PATH).metadata().unwrap().len(), bytes);
    (store, StateFile { path: PATH.to_owned(), shards: ShardSet::all(shards), bytes })
}

async fn read(store: &Arc<dyn ObjectStore>, file: &StateFile, shards: &ShardSet) -> Result<Vec<i64>> {
    let mut numbers = Vec::new();
    let visit = |batch: RecordBatch| {
        numbers.extend(batch.column(0).as_primitive::<Int64Type>().values());
        Ok(())
    };
    StateReader::open(store.clone(), file).await?.for_each(shards, visit).await?;
    Ok(numbers)
}

#[tokio::test]
async fn only_the_blocks_of_the_wanted_shards_are_read() {
    let folder = tempfile::tempdir().unwrap();
    let (store, file) = write(folder.path(), 12, 100_000).await;
    assert!(file.bytes > Upload::PART_BYTES as u64);
    let mut bytes = std::fs::read(folder.path().join(PATH)).unwrap();
    bytes[5000] ^= 1;
    std::fs::write(folder.path().join(PATH), bytes).unwrap();

    let wanted = ShardSet::from_iter([ShardId(3), ShardId(11)]);
    assert!(read(&store, &file, &wanted).await.unwrap() == [[3; 100_000], [11; 100_000]].concat());
    assert!(read(&store, &file, &shard(0)).await.unwrap_err().message.contains("checksum"));
}

#[tokio::test]
async fn any_flipped_byte_or_cut_is_fatal_and_names_the_file() {
    let folder = tempfile::tempdir().unwrap();
    let (store, file) = write(folder.path(), 2, 3).await;
    assert_eq!(read(&store, &file, &file.shards).await.unwrap(), [0, 0, 0, 1, 1, 1]);
    let whole = std::fs::read(folder.path().join(PATH)).unwrap();

    for place in 0..whole.len() {
        let mut flipped = whole.clone();
        flipped[place] ^= 0x40;
        for damaged in [&flipped, &whole[..place]] {
            std::fs::write(folder.path().join(PATH), damaged).unwrap();
            let error = read(&store, &file, &file.shards).await.unwrap_err();
            assert!(error.kind == ErrorKind::Fatal && error.message.contains(PATH), "at {place}: {error}");
        }
    }
    std::fs::remove_file(folder.path().join(PATH)).unwrap();
    assert!(read(&store, &file, &file.shards).await.unwrap_err().message.contains("missing"));
}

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
