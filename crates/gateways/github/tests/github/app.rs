//! A GitHub App's key and tokens.

use std::time::Duration;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use futures_util::future::join_all;
use serde_json::json;
use towline_github::{App, Error};
use towline_testkit::GitHub as StandIn;
use towline_wire::api::NewPullRequest;

use crate::rig::{Rig, SHOP};

const KEY: &str = StandIn::APP_KEY;

async fn token(rig: &Rig, name: &str) -> Result<String, Error> {
    rig.github.app_token(&rig.site, &App::new(StandIn::APP_ID, KEY).unwrap(), name).await
}

async fn installed() -> Rig {
    let rig = Rig::with_work().await;
    rig.stand_in.install_app(&[("contents", "write"), ("pull_requests", "write"), ("administration", "write")]);
    rig
}

/// The same key in RFC 5208's wrapping: a version, the algorithm `rsaEncryption`, and the key as a string of bytes.
fn as_pkcs8() -> String {
    let key = BASE64_STANDARD.decode(KEY.lines().filter(|line| !line.starts_with('-')).collect::<String>()).unwrap();
    let element = |tag: u8, content: &[u8]| [&[tag, 0x82][..], &(content.len() as u16).to_be_bytes(), content].concat();
    let head = b"\x02\x01\x00\x30\x0d\x06\x09\x2a\x86\x48\x86\xf7\x0d\x01\x01\x01\x05\x00";
    let der = element(0x30, &[&head[..], &element(0x04, &key)].concat());
    format!("-----BEGIN PRIVATE KEY-----\n{}\n-----END PRIVATE KEY-----\n", BASE64_STANDARD.encode(der))
}

#[tokio::test]
async fn a_key_signs_however_it_was_pasted() {
    let rig = installed().await;
    let pasted = ["\r\n", "\\n", "\\r\\n", " ", "\n    "].map(|end| KEY.replace('\n', end));
    for pem in pasted.into_iter().chain([as_pkcs8(), format!("\u{feff}\"{KEY}\"")]) {
        let app = App::new(" 4242\n", &pem).unwrap();
        towline_github::GitHub::default().app_token(&rig.site, &app, SHOP).await.unwrap();
    }
}

#[test]
fn a_wrong_key_or_id_is_named_and_not_quoted() {
    let encrypted = as_pkcs8().replace("PRIVATE", "ENCRYPTED PRIVATE");
    let other = "-----BEGIN EC PRIVATE KEY-----\nMAA=\n-----END EC PRIVATE KEY-----";
    for (id, pem, expected) in [
        ("", KEY, "TOWLINE_GITHUB_APP_ID"),
        (KEY, KEY, "TOWLINE_GITHUB_APP_ID"),
        ("1", &KEY[..900], "not a whole private key"),
        ("1", &encrypted, "passphrase"),
        ("1", other, "not an RSA key"),
    ] {
        let error = App::new(id, pem).err().unwrap();
        assert!(error.contains(expected) && !error.contains("MII"), "{error}");
    }
}

#[tokio::test]
async fn one_narrow_token_serves_all_who_ask() {
    let rig = installed().await;
    let tokens = join_all([SHOP, SHOP, "ACME/Shop"].map(|name| token(&rig, name))).await;
    let [issued] = &rig.stand_in.app_tokens()[..] else { panic!("more than one token was issued") };
    assert!(tokens.into_iter().chain([token(&rig, SHOP).await]).all(|token| issued["token"] == token.unwrap()));
    assert_eq!(issued["permissions"], json!({"contents": "write", "pull_requests": "write", "metadata": "read"}));
    assert_eq!(issued["repositories"][0]["full_name"], SHOP);
    rig.use_token(issued["token"].as_str());
    rig.sh("git push origin HEAD").await.unwrap();
}

#[tokio::test]
async fn a_token_is_replaced_long_before_its_end_or_once_it_is_refused() {
    let rig = installed().await;
    rig.stand_in.set_app_token_life(Duration::from_secs(19 * 60));
    let ageing = token(&rig, SHOP).await.unwrap();
    rig.stand_in.set_app_token_life(Duration::from_secs(3600));
    let second = token(&rig, SHOP).await.unwrap();
    assert_ne!(second, ageing);

    rig.stand_in.revoke_app_tokens();
    assert!(matches!(rig.github.repository(&rig.site, &second, SHOP).await, Err(Error::SignInRequired(_))));
    rig.use_token(Some(&token(&rig, SHOP).await.unwrap()));
    rig.sh("git fetch").await.unwrap();

    rig.stand_in.revoke_app_tokens();
    rig.assert_fails("git fetch", "GitHub refuses").await;
    rig.github.repository(&rig.site, &token(&rig, SHOP).await.unwrap(), SHOP).await.unwrap();
}

#[tokio::test]
async fn a_missing_wrong_or_read_only_app_says_so() {
    let rig = Rig::with_work().await;
    assert!(matches!(token(&rig, SHOP).await, Err(Error::NotReachable(words)) if words.contains("not installed")));
    rig.stand_in.install_app(&[("contents", "read"), ("pull_requests", "read")]);
    let stranger = rig.github.app_token(&rig.site, &App::new("1", KEY).unwrap(), SHOP).await;
    assert!(matches!(stranger, Err(Error::SignInRequired(words)) if words.contains("TOWLINE_GITHUB_APP_ID")));

    let token = token(&rig, SHOP).await.unwrap();
    let new = NewPullRequest::default();
    rig.use_token(Some(&token));
    rig.assert_fails("git fetch; git push origin HEAD", "Write access to repository not granted").await;
    let opened = rig.github.open_pull_request(&rig.site, &token, SHOP, "feature", "main", "Title", &new).await;
    assert!(matches!(opened, Err(Error::NotReachable(words)) if words.contains("not accessible by integration")));
}
