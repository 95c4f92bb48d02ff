use arrow::array::{ArrayRef, AsArray, Int64Array, RecordBatch};
use arrow::datatypes::Int64Type;
use object_store::ObjectStoreExt;
use object_store::memory::InMemory;
use tranche_common::store::Location;
use tranche_common::{ErrorKind, MemoryBudget, StateFile};
use tranche_query::BlockReader;

use super::*;
use crate::state::reader::{StateReader, StateSource};

const PATH: &str = "state/1/a.snapshot";

fn shard(number: u32) -> ShardSet {
    ShardSet::from_iter([ShardId(number)])
}

fn block(batch: RecordBatch, summary: BlockSummary) -> Block {
    Block { batches: vec![batch], summary, filter: summary.hashes.map_or(Vec::new(), |_| vec![7; 8]) }
}

fn source(store: &Arc<dyn ObjectStore>) -> StateSource {
    StateSource { store: store.clone(), is_remote: false, local_folder: None, memory: MemoryBudget::new(u64::MAX) }
}

/// Shard N gets `rows` copies of N.
async fn write(folder: &std::path::Path, shards: u32, rows: usize) -> (Arc<dyn ObjectStore>, StateFile) {
    let store = Location::Local(folder.to_owned()).open().unwrap();
    let mut writer = StateWriter::new(store.clone(), false, PATH);
    for number in 0..shards {
        let column: ArrayRef = Arc::new(Int64Array::from_value(number.into(), rows));
        let summary = BlockSummary { hashes: Some((1, 2)), ..BlockSummary::default() };
        let rows = RecordBatch::try_from_iter([("n", column)]).unwrap();
        writer.add(&shard(number), vec![block(rows, summary)]).await.unwrap();
    }
    assert!(!folder.join(PATH).exists());
    let bytes = writer.finish().await.unwrap();
    assert_eq!(folder.join(PATH).metadata().unwrap().len(), bytes);
    (store, StateFile::new(PATH.to_owned(), ShardSet::all(shards), bytes))
}

async fn read(store: &Arc<dyn ObjectStore>, file: &StateFile, shards: &ShardSet) -> Result<Vec<i64>> {
    read_open(&StateReader::open(&source(store), file).await?, shards).await
}

async fn read_open(reader: &StateReader, shards: &ShardSet) -> Result<Vec<i64>> {
    let places = Vec::from_iter((0..reader.blocks().len()).filter(|&at| reader.blocks()[at].shards.overlaps(shards)));
    assert!(reader.read_filters(&places).await?.iter().all(|filter| filter[..] == [7; 8]));
    let batches = reader.read_rows(&places).await?;
    Ok(batches.iter().flat_map(|batch| batch.column(0).as_primitive::<Int64Type>().values().to_vec()).collect())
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
async fn blocks_of_a_bucket_are_kept_on_disk_if_they_can_be() {
    let (bucket, disk) = (tempfile::tempdir().unwrap(), tempfile::tempdir().unwrap());
    let (store, file) = write(bucket.path(), 3, 50_000).await;
    let mut readers = Vec::new();
    for folder in [disk.path().to_owned(), disk.path().join("gone")] {
        let source = StateSource { is_remote: true, local_folder: Some(folder.into()), ..source(&store) };
        let reader = StateReader::open(&source, &file).await.unwrap();
        assert!(read_open(&reader, &shard(1)).await.unwrap() == [1; 50_000]);
        readers.push(reader);
    }
    disk.close().unwrap();
    for reader in &readers {
        assert!(read_open(reader, &file.shards).await.unwrap() == [[0; 50_000], [1; 50_000], [2; 50_000]].concat());
    }
    bucket.close().unwrap();
    assert!(read_open(&readers[0], &shard(2)).await.unwrap() == [2; 50_000]);
    assert!(read_open(&readers[1], &shard(2)).await.unwrap_err().message.contains("missing"));
}

#[tokio::test]
async fn the_index_keeps_its_form() {
    let rows = RecordBatch::try_from_iter([("n", Arc::new(Int64Array::from(vec![1])) as ArrayRef)]).unwrap();
    let summaries =
        [BlockSummary::default(), BlockSummary { hashes: Some((3, 9)), log: Some(1), times: Some((-1, 5)) }];
    let (store, shards): (Arc<dyn ObjectStore>, ShardSet) =
        (Arc::new(InMemory::new()), [0, 1, 5].map(ShardId).into_iter().collect());
    let mut writer = StateWriter::new(store.clone(), false, "a.delta");
    writer.add(&shards, summaries.map(|summary| block(rows.clone(), summary)).into()).await.unwrap();
    let file = StateFile::new("a.delta".to_owned(), shards.clone(), writer.finish().await.unwrap());

    let reader = StateReader::open(&source(&store), &file).await.unwrap();
    assert_eq!(Vec::from_iter(reader.blocks().iter().map(|block| block.summary)), summaries);
    assert_eq!(reader.read_rows(&[0, 1]).await.unwrap(), [rows.clone(), rows.clone()]);
    let encoded = ipc::encode(rows.schema_ref(), std::slice::from_ref(&rows)).unwrap();
    let (length, end, filter) = (encoded.len(), 2 * encoded.len(), xxh3_64(&[7; 8]));
    let both = format!(r#""length":{length},"checksum":{},"shards":[[0,2],[5,6]]"#, xxh3_64(&encoded));
    let summary = format!(r#""log":1,"times":[-1,5],"hashes":[3,9],"filter":[{end},8,{filter}]"#);
    let index = format!(r#"{{"blocks":[{{"offset":0,{both}}},{{"offset":{length},{both},{summary}}}]}}"#);
    let stored = store.get(&"a.delta".into()).await.unwrap().bytes().await.unwrap();
    assert!(String::from_utf8_lossy(&stored).contains(&index));
    assert!(stored.ends_with(b"\x01\0\0\0TRNSTATE"));
}
