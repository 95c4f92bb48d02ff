//! A real S3 server: SeaweedFS.

use std::fs;
use std::net::TcpStream;
use std::path::PathBuf;
use std::process::Command;
use std::sync::LazyLock;

use serde_json::{Value, json};

use crate::install::{cached, on_path};
use crate::process::{assert_alive, log_to};
use crate::{Process, Scratch, free_port, http, output_of, unique_name, wait_for};

pub struct S3 {
    _server: Process,
    address: String,
    /// SeaweedFS's own view of the same files, which needs no signature.
    filer: String,
    _folder: Scratch,
}

impl S3 {
    pub const BUCKET: &str = "tranche";
    pub const ACCESS_KEY: &str = "tranche-tests";
    pub const SECRET_KEY: &str = "s3-s3cr3t-word";

    /// One server for the whole test process.
    pub fn shared() -> &'static Self {
        static SHARED: LazyLock<S3> = LazyLock::new(S3::start);
        &SHARED
    }

    fn start() -> Self {
        let folder = Scratch::new("s3");
        let credentials = json!({"accessKey": Self::ACCESS_KEY, "secretKey": Self::SECRET_KEY});
        let identity =
            json!({"name": "tests", "credentials": [credentials], "actions": ["Admin", "Read", "List", "Write"]});
        fs::write(folder.join("s3.json"), json!({"identities": [identity]}).to_string()).expect("the identity file");

        let mut weed = Command::new(find_weed());
        weed.current_dir(folder.path()).args(["-logtostderr=true", "server", "-dir=.", "-ip=127.0.0.1"]);
        weed.args(["-master.telemetry=false", "-master.volumeSizeLimitMB=64", "-master.electionTimeout=1s"]);
        weed.args(["-volume.max=32", "-volume.minFreeSpace=16MiB", "-filer.localSocket=filer.sock"]);
        weed.args(["-s3", "-s3.config=s3.json", "-s3.localSocket=s3.sock", "-s3.port.iceberg=0"]);
        let [master, _, filer, address] = ["master", "volume", "filer", "s3"].map(|part| {
            let port = free_port();
            weed.arg(format!("-{part}.port={port}")).arg(format!("-{part}.port.grpc={}", free_port()));
            format!("127.0.0.1:{port}")
        });

        let log = folder.join("log");
        let mut server = Process::spawn(log_to(&mut weed, &log));
        // Writing a file creates the bucket. The master gives it volumes only some 15 s after its election.
        let assign = format!("/dir/assign?collection={}", Self::BUCKET);
        let first_file = format!("/buckets/{}/ready", Self::BUCKET);
        wait_for("SeaweedFS to start", || {
            assert_alive(&mut server, &log);
            TcpStream::connect(&address).is_ok()
                && http("PUT", &filer, &first_file, &[], "ready").is_ok_and(|reply| reply.status < 300)
                && http("GET", &master, &assign, &[], "").is_ok_and(|reply| reply.body.contains("\"fid\""))
        });
        Self { _server: server, address, filer, _folder: folder }
    }

    pub fn endpoint(&self) -> String {
        format!("http://{}", self.address)
    }

    /// `s3://BUCKET/PREFIX`, with a prefix that nobody else has.
    pub fn location(&self) -> String {
        format!("s3://{}/{}", Self::BUCKET, unique_name("p"))
    }

    /// The variables that point a process at this server. In lower case they are `object_store`'s option names.
    pub fn env(&self) -> Vec<(&'static str, String)> {
        vec![
            ("AWS_ENDPOINT", self.endpoint()),
            ("AWS_ALLOW_HTTP", "true".into()),
            ("AWS_REGION", "us-east-1".into()),
            ("AWS_ACCESS_KEY_ID", Self::ACCESS_KEY.into()),
            ("AWS_SECRET_ACCESS_KEY", Self::SECRET_KEY.into()),
        ]
    }

    /// The URL of every object under an `s3://` location, however deep.
    pub fn objects(&self, location: &str) -> Vec<String> {
        let escape = |byte: u8| if byte == b'/' { "/".to_owned() } else { format!("%{byte:02X}") };
        let path: String = location.replacen("s3://", "/buckets/", 1).bytes().map(escape).collect();
        let path = format!("{path}/?limit=100000");
        let reply = http("GET", &self.filer, &path, &[("Accept", "application/json")], "").expect("a listing");
        if reply.status == 404 {
            return Vec::new();
        }
        let listing: Value = serde_json::from_str(&reply.body).expect("a listing in JSON");
        let entries = listing["Entries"].as_array().into_iter().flatten();
        let objects = entries.flat_map(|entry| {
            const FOLDER: u64 = 1 << 31;
            let url = entry["FullPath"].as_str().expect("a path").replacen("/buckets/", "s3://", 1);
            if entry["Mode"].as_u64().expect("a mode") & FOLDER == 0 { vec![url] } else { self.objects(&url) }
        });
        objects.collect()
    }
}

fn find_weed() -> PathBuf {
    on_path("weed").unwrap_or_else(|| {
        let prefix = cached("seaweedfs", |prefix| {
            let micromamba = on_path("micromamba").expect(
                "these tests need an S3 server: put SeaweedFS's `weed` on PATH, or `micromamba`, which will fetch it",
            );
            let create = ["create", "--yes", "--quiet", "--override-channels", "--channel", "conda-forge", "--prefix"];
            output_of(Command::new(micromamba).args(create).arg(prefix).arg("seaweedfs"));
        });
        prefix.join("bin/weed")
    })
}
