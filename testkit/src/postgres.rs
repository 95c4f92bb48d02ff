//! A real PostgreSQL server.

use std::fs::{self, Permissions};
use std::net::TcpStream;
use std::os::unix::fs::{PermissionsExt, chown};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::{LazyLock, Mutex};

use nix::sys::signal::Signal;
use nix::unistd::{Uid, User};

use crate::install::on_path;
use crate::process::{assert_alive, log_to};
use crate::{Certificates, Process, Scratch, free_port, output_of, wait_for};

const ACCESS: &str = "\
host    all postgres 127.0.0.1/32 trust
hostssl all secured  127.0.0.1/32 scram-sha-256
";

/// A server that offers TLS. The user `postgres` needs nothing, and the user `secured` needs TLS and
/// [`Self::PASSWORD`].
pub struct Postgres {
    server: Mutex<Option<Process>>,
    port: u16,
    programs: PathBuf,
    /// PostgreSQL refuses to run as root.
    stand_in: Option<User>,
    certificates: Certificates,
    folder: Scratch,
}

/// A PgBouncer, which stops when dropped.
pub struct Pooler {
    pub url: String,
    _process: Process,
}

impl Postgres {
    pub const PASSWORD: &str = "pg-s3cr3t-word";

    /// One server for the whole test process.
    pub fn shared() -> &'static Self {
        static SHARED: LazyLock<Postgres> = LazyLock::new(Postgres::start);
        &SHARED
    }

    /// A server of the caller's own, which it may stop.
    pub fn start() -> Self {
        let stand_in = Uid::effective().is_root().then(|| {
            let found = ["postgres", "nobody"].into_iter().find_map(|name| User::from_name(name).ok().flatten());
            found.expect("PostgreSQL refuses to run as root, and there is no user `postgres` or `nobody`")
        });
        let postgres = Self {
            server: Mutex::new(None),
            port: free_port(),
            programs: find_programs(),
            stand_in,
            certificates: Certificates::generate(),
            folder: Scratch::new("postgres"),
        };
        postgres.initialise();
        postgres.restart();
        postgres.query(&format!("CREATE ROLE secured SUPERUSER LOGIN PASSWORD '{}'", Self::PASSWORD));
        postgres
    }

    pub fn port(&self) -> u16 {
        self.port
    }

    pub fn url(&self) -> String {
        format!("postgresql://postgres@127.0.0.1:{}/postgres", self.port)
    }

    /// With a password and no parameters. The server turns this user away without TLS.
    pub fn secured_url(&self) -> String {
        format!("postgresql://secured:{}@localhost:{}/postgres", Self::PASSWORD, self.port)
    }

    pub fn certificates(&self) -> &Certificates {
        &self.certificates
    }

    /// Runs SQL with `psql`, and returns rows of text in which NULL is `\N`.
    #[track_caller]
    pub fn query(&self, sql: &str) -> Vec<Vec<String>> {
        let mut psql = Command::new(self.programs.join("psql"));
        psql.args(["--no-psqlrc", "--quiet", "--no-align", "--tuples-only", "--record-separator-zero"]);
        psql.args(["--field-separator=\x1f", r"--pset=null=\N", "--command", sql, &self.url()]);
        let text = output_of(psql.env("PGCLIENTENCODING", "UTF8"));
        text.split_terminator('\0').map(|row| row.split('\x1f').map(str::to_owned).collect()).collect()
    }

    /// Starts PgBouncer before this server, with `pool_mode`. The pooler hands out its sessions in turn.
    pub fn pooler(&self, pool_mode: &str) -> Pooler {
        let program = on_path("pgbouncer").or_else(|| PathBuf::from("/usr/sbin/pgbouncer").canonicalize().ok());
        let program = program.expect("this test needs PgBouncer, which is missing: apt install pgbouncer");
        let port = free_port();
        let (settings, log) =
            (self.folder.join(format!("pooler-{port}.ini")), self.folder.join(format!("pooler-{port}.log")));
        let text = format!(
            "[databases]\npostgres = host=127.0.0.1 port={} user=postgres\n\
             [pgbouncer]\nlisten_addr = 127.0.0.1\nlisten_port = {port}\nunix_socket_dir =\nauth_type = any\n\
             pool_mode = {pool_mode}\nserver_round_robin = 1\nmin_pool_size = 3\n",
            self.port
        );
        fs::write(&settings, text).expect("the pooler's settings");
        let mut process = Process::spawn(log_to(self.server_program(program).arg(settings), &log));
        wait_for("PgBouncer to start", || {
            assert_alive(&mut process, &log);
            TcpStream::connect(("127.0.0.1", port)).is_ok()
        });
        Pooler { url: format!("postgresql://postgres@127.0.0.1:{port}/postgres"), _process: process }
    }

    /// Ends the server as a crash would.
    pub fn kill(&self) {
        self.server.lock().unwrap().take();
    }

    /// Starts the server again on the same port and data, and returns once it takes connections.
    pub fn restart(&self) {
        self.kill();
        let log = self.folder.join("log");
        let mut command = self.server_program("postgres");
        command.args(["-D", "data", "-h", "127.0.0.1", "-p", &self.port.to_string()]);
        for setting in
            "unix_socket_directories= ssl=on fsync=off timezone=UTC max_connections=200 wal_level=logical".split(' ')
        {
            command.args(["-c", setting]);
        }
        // SIGKILL would leave the server's children and shared memory behind.
        let mut server = Process::spawn_ending_with(log_to(&mut command, &log), Signal::SIGQUIT);
        wait_for("PostgreSQL to start", || {
            assert_alive(&mut server, &log);
            let probe = Command::new(self.programs.join("pg_isready")).args(["-q", "-d", &self.url()]).status();
            probe.expect("pg_isready starts").success()
        });
        *self.server.lock().unwrap() = Some(server);
    }

    fn initialise(&self) {
        let hand_over = |path: PathBuf, mode: u32| {
            fs::set_permissions(&path, Permissions::from_mode(mode)).expect("our own file");
            if let Some(user) = &self.stand_in {
                chown(path, Some(user.uid.as_raw()), Some(user.gid.as_raw())).expect("root may give files away");
            }
        };
        hand_over(self.folder.path().to_owned(), 0o700);
        let arguments = ["-D", "data", "-U", "postgres", "-A", "trust", "-E", "UTF8", "--no-locale", "--no-sync"];
        output_of(self.server_program("initdb").args(arguments));

        let data = self.folder.join("data");
        fs::write(data.join("pg_hba.conf"), ACCESS).expect("the access rules");
        let Certificates { server_cert, server_key, .. } = &self.certificates;
        for (from, name) in [(server_cert, "server.crt"), (server_key, "server.key")] {
            fs::copy(from, data.join(name)).expect("a copy of the certificate");
            hand_over(data.join(name), 0o600);
        }
    }

    fn server_program(&self, name: impl AsRef<Path>) -> Command {
        let mut command = Command::new(self.programs.join(name));
        command.current_dir(self.folder.path());
        if let Some(user) = &self.stand_in {
            command.uid(user.uid.as_raw()).gid(user.gid.as_raw());
        }
        command
    }
}

/// Debian keeps the server's programs off PATH, in a folder for each version.
fn find_programs() -> PathBuf {
    let newest_of_debian = || {
        let versions = fs::read_dir("/usr/lib/postgresql").ok()?.flatten();
        let found = versions.filter_map(|entry| {
            let version: u32 = entry.file_name().to_str()?.parse().ok()?;
            Some((version, entry.path().join("bin/initdb").canonicalize().ok()?))
        });
        found.max().map(|(_, initdb)| initdb)
    };
    let initdb = on_path("initdb").and_then(|path| path.canonicalize().ok()).or_else(newest_of_debian);
    let initdb = initdb.expect("these tests need PostgreSQL's server, and `initdb` is missing: apt install postgresql");
    initdb.parent().expect("a file is in a folder").to_owned()
}
