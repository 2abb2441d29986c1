//! Bodies as objects in an S3 bucket.

use std::ops::Range;
use std::time::Duration;

use bytes::Bytes;
use futures_util::TryStreamExt;
use object_store::aws::{AmazonS3, AmazonS3Builder, AmazonS3ConfigKey as Key};
use object_store::client::{HttpClient, HttpConnector};
use object_store::path::Path;
use object_store::{ClientOptions, ObjectStore, ObjectStoreExt, RetryConfig};
use url::Url;
use uuid::Uuid;

use super::clean;
use crate::{Error, Result};

/// A request that fails is made again for so long. A turn is waiting for it.
const RETRY_TIME_MAX: Duration = Duration::from_secs(20);
const LOOPBACK_REQUEST_TIME_MAX: Duration = Duration::from_secs(30);

/// The ways to name credentials, each with all that it needs. With none, the library would ask the machine's metadata
/// service, which would take the machine's role unasked, or fail with no word of the missing keys.
const CREDENTIALS: [&[Key]; 5] = [
    &[Key::AccessKeyId, Key::SecretAccessKey],
    &[Key::WebIdentityTokenFile, Key::RoleArn],
    &[Key::ContainerCredentialsRelativeUri],
    &[Key::ContainerCredentialsFullUri, Key::ContainerAuthorizationTokenFile],
    &[Key::MetadataEndpoint],
];

pub(super) struct Bucket {
    s3: AmazonS3,
    name: String,
    folder: Path,
}

impl Bucket {
    /// Tries each kind of request once, so that a wrong setting stops the server and not a later checkpoint.
    pub async fn open(url: &str, folder: &str, variables: &[(String, String)]) -> Result<Self> {
        let (name, prefix) = parse(url)?;
        towline_http::install_tls();
        let s3 = configure(variables)?.with_bucket_name(&name).build();
        let s3 = s3.map_err(|error| Error::Setting(format!("the AWS_ variables cannot be used: {error}")))?;
        let bucket = Self { s3, name, folder: prefix.join(folder) };
        let tried = async {
            let probe = Uuid::new_v4();
            bucket.put(probe, vec![0]).await?;
            bucket.get(probe, 0..1).await?;
            bucket.delete(probe).await?;
            bucket.s3.list(Some(&bucket.folder)).try_next().await.map_err(|error| failed("list", url.into(), error))
        };
        let advice = "check TOWLINE_CONTENT_URL and the AWS_ variables, and that the bucket exists";
        tried.await.map_err(|error| Error::Setting(format!("{error}; {advice}")))?;
        Ok(bucket)
    }

    fn path(&self, body: Uuid) -> Path {
        self.folder.clone().join(body.to_string())
    }

    pub fn url(&self, body: Uuid) -> String {
        format!("s3://{}/{}", self.name, self.path(body))
    }

    pub async fn put(&self, body: Uuid, data: Vec<u8>) -> Result<()> {
        self.s3
            .put(&self.path(body), data.into())
            .await
            .map(drop)
            .map_err(|error| failed("write", self.url(body), error))
    }

    /// `None` if the object is missing or too short.
    pub async fn get(&self, body: Uuid, range: Range<u32>) -> Result<Option<Bytes>> {
        let path = self.path(body);
        match self.s3.get_range(&path, range.start.into()..range.end.into()).await {
            Ok(data) => Ok(Some(data).filter(|data| data.len() == range.len())),
            Err(object_store::Error::NotFound { .. }) => Ok(None),
            // The library has no name for a range that begins past the end.
            Err(error) if error.to_string().contains("416 Range Not Satisfiable") => Ok(None),
            Err(error) => Err(failed("read", self.url(body), error)),
        }
    }

    pub async fn delete(&self, body: Uuid) -> Result<()> {
        match self.s3.delete(&self.path(body)).await {
            Ok(()) | Err(object_store::Error::NotFound { .. }) => Ok(()),
            Err(error) => Err(failed("delete", self.url(body), error)),
        }
    }

    pub async fn list(&self) -> Result<Vec<Uuid>> {
        let bodies = self
            .s3
            .list(Some(&self.folder))
            .try_filter_map(async |object| Ok(object.location.filename().and_then(|name| name.parse::<Uuid>().ok())));
        bodies.try_collect().await.map_err(|error| failed("list", format!("s3://{}/{}", self.name, self.folder), error))
    }
}

fn failed(action: &'static str, place: String, error: object_store::Error) -> Error {
    Error::Storage { action, place, cause: error.to_string() }
}

/// The bucket's name, and the prefix.
fn parse(url: &str) -> Result<(String, Path)> {
    // The URL is not shown, since a wrong one may have a key in it.
    let wrong = || Error::Setting("TOWLINE_CONTENT_URL must be s3://BUCKET or s3://BUCKET/PREFIX".into());
    let (_, rest) = url.split_once("://").filter(|(scheme, _)| scheme.eq_ignore_ascii_case("s3")).ok_or_else(wrong)?;
    let (name, prefix) = rest.split_once('/').unwrap_or((rest, ""));
    let is_name =
        !name.is_empty() && name.chars().all(|letter| letter.is_ascii_alphanumeric() || ".-_".contains(letter));
    if !is_name || prefix.contains(['?', '#']) {
        return Err(wrong());
    }
    Ok((name.to_ascii_lowercase(), Path::parse(prefix).map_err(|_| wrong())?))
}

fn configure(variables: &[(String, String)]) -> Result<AmazonS3Builder> {
    let retry = RetryConfig { retry_timeout: RETRY_TIME_MAX, ..RetryConfig::default() };
    let mut builder = AmazonS3Builder::new().with_retry(retry);
    for (name, value) in variables.iter().filter(|(name, value)| name.starts_with("AWS_") && !clean(value).is_empty()) {
        if let Ok(key) = name.to_ascii_lowercase().parse() {
            builder = builder.with_config(key, clean(value));
        }
    }
    if !CREDENTIALS.iter().any(|keys| keys.iter().all(|key| builder.get_config_value(key).is_some())) {
        return Err(Error::Setting(
            "TOWLINE_CONTENT_URL needs credentials: set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY".into(),
        ));
    }
    let endpoint = builder.get_config_value(&Key::S3Endpoint).or_else(|| builder.get_config_value(&Key::Endpoint));
    let Some(endpoint) = endpoint else { return Ok(builder) };
    let endpoint = Url::parse(&endpoint).ok().filter(|url| ["http", "https"].contains(&url.scheme()));
    let endpoint =
        endpoint.ok_or_else(|| Error::Setting("AWS_ENDPOINT_URL must begin with https:// or http://".into()))?;
    if towline_http::is_loopback(&endpoint) {
        builder = builder.with_http_connector(Loopback(endpoint.clone()));
    }
    Ok(builder.with_allow_http(endpoint.scheme() == "http"))
}

/// Reaches a server on this machine without `HTTP_PROXY`.
#[derive(Debug)]
struct Loopback(Url);

impl HttpConnector for Loopback {
    fn connect(&self, _: &ClientOptions) -> object_store::Result<HttpClient> {
        let client = towline_http::client_for(&self.0).timeout(LOOPBACK_REQUEST_TIME_MAX).build();
        client.map(HttpClient::new).map_err(|error| object_store::Error::Generic { store: "S3", source: error.into() })
    }
}
