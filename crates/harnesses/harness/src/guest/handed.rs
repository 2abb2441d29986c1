//! The steers that a guest holds, from the hand-over to the receipt.

use futures_util::future::BoxFuture;
use futures_util::stream::FuturesUnordered;
use futures_util::{FutureExt, StreamExt};
use towline_wire::api::RowId;
use towline_wire::channel::Fate;

use crate::PendingFate;

#[derive(Default)]
pub(super) struct Handed {
    /// In the order in which they were handed over.
    steers: Vec<Steer>,
    fates: FuturesUnordered<BoxFuture<'static, (RowId, Fate)>>,
}

struct Steer {
    message: RowId,
    text: String,
    /// The guest has said so, and its receipt is still to come.
    delivered: bool,
}

impl Handed {
    /// A guest that cannot say what became of it has missed it.
    pub fn add(&mut self, message: RowId, text: String, fate: PendingFate) {
        self.steers.push(Steer { message, text, delivered: false });
        self.fates.push(fate.map(move |fate| (message, fate.unwrap_or(Fate::Missed))).boxed());
    }

    /// A receipt names no message, so it is that of the oldest with those words.
    pub fn receipt(&mut self, text: &str) -> Option<RowId> {
        let place = self.steers.iter().position(|steer| steer.text == text)?;
        Some(self.steers.remove(place).message)
    }

    pub fn is_undecided(&self) -> bool {
        self.steers.iter().any(|steer| !steer.delivered)
    }

    /// The next fate to be known, with its message if that goes back to the inbox. Cancel-safe.
    pub async fn next_fate(&mut self) -> (Fate, Option<RowId>) {
        let Some((message, fate)) = self.fates.next().await else { return std::future::pending().await };
        let Some(place) = self.steers.iter().position(|steer| steer.message == message) else { return (fate, None) };
        self.steers[place].delivered = fate == Fate::Delivered;
        (fate, (fate != Fate::Delivered).then(|| self.steers.remove(place).message))
    }

    /// Those that the guest says it took, and never gave a receipt for.
    pub fn take_delivered(&mut self) -> Vec<(RowId, String)> {
        self.steers.drain(..).filter(|steer| steer.delivered).map(|steer| (steer.message, steer.text)).collect()
    }
}
