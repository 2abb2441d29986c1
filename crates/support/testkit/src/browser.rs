//! The console page's side of a sign-in, for tests that need no real browser.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use ring::hmac;
use serde_json::{Value, json};

pub struct Browser {
    origin: String,
    session: Value,
}

impl Browser {
    /// `None` if the link is refused.
    pub async fn follow(link: &str) -> Option<Self> {
        let (url, code) = link.trim().split_once("/#sign-in=").expect("a sign-in link");
        Self::sign_in(url, url, code).await
    }

    /// For a page at `origin`, whose request reaches the server at `url`.
    pub async fn sign_in(origin: &str, url: &str, code: &str) -> Option<Self> {
        let session = post(origin, &format!("{url}/console/sign-in"), json!({ "code": code })).await?;
        Some(Self { origin: origin.into(), session })
    }

    /// What the page sends as its token. `None` if the server at `url` refuses the session.
    pub async fn ticket(&self, url: &str) -> Option<String> {
        let [id, secret] = ["id", "secret"].map(|name| self.session[name].as_str().expect("a session has both"));
        let answer = post(&self.origin, &format!("{url}/console/resume"), json!({"id": id, "nonce": "1"})).await?;
        let run = answer["run"].as_str().expect("the server names its run");
        let key = hmac::Key::new(hmac::HMAC_SHA256, secret.as_bytes());
        let signature = BASE64_STANDARD.encode(hmac::sign(&key, format!("ticket {run}").as_bytes()));
        Some(format!("tl_ticket.{id}.{run}.{signature}"))
    }
}

/// `None` for a 401.
async fn post(origin: &str, url: &str, body: Value) -> Option<Value> {
    towline_http::install_tls();
    let http = reqwest::Client::builder().no_proxy().tls_certs_only([]).build().expect("nothing is loaded");
    let answer = http.post(url).header("origin", origin).json(&body).send().await.expect("the server answers");
    if answer.status() == 401 {
        return None;
    }
    Some(answer.error_for_status().expect("the request is well formed").json().await.expect("the answer is JSON"))
}
