//! `CONNECT`.

use tokio::io::{AsyncWriteExt, duplex};
use towline_egress::Reach;

use crate::rig::{Rig, assert_status, head, rest, send};

#[tokio::test]
async fn bytes_pass_unchanged_and_each_direction_ends_by_itself() {
    let rig = Rig::new(Reach::Public).await;
    let (mut client, mut origin) = rig.tunnel().await;
    let mut bytes = vec![0; 5 << 20];
    fastrand::Rng::with_seed(1).fill(&mut bytes);
    let asking = async {
        client.write_all(&bytes).await.unwrap();
        client.shutdown().await.unwrap();
        rest(&mut client).await
    };
    let echoing = async move {
        let heard = rest(&mut origin).await;
        origin.write_all(&heard).await.unwrap();
    };
    assert!(tokio::join!(asking, echoing).0 == bytes);
}

#[tokio::test]
async fn bytes_sent_before_the_answer_are_not_lost() {
    let rig = Rig::new(Reach::Public).await;
    for version in ["1.1", "1.0"] {
        let mut client = rig.client(&format!("CONNECT {} HTTP/{version}\r\n\r\nearly", rig.address)).await;
        client.shutdown().await.unwrap();
        assert_status(&head(&mut client).await, 200);
        assert_eq!(rest(&mut rig.accept().await).await, b"early");
    }
}

#[tokio::test]
async fn dropping_the_future_closes_both_ends() {
    let rig = Rig::new(Reach::Public).await;
    let (mut client, served) = duplex(1024);
    send(&mut client, &format!("CONNECT {} HTTP/1.1\r\n\r\n", rig.address)).await;
    tokio::select! {
        () = rig.gateway.serve(served) => panic!("the tunnel closed by itself"),
        answer = head(&mut client) => assert_status(&answer, 200),
    }
    assert_eq!((rest(&mut client).await, rest(&mut rig.accept().await).await), (vec![], vec![]));
}
