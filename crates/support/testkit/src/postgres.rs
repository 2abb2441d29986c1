//! A real PostgreSQL server on loopback, with TLS and a password, for the length of a test.

use std::fs::{self, Permissions};
use std::io::{self, BufRead, BufReader};
use std::net::{Ipv4Addr, TcpListener};
use std::os::unix::fs::{MetadataExt, PermissionsExt, chown};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::{env, thread};

use tempfile::TempDir;

/// Another test may take a free port before the server binds it.
const START_ATTEMPTS_MAX: usize = 5;

/// The user and group `nobody`. PostgreSQL refuses to run as root.
const UNPRIVILEGED_ID: u32 = 65534;

const PASSWORD: &str = "p@ss w/o:rd?#%+&'é";
const PASSWORD_IN_URL: &str = "p%40ss%20w%2Fo%3Ard%3F%23%25+%26'%C3%A9";

const ACCESS_RULES: &str = "\
    local all all trust\n\
    hostssl all by_certificate 127.0.0.1/32 cert\n\
    host all by_md5 127.0.0.1/32 md5\n\
    host all by_cleartext 127.0.0.1/32 password\n\
    host all all 127.0.0.1/32 scram-sha-256\n\
    host replication all 127.0.0.1/32 scram-sha-256\n";

/// Has the superuser `keeper` and the database `shop`, and stops when it is dropped.
///
/// Logins over TCP use SCRAM, except that roles which a test names `by_md5`, `by_cleartext` and `by_certificate` use
/// those methods.
pub struct Postgres {
    server: Child,
    port: u16,
    cluster: Cluster,
}

struct Cluster {
    programs: PathBuf,
    folder: TempDir,
    as_root: bool,
    syncing: &'static str,
}

impl Postgres {
    /// Blocks until the server is ready, and panics if PostgreSQL is not installed.
    pub fn start() -> Self {
        Self::start_with(Cluster::create("--fsync=off"))
    }

    /// One that syncs to disk, for benchmarks.
    pub fn durable() -> Self {
        Self::start_with(Cluster::create("--fsync=on"))
    }

    fn start_with(cluster: Cluster) -> Self {
        let mut log = String::new();
        let started = (0..START_ATTEMPTS_MAX).find_map(|_| cluster.launch(free_port(), &mut log));
        let (server, port) = started.unwrap_or_else(|| panic!("PostgreSQL did not start:\n{log}"));
        let postgres = Self { server, port, cluster };
        postgres.sql_in("postgres", "create database shop");
        postgres
    }

    /// Ends it as a crash would, and returns when it has recovered, on the same port.
    pub fn crash(&mut self) {
        succeed(self.cluster.command("pg_ctl").args(["stop", "-D", "data", "-m", "immediate", "-W"]));
        self.server.wait().expect("the server is a child");
        let mut log = String::new();
        (self.server, _) =
            self.cluster.launch(self.port, &mut log).unwrap_or_else(|| panic!("PostgreSQL did not start:\n{log}"));
    }

    /// `postgres://keeper:PASSWORD@127.0.0.1:PORT/shop`, with no parameters.
    pub fn url(&self) -> String {
        format!("postgres://keeper:{PASSWORD_IN_URL}@127.0.0.1:{}/shop", self.port)
    }

    pub fn password(&self) -> &str {
        PASSWORD
    }

    pub fn port(&self) -> u16 {
        self.port
    }

    /// Holds the Unix socket, the self-signed `server.crt` for 127.0.0.1 with its `server.key`, and `client.crt` and
    /// `client.key` for the role `by_certificate`.
    pub fn folder(&self) -> &Path {
        self.cluster.folder.path()
    }

    /// The path of one of PostgreSQL's programs, such as `psql` or `pgbench`.
    pub fn program(&self, name: &str) -> PathBuf {
        self.cluster.programs.join(name)
    }

    /// Runs `statements` in `shop` as the superuser, and returns the rows as bare text.
    pub fn sql(&self, statements: &str) -> String {
        self.sql_in("shop", statements)
    }

    fn sql_in(&self, database: &str, statements: &str) -> String {
        let mut psql = self.cluster.command("psql");
        psql.args(["-XAtq", "-U", "keeper", "-d", database, "-p", &self.port.to_string(), "-c", statements]);
        succeed(psql.arg("-h").arg(self.folder()))
    }
}

impl Drop for Postgres {
    fn drop(&mut self) {
        // Killing the server outright would leave its shared memory behind.
        let stopped = self.cluster.command("pg_ctl").args(["stop", "-D", "data", "-m", "immediate", "-W"]).output();
        if !stopped.is_ok_and(|output| output.status.success()) {
            let _ = self.server.kill();
        }
        let _ = self.server.wait();
    }
}

impl Cluster {
    fn create(syncing: &'static str) -> Self {
        let folder = tempfile::tempdir().expect("a temporary folder");
        let as_root = folder.path().metadata().expect("the folder exists").uid() == 0;
        let file = |name| folder.path().join(name);
        fs::write(file("password"), PASSWORD).expect("the folder is writable");
        let mut openssl = Command::new("openssl");
        openssl.args(["req", "-x509", "-nodes", "-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256", "-days", "2"]);
        openssl.args(["-subj", "/CN=test database", "-addext", "subjectAltName=IP:127.0.0.1"]);
        succeed(openssl.args(["-keyout", "server.key", "-out", "server.crt"]).current_dir(&folder));
        let mut openssl = Command::new("openssl");
        openssl.args(["req", "-x509", "-nodes", "-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256", "-days", "2"]);
        openssl.args(["-subj", "/CN=by_certificate", "-keyout", "client.key", "-out", "client.crt"]);
        succeed(openssl.current_dir(&folder));
        fs::set_permissions(file("server.key"), Permissions::from_mode(0o600)).expect("openssl made the key");
        if as_root {
            for name in ["", "password", "server.key", "server.crt", "client.crt"] {
                chown(file(name), Some(UNPRIVILEGED_ID), Some(UNPRIVILEGED_ID)).expect("root may give files away");
            }
        }
        let cluster = Self { programs: find_programs(), folder, as_root, syncing };
        let mut initdb = cluster.command("initdb");
        initdb.args(["-D", "data", "-U", "keeper", "--pwfile=password", "--auth=scram-sha-256"]);
        succeed(initdb.args(["--no-sync", "--no-locale", "--encoding=UTF8"]));
        fs::write(cluster.folder.path().join("data/pg_hba.conf"), ACCESS_RULES).expect("initdb made the folder");
        cluster
    }

    /// The server and its port, once it is ready. If it exits first, its output is in `log`.
    fn launch(&self, port: u16, log: &mut String) -> Option<(Child, u16)> {
        let mut postgres = self.command("postgres");
        postgres.args(["-D", "data", "-h", "127.0.0.1", "-p", &port.to_string(), "-k"]).arg(self.folder.path());
        postgres.args([self.syncing, "--shared_buffers=16MB", "--ssl=on"]);
        postgres.args(["--ssl_ca_file=../client.crt", "--ssl_cert_file=../server.crt", "--ssl_key_file=../server.key"]);
        let mut server = postgres.stdout(Stdio::null()).stderr(Stdio::piped()).spawn().expect("postgres runs");
        let mut words = BufReader::new(server.stderr.take().expect("it is piped"));
        while words.read_line(log).is_ok_and(|bytes| bytes > 0) {
            if log.contains("ready to accept connections") {
                thread::spawn(move || io::copy(&mut words, &mut io::sink()));
                return Some((server, port));
            }
        }
        server.wait().expect("the server is a child");
        None
    }

    fn command(&self, program: &str) -> Command {
        let mut command = Command::new(self.programs.join(program));
        command.env_clear().env("PGCLIENTENCODING", "UTF8").current_dir(&self.folder).stdin(Stdio::null());
        if self.as_root {
            command.uid(UNPRIVILEGED_ID).gid(UNPRIVILEGED_ID);
        }
        command
    }
}

fn free_port() -> u16 {
    let free = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).and_then(|listener| listener.local_addr());
    free.expect("a free loopback port").port()
}

fn find_programs() -> PathBuf {
    let path = env::var_os("PATH").unwrap_or_default();
    let configured = Command::new("pg_config").arg("--bindir").output();
    let configured = configured.map(|output| String::from_utf8_lossy(&output.stdout).trim().into());
    let debian = fs::read_dir("/usr/lib/postgresql").into_iter().flatten().flatten().map(|v| v.path().join("bin"));
    let mut folders = env::split_paths(&path).chain(configured).chain(debian);
    let initdb = folders.find_map(|folder| folder.join("initdb").canonicalize().ok());
    initdb.expect("this test needs PostgreSQL's server; install the package `postgresql`").with_file_name("")
}

fn succeed(command: &mut Command) -> String {
    let output = command.output().unwrap_or_else(|cause| panic!("cannot run {command:?}: {cause}"));
    assert!(output.status.success(), "{command:?} failed: {}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8_lossy(&output.stdout).trim().to_owned()
}
