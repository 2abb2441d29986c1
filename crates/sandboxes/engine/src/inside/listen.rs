//! The pod's end of the link: a thread that admits the server, and then translates between TLS and a socket pair.

use std::io;
use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr, TcpListener};
use std::os::unix::net::UnixStream;
use std::time::Duration;

use rustix::net::sockopt::{Timeout, set_socket_timeout};
use tokio::net::TcpStream;
use tokio::task::JoinSet;
use tokio::time::timeout;
use tokio_rustls::TlsAcceptor;
use tokio_rustls::server::TlsStream;

use crate::handshake::{self, PORT};

/// After this, the server that made the pod has died.
const SERVER_WAIT: Duration = Duration::from_secs(300);
const HANDSHAKE_WAIT: Duration = Duration::from_secs(30);
const HANDSHAKES_MAX: usize = 64;
const BUFFER_BYTES: usize = 64 << 10;

pub(super) fn bind() -> io::Result<TcpListener> {
    let everywhere = [SocketAddr::from((Ipv6Addr::UNSPECIFIED, PORT)), (Ipv4Addr::UNSPECIFIED, PORT).into()];
    let listener = TcpListener::bind(&everywhere[..])?;
    set_socket_timeout(&listener, Timeout::Recv, Some(SERVER_WAIT))?;
    Ok(listener)
}

/// Returns the plain end of the link once the server is in. The port has closed by then.
pub(super) fn accept_link(listener: TcpListener, tls: TlsAcceptor) -> io::Result<UnixStream> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let late = |_| io::Error::other("no server came");
    let mut server = runtime.block_on(async { timeout(SERVER_WAIT, admit(listener, tls)).await }).map_err(late)??;
    let (plain, bridged) = UnixStream::pair()?;
    bridged.set_nonblocking(true)?;
    let bridge = async move {
        let mut bridged = tokio::net::UnixStream::from_std(bridged)?;
        tokio::io::copy_bidirectional_with_sizes(&mut server, &mut bridged, BUFFER_BYTES, BUFFER_BYTES).await
    };
    std::thread::Builder::new().spawn(move || runtime.block_on(bridge))?;
    Ok(plain)
}

async fn admit(listener: TcpListener, tls: TlsAcceptor) -> io::Result<TlsStream<TcpStream>> {
    listener.set_nonblocking(true)?;
    let listener = tokio::net::TcpListener::from_std(listener)?;
    let mut handshakes = JoinSet::new();
    loop {
        tokio::select! {
            accepted = listener.accept(), if handshakes.len() < HANDSHAKES_MAX => {
                let (stream, _) = accepted?;
                handshake::tune(&stream)?;
                handshakes.spawn(timeout(HANDSHAKE_WAIT, tls.accept(stream)));
            }
            Some(ended) = handshakes.join_next() => {
                if let Ok(Ok(Ok(server))) = ended {
                    return Ok(server);
                }
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use std::io::Read;

    use tokio::io::{AsyncReadExt, AsyncWriteExt};

    use super::*;
    use crate::tls::KeyPair;

    #[tokio::test]
    async fn each_end_takes_only_the_others_key() {
        let [server, pod, stranger] = ["server", "pod", "stranger"].map(KeyPair::from_secret);
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).unwrap();
        let address = listener.local_addr().unwrap();
        let tls = pod.acceptor(&server.fingerprint()).unwrap();
        let admitted = tokio::task::spawn_blocking(|| accept_link(listener, tls));
        let dial = async |own: &KeyPair, expected: &KeyPair| {
            let tls = own.connector(&expected.fingerprint()).unwrap();
            tls.connect(address.ip().into(), TcpStream::connect(address).await.unwrap()).await
        };

        let _silent = TcpStream::connect(address).await.unwrap();
        assert!(dial(&server, &stranger).await.is_err());
        // In TLS 1.3 a client learns of its refusal at its first read.
        assert!(dial(&stranger, &pod).await.unwrap().read_u8().await.is_err());
        let mut link = dial(&server, &pod).await.unwrap();
        link.write_all(b"orders").await.unwrap();
        link.shutdown().await.unwrap();

        let mut heard = String::new();
        admitted.await.unwrap().unwrap().read_to_string(&mut heard).unwrap();
        assert_eq!(heard, "orders");
    }
}
