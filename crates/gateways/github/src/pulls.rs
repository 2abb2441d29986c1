//! Finds, opens and updates the pull request from a branch.

use reqwest::Method;
use serde::Deserialize;
use serde_json::{Map, Value};
use towline_wire::api::{NewPullRequest, PullRequest};
use url::form_urlencoded::Serializer;

use crate::rest::Rest;
use crate::{Error, GitHub, Site};

/// How many of the newest are looked at. A fork with the same owner may have a branch of the same name.
const LISTED_MAX: usize = 10;

#[derive(Deserialize)]
struct Pull {
    number: u64,
    html_url: String,
    title: String,
    state: String,
    draft: Option<bool>,
    merged_at: Option<String>,
    head: BranchRef,
    base: BranchRef,
}

#[derive(Deserialize)]
struct BranchRef {
    #[serde(rename = "ref")]
    branch: String,
    /// Null once a fork is deleted.
    repo: Option<RepositoryId>,
}

#[derive(Deserialize, PartialEq)]
struct RepositoryId {
    id: u64,
}

impl From<Pull> for PullRequest {
    fn from(pull: Pull) -> Self {
        Self {
            number: pull.number,
            url: pull.html_url,
            title: pull.title,
            state: if pull.merged_at.is_some() { "merged".into() } else { pull.state },
            draft: pull.draft.unwrap_or_default(),
            branch: pull.head.branch,
            base: pull.base.branch,
        }
    }
}

impl GitHub {
    /// The newest pull request from `branch`, in any state.
    pub async fn pull_request(
        &self,
        site: &Site,
        token: Option<&str>,
        repository: &str,
        branch: &str,
    ) -> Result<Option<PullRequest>, Error> {
        Ok(Rest::new(self, site, token, repository).newest(branch, "all").await?.map(Into::into))
    }

    /// Opens a pull request with `base` and `title`, and returns it with `true`. If one is open already, updates the
    /// title, body and base that `new` gives, and returns it with `false`. The REST API cannot change whether it is a
    /// draft.
    #[allow(clippy::too_many_arguments, reason = "the first four say where, as in the other calls")]
    pub async fn open_pull_request(
        &self,
        site: &Site,
        token: &str,
        repository: &str,
        branch: &str,
        base: &str,
        title: &str,
        new: &NewPullRequest,
    ) -> Result<(PullRequest, bool), Error> {
        let rest = Rest::new(self, site, Some(token), repository);
        let pulls = format!("/repos/{repository}/pulls");
        let body = new.body.as_deref();
        let open = match rest.newest(branch, "open").await? {
            Some(open) => open,
            None => {
                let mut fields =
                    given([("head", Some(branch)), ("base", Some(base)), ("title", Some(title)), ("body", body)]);
                fields.extend(new.draft.map(|draft| ("draft".into(), draft.into())));
                match rest.call::<Pull>(Method::POST, &pulls, Some(fields.into())).await {
                    // Another call may have opened it since.
                    Err(refusal @ Error::Invalid(_)) => rest.newest(branch, "open").await?.ok_or(refusal)?,
                    opened => return Ok((opened?.into(), true)),
                }
            }
        };
        let title = new.title.as_ref().map(|_| title);
        let base = new.base.as_ref().map(|_| base);
        let changes = given([("title", title), ("body", body), ("base", base)]);
        if changes.is_empty() {
            return Ok((open.into(), false));
        }
        let changed: Pull = rest.call(Method::PATCH, &format!("{pulls}/{}", open.number), Some(changes.into())).await?;
        Ok((changed.into(), false))
    }
}

impl Rest<'_> {
    async fn newest(&self, branch: &str, state: &str) -> Result<Option<Pull>, Error> {
        let owner = self.repository.split('/').next().unwrap_or_default();
        let query = Serializer::new(String::new())
            .extend_pairs([("head", &*format!("{owner}:{branch}")), ("per_page", &*LISTED_MAX.to_string())])
            .extend_pairs([("state", state), ("sort", "created"), ("direction", "desc")])
            .finish();
        let pulls: Vec<Pull> =
            self.call(Method::GET, &format!("/repos/{}/pulls?{query}", self.repository), None).await?;
        Ok(pulls.into_iter().find(|pull| pull.head.branch == branch && pull.head.repo == pull.base.repo))
    }
}

fn given<const N: usize>(fields: [(&str, Option<&str>); N]) -> Map<String, Value> {
    fields.into_iter().filter_map(|(name, value)| Some((name.into(), value?.into()))).collect()
}
