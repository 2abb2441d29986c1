//! A GitHub App's key, and the JSON Web Tokens that it signs.

use std::time::{SystemTime, UNIX_EPOCH};

use base64::Engine;
use base64::prelude::{BASE64_STANDARD, BASE64_URL_SAFE_NO_PAD};
use ring::rand::SystemRandom;
use ring::signature::{RSA_PKCS1_SHA256, RsaKeyPair};
use serde_json::json;

use crate::Error;

/// GitHub refuses a JWT that is issued in its future, or that ends more than ten minutes into it. These two let
/// the server's clock be a minute fast or five minutes slow.
const JWT_BACKDATED_SECONDS: u64 = 60;
const JWT_LIFE_SECONDS: u64 = 5 * 60;

pub struct App {
    pub(crate) id: String,
    key: RsaKeyPair,
}

impl App {
    /// `id` is the App's ID or its client ID. `pem` is an RSA key as PKCS#1, which GitHub gives out, or as PKCS#8.
    pub fn new(id: &str, pem: &str) -> Result<Self, String> {
        let id = id.trim();
        if id.is_empty() || !id.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"._-".contains(&byte)) {
            return Err("TOWLINE_GITHUB_APP_ID is not an ID: give the App ID or client ID from the App's page".into());
        }
        let wrong = |cause: &str| format!("TOWLINE_GITHUB_APP_KEY {cause}: give the .pem file from the App's page");
        if pem.contains("ENCRYPTED") {
            return Err(wrong("has a passphrase"));
        }
        let der = decode(pem).ok_or_else(|| wrong("is not a whole private key in PEM form"))?;
        let key = RsaKeyPair::from_der(&der).or_else(|_| RsaKeyPair::from_pkcs8(&der));
        Ok(Self { id: id.into(), key: key.map_err(|_| wrong("is not an RSA key of 2048 to 4096 bits"))? })
    }

    pub(crate) fn jwt(&self) -> Result<String, Error> {
        let now = SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default().as_secs();
        let header = json!({"alg": "RS256", "typ": "JWT"});
        let claims =
            json!({"iss": self.id, "iat": now.saturating_sub(JWT_BACKDATED_SECONDS), "exp": now + JWT_LIFE_SECONDS});
        let signed = [header, claims].map(|part| BASE64_URL_SAFE_NO_PAD.encode(part.to_string())).join(".");
        let mut signature = vec![0; self.key.public().modulus_len()];
        let signing = self.key.sign(&RSA_PKCS1_SHA256, &SystemRandom::new(), signed.as_bytes(), &mut signature);
        signing.map_err(|_| Error::Unavailable("TOWLINE_GITHUB_APP_KEY is damaged, and cannot sign".into()))?;
        Ok(format!("{signed}.{}", BASE64_URL_SAFE_NO_PAD.encode(signature)))
    }
}

/// On its way through a variable a key's line ends become `\n` or spaces, which a strict PEM reader refuses.
fn decode(pem: &str) -> Option<Vec<u8>> {
    let (body, _) = pem.split_once("PRIVATE KEY-----")?.1.split_once("-----END")?;
    BASE64_STANDARD.decode(body.replace("\\n", "").replace("\\r", "").replace(char::is_whitespace, "")).ok()
}
