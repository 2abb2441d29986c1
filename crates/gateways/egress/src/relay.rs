//! Copies a tunnel's bytes both ways, with buffers that are large only while they are busy.

use std::time::Duration;

use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, split};
use tokio::time::timeout;

use crate::dial::Duplex;

/// The most that is held for one direction of a connection.
pub(crate) const BUFFER_BYTES_MAX: usize = 256 << 10;

const BUFFER_BYTES_MIN: usize = 4 << 10;

/// A large buffer is given back after this long without a byte.
const BUFFER_SHRINK_DELAY: Duration = Duration::from_secs(1);

enum Broken {
    Reader,
    Writer,
}

/// Ends when both directions have. The end of one is passed on while the other still runs.
pub(crate) async fn relay(client: impl Duplex, origin: impl Duplex) {
    let (from_client, to_client) = split(client);
    let (from_origin, to_origin) = split(origin);
    let upload = async {
        match copy(from_client, to_origin).await {
            // An origin that stops reading may have said why, and that is still to be delivered.
            Err(Broken::Writer) => Ok(()),
            outcome => outcome,
        }
    };
    // A tunnel has no way to report a failure but to close.
    let _ = tokio::try_join!(upload, copy(from_origin, to_client));
}

async fn copy(mut from: impl AsyncRead + Unpin, mut to: impl AsyncWrite + Unpin) -> Result<(), Broken> {
    let mut buffer = Vec::with_capacity(BUFFER_BYTES_MIN);
    loop {
        let is_large = buffer.capacity() >= BUFFER_BYTES_MAX;
        let reading = from.read_buf(&mut buffer);
        let Ok(read) = (if is_large { timeout(BUFFER_SHRINK_DELAY, reading).await } else { Ok(reading.await) }) else {
            buffer = Vec::with_capacity(BUFFER_BYTES_MIN);
            continue;
        };
        if read.map_err(|_| Broken::Reader)? == 0 {
            return to.shutdown().await.map_err(|_| Broken::Writer);
        }
        to.write_all(&buffer).await.map_err(|_| Broken::Writer)?;
        to.flush().await.map_err(|_| Broken::Writer)?;
        if !is_large && buffer.len() == buffer.capacity() {
            buffer = Vec::with_capacity(BUFFER_BYTES_MAX);
        }
        buffer.clear();
    }
}
