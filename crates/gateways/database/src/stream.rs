//! Writing to and copying between byte streams, which may be TLS.

use std::io;

use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};

/// The most that is buffered for each direction.
const BUFFER_BYTES: usize = 64 << 10;

/// The length of a PostgreSQL message's type and length fields.
pub const HEADER_BYTES: usize = 5;

/// Writes and flushes. Without the flush, TLS keeps whatever the socket did not take at once.
pub async fn send(stream: &mut (impl AsyncWrite + Unpin), bytes: &[u8]) -> io::Result<()> {
    stream.write_all(bytes).await?;
    stream.flush().await
}

/// Copies until either end closes, showing each piece to `inspect` first. Only a failure to read is an error.
pub async fn copy(
    mut from: impl AsyncRead + Unpin,
    mut to: impl AsyncWrite + Unpin,
    inspect: impl Fn(&[u8]),
) -> io::Result<()> {
    let mut buffer = Vec::with_capacity(BUFFER_BYTES);
    while from.read_buf(&mut buffer).await? > 0 {
        inspect(&buffer);
        if send(&mut to, &buffer).await.is_err() {
            break;
        }
        buffer.clear();
    }
    Ok(())
}
