//! Bytes on their way from the network to a thread that writes files.

use std::io::{self, BufReader, Cursor, Read};

use flate2::bufread::MultiGzDecoder;
use tokio::io::{AsyncRead, DuplexStream};
use tokio_util::io::SyncIoBridge;
use tokio_util::sync::CancellationToken;

use crate::error::quoted;
use crate::{Error, Result, blocking};

pub(crate) const BUFFER_BYTES: usize = 256 << 10;

/// A reader that fails once its token is cancelled.
pub(crate) struct Cancellable<R>(pub R, pub CancellationToken);

impl<R: Read> Read for Cancellable<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if self.1.is_cancelled() { Err(io::Error::other("it was cancelled")) } else { self.0.read(buffer) }
    }
}

/// Has `work` read `source` on a thread. It succeeds only if `source` does, to its very end, where a digest is checked.
pub(crate) async fn consume<T: Send + 'static>(
    source: impl AsyncRead + Unpin,
    work: impl FnOnce(&mut Cancellable<SyncIoBridge<DuplexStream>>) -> Result<T> + Send + 'static,
) -> Result<T> {
    let (mut writer, reader) = tokio::io::duplex(BUFFER_BYTES);
    let cancelled = CancellationToken::new();
    let mut reader = Cancellable(SyncIoBridge::new(reader), cancelled.clone());
    let _cancel_on_drop = cancelled.drop_guard();
    let feed = async move {
        match tokio::io::copy_buf(&mut tokio::io::BufReader::with_capacity(BUFFER_BYTES, source), &mut writer).await {
            // `work` has failed, and says why.
            Err(cause) if cause.kind() == io::ErrorKind::BrokenPipe && cause.get_ref().is_none() => Ok(false),
            Err(cause) => Err(cause.downcast().unwrap_or_else(broken_off)),
            Ok(_) => Ok(true),
        }
    };
    let work = blocking(move || {
        let outcome = work(&mut reader)?;
        io::copy(&mut reader, &mut io::sink()).map(|_| outcome).map_err(broken_off)
    });
    match futures_util::future::try_join(feed, work).await? {
        (true, outcome) => Ok(outcome),
        (false, _) => Err(broken_off(io::ErrorKind::BrokenPipe.into())),
    }
}

fn broken_off(cause: io::Error) -> Error {
    Error::Unavailable(format!("the image did not arrive whole: {}; try again", quoted(cause)))
}

/// Goes by the first bytes, since media types are often wrong and archives have none.
pub(crate) fn decompressed<'a>(mut reader: impl Read + 'a) -> Result<Box<dyn Read + 'a>> {
    let mut magic = Vec::new();
    let failed = |cause| Error::during("read the archive", cause);
    reader.by_ref().take(6).read_to_end(&mut magic).map_err(failed)?;
    let whole = BufReader::with_capacity(BUFFER_BYTES, Cursor::new(magic.clone()).chain(reader));
    Ok(match magic[..] {
        [0x1f, 0x8b, ..] => Box::new(MultiGzDecoder::new(whole)),
        // The second is a frame that a decoder skips.
        [0x28, 0xb5, 0x2f, 0xfd, ..] | [0x50..=0x5f, 0x2a, 0x4d, 0x18, ..] => {
            Box::new(zstd::Decoder::with_buffer(whole).map_err(failed)?)
        }
        [0xfd, b'7', b'z', b'X', b'Z', 0] | [b'B', b'Z', b'h', _, 0x31, 0x41] => {
            return Err(Error::Invalid("xz and bzip2 are not read: decompress the archive first".into()));
        }
        _ => Box::new(whole),
    })
}
