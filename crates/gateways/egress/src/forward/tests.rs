//! An upstream proxy on loopback. The routes are made here, since no policy sends a loopback target through one.

use std::convert::Infallible;

use hyper::server::conn::http1;
use hyper::service::service_fn;
use tokio::io::{AsyncReadExt, AsyncWriteExt, duplex};
use tokio::net::TcpListener;
use tokio::task::JoinHandle;

use super::*;
use crate::upstream::Upstreams;

const SIGNED_IN: &str = "Proxy-Authorization: Basic bWU6cEBzcw==\r\n";

/// The way to a target through a proxy that gives `answer`, and the head that the proxy is sent.
async fn through_proxy(purpose: Purpose, answer: &'static str) -> (Destination, JoinHandle<String>) {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let address = listener.local_addr().unwrap();
    let upstreams = Upstreams::read(|name| (name == "ALL_PROXY").then(|| format!("http://me:p%40ss@{address}")));
    let target = Target::parse("localhost", Some(address.port())).unwrap();
    let route = Route::Proxied(upstreams.unwrap().by_name(&target, true).unwrap().clone());
    let heard = tokio::spawn(async move {
        let mut stream = listener.accept().await.unwrap().0;
        let mut head = String::new();
        while !head.ends_with("\r\n\r\n") {
            head.push(stream.read_u8().await.unwrap().into());
        }
        stream.write_all(answer.as_bytes()).await.unwrap();
        head.replace(&address.port().to_string(), "PORT")
    });
    (Destination { target, purpose, route }, heard)
}

/// What the proxy hears of a plain request, and what the client then gets.
async fn get(answer: &'static str) -> (String, String) {
    let (destination, heard) = through_proxy(Purpose::Http, answer).await;
    let (mut client, served) = duplex(4096);
    client.write_all(format!("GET http://{}/a?b HTTP/1.0\r\n\r\n", destination.target).as_bytes()).await.unwrap();
    let destination = std::sync::Mutex::new(Some(destination));
    let kept = tokio::sync::Mutex::new(None);
    let service = service_fn(|request| async {
        let destination = destination.lock().unwrap().take().unwrap();
        let response = forward(&Resolver::new(), &mut *kept.lock().await, destination, request).await;
        Ok::<_, Infallible>(response.unwrap_or_else(|failure| failure.response().map(Either::Right)))
    });
    http1::Builder::new().serve_connection(TokioIo::new(served), service).await.unwrap();
    let mut got = String::new();
    client.read_to_string(&mut got).await.unwrap();
    (heard.await.unwrap(), got)
}

#[tokio::test]
async fn a_plain_request_goes_to_the_proxy_whole() {
    let (heard, got) = get("HTTP/1.1 200 OK\r\n\r\nthe file").await;
    assert!(heard.starts_with("GET http://localhost:PORT/a?b HTTP/1.1\r\n") && heard.contains(SIGNED_IN), "{heard}");
    assert!(got.ends_with("the file"), "{got}");
}

#[tokio::test]
async fn the_proxys_challenge_and_error_page_stay_with_the_server() {
    let (_, got) = get("HTTP/1.1 407 No\r\nProxy-Authenticate: Basic\r\n\r\n").await;
    assert!(got.contains(" 502 ") && got.contains("upstream proxy answered 407"), "{got}");
    let (_, got) = get("HTTP/1.1 503 No\r\nContent-Type: text/html\r\n\r\nBasic bWU6cEBzcw==").await;
    assert!(got.contains(" 503 ") && !got.contains("bWU6"), "{got}");
}

#[tokio::test]
async fn a_tunnel_is_asked_of_the_proxy_by_name() {
    let (destination, heard) =
        through_proxy(Purpose::Tunnel, "HTTP/1.0 200 Connection established\r\n\r\nbanner").await;
    let mut stream =
        dial(&Resolver::new(), &destination.route, &destination.target, destination.purpose).await.unwrap();
    let mut got = String::new();
    stream.read_to_string(&mut got).await.unwrap();
    let heard = heard.await.unwrap();
    assert!(heard.starts_with("CONNECT localhost:PORT HTTP/1.1\r\n") && heard.contains(SIGNED_IN), "{heard}");
    assert_eq!(got, "banner");

    let (destination, _) = through_proxy(Purpose::Tunnel, "HTTP/1.1 403 Forbidden\r\n\r\n").await;
    let failure =
        dial(&Resolver::new(), &destination.route, &destination.target, destination.purpose).await.err().unwrap();
    assert_eq!(failure.response().status(), StatusCode::FORBIDDEN);
}
