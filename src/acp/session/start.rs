//! Starting a session's agent, as `towline run` would in the editor's folder, and lending it MCP servers.

use anyhow::{Result, bail};
use serde_json::json;
use tokio::sync::mpsc;
use tokio::task::spawn_local;
use tokio_util::sync::CancellationToken;
use tokio_util::task::AbortOnDropHandle;
use towline_checkout::Checkout;
use towline_mcp::Servers;

use super::Session;
use crate::acp::follower::Follower;
use crate::acp::mcp;
use crate::acp::records::Source;
use crate::command::launch::launch;
use crate::command::lending::{Expected, Lending};
use crate::command::project::Project;
use crate::command::run::complete;
use crate::draft::Draft;
use crate::signals::Signals;

/// Warnings about what is lent that may wait to be shown. More are dropped.
const WARNINGS_MAX: usize = 16;

/// Dropping it ends the servers.
pub struct Lent {
    _lending: Lending,
    _serving: Option<AbortOnDropHandle<()>>,
}

impl Session {
    pub(super) async fn start(&self, draft: &Draft, cancelled: &CancellationToken) -> Result<()> {
        let place = &self.setup.place;
        let preparing = async {
            let mut checkout = self.tree.checkout()?;
            let project = self.project(&checkout)?;
            let mut settings = self.setup.settings.clone();
            settings.take_defaults(&project)?;
            let servers = self.start_servers(&project).await;
            let mut start = settings.request(Expected { postgres: false, mcp: servers.is_some() }, 1)?;
            start.task = draft.text.clone();
            let chosen = self.chosen.borrow().clone();
            start.model = chosen.model.or(start.model);
            if let Some(effort) = chosen.effort {
                start.agent.get_or_insert_default()["effort"] = json!(effort);
            }
            let link = complete(&mut start, draft, Some(&mut checkout), &settings, &project, place).await?;
            anyhow::Ok((link, start, checkout, servers))
        };
        let Some(prepared) = cancelled.run_until_cancelled(preparing).await else {
            bail!("the prompt was cancelled before it was sent");
        };
        let (link, start, checkout, servers) = prepared?;
        let source = Source::of(&checkout);
        // Not cancelled half-way, which could leave an agent at work that no session has.
        let (agent, _) = launch(&link.client(), &start, Some(checkout), &mut Signals::listen()?).await?;

        let mut conversation = self.conversation();
        conversation.prompts.push(draft.text.clone());
        let follower = self.follower.get_or_init(|| Follower::new(link, agent.id, conversation));
        self.serve(follower, servers);
        self.remember(follower, source);
        Ok(())
    }

    /// What needs trust is left out, with advice. Some editors grant every request for permission unasked, so the
    /// protocol has no way to ask the user.
    fn project(&self, checkout: &Checkout) -> Result<Project> {
        match self.setup.settings.no_project_file {
            true => Ok(Project::default()),
            false => Project::load(checkout, &self.setup.place),
        }
    }

    pub(super) fn remember(&self, follower: &Follower, source: Source) {
        let mut record = self.record.borrow_mut();
        record.agent = Some(follower.id);
        record.source = Some(source);
        if let Err(error) = record.save(&self.setup.place) {
            self.chat.remark(&format!("This thread may not open again, but `towline ls` lists its agent: {error:#}"));
        }
    }

    /// For a loaded session. It waits until there is work, since it runs programs and wakes the sandbox.
    pub(super) async fn lend(&self, follower: &Follower) {
        if self.lent.get().is_none() {
            let project = self.tree.checkout().and_then(|checkout| self.project(&checkout));
            let project = project.inspect_err(|error| self.chat.remark(&format!("{error:#}"))).unwrap_or_default();
            self.serve(follower, self.start_servers(&project).await);
        }
    }

    async fn start_servers(&self, project: &Project) -> Option<Servers> {
        mcp::start(&self.mcp_servers, project.mcp().as_deref(), &self.tree.cwd, &self.chat).await
    }

    fn serve(&self, follower: &Follower, servers: Option<Servers>) {
        let lend = |servers| {
            let (warn, mut warnings) = mpsc::channel::<String>(WARNINGS_MAX);
            let chat = self.chat.clone();
            spawn_local(async move {
                while let Some(warning) = warnings.recv().await {
                    chat.remark(&warning);
                }
            });
            let lending = Lending::from(servers);
            Lent {
                _serving: lending.serve(&follower.link, follower.id, follower.active.clone(), warn),
                _lending: lending,
            }
        };
        self.lent.get_or_init(|| servers.map(lend));
    }
}
