//! Carries bytes both ways between a program and its session, unparsed.

use std::io::{self, ErrorKind};
use std::time::Duration;

use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, split};

use crate::Error;
use crate::login::Session;

/// The most that is held for each direction.
const BUFFER_BYTES: usize = 64 << 10;

/// How long the database may go on answering once the program has finished sending. A database that is busy with a
/// query does not notice that its client has gone.
const LINGER_TIME_MAX: Duration = Duration::from_secs(10);

pub async fn run(sandbox: impl AsyncRead + AsyncWrite + Unpin, session: Session) -> Result<(), Error> {
    let (mut from_sandbox, mut to_sandbox) = split(sandbox);
    let (from_database, mut to_database) = split(session.stream);
    let mut from_database = AsyncReadExt::chain(session.greeting.as_slice(), from_database);
    let queries = async {
        // However this direction ends, the other may still carry the database's reason.
        let _ = pump(&mut from_sandbox, &mut to_database).await;
        let _ = tokio::time::timeout(LINGER_TIME_MAX, to_database.shutdown()).await;
        tokio::time::sleep(LINGER_TIME_MAX).await;
    };
    tokio::select! {
        () = queries => Ok(()),
        answers = pump(&mut from_database, &mut to_sandbox) => match answers {
            // A database often closes without ending TLS first, or with the program's last bytes unread.
            Err(cause) if !matches!(cause.kind(), ErrorKind::UnexpectedEof | ErrorKind::ConnectionReset) => {
                Err(Error::Lost(cause))
            }
            _ => Ok(()),
        },
    }
}

/// Writes and flushes: TLS holds back what the socket would not take until it is told to.
pub async fn send(stream: &mut (impl AsyncWrite + Unpin), bytes: &[u8]) -> io::Result<()> {
    stream.write_all(bytes).await?;
    stream.flush().await
}

/// Copies until either end closes. Only a failure to read is an error.
async fn pump(from: &mut (impl AsyncRead + Unpin), to: &mut (impl AsyncWrite + Unpin)) -> io::Result<()> {
    let mut buffer = Vec::with_capacity(BUFFER_BYTES);
    while from.read_buf(&mut buffer).await? > 0 && send(to, &buffer).await.is_ok() {
        buffer.clear();
    }
    Ok(())
}
