//! Agents are used in every way while replicas are killed and frozen, and their database crashes. Contents are in S3.

use rustix::process::Signal;
use towline_client::{Client, Listing};
use towline_testkit::{S3, until};

use crate::Pair;
use crate::server::workload::{IDLE_PARK, Workload, size};

/// Without a lab's engine the runtime is the embedded one, where an agent waits for its replica to come back.
#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs PostgreSQL and SeaweedFS"]
async fn nothing_is_lost_or_doubled_whatever_befalls_a_replica_or_the_database() {
    let messages = size("TOWLINE_SOAK_MESSAGES", 48);
    let faults = size("TOWLINE_SOAK_KILLS", 3);
    let s3 = S3::start().await;
    let mut variables = s3.variables();
    variables.push(("TOWLINE_CONTENT_URL".into(), format!("s3://{}/soak", S3::BUCKET)));
    variables.push(("TOWLINE_IDLE_PARK".into(), format!("{IDLE_PARK:?}")));
    let engine = std::env::var_os("LAB_ENGINE").map(|_| crate::takeover::engine());
    let mut pair = Pair::with(engine, variables).await;
    let clients = |pair: &Pair| vec![Client::clone(&pair.user(0)), Client::clone(&pair.user(1))];

    let workload = Workload::new(&pair.model, clients(&pair));
    let breaker = async {
        for fault in 0..faults {
            workload.has_acknowledged((2 * fault + 1) * messages / (2 * faults)).await;
            let victim = fault % 2;
            match fault % 5 {
                1 => {
                    pair.signal(victim, Signal::STOP);
                    pair.counts(1 - victim, 1).await;
                    pair.signal(victim, Signal::CONT);
                    workload.count("freezes");
                }
                2 => {
                    tokio::task::block_in_place(|| pair.postgres.crash());
                    workload.count("crashes of the database");
                }
                kind => {
                    pair.servers[victim].kill();
                    // The others come back before their lease has run out.
                    if kind == 0 {
                        pair.counts(1 - victim, 1).await;
                    }
                    pair.servers[victim].restart().await;
                    workload.servers.replace(clients(&pair));
                    workload.count("kills");
                }
            }
            pair.counts(0, 2).await;
            pair.counts(1, 2).await;
            if fault % 10 == 9 {
                println!("{} faults", fault + 1);
            }
        }
    };
    tokio::join!(workload.run(messages), breaker);

    let agents = until("a listing", async || pair.user(0).agents(&Listing::default()).await.ok()).await.agents;
    assert_eq!(agents, []);
    println!("left in the bucket: {:?}", s3.keys("soak").await);
}
