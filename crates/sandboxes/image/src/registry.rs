//! The manifests and blobs of one image in a registry. Transient failures are retried.

use oci_client::manifest::{
    IMAGE_MANIFEST_LIST_MEDIA_TYPE, IMAGE_MANIFEST_MEDIA_TYPE, OCI_IMAGE_INDEX_MEDIA_TYPE, OCI_IMAGE_MEDIA_TYPE,
};
use reqwest::header::{ACCEPT, HeaderMap, HeaderValue};
use reqwest::{Method, Response};

use crate::blob::Download;
use crate::digest::Digest;
use crate::manifest::{self, DOCUMENT_BYTES_MAX, Descriptor, Document, INDEX_DEPTH_MAX};
use crate::name::Name;
use crate::retry::{Attempt, Failure, with_retries};
use crate::session::Session;
use crate::{Access, Error, Result};

const MANIFEST_TYPES: [&str; 4] =
    [OCI_IMAGE_INDEX_MEDIA_TYPE, OCI_IMAGE_MEDIA_TYPE, IMAGE_MANIFEST_LIST_MEDIA_TYPE, IMAGE_MANIFEST_MEDIA_TYPE];
const DIGEST_HEADER: &str = "docker-content-digest";

pub(crate) struct Registry {
    session: Session,
    /// The digest in the reference, if it has one.
    pinned: Option<Digest>,
}

impl Registry {
    pub async fn connect(name: &Name, access: &Access) -> Result<Registry> {
        let pinned = name.reference.digest().map(|digest| Digest::try_from(digest.to_owned())).transpose();
        let pinned = pinned.map_err(|cause| Error::Invalid(format!("cannot pull {}: {cause}", name.text)))?;
        Ok(Registry { session: Session::open(name.reference.clone(), access).await?, pinned })
    }

    /// The digest that the reference stands for, by a HEAD request, which Docker Hub does not count as a pull. An
    /// answer proves the right to read the image. With `None`, only [`Self::manifest`] can tell the digest or the cause.
    pub async fn current_digest(&self) -> Result<Option<Digest>> {
        with_retries(|| async {
            match self.request_manifest(Method::HEAD, self.pinned.as_ref()).await {
                Ok(response) => Ok(stated_digest(&response).filter(|it| self.pinned.iter().all(|pinned| pinned == it))),
                Err(Failure::Permanent(_)) => Ok(None),
                Err(transient) => Err(transient),
            }
        })
        .await
    }

    /// The digest that the reference stands for, and this platform's configuration and layers.
    pub async fn manifest(&self) -> Result<(Digest, Descriptor, Vec<Descriptor>)> {
        let mut wanted = self.pinned.clone();
        let mut first = None;
        for _ in 0..=INDEX_DEPTH_MAX {
            let (digest, document) = with_retries(|| self.fetch_manifest(wanted.as_ref())).await?;
            let digest = first.get_or_insert(digest);
            match document {
                Document::Index { manifests } => wanted = Some(manifest::choose(&manifests)?.clone()),
                Document::Manifest { config, layers } => return Ok((digest.clone(), config, layers)),
            }
        }
        Err(manifest::too_deep())
    }

    /// It stops once the blob is too long for a document.
    pub async fn document(&self, blob: &Descriptor) -> Result<Vec<u8>> {
        let mut download = self.download(blob);
        let mut text = Vec::new();
        while text.len() as u64 <= DOCUMENT_BYTES_MAX
            && let Some(piece) = download.next().await?
        {
            text.extend(piece);
        }
        Ok(text)
    }

    pub fn download<'a>(&'a self, blob: &'a Descriptor) -> Download<'a> {
        Download::new(&self.session, blob)
    }

    async fn fetch_manifest(&self, wanted: Option<&Digest>) -> Attempt<(Digest, Document)> {
        let response = self.request_manifest(Method::GET, wanted).await?;
        let expected = wanted.cloned().or_else(|| stated_digest(&response));
        let text = self.session.body(response).await?;
        let document = manifest::parse("manifest", &text)?;
        let digest = Digest::of(&text);
        if expected.is_some_and(|expected| expected != digest) {
            return Err(Error::Invalid(self.session.explain("its manifest does not match its digest")).into());
        }
        Ok((digest, document))
    }

    /// With no digest, it asks for the reference's tag.
    async fn request_manifest(&self, method: Method, digest: Option<&Digest>) -> Attempt<Response> {
        let name = digest.map(Digest::as_str).or(self.session.reference.tag()).unwrap_or("latest");
        let headers = HeaderMap::from_iter(HeaderValue::try_from(MANIFEST_TYPES.join(", ")).map(|it| (ACCEPT, it)));
        self.session.request(method, &format!("manifests/{name}"), &headers).await
    }
}

fn stated_digest(response: &Response) -> Option<Digest> {
    response.headers().get(DIGEST_HEADER)?.to_str().ok()?.to_owned().try_into().ok()
}
