//! Accounts' own GitHub tokens. Each is stored encrypted, and serves only the GitHub that it was given for.

use std::sync::Arc;

use serde::{Deserialize, Serialize};
use towline_github::Site;
use towline_refusal::{Result, invalid, unavailable};
use towline_settings::OpenError;
use towline_store::Store;
use towline_wire::api::{AccountId, Refusal, Slug};

use crate::Sealer;

const TOKEN_BYTES_MAX: usize = 4096;

pub fn sign_in(cause: &str) -> Refusal {
    Slug::GithubSignInRequired.because(format!("{cause}: give a GitHub token with `towline account github`"))
}

pub struct GitHubTokens {
    store: Store,
    sealer: Arc<Sealer>,
}

#[derive(Serialize, Deserialize)]
struct Given {
    token: String,
    /// The server's GitHub address at the time.
    url: String,
}

fn purpose(account: AccountId) -> String {
    format!("GitHub token of account {account}")
}

impl GitHubTokens {
    /// Encrypts the tokens that an earlier release stored, and logs those that cannot be read.
    pub async fn open(store: Store, sealer: Arc<Sealer>, site: &Site) -> std::result::Result<Self, OpenError> {
        let tokens = Self { store, sealer };
        for (account, stored) in tokens.store.github_tokens().await? {
            if !Sealer::is_sealed(&stored) {
                tokens.store.replace_github_token(account, &stored, &tokens.seal(account, site, &stored)).await?;
            } else if let Err(error) = tokens.sealer.open(&purpose(account), &stored) {
                tracing::error!("the GitHub token of account {account} cannot be read: {error}");
            }
        }
        // It needs room on the disk, and the server must start without.
        if let Err(error) = tokens.store.scrub().await {
            tracing::warn!("traces of unencrypted GitHub tokens may stay in the store until the next start: {error}");
        }
        Ok(tokens)
    }

    /// An empty token removes the account's.
    pub async fn set(&self, account: AccountId, site: &Site, token: &str) -> Result<()> {
        let token = token.trim();
        if token.len() > TOKEN_BYTES_MAX || !token.bytes().all(|byte| byte.is_ascii_graphic()) {
            return Err(invalid("that is not a GitHub token: give the token alone, with no spaces"));
        }
        let token = Some(token).filter(|token| !token.is_empty());
        let sealed = token.map(|token| self.seal(account, site, token));
        self.store.set_github_token(account, sealed.as_deref()).await.map_err(Into::into)
    }

    pub async fn get(&self, account: AccountId, site: &Site) -> Result<Option<String>> {
        let Some(sealed) = self.store.github_token(account).await? else { return Ok(None) };
        let opened = self.sealer.open(&purpose(account), &sealed);
        let opened =
            opened.map_err(|error| sign_in(&format!("the account's GitHub token cannot be read, as {error}")))?;
        let Given { token, url } = serde_json::from_str(&opened).map_err(unavailable)?;
        if url != site.url {
            return Err(Slug::GithubSignInRequired.because(format!(
                "the account's GitHub token is for {url}, and the server now uses {}: restart the server with \
                 TOWLINE_GITHUB_URL as it was, or give another token with `towline account github`",
                site.url
            )));
        }
        Ok(Some(token))
    }

    fn seal(&self, account: AccountId, site: &Site, token: &str) -> String {
        let given = Given { token: token.into(), url: site.url.clone() };
        self.sealer.seal(&purpose(account), &serde_json::to_string(&given).expect("strings are JSON"))
    }
}

#[cfg(test)]
mod tests {
    use towline_settings::DataFolder;
    use towline_store::OWNER;

    use super::*;

    #[tokio::test]
    async fn the_plain_tokens_of_an_earlier_release_are_encrypted_and_leave_no_trace() {
        let scratch = tempfile::tempdir().unwrap();
        let folder = DataFolder::new(scratch.path()).unwrap();
        let path = folder.store().unwrap();
        let has_plain_text = || {
            let files = std::fs::read_dir(scratch.path()).unwrap().map(|file| std::fs::read(file.unwrap().path()));
            files.flatten().any(|bytes| bytes.windows(4).any(|window| window == b"ghp_"))
        };
        let store = Store::open(&path).await.unwrap();
        // A long value is in pages of its own, which are then freed and not cleared.
        for token in [&"ghp_removed".repeat(2_000), "ghp_current"] {
            store.set_github_token(OWNER, Some(token)).await.unwrap();
        }
        assert!(has_plain_text());

        let sealer = Arc::new(Sealer::load(&folder, &store, "deployment", "owner").await.unwrap());
        let site = Site::new(None, None).unwrap();
        let tokens = GitHubTokens::open(store, sealer, &site).await.unwrap();
        assert_eq!(tokens.get(OWNER, &site).await.unwrap().unwrap(), "ghp_current");
        assert!(!has_plain_text());
    }
}
