//! The Iceberg sink against Apache's reference catalog and S3, read back by PyIceberg.

use tranche_testkit::{Catalog, S3, unique_name};

use crate::lab::*;

struct Lake {
    job: Job,
    table: String,
}

impl Lake {
    fn new(job: Job, sink: Value) -> Self {
        let table = format!("{}.events", unique_name("shop"));
        let job =
            job.with_s3().with_sink(json!({"type": "iceberg", "catalog": Catalog::shared().url(), "table": table}));
        Self { job: job.with(json!({"sink": sink})), table }
    }

    /// What `script` prints. It has the table's `name`, and `load()`.
    fn python(&self, script: &str) -> String {
        let opening = format!(
            "import datetime, decimal, pyarrow\nfrom pyiceberg.types import *\nfrom pyiceberg.schema import Schema\n\
             name = {:?}\nload = lambda: catalog.load_table(name)\n",
            self.table
        );
        Catalog::shared().python(&(opening + script)).trim().to_owned()
    }

    fn create(&self, arguments: &str) {
        self.python(&format!("catalog.create_namespace(name.split('.')[0])\ncatalog.create_table(name, {arguments})"));
    }

    fn ids(&self) -> Vec<i64> {
        serde_json::from_str(&self.python("print(sorted(load().scan().to_arrow()['id'].to_pylist()))")).unwrap()
    }
}

#[test]
fn every_type_and_transform_is_read_back_and_pruned_as_pyiceberg_computes_it() {
    let sql = "SELECT id, CAST(id - 20 AS INT) AS small, concat('né', id % 7, 'x') AS word, id % 2 = 0 AS is_even, \
               CAST((id - 20) * 1.25 AS DECIMAL(20, 2)) AS price, CAST(id AS DOUBLE) / 4 AS part, \
               to_timestamp((id - 20) * 3000000) AS ts, CAST(to_timestamp((id - 20) * 3000000) AS DATE) AS born, \
               CAST(CAST(id AS TEXT) AS BYTEA) AS raw, nullif(id % 3, 0) AS maybe, [id, NULL] AS ids, \
               map('k', id) AS tags, named_struct('n', id * 2, 'list', [named_struct('a', id)]) AS nested FROM t";
    let specs = [
        json!(["day(ts)", "bucket(4, id)", "is_even", "maybe"]),
        json!(["hours(ts)", "truncate(3, word)", "bucket(price, 8)", "year(born)", "truncate(7, small)"]),
        json!([
            "month(ts)",
            "bucket(5, word)",
            "truncate(50, price)",
            "born",
            "bucket(3, raw)",
            "truncate(10, nested.n)"
        ]),
        json!(["ts", "price", "word", "bucket(9, born)", "bucket(9, small)"]),
    ];
    let topic = topic_of(2, 40);
    each(specs, |partition_by| {
        let lake = Lake::new(Job::reading(&topic).with(json!({"sql": sql})), json!({"partition_by": partition_by}));
        lake.job.run(&[]).succeeds();
        let checked = lake.python(
            "from pyiceberg.partitioning import partition_record_value
table = load()
rows = table.scan().to_arrow().sort_by('id').to_pylist()
assert [row['id'] for row in rows] == list(range(40))
moment = datetime.datetime.fromtimestamp(-17 * 3000000, datetime.UTC)
assert rows[3] == dict(id=3, small=-17, word='né3x', is_even=False, price=decimal.Decimal('-21.25'), part=0.75, ts=moment,
    born=moment.date(), raw=b'3', maybe=None, ids=[3, None], tags=[('k', 3)], nested=dict(n=6, list=[dict(a=3)])), rows[3]
for row in rows[::3]:
    (task,) = table.scan(row_filter=f'id = {row[\"id\"]}').plan_files()
    for place, field in enumerate(table.spec().fields):
        path, kind = table.schema().find_column_name(field.source_id), table.schema().find_type(field.source_id)
        value = row['nested']['n'] if '.' in path else row[path]
        expected = field.transform.transform(kind)(partition_record_value(field, value, table.schema()))
        assert task.file.partition[place] == expected, (field, value)
count = lambda condition: (len(table.scan(row_filter=condition).to_arrow()), len(list(table.scan(row_filter=condition).plan_files())))
print(count('price < -22'), count('part >= 9.5'), count('word = \\'né6x\\''), count('maybe is null'))",
        );
        assert_eq!(checked, "(3, 3) (2, 2) (5, 5) (14, 14)");
    });
}

#[test]
fn rows_are_there_once_through_kills_other_writers_compaction_and_expiry() {
    each([json!(null), json!("300ms")], |publish_every| {
        let lake = Lake::new(Job::reading(&topic_of(2, 600)).with_cap(6), json!({"publish_every": publish_every}));
        lake.job.kill_after(12);
        lake.job.stop_after(3);
        // The marker in a snapshot's summary is gone after this.
        Catalog::shared().maintain(&lake.table);
        lake.job.kill_after(3);
        Catalog::shared().maintain(&lake.table);
        let running = lake.job.start(&["--take-over", "--until-caught-up"]);
        lake.python(
            "for id in (-3, -2, -1):
    for attempt in range(1000):
        try:
            load().append(pyarrow.table({'id': [id]}))
            break
        except Exception as error:
            assert 'CommitFailed' in type(error).__name__, error",
        );
        running.finish().succeeds();
        assert_eq!(lake.ids(), sorted(-3..600));
        let manifests: usize =
            lake.python("print(len(load().current_snapshot().manifests(load().io)))").parse().unwrap();
        assert!(manifests < 60, "{manifests} manifests");
    });
}

#[test]
fn a_period_leaves_one_file_a_partition_and_no_other() {
    let job = Job::reading(&topic_of(2, 400))
        .with_cap(8)
        .with(json!({"sql": "SELECT id, to_timestamp(id * 400) AS ts FROM t"}));
    let lake = Lake::new(job, json!({"publish_every": "1h", "partition_by": "day(ts)"}));
    lake.job.run(&[]).succeeds();
    let script = "table = load()
print(len(table.snapshots()), len(list(table.scan(row_filter='id = 399').plan_files())), table.location())";
    let printed = lake.python(script);
    let location = printed.strip_prefix("1 1 ").unwrap_or_else(|| panic!("{printed}"));
    assert_eq!((S3::shared().objects(&format!("{location}/data")).len(), lake.ids()), (2, sorted(0..400)));
}

#[test]
fn a_table_is_fitted_by_field_id_and_gains_columns() {
    let job = Job::reading(&topic_of(1, 2)).with_source(json!({"schema": "id INT NOT NULL"}));
    let sql = "SELECT named_struct('b', 'x') AS pair, to_timestamp(0) AS local, id FROM t";
    let mut lake = Lake::new(job.with(json!({"sql": sql})), json!({}));
    lake.create(
        "Schema(NestedField(1, 'gone', StringType()), NestedField(2, 'key', LongType(), required=True),
        NestedField(3, 'local', TimestampType()), NestedField(4, 'other', UUIDType()),
        NestedField(5, 'pair', StructType(NestedField(6, 'a', LongType()), NestedField(7, 'b', StringType())))),
        properties={'write.parquet.compression-codec': 'zstd'}",
    );
    lake.python(
        "load().update_schema().delete_column('gone').delete_column('other').rename_column('key', 'id').commit()",
    );
    lake.job.run(&[]).succeeds();

    kafka().send(&lake.job.topic, numbered([2]));
    lake.job.change(json!({"sql": "SELECT id, named_struct('c', [1.5]) AS pair, 'y' AS gone FROM t"}));
    lake.job.run(&[]).gets_refused().says(&["`pair.c`", "add_columns"]);
    lake.job.change(json!({"sink": {"add_columns": true}}));
    lake.job.run(&[]).succeeds();
    let rows = lake.python(
        "load().update_schema().rename_column('id', 'key').commit()
for row in load().scan(row_filter='key > 0').to_arrow().sort_by('key').to_pylist():
    print(row['key'], row['local'], row['pair']['b'], row['pair']['c'] and float(row['pair']['c'][0]), row['gone'])",
    );
    assert_eq!(rows, "1 1970-01-01 00:00:00 x None None\n2 None None 1.5 y");
}

#[test]
fn what_cannot_be_written_is_refused_by_name() {
    let id = "NestedField(1, 'id', LongType())";
    let cases = [
        (format!("Schema({id}), properties={{'format-version': '1'}}"), json!({}), "format version 1"),
        (format!("Schema({id}), properties={{'format-version': '3'}}"), json!({}), "format version 3"),
        ("Schema(NestedField(1, 'id', UUIDType()))".to_owned(), json!({}), "the type uuid"),
        ("Schema(NestedField(1, 'id', IntegerType()))".to_owned(), json!({}), "holds int, and the query gives long"),
        ("Schema(NestedField(1, 'id', LongType(), required=True))".to_owned(), json!({}), "`id` is required"),
        (format!("Schema({id}, NestedField(2, 'x', LongType(), required=True))"), json!({}), "`x` is required"),
        (format!("Schema({id})"), json!({"partition_by": "bucket(4, id)"}), "partitioned by []"),
    ];
    let topic = topic_of(1, 1);
    for (definition, sink, phrase) in cases {
        let lake = Lake::new(Job::reading(&topic), sink);
        lake.create(&definition);
        lake.job.run(&[]).exits(2).says(&[&lake.table, phrase]);
    }
    for (term, phrase) in [("week(id)", "transform"), ("day(id)", "cannot be taken of a long"), ("nope", "`nope`")] {
        Lake::new(Job::reading(&topic), json!({"partition_by": term}))
            .job
            .call("check", &["--offline"])
            .exits(2)
            .says(&[phrase]);
    }
}

#[test]
fn a_catalog_takes_a_token_or_a_credential_and_no_secret_is_shown() {
    let catalog = Catalog::shared().secured_url();
    let mut lake = Lake::new(Job::reading(&topic_of(1, 2)), json!({"catalog": catalog}));
    lake.job.run(&[]).exits(1).says(&["401", "`token`"]);
    lake.job.change(json!({"sink": {"credential": "tranche-tests:wr0ng-word"}}));
    assert!(!lake.job.run(&[]).exits(1).says(&["signing in"]).stderr.contains("wr0ng-word"));
    lake.job.change(json!({"sink": {"credential": Catalog::CREDENTIAL}}));
    lake.job.run(&[]).succeeds();
    kafka().send(&lake.job.topic, numbered([2]));
    lake.job.change(json!({"sink": {"credential": null, "token": Catalog::TOKEN}}));
    lake.job.run(&[]).succeeds();
    assert_eq!(lake.ids(), [0, 1, 2]);
    assert!(!files_in(&lake.job.checkpoint()).values().any(|bytes| contains(bytes, "-word")));

    std::fs::remove_dir_all(lake.job.checkpoint()).unwrap();
    kafka().delete_group(&lake.job.name);
    lake.job.run(&[]).gets_refused().says(&["--new"]);
}

#[test]
fn a_column_that_is_dropped_and_added_again_stops_the_job() {
    let job = Job::reading(&topic_of(1, 1)).with(json!({"sql": "SELECT id, id * 2 AS twice FROM t"}));
    let lake = Lake::new(job, json!({}));
    let mut running = lake.job.start(&[]);
    running.wait_for("a batch", |_| lake.job.total("input_rows") == 1);
    lake.python(
        "load().update_schema().delete_column('twice').commit()
load().update_schema().add_column('twice', LongType()).commit()",
    );
    kafka().send(&lake.job.topic, numbered([1]));
    running.finish().exits(1).says(&["`twice` has been dropped"]);
    kafka().send(&lake.job.topic, numbered([2]));
    lake.job.run(&[]).succeeds();
    assert_eq!(lake.python("print(load().scan(row_filter='id = 2').to_arrow()['twice'].to_pylist())"), "[4]");
    assert_eq!(lake.ids(), [0, 1, 2]);
}
