use tranche_connectors::parse_schema;
use tranche_connectors::schema::to_sql;

#[test]
fn columns_keep_their_case_and_read_back_from_their_own_sql() {
    let written = r#"
        userId bigint not null, UserID Integer NULL,  -- both, since case counts
        "unit ""price""" numeric(12, 2), `order` varchar(20), timestamp timestamp(3) with time zone, größe float8,
        a ARRAY<STRUCT<x: DOUBLE PRECISION, y TEXT[] NOT NULL>>, m MAP(INT, ROW(b BYTES)), u BIGINT UNSIGNED,
    "#;
    let expected = concat!(
        r#"userId BIGINT NOT NULL, UserID INT, "unit ""price""" DECIMAL(12,2), order TEXT, timestamp TIMESTAMP, "#,
        r#""größe" DOUBLE, a ARRAY<STRUCT<x DOUBLE, y ARRAY<TEXT> NOT NULL>>, m MAP<INT, STRUCT<b BYTEA>>, "#,
        "u BIGINT UNSIGNED"
    );
    let schema = parse_schema(written).unwrap();
    assert_eq!(to_sql(&schema), expected);
    assert_eq!(parse_schema(expected).unwrap(), schema);
    assert_eq!(parse_schema(&format!("({expected})")).unwrap(), schema);
}

#[test]
fn mistakes_name_the_column_and_a_remedy() {
    let deep = format!("a {}INT", "ARRAY<".repeat(100_000));
    let deep_brackets = format!("a INT{}", "[]".repeat(100_000));
    let wide: String = (0..10_001).map(|n| format!("c{n} INT,")).collect();
    for (text, cause) in [
        ("", "expected a column's name"),
        ("id", r#"column "id": expected a type"#),
        ("id BIGNIT", "BIGNIT is not a type"),
        ("a INT b INT", r#"column "a": expected a comma, found "b INT""#),
        ("a INT, a TEXT", r#"names "a" twice"#),
        ("a DECIMAL(40,2)", "1 to 38 digits"),
        ("a DECIMAL(2,3)", "1 to 38 digits"),
        ("a STRUCT<b INT", "expected a comma or '>'"),
        ("a ARRAY", "expected '<'"),
        ("a MAP<ARRAY<INT>, INT>", "key cannot be nested"),
        ("\"a INT", "a name that ends with"),
        (&deep, "limit of 32 levels"),
        (&deep_brackets, "limit of 32 levels"),
        (&wide, "more than 10000 fields"),
    ] {
        let error = parse_schema(text).unwrap_err();
        assert!(error.message.contains(cause) && error.remedy.is_some(), "{error}");
    }
}
