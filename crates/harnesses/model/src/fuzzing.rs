//! The parsers, for the targets in `fuzz/`.

use std::sync::mpsc;

use crate::decoder::Decoder;
use crate::failure::Failure;
use crate::price::Tariff;
use crate::relay::Tally;
use crate::{Cost, Event, Format};

/// The last event is `Done`, unless the answer is a failure.
pub fn decode<'a>(format: Format, mut pieces: impl Iterator<Item = &'a [u8]>) -> Vec<Event> {
    let mut decoder = Decoder::new(format, false, &[]);
    let ended = pieces.try_for_each(|piece| decoder.feed(piece)).and_then(|()| decoder.end(Failure::Cut));
    let mut events: Vec<_> = std::iter::from_fn(|| decoder.next_event()).collect();
    events.extend(ended.ok().map(|()| Event::Done(decoder.into_reply(&Tariff::Unknown))));
    events
}

pub fn costs<'a>(pieces: impl Iterator<Item = &'a [u8]>) -> Vec<Cost> {
    let (spend, spent) = mpsc::channel();
    let mut tally =
        Tally::new(b"", Tariff::Unknown, move |cost| spend.send(cost).expect("the receiver outlives the tally"));
    pieces.for_each(|piece| tally.feed(piece));
    tally.end();
    drop(tally);
    spent.into_iter().collect()
}
