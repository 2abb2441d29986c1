//! Clients that also rewind and fork.

use std::collections::HashMap;

use towline_harness::Entry;
use towline_wire::api::{AgentId, CheckpointKind, Part, RewindOnly, Role};
use uuid::Uuid;

use super::World;
use super::disk::Disk;
use crate::ledger::{Capture, Rewinding, StoredCheckpoint};

/// By the checkpoint's number.
pub(super) type Seen = HashMap<u64, Conversation>;
type Conversation = (Vec<(Role, Part)>, Vec<Entry>);

fn conversation(disk: &Disk) -> Conversation {
    let parts = disk.conversation().into_iter().map(|(role, part)| (role, part.clone()));
    (parts.collect(), disk.entries().into_iter().cloned().collect())
}

/// Clients show a checkpoint after the part that it names.
fn check_places(disk: &Disk) {
    for shown in disk.checkpoints.iter().map(|stored| &stored.shown).filter(|shown| shown.in_conversation) {
        let Some(id) = shown.row_id else { continue };
        let row = &disk.rows.values().find(|held| held.row.id == id).unwrap().row;
        assert!(row.metadata.position.is_some() && shown.parts <= Some(row.parts.len() as u64), "{shown:?}");
    }
}

impl World {
    pub(super) fn capture(&mut self) {
        let version = self.ledger.state().checkpoints.counted_to + 1;
        let capture = Capture { version, base: 1, changed_files: self.random.u64(..2), ..Capture::default() };
        self.ledger.complete_checkpoints(usize::MAX, capture);
    }

    fn choose_checkpoint(&mut self) -> Option<StoredCheckpoint> {
        self.random.choice(&self.disk.checkpoints).cloned().filter(|_| !self.ledger.state().retired)
    }

    /// A checkpoint gives the same conversation each time, whatever has been split or rewound in between.
    fn check_against(&mut self, number: u64, found: Conversation) {
        assert_eq!(
            *self.rewinds.as_mut().unwrap().entry(number).or_insert_with(|| found.clone()),
            found,
            "checkpoint {number}"
        );
    }

    fn hold_last_row(&mut self, target: &StoredCheckpoint) {
        if let Some(row) = self.disk.transcript(target).overgrown() {
            self.ledger.hold(self.disk.rows[&row].clone());
        }
    }

    /// As the actor does it, in two commits. A crash ends it.
    pub(super) fn rewind(&mut self) {
        let Some(target) = self.choose_checkpoint() else { return };
        let only =
            self.random.choice([None, None, None, Some(RewindOnly::Files), Some(RewindOnly::Conversation)]).unwrap();
        let has_stopped_turn = self.ledger.state().status.is_active();
        let rewinding = Rewinding { only, has_stopped_turn, ..Rewinding::default() };
        let running = self.halt();
        self.ledger.stop(running);
        let way_back = self.ledger.begin_checkpoint(CheckpointKind::BeforeRewind, String::new());
        self.capture();
        if !self.commit() {
            return;
        }
        let before = conversation(&self.disk);
        self.check_against(way_back, before.clone());

        self.disk.restore = None;
        let branch = self.ledger.state().checkpoints.branch;
        self.hold_last_row(&target);
        self.ledger.rewind(&target, &self.disk.checkpoints, self.disk.transcript(&target), rewinding);
        let is_answered = self.commit();
        let has_gone_back = self.ledger.state().checkpoints.branch > branch;
        let has_files = self.disk.restore == Some(target.version);
        let whole = (only != Some(RewindOnly::Files), only != Some(RewindOnly::Conversation));
        assert!((has_gone_back, has_files) == whole || (!is_answered && !has_gone_back && !has_files), "half a rewind");
        check_places(&self.disk);
        match has_gone_back {
            true => self.check_against(target.shown.number, conversation(&self.disk)),
            false => assert_eq!(conversation(&self.disk), before),
        }
    }

    /// The fork is rewound in its turn, to one of the checkpoints that it was given.
    pub(super) fn fork(&mut self) {
        let Some(target) = self.choose_checkpoint().filter(|_| self.commit()) else { return };
        self.hold_last_row(&target);
        let (mut ledger, source) =
            self.ledger.fork(AgentId(Uuid::nil()), 0, &target, &self.disk.checkpoints, self.disk.transcript(&target));
        let mut disk = self.disk.copy(&source);
        disk.write(ledger.seal().unwrap());
        self.check_against(target.shown.number, conversation(&disk));
        assert!(disk.checkpoints.iter().all(|checkpoint| checkpoint.shown.in_conversation));
        check_places(&disk);

        let earlier = self.random.choice(&disk.checkpoints).unwrap().clone();
        let mut ledger = disk.restore(1);
        let transcript = disk.transcript(&earlier);
        transcript.overgrown().into_iter().for_each(|row| ledger.hold(disk.rows[&row].clone()));
        ledger.rewind(&earlier, &disk.checkpoints, transcript, Rewinding::default());
        disk.write(ledger.seal().unwrap());
        self.check_against(earlier.shown.number, conversation(&disk));
    }
}

#[test]
fn a_rewind_or_a_fork_gives_the_conversation_that_was_and_is_whole_wherever_the_crash_falls() {
    let seeds = std::env::var("TOWLINE_SEEDS").map_or(16, |seeds| seeds.parse().unwrap());
    let world = |seed, crash_at| World { rewinds: Some(Seen::new()), ..World::new(seed, crash_at) };
    let mut splits = 0;
    for seed in 0..seeds {
        println!("seed {seed}");
        let (chances, _) = world(seed, None).run();
        for crash_at in 1..=chances {
            world(seed, Some(crash_at)).run();
        }
        // A longer life, in which rows are split more than once.
        let mut long = world(seed, None);
        (0..20 * super::ACTIONS).for_each(|_| long.act());
        splits += long.disk.branches.iter().filter(|json| json.contains("tail")).count() as u64;
    }
    assert!(splits > seeds, "hardly a rewind falls within a row, so the runs prove little");
}
