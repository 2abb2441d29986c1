//! The real `psql` and `pgbench`, through a listener that stands for the sandbox's port, to a real server.

use std::process::Stdio;

use rustix::process::{Pid, Signal, kill_process};
use tokio::io::{AsyncBufReadExt, BufReader};
use tokio::net::TcpListener;
use tokio::process::Command;
use towline_database::{Database, Error};
use towline_testkit::Postgres;

const IS_ENCRYPTED: &str = "select ssl from pg_stat_ssl where pid = pg_backend_pid()";

/// One of PostgreSQL's programs, with no password, pointed at a tunnel to `url` that lasts as long as the test.
async fn client(postgres: &Postgres, program: &str, url: &str) -> Command {
    let database: Database = url.parse().unwrap();
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let mut command = Command::new(postgres.program(program));
    command.env_clear().env("PGHOST", "127.0.0.1").env("PGPORT", listener.local_addr().unwrap().port().to_string());
    command.env("PGUSER", "towline").env("PGDATABASE", "towline").kill_on_drop(true);
    tokio::spawn(async move {
        loop {
            let database = database.clone();
            let (socket, _) = listener.accept().await.unwrap();
            socket.set_nodelay(true).unwrap();
            tokio::spawn(async move { database.serve(socket).await });
        }
    });
    command
}

async fn outcome(command: &mut Command) -> Result<String, String> {
    let output = command.output().await.unwrap();
    let text = |bytes| String::from_utf8(bytes).unwrap().trim().to_owned();
    if output.status.success() { Ok(text(output.stdout)) } else { Err(text(output.stderr)) }
}

async fn psql(postgres: &Postgres, url: &str, query: &str) -> Result<String, String> {
    outcome(client(postgres, "psql", url).await.args(["-XAtwc", query])).await
}

async fn check(url: &str) -> Result<(), Error> {
    url.parse::<Database>().unwrap().check().await
}

/// Gives the server a new certificate, which `script` writes to `new.crt` and `new.key`.
async fn recertify(postgres: &Postgres, script: &str) {
    let script = format!("{script}; cat new.crt > server.crt; cat new.key > server.key");
    outcome(Command::new("sh").args(["-ec", &script]).current_dir(postgres.folder())).await.unwrap();
    let loaded = "select pg_conf_load_time()";
    let before = postgres.sql(loaded);
    postgres.sql("select pg_reload_conf()");
    while postgres.sql(loaded) == before {}
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn a_program_with_no_password_gets_the_urls_session() {
    let postgres = Postgres::start();
    let url = postgres.url();
    let who = "select current_user, current_database(), current_setting('application_name')";
    assert_eq!(psql(&postgres, &url, who).await.unwrap(), "keeper|shop|psql");
    let large = psql(&postgres, &url, "select repeat('x', 8000000)").await.unwrap();
    assert_eq!(large.len(), 8_000_000);

    let mut tuned = client(&postgres, "psql", &format!("{url}?options=-c%20work_mem%3D7MB&schema=app")).await;
    tuned.env("PGOPTIONS", "-c lock_timeout=3s").arg("-XAt");
    tuned.args(["-c", "show work_mem", "-c", "show lock_timeout", "-c", "show search_path"]);
    assert_eq!(outcome(&mut tuned).await.unwrap(), "7MB\n3s\napp");

    let mut replica = client(&postgres, "psql", &url).await;
    let refusal = outcome(replica.args(["replication=database", "-Xc", "IDENTIFY_SYSTEM"])).await.unwrap_err();
    assert!(refusal.contains("syntax error"), "{refusal}");
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn every_way_of_logging_in_works() {
    let postgres = Postgres::start();
    let url = postgres.url();
    let port = postgres.port();
    let folder = postgres.folder().display();
    postgres
        .sql("set password_encryption = md5; create user by_md5 password 'a'; create user by_cleartext password 'b'");
    for (url, encrypted) in [
        (format!("{url}?sslmode=disable"), "f"),
        (format!("{url}?sslmode=prefer"), "t"),
        (format!("{url}?sslmode=require&channel_binding=require"), "t"),
        (format!("{url}?channel_binding=disable"), "t"),
        (format!("{url}?sslmode=verify-full&sslrootcert={folder}/server.crt"), "t"),
        (format!("postgres://by_md5:a@127.0.0.1:{port}/shop"), "t"),
        (format!("postgres://by_cleartext:b@127.0.0.1:{port}/shop"), "t"),
        (format!("postgres://keeper@:{port}/shop?host={folder}"), "f"),
    ] {
        check(&url).await.unwrap();
        assert_eq!(psql(&postgres, &url, IS_ENCRYPTED).await.unwrap(), encrypted, "{url}");
    }
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn a_failed_login_is_explained_on_both_sides() {
    let postgres = Postgres::start();
    let url = postgres.url();
    let port = postgres.port();
    for (url, reason) in [
        (format!("postgres://keeper:hunter2@127.0.0.1:{port}/shop"), "password authentication failed"),
        (format!("postgres://keeper@127.0.0.1:{port}/shop"), "PGPASSWORD"),
        (format!("{url}s"), "database \"shops\" does not exist"),
        (format!("{url}?sslmode=disable&channel_binding=require"), "channel binding"),
        (format!("{url}?sslmode=verify-full"), "sslrootcert"),
        (format!("{url}?host={}/absent", postgres.folder().display()), "cannot reach"),
    ] {
        let outside = check(&url).await.unwrap_err().to_string();
        let inside = psql(&postgres, &url, "select 1").await.unwrap_err();
        for words in [outside, inside] {
            assert!(words.contains(reason), "{words}");
            assert!(!words.contains("hunter2") && !words.contains(postgres.password()), "{words}");
        }
    }
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn certificates_are_judged_as_libpq_judges_them() {
    let postgres = Postgres::start();
    let key = "-nodes -newkey rsa:2048";
    let signed = |name: &str, options: &str| {
        format!(
            "openssl req -x509 {key} -subj /CN=authority -keyout ca.key -out ca.crt
             openssl req -x509 {key} -subj /CN=authority -keyout other.key -out other.crt
             echo 'basicConstraints=CA:FALSE\n{name}' > extensions
             openssl req -new {key} -subj /CN=127.0.0.1 -keyout new.key |
                 openssl x509 -req -CA ca.crt -CAkey ca.key -set_serial 1 {options} -out new.crt"
        )
    };
    let accepts = async |mode: &str, roots: &str| {
        let roots = postgres.folder().join(roots);
        let query = format!("sslmode={mode}&sslrootcert={}&channel_binding=require", roots.display());
        match check(&format!("{}?{query}", postgres.url())).await {
            Ok(()) => true,
            Err(Error::Tls(_)) => false,
            Err(error) => panic!("{error}"),
        }
    };
    recertify(&postgres, &signed("subjectAltName=DNS:elsewhere.invalid", "-sha384 -extfile extensions")).await;
    assert!(accepts("verify-ca", "ca.crt").await);
    assert!(!accepts("verify-full", "ca.crt").await);
    assert!(!accepts("require", "other.crt").await);

    recertify(&postgres, &signed("", "-sha512 -extfile extensions")).await;
    assert!(accepts("verify-full", "ca.crt").await);
    assert!(!accepts("verify-full", "other.crt").await);

    // With no extensions, OpenSSL before 3.2 writes a version 1 certificate.
    recertify(&postgres, &signed("", "")).await;
    check(&format!("{}?sslmode=require&channel_binding=require", postgres.url())).await.unwrap();
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn ctrl_c_cancels_a_query() {
    let postgres = Postgres::start();
    let mut psql = client(&postgres, "psql", &postgres.url()).await;
    psql.args(["-Xc", "do $$ begin raise notice 'running'; perform pg_sleep(60); end $$"]);
    let mut psql = psql.stderr(Stdio::piped()).spawn().unwrap();
    let mut lines = BufReader::new(psql.stderr.take().unwrap()).lines();
    assert!(lines.next_line().await.unwrap().unwrap().contains("running"));
    kill_process(Pid::from_raw(psql.id().unwrap() as i32).unwrap(), Signal::INT).unwrap();
    while !lines.next_line().await.unwrap().expect("no cancellation").contains("due to user request") {}
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn pgbench_runs_sixteen_clients() {
    let postgres = Postgres::start();
    outcome(client(&postgres, "pgbench", &postgres.url()).await.args(["-i", "-q"])).await.unwrap();
    let mut pgbench = client(&postgres, "pgbench", &postgres.url()).await;
    outcome(pgbench.args(["-c", "16", "-t", "25", "-M", "prepared"])).await.unwrap();
    assert_eq!(postgres.sql("select count(*) from pgbench_history"), "400");
}
