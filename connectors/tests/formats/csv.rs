use crate::support::*;

const SOURCE: &str = "format = 'csv'\nschema = 'id INT NOT NULL, name TEXT, price DECIMAL(5,2)'\n";

#[tokio::test]
async fn quotes_nulls_and_line_ends() {
    let long = "é".repeat(1000);
    let (long_record, long_row) = (format!("4,{long},"), format!(r#"{{"id":4,"name":"{long}","price":null}}"#));
    let records = ["\u{FEFF}1,\"a, \"\"b\"\"\nc\", 1.5 \r\n", "2,,\n", r#""3","","""#, &long_record];
    let expected = [
        r#"{"id":1,"name":"a, \"b\"\nc","price":1.50}"#,
        r#"{"id":2,"name":null,"price":null}"#,
        r#"{"id":3,"name":"","price":null}"#,
        &long_row,
    ];
    assert_outcomes(&read(SOURCE, records).await, &expected);
    let with_tabs = read(&format!("{SOURCE}delimiter = \"\\t\""), ["1\ta,b\t2"]).await;
    assert_outcomes(&with_tabs, &[r#"{"id":1,"name":"a,b","price":2.00}"#]);
}

#[tokio::test]
async fn what_is_not_one_row_names_its_cause() {
    let cases: [(&[u8], &str); 10] = [
        (b"", "bad: empty"),
        (b"1,a", "bad: 2 fields, but the schema has 3"),
        (b"1,a,1,5", "bad: 4 fields"),
        (b"1;a;1,5", "bad: delimiter = \";\""),
        (b"1,a,\"1,5\"", "bad: column price: expected DECIMAL(5,2)"),
        (b"1,a,\"2", "bad: quote is never closed"),
        (b"1,a,1\n2,b,2", "bad: more than one row"),
        (b"id,Name,price", "bad: header line"),
        (b"1,K\xF6ln,1", "bad: not valid UTF-8"),
        (b",a,1", "bad: NOT NULL"),
    ];
    assert_outcomes(&read(SOURCE, cases.map(|(record, _)| record)).await, &cases.map(|(_, outcome)| outcome));
}

#[tokio::test]
async fn damage_stays_in_its_record() {
    assert_damage_stays_in_its_record(SOURCE, &["1,\"é, \"\"b\"\"\",1.5".into(), "22,name,".into()]).await;
}
