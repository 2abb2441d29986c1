use futures_util::FutureExt;
use towline_proxy::{End, PostgresConnection};

use crate::rig::{PATIENCE, Rig, collect, contents, noise, patiently, sh};

const CONNECT: &str = "exec 3<>/dev/tcp/127.0.0.1/81";

#[tokio::test(flavor = "multi_thread")]
async fn bytes_flow_both_ways_and_early_ones_are_kept() {
    let rig = Rig::new().await;
    // A wait that is given up must not swallow the connection.
    assert!(rig.next_connection().now_or_never().is_none());
    let command = rig.exec(&format!("{CONNECT}; printf early >&3; head -c 5 <&3"), PATIENCE).await.unwrap();
    let PostgresConnection { from_container, mut to_container } = rig.next_connection().await.unwrap();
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
        let mut connection = rig.next_connection().await.unwrap();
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
        connections.push(rig.next_connection().await.unwrap());
    }
    assert!(rig.next_connection().now_or_never().is_none());
    connections.pop();
    assert_eq!(collect(patiently(rig.next_connection()).await.unwrap().from_container).await, b"256");
    rig.close();
    assert!(rig.next_connection().await.is_none());
}
