//! One App: its JWTs are verified, and its tokens have a scope and an end.

use std::time::{Duration, SystemTime, UNIX_EPOCH};

use axum::Json;
use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};
use base64::Engine;
use base64::prelude::{BASE64_STANDARD, BASE64_URL_SAFE_NO_PAD};
use ring::signature::{RSA_PKCS1_2048_8192_SHA256, RsaKeyPair, UnparsedPublicKey};
use serde_json::{Map, Value, json};

use super::{Access, GitHub, Level, refusal};

const INSTALLATION: u64 = 77;
const TOKEN_LIFE: Duration = Duration::from_secs(3600);
const JWT_SECONDS_MAX: u64 = 600;

#[derive(Default)]
pub(super) struct App {
    /// The installation's, if there is one.
    permissions: Option<Map<String, Value>>,
    token_life: Option<Duration>,
    /// As the API gave them out, each with its end.
    tokens: Vec<(Value, SystemTime)>,
}

impl GitHub {
    pub const APP_ID: &str = "4242";

    /// As PKCS#1. It was made for these tests, and opens nothing else.
    pub const APP_KEY: &str = include_str!("test-app-key.pem");

    /// The variables that make Towline the App, to go with [`GitHub::env`].
    pub fn app_env(&self) -> Vec<(String, String)> {
        vec![
            ("TOWLINE_GITHUB_APP_ID".into(), Self::APP_ID.into()),
            ("TOWLINE_GITHUB_APP_KEY".into(), Self::APP_KEY.into()),
        ]
    }

    /// Installs the App on the repository, with permissions such as `("contents", "write")`.
    pub fn install_app(&self, permissions: &[(&str, &str)]) {
        let permissions = permissions.iter().chain(&[("metadata", "read")]);
        self.shared.script().app.permissions =
            Some(permissions.map(|&(name, level)| (name.into(), level.into())).collect());
    }

    /// Tokens from now on live this long, and not an hour.
    pub fn set_app_token_life(&self, life: Duration) {
        self.shared.script().app.token_life = Some(life);
    }

    /// Ends every token so far.
    pub fn revoke_app_tokens(&self) {
        self.shared.script().app.tokens.iter_mut().for_each(|(_, end)| *end = UNIX_EPOCH);
    }

    /// Oldest first, as the API gave them out: `token`, `expires_at`, `permissions`, `repositories`.
    pub fn app_tokens(&self) -> Vec<Value> {
        self.shared.script().app.tokens.iter().map(|(issued, _)| issued.clone()).collect()
    }
}

impl App {
    /// `None` if the token is not the App's.
    pub fn admit(&self, token: &str, permission: &str, level: Level) -> Option<Access> {
        let (issued, end) = self.tokens.iter().find(|(issued, _)| issued["token"] == token)?;
        Some(match issued["permissions"][permission].as_str() {
            _ if *end <= SystemTime::now() => Access::WrongToken,
            Some(held) if held == "write" || level == Level::Read => Access::Granted,
            _ => Access::NotPermitted,
        })
    }

    pub fn installation(&self, jwt: Option<String>, repository: [&str; 2]) -> Response {
        match &self.permissions {
            _ if !is_signed(jwt) => refusal(401),
            Some(permissions) if repository == ["acme", "shop"] => {
                Json(json!({"id": INSTALLATION, "account": {"login": "acme"}, "permissions": permissions}))
                    .into_response()
            }
            _ => refusal(404),
        }
    }

    pub fn issue(&mut self, jwt: Option<String>, installation: &str, asked: &Value) -> Response {
        let held = match &self.permissions {
            _ if !is_signed(jwt) => return refusal(401),
            Some(held) if installation == INSTALLATION.to_string() => held,
            _ => return refusal(404),
        };
        let permissions = asked["permissions"].as_object().unwrap_or(held);
        let is_held =
            |(name, level): (&String, &Value)| held.get(name).is_some_and(|held| held == level || level == "read");
        let is_shop = |name: &Value| name.as_str().is_some_and(|name| name.eq_ignore_ascii_case("shop"));
        let repositories = asked["repositories"].as_array();
        if !permissions.iter().all(is_held) || !repositories.into_iter().flatten().all(is_shop) {
            return refusal(422);
        }
        let end = SystemTime::now() + self.token_life.unwrap_or(TOKEN_LIFE);
        let mut issued = json!({
            "token": format!("ghs_{:032x}", fastrand::u128(..)),
            "expires_at": humantime::format_rfc3339_seconds(end).to_string(),
            "permissions": permissions,
            "repository_selection": if repositories.is_some() { "selected" } else { "all" },
        });
        if repositories.is_some() {
            issued["repositories"] = json!([{"id": 1, "name": "shop", "full_name": "acme/shop"}]);
        }
        self.tokens.push((issued.clone(), end));
        (StatusCode::CREATED, Json(issued)).into_response()
    }
}

fn is_signed(jwt: Option<String>) -> bool {
    let Some(claims) = jwt.and_then(|jwt| verified_claims(&jwt)) else { return false };
    let now = SystemTime::now().duration_since(UNIX_EPOCH).expect("it is after 1970").as_secs();
    claims["iss"].to_string().trim_matches('"') == GitHub::APP_ID
        && claims["iat"].as_u64().is_some_and(|issued| issued <= now)
        && claims["exp"].as_u64().is_some_and(|end| now < end && end <= now + JWT_SECONDS_MAX)
}

fn verified_claims(jwt: &str) -> Option<Value> {
    let body: String = GitHub::APP_KEY.lines().filter(|line| !line.starts_with('-')).collect();
    let key = RsaKeyPair::from_der(&BASE64_STANDARD.decode(body).expect("the key is PEM")).expect("the key is RSA");
    let (signed, signature) = jwt.rsplit_once('.')?;
    let public = UnparsedPublicKey::new(&RSA_PKCS1_2048_8192_SHA256, key.public());
    public.verify(signed.as_bytes(), &BASE64_URL_SAFE_NO_PAD.decode(signature).ok()?).ok()?;
    let part = |text| serde_json::from_slice::<Value>(&BASE64_URL_SAFE_NO_PAD.decode(text).ok()?).ok();
    let (header, claims) = signed.split_once('.')?;
    part(claims).filter(|_| part(header).is_some_and(|header| header["alg"] == "RS256"))
}
