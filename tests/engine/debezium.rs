//! Tables that real Debezium reads from real PostgreSQL. The database itself gives the right answers.

use std::fs;

use tranche_testkit::{Debezium, Postgres, unique_name};

use crate::lab::*;

/// `note` is too large for the log. A deferred key lets one statement move every order onto the next one's id.
const TABLES: &str = "
    CREATE TABLE customers (
        id int PRIMARY KEY, region text, note text, joined date, seen timestamp(3), born timestamp, due timestamptz,
        wakes time, rate numeric, credit numeric(9, 3), tags text[], flag boolean, code bytea, weight real);
    ALTER TABLE customers ALTER note SET STORAGE EXTERNAL;
    CREATE TABLE orders (id bigint PRIMARY KEY DEFERRABLE, customer int, amount numeric(12, 2));
    ALTER TABLE orders REPLICA IDENTITY FULL;
    INSERT INTO customers SELECT n, 'Région ' || n % 4, CASE WHEN n < 10 THEN repeat(md5(n::text), 200) END,
        date '1969-12-20' + n, timestamp '2026-01-05 09:00:00.123' + n * interval '1 hour',
        timestamp '1965-01-05 09:00:00.123456', timestamptz '2026-03-01 12:00:00.5+02', time '06:30:00.25', n * 1.25,
        -n * 1.001, ARRAY['a', 'b ' || n], n % 2 = 0, '\\x00ff', n / 4.0 FROM generate_series(1, 30) n;
    INSERT INTO orders SELECT n, n % 33, n * 10.01 FROM generate_series(1, 200) n";
const ROUNDS: [&str; 3] = [
    "UPDATE customers SET region = 'Nord', credit = NULL WHERE id % 3 = 0; DELETE FROM customers WHERE id IN (4, 17);
     UPDATE orders SET amount = -amount WHERE id % 5 = 0; DELETE FROM orders WHERE customer % 4 = 1",
    "UPDATE orders SET id = id + 1; UPDATE customers SET id = id + 11 WHERE id IN (20, 21)",
    "INSERT INTO customers (id, region) VALUES (4, 'back'); UPDATE customers SET flag = NOT flag;
     UPDATE orders SET id = id - 1; DELETE FROM orders WHERE customer % 4 = 2",
];
const REVENUE: &str = "SELECT coalesce(region, '?') AS region, count(*) AS n, sum(amount) AS total, max(o.id) AS last \
                       FROM orders o LEFT JOIN customers c ON c.id = o.customer GROUP BY 1";

#[test]
fn a_copy_and_a_join_follow_the_database_until_it_is_truncated() {
    let (postgres, wrapped, bare) = (Postgres::start(), unique_name("d"), unique_name("d"));
    postgres.query(TABLES);
    let without_schemas = "table.include.list=public.orders\nskipped.operations=none\n\
        key.converter=org.apache.kafka.connect.json.JsonConverter\nkey.converter.schemas.enable=false\n\
        value.converter=org.apache.kafka.connect.json.JsonConverter\nvalue.converter.schemas.enable=false";
    let connectors = [(&*wrapped, "table.include.list=public.customers"), (&*bare, without_schemas)];
    let mut debezium = Debezium::start(kafka(), &postgres, &connectors);
    let (customers, orders) = (format!("{wrapped}.public.customers"), format!("{bare}.public.orders"));

    let learn = |topic: &str| {
        let mut printed = None;
        wait_for("Debezium to fill its topic", || {
            let init = ["init", "--bootstrap", kafka().bootstrap(), "--topic", topic];
            printed.insert(Running::spawn(tranche(&[]).args(init)).finish()).stdout.contains("primary_key")
        });
        let printed = printed.unwrap();
        let job: Value = toml::from_str(&printed.stdout).unwrap();
        (job["source"][topic.replace('.', "_")].clone(), printed)
    };
    let ((customers, printed), (mut orders, warned)) = (learn(&customers), learn(&orders));
    warned.says(&["base64_scale"]);
    (orders["schema"], orders["base64_scale"]) =
        (json!("id BIGINT, customer INT, amount DECIMAL(12,2)"), json!({"amount": 2}));
    let as_printed = Job::reading("unused");
    fs::write(as_printed.file(), printed.stdout).unwrap();
    assert!(as_printed.run(&[]).succeeds().stdout.contains("Région 3"));

    let job = |sql: &str, sources: Value, table: &str, key: &str| {
        let sink = json!({"type": "postgres", "url": postgres.url(), "table": table, "key": [key]});
        let job = Job::reading("unused").with(json!({"source": null})).with_sink(sink).with_cap(90);
        job.with(json!({"mode": "changelog", "sql": sql, "source": sources}))
    };
    let copy = job("SELECT * FROM customers", json!({"customers": customers}), "copy", "id");
    let revenue = job(REVENUE, json!({"customers": customers, "orders": orders}), "revenue", "region");
    let follow = || {
        for (job, table, answer) in [(&copy, "copy", "TABLE customers"), (&revenue, "revenue", REVENUE)] {
            wait_for(&format!("{table} to be right"), || {
                job.run(&[]).succeeds();
                let differences =
                    format!("(TABLE {table} EXCEPT ALL {answer}) UNION ALL ({answer} EXCEPT ALL TABLE {table})");
                postgres.query(&differences).is_empty()
            });
        }
    };
    follow();
    for (round, statements) in ROUNDS.into_iter().enumerate() {
        if round == 2 {
            debezium.restart();
        }
        postgres.query(statements);
        follow();
    }
    let topic = format!("{wrapped}.public.customers");
    let has = |text: &str| {
        kafka().read_all(&topic).iter().filter(|of| contains(of.value.as_deref().unwrap_or_default(), text)).count()
    };
    assert!(has("__debezium_unavailable_value") > 0 && has(r#""op":"r""#) > 30);

    postgres.query("TRUNCATE orders");
    revenue.start(&[]).finish().exits(1).says(&["truncated", "DELETE"]);
}
