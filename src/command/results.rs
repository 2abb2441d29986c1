//! What `run` does with the agent's changes once it is idle.

use std::io;
use std::path::PathBuf;

use anyhow::{Context, Result};
use towline_checkout::Checkout;
use towline_checkout::apply::Options;
use towline_client::wire::api::{Agent, DiffQuery, Status, Usage};

use super::apply;
use super::attach::{suggest, suggest_with};
use super::download::Replacement;
use super::launch::current_checkout;
use super::patch::Patch;
use crate::link::Link;
use crate::print::{self, Line, Tone, units};

/// How many files the diffstat lists.
const FILES_SHOWN_MAX: usize = 20;

/// How the server's message begins when `setup` or `prepare` has failed.
const SET_UP_FAILURES: [&str; 2] = ["the set-up command", "the prepare command"];

pub struct Results {
    save_to: Option<PathBuf>,
    apply_to: Option<Checkout>,
}

impl Results {
    /// Fails now for what would otherwise fail after the work is done.
    pub fn prepare(save_to: Option<PathBuf>, apply: bool) -> Result<Self> {
        // Opening a pipe just to try it would end its reader.
        if let Some(path) = save_to.as_deref().filter(|path| path.is_file() || path.is_dir() || !path.exists()) {
            Replacement::begin(path).context("--patch")?;
        }
        let apply_to = apply.then(|| current_checkout("run this inside one, or leave out --apply")).transpose()?;
        Ok(Self { save_to, apply_to })
    }

    pub async fn deliver(self, link: &Link, agent: &Agent) -> Result<()> {
        if let Usage { prompt_tokens, completion_tokens, total_tokens: 1.., .. } = agent.usage {
            let summary = print::usage::summary(agent).unwrap_or_default();
            print::hint(format!("Tokens: {prompt_tokens} in, {completion_tokens} out · {summary}"));
        }
        let mut patch = match Patch::fetch(link, agent.id).await {
            // The failure has been shown, and a sandbox that never started has no changes to miss.
            Err(_) if agent.retired && agent.status == Status::Failed => return Ok(()),
            Err(error) if agent.status == Status::Cancelled => {
                print::hint(format!("{error:#}"));
                suggest("resume", agent.id, "carry the turn on");
                return Ok(());
            }
            Err(error) => {
                suggest("apply", agent.id, "merge the changes, or with PATH… a part of them");
                return Err(error);
            }
            Ok(patch) => patch,
        };
        if let Some(path) = &self.save_to {
            // Also when it is empty, or an older patch there would pass for this one.
            let mut saved = Replacement::begin(path)?;
            io::copy(&mut patch.file.reopen()?, saved.file())
                .with_context(|| format!("cannot write {}", path.display()))?;
            saved.commit()?;
        }

        if patch.bytes() == 0 {
            print::hint("No files were changed.");
        } else {
            let lines = match link.client().diffstat(agent.id, &DiffQuery::default()).await {
                Ok(stat) => print::diffstat(&stat, FILES_SHOWN_MAX),
                Err(_) => vec![Line::plain(format!(" {} of changes", units::size(patch.bytes())))],
            };
            lines.iter().for_each(print::note);
            print::note(&Line::default());
            patch.file.disable_cleanup(self.save_to.is_none());
            let path = self.save_to.as_deref().unwrap_or(patch.file.path());
            print::note(&Line::of(Tone::Dim, "Saved as ").and(Tone::Plain, path.to_string_lossy()));
            match &self.apply_to {
                Some(checkout) if agent.status == Status::Completed && agent.question.is_none() => {
                    apply::merge(link, agent.id, checkout, &Options::default()).await?
                }
                unapplied => {
                    if unapplied.is_some() {
                        let cause = if agent.question.is_some() {
                            "the agent waits for an answer"
                        } else {
                            "the turn did not complete"
                        };
                        print::note(&Line::of(Tone::Warning, format!("Not applied, since {cause}.")));
                    }
                    print::hint(
                        "Use `towline apply` rather than `git apply`, which can misplace a change in a file edited since.",
                    );
                    suggest("apply", agent.id, "merge the changes into your working tree");
                    suggest("fetch", agent.id, "get them as a branch, with the agent's commits");
                }
            }
            // A path or a URL has no pull requests.
            if !agent.retired
                && agent.repository.as_ref().is_some_and(|name| !name.starts_with('/') && !name.contains(':'))
            {
                suggest("pr", agent.id, "open a pull request, or update it");
            }
        }
        if !agent.retired {
            if set_up_failed(agent) {
                suggest_mending(agent);
                return Ok(());
            }
            if agent.status != Status::Completed {
                suggest("resume", agent.id, "carry the turn on");
            }
            suggest(
                "attach",
                agent.id,
                if agent.question.is_some() { "answer its question" } else { "go on with the conversation" },
            );
            suggest("steps", agent.id, "list the checkpoints, to rewind or fork");
        }
        Ok(())
    }
}

/// Whether the agent's start ended at `setup` or `prepare`. Its sandbox can then be entered.
pub fn set_up_failed(agent: &Agent) -> bool {
    // The reason is the same as for a sandbox that did not start, so only the message tells the two apart.
    let message = agent.failure.as_ref().map_or("", |failure| &failure.message);
    agent.checkpoint.is_none() && SET_UP_FAILURES.iter().any(|start| message.starts_with(start))
}

pub fn suggest_mending(agent: &Agent) {
    suggest("shell", agent.id, "look inside, and mend the cause");
    suggest_with("exec", agent.id, "-- COMMAND", "or run one command there");
    suggest("resume", agent.id, "try the set-up again, and then the task");
}
