//! Random file operations and restores in random order, compared with an independent walk.
//!
//! `TOWLINE_TEST_SEEDS=100..200` runs other seeds than the usual ones.

use fastrand::Rng;
use towline_runtime::Files;
use towline_versions::{Reading, Version};

use crate::actor::Tree;
use crate::rig::{Rig, differences};

const ROUNDS: usize = 50;

#[tokio::test(flavor = "multi_thread")]
async fn every_version_comes_back_on_the_host_image() {
    for seed in seeds() {
        Run::start(seed, false).await.play().await;
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn every_version_comes_back_over_an_image() {
    for seed in seeds() {
        Run::start(seed, true).await.play().await;
    }
}

fn seeds() -> std::ops::Range<u64> {
    let seeds = std::env::var("TOWLINE_TEST_SEEDS").unwrap_or("0..1".into());
    let (first, end) = seeds.split_once("..").unwrap();
    first.parse().unwrap()..end.parse().unwrap()
}

struct Run {
    rig: Rig,
    rng: Rng,
    /// Each capture, with what a walk found right after it.
    captured: Vec<(Version, Tree)>,
    history: Vec<String>,
}

impl Run {
    async fn start(seed: u64, has_image: bool) -> Run {
        let mut rig = Rig::new(has_image).await;
        rig.ask::<()>("fill").await;
        let mut run =
            Run { rig, rng: Rng::with_seed(seed), captured: Vec::new(), history: vec![format!("seed {seed}")] };
        run.capture(Reading::Changed).await;
        run.act(25, "all").await;
        run
    }

    async fn play(mut self) {
        for _ in 0..ROUNDS {
            let round = self.rng.u32(..24);
            self.history.push(format!("round of kind {round}"));
            match round {
                // Few operations at a time, so that one which forces a walk seldom covers for another.
                0..=11 => self.act(2, "files").await,
                12..=14 => self.act(4, "all").await,
                15 => {
                    self.rig.ask::<()>("overflow").await;
                    self.act(3, "files").await;
                }
                16 => {
                    self.rig.recorder.limit_watches(self.rng.choice([0, 3, u32::MAX, u32::MAX]).unwrap()).await;
                    self.act(3, "files").await;
                }
                17 => {
                    self.rig.ask::<()>("start-writer").await;
                    for _ in 0..3 {
                        self.rig.capture().await;
                    }
                    self.rig.ask::<()>("stop-writer").await;
                }
                18 => {
                    self.act(3, "all").await;
                    self.rig.restart(Files::Kept).await;
                }
                _ => {
                    // What no capture has seen has to go too.
                    let count = self.rng.usize(..4);
                    self.act(count, "all").await;
                    let capture = self.rng.usize(..self.captured.len());
                    self.restore(capture).await;
                }
            }
            let reading = if self.rng.u32(..30) == 0 { Reading::Everything } else { Reading::Changed };
            self.capture(reading).await;
        }
        let mut order = Vec::from_iter(0..self.captured.len());
        self.rng.shuffle(&mut order);
        for capture in order {
            self.restore(capture).await;
        }
    }

    async fn act(&mut self, count: usize, kinds: &str) {
        let order = format!("act {} {count} {kinds}", self.rng.u64(..));
        self.history.extend(self.rig.ask::<Vec<String>>(&order).await);
    }

    async fn capture(&mut self, reading: Reading) {
        let version = self.rig.recorder.capture(reading).await.unwrap();
        self.history.push(format!("captured {version}"));
        let tree = self.rig.tree().await;
        match self.captured.last() {
            Some((last, earlier)) if *last == version => self.check(earlier, &tree),
            _ => self.captured.push((version, tree)),
        }
    }

    async fn restore(&mut self, capture: usize) {
        let version = self.captured[capture].0;
        self.history.push(format!("restoring {version}"));
        if self.rng.u32(..20) == 0 {
            self.rig.restore_afresh(version).await;
        } else if self.rig.restore(version).await {
            self.history.push("on a fresh root".into());
        }
        let tree = self.rig.tree().await;
        self.check(&self.captured[capture].1, &tree);
    }

    fn check(&self, expected: &Tree, actual: &Tree) {
        let differences = differences(expected, actual);
        assert!(differences.is_empty(), "{}\n{}", self.history.join("\n"), differences.join("\n"));
    }
}
