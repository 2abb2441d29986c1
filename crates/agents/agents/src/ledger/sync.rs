//! What a sync records, and what the model is told of it.

use towline_store::Envelope;
use towline_versions::Merge;
use towline_wire::api::CheckpointKind;

use super::checkpoints::label;
use super::{Capture, InstanceId, Ledger};

/// How many of the files in conflict the model is given by name.
const NAMED_FILES_MAX: usize = 100;

fn ask_to_resolve(merge: &Merge) -> String {
    let shown = |path: &[u8]| format!("{:?}", label(&String::from_utf8_lossy(path)));
    let named = merge.conflicts.iter().take(NAMED_FILES_MAX).map(|(path, beside)| match beside {
        Some(beside) => {
            format!("\n- {}: it is not text, so this is the user's, and yours is {}", shown(path), shown(beside))
        }
        None => format!("\n- {}", shown(path)),
    });
    let more = merge.conflicts.len().saturating_sub(NAMED_FILES_MAX);
    let more = if more > 0 { format!("\n- and {more} more: search for `<<<<<<< user`") } else { String::new() };
    format!(
        "Resolve the conflicts between my newer changes and your work, and keep what both meant. They are marked as \
         `<<<<<<< user` and `>>>>>>> agent`. A file with no marks was changed by one of us and deleted by the other. Where \
         git shows a file as unmerged, add and commit it.\n{}{more}",
        named.collect::<String>()
    )
}

impl Ledger {
    /// The agent must be idle, with no checkpoint pending. `capture` has the merged files. `git_failure` says why its
    /// refs were not moved.
    pub fn sync(&mut self, merge: &Merge, capture: Capture, git_failure: Option<String>, has_ended_processes: bool) {
        self.state.checkpoints.synced = Some(merge.synced);
        self.state.check_passed = None;
        let files = if merge.changed_files == 1 { "1 file".into() } else { format!("{} files", merge.changed_files) };
        self.begin_checkpoint(CheckpointKind::Sync, format!("Synced {files}"));
        self.complete_checkpoints(usize::MAX, capture);
        self.checkpoints.restore = Some(capture.version);
        if has_ended_processes {
            self.state.leftovers_in = Some(InstanceId(uuid::Uuid::nil()));
        }
        let git =
            git_failure.map(|cause| format!(" Git's branches could not be moved along: {cause}")).unwrap_or_default();
        self.tell_model(format!(
            "The user has merged newer changes to {files} into your workspace. Read a file again before you edit it.{git}"
        ));
        if !merge.conflicts.is_empty() {
            self.accept(ask_to_resolve(merge), Envelope::default(), None);
        }
    }
}
