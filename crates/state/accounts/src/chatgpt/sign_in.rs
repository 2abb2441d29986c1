//! The two halves of a sign-in: before the user's browser goes to OpenAI, and after it has come back.

use std::collections::HashMap;

use base64::Engine;
use base64::prelude::BASE64_URL_SAFE_NO_PAD;
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};
use towline_refusal::{Result, invalid, unavailable};
use towline_store::now_millis;
use towline_wire::api::{
    CHATGPT_CALLBACK_PATH, ChatgptAttempt, ChatgptCallback, ChatgptStatus, NewChatgptAttempt, Refusal,
};
use url::form_urlencoded;
use uuid::Uuid;

use super::ChatGpt;
use super::id_token::{self, Expected};
use super::openai::{Error, RESOURCE, Tokens, printable};
use super::record::{Identity, Registration};
use crate::IsOwner;
use crate::sealer::random;

const APP_NAME: &str = "Towline";

/// Stands for the client's id until OpenAI has issued one.
const UNREGISTERED: &str = "dynamic_agent_client";

const SCOPES: &str = "openid profile email offline_access resource.invoke chatgpt.tokens.use.direct";

const ATTEMPT_MILLIS_MAX: u64 = 15 * 60 * 1000;
const TICKET_PURPOSE: &str = "attempt to sign in with ChatGPT";

/// The caller holds it, encrypted, so that any replica can finish it and none has to remember it.
#[derive(Serialize, Deserialize)]
struct Attempt {
    /// `None` if it is to register.
    registration: Option<Registration>,
    redirect_uri: String,
    state: String,
    nonce: String,
    verifier: String,
    expires_at: u64,
}

fn again(cause: impl std::fmt::Display) -> Refusal {
    invalid(format!("{cause}: run `towline login openai` again"))
}

impl ChatGpt {
    pub async fn begin(&self, _: IsOwner, asked: NewChatgptAttempt) -> Result<ChatgptAttempt> {
        if asked.port == 0 {
            return Err(invalid("`port` is 0: give the one on which you listen for the browser"));
        }
        let new_host_id = Uuid::new_v4().urn().to_string();
        let named = self
            .records
            .change(|record| (record.host_id.get_or_insert_with(|| new_host_id.clone()).clone(), record.clone()));
        let (host_id, record) = named.await?;
        let unfinished = record.unfinished.map(|client_id| Registration { client_id, identity: None });
        let secret = || BASE64_URL_SAFE_NO_PAD.encode(random::<32>());
        let attempt = Attempt {
            registration: unfinished.or(record.registration).filter(|_| asked.new_account != Some(true)),
            redirect_uri: format!("http://127.0.0.1:{}{CHATGPT_CALLBACK_PATH}", asked.port),
            state: secret(),
            nonce: secret(),
            verifier: secret(),
            expires_at: now_millis() + ATTEMPT_MILLIS_MAX,
        };
        let challenge = BASE64_URL_SAFE_NO_PAD.encode(Sha256::digest(&attempt.verifier));
        let mut query = vec![
            ("response_type", "code"),
            ("ext_agent_host_id", &host_id),
            ("redirect_uri", &attempt.redirect_uri),
            ("scope", SCOPES),
            ("resource", RESOURCE),
            ("state", &attempt.state),
            ("nonce", &attempt.nonce),
            ("code_challenge_method", "S256"),
            ("code_challenge", &challenge),
        ];
        match &attempt.registration {
            None => query.extend([("client_id", UNREGISTERED), ("agent_name_hint", APP_NAME)]),
            // No `id_token_hint`, which is optional: this URL is printed.
            Some(Registration { client_id, identity }) => {
                query.push(("client_id", client_id));
                query.extend(identity.as_ref().and_then(|identity| Some(("login_hint", identity.email.as_deref()?))));
                query.extend(record.declined.then_some(("prompt", "consent")));
            }
        }
        let json = serde_json::to_string(&attempt).expect("an attempt is JSON");
        let url = self.openai.authorization_url(&query);
        Ok(ChatgptAttempt { url, state: attempt.state, ticket: self.records.sealer.seal(TICKET_PURPOSE, &json) })
    }

    /// An earlier sign-in stays in force unless this one succeeds, and is then revoked.
    pub async fn finish(&self, owner: IsOwner, callback: ChatgptCallback) -> Result<ChatgptStatus> {
        let opened = self.records.sealer.open(TICKET_PURPOSE, &callback.ticket).ok();
        let attempt = opened.and_then(|json| serde_json::from_str::<Attempt>(&json).ok());
        let attempt = attempt.filter(|attempt| attempt.expires_at > now_millis());
        let attempt = attempt.ok_or_else(|| again("the attempt has expired, or is not this server's"))?;
        let (client_id, code) = read_callback(&attempt, &callback.query)?;
        if attempt.registration.is_none() {
            self.records.change(|record| record.unfinished = Some(client_id.clone())).await?;
        }

        // The keys come first, so that no tokens are issued which could not be checked.
        let keys = self.openai.keys().await.map_err(unavailable)?;
        let grant = [
            ("grant_type", "authorization_code"),
            ("code", &code),
            ("code_verifier", &attempt.verifier),
            ("redirect_uri", &attempt.redirect_uri),
        ];
        let tokens = self.openai.tokens(&client_id, &grant).await.map_err(|error| match error {
            Error::Refused { code, .. } if code == "invalid_client" => {
                invalid("OpenAI does not know this registration: run `towline login openai --new-account`")
            }
            error => again(error),
        })?;
        let expected = Expected { issuer: &self.openai.issuer, client_id: &client_id, nonce: &attempt.nonce };
        let identity = id_token::verify(tokens.id_token.as_deref().unwrap_or_default(), &keys, &expected);
        let kept = match (identity, attempt.registration.and_then(|registration| registration.identity)) {
            (Err(fault), _) => Err(again(format!("the ID token {fault}"))),
            (Ok(identity), Some(known)) if known.subject != identity.subject => Err(invalid(
                "that is another ChatGPT account than last time: to change to it, run `towline login openai --new-account`",
            )),
            (Ok(identity), _) => self.keep(&client_id, identity, &tokens).await,
        };
        if let (Err(_), Some(unwanted)) = (&kept, tokens.session(&client_id)) {
            self.openai.revoke(&unwanted).await;
        }
        kept?;
        self.status(owner).await
    }

    async fn keep(&self, client_id: &str, identity: Identity, tokens: &Tokens) -> Result<()> {
        if !tokens.may_use_plan() {
            self.records.change(|record| record.declined = true).await?;
            return Err(again("Towline was not allowed to use the plan, which must be Plus or Pro"));
        }
        let session = tokens.session(client_id).ok_or_else(|| again("OpenAI's answer lacks a token"))?;
        let registration = Registration { client_id: client_id.into(), identity: Some(identity) };
        let replaced = self.records.change(|record| {
            record.registration = Some(registration.clone());
            record.unfinished = None;
            record.declined = false;
            record.models.clear();
            record.session.replace(session.clone())
        });
        // Revoking an earlier session of the same client might end the new one with it.
        if let Some(replaced) = replaced.await?.filter(|replaced| replaced.client_id != client_id) {
            self.openai.revoke(&replaced).await;
        }
        Ok(())
    }
}

/// Gives the client's id and the code.
fn read_callback(attempt: &Attempt, query: &str) -> Result<(String, String)> {
    let mut query: HashMap<_, _> = form_urlencoded::parse(query.trim().as_bytes()).into_owned().collect();
    if query.get("state") != Some(&attempt.state) {
        return Err(again("the browser's answer is for another attempt"));
    }
    match query.get("error").map(String::as_str) {
        Some("access_denied") => return Err(invalid("the sign-in was declined in the browser")),
        Some(error) => return Err(again(format!("OpenAI ended the sign-in ({})", printable(error)))),
        None => {}
    }
    let known = attempt.registration.as_ref().map(|registration| registration.client_id.clone());
    let client_id = match (known, query.remove("client_id")) {
        (Some(known), Some(given)) if known != given => return Err(again("OpenAI answered for another registration")),
        (known, given) => known.or(given).filter(|id| !id.is_empty() && id != UNREGISTERED),
    };
    client_id.zip(query.remove("code")).ok_or_else(|| again("OpenAI did not complete the registration"))
}
