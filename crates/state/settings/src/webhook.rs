//! Where webhooks go, and the key that signs them.

use base64::Engine;
use base64::engine::general_purpose::STANDARD_NO_PAD;
use url::Url;

const HOW_TO_MAKE_A_SECRET: &str = "make one with `echo whsec_$(head -c 32 /dev/urandom | base64)`";

pub struct Webhook {
    pub url: Url,
    pub key: Vec<u8>,
}

impl Webhook {
    /// Its errors repeat neither value, since an address may hold a secret too.
    pub(crate) fn read(url: Option<String>, secret: Option<String>) -> Result<Option<Self>, String> {
        let Some(url) = url.filter(|url| !url.trim().is_empty()) else { return Ok(None) };
        let url = Url::parse(url.trim()).ok().filter(|url| matches!(url.scheme(), "http" | "https"));
        let url =
            url.ok_or("TOWLINE_WEBHOOK_URL (webhook_url in settings.toml) must begin with https:// or http://")?;
        let secret = secret.unwrap_or_default();
        let key = STANDARD_NO_PAD.decode(secret.trim().trim_start_matches("whsec_").trim_end_matches('=')).ok();
        let key = key.filter(|key| !key.is_empty()).ok_or(format!(
            "a webhook needs TOWLINE_WEBHOOK_SECRET (webhook_secret in settings.toml), in base64: {HOW_TO_MAKE_A_SECRET}"
        ))?;
        Ok(Some(Self { url, key }))
    }
}

#[test]
fn a_secret_is_taken_as_people_paste_it_and_never_shown() {
    let read = |secret: &str| Webhook::read(Some(" https://example.com/hook\r\n".into()), Some(secret.into()));
    for secret in ["whsec_a2V5cw==", " whsec_a2V5cw\r\n", "a2V5cw=="] {
        assert_eq!(read(secret).unwrap().unwrap().key, b"keys");
    }
    for secret in ["", "whsec_", "hunter-2"] {
        assert!(read(secret).is_err_and(|error| error.contains("base64") && !error.contains("hunter")));
    }
}
