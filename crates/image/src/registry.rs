//! One repository of a registry, and its failures in words for the user.

use std::error::Error as _;
use std::net::IpAddr;
use std::time::Duration;

use futures_util::future::OptionFuture;
use futures_util::{StreamExt, TryStreamExt};
use oci_client::client::{ClientConfig, ClientProtocol, LayerDescriptor, SizedStream};
use oci_client::errors::{OciDistributionError as Fault, OciErrorCode};
use oci_client::manifest::{
    IMAGE_MANIFEST_LIST_MEDIA_TYPE, IMAGE_MANIFEST_MEDIA_TYPE, OCI_IMAGE_INDEX_MEDIA_TYPE, OCI_IMAGE_MEDIA_TYPE,
};
use oci_client::{Client, Reference, RegistryOperation};

use crate::digest::Digest;
use crate::error::quoted;
use crate::login::Login;
use crate::manifest::{self, DOCUMENT_BYTES_MAX, Descriptor, Document, INDEX_DEPTH_MAX};
use crate::name::Name;
use crate::tap::Tap;
use crate::{Access, Error, Result, blocking};

/// For a login, a token, a manifest, or the start of a blob.
const ANSWER_WAIT: Duration = Duration::from_secs(30);
/// For the next bytes of a blob.
const SILENCE_WAIT: Duration = Duration::from_secs(60);
const MANIFEST_TYPES: [&str; 4] =
    [OCI_IMAGE_INDEX_MEDIA_TYPE, OCI_IMAGE_MEDIA_TYPE, IMAGE_MANIFEST_LIST_MEDIA_TYPE, IMAGE_MANIFEST_MEDIA_TYPE];

pub(crate) struct Registry {
    client: Client,
    reference: Reference,
    login: Login,
    tap: Option<Tap>,
}

impl Registry {
    pub async fn connect(name: &Name, access: &Access) -> Result<Registry> {
        let tap = OptionFuture::from(access.proxy.as_deref().map(Tap::open)).await.transpose()?;
        let (reference, stored_logins) = (name.reference.clone(), access.stored_logins);
        let proxy = tap.as_ref().map(|tap| tap.url.clone());
        // Both a credential helper and the reading of the system's CA store block.
        let prepared = blocking(move || {
            #[allow(deprecated, reason = "ring lacks post-quantum key exchange, but builds much faster than aws-lc")]
            let provider = rustls::crypto::ring::default_provider();
            // This fails only when a provider is installed already.
            let _ = provider.install_default();
            let config = ClientConfig {
                protocol: if is_loopback(reference.registry()) { ClientProtocol::Http } else { ClientProtocol::Https },
                http_proxy: proxy.clone(),
                https_proxy: proxy,
                read_timeout: Some(SILENCE_WAIT),
                user_agent: concat!("towline/", env!("CARGO_PKG_VERSION")),
                ..ClientConfig::default()
            };
            // `Client::new` would go on without the proxy after an error.
            let client = Client::try_from(config).map_err(|fault| Error::Unavailable(causes(&fault)))?;
            let login = if stored_logins { Login::stored(reference.registry()) } else { Login::none() };
            Ok(Registry { client, reference, login, tap })
        });
        let late = |_| Error::Unavailable("Docker's credential helper did not answer in time".into());
        let registry = tokio::time::timeout(ANSWER_WAIT, prepared).await.map_err(late)??;
        // Later calls would get a token by themselves, but would hide why they could not.
        let token = registry
            .ask(registry.client.auth(&registry.reference, &registry.login.auth, RegistryOperation::Pull))
            .await?;
        if token.as_ref().is_some_and(|token| !token.bytes().all(|byte| byte.is_ascii_graphic())) {
            return Err(Error::Unavailable(format!("the token for {} is not fit for a header", registry.reference)));
        }
        Ok(registry)
    }

    /// The digest that the reference stands for, and this platform's configuration and layers.
    pub async fn manifest(&self) -> Result<(Digest, Descriptor, Vec<Descriptor>)> {
        let (mut reference, mut first) = (self.reference.clone(), None);
        for _ in 0..=INDEX_DEPTH_MAX {
            let (text, _) =
                self.ask(self.client.pull_manifest_raw(&reference, &self.login.auth, &MANIFEST_TYPES)).await?;
            let digest = first.get_or_insert_with(|| Digest::of(&text));
            match manifest::parse("manifest", &text)? {
                Document::Index { manifests } => {
                    reference = reference.clone_with_digest(manifest::choose(&manifests)?.to_string())
                }
                Document::Manifest { config, layers } => return Ok((digest.clone(), config, layers)),
            }
        }
        Err(manifest::too_deep())
    }

    /// It stops once the blob is too long for a document.
    pub async fn document(&self, blob: &Descriptor) -> Result<Vec<u8>> {
        let (mut pieces, mut text) = (self.blob(blob).await?, Vec::new());
        let failed = |cause| Error::Unavailable(format!("{} did not arrive whole: {}", blob.digest, quoted(cause)));
        while text.len() as u64 <= DOCUMENT_BYTES_MAX
            && let Some(piece) = pieces.try_next().await.map_err(failed)?
        {
            text.extend(piece);
        }
        Ok(text)
    }

    /// The stream ends in an error if its digest is not the blob's.
    pub async fn blob(&self, blob: &Descriptor) -> Result<SizedStream> {
        let digest = blob.digest.as_str();
        let call = async {
            match self.client.pull_blob_stream(&self.reference, digest).await {
                // A redirect to another host in plain HTTP loses the proxy's password. A request of its own has it.
                Err(Fault::ServerError { code: 407, url, .. }) => {
                    let elsewhere = LayerDescriptor { digest, urls: &Some(vec![url]) };
                    self.client.pull_blob_stream(&self.reference, &elsewhere).await
                }
                other => other,
            }
        };
        let (mut blob, gauge) = (self.ask(call).await?, self.tap.as_ref().map(|tap| tap.gauge.clone()));
        blob.stream =
            blob.stream.inspect_ok(move |piece| gauge.iter().for_each(|gauge| gauge.passed_on(piece.len()))).boxed();
        Ok(blob)
    }

    async fn ask<T>(&self, call: impl Future<Output = std::result::Result<T, Fault>>) -> Result<T> {
        let late =
            |_| Error::Unavailable(format!("cannot pull {}: the registry did not answer in time", self.reference));
        let answer = tokio::time::timeout(ANSWER_WAIT, call).await.map_err(late)?;
        answer.map_err(|fault| {
            self.tap.as_ref().and_then(|tap| tap.gauge.take_failure()).unwrap_or_else(|| self.failure(fault))
        })
    }

    fn failure(&self, fault: Fault) -> Error {
        let text = |cause: &str| format!("cannot pull {}: {cause}", self.reference);
        let denied = |words: &str| Error::Denied(text(&format!("{}; {}", quoted(words), self.login.remedy)));
        let absent = || Error::NotFound(text("the registry has no such image: check the name and the tag"));
        match &fault {
            Fault::UnauthorizedError { .. } => denied("the registry wants a login"),
            Fault::AuthenticationFailure(words) => denied(words),
            Fault::ServerError { code: 403, message, .. } => Error::Denied(text(&quoted(message))),
            Fault::ServerError { code: 404, .. } => absent(),
            Fault::RegistryError { envelope, .. } => {
                match envelope.errors.first().map(|error| (&error.code, &error.message)) {
                    Some((OciErrorCode::ManifestUnknown | OciErrorCode::NameUnknown | OciErrorCode::NotFound, _)) => {
                        absent()
                    }
                    Some((OciErrorCode::Denied | OciErrorCode::Unauthorized, words)) => denied(words),
                    _ => Error::Unavailable(text(&quoted(envelope))),
                }
            }
            _ => Error::Unavailable(text(&causes(&fault))),
        }
    }
}

fn causes(fault: &Fault) -> String {
    let sources = std::iter::successors(fault.source(), |&cause| cause.source());
    quoted(sources.fold(fault.to_string(), |text, cause| format!("{text}: {cause}")))
}

fn is_loopback(registry: &str) -> bool {
    let host = registry.rsplit_once(':').map_or(registry, |(host, _)| host);
    host == "localhost" || host.parse().is_ok_and(|address: IpAddr| address.is_loopback())
}
