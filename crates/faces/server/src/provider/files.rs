//! The filetree, read and write channels.

use bytes::Bytes;
use futures_util::{Stream, TryStreamExt, stream};
use towline_link::{Link, Pieces};
use towline_wire::channel::ServerChannel;
use towline_wire::{Answer, ContainerPath, Failure};

use super::scope::Channel;

pub(super) fn pieces(opened: towline_link::Result<Pieces>) -> impl Stream<Item = Result<Bytes, Failure>> {
    let all = |pieces| stream::unfold(pieces, |mut pieces: Pieces| async { Some((pieces.next().await?, pieces)) });
    stream::iter([opened.map(all)]).try_flatten().map_err(Failure::from)
}

pub(super) async fn tree(channel: Channel, link: Link) {
    channel.relay(pieces(link.tree().await)).await;
}

pub(super) async fn read(channel: Channel, link: Link, path: ContainerPath) {
    let _permit = channel.scope.outbox.reserve_read().await;
    channel.relay(pieces(link.read(&path).await)).await;
}

pub(super) async fn write(channel: Channel, link: Link, write_id: u32, path: ContainerPath) {
    let written = async {
        let mut upload = link.write(&path).await?;
        let content = channel.scope.open_stream(ServerChannel::WriteBytes { write_id }).await;
        loop {
            match content.next().await {
                Ok(Some(piece)) => upload.send(piece).await?,
                Ok(None) => return Ok(upload.finish().await.map(|()| Bytes::new())?),
                Err(aborted) => {
                    upload.abort().await;
                    return Err(aborted);
                }
            }
        }
    };
    let answer = Answer(written.await).encode();
    channel.answer(answer).await;
}
