//! The routes for accounts and for the server itself.

use reqwest::Method;
use towline_wire::api::{
    Account, AccountGrants, AccountId, AccountList, AgentId, CreatedAccount, GithubToken, Grants, NewAccount,
    ServerInfo, Variables,
};

use crate::{Client, Result};

impl Client {
    /// For the owner only.
    pub async fn create_account(&self, account: &NewAccount) -> Result<CreatedAccount> {
        self.fetch(self.request(Method::POST, "/api/accounts").json(account)).await
    }

    /// For the owner only.
    pub async fn accounts(&self) -> Result<Vec<Account>> {
        self.fetch(self.request(Method::GET, "/api/accounts")).await.map(|list: AccountList| list.accounts)
    }

    /// For the owner only.
    pub async fn grants(&self, id: AccountId) -> Result<Grants> {
        let request = self.request(Method::GET, format!("/api/accounts/{id}/grants"));
        self.fetch(request).await.map(|answer: AccountGrants| answer.grants)
    }

    /// Replaces all of the account's grants. For the owner only.
    pub async fn set_grants(&self, id: AccountId, grants: Grants) -> Result<()> {
        let request = self.request(Method::PUT, format!("/api/accounts/{id}/grants"));
        self.perform(request.json(&AccountGrants { grants })).await
    }

    /// Revokes the account's token and closes its sockets. For the owner only.
    pub async fn delete_account(&self, id: AccountId) -> Result<()> {
        self.perform(self.request(Method::DELETE, format!("/api/accounts/{id}"))).await
    }

    /// Sets the token with which this account reaches GitHub. An empty one signs out.
    pub async fn set_github_token(&self, token: &str) -> Result<()> {
        self.perform(self.request(Method::PUT, "/api/account/github").json(&GithubToken { token: token.into() })).await
    }

    /// Signs every browser of this account out of the console, and voids its unused sign-in links.
    pub async fn end_sessions(&self) -> Result<()> {
        self.perform(self.request(Method::DELETE, "/api/account/sessions")).await
    }

    pub async fn server(&self) -> Result<ServerInfo> {
        self.fetch(self.request(Method::GET, "/api/server")).await
    }

    /// Replaces the `server_variables` of an agent that is not at work. For the owner only.
    pub async fn set_agent_variables(&self, id: AgentId, variables: &Variables) -> Result<()> {
        self.perform(self.request(Method::PUT, format!("/api/agents/{id}/variables")).json(variables)).await
    }

    /// Changes what new agents get, until the server exits. A key also serves the agents that are at its address. For
    /// the owner only.
    pub async fn set_variables(&self, variables: &Variables) -> Result<()> {
        self.perform(self.request(Method::PUT, "/api/server/variables").json(variables)).await
    }
}
