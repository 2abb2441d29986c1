//! Checkpoints' contents are in PostgreSQL, so either replica can restore them.

use towline_client::wire::api::{Fork, Rewind};
use towline_testkit::Engine;

use crate::Pair;

pub async fn either_replica_rewinds_and_forks(engine: Option<Engine>) {
    let mut pair = Pair::on(engine).await;
    // Too large for a small pack, and incompressible.
    let id = pair.user(0).shell("head -c 6000000 /dev/urandom >large; echo one | tee here ~/home /tmp/scratch").await;
    let look = "cat here ~/home /tmp/scratch; md5sum large; wc -c large";
    let expected = pair.user(0).sh(id, look).await;
    assert!(expected.starts_with("one\none\none\n") && expected.contains("6000000 large"), "{expected}");
    let first = pair.user(0).checkpoints(id).await.unwrap().pop().unwrap().number;

    for user in [pair.user(1), pair.user(0)] {
        user.sh(id, "rm large; echo two | tee here ~/home /tmp/scratch").await;
        let fork = user.fork(id, &Fork::default().at(first)).await.unwrap().id;
        assert_eq!(user.sh(fork, look).await, expected);
        user.rewind(id, &Rewind::to(first)).await.unwrap();
        assert_eq!(user.sh(id, look).await, expected);
    }

    // Only on a shared runtime does an agent outlive its replica.
    if engine.is_some() {
        pair.user(0).sh(id, "rm large here").await;
        pair.servers[0].kill();
        let survivor = pair.user(1);
        pair.counts(1, 1).await;
        survivor.rewind(id, &Rewind::to(first)).await.unwrap();
        assert_eq!(survivor.sh(id, look).await, expected);
    }
}
