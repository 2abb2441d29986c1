//! An agent's repository on GitHub as its sandbox has it: the remote `origin`, and the way to a pull request.

mod pushes;

use std::sync::Arc;
use std::time::Duration;

use axum::extract::Request;
use axum::response::Response;
use towline_accounts::{Caller, sign_in};
use towline_link::{End, Link};
use towline_refusal::{Result, invalid, unavailable};
use towline_wire::api::{AgentId, NewPullRequest, PullRequest, Slug};

pub use self::pushes::Pushes;
use crate::Checkpointer;
use crate::repository::{Repositories, github_refusal};

/// On the sandbox's port 80.
pub(crate) const ORIGIN_PATH: &str = "/git/origin.git";

const PUSH_TIME_MAX: Duration = Duration::from_secs(600);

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

fn quoted(text: &str) -> String {
    format!("'{}'", text.replace('\'', r"'\''"))
}

impl Origin {
    pub async fn git(&self, request: Request) -> Response {
        let token = match self.repositories.token(&self.caller, &self.name).await {
            Ok(token) => token,
            Err(refusal) => return towline_github::git_refusal(&refusal.message),
        };
        let site = &self.repositories.settings.current().github;
        let origin = towline_github::Origin {
            site,
            repository: &self.name,
            token: token.as_deref(),
            branch: &self.branch,
            pushes: &self.pushes,
        };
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

    /// Git runs in the sandbox, like all that touches the agent's files.
    async fn push(&self, link: &Link, checkpointer: &Checkpointer, message: &str) -> Result<()> {
        // `git add` would read all of such a file.
        if let Some(too_large) = checkpointer.too_large().await? {
            return Err(invalid(too_large));
        }
        let script = format!(
            "command -v git >/dev/null || {{ echo 'the image has no git'; exit 1; }}
             git add -A && {{ git diff --cached --quiet || git commit -q -m {}; }} && git push -q origin HEAD:refs/heads/{}",
            quoted(message),
            self.branch,
        );
        let outcome =
            link.exec(&script, PUSH_TIME_MAX).await.map_err(unavailable)?.wait().await.map_err(unavailable)?;
        match outcome.end {
            End::Exited(0) => Ok(()),
            // This push is never forced, so git itself refuses to replace a commit.
            End::Exited(_) if outcome.output.contains("[rejected]") => Err(invalid(format!(
                "{0} on GitHub has commits that the agent lacks. Have the agent merge them, then try again: \
                 git pull --no-rebase --no-edit origin {0}",
                self.branch
            ))),
            End::Exited(_) => Err(invalid(format!("could not push {}: {}", self.branch, outcome.output.trim()))),
            _ => Err(unavailable(format!("the push of {} did not finish", self.branch))),
        }
    }

    /// Commits, pushes and opens a pull request. Also says whether that is a new one.
    pub async fn publish(
        &self,
        link: &Link,
        checkpointer: &Checkpointer,
        new: &NewPullRequest,
    ) -> Result<(PullRequest, bool)> {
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
        self.push(link, checkpointer, title).await?;
        github
            .open_pull_request(site, &token().await?, &self.name, &self.branch, base.trim(), title, new)
            .await
            .map_err(github_refusal)
    }
}
