//! A real Iceberg REST catalog: Apache's reference logic, with its tables on the shared S3 server.

use std::fs;
use std::path::PathBuf;
use std::process::Command;
use std::sync::LazyLock;

use crate::install::{cached, on_path};
use crate::kafka::java::{fetch, java_on};
use crate::process::{assert_alive, log_to};
use crate::{Process, S3, Scratch, free_port, http, output_of, wait_for};

const VERSION: &str = "1.12.0";
/// `pyiceberg-core` computes the partition transforms.
const PACKAGES: [&str; 4] = ["pyiceberg==0.12.0", "pyiceberg-core==0.10.1", "pyarrow==27.0.0", "deltalake==1.7.0"];

pub struct Catalog {
    _server: Process,
    address: String,
    secured_address: String,
    folder: Scratch,
}

impl Catalog {
    pub const TOKEN: &str = "catalog-t0k3n-word";
    /// A client's id and secret.
    pub const CREDENTIAL: &str = "tranche-tests:catalog-s3cr3t-word";

    /// One catalog for the whole test process. It starts with no namespace.
    pub fn shared() -> &'static Self {
        static SHARED: LazyLock<Catalog> = LazyLock::new(Catalog::start);
        &SHARED
    }

    fn start() -> Self {
        let jars = cached(&format!("iceberg-{VERSION}"), |folder| fetch(folder, include_str!("pom.xml"), VERSION));
        let folder = Scratch::new("catalog");
        let java = |class| {
            let mut command = java_on(&format!(".:{}/*", jars.display()), class, folder.path());
            isolate(&mut command, &folder);
            command
        };
        // Run from source, the server would get a class loader of its own, and no access to Iceberg's package.
        fs::write(folder.join("CatalogServer.java"), include_str!("CatalogServer.java")).expect("a file");
        output_of(java("com.sun.tools.javac.Main").args(["-proc:none", "-d", ".", "CatalogServer.java"]));

        let (s3, port, secured_port) = (S3::shared(), free_port(), free_port());
        let settings = [
            ("port", port.to_string()),
            ("secured-port", secured_port.to_string()),
            ("token", Self::TOKEN.into()),
            ("credential", Self::CREDENTIAL.into()),
            ("warehouse", s3.location()),
            ("io-impl", "org.apache.iceberg.aws.s3.S3FileIO".into()),
            ("s3.endpoint", s3.endpoint()),
            ("s3.path-style-access", "true".into()),
            ("s3.access-key-id", S3::ACCESS_KEY.into()),
            ("s3.secret-access-key", S3::SECRET_KEY.into()),
        ];
        let mut command = java("org.apache.iceberg.rest.CatalogServer");
        command.args(settings.map(|(key, value)| format!("{key}={value}")));
        let log = folder.join("log");
        let mut server = Process::spawn(log_to(&mut command, &log));
        let [address, secured_address] = [port, secured_port].map(|port| format!("127.0.0.1:{port}"));
        wait_for("the Iceberg catalog to start", || {
            assert_alive(&mut server, &log);
            http("GET", &address, "/v1/namespaces", &[], "").is_ok_and(|reply| reply.status == 200)
        });
        Self { _server: server, address, secured_address, folder }
    }

    /// The base URL, without `/v1`. It needs no sign-in.
    pub fn url(&self) -> String {
        format!("http://{}", self.address)
    }

    /// The same tables, for a bearer of [`Self::TOKEN`] or of a token that `/v1/oauth/tokens` gives for
    /// [`Self::CREDENTIAL`]. Paths need the `prefix` that `/v1/config` gives.
    pub fn secured_url(&self) -> String {
        format!("http://{}", self.secured_address)
    }

    /// What `script` prints. It finds PyIceberg's `catalog` bound, and `storage_options` for `deltalake`.
    #[track_caller]
    pub fn python(&self, script: &str) -> String {
        static VENV: LazyLock<PathBuf> = LazyLock::new(install_python);
        let mut command = Command::new(VENV.join("bin/python"));
        isolate(&mut command, &self.folder);
        output_of(command.env("CATALOG_URL", self.url()).args(["-c", include_str!("prelude.py"), script]))
    }

    /// Has Iceberg's library replace each data file of `namespace.name` with a copy, rewrite the manifests, and expire
    /// all snapshots but the last, which deletes the old files. Others may append meanwhile.
    #[track_caller]
    pub fn maintain(&self, table: &str) {
        let reply = http("POST", &self.address, "/maintain", &[], table).expect("the catalog answers");
        assert_eq!(reply.status, 204, "cannot maintain {table}: {}", reply.body);
    }
}

/// Leaves a command the test server's keys, and no way to find others.
fn isolate(command: &mut Command, home: &Scratch) {
    command.current_dir(home.path()).env_clear().env("HOME", home.path()).env("LC_ALL", "C.UTF-8");
    command.envs(S3::shared().env()).env("AWS_EC2_METADATA_DISABLED", "true");
}

fn install_python() -> PathBuf {
    cached(&PACKAGES.join("-").replace("==", "-"), |venv| {
        let python = on_path("python3")
            .expect("these tests read tables with PyIceberg, and `python3` is not on PATH: apt install python3-venv");
        output_of(Command::new(python).args(["-m", "venv"]).arg(venv));
        output_of(Command::new(venv.join("bin/python")).args(["-m", "pip", "install", "--quiet"]).args(PACKAGES));
    })
}
