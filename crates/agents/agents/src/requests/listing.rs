//! Listing and searching an account's agents, and following all of them at once.

use std::sync::Arc;

use futures_util::Stream;
use towline_accounts::Caller;
use towline_refusal::{Result, invalid};
use towline_store::{AgentFilter, Store};
use towline_wire::api::AgentList;

use crate::account_feed::{AccountEvent, AccountFeeds};
use crate::ledger::{repository_key, show};
use crate::search::SearchIndex;

const DEFAULT_LIST_AGENTS: u64 = 100;
const LIST_AGENTS_MAX: u64 = 1_000;
const REPOSITORIES_MAX: usize = 64;
const SEARCH_WORDS_MAX: usize = 32;

#[derive(Debug)]
pub struct ListQuery {
    filter: AgentFilter,
    before: u64,
    limit: u64,
}

impl ListQuery {
    /// From the parameters of a URL's query. An empty value is no value.
    pub fn from_pairs(pairs: Vec<(String, String)>) -> Result<Self> {
        let mut query = Self { filter: AgentFilter::default(), before: u64::MAX, limit: DEFAULT_LIST_AGENTS };
        let filter = &mut query.filter;
        let mut archived = None;
        let mut is_search = false;
        for (name, value) in &pairs {
            let wrong = |expected: &str| invalid(format!("`{name}` must be {expected}, not {value:?}"));
            let word = value.trim().to_ascii_lowercase();
            match name.as_str() {
                "prefix" | "status" | "repository" | "q" | "attention" | "archived" if word.is_empty() => {}
                "after" => query.before = word.parse().map_err(|_| wrong("the `next` of a page"))?,
                "limit" => {
                    let limit = word.parse().ok().filter(|limit| (1..=LIST_AGENTS_MAX).contains(limit));
                    query.limit = limit.ok_or_else(|| invalid(format!("limit must be 1 to {LIST_AGENTS_MAX}")))?;
                }
                "prefix" => filter.prefix = word,
                "status" => {
                    for status in word.split(',') {
                        let status = status.parse().map_err(invalid)?;
                        filter.statuses.retain(|other| *other != status);
                        filter.statuses.push(status);
                    }
                }
                "repository" => filter.repositories.push(repository_key(value)),
                "q" => {
                    is_search = true;
                    filter.words.add(value);
                }
                "attention" => filter.needs_attention = Some(word.parse().map_err(|_| wrong("true or false"))?),
                "archived" if word == "any" => archived = Some(None),
                "archived" => archived = Some(Some(word.parse().map_err(|_| wrong("true, false or any"))?)),
                _ => {
                    return Err(invalid(format!(
                        "unknown parameter {name:?}: a list takes after, limit, prefix, status, repository, q, attention \
                         and archived"
                    )));
                }
            }
        }
        filter.is_archived = archived.unwrap_or(filter.prefix.is_empty().then_some(false));
        if is_search && !(1..=SEARCH_WORDS_MAX).contains(&filter.words.count()) {
            return Err(invalid(format!("a search takes 1 to {SEARCH_WORDS_MAX} words, of letters and digits")));
        }
        if filter.repositories.len() > REPOSITORIES_MAX {
            return Err(invalid(format!("a list is filtered by at most {REPOSITORIES_MAX} repositories")));
        }
        Ok(query)
    }
}

pub struct Listing {
    pub(crate) store: Store,
    pub(crate) search_index: Arc<SearchIndex>,
    pub(crate) account_feeds: Arc<AccountFeeds>,
}

impl Listing {
    pub async fn list(&self, caller: &Caller, ListQuery { filter, before, limit }: ListQuery) -> Result<AgentList> {
        if filter.words.count() > 0 {
            self.search_index.catch_up(caller.id).await?;
        }
        let found = self.store.agents(caller.id, &filter, before, limit + 1).await?;
        let (page, rest) = found.split_at(found.len().min(limit as usize));
        let next = page.last().filter(|_| !rest.is_empty()).map(|last| last.number.to_string());
        Ok(AgentList { agents: page.iter().map(show).collect(), next })
    }

    pub fn follow(&self, caller: &Caller) -> impl Stream<Item = AccountEvent> + use<> {
        self.account_feeds.follow(caller.id)
    }
}
