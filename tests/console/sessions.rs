//! Browsers' sessions as the server keeps them, and the command that opens and ends them.

use std::fs::File;
use std::os::unix::fs::PermissionsExt;
use std::os::unix::process::CommandExt;

use reqwest::Method;
use rustix::pty::{OpenptFlags, ioctl_tiocgptpeer, openpt, unlockpt};
use serde_json::{Value, json};
use towline_client::Client;
use towline_client::wire::api::Start;
use towline_client::wire::endpoint::Attach;
use towline_testkit::{Browser, Server, until};

use crate::TOWLINE;
use crate::routes::ask;

fn console(server: &Server, options: &[&str]) -> String {
    let output = server.command().arg("console").args(options).output().unwrap();
    assert!(output.status.success(), "{output:?}");
    String::from_utf8(output.stdout).unwrap().trim().into()
}

#[tokio::test]
async fn a_session_makes_nothing_that_outlasts_it_and_its_end_closes_its_streams() {
    let server = Server::start(TOWLINE, Vec::new()).await;
    let browser = Browser::follow(&console(&server, &[])).await.unwrap();
    let ticket = browser.ticket(server.url()).await.unwrap();
    for (path, status) in [("/console/links", 403), ("/console/sign-in", 401), ("/api/accounts", 403)] {
        assert_eq!(ask(server.url(), Method::POST, path, &ticket, json!({"name": "a"})).await.status(), status);
    }
    let forged = format!("{}.AAAA", ticket.rsplit_once('.').unwrap().0);
    assert_eq!(ask(server.url(), Method::GET, "/api/agents", &forged, Value::Null).await.status(), 401);

    let client = Client::new(server.url(), &ticket).unwrap();
    let mut start = Start::new("true");
    start.model = Some("shell".into());
    let id = client.start(&start).await.unwrap().id;
    let attach = async || client.connect().await.unwrap().attach(&Attach::new(id.to_string())).await.ok();
    let socket = until("the sandbox", attach).await;
    let events = ask(server.url(), Method::GET, &format!("/api/agents/{id}/events"), &ticket, Value::Null).await;
    assert_eq!(events.status(), 200);
    let unused = console(&server, &[]);

    console(&server, &["--sign-out"]);
    let closed = async { tokio::join!(socket.ended(), events.text()) };
    tokio::time::timeout(std::time::Duration::from_secs(60), closed).await.unwrap().1.unwrap();
    assert!(client.agent(id).await.is_err() && browser.ticket(server.url()).await.is_none());
    assert!(Browser::follow(&unused).await.is_none());
}

#[tokio::test]
async fn a_background_server_keeps_its_port_and_its_sessions_until_the_port_or_the_token_changes() {
    struct Background(Server);
    impl Drop for Background {
        fn drop(&mut self) {
            self.0.command().args(["serve", "--stop"]).output().unwrap();
        }
    }
    let mut server = Server::start(TOWLINE, Vec::new()).await;
    server.stop();
    let server = &Background(server).0;
    let stop = || assert!(server.command().args(["serve", "--stop"]).output().unwrap().status.success());
    let url = |link: &str| link.split_once("/#").unwrap().0.to_owned();

    let link = console(server, &[]);
    let browser = Browser::follow(&link).await.unwrap();
    let unused = console(server, &[]);
    stop();
    assert_eq!(url(&console(server, &[])), url(&link));
    assert!(browser.ticket(&url(&link)).await.is_some());
    assert!(Browser::follow(&unused).await.is_none());

    stop();
    let taken = std::net::TcpListener::bind(url(&link).trim_start_matches("http://")).unwrap();
    let moved = console(server, &[]);
    drop(taken);
    assert!(browser.ticket(&url(&moved)).await.is_none());

    let browser = Browser::follow(&moved).await.unwrap();
    stop();
    assert!(server.command().env("TOWLINE_TOKEN", "another").arg("ls").output().unwrap().status.success());
    assert!(browser.ticket(&url(&moved)).await.is_none());
}

/// The status line of the answer to a GET, when the user `nobody` sends it.
fn as_nobody(url: &str, token: &str) -> String {
    let (address, path) = url.trim_start_matches("http://").split_once('/').unwrap();
    let script = r#"exec 3<>"/dev/tcp/${1/://}"
        printf 'GET /%s HTTP/1.1\r\nhost: %s\r\nauthorization: Bearer %s\r\n\r\n' "$2" "$1" "$3" >&3; head -1 <&3"#;
    let mut bash = std::process::Command::new("bash");
    let output = bash.args(["-c", script, "", address, path, token]).current_dir("/").uid(65534).output().unwrap();
    String::from_utf8(output.stdout).unwrap()
}

/// Runs `towline console` on a terminal, and gives it with the address that it has passed to `xdg-open`.
async fn open_browser(server: &Server) -> (tokio::process::Child, File, String) {
    let folder = tempfile::tempdir().unwrap();
    let opener = folder.path().join("xdg-open");
    std::fs::write(&opener, "#!/bin/sh\necho \"$@\" > \"$0.opened\"\n").unwrap();
    std::fs::set_permissions(&opener, PermissionsExt::from_mode(0o755)).unwrap();
    let flags = OpenptFlags::RDWR | OpenptFlags::NOCTTY | OpenptFlags::CLOEXEC;
    let terminal = File::from(openpt(flags).unwrap());
    unlockpt(&terminal).unwrap();
    let mut command = tokio::process::Command::from(server.command());
    command.arg("console").env("PATH", folder.path()).stdout(ioctl_tiocgptpeer(&terminal, flags).unwrap());
    let child = command.kill_on_drop(true).spawn().unwrap();
    let opened =
        async || Some(std::fs::read_to_string(opener.with_extension("opened")).ok()?.strip_suffix('\n')?.into());
    (child, terminal, until("xdg-open to be run", opened).await)
}

#[tokio::test]
async fn the_link_is_not_among_the_arguments_of_xdg_open() {
    let server = Server::start(TOWLINE, Vec::new()).await;
    let (mut command, _terminal, opened) = open_browser(&server).await;
    assert_eq!(ask(&opened, Method::GET, "x", "", Value::Null).await.status(), 403);
    let answer = ask(&opened, Method::GET, "", "", Value::Null).await;
    let link = answer.headers()["location"].to_str().unwrap();
    assert!(!opened.contains(link.split_once('=').unwrap().1));
    Browser::follow(link).await.unwrap();
    assert!(command.wait().await.unwrap().success());
}

#[tokio::test]
#[ignore = "needs root and bash, to act as a second user"]
async fn another_user_gets_no_link_and_cannot_use_a_session() {
    let server = Server::start(TOWLINE, Vec::new()).await;
    let (_command, _terminal, opened) = open_browser(&server).await;
    assert!(as_nobody(&opened, "").contains("403"));
    let browser = Browser::follow(&console(&server, &[])).await.unwrap();
    let agents = format!("{}/api/agents", server.url());
    assert!(as_nobody(&agents, Server::TOKEN).contains("200"));
    assert!(as_nobody(&agents, &browser.ticket(server.url()).await.unwrap()).contains("401"));
}
