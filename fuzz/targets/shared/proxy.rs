//! A proxy that gives every call the same answer.

use bytes::Bytes;
use tokio::net::UnixStream;
use towline_link::{Link, LinkError, Result};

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

/// The first byte chooses the call, the second the size of the frames, and the rest is the answer.
pub fn fuzz(bytes: &[u8], call: impl AsyncFnOnce(&Link, u8) -> Result<()>) {
    let [which, frame_bytes, answer @ ..] = bytes else { return };
    tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap().block_on(async {
        let (ours, theirs) = UnixStream::pair().unwrap();
        tokio::spawn(answer_all(theirs, answer.to_vec().into(), usize::from(*frame_bytes) + 1));
        let link = Link::connect(ours).await.unwrap();
        if let Err(LinkError::Lost(cause)) = call(&link, *which).await {
            assert!(link.is_closed(), "{cause}");
        }
    });
}
