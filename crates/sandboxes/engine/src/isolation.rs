//! Proves that a new pod can open no connection, before anything of the sandbox's image runs.
//!
//! The server listens on a port of its own, and gives that address to the pod's init container over a connection that
//! it opens itself. So the route works and something listens, and only a network policy can keep the pod from it.

use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::thread;
use std::time::{Duration, Instant};

use serde::{Deserialize, Serialize};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpSocket;

/// How long a network plugin may take to apply its policy to a new pod.
pub const POLICY_WAIT: Duration = Duration::from_secs(15);
/// One lost packet must not pass for a policy, so each round opens several connections, this far apart.
const ATTEMPTS: u32 = 4;
const ATTEMPT_GAP: Duration = Duration::from_millis(100);
const CONNECT_WAIT: Duration = Duration::from_millis(700);
const ROUND_GAP: Duration = Duration::from_secs(1);
/// The kernel completes these connections, even for a server that is busy. Past the backlog it would drop them, as a
/// policy does, so all rounds together must fit. No kernel's default limit is lower.
const BACKLOG: u32 = 128;
const _: () = assert!((POLICY_WAIT.as_secs() / ROUND_GAP.as_secs() + 2) * (ATTEMPTS as u64) < BACKLOG as u64);
const OFFER_WAIT: Duration = Duration::from_secs(5);
const OFFER_BYTES_MAX: u64 = 128;
const ACCEPTED: u8 = b'+';

/// The init container's termination message, which the server reads from the pod's status.
#[derive(Serialize, Deserialize)]
pub struct Report {
    /// The address that it could not reach.
    pub unreachable: SocketAddr,
    /// Of the key that the pod's proxy will show.
    pub fingerprint: String,
}

/// The server's part. It must hold the listener until it has the [`Report`].
pub async fn offer(mut pod: tokio::net::TcpStream) -> io::Result<tokio::net::TcpListener> {
    let own = pod.local_addr()?.ip();
    let socket = if own.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
    socket.bind((own, 0).into())?;
    let listener = socket.listen(BACKLOG)?;
    pod.write_all(format!("{}\n", listener.local_addr()?).as_bytes()).await?;
    match tokio::time::timeout(OFFER_WAIT, pod.read_u8()).await?? {
        ACCEPTED => Ok(listener),
        _ => Err(io::Error::other("something other than its init container answered")),
    }
}

/// The pod's part. It returns the server's address once that cannot be reached.
pub fn prove(listener: TcpListener, policy_wait: Duration) -> io::Result<SocketAddr> {
    let address = receive_offer(listener)?;
    let began = Instant::now();
    while is_reachable(address) {
        if began.elapsed() > policy_wait {
            return Err(io::Error::other(format!(
                "the pod can connect to the server at {address}, so no network policy confines it. Apply \
                 deploy/kubernetes/sandboxes.yaml, on a cluster whose network plugin enforces policies"
            )));
        }
        thread::sleep(ROUND_GAP);
    }
    Ok(address)
}

fn receive_offer(listener: TcpListener) -> io::Result<SocketAddr> {
    loop {
        let (mut server, peer) =
            listener.accept().map_err(|error| io::Error::other(format!("no server came: {error}")))?;
        server.set_read_timeout(Some(OFFER_WAIT))?;
        let mut line = String::new();
        let read = BufReader::new((&server).take(OFFER_BYTES_MAX)).read_line(&mut line);
        let Some(address) = read.ok().and_then(|_| line.trim().parse::<SocketAddr>().ok()) else { continue };
        server.write_all(&[ACCEPTED])?;
        // Behind a NAT the server's address may be out of reach whatever the policy, which would prove nothing.
        if address.ip().to_canonical() != peer.ip().to_canonical() {
            return Err(io::Error::other(format!(
                "the server is at {}, but the pod sees it at {}, so its isolation cannot be checked. Run the server \
                 in the cluster",
                address.ip(),
                peer.ip().to_canonical()
            )));
        }
        return Ok(address);
    }
}

fn is_reachable(address: SocketAddr) -> bool {
    thread::scope(|scope| {
        let attempts = Vec::from_iter((0..ATTEMPTS).map(|_| {
            let attempt = scope.spawn(move || TcpStream::connect_timeout(&address, CONNECT_WAIT).is_ok());
            thread::sleep(ATTEMPT_GAP);
            attempt
        }));
        attempts.into_iter().any(|attempt| attempt.join().unwrap_or(true))
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn pod() -> (SocketAddr, thread::JoinHandle<io::Result<SocketAddr>>) {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        (listener.local_addr().unwrap(), thread::spawn(|| prove(listener, Duration::ZERO)))
    }

    #[tokio::test]
    async fn a_pod_that_reaches_the_server_is_refused() {
        let (address, proving) = pod();
        drop(TcpStream::connect(address).unwrap());
        let _listening = offer(tokio::net::TcpStream::connect(address).await.unwrap()).await.unwrap();
        assert!(proving.join().unwrap().unwrap_err().to_string().contains("no network policy"));
    }

    #[test]
    fn only_the_callers_own_address_is_tried() {
        let (address, proving) = pod();
        let mut server = TcpStream::connect(address).unwrap();
        server.write_all(b"127.0.0.2:1\n").unwrap();
        assert!(proving.join().unwrap().unwrap_err().to_string().contains("cannot be checked"));
    }
}
