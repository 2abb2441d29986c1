//! What the slash commands do, and the sync that comes before a prompt.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use towline_checkout::apply::Options;
use towline_client::wire::api::{Agent, DiffQuery, Synced};

use super::Session;
use crate::acp::chat::fenced;
use crate::acp::commands::{self, Command};
use crate::acp::follower::Follower;
use crate::acp::options;
use crate::acp::records::Source;
use crate::command::{apply, sync};
use crate::lookup::short;
use crate::print::{units, usage};
use crate::view::{PatchStart, checkpoints};

/// How much of a patch is shown.
const DIFF_BYTES_MAX: usize = 256 << 10;

impl Session {
    /// True if the command has set the agent to work.
    pub(super) async fn run(&self, command: Command) -> Result<bool> {
        if command == Command::Help {
            self.chat.say(&commands::help());
            return Ok(false);
        }
        if let Command::Model(change) = command {
            let options = self.change_model(change).await?;
            let [model, effort] = [0, 1].map(|index| options[index]["currentValue"].as_str().unwrap_or_default());
            self.chat.remark(&format!("Model: {model}. Effort: {effort}."));
            self.chat.update(options::update(options));
            return Ok(false);
        }
        let follower = self.follower.get().context("there is no agent yet: send a task first")?;
        let agent = follower.fetch().await?;
        match command {
            Command::Apply { paths, conflicts } => {
                self.apply(follower, &agent, &Options { paths: self.paths(&paths)?, conflicts }).await?;
            }
            Command::Diff { paths } => self.diff(follower, &self.paths(&paths)?).await?,
            Command::Undo => self.undo(follower, &agent).await?,
            Command::Sync => {
                ensure!(!agent.status.is_active(), "the agent is at work: sync when its turn has ended, or stop it");
                self.lend(follower).await;
                let synced = self.sync(follower, &agent).await?;
                if synced.checkpoint.is_none() {
                    self.chat.remark("The agent has all of it already.");
                }
                return Ok(!synced.conflicts.is_empty());
            }
            Command::Resume => {
                self.lend(follower).await;
                follower.link.client().resume(follower.id).await?;
                return Ok(true);
            }
            Command::Cost => {
                self.chat.remark(usage::summary(&agent).as_deref().unwrap_or("No model has been called yet."))
            }
            Command::Model(_) | Command::Help => {}
        }
        Ok(false)
    }

    fn paths(&self, words: &[String]) -> Result<Vec<PathBuf>> {
        words.iter().map(|word| self.tree.relative(Path::new(word))).collect()
    }

    async fn apply(&self, follower: &Follower, agent: &Agent, options: &Options) -> Result<()> {
        if let Err(error) = apply::merge(&follower.link, agent.id, &self.tree.checkout()?, options).await {
            // Its advice names the commands as a terminal has them.
            let id = short(agent.id);
            let message = format!("{error:#}").replace(&format!("towline apply {id}"), "/apply");
            bail!(message.replace(&format!("towline sync {id}"), "/sync"));
        }
        if agent.status.is_active() {
            self.chat.remark("The agent is still at work: apply again for what it changes later.");
        }
        Ok(())
    }

    async fn diff(&self, follower: &Follower, paths: &[PathBuf]) -> Result<()> {
        let mut query = DiffQuery::default();
        query.paths.extend(paths.iter().map(|path| path.to_string_lossy().into_owned()).filter(|it| !it.is_empty()));
        let patch = PatchStart::read(&follower.link.client(), follower.id, &query, DIFF_BYTES_MAX).await?;
        match patch.text.as_str() {
            "" if query.paths.is_empty() => self.chat.remark("No changes."),
            "" => self.chat.remark(&format!("No changes at {}.", query.paths.join(", "))),
            shown => self.chat.say(&fenced("diff", shown)),
        }
        if patch.is_cut {
            let size = units::size(DIFF_BYTES_MAX as u64);
            self.chat
                .remark(&format!("That is its first {size}. `towline diff {}` prints it all.", short(follower.id)));
        }
        Ok(())
    }

    async fn undo(&self, follower: &Follower, agent: &Agent) -> Result<()> {
        let (rewound, messages) = checkpoints::undo(&follower.link.client(), agent).await?;
        follower.settled().await?;
        self.chat.remark(&rewound.summary);
        self.chat.remark("Your working tree is as it was. If you had applied that turn's work, `/apply` takes it out.");
        if let Some(number) = rewound.way_back {
            self.chat.remark(&format!("`towline rewind {} {number}` takes this back.", short(agent.id)));
        }
        messages.iter().for_each(|message| self.chat.say(&fenced("", message)));
        Ok(())
    }

    /// Unasked, only the tree and the branch that the agent came from are merged into its work. Whatever goes wrong,
    /// the prompt is still sent.
    pub(super) async fn sync_before_prompt(&self, follower: &Follower, agent: &Agent) {
        if !self.setup.syncs || agent.status.is_active() || agent.checkpoint.is_none() {
            return;
        }
        let syncing = async {
            let source = Some(Source::of(&self.tree.checkout()?));
            ensure!(
                self.record.borrow().source == source,
                "it may come from another tree or branch. `/sync` merges them in"
            );
            self.sync(follower, agent).await
        };
        if let Err(error) = syncing.await {
            self.chat.remark(&format!("The agent has not been given your newest edits: {error:#}"));
        }
    }

    async fn sync(&self, follower: &Follower, agent: &Agent) -> Result<Synced> {
        let client = follower.link.client();
        let synced = if agent.repository.is_some() {
            client.sync(agent.id).await?
        } else {
            let checkout = self.tree.checkout()?;
            let source = Source::of(&checkout);
            let synced = sync::send_tree(&client, agent.id, checkout).await?;
            if self.record.borrow().source.as_ref() != Some(&source) {
                self.remember(follower, source);
            }
            synced
        };
        if synced.checkpoint.is_some() {
            self.chat.remark(&format!("Synced {} to the agent.", units::count(synced.changed_files, "changed file")));
        }
        if !synced.conflicts.is_empty() {
            self.chat
                .remark(&format!("It has been asked to resolve {}.", units::count(synced.conflicts.len(), "conflict")));
        }
        Ok(synced)
    }
}
