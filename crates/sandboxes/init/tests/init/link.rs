//! The link itself, and the handle against a stand-in proxy that breaks the protocol.

use bytes::Bytes;
use tokio::net::UnixStream;
use towline_link::{Link, LinkError, Result};
use towline_wire::Failure;

use crate::rig::{PATIENCE, Rig, assert_says, patiently, refusal, sh};

#[tokio::test(flavor = "multi_thread")]
async fn any_number_of_calls_may_be_cancelled() {
    let rig = Rig::new().await;
    sh(&rig, "truncate -s 64K f").await;
    for _ in 0..1500 {
        let _ = futures_util::poll!(Box::pin(rig.process_count()));
        drop(rig.read(&"/workspace/f".into()).await.unwrap());
    }
    assert_eq!(sh(&rig, "echo alive").await, "alive");
}

#[tokio::test(flavor = "multi_thread")]
async fn open_calls_are_limited() {
    let rig = Rig::new().await;
    sh(&rig, "touch f").await;
    let mut open = Vec::new();
    for _ in 0..1024 {
        open.push(rig.read(&"/workspace/f".into()).await.unwrap());
    }
    assert_says(refusal(rig.process_count().await), "1024 calls");
    open.pop();
    assert_eq!(rig.process_count().await.unwrap(), 0);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_closed_link_loses_every_call() {
    let rig = Rig::new().await;
    let command = rig.exec("sleep 1000", PATIENCE).await.unwrap();
    let mut upload = rig.write(&"/workspace/f".into()).await.unwrap();
    rig.close();
    assert_eq!(Failure::from(patiently(command.wait()).await.unwrap_err()).kind().unwrap(), "sandbox");
    assert!(matches!(upload.send("x".into()).await, Err(LinkError::Lost(_))));
    assert!(matches!(rig.tree().await, Err(LinkError::Lost(_))));
}

fn message(tag: u8, body: &[u8]) -> Vec<u8> {
    [&[tag][..], &(body.len() as u32).to_be_bytes(), body].concat()
}

/// A link whose proxy accepts any call, and then sends `rest` one byte to a frame.
async fn stand_in(rest: Vec<u8>) -> Link {
    let (ours, theirs) = UnixStream::pair().unwrap();
    tokio::spawn(async move {
        let mut connection = h2::server::handshake(theirs).await.unwrap();
        while let Some(Ok((request, mut respond))) = connection.accept().await {
            let is_ready = request.uri().path() == "/ready";
            let body = if is_ready { message(0, b"null") } else { [message(0, b""), rest.clone()].concat() };
            let mut stream = respond.send_response(http::Response::new(()), false).unwrap();
            body.into_iter().for_each(|byte| stream.send_data(vec![byte].into(), false).unwrap());
            stream.send_data(Bytes::new(), true).unwrap();
        }
    });
    Link::connect(ours).await.unwrap()
}

#[tokio::test]
async fn whatever_breaks_the_protocol_closes_the_link() {
    let first = async |link: &Link, is_tree: bool| -> Result<Bytes> {
        if is_tree { link.tree().await } else { link.agent_run("go").await }?.next().await.unwrap()
    };
    assert_eq!(first(&stand_in(message(0, b"{}")).await, false).await.unwrap(), "{}");
    assert_eq!(refusal(first(&stand_in(message(1, b"5")).await, false).await).as_json(), "5");
    for (is_tree, rest, cause) in [
        (true, message(0, b"\x09"), "unknown filetree event"),
        (true, vec![0, 255, 255, 255, 255], "over its limit"),
        (true, vec![1, 0, 255, 255, 255], "over its limit"),
        (true, message(7, b""), "unknown tag"),
        (true, vec![0, 0, 0, 0, 2, 0], "cut short"),
        (false, message(0, b"[]"), "not a JSON object"),
        (false, message(1, b"{"), "EOF"),
    ] {
        let link = stand_in(rest).await;
        let Err(LinkError::Lost(error)) = first(&link, is_tree).await else { panic!("accepted: {cause}") };
        assert_says(error, cause);
        assert!(link.is_closed());
    }
}
