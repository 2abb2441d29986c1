//! A request's body as a stream with a size limit. It is forwarded decompressed, so that GitHub reads exactly the bytes
//! that were checked.

use std::io::{self, Write};
use std::mem;

use axum::body::Body;
use axum::http::HeaderValue;
use bytes::{Buf, Bytes};
use flate2::write::GzDecoder;
use futures_util::stream::{self, BoxStream};
use futures_util::{StreamExt, TryStreamExt};

use crate::Error;

/// GitHub's own limit for one push.
const BODY_BYTES_MAX: u64 = 2 << 30;

pub(super) type ByteStream = BoxStream<'static, io::Result<Bytes>>;

pub(super) fn decoded(body: Body, encoding: Option<&HeaderValue>) -> Result<ByteStream, Error> {
    let sent = body.into_data_stream().map_err(io::Error::other).boxed();
    let pieces = match encoding.map(|name| name.as_bytes().to_ascii_lowercase()).as_deref() {
        None | Some(b"identity") => sent,
        Some(b"gzip" | b"x-gzip") => inflated(sent),
        Some(_) => return Err(Error::Invalid("send git's request plain, or with gzip".into())),
    };
    let mut total = 0;
    let counted = pieces.map(move |piece| {
        total += piece.as_ref().map_or(0, Bytes::len) as u64;
        if total > BODY_BYTES_MAX {
            Err(io::Error::other("it is over 2 GiB; push fewer commits at once"))
        } else {
            piece
        }
    });
    Ok(counted.fuse().boxed())
}

pub(super) fn answer(response: reqwest::Response) -> ByteStream {
    response.bytes_stream().map_err(io::Error::other).fuse().boxed()
}

/// Reads at least `bytes_max` bytes, or to the end. Returns them, and a stream that starts again from the beginning.
pub(super) async fn peek(mut pieces: ByteStream, bytes_max: usize) -> io::Result<(Bytes, ByteStream)> {
    let mut head = Vec::new();
    while head.len() < bytes_max
        && let Some(piece) = pieces.try_next().await?
    {
        head.extend_from_slice(&piece);
    }
    let head = Bytes::from(head);
    Ok((head.clone(), stream::iter([Ok(head)]).chain(pieces).boxed()))
}

/// One `write` takes only as much as fills the decoder's own buffer, however well the input was compressed.
fn inflated(sent: ByteStream) -> ByteStream {
    let pieces = stream::try_unfold(Some((sent, Bytes::new(), GzDecoder::new(Vec::new()))), |state| async {
        let Some((mut sent, mut input, mut decoder)) = state else { return Ok(None) };
        while decoder.get_ref().is_empty() {
            if input.is_empty() {
                let Some(piece) = sent.try_next().await? else { return Ok(Some((decoder.finish()?.into(), None))) };
                input = piece;
                continue;
            }
            match decoder.write(&input)? {
                0 => return Err(io::Error::other("it goes on after the end of its gzip")),
                taken => input.advance(taken),
            }
        }
        tokio::task::coop::consume_budget().await;
        Ok(Some((Bytes::from(mem::take(decoder.get_mut())), Some((sent, input, decoder)))))
    });
    pieces.try_filter(|piece| std::future::ready(!piece.is_empty())).boxed()
}

#[cfg(test)]
mod tests {
    use flate2::Compression;
    use flate2::write::GzEncoder;

    use super::*;

    async fn inflate(sent: &[u8], piece_bytes: usize) -> io::Result<Vec<Bytes>> {
        let pieces: Vec<_> = sent.chunks(piece_bytes).map(|piece| Ok(Bytes::copy_from_slice(piece))).collect();
        inflated(stream::iter(pieces).boxed()).try_collect().await
    }

    #[tokio::test]
    async fn gzip_comes_out_whole_in_small_pieces_or_fails() {
        let text = b"0123456".repeat(200_000);
        let mut encoder = GzEncoder::new(Vec::new(), Compression::default());
        encoder.write_all(&text).unwrap();
        let sent = encoder.finish().unwrap();
        for piece_bytes in [1, 7, sent.len()] {
            let pieces = inflate(&sent, piece_bytes).await.unwrap();
            assert!(pieces.concat() == text && pieces.iter().all(|piece| piece.len() <= 128 << 10));
        }
        for broken in [&sent[..sent.len() - 1], &sent[..100], &sent.repeat(2), b"not gzip at all"] {
            assert!(inflate(broken, 64).await.is_err());
        }
    }
}
