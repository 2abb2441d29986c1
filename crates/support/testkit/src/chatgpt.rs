//! "Sign in with ChatGPT" on loopback, as OpenAI documents it for open-source apps. One address stands in for both the
//! issuer and the API, and a [`ScriptedModel`] answers the calls that a plan accepts.

mod api;
mod oauth;

use std::collections::HashMap;
use std::net::Ipv4Addr;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use axum::Router;
use axum::extract::DefaultBodyLimit;
use axum::routing::{get, post};
use serde_json::{Map, Value};
use tokio::net::TcpListener;
use tokio::task::JoinHandle;

use crate::{Gate, ScriptedModel};

type Fields = HashMap<String, String>;

pub struct ChatGpt {
    shared: Arc<Shared>,
    server: JoinHandle<()>,
}

struct Shared {
    url: String,
    model_url: String,
    client: reqwest::Client,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    /// Each registered client's host and callback path, and whether the user lets it use their plan.
    clients: HashMap<String, (String, String, bool)>,
    /// The authorization request behind each code that is unused.
    codes: HashMap<String, Fields>,
    sessions: Vec<Session>,
    renewals: usize,
    withholds_plan: bool,
    token_seconds: Option<u32>,
    claims: Map<String, Value>,
    spoils_signatures: bool,
    is_down: bool,
    gate: Option<Gate>,
}

struct Session {
    client_id: String,
    scope: String,
    /// Empty once it has expired.
    access_token: String,
    /// Only the last is unused.
    refresh_tokens: Vec<String>,
    is_live: bool,
}

impl Shared {
    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl ChatGpt {
    /// Every access token and refresh token holds this.
    pub const TOKEN_MARK: &str = "token-of-the-plan";

    pub async fn start(model: &ScriptedModel) -> Self {
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await.expect("a free loopback port");
        let url = format!("http://{}", listener.local_addr().expect("a bound listener has an address"));
        let client = towline_http::client().no_proxy().tls_certs_only([]).redirect(reqwest::redirect::Policy::none());
        let client = client.build().expect("a client with no certificates is made");
        let shared = Arc::new(Shared { url, model_url: model.url(), client, state: Mutex::default() });
        let routes = Router::new()
            .route("/.well-known/openid-configuration", get(oauth::configuration))
            .route("/.well-known/jwks.json", get(oauth::keys))
            .route("/api/accounts/authorize", get(oauth::authorize))
            .route("/api/accounts/oauth/token", post(oauth::token))
            .route(oauth::REVOKE_PATH, post(oauth::revoke))
            .route("/v1/models", get(api::models))
            .route("/v1/responses", post(api::respond))
            .layer(DefaultBodyLimit::disable())
            .with_state(shared.clone());
        Self {
            shared,
            server: tokio::spawn(async { axum::serve(listener, routes).await.expect("the stand-in serves") }),
        }
    }

    pub fn url(&self) -> &str {
        &self.shared.url
    }

    /// The variable that points a server here.
    pub fn env(&self) -> (String, String) {
        ("TOWLINE_TEST_CHATGPT_URL".into(), self.url().into())
    }

    /// Opens a sign-in's URL as a user who agrees, and gives the URL to which their browser is sent.
    pub async fn approve(&self, url: &str) -> String {
        assert!(url.starts_with(self.url()), "{url}");
        let answer = self.shared.client.get(url).send().await.expect("the stand-in answers");
        match answer.headers().get("location") {
            Some(location) => location.to_str().expect("a URL is text").into(),
            None => panic!("the sign-in was refused: {:?}", answer.text().await),
        }
    }

    /// Requests a URL on loopback as that browser does, and gives the status.
    pub async fn visit(&self, url: &str) -> u16 {
        self.shared.client.get(url).send().await.expect("something listens").status().as_u16()
    }

    /// What the user answers when they are asked, which is at a registration or with `prompt=consent`.
    pub fn set_allows_plan(&self, allows: bool) {
        self.shared.state().withholds_plan = !allows;
    }

    /// What access tokens are said to last from now on, in place of an hour.
    pub fn set_token_seconds(&self, seconds: u32) {
        self.shared.state().token_seconds = Some(seconds);
    }

    /// For ID tokens from now on.
    pub fn set_claim(&self, name: &str, value: Value) {
        self.shared.state().claims.insert(name.into(), value);
    }

    pub fn spoil_signatures(&self) {
        self.shared.state().spoils_signatures = true;
    }

    /// Whether the token endpoint answers 503.
    pub fn set_down(&self, is_down: bool) {
        self.shared.state().is_down = is_down;
    }

    /// A renewal then uses its refresh token up, and waits at the gate before it answers.
    pub fn pause_renewals(&self, gate: &Gate) {
        self.shared.state().gate = Some(gate.clone());
    }

    pub fn expire_access_tokens(&self) {
        self.shared.state().sessions.iter_mut().for_each(|session| session.access_token.clear());
    }

    /// As when the user removes the app in ChatGPT's settings.
    pub fn disconnect(&self) {
        self.shared.state().sessions.iter_mut().for_each(|session| session.is_live = false);
    }

    pub fn registrations(&self) -> usize {
        self.shared.state().clients.len()
    }

    pub fn renewals(&self) -> usize {
        self.shared.state().renewals
    }

    pub fn live_sessions(&self) -> usize {
        self.shared.state().sessions.iter().filter(|session| session.is_live).count()
    }
}

impl Drop for ChatGpt {
    fn drop(&mut self) {
        self.server.abort();
    }
}
