//! Readers that never read share one bound, and do not disturb those that do.

use std::io::Write;
use std::net::TcpStream;

use towline_client::wire::api::AgentId;
use towline_testkit::{Server, until};

use crate::rig::Rig;

fn stalled_reader(rig: &Rig, id: AgentId, route: &str) -> TcpStream {
    let mut stream = TcpStream::connect(rig.url().trim_start_matches("http://")).unwrap();
    let token = Server::TOKEN;
    write!(stream, "GET /api/agents/{id}/{route} HTTP/1.1\r\nHost: localhost\r\nAuthorization: Bearer {token}\r\n\r\n")
        .unwrap();
    stream.peek(&mut [0]).unwrap();
    stream
}

fn anonymous_bytes(rig: &Rig) -> u64 {
    let status = std::fs::read_to_string(format!("/proc/{}/status", rig.server.pid())).unwrap();
    let line = status.lines().find_map(|line| line.strip_prefix("RssAnon:")).unwrap();
    line.trim().trim_end_matches(" kB").parse::<u64>().unwrap() << 10
}

#[tokio::test]
async fn a_hundred_readers_that_never_read_take_bounded_memory_and_give_it_back() {
    let rig = Rig::new().await;
    let id = rig.shell(&"printf %060000d 0\n".repeat(60)).await;
    let before = anonymous_bytes(&rig);

    for (route, count) in [("events", 100), ("messages", 25)] {
        let readers: Vec<_> = (0..count).map(|_| stalled_reader(&rig, id, route)).collect();
        assert_eq!(rig.sh(id, "echo heard").await, "heard\n");
        // Unbounded, each would hold the transcript's 3.6 MB.
        until("the stalled readers to be bounded", async || {
            (anonymous_bytes(&rig) < before + (64 << 20)).then_some(())
        })
        .await;
        drop(readers);
        until("the memory to come back", async || (anonymous_bytes(&rig) < before + (20 << 20)).then_some(())).await;
    }
    assert!(rig.server.peak_memory_bytes() < 250 << 20, "{}", rig.server.peak_memory_bytes());
}
