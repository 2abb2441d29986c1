//! An agent's repository on GitHub as its sandbox has it: the remote `origin`, and the way to a pull request.

mod commit;
mod push;
mod pushes;

use std::sync::Arc;

use axum::extract::Request;
use axum::response::Response;
use towline_accounts::{Caller, sign_in};
use towline_github::{Error, Site};
use towline_link::Link;
use towline_refusal::{Result, invalid};
use towline_versions::Synced;
use towline_wire::api::{AgentId, NewPullRequest, PullRequest, PullRequestAnswer, Slug};

pub use self::pushes::Pushes;
use crate::Checkpointer;
use crate::repository::{Repositories, github_refusal};

/// On the sandbox's port 80.
pub(crate) const ORIGIN_PATH: &str = "/git/origin.git";

/// GitHub's own.
const TITLE_CHARS_MAX: usize = 256;
const BODY_CHARS_MAX: usize = 65_536;

/// The branch that the agent works on, and the only one that it may push.
pub fn branch(id: AgentId) -> String {
    format!("towline/{:.8}", id.to_string())
}

pub struct Origin {
    pub repositories: Arc<Repositories>,
    pub caller: Caller,
    /// `owner/name`.
    pub name: String,
    pub branch: String,
    pub pushes: Pushes,
    /// Left out: the repository's default branch.
    pub base: Option<String>,
    pub title: String,
}

impl Origin {
    fn on_github<'a>(&'a self, site: &'a Site, token: Option<&'a str>) -> towline_github::Origin<'a> {
        towline_github::Origin { site, repository: &self.name, token, branch: &self.branch, pushes: &self.pushes }
    }

    /// Why GitHub would refuse the account's push. `None` too if it cannot be asked now.
    pub async fn push_obstacle(&self) -> Option<String> {
        let token = self.repositories.token(&self.caller, &self.name).await.ok()?;
        let site = &self.repositories.settings.current().github;
        match self.repositories.github.check_push(self.on_github(site, token.as_deref())).await {
            Err(Error::SignInRequired(cause) | Error::NotReachable(cause)) => Some(cause),
            _ => None,
        }
    }

    pub async fn git(&self, request: Request) -> Response {
        let token = match self.repositories.token(&self.caller, &self.name).await {
            Ok(token) => token,
            Err(refusal) => return towline_github::git_refusal(&refusal.message),
        };
        let site = &self.repositories.settings.current().github;
        let origin = self.on_github(site, token.as_deref());
        let asked = request.uri().path_and_query().and_then(|asked| asked.as_str().strip_prefix(ORIGIN_PATH));
        let asked = asked.unwrap_or_default().to_owned();
        let _turn = if asked == "/git-receive-pack" { Some(self.pushes.turn.lock().await) } else { None };
        self.repositories.github.git(origin, &asked, request).await
    }

    pub async fn pull_request(&self) -> Result<PullRequest> {
        let site = &self.repositories.settings.current().github;
        let token = self.repositories.token(&self.caller, &self.name).await?;
        let found = self.repositories.github.pull_request(site, token.as_deref(), &self.name, &self.branch).await;
        found.map_err(github_refusal)?.ok_or_else(|| Slug::NotFound.because("this agent has opened no pull request"))
    }

    /// Commits, pushes and opens a pull request. Also says whether that is a new one. `synced` is from the last sync.
    pub async fn publish(
        &self,
        link: &Link,
        checkpointer: &Checkpointer,
        synced: Option<Synced>,
        new: &NewPullRequest,
    ) -> Result<(PullRequestAnswer, bool)> {
        let title = new.title.as_deref().unwrap_or(&self.title).trim();
        if !(1..=TITLE_CHARS_MAX).contains(&title.chars().count()) || title.contains('\0') {
            return Err(invalid(format!("a pull request's title must be 1 to {TITLE_CHARS_MAX} characters long")));
        }
        if new.body.as_ref().is_some_and(|body| body.chars().count() > BODY_CHARS_MAX) {
            return Err(invalid(format!("a pull request's body may be at most {BODY_CHARS_MAX} characters long")));
        }
        let github = &self.repositories.github;
        let site = &self.repositories.settings.current().github;
        let token = async || {
            self.repositories.token(&self.caller, &self.name).await?.ok_or_else(|| sign_in("a push needs a sign-in"))
        };
        let repository = self.repositories.look_up(&self.caller, &self.name, token().await?).await?;
        let base = new.base.as_ref().or(self.base.as_ref()).unwrap_or(&repository.default_branch);
        let work = checkpointer.work(synced).await?;
        let pushed = self.push(link, &work.clone().outline().await?, base.trim(), title).await?;
        // Without it, erasing the agent only asks about work that is pushed already.
        checkpointer.mark_delivered(work).await.ok();
        let token = token().await?;
        let opened = github.open_pull_request(site, &token, &self.name, &self.branch, base.trim(), title, new).await;
        let (pull_request, is_new) = opened.map_err(github_refusal)?;
        Ok((PullRequestAnswer { pull_request, pushed }, is_new))
    }
}
