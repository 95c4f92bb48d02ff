//! Holds a commit in PostgreSQL, so that a job can be killed with some of a batch's lanes committed and others not.

use tranche_testkit::{Postgres, unique_name};

use super::{Job, Value, json, wait_for};

/// A schema of its own, whose marker table keeps some commits waiting.
pub struct Gate {
    pub schema: String,
}

impl Gate {
    /// `condition` is on the `new` row of the marker table.
    pub fn holding(condition: &str) -> Self {
        let schema = unique_name("s");
        Postgres::shared().query(&format!(
            "CREATE SCHEMA {schema};
             CREATE TABLE {schema}.tranche_markers (job text, sink text, target text, writer bigint,
                 generation bigint NOT NULL DEFAULT 0, marker text, PRIMARY KEY (job, sink, target, writer));
             CREATE FUNCTION {schema}.gate() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
                 PERFORM set_config('application_name', '{schema}', true), pg_sleep(600);
             END $$;
             CREATE TRIGGER gate BEFORE UPDATE OF marker ON {schema}.tranche_markers
                 FOR EACH ROW WHEN ({condition}) EXECUTE FUNCTION {schema}.gate()"
        ));
        Self { schema }
    }

    pub fn sink(&self, table: &str) -> Value {
        json!({"type": "postgres", "url": Postgres::shared().url(), "table": format!("{}.{table}", self.schema)})
    }

    /// The first column of each row, of SQL that names tables without their schema.
    pub fn query(&self, sql: &str) -> Vec<String> {
        let rows = Postgres::shared().query(&format!("SET search_path = {}; {sql}", self.schema));
        rows.into_iter().map(|mut row| row.remove(0)).collect()
    }

    /// Runs the job on two slots until one commit is held and `markers` others are done, kills it, and opens the gate.
    pub fn kill_while_held(&self, job: &Job, markers: usize) {
        let held = format!("FROM pg_stat_activity WHERE application_name = '{}'", self.schema);
        let mut process = job.start(&["--slots", "2"]);
        process.wait_for("a held commit", |_| {
            !self.query(&format!("SELECT pid {held}")).is_empty()
                && self.query("SELECT writer FROM tranche_markers WHERE marker IS NOT NULL").len() == markers
        });
        process.kill();
        wait_for("the held commit to end", || {
            self.query(&format!("SELECT pg_terminate_backend(pid) {held}")).is_empty()
        });
        self.query("DROP TRIGGER gate ON tranche_markers");
    }
}
