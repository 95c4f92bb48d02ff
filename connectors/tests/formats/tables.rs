use std::time::SystemTime;

use tranche_common::job::{JoinedTable, Notation, Secret, TableOrigin};
use tranche_common::store::Location;
use tranche_common::{ErrorKind, Result};
use tranche_connectors::schema::to_sql;
use tranche_connectors::table::load;
use tranche_testkit::Postgres;

use crate::support::*;

const COLUMNS: &str = "id BIGINT, city TEXT, zip TEXT, rate DOUBLE, opened DATE";
const ROWS: [&str; 2] = [
    r#"{"id":1,"city":"Köln, \"Süd\"","zip":"01067","rate":1.5,"opened":"2024-03-01"}"#,
    r#"{"id":2,"city":null,"zip":"50667","rate":2.0,"opened":null}"#,
];
const CSV: &str = "id,city,zip,rate,opened\n1,\"Köln, \"\"Süd\"\"\",01067,1.5,2024-03-01\n2,,50667,2,\n";

/// The columns as SQL, and the rows as JSON. It also checks that pinning the columns changes nothing.
pub async fn loaded(origin: TableOrigin, schema: Option<&str>) -> Result<(String, Vec<String>)> {
    load_twice(JoinedTable { origin, schema: schema.map(str::to_owned), refresh: None, notation: Notation::default() })
        .await
}

async fn load_twice(table: JoinedTable) -> Result<(String, Vec<String>)> {
    let (schema, batches) = load(&table).await?;
    assert!(batches.iter().all(|batch| batch.schema() == schema));
    let pinned = load(&JoinedTable { schema: Some(to_sql(&schema)), ..table }).await.unwrap();
    assert_eq!((&pinned.0, &pinned.1), (&schema, &batches));
    Ok((to_sql(&schema), batches.iter().flat_map(json_lines).collect()))
}

pub async fn file(name: &str, bytes: impl AsRef<[u8]>, schema: Option<&str>) -> Result<(String, Vec<String>)> {
    file_in(Notation::default(), name, bytes, schema).await
}

pub async fn file_in(
    notation: Notation,
    name: &str,
    bytes: impl AsRef<[u8]>,
    schema: Option<&str>,
) -> Result<(String, Vec<String>)> {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join(name);
    std::fs::write(&path, bytes).unwrap();
    // A new file would be given time to settle.
    std::fs::File::open(&path).unwrap().set_modified(SystemTime::UNIX_EPOCH).unwrap();
    let origin = TableOrigin::File(Location::Local(path));
    load_twice(JoinedTable { origin, schema: schema.map(str::to_owned), refresh: None, notation }).await
}

#[tokio::test]
async fn csv_and_json_as_people_save_them() {
    let semicolons = CSV.replace(',', ";").replace("n; ", "n, ");
    let pretty = serde_json::to_string_pretty(&ROWS.map(|row| serde_json::from_str::<serde_json::Value>(row).unwrap()));
    for (name, bytes) in [
        ("t.csv", CSV.into()),
        ("T.CSV", format!("\u{FEFF}{}", CSV.trim_end().replace('\n', "\r\n")).into_bytes()),
        ("t.csv", format!("\n{}", CSV.replace('\n', ",,\n\n,,,,,,\n")).into_bytes()),
        ("t.csv", CSV.replace("id,city,", " id , city,").into_bytes()),
        ("t.csv", CSV.replace(',', ", ").replace(",  ", ", ").replace("city", "\"city\"").into_bytes()),
        ("t.csv", semicolons.clone().into_bytes()),
        ("t.csv", format!("sep=;\n{semicolons}").into_bytes()),
        (
            "t.txt",
            format!("\u{FEFF}{}", semicolons.replace(';', "\t")).encode_utf16().flat_map(u16::to_le_bytes).collect(),
        ),
        ("t.jsonl", ROWS.join("\r\n\r\n").into_bytes()),
        ("t", pretty.unwrap().into_bytes()),
    ] {
        let (columns, rows) = file(name, &bytes, None).await.unwrap();
        assert_eq!(columns, COLUMNS, "{}", bytes.escape_ascii());
        assert_outcomes(&rows, &ROWS);
    }
}

#[tokio::test]
async fn a_schema_picks_columns_by_name_and_finds_the_header_below_a_title() {
    let (_, rows) = file("t.csv", format!("Shops, 2024\n\n{CSV}"), Some("RATE DECIMAL(3,2), id INT")).await.unwrap();
    assert_outcomes(&rows, &[r#"{"RATE":1.50,"id":1}"#, r#"{"RATE":2.00,"id":2}"#]);
    assert_eq!(file("t.json", "[]", Some("id INT")).await.unwrap(), ("id INT".into(), vec![]));
}

#[tokio::test]
async fn a_late_value_decides_the_type_of_a_long_file() {
    let text = format!("n\n{}7b\n", "1\n".repeat(20_000));
    let (columns, rows) = file("t.csv", text, None).await.unwrap();
    assert_eq!((&*columns, rows.len(), &*rows[20_000]), ("n TEXT", 20_001, r#"{"n":"7b"}"#));
}

#[tokio::test]
async fn numbers_and_dates_never_become_text_unnoticed() {
    let column = |first: &str, odd: &str| format!("id;v\n1;{first}\n2;{first}\n3;{odd}\n");
    let numbers = [
        "1,5",
        "1.234,5",
        "1,234.5",
        "1\u{A0}234",
        "1'234",
        "(0.75)",
        "12-",
        "−12",
        "１２",
        "１．５",
        "unknown",
        "#DIV/0!",
    ];
    let dates = ["31/01/2024", "1.2.2024 09:30", "31 Jan 2024", "March 1, 2024"];
    for (first, odd) in numbers.map(|odd| ("1.5", odd)).into_iter().chain(dates.map(|odd| ("2024-03-01", odd))) {
        let error = file("t.csv", column(first, odd), None).await.unwrap_err();
        assert!(error.message.contains(r#"line 4: column "v" seems to hold"#), "{error}");
        assert_eq!(
            file("t.csv", column(first, odd), Some("v TEXT")).await.unwrap().1[2],
            format!(r#"{{"v":"{odd}"}}"#)
        );
    }
    assert!(file("t.csv", column("1,5", "2,5"), None).await.unwrap_err().message.contains("line 2"));
    for code in ["01067", "12a", "555-1234", "+49 30 1234", "1.2.3", "192.168.100.200", "10-20-3040", &"9".repeat(40)] {
        assert_eq!(file("t.csv", column("7", code), None).await.unwrap().0, "id BIGINT, v TEXT", "{code}");
    }
    assert_eq!(file("t.csv", column("north", "7"), None).await.unwrap().0, "id BIGINT, v TEXT");
}

#[tokio::test]
async fn a_file_that_is_unclear_names_the_cause() {
    let parquet = include_bytes!("fixtures/shops.parquet");
    let cases: [(&str, &[u8], Option<&str>, &str); 14] = [
        ("t.csv", b"", None, "empty"),
        ("t.csv", b"Shops\na,b\n1,2\n", None, "line 2: it has 2 fields, but the header has 1"),
        ("t.csv", b"Shops;;\na;b;c\n1;2;3\n", None, "line 2: column 2 has a value"),
        ("t.csv", b"a,b\n1,2\n\n3\n", None, "line 4: it has 1 fields"),
        ("t.csv", b"a,b\n1,\"2\n", None, "line 2: a quote is never closed"),
        ("t.csv", b"a,a\n1,2\n", None, "two columns named \"a\""),
        ("t.csv", b"a\nK\xF6ln\n", None, "line 2 is not valid UTF-8"),
        ("t.csv", b"a;b\n1,5;x\n", Some("a DOUBLE"), "line 2: column a: expected DOUBLE, found \"1,5\""),
        ("t.csv", b"a,b\n1,2\n", Some("c INT"), "no column \"c\""),
        ("t.csv", b"PK\x03\x04", None, "spreadsheet"),
        ("t.json", b"{\"a\":1}\n{\"a\":2,}\n", None, "line 2: invalid JSON"),
        ("t.json", b"[1]", None, "JSON object"),
        ("t.parquet", &parquet[..parquet.len() / 2], None, "not a whole Parquet file"),
        ("t.parquet", parquet, Some("city INT"), "column city"),
    ];
    for (name, bytes, schema, cause) in cases {
        let error = file(name, bytes, schema).await.unwrap_err();
        assert!(error.message.contains(cause) && error.message.contains(name), "{error}");
        assert!(error.kind == ErrorKind::BadJob && error.remedy.is_some(), "{error}");
    }
}

#[tokio::test]
async fn a_file_past_the_limit_is_refused_unread() {
    let huge = tempfile::NamedTempFile::new().unwrap();
    huge.as_file().set_len(1 << 36).unwrap();
    let error = loaded(TableOrigin::File(Location::Local(huge.path().into())), None).await.unwrap_err();
    assert!(error.message.contains("limit of 512 MiB"), "{error}");
}

#[tokio::test]
async fn parquet_as_duckdb_writes_it() {
    let (columns, rows) = file("shops", include_bytes!("fixtures/shops.parquet"), None).await.unwrap();
    let nested = "tags ARRAY<TEXT>, place STRUCT<x DOUBLE>, counts MAP<TEXT, INT>";
    assert_eq!(columns, format!("id INT, city TEXT, rate DECIMAL(9,2), day DATE, seen TIMESTAMP, {nested}"));
    let first = concat!(
        r#"{"id":1,"city":"Köln","rate":12.50,"day":"2024-03-01","seen":"2024-03-01T12:00:00.123456Z","tags":["a",null],"#,
        r#""place":{"x":1.5},"counts":{"k":1}}"#
    );
    let second = r#"{"id":2,"city":null,"rate":null,"day":null,"seen":null,"tags":null,"place":null,"counts":null}"#;
    assert_outcomes(&rows, &[first, second]);
}

#[tokio::test]
async fn a_postgres_query() {
    let postgres = Postgres::start();
    let query = |sql: &str| loaded(TableOrigin::Postgres { url: Secret::new(postgres.url()), query: sql.into() }, None);
    postgres.query(
        r#"CREATE TABLE shops ("Odd ""name""" int8, picked numeric(12,2), f float8, t timestamptz, b bytea, bs bytea[],
               tags text[], j jsonb, u uuid, c char(4));
           INSERT INTO shops VALUES (9007199254740993, 1.5, 'NaN', '2024-03-01 14:00+02', '\xff00', ARRAY['\x01'::bytea],
               '{a,NULL}', '"s"', '00000000-0000-0000-0000-000000000001', 'DE'); INSERT INTO shops DEFAULT VALUES"#,
    );
    let (columns, rows) = query("SELECT * FROM shops ORDER BY 1 -- all\n;\n").await.unwrap();
    let expected = concat!(
        r#""Odd ""name""" BIGINT, picked DECIMAL(12,2), f DOUBLE, t TIMESTAMP, b BYTEA, bs ARRAY<BYTEA>, "#,
        "tags ARRAY<TEXT>, j TEXT, u TEXT, c TEXT"
    );
    assert_eq!(columns, expected);
    let first = concat!(
        r#"{"Odd \"name\"":9007199254740993,"picked":1.50,"f":"NaN","t":"2024-03-01T12:00:00Z","b":"/wA=","bs":["AQ=="],"#,
        r#""tags":["a",null],"j":"\"s\"","u":"00000000-0000-0000-0000-000000000001","c":"DE"}"#
    );
    let second = r#"{"Odd \"name\"":null,"picked":null,"f":null,"t":null,"b":null,"bs":null,"tags":null,"j":null,"u":null,"c":null}"#;
    assert_outcomes(&rows, &[first, second]);
    assert_eq!(query("SELECT generate_series(1, 20000)").await.unwrap().1.len(), 20_000);

    let (columns, rows) =
        query("SELECT 0.000000000012345 AS small, 1.50 AS plain, ARRAY[1 / 3.0] AS thirds").await.unwrap();
    assert_eq!(columns, "small DECIMAL(38,15), plain DECIMAL(38,10), thirds ARRAY<DECIMAL(38,20)>");
    assert_eq!(rows, [r#"{"small":0.000000000012345,"plain":1.5000000000,"thirds":[0.33333333333333333333]}"#]);
    assert!(query("SELECT 1e-40 AS tiny").await.unwrap_err().message.contains("\"tiny\" has 40 digits"));

    let pooler = postgres.pooler("transaction");
    postgres.query("CREATE TYPE mood AS ENUM ('glad')");
    for _ in 0..4 {
        let pooled = TableOrigin::Postgres { url: Secret::new(&pooler.url), query: "SELECT 'glad'::mood AS m".into() };
        assert_eq!(loaded(pooled, None).await.unwrap().1, [r#"{"m":"glad"}"#]);
    }

    for wrong in
        ["SELECT * FROM nope", "DELETE FROM shops RETURNING f", "SELECT 1; DROP TABLE shops", "SELECT 'infinity'::date"]
    {
        assert_eq!(query(wrong).await.unwrap_err().kind, ErrorKind::BadJob, "{wrong}");
    }
    assert_eq!(postgres.query("SELECT count(*) FROM shops"), [["2"]]);
    postgres.kill();
    assert_eq!(query("SELECT 1").await.unwrap_err().kind, ErrorKind::Outage);
}
