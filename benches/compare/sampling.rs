//! Timing, in turns, so that a slow moment of the machine falls on every side.

use std::time::{Duration, Instant};

use anyhow::Result;

/// Rounds that fill caches and are thrown away, then rounds that count.
#[derive(Clone, Copy)]
pub struct Rounds {
    pub warm: usize,
    pub kept: usize,
}

impl Rounds {
    pub const fn total(self) -> usize {
        self.warm + self.kept
    }

    /// The median of each side. A round takes one sample of each.
    pub async fn medians<const SIDES: usize>(
        self,
        mut round: impl AsyncFnMut() -> Result<[Duration; SIDES]>,
    ) -> Result<[Duration; SIDES]> {
        let mut rounds = Vec::new();
        for _ in 0..self.total() {
            rounds.push(round().await?);
        }
        Ok(std::array::from_fn(|side| median(rounds[self.warm..].iter().map(|round| round[side]))))
    }
}

pub fn median(samples: impl Iterator<Item = Duration>) -> Duration {
    let mut samples: Vec<_> = samples.collect();
    samples.sort();
    samples[samples.len() / 2]
}

pub async fn timed<T, E>(work: impl Future<Output = Result<T, E>>) -> Result<(Duration, T), E> {
    let began = Instant::now();
    let value = work.await?;
    Ok((began.elapsed(), value))
}

/// Lets what the last sample left running finish, so that the next does not pay for it.
pub async fn settle() {
    tokio::time::sleep(Duration::from_millis(30)).await;
}
