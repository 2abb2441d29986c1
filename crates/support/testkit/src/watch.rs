//! Waiting for what gives no event of its own, such as a process appearing on the host.

use std::time::{Duration, Instant};

const PATIENCE: Duration = Duration::from_secs(60);

/// Polls `look` until it returns a value.
pub async fn until<T>(what: &str, mut look: impl AsyncFnMut() -> Option<T>) -> T {
    let began = Instant::now();
    loop {
        if let Some(found) = look().await {
            return found;
        }
        assert!(began.elapsed() < PATIENCE, "gave up waiting for {what}");
        tokio::time::sleep(Duration::from_millis(5)).await;
    }
}

/// A long `sleep` that can be told from every other process on the host.
pub struct Sleeper(String);

impl Sleeper {
    pub fn unique() -> Self {
        Self(format!("600.{}", fastrand::u64(..)))
    }

    pub fn command(&self) -> String {
        format!("sleep {}", self.0)
    }

    pub fn is_running(&self) -> bool {
        let wanted = format!("sleep\0{}\0", self.0).into_bytes();
        let mut processes = std::fs::read_dir("/proc").expect("/proc is mounted").flatten();
        processes.any(|process| std::fs::read(process.path().join("cmdline")).is_ok_and(|line| line == wanted))
    }

    pub async fn started(&self) {
        until("the command to start", async || self.is_running().then_some(())).await;
    }

    pub async fn ended(&self) {
        until("the command to end", async || (!self.is_running()).then_some(())).await;
    }
}
