//! Requests that come with a whole URL.

use towline_egress::Reach;

use crate::rig::{Rig, assert_status, head, rest, send, through};

const EMPTY: &str = "HTTP/1.1 204 No Content\r\n\r\n";

#[tokio::test]
async fn the_origin_sees_the_judged_host_and_nothing_meant_for_the_proxy() {
    let rig = Rig::new(Reach::Public).await;
    let headers = "Host: other\r\nProxy-Authorization: Basic eA==\r\nConnection: x-hop\r\nX-Hop: 1\r\nx-KEPT: 2";
    let mut client = rig.client(&format!("GET http://{}/@a%2fb?c=d HTTP/1.1\r\n{headers}\r\n\r\n", rig.address)).await;
    let mut origin = rig.accept().await;
    let seen = head(&mut origin).await;
    let mut lines: Vec<_> = seen.trim().lines().collect();
    lines.sort();
    assert_eq!(lines, ["GET /@a%2fb?c=d HTTP/1.1", &format!("Host: {}", rig.address), "x-KEPT: 2"]);
    send(&mut origin, "HTTP/1.1 302 Found\r\nLocation: /next\r\nKeep-Alive: max=1\r\nContent-Length: 0\r\n\r\n").await;
    let answer = head(&mut client).await;
    assert!(answer.contains("302 Found") && answer.contains("Location: /next") && !answer.contains("Keep"), "{answer}");
}

#[tokio::test]
async fn bodies_flow_before_they_are_whole() {
    let rig = Rig::new(Reach::Public).await;
    let chunked = "Transfer-Encoding: chunked\r\n\r\n5\r\nfirst\r\n";
    let mut client = rig.client(&format!("POST http://{}/ HTTP/1.1\r\n{chunked}", rig.address)).await;
    let mut origin = rig.accept().await;
    through(&mut origin, "first").await;
    send(&mut client, "4\r\nlast\r\n0\r\n\r\n").await;
    through(&mut origin, "last\r\n0\r\n\r\n").await;
    send(&mut origin, &format!("HTTP/1.1 200 OK\r\n{chunked}")).await;
    through(&mut client, "first\r\n").await;
    // A download that is cut short must not look whole.
    drop(origin);
    assert_eq!(rest(&mut client).await, b"");
}

#[tokio::test]
async fn a_connection_is_kept_and_replaced_when_the_origin_closes_it() {
    let rig = Rig::new(Reach::Public).await;
    let request = format!("GET http://{}/ HTTP/1.1\r\n\r\n", rig.address);
    let mut client = rig.client(&request).await;
    let mut origin = rig.accept().await;
    for _ in 0..2 {
        head(&mut origin).await;
        send(&mut origin, EMPTY).await;
        assert_status(&head(&mut client).await, 204);
        send(&mut client, &request).await;
    }
    head(&mut origin).await;
    drop(origin);
    let mut origin = rig.accept().await;
    head(&mut origin).await;
    send(&mut origin, EMPTY).await;
    assert_status(&head(&mut client).await, 204);
}

#[tokio::test]
async fn an_https_url_is_never_sent_in_the_clear() {
    let rig = Rig::new(Reach::Public).await;
    let mut client = rig.client(&format!("GET https://{}/secret HTTP/1.1\r\n\r\n", rig.address)).await;
    let mut origin = rig.accept().await;
    tokio::io::AsyncWriteExt::shutdown(&mut origin).await.unwrap();
    assert_status(&head(&mut client).await, 502);
    assert!(!String::from_utf8_lossy(&rest(&mut origin).await).contains("secret"));
}
