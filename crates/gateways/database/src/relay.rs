//! Carries bytes both ways between a program and its session, unparsed.

use std::io::ErrorKind;
use std::time::Duration;

use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, split};

use crate::Error;
use crate::login::Session;
use crate::stream::copy;

/// How long the database may go on answering once the program has finished sending. A database that is busy with a
/// query does not notice that its client has gone.
const LINGER_TIME_MAX: Duration = Duration::from_secs(10);

pub async fn run(sandbox: impl AsyncRead + AsyncWrite + Unpin, session: Session) -> Result<(), Error> {
    let (from_sandbox, to_sandbox) = split(sandbox);
    let (from_database, mut to_database) = split(session.stream);
    let from_database = AsyncReadExt::chain(session.greeting.as_slice(), from_database);
    let queries = async {
        // However this direction ends, the other may still carry an error message from the database.
        let _ = copy(from_sandbox, &mut to_database, |_| {}).await;
        let _ = tokio::time::timeout(LINGER_TIME_MAX, to_database.shutdown()).await;
        tokio::time::sleep(LINGER_TIME_MAX).await;
    };
    tokio::select! {
        () = queries => Ok(()),
        answers = copy(from_database, to_sandbox, |_| {}) => match answers {
            // A database often closes without ending TLS first, or with the program's last bytes unread.
            Err(cause) if !matches!(cause.kind(), ErrorKind::UnexpectedEof | ErrorKind::ConnectionReset) => {
                Err(Error::Lost(cause))
            }
            _ => Ok(()),
        },
    }
}
