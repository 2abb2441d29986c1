//! One attempt at a webhook, as the Standard Webhooks specification 1.0.0 has it.

use std::time::{Duration, SystemTime};

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use reqwest::header::{CONTENT_TYPE, RETRY_AFTER};
use reqwest::{Response, StatusCode, redirect};
use ring::hmac;
use towline_settings::Webhook;
use towline_store::{StoredNotification, now_millis};

const ANSWER_WAIT_MAX: Duration = Duration::from_secs(20);

const HOUR: u64 = 3_600;
/// The seconds after each failed attempt: three days in all. Each gets up to a tenth more, at random.
const RETRY_WAITS: [u64; 12] =
    [2, 5, 15, 60, 300, 1_800, 2 * HOUR, 5 * HOUR, 10 * HOUR, 14 * HOUR, 20 * HOUR, 24 * HOUR];
const RETRY_AFTER_MAX: Duration = Duration::from_secs(24 * HOUR);

fn signature(key: &[u8], id: &str, timestamp: u64, body: &str) -> String {
    let tag = hmac::sign(&hmac::Key::new(hmac::HMAC_SHA256, key), format!("{id}.{timestamp}.{body}").as_bytes());
    format!("v1,{}", STANDARD.encode(tag))
}

async fn post(
    webhook: &Webhook,
    StoredNotification { id, body, .. }: &StoredNotification,
) -> reqwest::Result<Response> {
    let mut client = towline_http::client_for(&webhook.url).redirect(redirect::Policy::none()).timeout(ANSWER_WAIT_MAX);
    if webhook.url.scheme() == "http" {
        // A small image has no CA store to read.
        client = client.tls_certs_only([]);
    }
    let timestamp = now_millis() / 1000;
    let request = client.build()?.post(webhook.url.clone()).header(CONTENT_TYPE, "application/json");
    let request = request.header("webhook-id", id).header("webhook-timestamp", timestamp);
    request.header("webhook-signature", signature(&webhook.key, id, timestamp, body)).body(body.clone()).send().await
}

fn retry_after(response: &Response) -> Option<Duration> {
    let text = response.headers().get(RETRY_AFTER)?.to_str().ok()?.trim();
    let until_date = || httpdate::parse_http_date(text).ok()?.duration_since(SystemTime::now()).ok();
    text.parse().ok().map(Duration::from_secs).or_else(until_date).map(|wait| wait.min(RETRY_AFTER_MAX))
}

/// Gives how long to wait before another attempt, if there is to be one.
pub(super) async fn attempt(webhook: &Webhook, notification: &StoredNotification) -> Option<Duration> {
    let wait = RETRY_WAITS.get(notification.attempts as usize - 1);
    let wait = wait.map(|seconds| Duration::from_secs(*seconds).mul_f64(1.0 + fastrand::f64() / 10.0));
    let (cause, wait) = match post(webhook, notification).await {
        Ok(response) if response.status().is_success() => return None,
        Ok(response) if response.status() == StatusCode::GONE => (response.status().to_string(), None),
        Ok(response) => {
            (response.status().to_string(), wait.map(|wait| wait.max(retry_after(&response).unwrap_or(wait))))
        }
        // The address may hold a secret.
        Err(error) => (towline_http::root_cause(&error.without_url()), wait),
    };
    let id = &notification.id;
    match wait {
        Some(wait) => {
            tracing::warn!("the webhook did not take {id} ({cause}): it is tried again in {} s", wait.as_secs())
        }
        None => tracing::error!("the webhook did not take {id} ({cause}): it is given up"),
    }
    wait
}
