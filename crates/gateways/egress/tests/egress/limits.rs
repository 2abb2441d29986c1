//! What one client cannot take from the server.

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use towline_egress::Reach;

use crate::rig::{Rig, assert_status, head, rest, send};

#[tokio::test]
async fn a_slow_reader_holds_back_the_origin() {
    /// Above what the kernel's two socket buffers can take.
    const AHEAD_BYTES_MAX: usize = 48 << 20;
    let rig = Rig::new(Reach::Public).await;
    let mut plain = (rig.client(&format!("GET http://{}/ HTTP/1.1\r\n\r\n", rig.address)).await, rig.accept().await);
    head(&mut plain.1).await;
    send(&mut plain.1, "HTTP/1.1 200 OK\r\nContent-Length: 1000000000000\r\n\r\n").await;
    for (mut client, origin) in [plain, rig.tunnel().await] {
        let piece = vec![0; 1 << 20];
        let mut ahead = 0;
        for _ in 0..2000 {
            ahead += origin.try_write(&piece).unwrap_or(0);
            client.read_u8().await.unwrap();
            tokio::task::yield_now().await;
        }
        assert!((1 << 18..AHEAD_BYTES_MAX).contains(&ahead), "{ahead}");
    }
}

#[tokio::test]
async fn past_the_most_connections_a_client_is_told_to_wait() {
    let rig = Rig::new(Reach::None).await;
    let mut open = Vec::new();
    let request = format!("CONNECT {}", rig.address);
    for _ in 0..512 {
        let mut client = rig.client(&format!("GET http://{}/ HTTP/1.1\r\n\r\n", rig.address)).await;
        assert_status(&head(&mut client).await, 403);
        open.push(client);
    }
    assert_status(&rig.ask(&request).await, 503);
    open[0].shutdown().await.unwrap();
    rest(&mut open[0]).await;
    assert_status(&rig.ask(&request).await, 403);
}

#[tokio::test]
async fn the_loopback_port_needs_its_password() {
    let rig = Rig::new(Reach::Public).await;
    let proxy = rig.gateway.listen().await.unwrap();
    let url = proxy.url();
    let mut client = TcpStream::connect(url.rsplit('@').next().unwrap()).await.unwrap();
    let request = format!("GET http://{}/ HTTP/1.1\r\nProxy-Authorization: Basic dG93bGluZTo=\r\n\r\n", rig.address);
    send(&mut client, &request).await;
    assert_status(&head(&mut client).await, 407);
    drop(proxy);
    assert_eq!(rest(&mut client).await, b"Towline needs this proxy's password\n");
    rig.assert_origin_untouched().await;
}
