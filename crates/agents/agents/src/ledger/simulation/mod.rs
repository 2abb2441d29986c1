//! Drives the ledger with seeded clients and a seeded loop, and crashes it on both sides of every commit.
//! `TOWLINE_SEEDS` runs more seeds.

mod disk;
mod rewinds;

use std::collections::HashMap;
use std::time::Duration;

use fastrand::Rng;
use towline_harness::{Entry, Fragment, Record, ToolResult};
use towline_model::{Part, ToolCall};
use towline_store::Envelope;
use towline_wire::api::{Delivery, Edit, FailureReason, Fate, RowId};
use uuid::Uuid;

use self::disk::Disk;
use super::{InstanceId, Ledger, Phase, RunningCall};

const ACTIONS: usize = 70;

/// Where the loop is.
#[derive(Clone)]
enum Loop {
    BetweenSteps,
    Calling,
    Running(Vec<String>),
}

struct World {
    random: Rng,
    ledger: Ledger,
    disk: Disk,
    at: Loop,
    instance: InstanceId,
    /// How many chances to crash there have been, two for each commit, and which of them is taken.
    chances: usize,
    crash_at: Option<usize>,
    /// Each acknowledged message's text, unless it was withdrawn.
    promised: HashMap<RowId, Option<String>>,
    words: usize,
    /// Whether clients also rewind and fork, and what each checkpoint's conversation has been seen to be.
    rewinds: Option<rewinds::Seen>,
}

impl World {
    fn new(seed: u64, crash_at: Option<usize>) -> Self {
        let mut ledger = Ledger::new(seed, Phase::Empty, "task".into());
        let mut disk = Disk::default();
        disk.write(ledger.seal().unwrap());
        let promised = disk.messages().map(|held| (held.row.id, Some(held.row.text()))).collect();
        let random = Rng::with_seed(!seed);
        let instance = InstanceId(Uuid::nil());
        Self {
            random,
            ledger,
            disk,
            at: Loop::BetweenSteps,
            instance,
            chances: 0,
            crash_at,
            promised,
            words: 0,
            rewinds: None,
        }
    }

    fn word(&mut self) -> String {
        self.words += 1;
        format!("word {}", self.words)
    }

    fn chance_to_crash(&mut self) -> bool {
        self.chances += 1;
        let crashes = self.crash_at == Some(self.chances);
        if crashes {
            self.crash();
        }
        crashes
    }

    fn crash(&mut self) {
        self.ledger = self.disk.restore(self.random.u64(..));
        self.at = Loop::BetweenSteps;
        self.instance = InstanceId(Uuid::from_u128(self.random.u128(..)));
        self.ledger.recover();
        self.commit();
    }

    /// False if the asker gets no answer, whether or not the commit was written.
    fn commit(&mut self) -> bool {
        if let Some(commit) = self.ledger.seal() {
            if self.chance_to_crash() {
                return false;
            }
            let changed: Vec<_> = commit.rows.iter().map(|change| change.sequence).collect();
            self.disk.write(commit);
            for sequence in changed {
                let held = self.ledger.row(sequence);
                let stored = &self.disk.rows[&sequence].row;
                assert_eq!((held.id, &held.metadata), (stored.id, &stored.metadata));
                // A rewind moves rows without reading their parts.
                assert!(held.parts == stored.parts || (held.parts.is_empty() && self.rewinds.is_some()), "{held:?}");
            }
            if self.chance_to_crash() {
                return false;
            }
        }
        self.ledger.tidy();
        true
    }

    /// Asks again until it is answered, as a client does.
    fn insist<T>(&mut self, ask: impl Fn(&mut Self) -> T) -> T {
        loop {
            let answer = ask(self);
            if self.commit() {
                return answer;
            }
        }
    }

    fn send(&mut self) {
        let text = self.word();
        let steer = self.random.bool();
        let envelope = Envelope { steer, by_channel: false };
        let sent = self.insist(|world| match world.disk.keys.get(&text) {
            Some(first) => Ok(*first),
            None => world.ledger.send(text.clone(), envelope, Some(text.clone())),
        });
        self.promised.extend(sent.map(|id| (id, Some(text))));
    }

    fn edit_or_withdraw(&mut self) {
        let recent: Vec<_> = self.disk.messages().map(|held| held.sequence).collect();
        let sequence = recent[self.random.usize(recent.len().saturating_sub(4)..recent.len())];
        let text = self.random.bool().then(|| self.word());
        let delivery = if self.random.bool() { Delivery::Steer } else { Delivery::Queue };
        let id = self.disk.rows[&sequence].row.id;
        let done = self.insist(|world| {
            world.ledger.hold(world.disk.rows[&sequence].clone());
            match &text {
                Some(text) => world.ledger.edit(id, Edit::default().text(text).delivery(delivery)),
                None => world.ledger.withdraw(id),
            }
        });
        self.promised.extend(done.map(|()| (id, text)));
    }

    fn halt(&mut self) -> RunningCall {
        match std::mem::replace(&mut self.at, Loop::BetweenSteps) {
            Loop::Running(_) if self.random.bool() => RunningCall::Finished(ToolResult::default()),
            _ => RunningCall::NeverStarted,
        }
    }

    /// One move of the loop. With `finishing`, the model answers at once.
    fn work(&mut self, finishing: bool) {
        // A capture takes a while, and no tool starts before it has ended.
        if self.ledger.pending_checkpoints() > 0
            && (finishing || matches!(self.at, Loop::Calling) || self.random.bool())
        {
            self.capture();
            self.commit();
            return;
        }
        if !self.ledger.has_work() {
            return;
        }
        if self.ledger.state().phase != Phase::Ready {
            self.ledger.advance(Phase::Ready);
            self.commit();
            return;
        }
        let record = match self.at.clone() {
            Loop::BetweenSteps => {
                let known = self.disk.history.len();
                let taken = self.ledger.next_step(self.instance, self.random.bool(), None);
                if self.commit()
                    && let Some(taken) = taken
                {
                    assert_eq!(self.disk.history[known..], taken);
                    assert!(
                        !self.disk.entries().last().unwrap().is_answer(),
                        "the model is called with nothing to answer"
                    );
                    self.disk.check_calls_are_answered();
                    self.at = Loop::Calling;
                }
                return;
            }
            Loop::Calling => self.model(finishing),
            Loop::Running(mut calls) => {
                let id = calls.remove(0);
                self.at = if calls.is_empty() { Loop::BetweenSteps } else { Loop::Running(calls) };
                Record::Result { id, result: ToolResult::default() }
            }
        };
        if self.ledger.record(&record).is_none() {
            self.commit();
        }
    }

    fn model(&mut self, finishing: bool) -> Record {
        let calls = match if finishing { 0 } else { self.random.u8(..12) } {
            0..3 => 0,
            3..6 => self.random.usize(1..4),
            6..8 => return Record::Fragment(Fragment::Text, self.word()),
            8 => return Record::Fragment(Fragment::Reasoning, self.word()),
            other => {
                self.at = Loop::BetweenSteps;
                return match other {
                    9 => Record::Summary {
                        entry: Entry::Summary { text: Some("summary".into()), kept: Vec::new() },
                        usage: Some(Default::default()),
                    },
                    _ => Record::Retry { cause: (other == 10).then(|| ("busy".into(), Duration::ZERO)), discard: true },
                };
            }
        };
        let ids: Vec<_> = (0..calls).map(|_| self.word()).collect();
        let call =
            |id: &String| Part::ToolCall(ToolCall { id: id.clone(), name: "bash".into(), arguments: "{}".into() });
        let parts = [Part::Text { text: self.word() }].into_iter().chain(ids.iter().map(call)).collect();
        self.at = if ids.is_empty() { Loop::BetweenSteps } else { Loop::Running(ids) };
        Record::Reply { parts, usage: None, prompt: None, unreported: Default::default(), context: None }
    }

    fn act(&mut self) {
        match self.random.u16(..400) {
            0..70 => self.send(),
            70..110 => self.edit_or_withdraw(),
            110..122 => self.insist(|world| {
                let running = world.halt();
                world.ledger.stop(running);
            }),
            122..142 => drop(self.insist(|world| world.ledger.resume())),
            142..152 if matches!(self.at, Loop::Calling) => {
                let running = self.halt();
                self.ledger.fail(FailureReason::Model.because("refused"), running, false);
                self.commit();
            }
            152..160 => self.crash(),
            160 => self.insist(|world| {
                let running = world.halt();
                world.ledger.retire(running);
            }),
            161..185 if self.rewinds.is_some() => self.rewind(),
            185..190 if self.rewinds.is_some() => self.fork(),
            _ => self.work(false),
        }
    }

    /// Gives how many chances to crash there were, and how many messages the model heard.
    fn run(mut self) -> (usize, usize) {
        (0..ACTIONS).for_each(|_| self.act());
        (0..10 * ACTIONS).for_each(|_| self.work(true));
        assert!(!self.disk.active, "the agent never comes to rest");
        assert_eq!(self.disk.messages().count(), self.promised.len(), "a message is lost or doubled");
        for held in self.disk.messages() {
            let row = &held.row;
            let promised = &self.promised[&held.row.id];
            assert_eq!(promised, &(row.metadata.fate != Some(Fate::Withdrawn)).then(|| row.text()));
        }
        let mut entered: Vec<_> =
            self.disk.messages().filter_map(|held| Some((held.row.metadata.position?, held.row.text()))).collect();
        entered.sort();
        assert!(self.rewinds.is_some() || entered.iter().map(|(_, text)| text).eq(&self.disk.heard));
        (self.chances, entered.len())
    }
}

#[test]
fn every_message_has_one_fate_and_every_call_one_result_wherever_the_crash_falls() {
    let seeds = std::env::var("TOWLINE_SEEDS").map_or(24, |seeds| seeds.parse().unwrap());
    let mut heard = 0;
    for seed in 0..seeds {
        println!("seed {seed}");
        let (chances, entered) = World::new(seed, None).run();
        for crash_at in 1..=chances {
            World::new(seed, Some(crash_at)).run();
        }
        heard += entered as u64;
    }
    assert!(heard > 3 * seeds, "the runs hardly deliver anything, and so prove little");
}
