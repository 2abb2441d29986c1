//! Counts an agent's work for lists: how much it has changed, and whether that has left its sandbox.

use std::time::Duration;

use towline_link::{End, Link, LinkError};
use towline_refusal::Result;
use towline_versions::{Synced, Version};
use towline_wire::api::{AccountId, AgentId, Changes, Delivered};
use towline_workspaces::branch;

use crate::agent_spec::workspace_of;
use crate::launcher::Launcher;
use crate::ledger::WorkCount;

/// The end of a turn waits for the count. Work that takes longer is shown with no size.
const COUNT_WAIT_MAX: Duration = Duration::from_secs(5);
const GIT_WAIT_MAX: Duration = Duration::from_secs(20);

/// `synced` is from the last sync that the files of `version` have had. `known` is from an earlier count of them.
pub(crate) async fn count_work(
    launcher: &Launcher,
    id: AgentId,
    account: AccountId,
    version: Version,
    synced: Option<Synced>,
    known: Option<Changes>,
) -> WorkCount {
    let mut count = WorkCount { version: Some(version), changes: known, delivered: None };
    let counting = async {
        let workspace = workspace_of(id).to_string();
        let versions = &launcher.workspaces.versions;
        let record = versions.record(&workspace).await?.unwrap_or_default();
        let from = synced.map(|synced| synced.base).or(record.base).or(record.unpacked).unwrap_or(version);
        let work = versions.work(account, &workspace, from, version, Vec::new()).after(synced);
        if known.is_none() {
            let files = if from == version { Vec::new() } else { work.clone().stat().await? };
            count.changes = Some(Changes {
                files: files.len() as u64,
                added: files.iter().map(|file| file.added).sum(),
                removed: files.iter().map(|file| file.removed).sum(),
            });
        }
        if count.changes.is_some_and(|changes| changes.files == 0) {
            return Result::Ok(());
        }
        if let Some(digest) = record.applied
            && work.digest().await? == digest
        {
            count.delivered = Some(if record.is_pushed { Delivered::Pushed } else { Delivered::Applied });
        } else if record.latest == version
            && launcher.store.has_pushed(id).await?
            && let Some(guard) = launcher.workspaces.if_live(workspace_of(id))
            && matches!(is_pushed(guard.link(), id).await, Ok(true))
        {
            count.delivered = Some(Delivered::Pushed);
        }
        Ok(())
    };
    if let Ok(Err(error)) = tokio::time::timeout(COUNT_WAIT_MAX, counting).await {
        tracing::debug!(agent = %id, "its work was not counted: {error}");
    }
    count
}

/// Git knows of the agent's own pushes as well as those of a pull request.
pub(crate) async fn is_pushed(link: &Link, id: AgentId) -> std::result::Result<bool, LinkError> {
    let script = format!(
        "git merge-base --is-ancestor HEAD refs/remotes/origin/{} \
         && left=$(git --no-optional-locks status --porcelain --untracked-files=normal --ignore-submodules=none) \
         && test -z \"$left\"",
        branch(id)
    );
    Ok(link.exec(&script, GIT_WAIT_MAX).await?.wait().await?.end == End::Exited(0))
}
