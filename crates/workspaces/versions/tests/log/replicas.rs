//! Two replicas on PostgreSQL, each with an index of its own.

#![cfg(feature = "postgres")]

use std::time::Duration;

use tempfile::TempDir;
use towline_store::{PackPlace, Store};
use towline_testkit::Postgres;

use crate::rig::{Rig, noise};
use crate::{freeing, random};

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs PostgreSQL"]
async fn replicas_share_contents_and_free_them_safely() {
    let postgres = Postgres::start();
    let mut rigs = Vec::new();
    for _ in 0..2 {
        let store = Store::connect(&postgres.url(), Duration::from_secs(30)).await.unwrap();
        rigs.push(Rig::on(store, TempDir::new().unwrap()).await);
    }
    let data = noise(99, 1 << 20);
    rigs[1].save("b", &[("small", b"loads its index")]).await;
    rigs[0].save("a", &[("f", &data)]).await;
    rigs[1].save("b", &[("f", &data)]).await;
    assert_eq!(rigs[0].places().await, [PackPlace::Inline; 2]);
    assert_eq!(rigs[0].versions.stored_bytes("a").await.unwrap() >> 20, 1);
    for workspace in ["a", "b"] {
        rigs[0].versions.remove(None, workspace).await.unwrap();
    }

    freeing::repack_under_a_writer(&rigs[0], &rigs[1]).await;
    for seed in 0..2 {
        random::run(&rigs, seed).await;
    }
    freeing::race(rigs).await;
}
