//! Listing an account's agents. Each filter has an index, so a page takes the same time however many agents there are.

use std::collections::BTreeMap;

use sqlx::any::AnyArguments;
use sqlx::{Arguments, AssertSqlSafe, query, query_with};
use towline_wire::api::{AccountId, Status};

use crate::agents::{record, select_agents};
use crate::statement::Statement;
use crate::words::Term;
use crate::{AgentRecord, Result, Store, Words, signed};

/// What lists are filtered by, of an agent's state.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Listed {
    pub status: Status,
    pub needs_attention: bool,
    pub is_archived: bool,
}

/// An empty list and `None` admit every agent.
#[derive(Debug, Default)]
pub struct AgentFilter {
    /// The start of an id, in lower case.
    pub prefix: String,
    pub statuses: Vec<Status>,
    pub repositories: Vec<String>,
    pub needs_attention: Option<bool>,
    pub is_archived: Option<bool>,
    /// Each must begin a word of the agent's.
    pub words: Words,
}

pub(crate) fn update(agent: &str, listed: Listed) -> Statement {
    let update =
        Statement::new("UPDATE agents SET status = $2, attention = $3, archived = $4, unindexed = 1 WHERE id = $1");
    update.text(agent).text(listed.status.to_string()).flag(listed.needs_attention).flag(listed.is_archived)
}

/// A query that is put together with its arguments.
#[derive(Default)]
struct Select {
    sql: String,
    arguments: AnyArguments,
}

impl Select {
    /// Adds `sql`, and then a place for `value`.
    fn push<'a>(
        &mut self,
        sql: &'static str,
        value: impl sqlx::Encode<'a, sqlx::Any> + sqlx::Type<sqlx::Any>,
    ) -> &mut Self {
        self.arguments.add(value).expect("numbers, text and bytes can be encoded");
        self.sql += &format!("{sql} ${}", self.arguments.len());
        self
    }
}

/// The lowest or the highest id that begins with `prefix`. Ids of one shape sort alike in every collation.
fn padded(prefix: &str, digit: &str) -> String {
    let filler = [8, 4, 4, 4, 12].map(|digits| digit.repeat(digits)).join("-");
    format!("{prefix}{}", filler.get(prefix.len()..).unwrap_or_default())
}

fn each_or_any<T>(values: &[T]) -> Vec<Option<&T>> {
    if values.is_empty() { vec![None] } else { values.iter().map(Some).collect() }
}

impl Store {
    /// Newest first, of those numbered below `before`.
    pub async fn agents(
        &self,
        account: AccountId,
        filter: &AgentFilter,
        before: u64,
        limit: u64,
    ) -> Result<Vec<AgentRecord>> {
        if !filter.prefix.bytes().all(|byte| byte.is_ascii_hexdigit() || byte == b'-') {
            return Ok(Vec::new());
        }
        let terms = self.terms(&filter.words).await?;
        let mut found = BTreeMap::new();
        // An index gives its agents in order only for one value at a time.
        for is_archived in [false, true].into_iter().filter(|value| filter.is_archived.is_none_or(|it| it == *value)) {
            for status in each_or_any(&filter.statuses) {
                for repository in each_or_any(&filter.repositories) {
                    let mut select = Select { sql: select_agents!().into(), ..Select::default() };
                    select.push("account =", account.to_string()).push(" AND archived =", i64::from(is_archived));
                    if let Some(status) = status {
                        select.push(" AND status =", status.to_string());
                    }
                    if let Some(repository) = repository {
                        select.push(" AND repository =", repository.clone().into_bytes());
                    }
                    narrow(&mut select, filter, &terms);
                    select.push(" AND number <", signed(before)).push(" ORDER BY number DESC LIMIT", signed(limit));
                    for row in query_with(AssertSqlSafe(select.sql), select.arguments).fetch_all(&self.reads).await? {
                        let agent = record(row)?;
                        found.insert(agent.number, agent);
                    }
                }
            }
        }
        let has_prefix = |agent: &AgentRecord| agent.id.to_string().starts_with(&filter.prefix);
        Ok(found.into_values().rev().filter(has_prefix).take(limit as usize).collect())
    }

    /// Gives the agents that an earlier release stored what lists are filtered by. `read` also gives the repository.
    pub async fn fill_in_listing(&self, read: impl Fn(&AgentRecord) -> (Listed, String)) -> Result<()> {
        let rows = query(concat!(select_agents!(), "repository IS NULL")).fetch_all(&self.reads).await?;
        if rows.is_empty() {
            return Ok(());
        }
        let mut transaction = self.writes.begin().await?;
        for row in rows {
            let agent = record(row)?;
            let (listed, repository) = read(&agent);
            let id = agent.id.to_string();
            // Another replica may have done so, and gone on with the agent.
            let update = query("UPDATE agents SET repository = $2 WHERE id = $1 AND repository IS NULL");
            if update.bind(&id).bind(repository.as_bytes()).execute(&mut *transaction).await?.rows_affected() > 0 {
                self::update(&id, listed).run(&mut transaction).await?;
            }
        }
        Ok(transaction.commit().await?)
    }
}

fn narrow(select: &mut Select, filter: &AgentFilter, terms: &[Term]) {
    if let Some(needs_attention) = filter.needs_attention {
        select.push(" AND attention =", i64::from(needs_attention));
    }
    if !filter.prefix.is_empty() {
        select.push(" AND number IN (SELECT number FROM agents WHERE id BETWEEN", padded(&filter.prefix, "0"));
        select.push(" AND", padded(&filter.prefix, "f")).sql += ")";
    }
    // A rare word names its few agents. For a common one, the newest agents are tried until the page is full.
    for Term { from, to, is_rare } in terms {
        let having = match is_rare {
            true => " AND number IN (SELECT agent FROM words WHERE word >=",
            false => " AND EXISTS (SELECT 1 FROM words WHERE agent = number AND word >=",
        };
        select.push(having, from.clone()).push(" AND word <", to.clone()).sql += ")";
    }
}
