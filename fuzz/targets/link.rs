//! What a proxy sends: each call ends, and one that is lost has closed the link.
//!
//! The first byte chooses the call, the second the size of the frames, and the rest is the answer.

#![no_main]

use std::time::Duration;

use bytes::Bytes;
use tokio::net::UnixStream;
use towline_link::{Link, LinkError, Pieces, Result};
use towline_wire::channel::Exec;
use towline_wire::tree;

async fn answer_all(stream: UnixStream, answer: Bytes, frame_bytes: usize) {
    let mut connection = h2::server::handshake(stream).await.unwrap();
    // Dropping a request would reset its stream.
    let mut requests = Vec::new();
    while let Some(Ok((request, mut respond))) = connection.accept().await {
        let body = if request.uri().path() == "/ready" { b"\0\0\0\0\x04null" } else { &answer[..] };
        if let Ok(mut stream) = respond.send_response(http::Response::new(()), false) {
            body.chunks(frame_bytes).for_each(|frame| drop(stream.send_data(frame.to_vec().into(), false)));
            stream.send_data(Bytes::new(), true).ok();
        }
        requests.push(request);
    }
}

async fn each(mut pieces: Pieces, check: fn(&[u8])) -> Result<()> {
    while let Some(piece) = pieces.next().await {
        check(&piece?);
    }
    Ok(())
}

async fn call(link: &Link, which: u8) -> Result<()> {
    match which % 10 {
        0 => each(link.tree().await?, |event| drop(tree::Event::decode(event).unwrap())).await,
        1 => each(link.agent_run("go").await?, |chunk| assert!(chunk.trim_ascii().starts_with(b"{"))).await,
        2 => each(link.read(&"/a".into()).await?, |_| {}).await,
        3 => each(link.dial(1).await?.from_container, |_| {}).await,
        4 => link.exec("true", Duration::MAX).await?.output().await.map(drop),
        5 => link.agent_enqueue("more").await?.known().await.map(drop),
        6 => link.agent_schema().await.map(drop),
        7 => link.read_text("a", 16).await.map(drop),
        8 => {
            let mut upload = link.write(&"/a".into()).await?;
            upload.send("content".into()).await?;
            upload.finish().await
        }
        _ => {
            let mut process = link.spawn(&Exec::default()).await?;
            while process.output.next().await.is_some() {}
            Ok(())
        }
    }
}

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let [which, frame_bytes, answer @ ..] = bytes else { return };
    tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap().block_on(async {
        let (ours, theirs) = UnixStream::pair().unwrap();
        tokio::spawn(answer_all(theirs, answer.to_vec().into(), usize::from(*frame_bytes) + 1));
        let link = Link::connect(ours).await.unwrap();
        if let Err(LinkError::Lost(cause)) = call(&link, *which).await {
            assert!(link.is_closed(), "{cause}");
        }
    });
});
