//! Carries TCP connections over the link, unread. Until the server asks for one, it waits in the kernel's backlog.

use std::future::poll_fn;
use std::io;
use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr};
use std::pin::pin;
use std::task::{Context, Poll};
use std::time::Duration;

use bytes::Bytes;
use tokio::io::AsyncWriteExt;
use tokio::net::tcp::{ReadHalf, WriteHalf};
use tokio::net::{TcpListener, TcpSocket, TcpStream};
use tokio::sync::Notify;
use towline_wire::Failure;

use crate::call::Call;
use towline_link::Result;
use towline_link::protocol::{PIECE_BYTES, Port, Receiver, Sender, Shape};

/// Connections that may wait to be accepted, on each address.
const BACKLOG_MAX: u32 = 1024;
/// How long the container has to close its end. Closing over unread bytes would reset the socket and lose ours.
const LINGER: Duration = Duration::from_secs(2);
/// The pause when accepting fails, as it does while descriptors are short.
const ACCEPT_RETRY: Duration = Duration::from_millis(100);
/// On loopback, only a listener whose backlog is full makes a connection wait.
const DIAL_WAIT_MAX: Duration = Duration::from_secs(10);

/// For each port, one on IPv4 and one on IPv6 where the kernel has it.
pub struct Listeners([Vec<TcpListener>; Port::ALL.len()]);

impl Listeners {
    pub fn new() -> io::Result<Self> {
        let mut listeners = Self(Default::default());
        for port in Port::ALL {
            let both = &mut listeners.0[port as usize];
            both.push(listen((Ipv4Addr::LOCALHOST, port.number()).into())?);
            both.extend(listen((Ipv6Addr::LOCALHOST, port.number()).into()));
        }
        Ok(listeners)
    }

    pub async fn accept(&self, call: &mut Call, port: Port) -> Result<()> {
        let socket = call.output.unless_cancelled(next_socket(&self.0[port as usize])).await?;
        relay(call, socket).await
    }
}

fn listen(address: SocketAddr) -> io::Result<TcpListener> {
    let socket = if address.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
    socket.set_reuseaddr(true)?;
    socket.bind(address)?;
    socket.listen(BACKLOG_MAX)
}

async fn next_socket(listeners: &[TcpListener]) -> TcpStream {
    let any = |context: &mut Context| {
        listeners.iter().map(|listener| listener.poll_accept(context)).find(Poll::is_ready).unwrap_or(Poll::Pending)
    };
    loop {
        match poll_fn(any).await {
            Ok((socket, _)) => return socket,
            Err(_) => tokio::time::sleep(ACCEPT_RETRY).await,
        }
    }
}

pub async fn dial(call: &mut Call, port: u16) -> Result<()> {
    let connect = async {
        match TcpStream::connect((Ipv4Addr::LOCALHOST, port)).await {
            // The first error is kept: the second may only say that there is no IPv6.
            Err(error) => TcpStream::connect((Ipv6Addr::LOCALHOST, port)).await.or(Err(error)),
            connected => connected,
        }
    };
    let error = match call.output.unless_cancelled(tokio::time::timeout(DIAL_WAIT_MAX, connect)).await? {
        Ok(Ok(socket)) => return relay(call, socket).await,
        Ok(Err(error)) if error.kind() == io::ErrorKind::ConnectionRefused => {
            format!("nothing listens on port {port} in the container: start the server there first")
        }
        Ok(Err(error)) => format!("cannot connect to port {port} in the container: {error}"),
        Err(_) => format!("what listens on port {port} in the container is not accepting connections"),
    };
    Err(Failure::new("connect", error).into())
}

async fn relay(call: &mut Call, mut socket: TcpStream) -> Result<()> {
    let _ = socket.set_nodelay(true);
    call.accept()?;
    let (reader, writer) = socket.split();
    let unwritable = Notify::new();
    let mut outward = pin!(from_container(reader, &mut call.output));
    let mut inward = pin!(to_container(writer, &mut call.input, &unwritable));
    tokio::select! {
        ended = &mut outward => {
            ended?;
            tokio::select! {
                ended = inward => ended,
                // Returning resets the stream, which tells the server to stop sending.
                () = unwritable.notified() => Ok(()),
            }
        }
        ended = &mut inward => {
            ended?;
            tokio::time::timeout(LINGER, outward).await.unwrap_or(Ok(()))
        }
    }
}

async fn from_container(reader: ReadHalf<'_>, output: &mut Sender) -> Result<()> {
    // The buffer is taken only once there is something to read, so an idle connection holds none.
    while reader.readable().await.is_ok() {
        let mut buffer = Vec::with_capacity(PIECE_BYTES);
        match reader.try_read_buf(&mut buffer) {
            Err(error) if error.kind() == io::ErrorKind::WouldBlock => {}
            Ok(0) | Err(_) => break,
            Ok(_) => {
                // The window counts a piece's length, and so bounds memory only if it holds no more.
                buffer.shrink_to_fit();
                output.send(Bytes::from(buffer)).await?;
            }
        }
    }
    output.end();
    Ok(())
}

/// Returns when the server has dropped both halves.
async fn to_container(mut writer: WriteHalf<'_>, input: &mut Receiver, unwritable: &Notify) -> Result<()> {
    while let Some(bytes) = input.next(Shape::Flowing).await? {
        if bytes.is_empty() {
            let _ = writer.shutdown().await;
        } else if writer.write_all(&bytes).await.is_err() {
            unwritable.notify_one();
        }
    }
    Ok(())
}
