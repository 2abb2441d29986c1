//! The routes for signing in with ChatGPT. All are for the owner only.

use reqwest::Method;
use towline_wire::api::{ChatgptAttempt, ChatgptCallback, ChatgptSignOut, ChatgptStatus, NewChatgptAttempt};

use crate::{Client, Result};

const PATH: &str = "/api/server/chatgpt";

impl Client {
    pub async fn chatgpt_status(&self) -> Result<ChatgptStatus> {
        self.fetch(self.request(Method::GET, PATH)).await
    }

    /// Listen on the attempt's port first, and then send a browser to the URL.
    pub async fn begin_chatgpt_sign_in(&self, attempt: &NewChatgptAttempt) -> Result<ChatgptAttempt> {
        self.fetch(self.request(Method::POST, format!("{PATH}/attempts")).json(attempt)).await
    }

    pub async fn finish_chatgpt_sign_in(&self, callback: &ChatgptCallback) -> Result<ChatgptStatus> {
        self.fetch(self.request(Method::PUT, PATH).json(callback)).await
    }

    pub async fn sign_out_of_chatgpt(&self) -> Result<ChatgptSignOut> {
        self.fetch(self.request(Method::DELETE, PATH)).await
    }
}
