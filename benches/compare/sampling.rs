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

    /// Those that count, for each side. A round takes one sample of each.
    pub async fn samples<const SIDES: usize>(
        self,
        mut round: impl AsyncFnMut() -> Result<[Duration; SIDES]>,
    ) -> Result<[Vec<Duration>; SIDES]> {
        let mut rounds = Vec::new();
        for _ in 0..self.total() {
            rounds.push(round().await?);
        }
        Ok(std::array::from_fn(|side| rounds[self.warm..].iter().map(|round| round[side]).collect()))
    }

    pub async fn medians<const SIDES: usize>(
        self,
        round: impl AsyncFnMut() -> Result<[Duration; SIDES]>,
    ) -> Result<[Duration; SIDES]> {
        Ok(self.samples(round).await?.map(|samples| percentile(samples, 50)))
    }
}

pub fn median(samples: impl Iterator<Item = Duration>) -> Duration {
    percentile(samples.collect(), 50)
}

pub fn p99(samples: Vec<Duration>) -> Duration {
    percentile(samples, 99)
}

fn percentile(mut samples: Vec<Duration>, percent: usize) -> Duration {
    samples.sort();
    samples[samples.len() * percent / 100]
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
