use futures_util::FutureExt;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use towline_link::{Connection, End, Port};
use towline_wire::channel::Exec;

use crate::rig::{PATIENCE, Rig, assert_says, collect, compile, contents, noise, patiently, refusal, sh};

const CONNECT: &str = "exec 3<>/dev/tcp/127.0.0.1/81";

#[tokio::test(flavor = "multi_thread")]
async fn bytes_flow_both_ways_and_early_ones_are_kept() {
    let rig = Rig::new().await;
    // A wait that is given up must not swallow the connection.
    assert!(rig.next_connection(Port::Postgres).now_or_never().is_none());
    let command = rig.exec(&format!("{CONNECT}; printf early >&3; head -c 5 <&3"), PATIENCE).await.unwrap();
    let Connection { from_container, mut to_container } = rig.next_connection(Port::Postgres).await.unwrap();
    to_container.send("rep".into()).await.unwrap();
    to_container.send("ly".into()).await.unwrap();
    assert_eq!(collect(from_container).await, b"early");
    assert_eq!(command.wait().await.unwrap().output, "reply");
    to_container.send("late".into()).await.unwrap();
    assert_eq!(sh(&rig, "echo alive").await, "alive");
}

#[tokio::test(flavor = "multi_thread")]
async fn dropping_a_connection_flushes_it_and_then_closes_the_socket() {
    let rig = Rig::new().await;
    for data in [Vec::new(), noise(1, 6 << 20)] {
        let command = rig.exec(&format!("{CONNECT}; echo unread >&3; cat <&3 >got"), PATIENCE).await.unwrap();
        let mut connection = rig.next_connection(Port::Postgres).await.unwrap();
        connection.to_container.send(data.clone().into()).await.unwrap();
        drop(connection);
        assert_eq!(command.wait().await.unwrap().end, End::Exited(0));
        assert!(contents(&rig, "/workspace/got").await == data);
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_connection_past_the_limit_waits_for_another_to_end() {
    let rig = Rig::new().await;
    sh(&rig, &format!("for i in {{0..256}}; do {CONNECT}; printf $i >&3; done")).await;
    let mut connections = Vec::new();
    for _ in 0..256 {
        connections.push(rig.next_connection(Port::Postgres).await.unwrap());
    }
    assert!(rig.next_connection(Port::Postgres).now_or_never().is_none());
    sh(&rig, "printf other >/dev/tcp/127.0.0.1/80").await;
    assert_eq!(collect(rig.next_connection(Port::Services).await.unwrap().from_container).await, b"other");
    connections.pop();
    assert_eq!(collect(patiently(rig.next_connection(Port::Postgres)).await.unwrap().from_container).await, b"256");
    rig.close();
    assert!(rig.next_connection(Port::Postgres).await.is_none());
}

/// Listens on port 3000 of `::1` or `127.0.0.1`. It sends back the first connection's bytes only after their end.
const ECHO_SERVER: &str = r#"
#include <netdb.h>
#include <unistd.h>
static char held[8 << 20];
int main(int count, char **arguments) {
    struct addrinfo *address;
    if (getaddrinfo(arguments[1], "3000", &(struct addrinfo){.ai_flags = AI_NUMERICHOST}, &address)) return 1;
    int listener = socket(address->ai_family, SOCK_STREAM, 0);
    if (bind(listener, address->ai_addr, address->ai_addrlen) || listen(listener, 512)) return 2;
    write(1, "up", 2);
    int peer = accept(listener, 0, 0), length = 0, got;
    while ((got = read(peer, held + length, sizeof held - length)) > 0) length += got;
    return write(peer, held, length) != length;
}
"#;

#[tokio::test(flavor = "multi_thread")]
async fn a_dial_finds_either_loopback_and_half_closes() {
    let rig = Rig::new().await;
    assert_says(refusal(rig.dial(3000).await), "nothing listens on port 3000");
    compile(&rig, ECHO_SERVER).await;
    let has_ipv6 = sh(&rig, "grep -c lo /proc/net/if_inet6 2>/dev/null; true").await == "1";
    for address in ["127.0.0.1"].into_iter().chain(has_ipv6.then_some("::1")) {
        let mut server = rig.spawn(&Exec::new(["/tmp/program", address])).await.unwrap();
        server.output.next().await;
        let mut stream = rig.dial(3000).await.unwrap().into_stream();
        let sent = noise(2, 5 << 20);
        let mut got = Vec::new();
        assert_eq!(stream.write(b"").await.unwrap(), 0);
        stream.write_all(&sent).await.unwrap();
        stream.shutdown().await.unwrap();
        patiently(stream.read_to_end(&mut got)).await.unwrap();
        assert!(got == sent, "{address}");
        while server.output.next().await.is_some() {}
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn dials_are_limited() {
    let rig = Rig::new().await;
    let mut open = Vec::new();
    for _ in 0..240 {
        open.push(rig.dial(Port::Services.number()).await.unwrap());
    }
    assert_says(refusal(rig.dial(Port::Services.number()).await), "240 connections");
    assert_eq!(sh(&rig, "echo alive").await, "alive");
}

#[tokio::test(flavor = "multi_thread")]
async fn a_download_fails_once_its_reader_has_gone() {
    let rig = Rig::new().await;
    let command = rig.exec("exec 3<>/dev/tcp/localhost/82; echo get >&3; head -c 3 <&3", PATIENCE).await.unwrap();
    let mut stream = rig.next_connection(Port::Gateway).await.unwrap().into_stream();
    let error = patiently(tokio::io::copy(&mut tokio::io::repeat(b'x'), &mut stream)).await.unwrap_err();
    assert_eq!(error.kind(), std::io::ErrorKind::BrokenPipe);
    let mut request = String::new();
    stream.read_to_string(&mut request).await.unwrap();
    assert_eq!((request.as_str(), command.wait().await.unwrap().output.as_str()), ("get\n", "xxx"));
    assert_eq!(sh(&rig, "echo alive").await, "alive");
}
