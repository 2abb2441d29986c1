//! The way to PostgreSQL: connections that die in silence, the URL's parameters, and PgBouncer.

#![cfg(feature = "postgres")]

use std::fs::{self, Permissions};
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::process::Stdio;
use std::time::Duration;

use futures_util::StreamExt;
use tokio::net::{TcpListener, TcpStream};
use tokio::process::Command;
use tokio::sync::watch;
use tokio::time::timeout;
use towline_store::{Commit, NewAgent, OWNER, Store};
use towline_testkit::{Postgres, until};
use towline_wire::api::AgentId;
use uuid::Uuid;

const LEASE: Duration = Duration::from_millis(700);
/// Only a broken test waits this long.
const PATIENCE: Duration = Duration::from_secs(60);

/// Each send on the channel silences the connections that are open. They stay open, and the kernel still acknowledges.
async fn relay_to(postgres: &Postgres) -> (String, watch::Sender<()>) {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let url = at_port(postgres, listener.local_addr().unwrap().port());
    let port = postgres.port();
    let silence = watch::Sender::new(());
    let silenced = silence.clone();
    tokio::spawn(async move {
        while let Ok((mut client, _)) = listener.accept().await {
            let mut silenced = silenced.subscribe();
            tokio::spawn(async move {
                let mut server = TcpStream::connect(("127.0.0.1", port)).await.unwrap();
                tokio::select! {
                    biased;
                    _ = silenced.changed() => std::future::pending().await,
                    _ = tokio::io::copy_bidirectional(&mut client, &mut server) => {}
                }
            });
        }
    });
    (url, silence)
}

fn at_port(postgres: &Postgres, port: u16) -> String {
    postgres.url().replace(&format!(":{}/", postgres.port()), &format!(":{port}/"))
}

async fn new_agent(store: &Store) -> AgentId {
    let id = AgentId(Uuid::new_v4());
    let agent = NewAgent {
        fork: None,
        id,
        account: OWNER,
        idempotency_key: None,
        repository: String::new(),
        summary: "{}".into(),
        agent_spec: "{}".into(),
        model_keys: Vec::new(),
        owner: None,
    };
    assert!(store.create_agent(&agent, &Commit::default()).await.unwrap());
    id
}

async fn commits_and_hears(store: &Store) {
    store.commit(new_agent(store).await, Commit::default()).await.unwrap();
    let mut notifications = store.listen().await.unwrap();
    store.notify("news").await.unwrap();
    assert_eq!(notifications.next().await.unwrap(), "news");
}

async fn refusal(url: &str) -> String {
    Store::connect(url, LEASE).await.err().unwrap_or_else(|| panic!("{url} was taken")).to_string()
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn connections_that_go_silent_fail_and_are_replaced() {
    let postgres = Postgres::start();
    let (url, silence) = relay_to(&postgres).await;
    let store = Store::connect(&url, LEASE).await.unwrap();
    let mut notifications = store.listen().await.unwrap();
    let agent = new_agent(&store).await;

    // The commit is under way when its connection goes silent.
    let mut blocker = <sqlx::PgConnection as sqlx::Connection>::connect(&postgres.url()).await.unwrap();
    sqlx::raw_sql("BEGIN; LOCK agents").execute(&mut blocker).await.unwrap();
    let (outcome, ()) = tokio::join!(timeout(PATIENCE, store.commit(agent, Commit::default())), async {
        let waiting = || sqlx::query("SELECT 1 FROM pg_locks WHERE NOT granted");
        while waiting().fetch_optional(&mut blocker).await.unwrap().is_none() {
            tokio::time::sleep(Duration::from_millis(5)).await;
        }
        silence.send_replace(());
        sqlx::raw_sql("ROLLBACK").execute(&mut blocker).await.unwrap();
    });
    let error = outcome.expect("the commit hangs").unwrap_err().to_string();
    assert!(error.contains("no answer came"), "{error}");
    assert_eq!(timeout(PATIENCE, notifications.next()).await.expect("the listener hangs"), None);

    store.commit(agent, Commit::default()).await.unwrap();
    commits_and_hears(&store).await;
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn a_blocked_statement_ends_and_a_quiet_listener_stays() {
    let postgres = Postgres::start();
    let store = Store::connect(&postgres.url(), LEASE).await.unwrap();
    let mut notifications = store.listen().await.unwrap();
    let agent = new_agent(&store).await;
    let mut blocker = <sqlx::PgConnection as sqlx::Connection>::connect(&postgres.url()).await.unwrap();
    sqlx::raw_sql("BEGIN; LOCK agents").execute(&mut blocker).await.unwrap();
    let (heard, ()) = tokio::join!(notifications.next(), async {
        // Together these outlast the silence that a connection is allowed while it is owed an answer.
        for _ in 0..2 {
            let error = store.commit(agent, Commit::default()).await.unwrap_err().to_string();
            assert!(error.contains("statement timeout"), "{error}");
        }
        store.notify("news").await.unwrap();
    });
    assert_eq!(heard.unwrap(), "news");
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn parameters_are_honoured_or_refused_by_name() {
    let postgres = Postgres::start();
    let url = postgres.url();
    let honoured =
        "channel_binding=require&target_session_attrs=read-write&application_name=replica-1&keepalives_idle=5";
    let store = Store::connect(&format!("\u{feff}{url}?{honoured}\r\n"), LEASE).await.unwrap();
    commits_and_hears(&store).await;
    let sessions =
        "SELECT DISTINCT ssl FROM pg_stat_activity JOIN pg_stat_ssl USING (pid) WHERE application_name = 'replica-1'";
    assert_eq!(postgres.sql(sessions), "t");

    postgres.sql("CREATE ROLE by_certificate LOGIN SUPERUSER");
    let folder = postgres.folder().display();
    let unnamed = format!("postgres://by_certificate@db.invalid:{}/shop?hostaddr=127.0.0.1", postgres.port());
    assert!(refusal(&unnamed).await.contains("certificate"));
    Store::connect(&format!("{unnamed}&sslcert={folder}/client.crt&sslkey={folder}/client.key"), LEASE).await.unwrap();

    for (query, words) in [
        ("channel_binding=require&sslmode=disable", "channel binding"),
        ("target_session_attrs=standby", "target_session_attrs"),
        ("target_session_attrs=read-write&options=-cdefault_transaction_read_only%3Don", "read-only"),
        ("client_encoding=LATIN1", "client_encoding"),
        ("schema=shop", "schema"),
        ("keepalives_idle=soon", "keepalives_idle"),
        ("gssencmode=require", "gssencmode"),
        ("require_auth=scram-sha-256", "require_auth"),
        ("sslcrl=revoked.pem", "sslcrl"),
    ] {
        let error = refusal(&format!("{url}?{query}")).await;
        assert!(error.contains(words), "{query}: {error}");
    }
    Store::connect(&format!("{url}?options=-csearch_path%3Dpublic"), LEASE).await.unwrap();
}

#[tokio::test]
#[ignore = "needs PostgreSQL and PgBouncer"]
async fn a_stock_pgbouncer_serves_the_store() {
    let postgres = Postgres::start();
    let folder = tempfile::tempdir().unwrap();
    fs::set_permissions(&folder, Permissions::from_mode(0o755)).unwrap();
    let port = TcpListener::bind("127.0.0.1:0").await.unwrap().local_addr().unwrap().port();
    fs::write(folder.path().join("users"), format!("\"keeper\" \"{}\"\n", postgres.password())).unwrap();
    let settings = format!(
        "[databases]\nshop = host=127.0.0.1 port={}\n\
         [pgbouncer]\nlisten_addr = 127.0.0.1\nlisten_port = {port}\nunix_socket_dir =\nauth_file = users\n",
        postgres.port()
    );
    fs::write(folder.path().join("pgbouncer.ini"), settings).unwrap();
    let mut pgbouncer = Command::new("pgbouncer");
    pgbouncer.env("PATH", format!("{}:/usr/sbin", std::env::var("PATH").unwrap_or_default()));
    pgbouncer.arg("pgbouncer.ini").current_dir(&folder).stderr(Stdio::null()).kill_on_drop(true);
    // It refuses to run as root.
    if folder.path().metadata().unwrap().uid() == 0 {
        pgbouncer.uid(65534).gid(65534);
    }
    let _pgbouncer = pgbouncer.spawn().expect("this test needs the package `pgbouncer`");
    until("PgBouncer", async || TcpStream::connect(("127.0.0.1", port)).await.ok()).await;
    commits_and_hears(&Store::connect(&at_port(&postgres, port), PATIENCE).await.unwrap()).await;
}
