//! What the built-in agent is told of its place: its repository, what it is lent, and how its work goes home.

use towline_checkout::description::Description;
use towline_harness::Surroundings;
use towline_workspaces::{branch, name_files, name_some};

use super::AgentContext;
use crate::ledger::Briefing;

const GOING_HOME: &str = "The user reviews what you change in /workspace as a diff, and then merges it into their own tree or \
takes it as a branch with your commits. So you need not commit, unless they or the project's instructions ask for it. Files \
that git ignores, and all that is outside /workspace, stay here.";

/// The state of the repository that an agent starts with. `None` if it has none.
pub(crate) fn git_state(description: &Description) -> Option<String> {
    let repository = description.repositories.first()?;
    let Some(commit) = &repository.commit else { return Some("The repository had no commit when you started.".into()) };
    let tips = repository.refs.iter().filter(|(_, id)| id == commit);
    let tips: Vec<_> = tips
        .filter_map(|(name, _)| name.strip_prefix(b"refs/heads/"))
        .map(String::from_utf8_lossy)
        .map(String::from)
        .collect();
    let tips = if tips.is_empty() { String::new() } else { format!(", the tip of {}", name_some(&tips)) };
    let uncommitted = match description.uncommitted.is_empty() {
        true => "Nothing was uncommitted.".into(),
        false => {
            format!(
                "The user's uncommitted work came along, so do not stash or discard it: {}.",
                name_files(&description.uncommitted)
            )
        }
    };
    Some(format!("You started at commit {commit:.12}{tips}. {uncommitted}"))
}

impl AgentContext {
    pub(super) fn surroundings(&self, briefing: &Briefing) -> Surroundings {
        let container = &self.spec.container;
        let folder =
            (!briefing.folder.is_empty()).then(|| format!("The user stood in /workspace/{}.", briefing.folder));
        let mounts = container.mounts.iter().map(|mount| mount.target.as_ref().unwrap_or(&mount.source));
        let mounts = mounts.map(|path| format!("The user has lent you {path}, read-only."));
        // The commands themselves may hold a token, which must not go to the model's provider.
        let has_run = self.spec.preparation.is_some() || self.spec.setup.is_some();
        let ran = has_run.then(|| "The user's commands to set the project up have been run already.".into());
        let check =
            self.spec.check.iter().map(|command| format!("When you finish, this is run and must pass: {command:?}"));
        let going_home = (!self.workspace.is_temporary()).then(|| GOING_HOME.into());
        let facts = briefing.git.iter().cloned().chain(folder).chain(mounts).chain(ran).chain(check).chain(going_home);
        Surroundings {
            folder: briefing.folder.clone(),
            branch: briefing.git.as_ref().map(|_| branch(self.id)),
            facts: facts.collect(),
        }
    }
}
