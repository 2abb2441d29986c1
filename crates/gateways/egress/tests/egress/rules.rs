//! What is refused, and how that is told.

use tokio::net::TcpSocket;
use tokio::process::Command;
use towline_egress::{HostList, Reach};

use crate::rig::{Rig, assert_status, head, send, through};

#[tokio::test]
async fn a_private_address_is_refused_however_it_is_written() {
    let rig = Rig::new(Reach::Public).await;
    rig.admit(&[]);
    for host in ["127.0.0.1", "LocalHost", "2130706433", "0x7f.1", "[::ffff:127.0.0.1]"] {
        let asked = format!("{host}:{}", rig.port);
        let named = if host == "LocalHost" { asked.to_lowercase() } else { rig.address.clone() };
        for line in [format!("CONNECT {asked}"), format!("GET http://{asked}/"), format!("GET https://me@{asked}/")] {
            let mut client = rig.client(&format!("{line} HTTP/1.1\r\n\r\n")).await;
            let head = head(&mut client).await;
            let body = through(&mut client, "\n").await;
            assert!(head.starts_with(&format!("HTTP/1.1 403 Towline refused {named}: ")), "{head}");
            assert!(body.contains(&named) && body.contains("TOWLINE_EGRESS_ALLOW"), "{body}");
            assert_eq!(rig.take_refused(), [&*named]);
        }
    }
    rig.assert_origin_untouched().await;
}

#[tokio::test]
async fn a_changed_policy_holds_on_an_open_connection() {
    let rig = Rig::new(Reach::Public).await;
    rig.admit(&[&format!("localhost:{}", rig.port)]);
    assert_status(&rig.ask(&format!("CONNECT {}", rig.address)).await, 403);
    let request = format!("GET http://localhost:{}/ HTTP/1.1\r\n\r\n", rig.port);
    let mut client = rig.client(&request).await;
    let mut origin = rig.accept().await;
    head(&mut origin).await;
    send(&mut origin, "HTTP/1.1 204 No Content\r\n\r\n").await;
    assert_status(&head(&mut client).await, 204);
    rig.admit(&[]);
    send(&mut client, &request).await;
    assert_status(&head(&mut client).await, 403);
}

#[tokio::test]
async fn an_agents_network_only_narrows_the_policy() {
    let rig = Rig::new(Reach::None).await;
    let answer = rig.ask(&format!("CONNECT {}", rig.address)).await;
    assert!(answer.contains("403") && answer.contains("has no network"), "{answer}");
    assert_eq!(rig.take_refused(), [&*rig.address]);
    rig.assert_origin_untouched().await;

    let rig = Rig::new(Reach::Hosts(HostList::parse(&["localhost".into()]).unwrap())).await;
    let listed = format!("CONNECT localhost:{}", rig.port);
    let unlisted = format!("CONNECT {}", rig.address);
    assert!(rig.ask(&unlisted).await.contains("not in this agent's list"));
    assert_status(&rig.ask(&listed).await, 200);
    rig.admit(&[]);
    assert!(rig.ask(&listed).await.contains("not a public address"));
}

#[tokio::test]
async fn a_wrong_request_or_a_dead_server_is_not_a_refusal() {
    let rig = Rig::new(Reach::Public).await;
    let dead = TcpSocket::new_v4().unwrap();
    for line in ["GET /", "CONNECT 127.0.0.1", "GET ftp://ADDRESS/", "TRACE http://ADDRESS/", "not a request"] {
        assert_status(&rig.ask(&line.replace("ADDRESS", &rig.address)).await, 400);
    }
    dead.bind(([127, 0, 0, 1], 0).into()).unwrap();
    let dead = dead.local_addr().unwrap().to_string();
    rig.admit(&[&dead]);
    assert!(rig.ask(&format!("CONNECT {dead}")).await.contains(&format!("502 Towline could not reach {dead}")));
    assert!(rig.take_refused().is_empty());
}

#[tokio::test]
#[ignore = "needs curl"]
async fn curl_downloads_both_ways_and_shows_a_refusal() {
    let rig = Rig::new(Reach::Public).await;
    let proxy = rig.gateway.listen().await.unwrap();
    let curl = async |option| {
        let mut curl = Command::new("curl");
        curl.args(["-q", "-sS", "--noproxy", "", "--proxy", &proxy.url(), option, &format!("http://{}/", rig.address)]);
        String::from_utf8(curl.output().await.unwrap().stdout).unwrap()
    };
    for option in ["--proxytunnel", "--no-proxytunnel"] {
        let serving = async {
            let mut origin = rig.accept().await;
            head(&mut origin).await;
            send(&mut origin, "HTTP/1.0 200 OK\r\n\r\nthe file").await;
        };
        assert_eq!(tokio::join!(curl(option), serving).0, "the file");
    }
    rig.admit(&[]);
    assert!(curl("--no-proxytunnel").await.starts_with(&format!("Towline refused {}", rig.address)));
}
