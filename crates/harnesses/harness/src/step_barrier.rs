//! Keeps a guest's next step out of its last step's checkpoint.
//!
//! A guest runs its own tools, and can be held back only at the model gateway. So the gateway keeps the model's answer
//! until the turn has recorded what the guest has reported, and the checkpoints of that are made.

use std::sync::{Mutex, MutexGuard};

use tokio::sync::{mpsc, oneshot};

/// A call that waits. Dropping it lets the call pass.
pub(crate) type Waiter = oneshot::Sender<()>;

#[derive(Default)]
pub struct StepBarrier(Mutex<Option<mpsc::UnboundedSender<Waiter>>>);

impl StepBarrier {
    fn turn(&self) -> MutexGuard<'_, Option<mpsc::UnboundedSender<Waiter>>> {
        self.0.lock().expect("nothing panics while it holds the barrier")
    }

    /// Returns at once if no turn listens.
    pub async fn pass(&self) {
        let (waiter, passed) = oneshot::channel();
        match &*self.turn() {
            Some(turn) => drop(turn.send(waiter)),
            None => drop(waiter),
        }
        passed.await.ok();
    }

    /// Calls wait here until the receiver is dropped.
    pub(crate) fn listen(&self) -> mpsc::UnboundedReceiver<Waiter> {
        let (sender, waiters) = mpsc::unbounded_channel();
        *self.turn() = Some(sender);
        waiters
    }
}
