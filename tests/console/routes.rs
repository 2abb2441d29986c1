//! What the server gives the page, and to whom.

use std::fs::File;
use std::io::{BufRead, BufReader};

use reqwest::{Method, Response};
use rustix::pty::{OpenptFlags, ioctl_tiocgptpeer, openpt, unlockpt};
use serde_json::{Value, json};
use towline_client::Client;
use towline_client::wire::api::{Delivery, Message, Row, Start, Tail};
use towline_testkit::{Browser, Gate, Reply, ScriptedModel, Server, until};

use crate::TOWLINE;

pub async fn ask(url: &str, method: Method, path: &str, token: &str, body: Value) -> Response {
    // This installs the TLS provider that reqwest insists on.
    Client::new(url, token).unwrap();
    let http = reqwest::Client::builder()
        .no_proxy()
        .redirect(reqwest::redirect::Policy::none())
        .tls_certs_only([])
        .build()
        .unwrap();
    let request = http.request(method, format!("{url}{path}")).bearer_auth(token);
    if body.is_null() { request } else { request.json(&body) }.send().await.unwrap()
}

#[tokio::test]
async fn the_page_and_all_that_it_loads_are_served_under_a_strict_policy() {
    let server = Server::start(TOWLINE, Vec::new()).await;
    let mut paths = vec![reqwest::Url::parse(server.url()).unwrap()];
    let mut seen = 0;
    while let Some(url) = paths.get(seen).cloned() {
        let answer = ask(server.url(), Method::GET, url.path(), "", Value::Null).await;
        assert_eq!(answer.status(), 200, "{url}");
        let header = |name| answer.headers()[name].to_str().unwrap();
        let policy = header("content-security-policy");
        for rule in ["default-src 'none';", "script-src 'self';", "img-src 'self';", "frame-ancestors 'none';"] {
            assert!(policy.contains(rule) && !policy.contains("unsafe"), "{policy}");
        }
        assert_eq!((header("x-content-type-options"), header("referrer-policy")), ("nosniff", "no-referrer"));
        assert_eq!(header("content-type").starts_with("text/javascript"), url.path().ends_with(".js"));
        let text = answer.text().await.unwrap();
        let loads = |name: &&str| {
            name.starts_with(if seen == 0 { "console/" } else { "." }) && name.contains('/') && !name.contains(' ')
        };
        for loaded in text.split('"').filter(loads).map(|name| url.join(name).unwrap()).collect::<Vec<_>>() {
            if !paths.contains(&loaded) {
                paths.push(loaded);
            }
        }
        seen += 1;
    }
    assert!(paths.iter().any(|url| url.path() == "/console/server/render.js"));
}

#[tokio::test]
async fn rendering_and_links_are_for_accounts_only() {
    let server = Server::start(TOWLINE, Vec::new()).await;
    let pieces = json!([{"kind": "markdown", "text": "*a* <b>"}]);
    for path in ["/console/render", "/console/links"] {
        assert_eq!(ask(server.url(), Method::POST, path, "wrong", pieces.clone()).await.status(), 401);
    }
    let render = async |body| ask(server.url(), Method::POST, "/console/render", Server::TOKEN, body).await;
    assert_eq!(render(pieces).await.json::<Value>().await.unwrap()[0]["html"], "<p><em>a</em> &lt;b&gt;</p>\n");
    assert_eq!(render(json!([{"kind": "html"}])).await.status(), 400);
}

#[tokio::test]
async fn the_command_gives_a_link_that_works_once_and_the_log_has_none() {
    let server = Server::start(TOWLINE, Vec::new()).await;
    let link = String::from_utf8(server.command().arg("console").output().unwrap().stdout).unwrap();
    assert!(!link.contains(Server::TOKEN));
    assert!(Browser::follow(&link).await.is_some() && Browser::follow(&link).await.is_none());
    let log = server.log();
    assert!(log.contains("`towline console`") && !log.contains("#sign-in") && !log.contains(Server::TOKEN), "{log}");
}

#[tokio::test]
async fn a_server_on_a_terminal_prints_a_link() {
    let mut server = Server::start(TOWLINE, Vec::new()).await;
    server.stop();
    let flags = OpenptFlags::RDWR | OpenptFlags::NOCTTY | OpenptFlags::CLOEXEC;
    let terminal = File::from(openpt(flags).unwrap());
    unlockpt(&terminal).unwrap();
    let mut serve = tokio::process::Command::from(server.command());
    serve.args(["serve", "--listen", "127.0.0.1:0"]).stderr(ioctl_tiocgptpeer(&terminal, flags).unwrap());
    let _serving = serve.kill_on_drop(true).spawn().unwrap();
    drop(serve);
    let line = BufReader::new(&terminal).lines().map(Result::unwrap).find(|line| line.contains("console")).unwrap();
    assert!(Browser::follow(line.split_whitespace().last().unwrap()).await.is_some());
}

#[tokio::test]
async fn the_tail_has_all_that_waits_and_leads_back_to_the_start() {
    let model = ScriptedModel::start().await;
    let gates = [Gate::new(), Gate::new()];
    gates.iter().for_each(|gate| model.script(Reply::new().text("Working").pause(gate)));
    let server = Server::start(TOWLINE, model.env()).await;
    let client = Client::new(server.url(), Server::TOKEN).unwrap();
    let mut start = Start::new("Begin");
    start.model = Some("openai/m".into());
    let id = client.start(&start).await.unwrap().id;
    let spoken = async |replies| {
        let count = |rows: Vec<Row>| rows.iter().filter(|row| row.text() == "Working").count();
        until("a reply", async || (count(client.rows(id).await.unwrap()) == replies).then_some(())).await;
    };
    spoken(1).await;
    let queued = client.send(id, &Message::new("Later", Delivery::Queue)).await.unwrap().message_id;
    for number in 0..120 {
        client.send(id, &Message::new(format!("{number}"), Delivery::Steer)).await.unwrap();
    }
    gates[0].open();
    spoken(2).await;

    let read = async |query: String| -> Tail {
        let path = format!("/api/agents/{id}/tail{query}");
        ask(server.url(), Method::GET, &path, Server::TOKEN, Value::Null).await.json().await.unwrap()
    };
    let Tail { messages: mut rows, mut next, cursor } = read(String::new()).await;
    assert_eq!((rows.len(), rows[50].id), (51, queued));
    let after = format!("/api/agents/{id}/messages");
    let whole: Value = ask(server.url(), Method::GET, &after, Server::TOKEN, Value::Null).await.json().await.unwrap();
    assert_eq!(whole["cursor"], cursor.to_string());
    while let Some(before) = next {
        let earlier = read(format!("?before={before}")).await;
        rows.splice(..0, earlier.messages);
        next = earlier.next;
    }
    let mut expected = client.rows(id).await.unwrap();
    expected.sort_by_key(|row| row.metadata.position.unwrap_or(u64::MAX));
    assert_eq!(rows, expected);
}
