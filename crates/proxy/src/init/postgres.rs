//! Relays one connection to port 81. Until the server asks for it, a connection waits in the kernel's backlog.

use std::io;
use std::net::Ipv4Addr;
use std::pin::pin;
use std::time::Duration;

use bytes::Bytes;
use tokio::io::AsyncWriteExt;
use tokio::net::tcp::{ReadHalf, WriteHalf};
use tokio::net::{TcpListener, TcpSocket, TcpStream};

use super::routes::Call;
use crate::Result;
use crate::protocol::{Receiver, Sender, Shape};

const PORT: u16 = 81;
/// Connections that may wait to be accepted.
const BACKLOG_MAX: u32 = 1024;
/// The most that one read takes from the socket.
const READ_BYTES: usize = 64 << 10;
/// How long the container has to close its end. Closing over unread bytes would reset the socket and lose ours.
const LINGER: Duration = Duration::from_secs(2);
/// The pause when accepting fails, as it does while descriptors are short.
const ACCEPT_RETRY: Duration = Duration::from_millis(100);

pub async fn listen() -> io::Result<TcpListener> {
    let socket = TcpSocket::new_v4()?;
    socket.set_reuseaddr(true)?;
    socket.bind((Ipv4Addr::LOCALHOST, PORT).into())?;
    socket.listen(BACKLOG_MAX)
}

pub async fn relay(listener: &TcpListener, call: &mut Call) -> Result<()> {
    let mut socket = call.output.unless_cancelled(accept(listener)).await?;
    let _ = socket.set_nodelay(true);
    call.accept()?;
    let (reader, writer) = socket.split();
    let mut outward = pin!(from_container(reader, &mut call.output));
    let mut inward = pin!(to_container(writer, &mut call.input));
    tokio::select! {
        ended = &mut outward => ended.and(inward.await),
        ended = &mut inward => {
            ended?;
            tokio::time::timeout(LINGER, outward).await.unwrap_or(Ok(()))
        }
    }
}

async fn accept(listener: &TcpListener) -> TcpStream {
    loop {
        match listener.accept().await {
            Ok((socket, _)) => return socket,
            Err(_) => tokio::time::sleep(ACCEPT_RETRY).await,
        }
    }
}

async fn from_container(reader: ReadHalf<'_>, output: &mut Sender) -> Result<()> {
    // The buffer is taken only once there is something to read, so an idle connection holds none.
    while reader.readable().await.is_ok() {
        let mut buffer = Vec::with_capacity(READ_BYTES);
        match reader.try_read_buf(&mut buffer) {
            Err(error) if error.kind() == io::ErrorKind::WouldBlock => {}
            Ok(0) | Err(_) => break,
            Ok(_) => output.send(Bytes::from(buffer)).await?,
        }
    }
    output.end();
    Ok(())
}

async fn to_container(mut writer: WriteHalf<'_>, input: &mut Receiver) -> Result<()> {
    while let Some(bytes) = input.next(Shape::Flowing).await? {
        // A socket that has ended shows on the other half.
        let _ = writer.write_all(&bytes).await;
    }
    let _ = writer.shutdown().await;
    Ok(())
}
