//! The issuer: registration, codes with PKCE, refresh tokens that work once, and signed ID tokens.

use std::sync::Arc;
use std::time::UNIX_EPOCH;

use axum::Json;
use axum::extract::{self, Query};
use axum::http::{HeaderMap, StatusCode};
use axum::response::{IntoResponse, Redirect, Response};
use base64::Engine;
use base64::prelude::{BASE64_STANDARD, BASE64_URL_SAFE_NO_PAD};
use reqwest::Url;
use ring::digest::{SHA256, digest};
use ring::rand::SystemRandom;
use ring::signature::{RSA_PKCS1_SHA256, RsaKeyPair, RsaPublicKeyComponents};
use serde_json::{Value, json};

use super::{ChatGpt, Fields, Session, Shared, State};
use crate::GitHub;

pub const REVOKE_PATH: &str = "/api/accounts/oauth/revoke";
pub const PLAN_SCOPE: &str = "chatgpt.tokens.use.direct";

const RESOURCE: &str = "https://api.openai.com/v1";
const SCOPES: [&str; 6] = ["openid", "profile", "email", "offline_access", "resource.invoke", PLAN_SCOPE];

type Site = extract::State<Arc<Shared>>;

fn field<'a>(fields: &'a Fields, name: &str) -> &'a str {
    fields.get(name).map_or("", String::as_str)
}

fn fresh(kind: &str) -> String {
    format!("{kind}_{:032x}", fastrand::u128(..))
}

fn refusal(code: &str) -> Response {
    (StatusCode::BAD_REQUEST, Json(json!({"error": code}))).into_response()
}

/// Empty unless it is form-encoded.
fn form(headers: &HeaderMap, body: &str) -> Fields {
    let is_form = headers.get("content-type").is_some_and(|kind| kind == "application/x-www-form-urlencoded");
    let url = Url::parse(&format!("form:?{body}")).ok().filter(|_| is_form);
    url.map(|url| url.query_pairs().into_owned().collect()).unwrap_or_default()
}

fn key() -> RsaKeyPair {
    let body: String = GitHub::APP_KEY.lines().filter(|line| !line.starts_with('-')).collect();
    RsaKeyPair::from_der(&BASE64_STANDARD.decode(body).expect("the key is PEM")).expect("the key is RSA")
}

pub async fn configuration(site: Site) -> Json<Value> {
    Json(json!({"issuer": site.url, "revocation_endpoint": format!("{}{REVOKE_PATH}", site.url)}))
}

pub async fn keys() -> Json<Value> {
    let RsaPublicKeyComponents::<Vec<u8>> { n, e } = key().public().into();
    let [n, e] = [n, e].map(|number| BASE64_URL_SAFE_NO_PAD.encode(number));
    Json(json!({"keys": [{"kty": "RSA", "kid": "one", "alg": "RS256", "use": "sig", "n": n, "e": e}]}))
}

pub async fn authorize(site: Site, Query(asked): Query<Fields>) -> Response {
    match site.state().authorize(asked) {
        Ok(back) => Redirect::to(back.as_str()).into_response(),
        Err(parameter) => refusal(parameter),
    }
}

pub async fn token(site: Site, headers: HeaderMap, body: String) -> Response {
    let asked = form(&headers, &body);
    let (answer, gate) = {
        let mut state = site.state();
        match field(&asked, "grant_type") {
            _ if state.is_down => return StatusCode::SERVICE_UNAVAILABLE.into_response(),
            _ if !state.clients.contains_key(field(&asked, "client_id")) => (Err("invalid_client"), None),
            _ if field(&asked, "resource") != RESOURCE => (Err("invalid_target"), None),
            "authorization_code" => (state.exchange(&site.url, &asked), None),
            "refresh_token" => (state.renew(&asked), state.gate.take()),
            _ => (Err("unsupported_grant_type"), None),
        }
    };
    if let Some(gate) = gate {
        gate.hold().await;
    }
    answer.map_or_else(refusal, |tokens| Json(tokens).into_response())
}

/// Only a session's newest refresh token is sure to end it.
pub async fn revoke(site: Site, headers: HeaderMap, body: String) -> StatusCode {
    let asked = form(&headers, &body);
    if field(&asked, "token_type_hint") != "refresh_token" {
        return StatusCode::BAD_REQUEST;
    }
    for session in site.state().sessions.iter_mut().filter(|session| session.client_id == field(&asked, "client_id")) {
        session.is_live &= session.refresh_tokens.last() != asked.get("token");
    }
    StatusCode::OK
}

impl State {
    /// The error names the parameter that is wrong.
    fn authorize(&mut self, mut asked: Fields) -> Result<Url, &'static str> {
        let given = |name| field(&asked, name);
        let is_loopback = |url: &Url| url.scheme() == "http" && url.host_str() == Some("127.0.0.1");
        let mut back = Url::parse(given("redirect_uri")).ok().filter(is_loopback).ok_or("redirect_uri")?;
        let host = given("ext_agent_host_id").to_owned();
        let is_new = given("client_id") == "dynamic_agent_client";
        let rules = [
            ("response_type", given("response_type") == "code"),
            ("resource", given("resource") == RESOURCE),
            ("scope", SCOPES.iter().all(|scope| given("scope").split(' ').any(|asked| asked == *scope))),
            ("state", !given("state").is_empty()),
            ("nonce", !given("nonce").is_empty()),
            ("code_challenge", given("code_challenge_method") == "S256" && given("code_challenge").len() == 43),
            ("agent_name_hint", asked.contains_key("agent_name_hint") == is_new),
            // Every test has one host.
            ("ext_agent_host_id", host.starts_with("urn:uuid:") && self.clients.values().all(|known| known.0 == host)),
        ];
        rules.into_iter().try_for_each(|(parameter, holds)| holds.then_some(()).ok_or(parameter))?;
        let client_id = if is_new { fresh("oaiapp") } else { given("client_id").into() };
        if is_new {
            self.clients.insert(client_id.clone(), (host, back.path().into(), !self.withholds_plan));
            back.query_pairs_mut().append_pair("client_id", &client_id);
        }
        let (_, path, may_use_plan) = self.clients.get_mut(&client_id).ok_or("client_id")?;
        if path != back.path() {
            return Err("redirect_uri");
        }
        *may_use_plan = !self.withholds_plan && (*may_use_plan || given("prompt") == "consent");
        let scope = SCOPES.into_iter().filter(|scope| *may_use_plan || *scope != PLAN_SCOPE).collect::<Vec<_>>();
        let code = fresh("code");
        back.query_pairs_mut().append_pair("code", &code).append_pair("state", given("state"));
        asked.extend([("client_id".into(), client_id), ("scope".into(), scope.join(" "))]);
        self.codes.insert(code, asked);
        Ok(back)
    }

    fn exchange(&mut self, issuer: &str, asked: &Fields) -> Result<Value, &'static str> {
        let begun = self.codes.remove(field(asked, "code")).ok_or("invalid_grant")?;
        let challenge = BASE64_URL_SAFE_NO_PAD.encode(digest(&SHA256, field(asked, "code_verifier").as_bytes()));
        let is_same = |name| field(asked, name) == field(&begun, name);
        if challenge != field(&begun, "code_challenge") || !is_same("client_id") || !is_same("redirect_uri") {
            return Err("invalid_grant");
        }
        self.sessions.push(Session {
            client_id: field(&begun, "client_id").into(),
            scope: field(&begun, "scope").into(),
            access_token: String::new(),
            refresh_tokens: Vec::new(),
            is_live: true,
        });
        let mut tokens = self.issue(self.sessions.len() - 1);
        tokens["id_token"] = self.id_token(issuer, &begun).into();
        Ok(tokens)
    }

    fn renew(&mut self, asked: &Fields) -> Result<Value, &'static str> {
        let token = field(asked, "refresh_token").to_owned();
        let number = self.sessions.iter().position(|session| session.refresh_tokens.contains(&token));
        let number = number.ok_or("invalid_refresh_token")?;
        let session = &mut self.sessions[number];
        if !session.is_live || session.client_id != field(asked, "client_id") {
            return Err("refresh_token_invalidated");
        }
        if session.refresh_tokens.last() != Some(&token) {
            session.is_live = false;
            return Err("refresh_token_reused");
        }
        self.renewals += 1;
        Ok(self.issue(number))
    }

    fn issue(&mut self, session: usize) -> Value {
        let session = &mut self.sessions[session];
        session.access_token = fresh(ChatGpt::TOKEN_MARK);
        session.refresh_tokens.push(fresh(ChatGpt::TOKEN_MARK));
        json!({
            "access_token": session.access_token,
            "refresh_token": session.refresh_tokens.last(),
            "token_type": "Bearer",
            "expires_in": self.token_seconds.unwrap_or(3600),
            "scope": session.scope,
        })
    }

    fn id_token(&self, issuer: &str, begun: &Fields) -> String {
        let now = UNIX_EPOCH.elapsed().expect("it is after 1970").as_secs();
        let mut claims = json!({
            "iss": issuer,
            "aud": [field(begun, "client_id")],
            "sub": "ada",
            "email": "ada@example.com",
            "nonce": field(begun, "nonce"),
            "iat": now,
            "exp": now + 3600,
        });
        claims.as_object_mut().expect("claims are an object").extend(self.claims.clone());
        let parts = [json!({"alg": "RS256", "kid": "one"}), claims];
        let signed = parts.map(|part| BASE64_URL_SAFE_NO_PAD.encode(part.to_string())).join(".");
        let key = key();
        let mut signature = vec![0; key.public().modulus_len()];
        key.sign(&RSA_PKCS1_SHA256, &SystemRandom::new(), signed.as_bytes(), &mut signature).expect("the key signs");
        signature[1] ^= u8::from(self.spoils_signatures);
        format!("{signed}.{}", BASE64_URL_SAFE_NO_PAD.encode(signature))
    }
}
