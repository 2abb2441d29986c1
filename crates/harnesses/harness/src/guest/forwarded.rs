//! The steers that have been forwarded to a guest, until it echoes them in a `user` chunk (their receipt).

use futures_util::future::BoxFuture;
use futures_util::stream::FuturesUnordered;
use futures_util::{FutureExt, StreamExt};
use towline_wire::api::RowId;
use towline_wire::channel::Fate;

use crate::PendingFate;

#[derive(Default)]
pub(super) struct ForwardedSteers {
    /// In the order in which they were forwarded.
    steers: Vec<Steer>,
    fates: FuturesUnordered<BoxFuture<'static, (RowId, Fate)>>,
}

struct Steer {
    message: RowId,
    text: String,
    /// The guest has reported the delivery, but has sent no receipt yet.
    delivered: bool,
}

impl ForwardedSteers {
    /// If `fate` fails, the steer counts as missed.
    pub fn add(&mut self, message: RowId, text: String, fate: PendingFate) {
        self.steers.push(Steer { message, text, delivered: false });
        self.fates.push(fate.map(move |fate| (message, fate.unwrap_or(Fate::Missed))).boxed());
    }

    /// A receipt names no message, so it is matched with the oldest that has its text.
    pub fn take_by_text(&mut self, text: &str) -> Option<RowId> {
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

    /// The steers that were reported as delivered, but have had no receipt.
    pub fn take_delivered(&mut self) -> Vec<(RowId, String)> {
        self.steers.drain(..).filter(|steer| steer.delivered).map(|steer| (steer.message, steer.text)).collect()
    }
}
