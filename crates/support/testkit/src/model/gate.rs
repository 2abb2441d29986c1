//! A point at which a scripted reply waits, so that a test can act at an exact moment.

use tokio::sync::watch;

use super::PATIENCE;

#[derive(Clone, Debug, Default)]
pub struct Gate(watch::Sender<GateState>);

#[derive(Debug, Default)]
struct GateState {
    reached: bool,
    open: bool,
    abandoned: bool,
}

impl Gate {
    pub fn new() -> Self {
        Self::default()
    }

    /// Waits until a reply has sent all that comes before the gate.
    pub async fn reached(&self) {
        self.expect("no reply reached the gate", |passage| passage.reached).await;
    }

    /// Waits until a caller has hung up on a reply that stood at the gate.
    pub async fn abandoned(&self) {
        self.expect("no caller hung up at the gate", |passage| passage.abandoned).await;
    }

    /// Lets replies pass, now and later.
    pub fn open(&self) {
        self.0.send_modify(|passage| passage.open = true);
    }

    pub(crate) async fn hold(&self) {
        let _waiting = Waiting(self);
        self.0.send_modify(|passage| passage.reached = true);
        self.until(|passage| passage.open).await;
    }

    async fn until(&self, condition: fn(&GateState) -> bool) {
        self.0.subscribe().wait_for(condition).await.expect("this gate is a sender");
    }

    async fn expect(&self, failure: &str, condition: fn(&GateState) -> bool) {
        let waited = tokio::time::timeout(PATIENCE, self.until(condition)).await;
        assert!(waited.is_ok(), "{failure} within {PATIENCE:?}");
    }
}

/// The server drops a reply when its connection closes.
struct Waiting<'a>(&'a Gate);

impl Drop for Waiting<'_> {
    fn drop(&mut self) {
        self.0.0.send_modify(|passage| passage.abandoned |= !passage.open);
    }
}
